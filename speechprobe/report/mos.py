"""`MosResults`, with the tables and figures of Lan et al."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import pandas as pd

from speechprobe.probing.names import BASELINE
from speechprobe.quality.agreement import STATISTICS
from speechprobe.report.base import Picture, Report, charts_named, empty_table
from speechprobe.report.charts import Chart, plain, titled
from speechprobe.report.glossary import baseline_terms, terms
from speechprobe.report.page import Section, skipped_section
from speechprobe.report.plots import Level, Line, Panel, Plot
from speechprobe.report.sheet import Cell, Sheet, bounded, number
from speechprobe.report.summary import not_clearly_better, run_line

_SETTINGS = {False: "frozen", True: "fine-tuned"}


@dataclass(frozen=True, eq=False, repr=False)
class MosResults(Report):
    """``layers`` is the sweep, and ``choices`` what each fold chose."""

    TITLE: ClassVar = "MOS prediction"
    TEXT_COLUMNS: ClassVar = "predictor corpus level system model layer layers head branch".split()

    scores: pd.DataFrame = empty_table()
    predictions: pd.DataFrame = empty_table()
    layers: pd.DataFrame = empty_table()
    choices: pd.DataFrame = empty_table()
    gradients: pd.DataFrame = empty_table()

    def tables(self) -> list[Sheet]:
        return [self._interval_table(), *(self._paper_table(level) for level in self.scores["level"].unique())]

    def pictures(self) -> dict[str, Picture]:
        from speechprobe.report import mos_figures

        pictures: dict[str, Picture] = {"scatter": partial(mos_figures.scatter, list(_cases(self)))}
        if len(sweep := _sweep(self)):
            pictures["layer_sweep"] = self._sweep_plot(sweep)
        if len(self.gradients):
            pictures["gradients"] = partial(mos_figures.gradients, self.gradients)
        return pictures

    def sections(self, pictures: Mapping[str, Picture]) -> list[Section]:
        charts = charts_named(pictures, "layer_sweep")
        for name, rows in _cases(self):
            points = {"x": plain(rows["rating"]), "y": plain(rows["mos"]), "text": plain(rows["id"]), "mode": "markers"}
            charts.append(Chart(name, "scatter", [points], titled("listeners' rating", "predicted rating")))
        explained = terms("MSE", "LCC", "SRCC", "KTAU", "by utterance, by system", "[low, high]", "head", "layers")
        names = [*self.run.get("matched_by", ()), *self.scores["predictor"].str.removeprefix(BASELINE)]
        of_charts = baseline_terms(self.layers.get("layer", ())) | (terms("probe") if "layer_sweep" in pictures else {})
        return [
            Section(
                "Findings",
                [*self.lines(), *self.run["notes"]],
                self.tables()[:1],
                terms=explained | baseline_terms(names),
            ),
            Section("Charts", charts=charts, terms=of_charts),
            skipped_section(self.skipped),
        ]

    def lines(self) -> list[str]:
        lines = [*filter(None, [self._saved(), self._against_baselines()])]
        lines += [run_line(self.run)] if "utterances" in self.run else []
        for row in self.scores.to_dict("records"):
            values = ", ".join(f"{name.upper()} {text}" for name in STATISTICS if (text := _with_bounds(row, name)))
            lines.append(
                f"{_case_name(self, row['predictor'], row['finetuned'], row['corpus'])}, by {row['level']}: {values}."
            )
        return lines

    def _saved(self) -> str:
        if self.choices.empty:
            return " ".join(
                f"{about['name']} reads {about['reads']}."
                for about in self.run.get("predictors", ())
                if "reads" in about
            )
        choices = self.choices["layers"] + " with the " + self.choices["head"] + " head"
        counts = choices.value_counts()
        chosen = "; ".join(f"{choice} ({count} of {counts.sum()} fits)" for choice, count in counts.items())
        if saved := self.run.get("saved"):
            return f"The saved predictor reads {saved}." + (
                f" Chosen over the folds: {chosen}." if len(counts) > 1 else ""
            )
        return f"Reads {counts.index[0]}." if len(counts) == 1 else f"Chosen: {chosen}."

    def _against_baselines(self) -> str:
        """By SRCC on single clips. The test behind "clearly" is of the squared errors."""
        if "matched_by" not in self.run:
            return ""
        by_clip = self.scores[self.scores["level"] == "utterance"].set_index("predictor")["srcc"]
        swept = self.layers.set_index("model")["srcc"] if len(self.layers) else by_clip[:0]
        rivals = (
            pd.concat([by_clip, swept]).filter(regex=f"^{BASELINE}").rename(lambda name: name.removeprefix(BASELINE))
        )
        ours, matched_by = by_clip.iloc[0], self.run["matched_by"]
        if len(ahead := rivals[rivals > ours].sort_values(ascending=False)):
            scores = " and ".join(f"the {name} baseline ({number(score)})" for name, score in ahead.items())
            others = not_clearly_better([name for name in matched_by if name not in ahead], rivals)
            return f"Its held-out SRCC of {number(ours)} loses to {scores}. {others}".strip()
        return (
            f"Its held-out SRCC is {number(ours)}. "
            f"{not_clearly_better(matched_by, rivals) or 'That is clearly better than every baseline.'}"
        )

    def _sweep_plot(self, sweep: pd.DataFrame) -> Plot:
        by_model = enumerate(sweep.groupby("model", sort=False))
        lines = [Line.of(self.name_of(model), model, style, rows, "srcc") for style, (model, rows) in by_model]
        baselines = self.layers[self.layers["model"].str.startswith(BASELINE)].dropna(subset="srcc")
        levels = [
            Level(f"{name} baseline", score)
            for name, score in baselines.groupby("layer", sort=False)["srcc"].mean().items()
        ]
        levels.append(Level("the predictor", self.scores["srcc"].iloc[0], len(lines)))
        return Plot([Panel("A ridge probe on each layer", "held-out SRCC", lines, levels)], self.depth_axis(sweep))

    def _interval_table(self) -> Sheet:
        names = ["corpus", "predictor", "level"]
        rows = [
            [
                *(Cell(self.name_of(row[name])) for name in names),
                Cell("" if row["predictor"].startswith(BASELINE) else _SETTINGS[row["finetuned"]]),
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
                    [
                        Cell(corpus),
                        Cell(self.name_of(predictor)),
                        *(Cell(number(row[c], 3), row[c] == best[c]) for c in columns),
                    ]
                )
        header = ["corpus", "model", *(f"{_SETTINGS[tuned]} {name.upper()}" for tuned, name in columns)]
        return Sheet(
            f"mos_by_{level}", f"MOS prediction by {level}. Bold: the best on that corpus.", header, rows, scores, 2
        )


def _cases(results: MosResults) -> Iterator[tuple[str, pd.DataFrame]]:
    for (predictor, tuned, corpus), rows in results.predictions.groupby(
        ["predictor", "finetuned", "corpus"], sort=False
    ):
        yield _case_name(results, predictor, tuned, corpus), rows


def _case_name(results: MosResults, predictor: str, finetuned: bool, corpus: str) -> str:
    name = (
        f"The {predictor.removeprefix(BASELINE)} baseline"
        if predictor.startswith(BASELINE)
        else results.name_of(predictor)
    )
    return (
        f"{name}, fine-tuned, on {results.name_of(corpus)}"
        if finetuned and not predictor.startswith(BASELINE)
        else f"{name} on {results.name_of(corpus)}"
    )


def _sweep(results: MosResults) -> pd.DataFrame:
    """Each model's SRCC by layer, with its bounds."""
    table = results.layers
    if "fold" in table:  # version 0.1 wrote a row for each fold
        by_layer = table.groupby(["model", "layer"], sort=False)["srcc"]
        table = by_layer.agg(srcc="mean", srcc_low="min", srcc_high="max").reset_index()
    return table[~table["model"].str.startswith(BASELINE)] if len(table) else table


def _with_bounds(row: dict[str, Any], name: str) -> str:
    return bounded(row[name], row[f"{name}_low"], row[f"{name}_high"], decimals=3 if row[name] < 10 else 1)
