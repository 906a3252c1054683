"""Checks and conversions of arguments that several commands take."""

import re
from collections.abc import Iterable, Mapping, Sequence

from speechprobe.corpus.labels import label_kind
from speechprobe.corpus.records import Corpus
from speechprobe.errors import InputError


def as_list(value: str | Iterable[str] | None, corpus: Corpus | None = None) -> list[str]:
    """Names given as a list, or in one string with commas. A column of the ``corpus`` may have commas of its own."""
    with_commas = {column.casefold() for column in corpus.columns if "," in column} if corpus else set()
    names = []
    for part in [value] if isinstance(value, str) else value or []:
        pieces = part.split(",")
        while pieces:
            joined = [",".join(pieces[:count]).strip() for count in range(1, len(pieces) + 1)] if with_commas else []
            columns = [label_kind(name.removeprefix("column:"))[0].casefold() for name in joined]
            count = max((count for count, column in enumerate(columns, 1) if column in with_commas), default=1)
            names.append(",".join(pieces[:count]).strip())
            pieces = pieces[count:]
    return list(filter(None, names))


def shard_of(corpus: Corpus, shard: str | None) -> slice:
    """Part I of N, for ``shard="I/N"``. A shard past the last utterance repeats that one, which is harmless."""
    if shard is None:
        return slice(None)
    match = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard takes I/N with I from 1 to N, such as 3/8, not {shard!r}.")
    return slice(min(int(match[1]), len(corpus)) - 1, None, int(match[2]))


def display_names(given: Mapping[str, str] | Sequence[str] | None) -> dict[str, str]:
    """From a dict, or from strings such as "wav2vec2=wav2vec 2.0 Base"."""
    if isinstance(given, Mapping):
        return {str(name): str(shown) for name, shown in given.items()}
    pairs = [text.partition("=")[::2] for text in ([given] if isinstance(given, str) else given or ())]
    if not all(name.strip() and shown.strip() for name, shown in pairs):
        raise InputError('--name takes a model or target and what to call it, such as --name "wav2vec2=wav2vec 2.0".')
    return {name.strip(): shown.strip() for name, shown in pairs}
