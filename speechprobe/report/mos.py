"""`MosResults`, with the tables and figures of Lan et al."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import pandas as pd
from matplotlib.figure import Figure

from speechprobe.probing.names import BASELINE
from speechprobe.quality.agreement import STATISTICS
from speechprobe.report import page
from speechprobe.report.base import Report, empty_table
from speechprobe.report.sheet import Cell, Sheet, bounded, number
from speechprobe.report.style import INCHES, Width, label_layers, legend_below, line_style, panels, styled
from speechprobe.report.summary import not_clearly_better, run_line

_SETTINGS = {False: "frozen", True: "fine-tuned"}


@dataclass(frozen=True, eq=False, repr=False)
class MosResults(Report):
    """``layers`` is the sweep, and ``choices`` what each fold chose."""

    TEXT_COLUMNS: ClassVar = "predictor corpus level system model layer layers head branch".split()

    scores: pd.DataFrame = empty_table()
    predictions: pd.DataFrame = empty_table()
    layers: pd.DataFrame = empty_table()
    choices: pd.DataFrame = empty_table()
    gradients: pd.DataFrame = empty_table()

    def tables(self) -> list[Sheet]:
        return [self._interval_table(), *(self._paper_table(level) for level in self.scores["level"].unique())]

    def figures(self) -> Iterator[tuple[str, Callable[..., Figure]]]:
        yield "scatter", partial(scatter, self)
        if any(_sweeps(self)):
            yield "layer_sweep", partial(layer_sweep, self)
        if len(self.gradients):
            yield "gradients", partial(gradients, self)

    def html(self) -> str:
        charts = [
            page.chart(
                name,
                "listeners' rating",
                "predicted",
                [
                    {
                        "x": page.plain(rows["rating"]),
                        "y": page.plain(rows["mos"]),
                        "text": page.plain(rows["id"]),
                        "mode": "markers",
                    }
                ],
            )
            for name, rows in _cases(self)
        ]
        if any(_sweeps(self)):
            curves = [
                {"x": page.plain(curve.index), "y": page.plain(curve["mean"]), "name": model}
                for model, curve in _sweeps(self)
            ]
            charts.insert(0, page.chart("A ridge probe on each layer", "layer", "SRCC", curves))
        sections = [
            page.Section("Findings", [*self.lines(), *self.run["notes"]], self.tables()[:1]),
            page.skipped_section(self.skipped),
        ]
        return page.render("MOS prediction", [*sections, page.Section("Charts", charts=charts)], self.runs)

    def lines(self) -> list[str]:
        lines = [run_line(self.run)] if "utterances" in self.run else []
        if len(self.choices):
            counts = (self.choices["layers"] + " with the " + self.choices["head"] + " head").value_counts()
            chosen = "; ".join(f"{choice} ({count} of {counts.sum()} fits)" for choice, count in counts.items())
            lines.append(f"Reads {counts.index[0]}." if len(counts) == 1 else f"Chosen: {chosen}.")
        for position, row in enumerate(self.scores.to_dict("records")):
            values = ", ".join(f"{name.upper()} {text}" for name in STATISTICS if (text := _with_bounds(row, name)))
            line = f"{_case_name(row['predictor'], row['finetuned'], row['corpus'])}, by {row['level']}: {values}."
            if position == 0 and self.run.get("matched_by"):
                line += f" {not_clearly_better(self.run['matched_by'])}"
            lines.append(line)
        return lines

    def _interval_table(self) -> Sheet:
        names = ["corpus", "predictor", "level"]
        rows = [
            [
                *(Cell(row[name]) for name in names),
                Cell(_SETTINGS[row["finetuned"]]),
                *(Cell(_with_bounds(row, s)) for s in STATISTICS),
            ]
            for row in self.scores.to_dict("records")
        ]
        header = [*names, "encoder", *map(str.upper, STATISTICS)]
        return Sheet(
            "mos_scores",
            "Agreement with listeners, with 95% intervals.",
            header,
            rows,
            self.scores,
            4,
        )

    def _paper_table(self, level: str) -> Sheet:
        """Frozen beside fine-tuned, and the best of each column in bold within each corpus."""
        scores = self.scores[self.scores["level"] == level]
        columns = [(tuned, name) for tuned in sorted(scores["finetuned"].unique()) for name in STATISTICS]
        rows = []
        for corpus, rows_of_corpus in scores.groupby("corpus", sort=False):
            wide = rows_of_corpus.pivot(index="predictor", columns="finetuned", values=list(STATISTICS)).swaplevel(
                axis=1
            )
            wide = wide.reindex(index=rows_of_corpus["predictor"].unique(), columns=columns)
            best = {column: wide[column].min() if column[1] == "mse" else wide[column].max() for column in columns}
            for predictor, row in wide.iterrows():
                rows.append(
                    [Cell(corpus), Cell(predictor), *(Cell(number(row[c], 3), row[c] == best[c]) for c in columns)]
                )
        header = ["corpus", "model", *(f"{_SETTINGS[tuned]} {name.upper()}" for tuned, name in columns)]
        return Sheet(
            f"mos_by_{level}", f"MOS prediction by {level}. Bold: the best on that corpus.", header, rows, scores, 2
        )


@styled
def scatter(results: MosResults, *, width: Width = "two") -> Figure:
    """Predictions against listeners' ratings, for each utterance and each system's mean."""
    cases = list(_cases(results))
    columns = min(len(cases), 1 if width == "one" else 3)
    figure, grid = panels(len(cases), columns, width, min(INCHES[width] / columns, 3.2), 0.1)
    handles = {}
    for axes, (name, rows) in zip(grid, cases, strict=True):
        handles["utterance"] = axes.scatter(
            rows["rating"], rows["mos"], s=5, alpha=0.5, linewidths=0, color=line_style(0)["color"]
        )
        if len(means := rows.groupby("system")[["rating", "mos"]].mean()):
            handles["system mean"] = axes.scatter(
                means["rating"], means["mos"], s=16, marker="D", color=line_style(1)["color"]
            )
        axes.axline((rows["rating"].mean(),) * 2, slope=1, color="0.6", linewidth=0.6)
        axes.set(
            xlabel="listeners' rating", ylabel="predicted rating", title=name.replace(" on ", "\non ", 1), box_aspect=1
        )
    legend_below(figure, handles)
    return figure


@styled
def layer_sweep(results: MosResults, *, width: Width = "two") -> Figure:
    """Each layer's held-out SRCC with a ridge probe."""
    sweeps = list(_sweeps(results))
    columns = min(len(sweeps), 1 if width == "one" else 2)
    figure, grid = panels(len(sweeps), columns, width, 1.9, 0.1)
    for axes, (model, curve) in zip(grid, sweeps, strict=True):
        axes.fill_between(
            range(len(curve)), curve["min"], curve["max"], color=line_style(0)["color"], alpha=0.15, linewidth=0
        )
        axes.plot(range(len(curve)), curve["mean"], **line_style(0))
        label_layers(axes, list(curve.index), INCHES[width] / columns - 0.5)
        axes.set(title=model, xlabel="layer", ylabel="SRCC of a ridge probe")
    return figure


