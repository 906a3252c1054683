"""What a run found, in words and short tables."""

from collections.abc import Sequence
from itertools import groupby

import pandas as pd

from speechprobe.report.probing.data import Curve, ProbingTables
from speechprobe.report.sheet import Cell, Sheet, bounded, number
from speechprobe.report.summary import run_line

METRIC_NAMES = {"r2": "R²", "accuracy": "accuracy", "spearman": "Spearman"}


def layer_ranges(chosen: Sequence[str], order: Sequence[str]) -> str:
    """Neighbouring layers as ``first..last``, the form that ``--layers`` takes."""
    runs = [list(run) for inside, run in groupby(order, lambda name: name in chosen) if inside]
    return ", ".join(f"{run[0]}..{run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs)


def family_lines(curve: Curve) -> list[str]:
    """For each family, the layer with the least validation loss over the targets that the model reads."""
    lines = []
    for family, best in curve.best.groupby("family", sort=False):
        read = best[best["flag"] == ""]
        if read.empty:
            lines.append(f"{family}: no layer reads any of its {len(best)} target(s) better than the baselines")
            continue
        rows = curve.rows[curve.rows["target"].isin(read.index)]
        layer = rows.groupby("layer", sort=False)["validation_loss"].mean().idxmin()
        top = read.loc[read["score"].idxmax()]
        score = f"{METRIC_NAMES[top['metric']]} {bounded(top['score'], top['score_low'], top['score_high'])}"
        lines.append(
            f"{family}: {len(read)} of {len(best)} targets read, best overall at {layer}; "
            f"clearest is {top.name} at {top['layer']}, {score}"
        )
    return lines


def best_layer_sheet(curve: Curve) -> Sheet:
    order = list(curve.rows["layer"].unique())
    rows = [
        [
            Cell(str(row.Index)),
            Cell(row.family),
            Cell(row.layer or f"none: {row.flag}", bool(row.layer)),
            Cell(layer_ranges(row.tied_layers.split(";"), order)),
            Cell(
                f"{METRIC_NAMES[row.metric]} {bounded(row.score, row.score_low, row.score_high)}"
                if pd.notna(row.score)
                else ""
            ),
            Cell(f"{row.best_baseline} {number(row.baseline_score)}"),
            Cell("" if row.flag else "yes" if row.beats_baselines else "not surely"),
        ]
        for row in curve.best.itertuples()
    ]
    header = ["target", "family", "layer to use", "tied with", "held-out score [95%]", "strongest baseline", "beats it"]
    return Sheet(f"best_{curve.label}", f"{curve.model} on {curve.corpus}", header, rows, curve.best, labels=4)


def selection_lines(results: ProbingTables) -> list[str]:
    lines = []
    for (corpus, model, target), rows in (
        results.layers.groupby(["corpus", "model", "target"], sort=False) if len(results.layers) else ()
    ):
        saved, last = rows[rows["saved"]].iloc[0], rows[rows["kind"] == "layer"].iloc[-1]
        scored = saved if saved["kind"] == "weighted" else rows[rows["kind"] == "best"].iloc[0]
        choice = "the weighted sum of layers" if saved["kind"] == "weighted" else saved["layer"]
        score = f"{METRIC_NAMES[saved['metric']]} {bounded(scored['score'], scored['score_low'], scored['score_high'])}"
        verdict = f"{saved['flag']}, so do not rely on the saved predictor; it uses" if saved["flag"] else "use"
        lines.append(
            f"{target} in {corpus}, with {model}: {verdict} {choice}, {score}. The last layer scores {number(last['score'])}."
        )
    return lines


def similarity_lines(results: ProbingTables) -> list[str]:
    lines = []
    for (first, second), rows in (
        results.similarity.groupby(["model_a", "model_b"], sort=False) if len(results.similarity) else ()
    ):
        others = rows[(rows["layer_a"] != rows["layer_b"]) | (first != second)].dropna(subset="cka")
        if len(others):
            top = others.loc[others["cka"].idxmax()]
            lines.append(f"{first} {top['layer_a']} is most like {second} {top['layer_b']}: CKA {number(top['cka'])}")
    return lines


def summary(results: ProbingTables) -> list[str]:
    lines = list(dict.fromkeys(map(run_line, results.runs)))
    for curve in results.curves():
        lines += [curve.label, *(f"  {line}" for line in family_lines(curve))]
    return lines + selection_lines(results) + similarity_lines(results)
