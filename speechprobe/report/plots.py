"""What a figure shows, as plain data. `drawing` makes a paper's figure of it, and `charts` the page's chart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import pandas as pd

from speechprobe.report.depth import DepthAxis

Width = Literal["one", "two"]
# Okabe and Ito's palette, which is safe for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


class Line(NamedTuple):
    """One model's values by layer. ``style`` numbers its colour and marker, and ``chosen`` is a layer to ring."""

    label: str
    model: str
    style: int
    layers: Sequence[str]
    values: Sequence[float]
    low: Sequence[float] = ()
    high: Sequence[float] = ()
    chosen: str = ""

    @classmethod
    def of(cls, label: str, model: str, style: int, rows: pd.DataFrame, column: str, chosen: str = "") -> "Line":
        """From a table with ``layer``, the column, and perhaps its bounds."""
        low, high = (rows[column + end].tolist() if column + end in rows else () for end in ("_low", "_high"))
        return cls(label, model, style, rows["layer"].tolist(), rows[column].tolist(), low, high, chosen)


class Level(NamedTuple):
    """A baseline, or any value that belongs to no layer. Without a ``style`` it is grey."""

    label: str
    value: float
    style: int | None = None


class Panel(NamedTuple):
    """The vertical axis covers the data and the values ``including``. ``why_empty`` is shown if there are no data."""

    title: str
    measure: str
    lines: Sequence[Line]
    levels: Sequence[Level] = ()
    including: Sequence[float] = ()
    why_empty: str = "no values"

    @property
    def is_empty(self) -> bool:
        return not any(pd.notna(value) for line in self.lines for value in line.values)


def level_order(panels: Sequence[Panel]) -> list[str]:
    """A level's place here picks its dashes, so the usual baselines look the same in every figure."""
    usual = ["random baseline", "duration baseline", "log-mel baseline", "guessing"]
    labels = [level.label for panel in panels for level in panel.levels]
    return list(dict.fromkeys(usual + labels if set(usual) & set(labels) else labels))


@dataclass(frozen=True)
class Plot:
    """Panels of lines by layer. Values under ``floor`` would flatten all the others, so a figure marks them at its edge."""

    panels: Sequence[Panel]
    axis: DepthAxis
    ring: str = "chosen by validation"
    floor: float | None = None
    own_legends: bool = False  # each panel has other lines


class Map(NamedTuple):
    """A heat map. ``marks`` gives rows a column to mark, and ``remarks`` say why a row is empty."""

    title: str
    across: str
    up: str
    columns: Sequence[str]
    rows: Sequence[str]
    values: Sequence[Sequence[float]]
    marks: Mapping[str, str] = {}
    remarks: Mapping[str, str] = {}

    @classmethod
    def of(cls, title: str, across: str, up: str, table: pd.DataFrame, column: str, row: str, value: str) -> "Map":
        """From a long table, in its own order."""
        wide = table.pivot(index=row, columns=column, values=value).loc[table[row].unique(), table[column].unique()]
        return cls(
            title, across, up, list(map(str, wide.columns)), list(map(str, wide.index)), wide.to_numpy(float).tolist()
        )


@dataclass(frozen=True)
class Maps:
    """Heat maps on one scale of colour. Rows of a ``listing`` run downwards and are all named, as targets are."""

    maps: Sequence[Map]
    measure: str
    limits: tuple[float, float] | None = None
    listing: bool = False
