"""One cached step: compute what the cache lacks, save it as it comes, and repair damage when it is met."""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import psutil

from speechprobe.engine.job import Job
from speechprobe.engine.workers import Needs
from speechprobe.errors import Unusable, UnusableNow, is_out_of_memory
from speechprobe.progress import bar
from speechprobe.storage.cache import Store
from speechprobe.storage.shards import DamagedShard, Entry

Result = TypeVar("Result")
_LARGEST_SHARD = 256 << 20
_FEEDING_THREADS = 12  # for each GPU; one thread decodes about a tenth of what it can take
_MEMORY_OF_A_PASS = 3 << 29
_TASKS_BETWEEN_CLEARINGS = 32
_tasks_on_mps = itertools.count(1)


@dataclass(frozen=True)
class Step:
    """``recipe`` holds everything but the item that ``task``'s result depends on. ``label`` is only shown.

    ``together`` may take the place of ``task``, for several items at once, and gives each one's entry or failure. On a GPU
    it gets ``device_batch`` items at a time, in the order of ``size``, which takes an item's id. Items whose ids
    have the same ``group`` always come together, and count as one.
    """

    kind: str
    label: str
    recipe: Mapping[str, Any]
    task: Callable[[Any], Entry] | None
    needs: Needs
    together: Callable[[Sequence[Any]], Sequence[Entry | Unusable]] | None = None
    size: Callable[[Any], float] | None = None
    device_batch: int = 1
    group: Callable[[Any], Hashable] | None = None


