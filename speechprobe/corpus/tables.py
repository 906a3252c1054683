"""CSV, TSV and JSON files as rows of cells. Nothing is converted, so ``0001`` and ``NA`` stay as written."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from speechprobe.corpus.folder import read_text
from speechprobe.errors import InputError, listed

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')
_SWALLOWED_ROW = re.compile(r"\n.*\.(wav|flac|mp3|ogg|opus|sph)\b", re.IGNORECASE)


class Row(NamedTuple):
    place: str
    cells: dict[str, Any]


def header_name(cell: object) -> str:
    return " ".join(str(cell).split())


def find_header(text: str, keys: Collection[str]) -> tuple[int, str] | None:
    """The line with a cell named as the first of ``keys`` that any has, and its delimiter. Lines above it are titles."""
    lines = text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]
    for key, (number, line) in product(keys, enumerate(lines)):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            if any(cell.strip().strip('"').strip().lower() == key for cell in line.split(delimiter)):
                return number, delimiter
    return None


def read_delimited(path: Path, keys: Collection[str]) -> list[Row]:
    """The rows below the header, which must have one of the columns ``keys``."""
    text = read_text(path)
    found = find_header(text, keys)
    if found is None:
        first = text.lstrip().partition("\n")[0][:120]
        raise InputError(f"{path} needs a header with the column {next(iter(keys))!r}. Its first line is {first!r}.")
    records = _records(text.split("\n", found[0])[-1], found[1], found[0], path)
    header = [header_name(cell) for cell in next(records)[1]]
    repeated = [name for name, count in Counter(map(str.lower, header)).items() if name and count > 1]
    if repeated:
        raise InputError(f"{path} has more than one column named {listed(repeated)}.")
    rows = []
    for line, cells in records:
        if any(cells[len(header) :]) or (len(cells) < len(header) and any(cells[1:]) and header[len(cells)]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                f"Give every row every column, and put quotes around a cell that holds {found[1]!r}."
            )
        if any(cells):
            rows.append(Row(f"{path}, line {line}", {name: cell for name, cell in zip(header, cells) if name}))  # noqa: B905
    return rows


def _records(text: str, delimiter: str, lines_above: int, path: Path) -> Iterator[tuple[int, list[str]]]:
    if delimiter == "\t":  # Common Voice does not escape its quotes, so here a quote never reaches past its cell
        for number, line in enumerate(text.split("\n"), lines_above + 1):
            yield number, [_unquoted(cell.strip()).strip() for cell in line.split("\t")]
        return
    csv.field_size_limit(1 << 24)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    start = lines_above + 1
    try:
        for cells in reader:
            if lines_above + reader.line_num > start and any(map(_SWALLOWED_ROW.search, cells)):
                raise csv.Error
            yield start, [cell.strip() for cell in cells]
            start = lines_above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'{path}, line {start}: a quote does not close its cell. Quote the whole cell and write "" inside it.'
        ) from error


def _unquoted(cell: str) -> str:
    match = _QUOTED_CELL.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell


def read_json(path: Path) -> list[Row]:
    """The objects of a JSON array or of JSON Lines, which may be gzipped."""
    text = read_text(path)
    is_array = text.lstrip().startswith("[")
    rows = []
    for number, part in enumerate([text] if is_array else text.split("\n"), 1):
        try:
            value = json.loads(part) if part.strip() else []
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {number + error.lineno - 1}: not valid JSON ({error.msg}).") from error
        for item, cells in enumerate(value if isinstance(value, list) else [value], 1):
            place = f"{path}, item {item}" if is_array else f"{path}, line {number}"
            if not isinstance(cells, dict):
                raise InputError(f"{place}: expected a JSON object.")
            rows.append(Row(place, cells))
    return rows
