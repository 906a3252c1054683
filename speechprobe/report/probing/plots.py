"""What each figure of a probing study shows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from speechprobe.errors import InputError
from speechprobe.probing.names import BASELINE, STANDARD_BASELINES
from speechprobe.report.base import Picture
from speechprobe.report.depth import DepthAxis
from speechprobe.report.plots import Level, Line, Map, Maps, Panel, Plot
from speechprobe.report.probing import selection
from speechprobe.report.probing.data import METRIC_NAMES, Curve, ProbingTables, metrics_in, with_metric

BASELINE_NAMES = {BASELINE + name: f"{name} baseline" for name in STANDARD_BASELINES} | {f"{BASELINE}mean": "guessing"}
STATISTICS = {
    "effective_rank": "effective rank",
    "intrinsic_dimension": "intrinsic dimension",
    "cca_mel": "PWCCA with mel bands",
    "cca_phone": "PWCCA with phones",
    "cca_word": "PWCCA with words",
}
_PANELS_A_FIGURE, _ROWS_A_MAP = 16, 60
_MOST_CURVES, _MOST_LOSSES = 64, 21  # targets of a family; more are drawn only in the heat maps
_LOWEST_R2 = -0.5


def all_pictures(results: ProbingTables) -> dict[str, Picture]:
    pictures: dict[str, Picture] = {}
    for name, targets in curve_pages(results):
        pictures[name] = curves(results, targets)
    if results.curves and results.scores["score"].notna().any():
        pictures["overview"] = family_means(results)
        if any(one.rows.loc[one.rows["score"].notna(), "layer"].map(_is_convolution).any() for one in results.curves):
            pictures["convolutions"] = family_means(results, only_convolutions=True)
    for one in results.curves:
        pictures |= {name: heat_map(results, one, targets) for name, targets in heat_map_pages(one)}
        if (shown := losses(results, one, _MOST_LOSSES)).panels:
            pictures[f"losses_{one.key}"] = shown
    pictures |= series(results)
    if not results.offsets.empty:
        pictures |= {f"offsets_{target}": offsets(results, target) for target in results.offsets["target"].unique()}
    if not results.layers.empty:
        pictures |= selection.pictures(results)
    if not results.similarity.empty:
        pictures |= {f"similarity_{metric}": similarity(results, metric) for metric in ("cka", "pwcca")}
    if not results.layer_statistics.empty:
        pictures["layer_statistics"] = layer_statistics(results)
    return pictures


def curve_pages(results: ProbingTables) -> Iterator[tuple[str, list[str]]]:
    """Each figure of curves, with its targets."""
    for family in results.families:
        targets = list(results.table.loc[results.table["family"] == family, "target"].unique())
        if len(targets) <= _MOST_CURVES:
            yield from _pages(f"curves_{family}", targets, _PANELS_A_FIGURE)


def heat_map_pages(curve: Curve) -> Iterator[tuple[str, list[str]]]:
    return _pages(f"heat_map_{curve.key}", list(curve.best.index), _ROWS_A_MAP)


def curves(results: ProbingTables, targets: Sequence[str], metric: str = "score") -> Plot:
    table, panels = _scores(results), []
    by_target = dict(list(table[table["target"].isin(targets)].groupby("target", sort=False)))
    for target in targets:
        rows, name = by_target[target], METRIC_NAMES[by_target[target]["metric"].iloc[0]]
        column = "mse" if metric == "mse" and name == "R²" else "score"
        lines = [
            Line.of(one.label, one.model, number, own, column, one.best.at[target, "layer"])
            for number, one, own in _by_curve(results, rows)
        ]
        measure, including = ("held-out loss", (0,)) if column == "mse" else (f"held-out {name}", (0, 1))
        reason = next(one.best.at[target, "reason"] for one in results.curves if target in one.best.index)
        panels.append(Panel(results.name_of(target), measure, lines, _levels(results, rows, column), including, reason))
    return Plot(panels, depth_axis(results), floor=_LOWEST_R2)


def family_means(results: ProbingTables, only_convolutions: bool = False) -> Plot:
    """A panel for each family's numbers, and one for its classes."""
    table = _scores(results).dropna(subset="score")
    # R² below 0 counts as 0, or one unreadable target would drown its family.
    table = table.assign(mean=table["score"].clip(lower=0), is_class=table["metric"] != "r2")
    if only_convolutions:
        table = table[table["layer"].map(_is_convolution) | table["model"].isin(BASELINE_NAMES)]
    panels, is_model = [], ~table["model"].str.startswith(BASELINE)
    if not is_model.any():
        raise InputError("These results hold no scores on such layers.")
    for (family, is_class), rows in table.groupby(["family", "is_class"], sort=False):
        means = rows.groupby(["corpus", "model", "layer"], sort=False, as_index=False)["mean"].mean()
        lines = [Line.of(one.label, one.model, number, own, "mean") for number, one, own in _by_curve(results, means)]
        count = rows["target"].nunique()
        title = (
            results.name_of(rows["target"].iloc[0])
            if count == 1
            else f"{family} ({count} {'classes' if is_class else 'numbers'})"
        )
        measure = ("mean " if count > 1 else "held-out ") + (metrics_in(rows) if is_class else "max(R², 0)")
        panels.append(Panel(title, measure, lines, _levels(results, means, "mean"), (0, table["mean"].max())))
    if only_convolutions:
        by_model = table[is_model].groupby("model", sort=False)["layer"]
        return Plot(panels, DepthAxis.of({model: list(layers.unique()) for model, layers in by_model}))
    return Plot(panels, depth_axis(results))


