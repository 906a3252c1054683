"""Figures of saved results. Each function gives a Matplotlib figure, one or two columns wide, to restyle or save."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from speechprobe.errors import InputError
from speechprobe.probing.names import BASELINE
from speechprobe.report.probing.data import METRIC_NAMES, Curve, ProbingTables, layer_order, with_metric, with_scores
from speechprobe.report.style import (
    INCHES,
    Width,
    label_layers,
    legend_below,
    line_style,
    panels,
    short_layer,
    styled,
    title,
)

__all__ = ["convolutions", "curves", "heat_map", "losses", "overview", "selection", "similarity"]

BASELINE_DASHES = {"duration": (0, (4, 1.5)), "log-mel": (0, (1, 1)), "random": (0, (4, 1, 1, 1)), "mean": "-"}
LOWEST_SHOWN = -0.3


@styled
def curves(
    results: ProbingTables,
    targets: str | Sequence[str] | None = None,
    *,
    width: Width = "two",
    metric: Literal["score", "mse"] = "score",
) -> Figure:
    """A panel for each target: every model's score by layer, with its interval and the baselines.

    Parameters
    ----------
    results : Results
        From `run` or `load_results`.
    targets : str or list, optional
        Targets or families. By default all.
    width : {"one", "two"}
        Columns of a two-column paper: 3.3 or 6.9 inches.
    metric : {"score", "mse"}
        What the vertical axis shows for numbers.

    Returns
    -------
    Figure
        To restyle or save.

    Examples
    --------
    >>> results = speechprobe.run("ratings.csv", "wav2vec2", targets="mean_pitch,mos", layers="conv2..conv4")
    >>> speechprobe.figures.curves(results, "mean_pitch", width="one").savefig("pitch.pdf")
    """
    results = results.only(targets=targets)
    all_curves, order = _curves_and_order(results)
    names = list(results.table["target"].unique())
    columns = min(len(names), 2 if width == "one" else 3 if len(names) in (3, 5, 6, 9) else 4)
    figure, grid = panels(len(names), columns, width, 1.15 if len(names) > 2 else 1.6, 0.3)
    handles: dict[str, Any] = {}
    table = with_scores(results.table)
    for axes, target in zip(grid, names, strict=True):
        rows = table[table["target"] == target]
        is_class = rows["accuracy"].notna().any()
        column = "score" if is_class else metric
        for number, one in enumerate(all_curves):
            scores = rows[(rows["corpus"] == one.corpus) & (rows["model"] == one.model)]
            if len(scores):
                handles[one.label] = _draw_curve(axes, scores, order, column, number)
                if len(chosen := scores[scores["layer"] == one.best.at[target, "layer"]]):
                    ring: dict[str, Any] = {
                        "marker": "o",
                        "markersize": 5.5,
                        "markerfacecolor": "none",
                        "markeredgewidth": 0.7,
                        "linestyle": "",
                    }
                    (handles["chosen on validation"],) = axes.plot(
                        order.index(chosen["layer"].item()), chosen[column], color="black", **ring
                    )
        handles |= _baselines(axes, rows, all_curves, column)
        if rows[column].isna().all():
            axes.text(0.5, 0.5, rows["flag"].iloc[0], transform=axes.transAxes, ha="center", color="0.4")
        axes.set_title(with_metric(target, rows["metric"].iloc[0]))
        if column == "score":
            axes.set(ylim=(0 if is_class else LOWEST_SHOWN, 1.03), yticks=[0, 0.5, 1])
        label_layers(axes, order, INCHES[width] / columns - 0.4)
    by_metric = METRIC_NAMES | ({"r2": "loss"} if metric == "mse" else {})
    shown = by_metric[table["metric"].iloc[0]] if table["metric"].nunique() == 1 else "score"
    for axes in grid[::columns]:
        axes.set_ylabel(f"held-out {shown}")
    for axes in grid[-columns:]:
        axes.set_xlabel(_layer_caption(order))
    legend_below(figure, {one.label: None for one in all_curves if one.label in handles} | handles)
    return figure


@styled
def overview(results: ProbingTables, *, width: Width = "two") -> Figure:
    """Models and corpora overlaid: a panel for each family, with the mean R² of its targets by layer.

    Parameters
    ----------
    results : Results
        From `run` or `load_results`.
    width : {"one", "two"}
        Columns of a two-column paper: 3.3 or 6.9 inches.

    Returns
    -------
    Figure
        To restyle or save.

    Examples
    --------
    >>> results = speechprobe.run("ratings.csv", "wav2vec2", targets="mean_pitch,mos", layers="conv2..conv4")
    >>> speechprobe.figures.overview(results).savefig("overview.pdf")
    """
    return _family_means(results, width, lambda layer: True)


@styled
def convolutions(results: ProbingTables, *, width: Width = "two") -> Figure:
    """`overview` for the convolutions and their projection alone.

    Parameters
    ----------
    results : Results
        From `run` or `load_results`.
    width : {"one", "two"}
        Columns of a two-column paper: 3.3 or 6.9 inches.

    Returns
    -------
    Figure
        To restyle or save.

    Examples
    --------
    >>> results = speechprobe.run("ratings.csv", "wav2vec2", targets="mean_pitch,mos", layers="conv2..conv4")
    >>> speechprobe.figures.convolutions(results).savefig("convolutions.pdf")
    """
    return _family_means(results, width, _is_convolution)


@styled
def losses(results: ProbingTables, model: str | None = None, *, width: Width = "two") -> Figure:
    """The probing paper's Figure 4, for one model: a panel for each family and a line for each target's loss.

    Parameters
    ----------
    results : Results
        From `run` or `load_results`.
    model : str, optional
        By default the first.
    width : {"one", "two"}
        Columns of a two-column paper: 3.3 or 6.9 inches.

    Returns
    -------
    Figure
        To restyle or save.

    Examples
    --------
    >>> results = speechprobe.run("ratings.csv", "wav2vec2", targets="mean_pitch,mos", layers="conv2..conv4")
    >>> speechprobe.figures.losses(results, "wav2vec2").savefig("losses.pdf")
    """
    return _losses(_only_curve(results, model), width)


@styled
def heat_map(results: ProbingTables, model: str | None = None, *, width: Width = "two") -> Figure:
    """One model's score for each target and layer. A dot marks the layer chosen on validation data.

    Parameters
    ----------
    results : Results
        From `run` or `load_results`.
    model : str, optional
        By default the first.
    width : {"one", "two"}
        Columns of a two-column paper: 3.3 or 6.9 inches.

    Returns
    -------
    Figure
        To restyle or save.

    Examples
    --------
    >>> results = speechprobe.run("ratings.csv", "wav2vec2", targets="mean_pitch,mos", layers="conv2..conv4")
    >>> speechprobe.figures.heat_map(results).savefig("heat-map.pdf")
    """
    return _heat_map(_only_curve(results, model), width)


@styled
def similarity(results: ProbingTables, metric: Literal["cka", "pwcca"] = "cka", *, width: Width = "two") -> Figure:
    """A map of how alike the layers are, for each pair of models.

    Parameters
    ----------
    results : Results
        From `compare`.
    metric : {"cka", "pwcca"}
        PWCCA is weighted by the layer on the vertical axis.
    width : {"one", "two"}
        Columns of a two-column paper: 3.3 or 6.9 inches.

    Returns
    -------
    Figure
        To restyle or save.

    Examples
    --------
    >>> results = speechprobe.compare("ratings.csv", "wav2vec2", layers="conv*")
    >>> speechprobe.figures.similarity(results, "cka").savefig("cka.pdf")
    """
    if results.similarity.empty:
        raise InputError("These results hold no similarities; `compare` gives them.")
    pairs = list(results.similarity.groupby(["corpus", "model_a", "model_b"], sort=False))
    columns = min(len(pairs), 1 if width == "one" else 3)
    side = min((INCHES[width] - 0.6) / columns, 4)
    figure, grid = panels(len(pairs), columns, width, side, 0.2)
    for axes, ((corpus, first, second), rows) in zip(grid, pairs, strict=True):
        values = _matrix(rows, "layer_a", "layer_b", metric)
        image = axes.pcolormesh(
            np.arange(values.shape[1]), np.arange(len(values)), values, vmin=0, vmax=1, cmap="viridis"
        )
        label_layers(axes, list(values.columns), side - 0.5)
        shown = range(len(values) - 1, -1, -int(np.ceil(len(values) * 0.11 / (side - 0.4))))
        axes.set_yticks(shown, [short_layer(values.index[position]) for position in shown])
        axes.set(xlabel=results.short_name(second), ylabel=results.short_name(first), title=corpus)
    figure.colorbar(
        image, ax=grid, label={"cka": "linear CKA", "pwcca": "PWCCA"}[metric], shrink=0.8, aspect=30, pad=0.02
    )
    return figure


@styled
def selection(results: ProbingTables, *, width: Width = "two") -> Figure:
    """For each label: the score by layer, beside the weighted sum's and the baselines'.

    Parameters
    ----------
    results : Results
        From `select_layer`.
    width : {"one", "two"}
        Columns of a two-column paper: 3.3 or 6.9 inches.

    Returns
    -------
    Figure
        To restyle or save.

    Examples
    --------
    >>> results = speechprobe.select_layer("ratings.csv", "wav2vec2", "register", layers="conv2,conv3")
    >>> speechprobe.figures.selection(results).savefig("selection.pdf")
    """
    if results.layers.empty:
        raise InputError("These results hold no layer ranking; `select` gives one.")
    groups = list(results.layers.groupby(["corpus", "model", "target"], sort=False))
    columns = min(len(groups), 1 if width == "one" else 3)
    figure, grid = panels(len(groups), columns, width, 1.8, 0.2)
    handles = {}
    for axes, ((corpus, model, target), rows) in zip(grid, groups, strict=True):
        single, weighted = rows[rows["kind"] == "layer"], rows[rows["kind"] == "weighted"].iloc[0]
        handles["single layer"] = _draw_curve(axes, single, list(single["layer"]), "score", 0)
        handles["weighted sum"] = axes.axhline(weighted["score"], color=line_style(1)["color"])
        axes.axhspan(
            weighted["score_low"], weighted["score_high"], color=line_style(1)["color"], alpha=0.1, linewidth=0
        )
        for baseline in rows[(rows["kind"] == "baseline") & rows["score"].notna()].itertuples():
            name = baseline.layer.removeprefix(BASELINE)
            handles[name] = axes.axhline(baseline.score, color="0.35", linewidth=0.7, linestyle=BASELINE_DASHES[name])
        label_layers(axes, list(single["layer"]), INCHES[width] / columns - 0.5)
        axes.set(
            title=f"{target}, {corpus}",
            xlabel=f"{results.short_name(model)} layer",
            ylabel=f"held-out {METRIC_NAMES[rows['metric'].iloc[0]]}",
        )
    legend_below(figure, handles)
    return figure


def all_figures(results: ProbingTables) -> Iterator[tuple[str, Callable[..., Figure]]]:
    """Each figure's name and a function of ``width`` that draws it."""
    for family in results.families:
        yield (
            f"curves_{family}",
            partial(curves, results, list(results.table.loc[results.table["family"] == family, "target"].unique())),
        )
    all_curves = list(results.curves())
    if any(one.rows["r2"].notna().any() for one in all_curves):
        yield "overview", partial(overview, results)
    if any(one.rows.loc[one.rows["r2"].notna(), "layer"].map(_is_convolution).sum() for one in all_curves):
        yield "convolutions", partial(convolutions, results)
    for one in all_curves:
        yield f"heat_map_{one.label}", partial(_styled_for, _heat_map, one)
        if one.rows["mse"].notna().any():
            yield f"losses_{one.label}", partial(_styled_for, _losses, one)
    if not results.layers.empty:
        yield "selection", partial(selection, results)
    for metric in ("cka", "pwcca") if not results.similarity.empty else ():
        yield f"similarity_{metric}", partial(similarity, results, metric)


