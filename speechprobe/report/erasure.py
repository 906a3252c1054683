"""`ErasureResults`: what is left of a target after it is erased, and what that does to recognition."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import pandas as pd

from speechprobe.probing.names import LEVEL
from speechprobe.report.base import Picture, Report, charts_named, empty_table
from speechprobe.report.glossary import terms
from speechprobe.report.lens import in_percent
from speechprobe.report.page import Section, skipped_section
from speechprobe.report.plots import Level, Line, Panel, Plot
from speechprobe.report.probing.data import METRIC_NAMES
from speechprobe.report.sheet import Cell, Sheet, bounded, number, p_value
from speechprobe.report.summary import run_line

_LARGER_EDIT = 2  # times the random edits' size


@dataclass(frozen=True, eq=False, repr=False)
class ErasureResults(Report):
    """``table`` is erasure.csv. ``recovery`` has the probes' scores on each ``erased`` layer and on those after it."""

    TITLE: ClassVar = "Erasing a target"
    FILE_NAMES: ClassVar = {"table": "erasure.csv"}
    BLANK_COLUMNS: ClassVar = "model layer erased erasure metric text transcript".split()

    table: pd.DataFrame = empty_table()
    recovery: pd.DataFrame = empty_table()
    transcripts: pd.DataFrame = empty_table()

    @property
    def _unit(self) -> str | None:
        return next(
            (unit for unit in ("wer", "cer") if self.table.get(f"{unit}_before", pd.Series()).notna().any()), None
        )

    @property
    def _metric(self) -> str:
        return METRIC_NAMES[self.table["metric"].iloc[0]]

    def lines(self) -> list[str]:
        label, first = self.name_of(self.run["label"]), self.table.iloc[0]
        lines = [
            run_line(self.run),
            f"Erasing {label} from {self.name_of(first['model'])}, where guessing has {self._metric} "
            f"{number(first['score_guessing'])}:",
        ]
        for row in self.table.to_dict("records"):
            lines.append(f"  {row['layer']} (rank {row['rank']}): {self._left(row)}{self._harm(row)}")
        return lines

    def _left(self, row: Mapping[str, Any]) -> str:
        line = f"a fresh probe goes from {number(row['score_before'])} to {number(row['score_after'])}"
        if row["score_before_low"] <= row["score_guessing"]:
            return f"{line}, and was not clearly better than guessing to begin with."
        later = self.recovery[(self.recovery["erased"] == row["layer"]) & (self.recovery["layer"] != row["layer"])]
        if later.empty:
            return f"{line}."
        top = later.loc[later["score_after"].idxmax()]
        return (
            f"{line}. Of the later layers, {top['layer']} then scores highest: {number(top['score_after'])}, against "
            f"{number(top['score_before'])} without erasure."
        )

    def _harm(self, row: Mapping[str, Any]) -> str:
        if not (unit := self._unit):
            return ""
        before, after, random = (f"{100 * row[f'{unit}_{kind}']:.1f}%" for kind in ("before", "after", "random"))
        line = f" {unit.upper()} goes from {before} to {after}, and to {random} with random erasures"
        if not (row["rise_over_random"] > 0 and row["rise_over_random_p"] < LEVEL):
            return f"{line}: no clear sign that recognition needs it here."
        times = row["edit_size"] / row["edit_size_random"]
        caution = f", though the edit is also {times:.0f} times as large as theirs" if times > _LARGER_EDIT else ""
        return f"{line}: clearly more harm than theirs{caution}."

    def tables(self) -> list[Sheet]:
        unit, body = self._unit, []
        for row in self.table.to_dict("records"):
            scores = [
                bounded(*(row[f"score_{kind}{end}"] for end in ("", "_low", "_high"))) for kind in ("before", "after")
            ]
            rates = (
                [
                    *(in_percent(row, f"{unit}_{kind}") for kind in ("before", "after", "random")),
                    p_value(row["rise_over_random_p"]),
                ]
                if unit
                else []
            )
            sizes = [f"{row[column]:.1%}" for column in ("edit_size", "edit_size_random")]
            body.append(list(map(Cell, (row["layer"], str(row["rank"]), *scores, *rates, *sizes))))
        of_rates = [*(f"{unit.upper()} {kind}" for kind in ("before", "after", "random")), "p"] if unit else []
        header = [
            "layer",
            "rank",
            f"{self._metric} before",
            f"{self._metric} after",
            *of_rates,
            "edit size",
            "random edit size",
        ]
        caption = (
            f"Erasing {self.name_of(self.run['label'])} from one layer at a time, with 95% intervals: "
            f"{self.run['splits'][0]}."
        )
        caption += " Error rates are in percent, and p sets the erasure against the random ones." if unit else ""
        return [Sheet("erasure", caption, header, body, self.table)]

    def pictures(self) -> dict[str, Picture]:
        model, recovery = self.table["model"].iloc[0], self.recovery
        lines = [Line.of("nothing erased", model, 6, recovery.drop_duplicates("layer"), "score_before")]
        for style, (erased, rows) in enumerate(recovery.groupby("erased", sort=False)):
            lines.append(Line.of(f"erased at {erased}", model, style + style // 6, rows, "score_after"))
        guessing = [Level("guessing", self.table["score_guessing"].iloc[0])]
        title = f"{self.name_of(self.run['label'])} in {self.name_of(model)}"
        pictures: dict[str, Picture] = {
            "recovery": Plot(
                [Panel(title, f"held-out {self._metric}", lines, guessing, (0, 1))], self.depth_axis(recovery)
            )
        }
        if unit := self._unit:
            lines = [
                Line.of(name, model, n, self.table, f"{unit}_{kind}")
                for n, (kind, name) in enumerate((("after", "target erased"), ("random", "random erasures")))
            ]
            plain = [Level("nothing erased", self.table[f"{unit}_before"].iloc[0])]
            axis = replace(self.depth_axis(self.table), noun="erased layer")
            # The reader compares the intervals, so the axis holds them whole.
            including = (0, *(bound for line in lines for bound in line.high))
            pictures["erasure"] = Plot([Panel(title, f"{unit.upper()} (1 is 100%)", lines, plain, including)], axis)
        return pictures

    def sections(self, pictures: Mapping[str, Picture]) -> list[Section]:
        explained = terms(
            "erasure", "rank", "probe", self._metric, "random erasures", "edit size", "[low, high]", "layers"
        )
        explained |= terms(self._unit.upper(), "p") if self._unit else {}
        return [
            Section("Findings", [*self.lines(), *self.run["notes"]], self.tables(), terms=explained),
            Section("Later layers, and recognition", charts=charts_named(pictures, "recovery", "erasure")),
            skipped_section(self.skipped),
        ]