class OnDemand(Mapping[Any, Any]):
    """Items that are too large to hold at once. Each is made by ``load`` when a stage finds that it needs it."""

    def __init__(self, names: Sequence[Any], load: Callable[[Any], Any]):
        self._names, self._load = names, load

    def __getitem__(self, name: Any) -> Any:
        return self._load(name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Stage:
    """The results of a step for some items, by id.

    ``key_of`` gives an id the digest of its item, which is its key in the cache. An item is read from ``items`` only
    if it must be computed, and ids with the same key are computed once.
    """

    def __init__(self, job: Job, step: Step, items: Mapping[Any, Any], key_of: Callable[[Any], str]):
        self._job, self._step, self._items = job, step, items
        self.keys = {name: key_of(name) for name in items}
        self._store = Store.open(job.cache, step.kind, step.recipe, step.label)
        self.name = self._store.folder.name
        self._passing_failures: dict[str, str] = {}
        self._complete()
        if step.needs.torch:
            stored = (key for key in self.keys.values() if key in self._store)
            job.devices_used |= {self._store.device(key) or "not recorded" for key in stored}

    def record(self, name: Any) -> Any:
        return self._store.record(self.keys[name])

    def records(self, stage: str, prefix: str = "") -> dict[str, Any]:
        """The records of the ids that succeeded. The others go on the job's list of what was skipped."""
        succeeded = {}
        for name, key in self.keys.items():
            reason = self._passing_failures.get(key) or self._store.failure(key)
            if reason:
                self._job.skip(name, stage, prefix + reason)
            else:
                succeeded[name] = self._store.record(key)
        return succeeded

    def arrays(self, ids: Iterable[Any], array_name: str) -> list[np.ndarray]:
        keys = [self.keys[name] for name in ids]
        try:
            return self._store.read(keys, array_name)
        except DamagedShard:
            self._store.refresh()
            self._complete()
            return self._store.read(keys, array_name)

    def _complete(self) -> None:
        ids_by_key = {key: name for name, key in self.keys.items()}
        missing = [key for key in ids_by_key if key not in self._store and key not in self._passing_failures]
        if not missing:
            return
        if size := self._step.size:  # the largest first, so that no worker is left with a long one at the end
            missing.sort(key=lambda key: -size(ids_by_key[key]))
        by_group = defaultdict(list)
        for key in missing:
            by_group[self._step.group(ids_by_key[key]) if self._step.group else key].append(key)
        groups = list(by_group.values())
        needs = self._needs_for(len(groups))
        starts = range(0, len(groups), needs.batch)
        batches = (
            [(key, self._items[ids_by_key[key]]) for group in groups[start : start + needs.batch] for key in group]
            for start in starts
        )
        attempt = partial(_attempt, replace(self._step, size=None, group=None), self._job.asked_device)
        results = self._job.workers.map(attempt, batches, len(starts), needs)
        writer = _Writer(self._store)
        with bar(self._step.label, len(missing)) as progress, closing(writer), closing(results):  # type: ignore[type-var]
            for batch in results:
                writer.add({key: entry for key, entry, lasting in batch if lasting})
                self._passing_failures |= {key: entry.failure for key, entry, lasting in batch if not lasting}
                progress.update(len(batch))

    def _needs_for(self, count: int) -> Needs:
        """The step's needs on this device, with batches small enough that each worker gets several."""
        needs, jobs = self._step.needs, self._job.workers.jobs
        if needs.torch:
            self._job.announce_device()
        if needs.torch and self._job.device != "cpu":
            from speechprobe.compute import gpus_of

            # Several threads overlap decoding with a CUDA device's work. MPS is not safe to share.
            gpus = gpus_of(None if self._job.on_cluster else self._job.asked_device)
            feeding = gpus * (_FEEDING_THREADS if self._step.together else 4)
            at_once = min(needs.at_once or jobs, feeding or 1)
            if gpus and self._step.together:
                return replace(needs, at_once=at_once, gpus=gpus, batch=min(self._step.device_batch, -(-count // gpus)))
            needs = replace(needs, at_once=at_once, gpus=gpus)
        workers = min(jobs, needs.at_once or jobs)
        return replace(needs, batch=min(needs.batch, math.ceil(count / (4 * workers))))


def model_needs(job: Job, shareable: bool = True) -> Needs:
    """For tasks that run a model: as many at once as fit in memory, if threads may share the model."""
    fit_in_memory = max(1, psutil.virtual_memory().available // _MEMORY_OF_A_PASS)
    return Needs(torch=True, at_once=fit_in_memory if shareable else 1, batch=4 if job.on_cluster else 1)


def cached_fact(job: Job, kind: str, key: str, find: Callable[[], Any]) -> Any:
    """A fact that takes a loaded model to find, and is then kept in the cache. ``kind`` is part of its recipe."""
    store = Store.open(job.cache, "models", {"version": 1, "fact": kind}, kind)
    if key not in store:
        store.add({key: Entry(find())})
    return store.record(key)


def result_or_failure(work: Callable[..., Result], *arguments: Any) -> Result | Unusable:
    try:
        return work(*arguments)
    except Unusable as error:
        return error
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        return out_of_memory()


def out_of_memory() -> UnusableNow:
    return UnusableNow("out of memory; cut it into shorter utterances with start and end, or give --device cpu")


def _attempt(step: Step, asked_device: str | None, batch: Sequence[tuple[str, Any]]) -> list[tuple[str, Entry, bool]]:
    """Each key's entry, and whether it may be cached. This runs on the worker, which knows its own device."""
    keys, items = zip(*batch, strict=True)
    if step.together:
        outcomes = step.together(items)
    else:
        assert step.task is not None
        outcomes = [result_or_failure(step.task, item) for item in items]
    device = None
    if step.needs.torch:
        from speechprobe.compute import choose_device, free_device_memory

        device = choose_device(asked_device)
        if device == "mps" and next(_tasks_on_mps) % _TASKS_BETWEEN_CLEARINGS == 0:
            free_device_memory(device)
    results = []
    for key, outcome in zip(keys, outcomes, strict=True):
        if isinstance(outcome, Unusable):
            results.append((key, Entry(failure=str(outcome), device=device), outcome.lasting))
        else:
            results.append((key, replace(outcome, device=device), True))
    return results


class _Writer:
    """Saves often at first and less often as the step goes on: a kill loses little, and shards stay few."""

    def __init__(self, store: Store):
        self._store = store
        self._entries: dict[str, Entry] = {}
        self._bytes = 0
        self._began = self._saved = time.monotonic()

    def add(self, entries: Mapping[str, Entry]) -> None:
        self._entries |= entries
        self._bytes += sum(array.nbytes for entry in entries.values() for array in entry.arrays.values())
        now = time.monotonic()
        if self._bytes > _LARGEST_SHARD or now - self._saved > min(max(2, (now - self._began) / 20), 300):
            self.close()

    def close(self) -> None:
        entries, self._entries, self._bytes = self._entries, {}, 0
        if entries:
            self._store.add(entries)
        self._saved = time.monotonic()
