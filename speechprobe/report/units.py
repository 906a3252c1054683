"""`UnitResults`: what `units` found, with its centroids."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from speechprobe.errors import InputError, first_line, plural
from speechprobe.probing.names import BASELINE
from speechprobe.report.base import Picture, Report, charts_named, empty_table
from speechprobe.report.depth import DepthAxis
from speechprobe.report.glossary import terms
from speechprobe.report.page import Section, skipped_section
from speechprobe.report.plots import Level, Line, Panel, Plot
from speechprobe.report.probing.findings import layer_ranges
from speechprobe.report.sheet import Cell, Sheet, bounded, number
from speechprobe.report.summary import run_line

_PANELS = {
    "pnmi": ("PNMI", "PNMI ↑"),
    "phone_purity": ("phone purity", "share of frames ↑"),
    "cluster_purity": ("cluster purity", "share of frames ↑"),
    "bitrate": ("bitrate", "bits a second"),
    "abx_within": ("ABX of states, within speakers", "error ↓"),
    "abx_across": ("ABX of states, across speakers", "error ↓"),
    "abx_units_within": ("ABX of units, within speakers", "error ↓"),
    "abx_units_across": ("ABX of units, across speakers", "error ↓"),
}
_COLUMNS = {
    "pnmi_shuffled": "PNMI, shuffled",
    "phone_purity": "phone purity",
    "cluster_purity": "cluster purity",
    "abx_within": "ABX within",
    "abx_across": "ABX across",
    "abx_units_within": "units' ABX within",
    "abx_units_across": "units' ABX across",
    "bitrate": "bitrate",
    "bitrate_merged": "bitrate, merged",
    "frames_per_unit": "frames a unit",
}
_MUCH_BIAS = 0.05  # in PNMI


@dataclass(frozen=True, eq=False, repr=False)
class UnitResults(Report):
    """``table`` is units.csv. ``centroids[model][layer]`` is a (clusters, width) array."""

    TITLE: ClassVar = "Discrete units"
    FILE_NAMES: ClassVar = {"table": "units.csv"}
    TEXT_COLUMNS: ClassVar = ["model", "layer", "kind"]

    table: pd.DataFrame = empty_table()
    centroids: Mapping[str, Mapping[str, np.ndarray]] = field(default_factory=dict)

    def save_data(self, folder: Path) -> None:
        super().save_data(folder)
        (folder / "centroids").mkdir()
        for model, by_layer in self.centroids.items():
            np.savez(folder / self.run["centroids"][model], allow_pickle=False, **by_layer)

    @classmethod
    def load(cls, folder: Path) -> Self:
        results = super().load(folder)
        try:
            centroids = {model: dict(np.load(folder / file)) for model, file in results.run["centroids"].items()}
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"{folder} lacks the centroids that `speechprobe units` writes: {first_line(error)}"
            ) from error
        return replace(results, centroids=centroids)

    def lines(self) -> list[str]:
        table, lines = self.table, [run_line(self.run)]
        mfcc = table[table["model"] == f"{BASELINE}mfcc"].iloc[0]
        for model, rows in table[table["kind"] == "layer"].groupby("model", sort=False):
            best, tied = (
                rows[rows["chosen"]].iloc[0],
                layer_ranges(list(rows.loc[rows["tied"], "layer"]), list(rows["layer"])),
            )
            line = (
                f"{self.name_of(model)}: tokenise {best['layer']}, PNMI "
                f"{bounded(best['pnmi'], best['pnmi_low'], best['pnmi_high'])} "
                f"with {self.run['clusters']} units{f', tied with {tied}' if tied else ''}. MFCC units have "
                f"{number(mfcc['pnmi'])}, "
                f"and shuffled units {number(best['pnmi_shuffled'])}."
            )
            line += "" if best["beats_mfcc"] else " That is not clearly better than MFCC units."
            if best["pnmi_shuffled"] > _MUCH_BIAS:
                line += (
                    f" With only {best['frames_per_unit']:.0f} frames a unit, chance inflates PNMI: use more speech."
                )
            if (abx := rows.dropna(subset="abx_across")).size:
                least = abx.loc[abx["abx_across"].idxmin()]
                line += (
                    f" ABX error across speakers is lowest at {least['layer']}: {least['abx_across']:.1%}, on "
                    f"{plural(self.run['abx']['items'], self.run['abx']['kind'])}."
                )
            lines.append(line)
        for model, rows in table[table["kind"] == "codebook"].groupby("model", sort=False):
            top = rows.loc[(rows["pnmi"] - rows["pnmi_shuffled"]).idxmax()]
            lines.append(
                f"Of {self.name_of(model)}'s own {len(rows)} codebooks, {top['layer']} is furthest above chance: PNMI "
                f"{number(top['pnmi'])}, against {number(top['pnmi_shuffled'])} when shuffled."
            )
        return lines

    def tables(self) -> list[Sheet]:
        sheets, baselines = [], self.table[self.table["kind"] == "baseline"]
        for model, own in self.table[self.table["kind"] != "baseline"].groupby("model", sort=False):
            rows = pd.concat([own, baselines])
            columns = [column for column in _COLUMNS if rows[column].notna().any()]
            body = [
                [
                    Cell(row["layer"] + ("†" if row["tied"] else ""), row["chosen"]),
                    Cell(bounded(row["pnmi"], row["pnmi_low"], row["pnmi_high"], decimals=3), row["chosen"]),
                    *(Cell(number(row[c], 0 if c.startswith(("bitrate", "frames")) else 3)) for c in columns),
                ]
                for row in rows.to_dict("records")
            ]
            caption = (
                f"{self.run['clusters']} k-means units of each layer of {self.name_of(model)}, on held-out speech of "
                f"{self.name_of(self.run['corpus'])}. Bold: the layer chosen on the fitted frames. †: tied with the best."
            )
            sheets.append(
                Sheet(f"units_{model}", caption, ["layer", "PNMI", *map(_COLUMNS.__getitem__, columns)], body, rows)
            )
        return sheets

    def pictures(self) -> dict[str, Picture]:
        layers, baselines = (self.table[self.table["kind"] == kind] for kind in ("layer", "baseline"))
        panels = {}
        for column, (title, measure) in _PANELS.items():
            lines = [
                Line.of(self.name_of(model), model, style, rows, column, rows.loc[rows["chosen"], "layer"].item())
                for style, (model, rows) in enumerate(layers.groupby("model", sort=False))
            ]
            values = (
                baselines.set_index("layer")[column].dropna().rename({"mfcc": "MFCC", "shuffled": "shuffled units"})
            )
            levels = [Level(name, value) for name, value in values.items()]
            panels[column] = Panel(
                title, measure, lines, levels, (0,), "too few speakers or phones in the same context"
            )
        axis, ring = self.depth_axis(layers), "layer to tokenise"
        pictures: dict[str, Picture] = {
            "pnmi": Plot([panels["pnmi"]], axis, ring),
            "units": Plot(list(panels.values()), axis, ring),
        }
        for model, rows in self.table[self.table["kind"] == "codebook"].groupby("model", sort=False):
            rows = rows.assign(layer=rows["layer"].str.removeprefix("codebook"))
            lines = [
                Line.of("its own codes", model, 0, rows, "pnmi"),
                Line.of("shuffled", model, 1, rows, "pnmi_shuffled"),
            ]
            panel = Panel(f"{self.name_of(model)}'s codebooks", "PNMI ↑", lines, including=(0,))
            pictures[f"codebooks_{model}"] = Plot(
                [panel], replace(DepthAxis.of({model: list(rows["layer"])}), noun="codebook")
            )
        return pictures

    def sections(self, pictures: Mapping[str, Picture]) -> list[Section]:
        explained = terms("PNMI", "ABX", "tied", "[low, high]", "layers") | {
            "unit": "the number of the k-means cluster that a frame falls in."
        }
        charts = charts_named(pictures, *(name for name in pictures if name != "pnmi"))
        return [
            Section("Findings", [*self.lines(), *self.run["notes"]], terms=explained),
            Section("By layer", charts=charts, choice="Show"),
            Section("All measures", sheets=self.tables(), terms=terms("phone purity", "cluster purity", "bitrate")),
            skipped_section(self.skipped),
        ]
