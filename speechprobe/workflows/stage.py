"""One cached step: compute what the cache lacks, save it as it comes, and repair damage when it is met."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from speechprobe.errors import Unusable
from speechprobe.progress import bar
from speechprobe.storage.cache import Store
from speechprobe.storage.shards import DamagedShard, Entry
from speechprobe.workflows.workers import Needs

if TYPE_CHECKING:
    from speechprobe.workflows.job import Job

Result = TypeVar("Result")
_LARGEST_SHARD = 256 << 20
_DEVICE_BATCH = 32


@dataclass(frozen=True)
class Step:
    """``recipe`` holds everything but the item that ``task``'s result depends on.

    ``together`` may do for several items what ``task`` does for one, and give each one's entry or failure.
    """

    kind: str
    label: str
    recipe: Mapping[str, Any]
    task: Callable[[Any], Entry]
    needs: Needs
    together: Callable[[Sequence[Any]], Sequence[Entry | Unusable]] | None = None


class Stage:
    """The results of a step for some items, by key. An item is read from ``items`` only if it must be computed."""

    def __init__(self, job: "Job", step: Step, items: Mapping[str, Any]):
        self._job, self._step, self._items = job, step, items
        self._store = Store.open(job.cache, step.kind, step.recipe, step.label)
        self.name = self._store.folder.name
        self._passing_failures: dict[str, str] = {}
        self._complete()

    def failure(self, key: str) -> str | None:
        return self._passing_failures.get(key) or self._store.failure(key)

    def record(self, key: str) -> Any:
        return self._store.record(key)

    def records(self, keys: Mapping[str, str], stage: str, prefix: str = "") -> dict[str, Any]:
        """The records of the utterances that succeeded, by id. The others go on the job's list."""
        for utterance, key in keys.items():
            if reason := self.failure(key):
                self._job.skip(utterance, stage, prefix + reason)
        return {utterance: self.record(key) for utterance, key in keys.items() if not self.failure(key)}

    def arrays(self, keys: Sequence[str], name: str) -> list[np.ndarray]:
        try:
            return self._store.read(keys, name)
        except DamagedShard:
            self._store.refresh()
            self._complete()
            return self._store.read(keys, name)

    def _complete(self) -> None:
        missing = [key for key in self._items if key not in self._store and key not in self._passing_failures]
        if not missing:
            return
        workers = self._job.workers
        needs = self._step.needs
        if needs.torch and self._job.device != "cpu":
            needs = replace(needs, at_once=min(needs.at_once or workers.jobs, _threads_feeding(self._job.device)))
            needs = replace(needs, batch=_DEVICE_BATCH) if self._step.together else needs
        size = min(needs.batch, math.ceil(len(missing) / (4 * min(workers.jobs, needs.at_once or workers.jobs))))
        starts = range(0, len(missing), size)
        batches = ([(key, self._items[key]) for key in missing[start : start + size]] for start in starts)
        attempt = partial(_attempt, self._step.task, self._step.together)
        results = workers.map(attempt, batches, len(starts), replace(needs, batch=size))
        writer = _Writer(self._store)
        with bar(self._step.label, len(missing)) as progress, closing(writer), closing(results):  # type: ignore[type-var]
            for batch in results:
                for key, entry, lasting in batch:
                    if lasting:
                        writer.add(key, entry)
                    else:
                        self._passing_failures[key] = entry.failure
                progress.update(len(batch))


def _threads_feeding(device: str) -> int:
    """A few threads overlap decoding with a CUDA device's work. MPS is not safe to share."""
    return 4 if device.startswith("cuda") else 1


def tried(work: Callable[..., Result], *arguments: Any) -> Result | Unusable:
    try:
        return work(*arguments)
    except Unusable as error:
        return error


def _attempt(
    task: Callable[[Any], Entry], together: Any, batch: Sequence[tuple[str, Any]]
) -> list[tuple[str, Entry, bool]]:
    keys, items = zip(*batch, strict=True)
    outcomes = together(items) if together else [tried(task, item) for item in items]
    return [
        (key, Entry(failure=str(outcome)), outcome.lasting) if isinstance(outcome, Unusable) else (key, outcome, True)
        for key, outcome in zip(keys, outcomes, strict=True)
    ]


class _Writer:
    """Saves often at first and less often as the step goes on: a kill loses little, and shards stay few."""

    def __init__(self, store: Store):
        self._store = store
        self._entries: dict[str, Entry] = {}
        self._bytes = 0
        self._began = self._saved = time.monotonic()

    def add(self, key: str, entry: Entry) -> None:
        self._entries[key] = entry
        self._bytes += sum(array.nbytes for array in entry.arrays.values())
        now = time.monotonic()
        if self._bytes > _LARGEST_SHARD or now - self._saved > min(max(2, (now - self._began) / 20), 300):
            self.close()

    def close(self) -> None:
        entries, self._entries, self._bytes = self._entries, {}, 0
        if entries:
            self._store.add(entries)
        self._saved = time.monotonic()
