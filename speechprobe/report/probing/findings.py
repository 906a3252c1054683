"""What a run found, in words and short tables."""

from collections.abc import Sequence
from itertools import groupby

import pandas as pd

from speechprobe.errors import listed, plural
from speechprobe.probing.names import BASELINE
from speechprobe.probing.verdict import LEVEL
from speechprobe.report.probing.data import METRIC_NAMES, Curve, ProbingTables
from speechprobe.report.sheet import Cell, Sheet, bounded, number, p_value
from speechprobe.report.summary import not_clearly_better, run_line


def layer_ranges(chosen: Sequence[str], order: Sequence[str]) -> str:
    """Neighbouring layers as ``first..last``, the form that ``--layers`` takes."""
    runs = [list(run) for inside, run in groupby(order, lambda name: name in chosen) if inside]
    return ", ".join(f"{run[0]}..{run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs)


def family_lines(curve: Curve) -> list[str]:
    """For each family, the layer with the least validation loss over the targets that the model reads."""
    lines, order = [], list(curve.rows["layer"].unique())
    for family, best in curve.best.groupby("family", sort=False):
        read = best[best["flag"] == ""]
        if len(best) == 1:
            lines.append(f"{best.index[0]}: {_recommendation(best.iloc[0], order)}")
        elif read.empty:
            lines.append(f"{family}: no layer reads any of its {len(best)} targets better than the baselines")
        else:
            rows = curve.rows[curve.rows["target"].isin(read.index)]
            layer = rows.groupby("layer", sort=False)["validation_loss"].mean().idxmin()
            top = read.loc[read["layer_score"].idxmax()]
            lines.append(
                f"{family}: {len(read)} of {len(best)} targets read ({read['beats_baselines'].sum()} clearly above every "
                f"baseline), best overall at {layer}; clearest is {top.name} at {top['layer']}, {_score(top, 'layer_score')}"
            )
    return lines


def _recommendation(best: pd.Series, order: Sequence[str]) -> str:
    if pd.isna(best["score"]):
        return best["flag"]
    procedure = f"With the layer chosen afresh in each fold, {_score(best, 'score')}"
    if best["flag"]:
        return (
            f"{best['flag']}. {procedure}; the {best['best_baseline']} baseline has {number(best['baseline_score'])}."
        )
    line = f"use {best['layer']}, {_score(best, 'layer_score')}"
    if best["tied_layers"]:
        line += f", tied with {layer_ranges(best['tied_layers'].split(';'), order)}"
    return f"{line}. {procedure}. {not_clearly_better(best['matched_by'].split(';'))}".strip()


def _score(row: pd.Series, column: str) -> str:
    return f"{METRIC_NAMES[row['metric']]} {bounded(row[column], row[f'{column}_low'], row[f'{column}_high'])}"


def best_layer_sheet(curve: Curve) -> Sheet:
    order, rows = list(curve.rows["layer"].unique()), []
    for target, best in curve.best.iterrows():
        beats = "yes" if best["beats_baselines"] else f"not clearly: {best['matched_by'].replace(';', ', ')}"
        cells = [
            layer_ranges(best["tied_layers"].split(";"), order),
            _score(best, "layer_score") if best["layer"] else "",
            _score(best, "score") if pd.notna(best["score"]) else "",
            f"{best['best_baseline']} {number(best['baseline_score'])}",
            "" if best["flag"] else beats,
        ]
        layer = Cell(best["layer"] or f"none: {best['flag']}", bool(best["layer"]))
        rows.append([Cell(str(target)), Cell(best["family"]), layer, *map(Cell, cells)])
    header = ["target", "family", "layer to use", "tied with", "that layer's score [95%]"]
    header += ["score with the layer chosen in each fold [95%]", "strongest baseline", "beats the baselines"]
    return Sheet(f"best_{curve.label}", f"{curve.model} on {curve.corpus}", header, rows, curve.best, labels=4)


def selection_lines(results: ProbingTables) -> list[str]:
    if results.layers.empty:
        return []
    lines = []
    for (corpus, model, target), rows in results.layers.groupby(["corpus", "model", "target"], sort=False):
        saved, last = rows[rows["saved"]].iloc[0], rows[rows["kind"] == "layer"].iloc[-1]
        procedure = rows[rows["kind"].isin(["best", "procedure"])].iloc[-1]
        choice = "the weighted sum of layers" if saved["kind"] == "weighted" else saved["layer"]
        is_chance = saved["flag"] and "mean" in saved["matched_by"].split(";")
        verdict = f"{saved['flag']}, so do not rely on the saved predictor; it uses" if is_chance else "use"
        sentences = [
            f"{target} in {corpus}, with {model}: {verdict} {choice}, {_score(saved, 'score')}.",
            f"With that choice made afresh in each fold, {_score(procedure, 'score')}.",
        ]
        if last["layer"] != saved["layer"]:
            sentences.append(f"The last layer scores {number(last['score'])}.")
        scores = rows.set_index(rows["layer"].str.removeprefix(BASELINE))["score"]
        sentences.append(not_clearly_better(saved["matched_by"].split(";"), scores))
        lines.append(" ".join(sentences).strip())
    return lines


def comparison_lines(results: ProbingTables) -> list[str]:
    if results.comparisons.empty:
        return []
    lines = []
    for (first, second), rows in results.comparisons.groupby(["model", "against"], sort=False):
        if len(rows) == 1:
            lines.append(f"{rows['target'].item()}: {first} minus {second} is {_difference(rows.iloc[0])}.")
            continue
        clear = rows[rows["p"] < LEVEL]
        ahead, behind = (clear["difference"] > 0).sum(), (clear["difference"] < 0).sum()
        lines.append(
            f"Of {plural(len(rows), 'target')}, {first} is clearly better on {ahead}, and {second} on {behind}."
        )
    return lines


def subgroup_lines(results: ProbingTables) -> list[str]:
    if results.subgroup_differences.empty:
        return []
    lines = []
    for (model, by), rows in results.subgroup_differences.groupby(["model", "by"], sort=False):
        clear = rows[rows["p"] < LEVEL]
        if len(rows) == 1:
            row = rows.iloc[0]
            pair = f"{row['subgroup']} minus {row['against']}"
            lines.append(f"{row['target']} with {model}, by {by}: {pair} is {_difference(row)}.")
        else:
            targets = f" (in {listed(clear['target'].unique(), 4)})" if len(clear) else ""
            lines.append(f"{model}, by {by}: {len(clear)} of {len(rows)} differences are clear{targets}.")
    return lines


def _difference(row: pd.Series) -> str:
    size = f"{bounded(row['difference'], row['low'], row['high'])} in {METRIC_NAMES[row['metric']]}"
    if pd.isna(row["p"]):
        return f"{size}, from too few speakers to test"
    verdict = "a clear difference" if row["p"] < LEVEL else "no clear difference"
    return f"{size}, {verdict} (corrected p {p_value(row['p'], '= ')})"


def similarity_lines(results: ProbingTables) -> list[str]:
    if results.similarity.empty:
        return []
    lines = []
    for (first, second), rows in results.similarity.groupby(["model_a", "model_b"], sort=False):
        others = rows[(rows["layer_a"] != rows["layer_b"]) | (first != second)].dropna(subset="cka")
        if len(others):
            top = others.loc[others["cka"].idxmax()]
            lines.append(f"{first} {top['layer_a']} is most like {second} {top['layer_b']}: CKA {number(top['cka'])}")
    return lines


def summary(results: ProbingTables) -> list[str]:
    lines = list(dict.fromkeys(map(run_line, results.runs)))
    for curve in results.curves():
        lines += [curve.label, *(f"  {line}" for line in family_lines(curve))]
    return lines + other_lines(results)


def other_lines(results: ProbingTables) -> list[str]:
    """All the findings that are not about one model's layers in `run`."""
    return selection_lines(results) + comparison_lines(results) + subgroup_lines(results) + similarity_lines(results)
