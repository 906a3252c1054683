"""The probing paper's tables."""

from collections.abc import Iterator

import pandas as pd

from speechprobe.features.registry import TARGETS
from speechprobe.report.probing.contrasts import comparison_tables, confusion_tables, subgroup_tables
from speechprobe.report.probing.data import METRIC_NAMES, Curve, ProbingTables, with_metric, with_scores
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
    of_the_paper = [*loss_tables(results), *filter(None, (text_model_table(results), selection_table(results)))]
    return of_the_paper + comparison_tables(results) + subgroup_tables(results) + confusion_tables(results)


def loss_tables(results: ProbingTables) -> Iterator[Sheet]:
    """A target-by-layer table for each model, corpus and family."""
    for curve in results.curves():
        for family, rows in curve.rows.groupby("family", sort=False):
            yield _loss_table(curve, family, rows)


def _loss_table(curve: Curve, family: str, rows: pd.DataFrame) -> Sheet:
    values = rows.assign(value=rows["mse"].fillna(with_scores(rows)["score"])).pivot(
        index="target", columns="layer", values="value"
    )
    values = values.loc[rows["target"].unique(), rows["layer"].unique()]
    body, facts = [], []
    for target, row in values.iterrows():
        metric, chosen, flag = curve.best.loc[target, ["metric", "layer", "flag"]]
        is_class = metric != "r2"
        best = "" if row.isna().all() else row.idxmax() if is_class else row.idxmin()
        name = with_metric(target, metric)
        if flag:
            name += f" ({flag})"
        cells = (
            Cell(number(value, 3 if is_class else 5) + ("†" if layer == chosen else ""), layer == best)
            for layer, value in row.items()
        )
        body.append([Cell(name), *cells])
        facts.append({"metric": metric if is_class else "mse", "best": best, "chosen": chosen, "flag": flag})
    metrics = set(rows["metric"])
    shown = ["mean squared error, with each target scaled to 0..1 by its training range"] if "r2" in metrics else []
    shown += [METRIC_NAMES[metric] for metric in sorted(metrics - {"r2"})]
    caption = (
        f"{curve.model} on {curve.corpus}, {family} targets: held-out {', or where named '.join(shown)}. "
        "Bold: the best cell of the row. †: the layer chosen on validation data."
    )
    data = pd.concat([values.rename_axis(columns=None).reset_index(), pd.DataFrame(facts)], axis=1)
    return Sheet(f"loss_{curve.label}_{family}", caption, ["target", *values.columns], body, data)


def text_model_table(results: ProbingTables) -> Sheet | None:
    """The paper's Table 5: each speech model's loss on text targets, relative to a text model's."""
    text_models = {model["name"] for run in results.runs for model in run.get("models", []) if model.get("reads_text")}
    losses = {(curve.corpus, curve.model): _best_and_last_losses(curve) for curve in results.curves()}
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
        body.append([*map(Cell, names), *(Cell(pairs.get(group, "")) for group in _TEXT_GROUPS)])
    caption = (
        "Loss on text targets relative to the text model's, 100 × (model − text model) / text model, averaged over each "
        "group: best layer against best layer, then last against last. Negative means that the speech model does better."
    )
    return Sheet("against_text_model", caption, ["corpus", "model", "against", *_TEXT_GROUPS], body, data, labels=3)


def _best_and_last_losses(curve: Curve) -> pd.DataFrame:
    text = curve.rows[curve.rows["family"] == "text"]
    last = text[text["layer"] == curve.rows["layer"].iloc[-1]].set_index("target")["mse"]
    return pd.DataFrame({"best": curve.best["mse"].reindex(last.index), "last": last})


def selection_table(results: ProbingTables) -> Sheet | None:
    """The paper's Table 6: the best layer, the last one and a weighted sum, on each downstream label."""
    if results.layers.empty:
        return None
    records, body = [], []
    for (corpus, model, target), rows in results.layers.groupby(["corpus", "model", "target"], sort=False):
        single = rows[rows["kind"] == "layer"]
        contenders = {
            "best": single[single["rank"] == 1],
            "last": single.tail(1),
            "weighted": rows[rows["kind"] == "weighted"],
            "procedure": rows[rows["kind"].isin(["best", "procedure"])].tail(1),
        }
        best_layer, saved = single.loc[single["rank"].idxmin(), "layer"], rows.loc[rows["saved"], "layer"].item()
        record = {
            "corpus": corpus,
            "model": model,
            "label": target,
            "metric": rows["metric"].iloc[0],
            "best layer": best_layer,
        }
        cells = [Cell(text) for text in record.values()]
        for name, row in contenders.items():
            scores = row[["score", "score_low", "score_high"]].iloc[0].tolist()
            record |= dict(zip((name, f"{name}_low", f"{name}_high"), scores, strict=True))
            cells.append(Cell(bounded(*scores, decimals=3), name == ("weighted" if saved == "weighted" else "best")))
        records.append(record | {"saved": saved})
        body.append(cells)
    caption = (
        "Held-out score with its 95% interval for the best layer on validation data, the last layer and a learned "
        "weighted sum. Bold: the saved predictor. Procedure: each fold makes that choice afresh, which is the unbiased score."
    )
    header = ["corpus", "model", "label", "metric", "best layer", "best", "last", "weighted", "procedure"]
    return Sheet("best_last_weighted", caption, header, body, pd.DataFrame(records), labels=5)