def losses(results: ProbingTables, curve: Curve, most: int | None = None) -> Plot:
    """A panel for each family of numbers, unless it has over ``most`` targets."""
    panels = []
    for family, rows in curve.rows.dropna(subset="mse").groupby("family", sort=False):
        by_target = list(rows.groupby("target", sort=False))
        if most is None or len(by_target) <= most:
            lines = [Line.of(results.name_of(t), curve.model, n, own, "mse") for n, (t, own) in enumerate(by_target)]
            panels.append(Panel(f"{family}: {results.place_of(curve)}", "held-out loss", lines, including=(0,)))
    return Plot(panels, results.depth_axis(curve.rows), own_legends=True)


def heat_map(results: ProbingTables, curve: Curve, targets: Sequence[str]) -> Maps:
    rows, best = curve.rows[curve.rows["target"].isin(targets)], curve.best.loc[list(targets)]
    is_mixed, key = rows["metric"].nunique() > 1, results.depth_axis(rows).key
    found = Map.of(results.place_of(curve), f"layer ({key})" if key else "layer", "", rows, "layer", "target", "score")
    names = {t: with_metric(results.name_of(t), best.at[t, "metric"] if is_mixed else "r2") for t in found.rows}
    shown = found._replace(
        rows=list(names.values()),
        marks={names[target]: layer for target, layer in best["layer"].items()},
        remarks={names[target]: flag for target, flag in best.loc[best["score"].isna(), "flag"].items()},
    )
    return Maps([shown], f"held-out {metrics_in(rows)}; dot: the chosen layer", (0, 1), listing=True)


def series(results: ProbingTables) -> dict[str, Maps]:
    """For each target, or for each family's mean if there are many, the score by training step and layer."""
    by_name: dict[str, list[Map]] = defaultdict(list)
    measures = {}
    for run, steps in results.series.items():
        rows = pd.concat(curve.rows.assign(step=step) for step, curve in steps.items())
        is_few = rows["target"].nunique() <= _PANELS_A_FIGURE
        for name, own in rows.groupby("target" if is_few else "family", sort=False):
            own = own if is_few else own.assign(score=own["score"].clip(lower=0))
            means = own.groupby(["step", "layer"], sort=False, as_index=False)["score"].mean()
            by_name[name].append(
                Map.of(f"{results.name_of(name)}: {run}", "layer", "training step", means, "layer", "step", "score")
            )
            measures[name] = f"{'held-out' if is_few else 'mean'} {metrics_in(own)}"
    return {f"series_{name}": Maps(maps, measures[name]) for name, maps in by_name.items()}


