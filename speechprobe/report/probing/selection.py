"""What `select` found: its sentences, tables, figures and sections of the page."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from speechprobe.probing.names import BASELINE, BEST, LEVEL, PROCEDURE, WEIGHTED
from speechprobe.report.base import Picture, charts_named
from speechprobe.report.depth import DepthAxis
from speechprobe.report.glossary import terms
from speechprobe.report.page import Section
from speechprobe.report.plots import Level, Line, Panel, Plot
from speechprobe.report.probing.data import METRIC_NAMES, ProbingTables
from speechprobe.report.probing.findings import layer_ranges, score_in_words
from speechprobe.report.sheet import Cell, Sheet, bounded, number
from speechprobe.report.summary import not_clearly_better

_COSTS = {"parameters": ("parameters, millions", 1e-6, 1), "gflops": ("GFLOP", 1, 2), "milliseconds": ("ms", 1, 1)}


def _studies(results: ProbingTables) -> list[tuple[str, str, pd.DataFrame]]:
    """The corpus, the label, and the rows of each choice that was made."""
    if results.layers.empty:
        return []
    return [
        (corpus, target, rows)
        for (corpus, target, _), rows in results.layers.groupby(["corpus", "target", "study"], sort=False)
    ]


def _contender(results: ProbingTables, row: Any, rows: pd.DataFrame) -> str:
    name = "the weighted sum of layers" if row["kind"] == WEIGHTED else row["layer"]
    return (
        f"{name} of {results.name_of(row['model'])}"
        if rows.loc[rows["kind"] == "layer", "model"].nunique() > 1
        else name
    )


def lines(results: ProbingTables) -> list[str]:
    found = []
    for corpus, target, rows in _studies(results):
        saved, single = rows[rows["saved"]].iloc[0], rows[rows["kind"] == "layer"]
        procedure, last = (
            rows[rows["kind"].isin([BEST, PROCEDURE])].iloc[-1],
            single[single["model"] == saved["model"]].iloc[-1],
        )
        is_chance = saved["flag"] and "mean" in saved["matched_by"].split(";")
        verdict = f"{saved['reason']}, so do not rely on the saved predictor; it uses" if is_chance else "use"
        models = "" if single["model"].nunique() > 1 else f", with {results.name_of(saved['model'])}"
        sentences = [
            f"{results.name_of(target)} in {results.name_of(corpus)}{models}: {verdict} {_contender(results, saved, rows)}, "
            f"{score_in_words(saved, 'score')}{_ties(results, saved, rows)}.",
            f"With that choice made afresh in each fold, {score_in_words(procedure, 'score')}.",
        ]
        if last["layer"] != saved["layer"]:
            sentences.append(f"The last layer scores {number(last['score'])}.")
        scores = (
            rows[rows["kind"] == "baseline"]
            .set_index("layer")["score"]
            .rename(lambda name: name.removeprefix(BASELINE))
        )
        sentences.append(not_clearly_better(saved["matched_by"].split(";"), scores))
        found += [
            " ".join(sentences).strip(),
            *_trade_off(results, saved, rows),
            *_learning(results, corpus, target, saved),
        ]
    return found


def _ties(results: ProbingTables, saved: pd.Series, rows: pd.DataFrame) -> str:
    """The other contenders that may be the best, if the saved one was chosen as the best."""
    if "tied_with_best" not in rows or not saved.get("preferred", True):
        return ""
    tied, parts = rows[rows["tied_with_best"].eq(True) & ~rows["saved"]], []
    layers = rows[rows["kind"] == "layer"]
    for model, own in layers.groupby("model", sort=False):
        if names := layer_ranges(list(tied.loc[tied["model"] == model, "layer"]), list(own["layer"])):
            parts.append(f"{names} of {results.name_of(model)}" if layers["model"].nunique() > 1 else names)
    parts += [_contender(results, row, rows) for row in tied[tied["kind"] == WEIGHTED].to_dict("records")]
    return f", tied with {' and '.join(parts)}" if parts else ""


def _trade_off(results: ProbingTables, saved: pd.Series, rows: pd.DataFrame) -> list[str]:
    """What was given up for a cheaper layer or a shared one, and what the saved one costs."""
    if "preferred" not in rows or pd.isna(saved["preferred"]):  # version 0.1 knew neither
        return []
    own, sentences = rows[rows["preferred"].astype(bool)].iloc[0], []
    if not saved["preferred"]:
        sentences.append(
            f"For this label alone and at any cost, validation prefers {_contender(results, own, rows)}: it scores "
            f"{number(own['score'])}, and the saved one's difference from it is "
            f"{bounded(saved['difference'], saved['difference_low'], saved['difference_high'])}."
        )
    whole = rows[(rows["kind"] == "layer") & (rows["model"] == saved["model"])].iloc[-1]
    share = (
        f" ({saved['gflops'] / whole['gflops']:.0%} of {whole['layer']}'s)" if whole["gflops"] > saved["gflops"] else ""
    )
    clip = f"A clip of {saved['clip_seconds']:g} s" if pd.notna(saved["clip_seconds"]) else "A sentence"
    sentences.append(
        f"The saved one has the highest score in {saved['wins']:.0%} of resamples. It needs {saved['parameters'] / 1e6:.3g} "
        f"million parameters. {clip} takes {saved['gflops']:.3g} GFLOP{share}, and {saved['milliseconds']:.0f} ms here."
    )
    return ["  " + " ".join(sentences)]


def _learning(results: ProbingTables, corpus: str, target: str, saved: pd.Series) -> list[str]:
    curve = results.learning_curve
    if (
        curve.empty
        or len(
            rows := curve[
                (curve["corpus"] == corpus) & (curve["target"] == target) & (curve["study"] == saved["study"])
            ]
        )
        < 2
    ):
        return []
    half, whole = rows.iloc[-2], rows.iloc[-1]
    gain = bounded(-half["difference"], -half["high"], -half["low"])
    verdict = (
        "so more labels would probably help"
        if half["p"] < LEVEL and half["difference"] < 0
        else "which is no clear gain"
    )
    return [
        f"  Going from {half['utterances']:.0f} to {whole['utterances']:.0f} training utterances changed the "
        f"score by {gain}, {verdict}."
    ]


def tables(results: ProbingTables) -> list[Sheet]:
    """The paper's Table 6 first: the best layer, the last one and a weighted sum, on each downstream label."""
    studies = _studies(results)
    return [_best_last_weighted(results), *(_ranking(results, *study) for study in studies)] if studies else []


