"""`LensResults`: what the model's own head reads from each layer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from speechprobe.report.base import Picture, Report, charts_named, empty_table
from speechprobe.report.glossary import terms
from speechprobe.report.page import Section, skipped_section
from speechprobe.report.plots import Line, Panel, Plot
from speechprobe.report.probing.findings import layer_ranges
from speechprobe.report.sheet import Cell, Sheet, bounded
from speechprobe.report.summary import run_line

_EXAMPLES, _MOST_LETTERS = 3, 120
_CAUTION = "A high error rate means that the head cannot read the layer, not that the words are absent from it."


def in_percent(row: Any, column: str) -> str:
    return bounded(*(100 * row[column + end] for end in ("", "_low", "_high")), decimals=1)


@dataclass(frozen=True, eq=False, repr=False)
class LensResults(Report):
    """``table`` is lens.csv, whose error rates are fractions."""

    TITLE: ClassVar = "Each layer through the model's own head"
    FILE_NAMES: ClassVar = {"table": "lens.csv"}
    BLANK_COLUMNS: ClassVar = "model layer text transcript".split()

    table: pd.DataFrame = empty_table()
    transcripts: pd.DataFrame = empty_table()

    @property
    def _units(self) -> list[str]:
        return [unit for unit in ("wer", "cer") if self.table[unit].notna().any()]

    def lines(self) -> list[str]:
        lines, unit = [run_line(self.run)], self._units[0]
        for model, rows in self.table.groupby("model", sort=False):
            last, order = rows.iloc[-1], list(rows["layer"])
            line = f"{self.name_of(model)}: {unit.upper()} at {last['layer']} is {in_percent(last, unit)}%."
            if len(readable := rows[:-1][rows[unit][:-1] < 0.5]):
                first = readable.iloc[0]
                line += f" It is first under 50% at {first['layer']}, with {in_percent(first, unit)}%."
            elif len(rows) > 1:
                line += " No earlier layer is under 50%."
            best, tied = rows.loc[rows[unit].idxmin(), "layer"], list(rows.loc[rows["tied_with_best"], "layer"])
            if tied != [last["layer"]]:
                others = [layer for layer in tied if layer != best]
                line += f" The error is lowest at {best}" + (
                    f", tied with {layer_ranges(others, order)}." if others else "."
                )
            lines.append(line)
        return [*lines, _CAUTION]

    def tables(self) -> list[Sheet]:
        body = [
            [
                Cell(self.name_of(row["model"])),
                Cell(row["layer"]),
                *(Cell(in_percent(row, unit), row["tied_with_best"]) for unit in self._units),
            ]
            for row in self.table.to_dict("records")
        ]
        caption = (
            f"Error rates in percent on {self.name_of(self.run['corpus'])}, with 95% intervals, when the "
            "model's own head reads "
            "each layer. Bold: may be the best."
        )
        return [Sheet("lens", caption, ["model", "layer", *map(str.upper, self._units)], body, self.table, 2)]

    def pictures(self) -> dict[str, Picture]:
        by_model = list(enumerate(self.table.groupby("model", sort=False)))
        panels = [
            Panel(
                title,
                f"{unit.upper()} (1 is 100%)",
                [Line.of(self.name_of(model), model, n, rows, unit) for n, (model, rows) in by_model],
                including=(0, 1),
            )
            for unit, title in (("wer", "words"), ("cer", "characters"))
            if unit in self._units
        ]
        return {"lens": Plot(panels, self.depth_axis(self.table))}

    def sections(self, pictures: Mapping[str, Picture]) -> list[Section]:
        examples = []
        for name in self.transcripts["id"].unique()[:_EXAMPLES]:
            rows = self.transcripts[self.transcripts["id"] == name]
            shown = (
                row.transcript[:_MOST_LETTERS] + "…" * (len(row.transcript) > _MOST_LETTERS)
                for row in rows.itertuples()
            )
            body = [
                list(map(Cell, (self.name_of(row.model), row.layer, text)))
                for row, text in zip(rows.itertuples(), shown, strict=True)
            ]
            examples.append(
                Sheet(
                    f"example_{name}",
                    f"{name}: {rows['text'].iloc[0]}",
                    ["model", "layer", "transcript"],
                    body,
                    rows,
                    3,
                )
            )
        return [
            Section(
                "Findings",
                [*self.lines(), *self.run["notes"]],
                terms=terms("lens", "WER", "CER", "[low, high]", "layers"),
            ),
            Section("By layer", sheets=self.tables(), charts=charts_named(pictures, "lens")),
            Section("Examples", ["transcripts.csv has every clip."], examples),
            skipped_section(self.skipped),
        ]
