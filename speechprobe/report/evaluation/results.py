"""`Evaluation`: what `evaluate` found, and its page."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import pandas as pd
from matplotlib.figure import Figure

from speechprobe.errors import listed
from speechprobe.quality.metrics.definition import Column
from speechprobe.quality.systems.tables import merits
from speechprobe.report import page
from speechprobe.report.base import Report, empty_table
from speechprobe.report.evaluation import figures as drawn
from speechprobe.report.evaluation import tables as sheets
from speechprobe.report.sheet import Sheet, bounded


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Report):
    """The tables are described in docs/evaluation.md. One that does not apply is empty."""

    TEXT_COLUMNS: ClassVar = """
        system sentence speaker language text failure transcript metric against better length statistic level model layer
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

    def figures(self) -> Iterator[tuple[str, Callable[..., Figure]]]:
        yield "systems", partial(drawn.systems, self.run, self.systems)
        if len(shares := drawn.shares(self.run, self.systems)) > 2:
            yield "radar", partial(drawn.radar, self.run, shares, self.winners)
        if len(self.lengths) and self.lengths["length"].nunique() > 1:
            yield "lengths", partial(drawn.lengths, self.run, self.systems, self.lengths)
        if len(self.chunks):
            yield "drift", partial(drawn.drift, self.run, self.systems, self.chunks)
        if len(self.distances):
            yield "distances", partial(drawn.distances, self.run, self.systems, self.distances)

    def html(self) -> str:
        charts = {
            "Systems": self._system_charts(),
            "Winners": self._radar_chart(),
            "Long-form consistency": [
                _curves(metric, "position in the clip", "chunk's value", curves)
                for metric, curves in drawn.drift_curves(self.chunks)
            ],
            "Distance to natural speech": [
                _curves(model, "layer", "energy distance", curves)
                for model, curves in drawn.distance_curves(self.distances)
            ],
        }
        sections = [
            page.Section(title, sheets=tables, charts=charts.get(title, ()))
            for title, tables in self._sheets().items()
            if tables
        ]
        findings = page.Section("Findings", [*self.lines(), *self.run["notes"]])
        return page.render(
            "Evaluation of speech systems", [findings, *sections, page.skipped_section(self.skipped)], self.runs
        )

    def _sheets(self) -> dict[str, list[Sheet]]:
        return {
            "Systems": [sheets.systems(self.run, self.systems, self.winners)],
            "Winners": sheets.winners(self.winners),
            "Differences": sheets.differences(self.run, self.comparisons),
            "Agreement with listeners": sheets.listeners(self.listeners),
            "Length groups": sheets.lengths(self.run, self.lengths),
            "Long-form consistency": sheets.drift(self.drift),
            "Distance to natural speech": sheets.distances(self.distances),
        }

    def lines(self) -> list[str]:
        table, natural = self.systems.set_index("system"), self.run["natural"]
        anchor = f", with {natural} as the natural anchor" if natural else ""
        lines = [f"{self.run['corpus']}: {(~table['natural']).sum()} system(s), {len(self.utterances)} clips{anchor}."]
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
                word = "nearest to natural" if self.run["columns"][metric] == "natural" else "best"
                line = f"{word} is {winner}, {_value(table.loc[winner], metric)}"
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
                line += f" Rated above natural speech: {listed(above)}."
            lines.append(line)
        return lines

    def _ahead_in_mean(self, metric: str, winner: str) -> list[str]:
        table = self.systems.set_index("system")
        merit = merits(table[metric], Column(metric, self.run["columns"][metric]), self.run["natural"])
        return list(table.index[(merit > merit[winner]) & ~table["natural"]])

    def _system_charts(self) -> list[dict[str, Any]]:
        """One chart, with a menu of the metrics."""
        table, metrics = self.systems, list(self.run["columns"])
        traces = [
            {"x": page.plain(table["system"]), "mode": "markers", "name": metric, "visible": metric == metrics[0]}
            | page.with_errors(*(table.get(metric + end, table[metric]) for end in ("", "_low", "_high")))
            for metric in metrics
        ]
        buttons = [
            {"label": metric, "method": "restyle", "args": [{"visible": [m == metric for m in metrics]}]}
            for metric in metrics
        ]
        menu = {"buttons": buttons, "x": 0, "xanchor": "left", "y": 1.18}
        return [{"data": traces, "layout": {"updatemenus": [menu], "xaxis": {"type": "category"}, "showlegend": False}}]

    def _radar_chart(self) -> list[dict[str, Any]]:
        if len(shares := drawn.shares(self.run, self.systems)) < 3:
            return []
        closed = pd.concat([shares, shares.head(1)])
        traces = [
            {"type": "scatterpolar", "theta": page.plain(closed.index), "r": page.plain(closed[name]), "name": name}
            for name in closed
        ]
        layout = {
            "title": {"text": "From the worst (0) to the best (100)"},
            "polar": {"radialaxis": {"range": [-25, 100]}},
            "height": 520,
        }
        return [{"data": traces, "layout": layout}]


def _value(row: pd.Series, metric: str) -> str:
    return bounded(
        row[metric], row.get(f"{metric}_low"), row.get(f"{metric}_high"), decimals=sheets.decimals(row[metric])
    )


def _curves(title: str, across: str, up: str, curves: pd.DataFrame) -> dict[str, Any]:
    traces = [
        {"x": page.plain(curves.index), "y": page.plain(curves[name]), "name": name, "connectgaps": True}
        for name in curves
    ]
    return page.chart(title, across, up, traces)
