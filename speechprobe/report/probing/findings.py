"""What a run found, in words and short tables."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import pandas as pd

from speechprobe.errors import listed, plural
from speechprobe.probing.names import BASELINE, LEVEL
from speechprobe.report.probing.data import METRIC_NAMES, Curve, ProbingTables
from speechprobe.report.sheet import Cell, Sheet, bounded, number, p_value
from speechprobe.report.summary import not_clearly_better


def layer_ranges(chosen: Sequence[str], order: Sequence[str]) -> str:
    """Neighbouring layers as ``first..last``, the form that ``--layers`` takes."""
    runs = [list(run) for inside, run in groupby(order, lambda name: name in chosen) if inside]
    return ", ".join(f"{run[0]}..{run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs)


def family_lines(results: ProbingTables, curve: Curve) -> list[str]:
    """For each family, the layer with the least validation loss over the targets that the model reads."""
    lines, order = [], list(curve.rows["layer"].unique())
    for family, best in curve.best.groupby("family", sort=False):
        read = best[best["flag"] == ""]
        if len(best) == 1:
            lines.append(f"{results.name_of(best.index[0])}: {_recommendation(best.iloc[0], order)}")
        elif read.empty:
            lines.append(f"{family}: no layer clearly reads any of its {len(best)} targets better than the baselines")
        else:
            rows = curve.rows[curve.rows["target"].isin(read.index)]
            layer = rows.groupby("layer", sort=False)["validation_loss"].mean().idxmin()
            top = read.loc[read["layer_score"].idxmax()]
            lines.append(
                f"{family}: {len(read)} of {len(best)} targets read ({read['beats_baselines'].sum()} clearly above every "
                f"baseline), best overall at {layer}; clearest is {results.name_of(top.name)} at "
                f"{top['layer']}, {score_in_words(top, 'layer_score')}"
            )
    return lines


def _recommendation(best: pd.Series, order: Sequence[str]) -> str:
    if pd.isna(best["score"]):
        return f"not scored: {best['reason']}."
    procedure = f"With the layer chosen afresh in each fold, {score_in_words(best, 'score')}"
    if best["flag"]:
        return f"no layer is recommended: {best['reason']}. {procedure}."
    line = f"use {best['layer']}, {score_in_words(best, 'layer_score')}"
    if best["tied_layers"]:
        line += f", tied with {layer_ranges(best['tied_layers'].split(';'), order)}"
    return f"{line}. {procedure}. {not_clearly_better(best['matched_by'].split(';'))}".strip()


def score_in_words(row: Any, column: str) -> str:
    return f"{METRIC_NAMES[row['metric']]} {bounded(row[column], row[f'{column}_low'], row[f'{column}_high'])}"


def best_layer_sheet(results: ProbingTables, curve: Curve) -> Sheet:
    order, rows = list(curve.rows["layer"].unique()), []
    for target, best in zip(curve.best.index, curve.best.to_dict("records"), strict=True):
        rival = "guessing" if best["best_baseline"] == "mean" else best["best_baseline"]
        beats = (
            "yes"
            if best["beats_baselines"]
            else f"not clearly: {best['matched_by'].replace('mean', 'guessing').replace(';', ', ')}"
        )
        cells = [
            layer_ranges(best["tied_layers"].split(";"), order),
            "" if best["flag"] else beats,
            score_in_words(best, "layer_score") if best["layer"] else "",
            score_in_words(best, "score") if pd.notna(best["score"]) else "",
            f"{rival} {number(best['baseline_score'])}",
        ]
        layer = Cell(best["layer"] or f"none: {best['reason']}", bool(best["layer"]))
        rows.append([Cell(results.name_of(target)), layer, *map(Cell, cells)])
    header = [
        "target",
        "layer to use",
        "tied with",
        "beats the baselines",
        "that layer's score",
        "score to publish",
        "strongest baseline",
    ]
    caption = (
        f"The layer to use for each target, with {results.place_of(curve)}. Scores are held out, with 95% intervals."
    )
    return Sheet(f"best_{curve.key}", caption, header, rows, curve.best.reset_index(), labels=4)


def offset_lines(results: ProbingTables) -> list[str]:
    if results.offsets.empty:
        return []
    lines, table = [], results.offsets
    for (target, model), rows in table[~table["model"].str.startswith(BASELINE)].groupby(
        ["target", "model"], sort=False
    ):
        top = rows.loc[rows["score"].idxmax()]
        ends = rows[rows["layer"] == top["layer"]].iloc[[0, -1]]
        at_ends = " and ".join(f"{number(row.score)} at {_ms(row.offset_ms)}" for row in ends.itertuples())
        lines.append(
            f"{results.name_of(target)} from single frames of {results.name_of(model)}: the highest score is at "
            f"{top['layer']}, {_ms(top['offset_ms'])} from the onset, {score_in_words(top, 'score')}. That layer has {at_ends}."
        )
    return lines


def _ms(offset: float) -> str:
    return f"{number(offset, 0, signed=bool(offset))} ms"


def comparison_lines(results: ProbingTables) -> list[str]:
    if results.comparisons.empty:
        return []
    lines = []
    for (first, second), rows in results.comparisons.groupby(["model", "against"], sort=False):
        first, second = results.name_of(first), results.name_of(second)
        if len(rows) == 1:
            lines.append(
                f"{results.name_of(rows['target'].item())}: {first} minus {second} is {_difference(rows.iloc[0])}."
            )
            continue
        ahead, behind = (
            f"{won.sum()} ({(won & (rows['p'] < LEVEL)).sum()} clearly)"
            for won in (rows["difference"] > 0, rows["difference"] < 0)
        )
        lines.append(f"Of {plural(len(rows), 'target')}, {first} scores higher on {ahead}, and {second} on {behind}.")
    if results.comparisons["target"].nunique() > 1:
        lines.append("“Clearly” allows for the number of comparisons, by Holm's method.")
    return lines


def subgroup_lines(results: ProbingTables) -> list[str]:
    if results.subgroup_differences.empty:
        return []
    lines = []
    for (model, by), rows in results.subgroup_differences.groupby(["model", "by"], sort=False):
        model, clear = results.name_of(model), rows[rows["p"] < LEVEL]
        if len(rows) == 1:
            row = rows.iloc[0]
            pair = f"{row['subgroup']} minus {row['against']}"
            lines.append(f"{results.name_of(row['target'])} with {model}, by {by}: {pair} is {_difference(row)}.")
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
            pair = f"{results.name_of(first)} {top['layer_a']} is most like {results.name_of(second)} {top['layer_b']}"
            lines.append(f"{pair}: CKA {number(top['cka'])}")
    return lines


def statistics_lines(results: ProbingTables) -> list[str]:
    if results.layer_statistics.empty:
        return []
    lines, kinds = [], {"cca_mel": "mel bands", "cca_phone": "phones", "cca_word": "words"}
    for model, rows in results.layer_statistics.set_index("layer").groupby("model", sort=False):
        peaks = [
            f"{kind} at {rows[c].idxmax()} ({number(rows[c].max())})"
            for c, kind in kinds.items()
            if rows[c].notna().any()
        ]
        if peaks:
            lines.append(f"{results.name_of(model)} is most like {', '.join(peaks)}, by PWCCA.")
    return lines


def other_lines(results: ProbingTables) -> list[str]:
    """The findings that are about neither one model's layers in `run` nor the choice of `select`."""
    kinds = comparison_lines, subgroup_lines, offset_lines, similarity_lines, statistics_lines
    return [line for lines_of in kinds for line in lines_of(results)]