def offsets(results: ProbingTables, target: str) -> Maps:
    """The baselines are each map's lowest rows."""
    table, maps = results.offsets[results.offsets["target"] == target], []
    is_baseline = table["model"].str.startswith(BASELINE)
    for (corpus, model), rows in table[~is_baseline].groupby(["corpus", "model"], sort=False):
        rows = pd.concat([table[is_baseline & (table["corpus"] == corpus)], rows])
        rows = rows.assign(layer=rows["layer"].replace({"phone at that time": "true phone", "mfcc": "MFCC"}))
        title = f"{results.name_of(target)}, {results.name_of(model)}"
        maps.append(Map.of(title, "ms from the phone's onset", "layer", rows, "offset_ms", "layer", "score"))
    return Maps(maps, f"held-out {metrics_in(table)}")


def similarity(results: ProbingTables, metric: str) -> Maps:
    if results.similarity.empty:
        raise InputError("These results hold no similarities; `compare` gives them.")
    maps = [
        Map.of(corpus, results.name_of(second), results.name_of(first), rows, "layer_b", "layer_a", metric)
        for (corpus, first, second), rows in results.similarity.groupby(["corpus", "model_a", "model_b"], sort=False)
    ]
    return Maps(maps, {"cka": "linear CKA", "pwcca": "PWCCA"}[metric], (0, 1))


def layer_statistics(results: ProbingTables) -> Plot:
    table = results.layer_statistics
    groups, panels = list(table.groupby(["corpus", "model"], sort=False)), []
    for column, name in STATISTICS.items():
        lines = [
            Line.of(
                results.name_of(model) + (f", {results.name_of(corpus)}" if table["corpus"].nunique() > 1 else ""),
                model,
                n,
                rows,
                column,
            )
            for n, ((corpus, model), rows) in enumerate(groups)
        ]
        is_cca = column.startswith("cca")
        panels.append(Panel(name, "PWCCA" if is_cca else "dimensions", lines, including=(0, 1) if is_cca else (0,)))
    return Plot([panel for panel in panels if not panel.is_empty] or panels[:1], results.depth_axis(table))


def depth_axis(results: ProbingTables) -> DepthAxis:
    return DepthAxis.of({one.model: list(one.rows["layer"].unique()) for one in results.curves}, results.stacks)


def _scores(results: ProbingTables) -> pd.DataFrame:
    if not results.curves:
        raise InputError("These results hold no probe scores; `run` gives them.")
    return results.scores


def _pages(name: str, targets: list[str], most: int) -> Iterator[tuple[str, list[str]]]:
    """Parts of nearly equal size. The first has the plain name."""
    size = -(-len(targets) // -(-len(targets) // most))
    for number, start in enumerate(range(0, len(targets), size), 1):
        yield name if number == 1 else f"{name}_{number}", targets[start : start + size]


def _by_curve(results: ProbingTables, rows: pd.DataFrame) -> Iterator[tuple[int, Curve, pd.DataFrame]]:
    for number, one in enumerate(results.curves):
        if len(own := rows[(rows["corpus"] == one.corpus) & (rows["model"] == one.model)]):
            yield number, one, own


def _levels(results: ProbingTables, rows: pd.DataFrame, column: str) -> list[Level]:
    """In grey; or, with several corpora, the two that matter most in their corpus's colour."""
    corpora = [one.corpus for one in results.curves]
    baselines = rows.loc[rows["model"].isin(BASELINE_NAMES), ["corpus", "model", column]].dropna().to_numpy()
    if len(set(corpora)) == 1:
        return [Level(BASELINE_NAMES[model], value) for _, model, value in baselines]
    return [
        Level(f"{BASELINE_NAMES[model]}, {results.name_of(corpus)}", value, corpora.index(corpus))
        for corpus, model, value in baselines
        if model.endswith(("duration", "log-mel")) and corpus in corpora
    ]


def _is_convolution(layer: str) -> bool:
    return layer.startswith("conv") or layer == "projection"
