"""`ScoreResults`: how a saved predictor does on other speech."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import pandas as pd

from speechprobe.probing.names import BASELINE
from speechprobe.report.base import Picture, Report, charts_named, empty_table
from speechprobe.report.charts import Chart, plain, titled
from speechprobe.report.glossary import baseline_terms, terms
from speechprobe.report.page import Section, skipped_section
from speechprobe.report.plots import Map, Maps
from speechprobe.report.probing.data import METRIC_NAMES
from speechprobe.report.probing.findings import score_in_words
from speechprobe.report.sheet import Cell, Sheet, bounded, number
from speechprobe.report.summary import not_clearly_better, run_line

_FURTHER = {"r2": "R²", "mse": "MSE", "lcc": "LCC", "ktau": "KTAU", "macro_f1": "macro F1"}


@dataclass(frozen=True, eq=False, repr=False)
class ScoreResults(Report):
    """``scores`` has a row for each label, for the predictor and for each baseline."""

    TITLE: ClassVar = "A predictor on other speech"
    TEXT_COLUMNS: ClassVar = "corpus target predictor metric value_class predicted_class".split()
    BLANK_COLUMNS: ClassVar = ["matched_by"]

    scores: pd.DataFrame = empty_table()
    predictions: pd.DataFrame = empty_table()

    def lines(self) -> list[str]:
        lines = []
        for target, rows in self.scores.groupby("target", sort=False):
            own, rivals = rows.iloc[0], rows.set_index(rows["predictor"].str.removeprefix(BASELINE))["score"]
            verdict = (
                not_clearly_better(own["matched_by"].split(";"), rivals)
                or "That is clearly better than every baseline."
            )
            if own["metric"] == "spearman" and own["matched_by"]:
                verdict = f"Its R² is {number(own['r2'])}, and its errors decide the next verdict. {verdict}"
            lines.append(f"{self.name_of(target)}: {score_in_words(own, 'score')} on {own['n']} rows. {verdict}")
        return [*lines, f"The baselines were trained on this corpus. {run_line(self.run)}"]

    def tables(self) -> list[Sheet]:
        ordered = pd.concat(rows for _, rows in self.scores.groupby("target", sort=False))
        columns = [column for column in _FURTHER if column in ordered and ordered[column].notna().any()]
        body = [
            [
                *map(Cell, (self.name_of(row["target"]), row["predictor"], METRIC_NAMES[row["metric"]])),
                Cell(
                    bounded(row["score"], row["score_low"], row["score_high"], decimals=3),
                    row["predictor"] == "predictor",
                ),
                *(Cell(number(row[column], 3)) for column in columns),
            ]
            for row in ordered.to_dict("records")
        ]
        caption = (
            f"The saved predictor on {self.name_of(self.run['corpus'])}, with 95% intervals, beside baselines "
            "cross-validated there."
        )
        return [
            Sheet(
                "scores",
                caption,
                ["label", "predictor", "metric", "score", *map(_FURTHER.__getitem__, columns)],
                body,
                ordered,
                3,
            )
        ]

    def pictures(self) -> dict[str, Picture]:
        from speechprobe.report.mos_figures import scatter

        pictures: dict[str, Picture] = {}
        for target, rows in self._by_target(classes=True):
            names = sorted({*rows["value_class"], *rows["predicted_class"]})
            counts = pd.crosstab(rows["value_class"], rows["predicted_class"]).reindex(
                names, columns=names, fill_value=0
            )
            shown = Map(
                self.name_of(target), "predicted class", "true class", names, names, counts.to_numpy(float).tolist()
            )
            pictures[f"confusion_{target}"] = Maps([shown], "rows", listing=True)
        cases = [
            (self.name_of(t), rows.assign(rating=rows["value"], mos=rows["predicted"], system=None))
            for t, rows in self._by_target(classes=False)
        ]
        return pictures | ({"scatter": partial(scatter, cases, "true value", "predicted value")} if cases else {})

    def sections(self, pictures: Mapping[str, Picture]) -> list[Section]:
        charts = charts_named(pictures, *pictures)
        for target, rows in self._by_target(classes=False):
            points = {
                "x": plain(rows["value"]),
                "y": plain(rows["predicted"]),
                "text": plain(rows["id"]),
                "mode": "markers",
            }
            charts.append(Chart(self.name_of(target), "scatter", [points], titled("true value", "predicted value")))
        sheets = self.tables()
        explained = terms(*dict.fromkeys(self.scores["metric"].map(METRIC_NAMES)), *sheets[0].header[4:], "[low, high]")
        explained |= baseline_terms(self.scores["predictor"].str.removeprefix(BASELINE))
        findings = Section("Findings", [*self.lines(), *self.run["notes"]], sheets, terms=explained)
        return [findings, Section("Predictions", charts=charts), skipped_section(self.skipped)]

    def _by_target(self, classes: bool) -> list[tuple[str, pd.DataFrame]]:
        wanted = self.scores.loc[(self.scores["metric"] != "spearman") == classes, "target"]
        return list(self.predictions[self.predictions["target"].isin(wanted)].groupby("target", sort=False))
