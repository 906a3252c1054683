"""`Results`: what ``run``, ``select`` and ``compare`` find, in memory and in their folders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import pandas as pd

from speechprobe.errors import InputError
from speechprobe.probing.names import BASELINE, BOUNDS
from speechprobe.report.base import Picture, Report
from speechprobe.report.page import Section, render_sections, skipped_section
from speechprobe.report.probing import findings, page, plots, selection
from speechprobe.report.probing.data import ProbingTables, with_scores
from speechprobe.report.probing.tables import all_tables
from speechprobe.report.sheet import Sheet
from speechprobe.report.summary import run_line

if TYPE_CHECKING:
    from speechprobe.probing.predictions import Predictions

# The columns that tell a table's rows apart.
_IDENTITIES = """
    corpus model layer target model_a layer_a model_b layer_b against true predicted by subgroup offset_ms study share
""".split()
AnyResults = TypeVar("AnyResults", bound="Results")
PREDICTIONS = "predictions.parquet"


@dataclass(frozen=True, eq=False, repr=False)
class Results(ProbingTables, Report):
    """The tables of docs/formats.md, with every held-out prediction. It shows its findings when it is printed."""

    TITLE: ClassVar = "What each layer knows"

    held_out: "Predictions | Path | None" = None

    @property
    def predictions(self) -> pd.DataFrame:
        """Every held-out prediction, as in predictions.parquet."""
        if self.held_out is None:
            raise InputError("These results hold no predictions.")
        return pd.read_parquet(self.held_out) if isinstance(self.held_out, Path) else self.held_out.frame()

    def save_data(self, folder: Path) -> None:
        super().save_data(folder)
        if self.held_out is not None and not isinstance(self.held_out, Path):
            self.held_out.write(folder / PREDICTIONS)

    @classmethod
    def load(cls, folder: Path) -> Self:
        results = _with_later_columns(super().load(folder))
        return replace(results, held_out=folder / PREDICTIONS) if (folder / PREDICTIONS).exists() else results

    def tables(self) -> list[Sheet]:
        return all_tables(self)

    def pictures(self) -> dict[str, Picture]:
        return plots.all_pictures(self)

    def sections(self, pictures: Mapping[str, Picture]) -> list[Section]:
        return page.all_sections(self, pictures)

    def lines(self) -> list[str]:
        lines = list(dict.fromkeys(map(run_line, self.runs)))
        for curve in self.curves:
            lines += [curve.label, *(f"  {line}" for line in findings.family_lines(self, curve))]
        return lines + selection.lines(self) + findings.other_lines(self)

    def _repr_html_(self) -> str:
        return render_sections([*page.finding_sections(self), skipped_section(self.skipped)])

    def _repr_markdown_(self) -> None:
        return None


def _with_later_columns(results: AnyResults) -> AnyResults:
    """Version 0.1 wrote fewer columns. The others follow from what it did write."""
    table, best, layers = results.table, results.best_layers, results.layers
    if len(best) and "layer_score" not in best:
        metrics = best.drop_duplicates(["corpus", "target"])[["corpus", "target", "metric"]]
        table = table.merge(metrics, "left", ["corpus", "target"])
        keys, bounds = ["corpus", "model", "target", "layer"], [f"score{end}" for end in BOUNDS]
        of_layers = with_scores(table).set_index(keys)[bounds].add_prefix("layer_")
        best = best.join(of_layers, keys).assign(matched_by=best["best_baseline"].where(~best["beats_baselines"], ""))
    if len(layers) and "matched_by" not in layers:
        layers = layers.assign(matched_by=layers["flag"].where(layers["flag"] == "", "mean"))
    if len(layers) and "study" not in layers:
        layers = layers.assign(study=layers["model"])
    best, layers = (t.assign(reason=t["flag"]) if len(t) and "reason" not in t else t for t in (best, layers))
    return replace(results, table=table, best_layers=best, layers=layers)


def merge(parts: Sequence[Results], names: Sequence[str]) -> Results:
    """Runs share a corpus name if their conditions and every result that both have agree. Others add their folder's."""
    if len(parts) == 1:
        return parts[0]
    claims: dict[tuple[str, str], dict[Any, Any]] = {}
    tables: dict[str, list[pd.DataFrame]] = {name: [] for name in Results.files()}
    runs = []
    for part, folder_name in zip(parts, names, strict=True):
        renamed = {}
        for run in part.runs:
            label, attempt = run["corpus"], 0
            claimed = _claims(part, run)
            while any(
                claims.get((run["command"], label), {}).get(key, value) != value for key, value in claimed.items()
            ):
                attempt += 1
                label = f"{run['corpus']} ({folder_name}{f' {attempt}' if attempt > 1 else ''})"
            claims.setdefault((run["command"], label), {}).update(claimed)
            renamed[run["corpus"]] = label
            runs.append(run | {"corpus": label})
        for name, collected in tables.items():
            table = getattr(part, name)
            collected.append(table.assign(corpus=table["corpus"].map(renamed)) if "corpus" in table else table)
    joined = {name: pd.concat(collected, ignore_index=True) for name, collected in tables.items()}
    distinct = {
        name: t.drop_duplicates(None if name == "skipped" else [c for c in _IDENTITIES if c in t]) if len(t) else t
        for name, t in joined.items()
    }
    return Results(runs, **distinct)


def _claims(part: Results, run: dict[str, Any]) -> dict[Any, Any]:
    """What a run says of each model and target. Of the baselines, only those of the labels and audio alone count."""
    claims: dict[Any, Any] = {"conditions": run["conditions"]}
    scored = [
        (part.layers, ["model", "target"], "score"),
        (part.scores, ["model", "target"], "score"),
        (part.similarity, ["model_a", "model_b"], "cka"),
    ]
    for table, keys, column in scored:
        if table.empty:
            continue
        for key, rows in table[table["corpus"] == run["corpus"]].groupby(keys):
            if key[0] != f"{BASELINE}random":
                claims[key] = [f"{value:.4f}" for value in rows[column]]
    return claims
