"""Text cells read as numbers or classes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import pandas as pd

from speechprobe.corpus.audio import Audio
from speechprobe.corpus.records import Corpus, Utterance
from speechprobe.errors import InputError

_MISSING = {"", "na", "n/a", "nan", "null", "none", "-", "?", "#n/a", "#div/0!", "#value!"}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_DECORATED_NUMBER = re.compile(r"(?i)[+-]?inf(inity)?|[($€£'\s]*[+-]?\d[\d.,'\s]*[%)$€£\s-]*")
_ALWAYS_CLASSES = ("speaker", "system", "language", "split", "text", "sentence")


def read_numbers(cells: Sequence[str | None], column: str, places: Sequence[str]) -> np.ndarray:
    """Floats, with NaN for missing cells. ``places`` names each cell for the error message."""
    texts = [_cleaned(cell) for cell in cells]
    with_comma = [text for text in texts if _DECIMAL_COMMA.fullmatch(text)]
    unclear = all(map(_MAYBE_THOUSANDS.fullmatch, with_comma)) or any("." in text for text in texts)
    numbers = np.full(len(texts), np.nan)
    for row, text in enumerate(texts):
        if _DECIMAL_COMMA.fullmatch(text):
            if unclear and _MAYBE_THOUSANDS.fullmatch(text):
                raise InputError(
                    f"{places[row]}: the comma in {column} = {text!r} may mark decimals or thousands. "
                    "Write numbers with a decimal point and no thousands separator."
                )
            text = text.replace(",", ".")
        if text and not _NUMBER.fullmatch(text):
            raise InputError(f"{places[row]}: {column} = {cells[row]!r} is not a plain number. Correct or empty it.")
        numbers[row] = float(text or "nan")
    return numbers


def read_label(corpus: Corpus, name: str) -> pd.Series:
    """A column as floats or as categories. ``name:class`` and ``name:number`` overrule the choice."""
    column, kind = label_kind(name)
    cells = corpus.column(column)
    column = corpus.find_column(column) or column
    if kind == "number" or (kind is None and column not in _ALWAYS_CLASSES and _looks_numeric(cells)):
        places = [f"{corpus.name}, utterance {utterance}" for utterance in corpus.ids]
        return pd.Series(read_numbers(cells, column, places), corpus.ids, name=column)
    missing = () if kind or column in _ALWAYS_CLASSES else ("na", "n/a", "#n/a", "nan")
    cells = [cell if cell and cell.casefold() not in missing else None for cell in cells]
    return pd.Series(pd.Categorical(cells), corpus.ids, name=column)


def averaged(utterances: Sequence[Utterance], column: str | None) -> Sequence[Utterance]:
    """One utterance for each audio, with the mean of its rows' values in ``column``."""
    if column is None or len({utterance.audio for utterance in utterances}) == len(utterances):
        return utterances
    name = next((name for u in utterances for name in u.labels if name.casefold() == column.casefold()), column)
    values = read_numbers([u.labels.get(name) for u in utterances], name, [f"utterance {u.id}" for u in utterances])
    rows: dict[Audio, tuple[Utterance, list[float]]] = {}
    for utterance, value in zip(utterances, values.tolist(), strict=True):
        first, ratings = rows.setdefault(utterance.audio, (utterance, []))
        if first.split != utterance.split:
            raise InputError(
                f"The ratings of {first.id} lie in different splits, so it would be trained and tested on."
            )
        if not np.isnan(value):
            ratings.append(value)
    return [
        replace(u, labels={**u.labels, name: repr(fmean(ratings))}) if ratings else u for u, ratings in rows.values()
    ]


def label_kind(name: str) -> tuple[str, str | None]:
    column, colon, kind = name.rpartition(":")
    return (column, kind) if colon and kind in ("class", "number") else (name, None)


def _cleaned(cell: str | None) -> str:
    text = (cell or "").strip().replace("\N{MINUS SIGN}", "-")
    return "" if text.casefold() in _MISSING else text


def _looks_numeric(cells: Sequence[str | None]) -> bool:
    """Mostly numbers: the rest are then slips to report, not classes. Codes such as 0001 are classes."""
    texts = [text for text in map(_cleaned, cells) if text]
    if any(re.fullmatch(r"0\d+", text) for text in texts):
        return False
    return sum(bool(_NUMBER.fullmatch(t) or _DECORATED_NUMBER.fullmatch(t)) for t in texts) > len(texts) / 2
