"""The tables of a probing study: the probing paper's, and the models side by side."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from speechprobe.features.registry import TARGETS
from speechprobe.probing.names import LEVEL
from speechprobe.report.probing import selection
from speechprobe.report.probing.contrasts import comparison_tables, confusion_tables, subgroup_tables
from speechprobe.report.probing.data import METRIC_NAMES, Curve, ProbingTables, with_metric
from speechprobe.report.probing.plots import STATISTICS
from speechprobe.report.sheet import Cell, Sheet, bounded, number

__all__ = ["all_tables"]

_TEXT_GROUPS = ("semantic", "syntax", "surface")


def all_tables(results: ProbingTables) -> list[Sheet]:
    """Every table of the results that is fit for a paper.

    Parameters
    ----------
    results : Results
        From `run`, `select_layer` or `load_results`.

    Returns
    -------
    list of Sheet
        Each has ``latex()``, ``markdown()`` and the unrounded ``data``.

    Examples
    --------
    >>> results = speechprobe.run("ratings.csv", "wav2vec2", targets="mean_pitch,mos", layers="conv2..conv4")
    >>> speechprobe.tables.all_tables(results)[0].header
    ['target', 'conv2', 'conv3', 'conv4']
    """
    summaries = models_table(results), text_model_table(results), *selection.tables(results), statistics_table(results)
    contrasts = comparison_tables(results) + subgroup_tables(results) + confusion_tables(results)
    return [*loss_tables(results), *filter(None, summaries), *contrasts]


def loss_tables(results: ProbingTables) -> Iterator[Sheet]:
    """A target-by-layer table for each model, corpus and family."""
    for curve in results.curves:
        for family, rows in curve.rows.groupby("family", sort=False):
            yield _loss_table(results, curve, family, rows)


def _loss_table(results: ProbingTables, curve: Curve, family: str, rows: pd.DataFrame) -> Sheet:
    values = rows.assign(value=rows["mse"].fillna(rows["score"])).pivot(index="target", columns="layer", values="value")
    values = values.loc[rows["target"].unique(), rows["layer"].unique()]
    body, facts, layers, metrics = [], [], list(values.columns), set(rows["metric"])
    verdicts = curve.best.loc[values.index, ["metric", "layer", "flag"]].to_numpy()
    for target, row, (metric, chosen, flag) in zip(values.index, values.to_numpy(), verdicts, strict=True):
        is_class = metric != "r2"
        best = "" if np.isnan(row).all() else layers[np.nanargmax(row if is_class else -row)]
        name = with_metric(results.name_of(target), metric if len(metrics) > 1 else "r2") + ("‡" if flag else "")
        cells = (
            Cell(number(value, 3 if is_class else 5) + ("†" if layer == chosen else ""), layer == best)
            for layer, value in zip(layers, row.tolist(), strict=True)
        )
        body.append([Cell(name), *cells])
        facts.append({"metric": metric if is_class else "mse", "best": best, "chosen": chosen, "flag": flag})
    shown = ["mean squared error, with each target scaled to 0..1 by its training range"] if "r2" in metrics else []
    shown += [METRIC_NAMES[metric] for metric in sorted(metrics - {"r2"})]
    caption = (
        f"{results.place_of(curve)}, {family} targets: held-out {', or where named '.join(shown)}. "
        "Bold: the best cell of the row. †: the layer chosen on validation data."
    )
    caption += " ‡: no layer is recommended." if any(fact["flag"] for fact in facts) else ""
    data = pd.concat([values.rename_axis(columns=None).reset_index(), pd.DataFrame(facts)], axis=1)
    return Sheet(f"loss_{curve.key}_{family}", caption, ["target", *layers], body, data)


def models_table(results: ProbingTables) -> Sheet | None:
    """Each model's score to publish and its layer, beside the strongest baseline. A single target has a row for each model."""
    curves = results.curves
    if len(curves) < 2:
        return None
    beaten = _clearly_beaten(results)
    by_target = {target: rows.to_dict("records") for target, rows in results.best_layers.groupby("target", sort=False)}
    labels, body = {(curve.corpus, curve.model): curve.label for curve in curves}, []
    for target, rows in by_target.items():
        cells = {}
        for row in rows:
            text = bounded(row["score"], row["score_low"], row["score_high"]) + (
                f" {row['layer']}" if row["layer"] else ""
            )
            is_best = (
                row["layer"] and (row["corpus"], target, row["model"]) not in beaten and len(results.comparisons) > 0
            )
            cells[labels[row["corpus"], row["model"]]] = Cell(text or row["flag"], bool(is_best))
        rival = max(rows, key=lambda row: row["baseline_score"])
        baseline = f"{number(rival['baseline_score'])} {rival['best_baseline'].replace('mean', 'guessing')}"
        names = results.name_of(target), METRIC_NAMES[rows[0]["metric"]]
        body.append([*map(Cell, names), *(cells.get(label, Cell("")) for label in labels.values()), Cell(baseline)])
    caption = (
        "Models side by side: the held-out score when each fold chooses its layer on validation data, its 95% interval, "
        "and the layer to use." + (" Bold: no other model is clearly better." if len(results.comparisons) else "")
    )
    header = ["target", "metric", *labels.values(), "strongest baseline"]
    columns = [
        "corpus",
        "target",
        "metric",
        "model",
        "layer",
        "score",
        "score_low",
        "score_high",
        "best_baseline",
        "baseline_score",
    ]
    if len(body) > 1:
        return Sheet("models", caption, header, body, results.best_layers[columns], labels=2)
    target_cell, metric_cell, *scores = body[0]
    rows_of_models = [[Cell(name), cell] for name, cell in zip(header[2:], scores, strict=True)]
    return Sheet(
        "models",
        caption,
        ["model", f"{target_cell.text} ({metric_cell.text})"],
        rows_of_models,
        results.best_layers[columns],
    )