@styled
def _styled_for(draw: Callable[[Curve, Width], Figure], curve: Curve, *, width: Width) -> Figure:
    return draw(curve, width)


def _curves_and_order(results: ProbingTables) -> tuple[list[Curve], list[str]]:
    if not (all_curves := list(results.curves())):
        raise InputError("These results hold no probe scores; `run` gives them.")
    return all_curves, layer_order([list(one.rows["layer"].unique()) for one in all_curves])


def _only_curve(results: ProbingTables, model: str | None) -> Curve:
    return _curves_and_order(results.only(models=None if model is None else [model]))[0][0]


def _draw_curve(axes: Axes, rows: pd.DataFrame, order: Sequence[str], column: str, number: int) -> Any:
    positions, style = [order.index(layer) for layer in rows["layer"]], line_style(number)
    if f"{column}_low" in rows:
        axes.fill_between(
            positions, rows[f"{column}_low"], rows[f"{column}_high"], color=style["color"], alpha=0.15, linewidth=0
        )
    return axes.plot(positions, rows[column], **style)[0]


def _baselines(axes: Axes, rows: pd.DataFrame, all_curves: Sequence[Curve], column: str) -> dict[str, Any]:
    """In grey; or, with several corpora, the duration and log-mel ones in their corpus's colour."""
    corpora = [one.corpus for one in all_curves]
    handles = {}
    for row in rows[rows["model"].str.startswith(BASELINE) & rows[column].notna()].to_dict("records"):
        name, alone = row["model"].removeprefix(BASELINE), len(set(corpora)) == 1
        if name in (BASELINE_DASHES if alone else ("duration", "log-mel")):
            colour = (
                ("0.75" if name == "mean" else "0.3") if alone else line_style(corpora.index(row["corpus"]))["color"]
            )
            handles[f"{name} baseline"] = axes.axhline(
                row[column], color=colour, linewidth=0.6, linestyle=BASELINE_DASHES[name], zorder=1
            )
    return handles


