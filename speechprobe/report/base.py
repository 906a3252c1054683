"""What all results share: a run record and some tables, which are saved to a folder and read back from it."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd

from speechprobe.errors import InputError, Skip, first_line
from speechprobe.report.charts import Chart, charts_of
from speechprobe.report.depth import DepthAxis
from speechprobe.report.methods import methods_of
from speechprobe.report.page import Section
from speechprobe.report.plots import Maps, Plot, Width
from speechprobe.report.prose import Methods
from speechprobe.report.sheet import Sheet
from speechprobe.storage.atomic import write_json
from speechprobe.storage.output import OutputFolder
from speechprobe.storage.sheets import read_csv, write_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
_HUB_OWNER = re.compile(r"^[\w.-]+/(?=[\w.@:-]+$)")
RECORD_FILES = ("run.json", "methods.md", "methods.tex", "references.bib")
REPORT_FILES = ("report.html", "skipped.csv", "tables/all.tex")
Picture = Plot | Maps | Callable[..., "Figure"]  # a function takes the width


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

    def named(self, names: Mapping[str, str]) -> Self:
        """The same results, with these names for models and targets in their figures, tables and sentences."""
        return (
            replace(self, runs=[run | {"names": run.get("names", {}) | dict(names)} for run in self.runs])
            if names
            else self
        )

    def name_of(self, name: str) -> str:
        """What a model, target or system is called. A hub id loses its owner, where that still tells models apart."""
        return self._names.get(name, name)

    @cached_property
    def _names(self) -> dict[str, str]:
        short = {model: _HUB_OWNER.sub("", model) for model in self.stacks}
        distinct = {model: name for model, name in short.items() if list(short.values()).count(name) == 1}
        return distinct | {name: shown for run in self.runs for name, shown in run.get("names", {}).items()}

    @cached_property
    def stacks(self) -> dict[str, list[str]]:
        """All the layers of each model, where its record has them."""
        return {model["name"]: model.get("all_layers", []) for run in self.runs for model in run.get("models", [])}

    def depth_axis(self, rows: pd.DataFrame) -> DepthAxis:
        """For a table with the columns ``model`` and ``layer``."""
        by_model = rows.groupby("model", sort=False)["layer"]
        return DepthAxis.of({model: list(layers.unique()) for model, layers in by_model}, self.stacks)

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

    @classmethod
    def load(cls, folder: Path) -> Self:
        record = read_record(folder)
        record.pop("report", None)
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

    TITLE: ClassVar[str]

    @abstractmethod
    def tables(self) -> list[Sheet]:
        """The main one first."""

    @abstractmethod
    def pictures(self) -> dict[str, Picture]:
        """What each figure shows, by its name."""

    @abstractmethod
    def sections(self, pictures: Mapping[str, Picture]) -> list[Section]:
        """Of the page."""

    def figures(self) -> Iterator[tuple[str, Callable[..., "Figure"]]]:
        """Each figure's name, and the function that draws it for a ``width``."""
        return ((name, partial(drawn, picture)) for name, picture in self.pictures().items())

    @abstractmethod
    def lines(self) -> list[str]:
        """The findings in words."""

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def _repr_markdown_(self) -> str | None:
        return self.tables()[0].markdown()


def drawn(picture: Picture, width: Width = "two") -> "Figure":
    from speechprobe.report.drawing import draw  # Matplotlib takes long to import

    return draw(picture, width) if isinstance(picture, Plot | Maps) else picture(width=width)


def charts_named(pictures: Mapping[str, Picture], *names: str) -> list[Chart]:
    """The page's charts for those of these figures that there are."""
    found = ((name, pictures.get(name)) for name in names)
    return [chart for name, shown in found if isinstance(shown, Plot | Maps) for chart in charts_of(name, shown)]


def write_record(record: dict[str, Any], folder: Path) -> Methods:
    """With the methods that it implies, and their references."""
    write_json(folder / "run.json", {"format": FORMAT_VERSION, **record})
    methods = methods_of(record.get("runs", [record]))
    texts = methods.markdown(), methods.latex(), methods.bibliography()
    for name, text in zip(RECORD_FILES[1:], texts, strict=True):
        (folder / name).write_text(text, "utf-8")
    return methods


def read_record(folder: Path) -> dict[str, Any]:
    OutputFolder(folder)  # finishes a move that was cut short
    try:
        record = json.loads((folder / "run.json").read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} is not a folder written by speechprobe: {first_line(error)}") from error
    if record.pop("format", None) != FORMAT_VERSION:
        raise InputError(f"{folder} was written in a format that this speechprobe does not know. Upgrade it.")
    return record
