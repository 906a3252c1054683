"""`Evaluation`: what `evaluate` found, and its page."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import pandas as pd

from speechprobe.errors import listed
from speechprobe.quality.metrics.definition import Column
from speechprobe.quality.systems.tables import merits
from speechprobe.report.base import Picture, Report, charts_named, empty_table
from speechprobe.report.charts import Chart, plain, titled, with_errors
from speechprobe.report.evaluation import figures as drawn
from speechprobe.report.evaluation import tables as sheets
from speechprobe.report.glossary import metric_meaning, terms
from speechprobe.report.page import Section, skipped_section
from speechprobe.report.plots import Line, Panel, Plot
from speechprobe.report.sheet import Sheet, bounded


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Report):
    """The tables are described in docs/evaluation.md. One that does not apply is empty."""

    TITLE: ClassVar = "Evaluation of speech systems"
    TEXT_COLUMNS: ClassVar = """
        system sentence speaker language text failure transcript metric against better length statistic level model layer
        audio_path
    """.split()
    BLANK_COLUMNS: ClassVar = ["tied_with"]

    utterances: pd.DataFrame = empty_table()
    systems: pd.DataFrame = empty_table()
    comparisons: pd.DataFrame = empty_table()
    winners: pd.DataFrame = empty_table()
    lengths: pd.DataFrame = empty_table()
    chunks: pd.DataFrame = empty_table()
    drift: pd.DataFrame = empty_table()
    listeners: pd.DataFrame = empty_table()
    distances: pd.DataFrame = empty_table()

    def tables(self) -> list[Sheet]:
        return [sheet for section in self._sheets().values() for sheet in section]

    def pictures(self) -> dict[str, Picture]:
        run = {key: self.run.get(key) for key in ("columns", "natural")} | {"names": self.run.get("names", {})}
        pictures: dict[str, Picture] = {"systems": partial(drawn.systems, run, self.systems)}
        if len(shares := drawn.shares(run, self.systems)) > 2:
            pictures["radar"] = partial(drawn.radar, run, shares, self.winners)
        if len(self.lengths) and self.lengths["length"].nunique() > 1:
            pictures["lengths"] = partial(drawn.lengths, run, self.systems, self.lengths)
        if len(self.chunks):
            pictures["drift"] = partial(drawn.drift, run, self.systems, self.chunks)
        if len(self.distances):
            pictures["distances"] = self._distance_plot()
        return pictures

    def sections(self, pictures: Mapping[str, Picture]) -> list[Section]:
        charts = {
            "Systems": self._system_charts(),
            "Winners": self._radar_chart(),
            "Long-form consistency": [
                _drift_chart(metric, curves) for metric, curves in drawn.drift_curves(self.chunks)
            ],
            "Distance to natural speech": charts_named(pictures, "distances"),
        }
        explained = {
            "Winners": terms("tied"),
            "Differences": terms("p"),
            "Agreement with listeners": terms("LCC", "SRCC", "by utterance, by system"),
            "Long-form consistency": terms("slope"),
            "Distance to natural speech": terms("energy distance", "layers"),
        }
        sections = [
            Section(
                title,
                [],
                tables,
                charts.get(title, ()),
                explained.get(title, {}),
                folded=title == "Worst clips",
                choice="Show",
            )
            for title, tables in self._sheets().items()
            if tables
        ]
        metrics = {name: metric_meaning(name, better) for name, better in self.run["columns"].items()}
        findings = Section(
            "Findings", [*self.lines(), *self.run["notes"]], terms=metrics | terms("[low, high]", "failures")
        )
        return [findings, *sections, skipped_section(self.skipped)]

    def _distance_plot(self) -> Plot:
        systems, panels = list(self.systems["system"]), []
        for model, rows in self.distances.groupby("model", sort=False):
            by_system = rows.groupby("system", sort=False)
            lines = [Line.of(self.name_of(name), model, systems.index(name), own, "energy") for name, own in by_system]
            panels.append(Panel(self.name_of(model), "energy distance to natural speech", lines))
        return Plot(panels, self.depth_axis(self.distances))

    def _sheets(self) -> dict[str, list[Sheet]]:
        return {
            "Systems": [sheets.systems(self.run, self.systems, self.winners)],
            "Winners": sheets.winners(self.winners),
            "Worst clips": sheets.worst_clips(self.run, self.utterances),
            "Differences": sheets.differences(self.run, self.comparisons),
            "Agreement with listeners": sheets.listeners(self.listeners),
            "Length groups": sheets.lengths(self.run, self.lengths),
            "Long-form consistency": sheets.drift(self.drift),
            "Distance to natural speech": sheets.distances(self.distances),
        }

    def lines(self) -> list[str]:
        table, natural = self.systems.set_index("system"), self.run["natural"]
        anchor = f", with {natural} as the natural anchor" if natural else ""
        lines = [
            f"{self.name_of(self.run['corpus'])}: {(~table['natural']).sum()} system(s), {len(self.utterances)} clips{anchor}."
        ]
        for system, failed in self.utterances.dropna(subset="failure").groupby("system", sort=False):
            kinds = failed["failure"].str.partition(":")[0].value_counts()
            causes = ", ".join(f"{kind}: {count}" for kind, count in kinds.items())
            lines.append(
                f"{system} failed on {len(failed)} of {table.loc[system, 'clips']} clips ({causes}); "
                "its means cover the rest, and in ranking each counts as the worst clip."
            )
        heard = self.utterances[self.utterances["failure"].isna()]
        for stage, skips in self.skipped[self.skipped["id"].isin(heard["id"])].groupby("stage", sort=False):
            counts = heard.loc[heard["id"].isin(skips["id"]), "system"].value_counts()
            lines.append(
                f"{stage} has no value for some clips ({listed(f'{name}: {n}' for name, n in counts.items())})."
            )
        winners = self.winners.set_index("metric") if len(self.winners) else self.winners
        for metric in self.run["columns"]:
            if metric in winners.index:
                winner, ties = winners.loc[metric, ["system", "tied_with"]]
                line = f"best is {winner}, {_value(table.loc[winner], metric)}"
                if ties:
                    line += f"; not clearly ahead of {listed(ties.split(';'))}"
            else:
                line = "; ".join(
                    f"{name} {_value(row, metric)}" for name, row in table.iterrows() if pd.notna(row[metric])
                )
            above = table.index[table.get(f"{metric}_beats_natural", [False] * len(table))]
            name = f"{metric} (the listeners' ratings)" if metric == self.run.get("label") else metric
            line = f"{name}: {line or 'no value'}."
            if metric in winners.index and (ahead := self._ahead_in_mean(metric, winner)):
                line += (
                    f" The mean of {listed(ahead)} is better, but not on the shared sentences with failures counted."
                )
            if len(above):
                line += f" Rated above natural speech on the same sentences: {listed(above)}."
            lines.append(line)
        return lines

    def _ahead_in_mean(self, metric: str, winner: str) -> list[str]:
        table = self.systems.set_index("system")
        merit = merits(table[metric], Column(metric, self.run["columns"][metric]), self.run["natural"])
        return list(table.index[(merit > merit[winner]) & ~table["natural"]])

    def _system_charts(self) -> list[Chart]:
        table, charts = self.systems, []
        for metric in self.run["columns"]:
            points = with_errors(*(table.get(metric + end, table[metric]) for end in ("", "_low", "_high")))
            layout = titled("", sheets.heading(self.run, metric)) | {"xaxis": {"type": "category"}, "showlegend": False}
            trace = {"x": list(map(self.name_of, table["system"])), "mode": "markers", "name": metric, **points}
            charts.append(Chart(metric, "systems", [trace], layout, "no clip has a value"))
        return charts

    def _radar_chart(self) -> list[Chart]:
        if len(shares := drawn.shares(self.run, self.systems)) < 3:
            return []
        closed = pd.concat([shares, shares.head(1)])
        traces = [
            {"type": "scatterpolar", "theta": plain(closed.index), "r": plain(closed[name]), "name": name}
            for name in closed
        ]
        layout = {"polar": {"radialaxis": {"range": [-25, 100]}}, "height": 460}
        return [Chart("Each metric from the worst system (0) to the best (100)", "radar", traces, layout)]


def _value(row: pd.Series, metric: str) -> str:
    return bounded(
        row[metric], row.get(f"{metric}_low"), row.get(f"{metric}_high"), decimals=sheets.decimals(row[metric])
    )


def _drift_chart(metric: str, curves: pd.DataFrame) -> Chart:
    traces = [
        {"x": plain(curves.index), "y": plain(curves[name]), "name": name, "connectgaps": True} for name in curves
    ]
    return Chart(f"{metric} through the clip", "drift", traces, titled("position in the clip", metric))
