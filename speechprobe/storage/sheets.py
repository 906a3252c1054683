"""CSV files in which text stays text when a spreadsheet opens them."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from speechprobe.storage.atomic import replacing

# Text that already starts with the guard gets another, so that reading undoes writing exactly.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
# An id such as YouTube's -0DLPzs can run nothing, and must stay as it is for joins with other files.
_PLAIN_ID = re.compile(r"-[\w./-]+")


def _guard_id(value: Any) -> Any:
    return value if isinstance(value, str) and _PLAIN_ID.fullmatch(value) else _guard(value)


def _guard(value: Any) -> Any:
    return "'" + value if isinstance(value, str) and _FORMULA.match(value) else value


def unguard(value: Any) -> Any:
    return value[1:] if isinstance(value, str) and value.startswith("'") and _FORMULA.match(value) else value


def write_csv(table: pd.DataFrame, path: Path, digits: int | None = None) -> None:
    safe = table.rename(columns=_guard)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].astype(object).map(_guard_id if column == "id" else _guard)
    with replacing(path) as temporary:
        safe.to_csv(temporary, index=False, lineterminator="\n", float_format=f"%.{digits}g" if digits else None)


def read_csv(path: Path, text_columns: Iterable[str]) -> pd.DataFrame:
    """Read what `write_csv` wrote. In ``text_columns``, ``NA`` and ``0001`` stay as they are."""
    types = dict.fromkeys(text_columns, str)
    table = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""])
    for column in table.columns.intersection(list(types)):
        table[column] = table[column].map(unguard).astype(str)  # text even if every cell is empty
    return table.rename(columns=unguard)