def _best_last_weighted(results: ProbingTables) -> Sheet:
    records, body = [], []
    for corpus, target, study in _studies(results):
        for model, rows in study[study["kind"].isin(["layer", WEIGHTED])].groupby("model", sort=False):
            single, is_saved = rows[rows["kind"] == "layer"], rows["saved"].any()
            contenders = {
                "best": single.nsmallest(1, "rank"),
                "last": single.tail(1),
                "weighted": rows[rows["kind"] == WEIGHTED],
                "procedure": study[study["kind"].isin([BEST, PROCEDURE])].tail(int(is_saved)),
            }
            record = {"corpus": corpus, "model": model, "label": target, "metric": rows["metric"].iloc[0]}
            record |= {
                "best layer": contenders["best"]["layer"].item(),
                "saved": ";".join(rows.loc[rows["saved"], "layer"]),
            }
            cells = [Cell(METRIC_NAMES.get(text) or results.name_of(text)) for text in record.values()]
            for name, row in contenders.items():
                scores = row[["score", "score_low", "score_high"]].max().tolist()
                record |= dict(zip((name, f"{name}_low", f"{name}_high"), scores, strict=True))
                cells.append(Cell(bounded(*scores, decimals=3), name != "last" and bool(row["saved"].any())))
            records.append(record)
            body.append(cells)
    caption = (
        "Held-out score with its 95% interval for the best layer on validation data, the last layer and a learned "
        "weighted sum. Bold: the saved predictor. Procedure: each fold makes that choice afresh, which is the unbiased score."
    )
    header = ["corpus", "model", "label", "metric", "best layer", "saved", "best", "last", "weighted", "procedure"]
    return Sheet("best_last_weighted", caption, header, body, pd.DataFrame(records), labels=6)


def _ranking(results: ProbingTables, corpus: str, target: str, study: pd.DataFrame) -> Sheet:
    rows, has_costs = (
        study[study["kind"].isin(["layer", WEIGHTED])],
        "gflops" in study and study["gflops"].notna().any(),
    )
    body = []
    for row in rows.to_dict("records"):
        cells = [results.name_of(row["model"]), row["layer"], "yes" if row["tied_with_best"] else ""]
        cells.append(bounded(row["score"], row["score_low"], row["score_high"], decimals=3))
        if has_costs:
            cells += [
                f"{row['wins']:.0%}",
                *(number(row[c] * scale, places) for c, (_, scale, places) in _COSTS.items()),
            ]
        body.append([Cell(text, bool(row["saved"])) for text in cells])
    header = ["model", "layer", "tied", METRIC_NAMES[rows["metric"].iloc[0]]]
    header += ["wins", *(name for name, _, _ in _COSTS.values())] if has_costs else []
    caption = (
        f"Each layer's held-out score for {results.name_of(target)} in {results.name_of(corpus)}, with its "
        "95% interval. Bold: the "
        "saved predictor."
    )
    return Sheet(f"layers_{target}", caption, header, body, rows, labels=3)


