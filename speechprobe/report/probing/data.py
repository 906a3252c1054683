"""The tables of `run`, `select` and `compare`, and the views of them that findings, figures and pages are made from."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import pandas as pd

from speechprobe.errors import check_known
from speechprobe.probing.baselines import BASELINE
from speechprobe.report.base import ResultTables, empty_table

_HUB_OWNER = re.compile(r"^[\w.-]+/(?=[\w.@-]+$)")


class Curve(NamedTuple):
    """One model's rows on one corpus: a line in a figure."""

    label: str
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
    """.split()

    table: pd.DataFrame = empty_table()
    best_layers: pd.DataFrame = empty_table()
    layers: pd.DataFrame = empty_table()
    similarity: pd.DataFrame = empty_table()

    @property
    def families(self) -> list[str]:
        return list(dict.fromkeys(self.table.get("family", ())))

    def curves(self) -> Iterator[Curve]:
        if self.table.empty:
            return
        rows = self.table[~self.table["model"].str.startswith(BASELINE)]
        varying = [column for column in ("corpus", "model") if rows[column].nunique() > 1] or ["model"]
        for (corpus, model), scores in rows.groupby(["corpus", "model"], sort=False):
            best = self.best_layers[(self.best_layers["corpus"] == corpus) & (self.best_layers["model"] == model)]
            names = {"corpus": corpus, "model": self.short_name(model)}
            yield Curve(", ".join(names[column] for column in varying), corpus, model, scores, best.set_index("target"))

    def short_name(self, model: str) -> str:
        """A hub id without its owner, where that still tells the models apart."""
        names = {entry["name"] for run in self.runs for entry in run.get("models", [])}
        shortened = [_HUB_OWNER.sub("", name) for name in (model, *names - {model})]
        return shortened[0] if shortened.count(shortened[0]) == 1 else model

    def only(self, models: Sequence[str] | None = None, targets: Sequence[str] | None = None) -> Self:
        """The same results for some models, and some targets or families."""
        table, best = self.table, self.best_layers
        if models is not None:
            wanted = [models] if isinstance(models, str) else list(models)
            check_known("model", wanted, table["model"].unique())
            table = table[table["model"].isin(wanted) | table["model"].str.startswith(BASELINE)]
            best = best[best["model"].isin(wanted)]
        if targets is not None:
            wanted = [targets] if isinstance(targets, str) else list(targets)
            check_known("target", wanted, [*table["target"].unique(), *table["family"].unique()])
            table = table[table["target"].isin(wanted) | table["family"].isin(wanted)]
            best = best[best["target"].isin(wanted) | best["family"].isin(wanted)]
        return replace(self, table=table, best_layers=best)


def with_scores(rows: pd.DataFrame) -> pd.DataFrame:
    """``score`` and its bounds: R² for numbers and accuracy for classes."""
    return rows.assign(
        **{f"score{end}": rows[f"r2{end}"].fillna(rows[f"accuracy{end}"]) for end in ("", "_low", "_high")}
    )


def layer_order(sequences: Sequence[Sequence[str]]) -> list[str]:
    """One axis for several models: shared names coincide, and each model keeps its order where it can."""
    order: list[str] = []
    for names in sequences:
        shared = [order.index(name) for name in names if name in order]
        position = shared[0] if shared else len(order)
        for name in dict.fromkeys(names):
            if name not in order:
                order.insert(position, name)
            position = order.index(name) + 1
    return order
