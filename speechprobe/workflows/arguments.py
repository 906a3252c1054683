"""Checks and conversions of arguments that several commands take."""

import re
from collections.abc import Iterable
from pathlib import Path

from speechprobe.corpus.manifest import HEADERS
from speechprobe.corpus.records import Corpus
from speechprobe.corpus.tables import find_header
from speechprobe.engine.job import PathLike
from speechprobe.errors import InputError
from speechprobe.storage.output import check_writable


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


def shard_of(corpus: Corpus, shard: str | None) -> slice:
    """Part I of N, for ``shard="I/N"``. A shard past the last utterance repeats that one, which is harmless."""
    if shard is None:
        return slice(None)
    match = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard takes I/N with I from 1 to N, such as 3/8, not {shard!r}.")
    return slice(min(int(match[1]), len(corpus)) - 1, None, int(match[2]))
