"""What every command carries: the cache, the workers, and the account of what was left out."""

import os
from collections.abc import Collection, Hashable, Sequence
from functools import cached_property
from typing import Self, TypedDict

import pandas as pd

from speechprobe.engine.workers import Workers
from speechprobe.errors import InputError, Skip, listed, printable
from speechprobe.progress import log
from speechprobe.storage.cache import cache_root

PathLike = str | os.PathLike[str]


class Resources(TypedDict, total=False):
    """Keywords that every command takes. They change where and how fast work runs, not its result."""

    cache: PathLike | None
    jobs: int | None
    device: str | None
    ray: str | None
    weights: PathLike | None


class Job:
    def __init__(
        self,
        cache: PathLike | None = None,
        jobs: int | None = None,
        device: str | None = None,
        ray: str | None = None,
        weights: PathLike | None = None,
    ):
        self.cache = cache_root(cache).absolute()
        try:
            self.cache.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot use {self.cache} as the cache: {error.strerror}.") from error
        self.weights = weights
        self.asked_device, self.on_cluster = device, bool(ray)
        if device and not ray:
            self.device  # noqa: B018  # refuse a wrong one before any work
        self.workers = Workers(jobs, ray, device)
        self.notes: list[str] = []
        self.devices_used: set[str] = set()  # by this job or by the one that filled the cache
        self._announced, self._named_device = 0, False
        self.heard: dict[Hashable, str] = {}  # the digest of each piece of audio that was read
        self.used: Sequence[str] | None = None
        self.must_use: Collection[str] | None = None  # when a model is added to an earlier study
        self._skips: dict[Skip, None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        if failure is None:
            self.announce()
        self.workers.close()

    @cached_property
    def device(self) -> str:
        """This machine's device. A cluster's workers each choose their own."""
        from speechprobe.compute import choose_device

        return choose_device(None if self.on_cluster else self.asked_device)

    def announce_device(self) -> None:
        """Say once where the work runs."""
        from speechprobe.compute import describe_device

        if not self._named_device:
            log.info("Computing on %s.", "the cluster" if self.on_cluster else describe_device(self.asked_device))
            self._named_device = True

    def note(self, message: str) -> None:
        """For the report, and for the terminal once the work begins: a mistake should be the only line."""
        if printable(message) not in self.notes:
            self.notes.append(printable(message))

    def announce(self) -> None:
        for message in self.notes[self._announced :]:
            log.warning("Note: %s", message)
        self._announced = len(self.notes)

    def skip(self, utterance: str, stage: str, reason: str) -> None:
        self._skips[Skip(printable(utterance), stage, printable(reason))] = None

    @property
    def skipped(self) -> pd.DataFrame:
        return pd.DataFrame(list(self._skips), columns=list(Skip._fields), dtype=str)

    def settle_on(self, utterances: Sequence[str]) -> None:
        """Record the utterances that the study is made of, once all that cannot be used are left out."""
        self.used = utterances
        if lost := set(self.must_use or ()) - set(utterances):
            reasons = listed((f"{skip.id} ({skip.reason})" for skip in self._skips if skip.id in lost), 3)
            raise InputError(
                f"{len(lost)} of the earlier study's utterances cannot be used now, so its splits would change: "
                f"{reasons or listed(sorted(lost), 3)}. Run a new study with all the models instead."
            )

    def nothing_left(self) -> InputError:
        examples = listed((f"{skip.id} ({skip.reason})" for skip in reversed(self._skips)), 3)
        return InputError(f"No usable utterance is left. Left out: {examples}.")
