"""Text cells read as numbers or classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import pandas as pd

from speechprobe.corpus.audio import Audio
from speechprobe.corpus.records import Corpus, Utterance
from speechprobe.errors import InputError, listed

_MISSING = {"", "na", "n/a", "nan", "null", "none", "-", "?", "#n/a", "#div/0!", "#value!"}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_DECORATED_NUMBER = re.compile(r"(?i)[+-]?inf(inity)?|[($€£'\s]*[+-]?\d[\d.,'\s]*[%)$€£\s-]*")
_ALWAYS_CLASSES = ("speaker", "system", "language", "split", "text", "sentence")
_MISSING_CODES = (9, 99, 999, 9999, 99999, 999999, 888, 998, 8888, 9998, 99.9, 99.99, 999.9, 999.99)
_MOST_CODES = 30  # more whole numbers than this are taken for a count or a measure
_WILD = 8  # times the range of all the other values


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
    """A column as floats or as categories. ``name:class`` and ``name:number`` overrule the choice and its checks."""
    column, kind = label_kind(name)
    cells = corpus.column(column)
    column = corpus.find_column(column) or column
    is_name = column in _ALWAYS_CLASSES or (bool(corpus.find_column("speaker")) and cells == corpus.column("speaker"))
    places = [f"{corpus.name}, utterance {utterance}" for utterance in corpus.ids]
    return label_of_cells(cells, column, kind, places, is_name, column in corpus.class_columns).set_axis(corpus.ids)


def label_of_cells(
    cells: Sequence[str | None],
    column: str,
    kind: str | None,
    places: Sequence[str],
    is_name: bool = False,
    is_class: bool = False,
) -> pd.Series:
    """``kind`` is what the user said the column is. In a column of names, such as speakers', "NA" is a name."""
    if kind == "number" or (not kind and not is_name and not is_class and _looks_numeric(cells)):
        numbers = read_numbers(cells, column, places)
        if not kind:
            _check_none_is_missing(cells, numbers, column)
            check_missing_codes(numbers, column, places, f", or write {column}:number to take it as it is")
            _check_slips(numbers, column, places)
        return pd.Series(numbers, name=column)
    missing = () if kind or is_name else ("na", "n/a", "#n/a", "nan")
    classes = [_plain(cell) if cell and cell.casefold() not in missing else None for cell in cells]
    if not kind and column not in ("text", "sentence"):
        _check_spellings(classes, column)
    return pd.Series(pd.Categorical(classes), name=column)


def describe_label(label: pd.Series) -> str:
    """How a column was read, and how to change that."""
    missing = f"; {label.isna().sum()} of {len(label)} have no value" if label.hasnans else ""
    if isinstance(label.dtype, pd.CategoricalDtype):
        classes = label.cat.categories
        advice = f" For a number, write {label.name}:number." if all(map(_NUMBER.fullmatch, classes)) else ""
        return f"{label.name} is read as {len(classes)} classes ({listed(classes, 6)}){missing}.{advice}"
    values = f"{label.nunique()} different values from {label.min():g} to {label.max():g}"
    advice = f" For classes, write {label.name}:class." if _are_codes(label.to_numpy()) else ""
    return f"{label.name} is read as a number ({values}){missing}.{advice}"


def check_missing_codes(numbers: np.ndarray, column: str, places: Sequence[str], remedy: str = "") -> None:
    """Refuse a code such as -999 that stands for a missing value, and lies apart from the true ones."""
    is_code = np.isin(np.abs(numbers), _MISSING_CODES)
    others = numbers[~is_code & np.isfinite(numbers)]
    if not is_code.any() or len(np.unique(others)) < 2:
        return
    gap = np.maximum(others.min() - numbers, numbers - others.max())
    suspect = is_code & ((gap > 2 * np.ptp(others)) & (numbers != 9) | ((numbers < 0) & (others.min() >= 0)))
    if suspect.any():
        row = int(suspect.argmax())
        raise InputError(
            f"{places[row]}: {column} = {numbers[row]:g} looks like a code for a missing value, since the others lie "
            f"from {others.min():g} to {others.max():g}. Empty such cells ({suspect.sum()} in all){remedy}."
        )


def _check_slips(numbers: np.ndarray, column: str, places: Sequence[str]) -> None:
    """One value so far out, such as 45 for 4.5, would decide R² by itself."""
    values = np.unique(numbers[np.isfinite(numbers)])
    if len(values) < 4 or np.isfinite(numbers).sum() < 20:
        return
    for wild, others in ((values[0], values[1:]), (values[-1], values[:-1])):
        if np.abs(others - wild).min() > _WILD * np.ptp(others):
            raise InputError(
                f"{places[int((numbers == wild).argmax())]}: {column} = {wild:g}, while all the others lie from "
                f"{others[0]:g} to {others[-1]:g}. Correct or empty it, or write {column}:number to take it as it is."
            )


def _check_none_is_missing(cells: Sequence[str | None], numbers: np.ndarray, column: str) -> None:
    if _are_codes(numbers) and any(cell and cell.casefold() == "none" for cell in cells):
        raise InputError(
            f"In {column}, 'none' among whole numbers may be a level or a missing value. Replace it with a number, or "
            f"write {column}:class for classes, or {column}:number to leave those rows out."
        )


def _check_spellings(classes: Sequence[str | None], column: str) -> None:
    spellings = defaultdict(list)
    for name in sorted(set(filter(None, classes))):
        spellings[re.sub(r"(?<=[^\W\d])[ _-](?=[^\W\d])", "", name.casefold())].append(name)
    if same := next((names for names in spellings.values() if len(names) > 1), None):
        raise InputError(
            f"{column} has both {same[0]!r} and {same[1]!r}. Spell each class in one way, or write {column}:class if "
            "they are different classes."
        )


def _are_codes(numbers: np.ndarray) -> bool:
    values = np.unique(numbers[np.isfinite(numbers)])
    return len(values) <= _MOST_CODES and bool((values % 1 == 0).all())


def _plain(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell).split())


def averaged(utterances: Sequence[Utterance], column: str | None) -> Sequence[Utterance]:
    """One utterance for each audio, with the mean of its rows' values in ``column``."""
    if column is None or len({utterance.audio for utterance in utterances}) == len(utterances):
        return utterances
    name = next((name for u in utterances for name in u.labels if name.casefold() == column.casefold()), column)
    places = [f"utterance {u.id}" for u in utterances]
    values = read_numbers([u.labels.get(name) for u in utterances], name, places)
    check_missing_codes(values, name, places)  # a mean would hide one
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
