"""Results that are a run's settings and some tables, each saved under its own name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from speechprobe.report.results import FORMAT_VERSION
from speechprobe.report.sheet import Sheet
from speechprobe.storage.atomic import write_json
from speechprobe.storage.sheets import write_csv


@dataclass(frozen=True, eq=False, repr=False)
class Tabled(ABC):
    run: dict[str, Any]

    @classmethod
    def files(cls) -> list[str]:
        return [f"{table.name}.csv" for table in fields(cls)[1:]]

    def save_data(self, folder: Path) -> None:
        for file in self.files():
            if len(table := getattr(self, Path(file).stem)) or file == "skipped.csv":
                write_csv(table, folder / file, digits=7)
        write_json(folder / "run.json", {"format": FORMAT_VERSION, **self.run})

    @abstractmethod
    def tables(self) -> list[Sheet]:
        """For people to read, the main one first."""

    @abstractmethod
    def figures(self) -> Iterator[tuple[str, Callable[..., Figure]]]:
        """Each figure's name, and the function that draws it for a ``width``."""

    @abstractmethod
    def html(self) -> str: ...

    def _repr_markdown_(self) -> str:
        return self.tables()[0].markdown()