def _is_convolution(layer: str) -> bool:
    return layer.startswith("conv") or layer == "projection"


def _layer_caption(order: Sequence[str]) -> str:
    return "layer (c: conv, p: projection)" if "conv1" in order and "projection" in order else "layer"


def _family_means(results: ProbingTables, width: Width, shown: Callable[[str], bool]) -> Figure:
    all_curves, order = _curves_and_order(results)
    order = list(filter(shown, order))
    table = results.table[results.table["r2"].notna()]
    table = table.assign(r2=table["r2"].clip(lower=0))  # or one unreadable target would drown its family
    means = table.groupby(["family", "corpus", "model", "layer"], sort=False, as_index=False)["r2"].mean()
    families = list(means["family"].unique())
    if not order or not families:
        raise InputError("These results hold no numeric targets on such layers.")
    columns = min(len(families), 2 if width == "one" else 4)
    figure, grid = panels(len(families), columns, width, 1.5, 0.2)
    handles = {}
    for axes, family in zip(grid, families, strict=True):
        rows = means[means["family"] == family]
        for number, one in enumerate(all_curves):
            if len(
                scores := rows[
                    (rows["corpus"] == one.corpus) & (rows["model"] == one.model) & rows["layer"].isin(order)
                ]
            ):
                handles[one.label] = _draw_curve(axes, scores, order, "r2", number)
        handles |= _baselines(axes, rows, all_curves, "r2")
        axes.set(title=family, ylim=(-0.02, means["r2"].max() + 0.05))
        label_layers(axes, order, INCHES[width] / columns - 0.4)
    for axes in grid[::columns]:
        axes.set_ylabel("mean of max(R², 0)")
    for axes in grid[-columns:]:
        axes.set_xlabel(_layer_caption(order))
    legend_below(figure, handles)
    return figure