def _clearly_beaten(results: ProbingTables) -> set[tuple[str, str, str]]:
    if results.comparisons.empty:
        return set()
    clear = results.comparisons[results.comparisons["p"] < LEVEL]
    losers = clear["against"].where(clear["difference"] > 0, clear["model"])
    return set(zip(clear["corpus"], clear["target"], losers, strict=True))


def statistics_table(results: ProbingTables) -> Sheet | None:
    table = results.layer_statistics
    if table.empty:
        return None
    columns = [column for column in STATISTICS if table[column].notna().any()]
    body = [
        [
            Cell(results.name_of(row["model"])),
            Cell(row["layer"]),
            *(Cell(number(row[c], 3 if "cca" in c else 1)) for c in columns),
        ]
        for row in table.to_dict("records")
    ]
    caption = "Each layer's effective rank and intrinsic dimension, and its held-out PWCCA with what was said."
    return Sheet(
        "layer_statistics", caption, ["model", "layer", *map(STATISTICS.__getitem__, columns)], body, table, labels=2
    )


def text_model_table(results: ProbingTables) -> Sheet | None:
    """The paper's Table 5: each speech model's loss on text targets, relative to a text model's."""
    text_models = {model["name"] for run in results.runs for model in run.get("models", []) if model.get("reads_text")}
    losses = {(curve.corpus, curve.model): _best_and_last_losses(curve) for curve in results.curves}
    records = [
        {"corpus": corpus, "model": model, "against": reference, "group": group, **relative.mean()}
        for (corpus, model), ours in losses.items()
        for (other_corpus, reference), theirs in losses.items()
        if corpus == other_corpus and reference in text_models and model not in text_models
        for group, relative in (100 * (ours / theirs - 1)).dropna().groupby(lambda target: TARGETS[target].group)
    ]
    if not records:
        return None
    data = pd.DataFrame(records)
    body = []
    for names, groups in data.groupby(["corpus", "model", "against"], sort=False):
        pairs = {
            row.group: f"{number(row.best, 1, True)}%, {number(row.last, 1, True)}%" for row in groups.itertuples()
        }
        body.append([*map(Cell, map(results.name_of, names)), *(Cell(pairs.get(group, "")) for group in _TEXT_GROUPS)])
    caption = (
        "Loss on text targets relative to the text model's, 100 × (model − text model) / text model, averaged over each "
        "group: best layer against best layer, then last against last. Negative means that the speech model does better."
    )
    return Sheet("against_text_model", caption, ["corpus", "model", "against", *_TEXT_GROUPS], body, data, labels=3)


def _best_and_last_losses(curve: Curve) -> pd.DataFrame:
    text = curve.rows[curve.rows["family"] == "text"]
    last = text[text["layer"] == curve.rows["layer"].iloc[-1]].set_index("target")["mse"]
    return pd.DataFrame({"best": curve.best["mse"].reindex(last.index), "last": last})