@styled
def gradients(results: MosResults, *, width: Width = "two") -> Figure:
    """Their Figure 2: the mean absolute gradient of each branch of the encoder during fine-tuning."""
    figure, (axes,) = panels(1, 1, width, 1.9, 0.1)
    means = results.gradients.groupby(["step", "branch"])["gradient"].mean().unstack()
    legend_below(figure, {name: axes.plot(means[name], **line_style(n))[0] for n, name in enumerate(means)})
    axes.set(xlabel="training step", ylabel="mean absolute gradient", ylim=(0, None))
    return figure


def _cases(results: MosResults) -> Iterator[tuple[str, pd.DataFrame]]:
    for (predictor, tuned, corpus), rows in results.predictions.groupby(
        ["predictor", "finetuned", "corpus"], sort=False
    ):
        yield _case_name(predictor, tuned, corpus), rows


def _case_name(predictor: str, finetuned: bool, corpus: str) -> str:
    return f"{predictor}, fine-tuned on {corpus}" if finetuned else f"{predictor} on {corpus}"


def _sweeps(results: MosResults) -> Iterator[tuple[str, pd.DataFrame]]:
    """For each model, by layer, the SRCC as ``mean`` and its band from ``min`` to ``max``."""
    if results.layers.empty:
        return
    for model, rows in results.layers.groupby("model", sort=False):
        if "fold" in rows:  # version 0.1 wrote a row for each fold
            yield model, rows.groupby("layer", sort=False)["srcc"].agg(["mean", "min", "max"])
        elif not model.startswith(BASELINE):
            yield model, rows.set_index("layer").rename(columns={"srcc": "mean", "srcc_low": "min", "srcc_high": "max"})


def _with_bounds(row: dict[str, Any], name: str) -> str:
    return bounded(row[name], row[f"{name}_low"], row[f"{name}_high"], decimals=3 if row[name] < 10 else 1)
