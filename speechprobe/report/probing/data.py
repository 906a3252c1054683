"""The tables of `run`, `select` and `compare`, and the views of them that findings, figures and pages are made from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from speechprobe.errors import check_known
from speechprobe.extract.series import step_of
from speechprobe.probing.names import BASELINE, BOUNDS
from speechprobe.report.base import ResultTables, empty_table

METRIC_NAMES = {"r2": "R²", "accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "spearman": "Spearman"}


class Curve(NamedTuple):
    """One model's rows on one corpus: a line in a figure. ``label`` is what it is called, and ``key`` names its files."""

    label: str
    key: str
    corpus: str
    model: str
    rows: pd.DataFrame
    best: pd.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class ProbingTables(ResultTables):
    """Each table is the file of docs/formats.md: ``table`` is results.csv."""

    FILE_NAMES: ClassVar = {"table": "results.csv"}
    BLANK_COLUMNS: ClassVar = """
        corpus model layer target family probe flag metric tied_layers best_baseline kind model_a layer_a model_b layer_b
        matched_by reason study split against true predicted by subgroup
    """.split()

    table: pd.DataFrame = empty_table()
    best_layers: pd.DataFrame = empty_table()
    layers: pd.DataFrame = empty_table()
    similarity: pd.DataFrame = empty_table()
    comparisons: pd.DataFrame = empty_table()
    confusion: pd.DataFrame = empty_table()
    subgroups: pd.DataFrame = empty_table()
    subgroup_differences: pd.DataFrame = empty_table()
    learning_curve: pd.DataFrame = empty_table()
    offsets: pd.DataFrame = empty_table()
    layer_statistics: pd.DataFrame = empty_table()

    @property
    def families(self) -> list[str]:
        return list(dict.fromkeys(self.table.get("family", ())))

    @cached_property
    def scores(self) -> pd.DataFrame:
        """``table``, with each row's own metric as ``score``."""
        return self.table if self.table.empty else with_scores(self.table)

    @cached_property
    def curves(self) -> list[Curve]:
        if self.table.empty:
            return []
        rows, curves = self.scores[~self.table["model"].str.startswith(BASELINE)], []
        varying = [column for column in ("corpus", "model") if rows[column].nunique() > 1] or ["model"]
        unnamed = replace(self, runs=[run | {"names": {}} for run in self.runs])
        for (corpus, model), scores in rows.groupby(["corpus", "model"], sort=False):
            best = self.best_layers[(self.best_layers["corpus"] == corpus) & (self.best_layers["model"] == model)]
            names = [{"corpus": corpus, "model": model}[column] for column in varying]
            label, key = (", ".join(map(results.name_of, names)) for results in (self, unnamed))
            curves.append(Curve(label, key, corpus, model, scores, best.set_index("target")))
        return curves

    @cached_property
    def series(self) -> dict[str, dict[int, Curve]]:
        """Each training run of which several checkpoints were probed: their curves, in order of step."""
        found: dict[str, dict[int, Curve]] = defaultdict(dict)
        for curve in self.curves:
            if named := step_of(curve.model):
                found[f"{named[0].rstrip('-_=')} on {curve.corpus}"][named[1]] = curve
        return {name: dict(sorted(steps.items())) for name, steps in found.items() if len(steps) > 1}

    def place_of(self, curve: Curve) -> str:
        return f"{self.name_of(curve.model)} on {self.name_of(curve.corpus)}"

    def only(self, models: Sequence[str] | None = None, targets: Sequence[str] | None = None) -> Self:
        """The same results for some models, and some targets or families."""
        kept = {name: getattr(self, name) for name in self.files() if "target" in getattr(self, name)}
        if models is not None:
            wanted = [models] if isinstance(models, str) else list(models)
            check_known("model", wanted, self.table["model"].unique())
            for name, table in kept.items():
                chosen = table["model"].isin(wanted) | table["model"].str.startswith(BASELINE)
                kept[name] = table[chosen & table["against"].isin(wanted)] if name == "comparisons" else table[chosen]
        if targets is not None:
            wanted = [targets] if isinstance(targets, str) else list(targets)
            check_known("target", wanted, [*self.table["target"].unique(), *self.table["family"].unique()])
            members = self.table.loc[self.table["family"].isin(wanted), "target"]
            kept = {name: table[table["target"].isin([*wanted, *members])] for name, table in kept.items()}
        return replace(self, **kept)


def with_scores(rows: pd.DataFrame) -> pd.DataFrame:
    """With ``score`` and its bounds: the value of each row's own ``metric``."""
    columns = {}
    for end in BOUNDS:
        metrics = [metric for metric in METRIC_NAMES if metric + end in rows]
        columns[f"score{end}"] = np.select(
            [rows["metric"] == m for m in metrics], [rows[m + end] for m in metrics], np.nan
        )
    return rows.assign(**columns)


def with_metric(target: str, metric: str) -> str:
    """A target's name, with its metric if that is not R²."""
    return target if metric == "r2" else f"{target} ({METRIC_NAMES[metric]})"


def metrics_in(rows: pd.DataFrame) -> str:
    """Such as "R² or accuracy"."""
    return " or ".join(METRIC_NAMES[metric] for metric in rows["metric"].unique())
