"""What all results share: a run record and some tables, which are saved to a folder and read back from it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd

from speechprobe.errors import InputError, Skip, first_line
from speechprobe.report.sheet import Sheet
from speechprobe.storage.atomic import write_json
from speechprobe.storage.output import OutputFolder
from speechprobe.storage.sheets import read_csv, write_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1


def empty_table() -> Any:
    """The default of a table that may not apply."""
    return field(default_factory=pd.DataFrame)


@dataclass(frozen=True, eq=False, repr=False)
class ResultTables:
    """``runs`` holds the record of each run that the tables come from. Every DataFrame field is a CSV file."""

    FILE_NAMES: ClassVar[dict[str, str]] = {}  # where a file is not named after its field
    TEXT_COLUMNS: ClassVar[Sequence[str]] = ()  # read as text, and missing where empty
    BLANK_COLUMNS: ClassVar[Sequence[str]] = ()  # read as text, which may be empty

    runs: Sequence[dict[str, Any]]
    skipped: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=list(Skip._fields)), kw_only=True)

    @property
    def run(self) -> dict[str, Any]:
        """The first run's record, which is the only one unless results were merged."""
        return self.runs[0]

    @classmethod
    def files(cls) -> dict[str, str]:
        """Each table's file."""
        names = [table.name for table in fields(cls) if table.type is pd.DataFrame]
        return {name: cls.FILE_NAMES.get(name, f"{name}.csv") for name in names}

    def save_data(self, folder: Path) -> None:
        for name, file in self.files().items():
            table = getattr(self, name)
            if len(table) or name == "skipped":
                write_csv(table, folder / file, digits=8)
        write_record(self.run if len(self.runs) == 1 else {"runs": self.runs}, folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        record = read_record(folder)
        blank, tables = [*cls.BLANK_COLUMNS, *Skip._fields], {}
        for name, file in cls.files().items():
            if (folder / file).exists():
                try:
                    table = read_csv(folder / file, [*cls.TEXT_COLUMNS, *blank])
                except (OSError, ValueError) as error:
                    raise InputError(f"Cannot read {folder / file}: {first_line(error)}") from error
                tables[name] = table.fillna({column: "" for column in blank if column in table})
        if tables.keys() <= {"skipped"}:
            raise InputError(f"{folder} holds no tables of results.")
        return cls(record.get("runs", [record]), **tables)


class Report(ResultTables, ABC):
    """Results that can be shown to people."""

    @abstractmethod
    def tables(self) -> list[Sheet]:
        """The main one first."""

    @abstractmethod
    def figures(self) -> Iterator[tuple[str, Callable[..., "Figure"]]]:
        """Each figure's name, and the function that draws it for a ``width``."""

    @abstractmethod
    def html(self) -> str:
        """The page, report.html."""

    @abstractmethod
    def lines(self) -> list[str]:
        """The findings in words."""

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def _repr_markdown_(self) -> str | None:
        return self.tables()[0].markdown()


def write_record(record: dict[str, Any], folder: Path) -> None:
    write_json(folder / "run.json", {"format": FORMAT_VERSION, **record})


def read_record(folder: Path) -> dict[str, Any]:
    OutputFolder(folder)  # finishes a move that was cut short
    try:
        record = json.loads((folder / "run.json").read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} is not a folder written by speechprobe: {first_line(error)}") from error
    if record.pop("format", None) != FORMAT_VERSION:
        raise InputError(f"{folder} was written in a format that this speechprobe does not know. Upgrade it.")
    return record
