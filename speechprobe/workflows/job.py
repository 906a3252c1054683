"""What every workflow carries: the cache, the workers, and the account of what was left out."""

import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Self, TypedDict

import pandas as pd

from speechprobe.corpus.manifest import HEADERS
from speechprobe.corpus.records import Corpus
from speechprobe.corpus.tables import find_header
from speechprobe.errors import InputError, Skip, listed
from speechprobe.progress import log
from speechprobe.storage.cache import cache_root
from speechprobe.storage.output import check_writable
from speechprobe.workflows.workers import Workers

PathLike = str | os.PathLike[str]


class Resources(TypedDict, total=False):
    """Keywords that every workflow takes. They change where and how fast work runs, not its result."""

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
        self.weights = weights_folder(weights)
        self.asked_device, self.on_cluster = device, bool(ray)
        if device and not ray:
            self.device  # noqa: B018  # refuse a wrong one before any work
        self.workers = Workers(jobs, ray)
        self.notes: list[str] = []
        self._announced = 0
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

    def note(self, message: str) -> None:
        """For the report, and for the terminal once the work begins: a mistake should be the only line."""
        if message not in self.notes:
            self.notes.append(message)

    def announce(self) -> None:
        for message in self.notes[self._announced :]:
            log.warning("Note: %s", message)
        self._announced = len(self.notes)

    def skip(self, utterance: str, stage: str, reason: str) -> None:
        self._skips[Skip(utterance, stage, reason)] = None

    @property
    def skipped(self) -> pd.DataFrame:
        return pd.DataFrame(list(self._skips), columns=list(Skip._fields), dtype=str)

    def nothing_left(self) -> InputError:
        examples = listed((f"{skip.id} ({skip.reason})" for skip in reversed(self._skips)), 3)
        return InputError(f"No usable utterance is left. Left out: {examples}.")


def weights_folder(folder: PathLike | None) -> Path | None:
    """Where the user keeps metrics' weights."""
    if not (named := folder or os.environ.get("SPEECHPROBE_WEIGHTS")):
        return None
    if not (path := Path(named).expanduser().absolute()).is_dir():
        raise InputError(f"The weights folder {named} does not exist.")
    return path


def as_list(value: str | Iterable[str] | None) -> list[str]:
    """Names given as a list, or in one string with commas."""
    parts = [value] if isinstance(value, str) else value or []
    return [name.strip() for part in parts for name in part.split(",") if name.strip()]


def check_destination(
    file: PathLike | None, corpus: Corpus, shard: str | None = None, lexicon: PathLike | None = None
) -> None:
    """Refuse, before the work, an output file that cannot be written or that may be one of the inputs."""
    if file is None:
        return
    path = Path(file).resolve()
    if shard:
        raise InputError("A shard only fills the cache. Write the file in a last call without --shard.")
    if path.is_dir():
        raise InputError(f"{file} is a folder; name a file to write.")
    check_writable(path.parent)
    if path.is_file():
        with path.open("rb") as existing:
            start = existing.read(1 << 14)
        could_be_ours = start.startswith((b"id,", b"PK")) or not start
        in_corpus = corpus.layout != "memory" and path.is_relative_to(corpus.folder.resolve())
        is_manifest = find_header(start.decode("utf-8-sig", "replace"), HEADERS["path"]) is not None
        if is_manifest or (in_corpus and not could_be_ours) or (lexicon and path == Path(lexicon).resolve()):
            raise InputError(f"{file} exists and may belong to the corpus itself; name another file to write.")


def shard_of(corpus: Corpus, shard: str | None) -> Corpus:
    """Part I of N, for ``shard="I/N"``. A shard past the last utterance repeats that one, which is harmless."""
    if shard is None:
        return corpus
    match = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard takes I/N with I from 1 to N, such as 3/8, not {shard!r}.")
    return corpus.having(corpus.utterances[min(int(match[1]), len(corpus)) - 1 :: int(match[2])])