def pictures(results: ProbingTables) -> dict[str, Picture]:
    found: dict[str, Picture] = {"selection": by_layer(results)}
    if "gflops" in results.layers and results.layers["gflops"].notna().any():
        found["cost"] = _by_cost(results)
    if not results.learning_curve.empty:
        found["learning_curve"] = _learning_curve(results)
    return found


def by_layer(results: ProbingTables) -> Plot:
    panels, single = [], results.layers[results.layers["kind"] == "layer"]
    models = list(single["model"].unique())
    for corpus, target, rows in _studies(results):
        lines, levels = [], []
        for model, own in rows[rows["kind"].isin(["layer", WEIGHTED])].groupby("model", sort=False):
            name, style, is_sum = results.name_of(model), models.index(model), own["kind"] == WEIGHTED
            lines.append(Line.of(name, model, style, own[~is_sum], "score", "".join(own.loc[own["saved"], "layer"])))
            levels += [Level(f"{name}, weighted sum", score, style) for score in own.loc[is_sum, "score"]]
        for layer, score in rows.loc[rows["kind"] == "baseline", ["layer", "score"]].dropna().to_numpy():
            levels.append(Level(f"{layer.removeprefix(BASELINE)} baseline".replace("mean baseline", "guessing"), score))
        panels.append(Panel(f"{results.name_of(target)} in {results.name_of(corpus)}", _measure(rows), lines, levels))
    return Plot(panels, results.depth_axis(single), ring="saved")


def _by_cost(results: ProbingTables) -> Plot:
    """The same lines, with each layer at its operations rather than its depth."""
    places, panels = {}, []
    for study, (panel, (_, _, rows)) in enumerate(zip(by_layer(results).panels, _studies(results), strict=True)):
        costed = rows[rows["kind"] == "layer"].dropna(subset="gflops")
        # Each study has a clip of its own length, and so its own costs.
        for model, own in costed.groupby("model"):
            places[f"{study} {model}"] = dict(zip(own["layer"], own["gflops"], strict=True))
        lines = [line._replace(model=f"{study} {line.model}") for line in panel.lines]
        panels.append(panel._replace(lines=[line for line in lines if line.model in places]))
    seconds = results.layers["clip_seconds"].dropna().unique()
    title = "GFLOP up to the layer" + (f", for a clip of {seconds[0]:g} s" if len(seconds) == 1 else "")
    return Plot(panels, DepthAxis(places, quantity=title), ring="saved")


def _learning_curve(results: ProbingTables) -> Plot:
    panels, places = [], {}
    for place, ((corpus, target, _), rows) in enumerate(
        results.learning_curve.groupby(["corpus", "target", "study"], sort=False)
    ):
        points = rows.assign(layer=rows["utterances"].map("{:.0f} utterances".format))
        places[str(place)] = dict(zip(points["layer"], rows["utterances"], strict=True))
        label = f"{results.name_of(rows['model'].iloc[0])} {rows['layer'].iloc[0]}"
        panels.append(
            Panel(
                f"{results.name_of(target)} in {results.name_of(corpus)}, {label}",
                _measure(rows),
                [Line.of("held-out score", str(place), 0, points, "score")],
            )
        )
    return Plot(panels, DepthAxis(places, quantity="training utterances"))


def _measure(rows: pd.DataFrame) -> str:
    return f"held-out {METRIC_NAMES[rows['metric'].iloc[0]]}"


def sections(results: ProbingTables, shown: Mapping[str, Picture]) -> list[Section]:
    explained = terms("layers", "weighted sum") | {"saved": "the layer of the saved predictor has the large dot."}
    found = [Section("Score by layer", charts=charts_named(shown, "selection"), terms=explained)]
    of_costs = terms("wins", "GFLOP", "ms") if "cost" in shown else {}
    found.append(Section("Score and cost", [], tables(results)[1:], charts_named(shown, "cost"), of_costs, folded=True))
    if "learning_curve" in shown:
        found.append(
            Section(
                "Would more labels help?", charts=charts_named(shown, "learning_curve"), terms=terms("learning curve")
            )
        )
    return found