def _losses(curve: Curve, width: Width) -> Figure:
    order = list(curve.rows["layer"].unique())
    families = list(curve.rows[curve.rows["mse"].notna()].groupby("family", sort=False))
    columns = min(len(families), 1 if width == "one" else 2)
    figure, grid = panels(len(families), columns, width, 2.45, 0.2)
    for axes, (family, rows) in zip(grid, families, strict=True):
        lines = {
            t: _draw_curve(axes, scores, order, "mse", n)
            for n, (t, scores) in enumerate(rows.groupby("target", sort=False))
        }
        axes.set(
            title=family,
            ylabel="held-out loss",
            xlabel=_layer_caption(order),
            ylim=(0, min(rows["mse"].max() * 1.05, rows["mse"].median() * 5)),
        )
        label_layers(axes, order, INCHES[width] / columns - 0.6)
        axes.legend(
            lines.values(),
            lines.keys(),
            loc="upper center",
            bbox_to_anchor=(0.46, -0.24),
            ncols=2,
            labelspacing=0.2,
            fontsize=6,
        )
    title(figure, f"{curve.model} on {curve.corpus}")
    return figure


def _heat_map(curve: Curve, width: Width) -> Figure:
    values = _matrix(with_scores(curve.rows), "target", "layer", "score")
    figure, (axes,) = panels(1, 1, width, 0.115 * len(values), 1.2)
    mesh = axes.pcolormesh(np.arange(values.shape[1]), np.arange(len(values)), values, vmin=0, vmax=1, cmap="viridis")
    chosen = curve.best.loc[values.index, "layer"]
    marks = [(values.columns.get_loc(layer), row) for row, layer in enumerate(chosen) if layer]
    axes.scatter([x for x, _ in marks], [y for _, y in marks], s=9, color="white", edgecolors="black", linewidths=0.5)
    for row in np.flatnonzero(values.isna().all(axis=1)).tolist():
        axes.text(0, row, curve.best.at[values.index[row], "flag"], va="center", color="0.4", fontsize=6)
    metrics = curve.best["metric"]
    axes.set_yticks(range(len(values)), [with_metric(name, metrics[name]) for name in values.index])
    axes.set(ylim=(len(values) - 0.5, -0.5), xlabel=_layer_caption(list(values.columns)))
    label_layers(axes, list(values.columns), INCHES[width] - 1.5)
    figure.colorbar(
        mesh, location="bottom", label="R² or accuracy; dot: chosen layer", aspect=40, pad=0.01, extend="min"
    )
    title(figure, f"{curve.model} on {curve.corpus}")
    return figure


def _matrix(rows: pd.DataFrame, index: str, columns: str, values: str) -> pd.DataFrame:
    return rows.pivot(index=index, columns=columns, values=values).loc[rows[index].unique(), rows[columns].unique()]
