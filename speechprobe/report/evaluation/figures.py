"""An evaluation's figures. A system keeps its colour in all of them, and natural speech is grey and dashed."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from speechprobe.quality.metrics.catalogue import metric_named
from speechprobe.quality.metrics.definition import Column
from speechprobe.quality.systems.tables import LENGTHS, merits
from speechprobe.report.evaluation.tables import heading
from speechprobe.report.plots import Width
from speechprobe.report.style import INCHES, PaperFigure, legend_below, line_style, panels, styled

_NATURAL: dict[str, Any] = {"color": "0.45", "marker": "x", "linestyle": "--"}
_POSITIONS = 10


def shares(run: Mapping[str, Any], table: pd.DataFrame) -> pd.DataFrame:
    """(metrics, systems), from 0 for the worst to 100 for the best. Only metrics with a direction, each by its first column."""
    means, rows, seen = table.set_index("system"), {}, set()
    for name, better in run["columns"].items():
        merit, metric = merits(means[name], Column(name, better), run["natural"]), metric_named(name)
        owner = metric.name if metric else name
        if better != "natural" and merit.max() > merit.min() and owner not in seen:
            rows[name] = 100 * (merit - merit.min()) / (merit.max() - merit.min())
            seen.add(owner)
    return pd.DataFrame(rows).T


def drift_curves(chunks: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """For each metric, (tenths of the clip, systems) means, in which each clip counts once."""
    if chunks.empty:
        return
    for metric, rows in chunks.groupby("metric", sort=False):
        tenths = rows.assign(position=(rows["position"] * _POSITIONS // 1 + 0.5) / _POSITIONS)
        by_clip = tenths.groupby(["system", "id", "position"], sort=False)["value"].mean().reset_index()
        yield metric, by_clip.pivot_table("value", "position", "system", sort=False).sort_index()


@styled
def systems(run: Mapping[str, Any], table: pd.DataFrame, *, width: Width = "two") -> Figure:
    """Each metric's means and intervals."""
    figure, grid = panels(len(run["columns"]), 2 if width == "one" else 4, width, 1.2, 0.1)
    styles, handles = _styles(run, table["system"]), {}
    for axes, metric in zip(grid, run["columns"], strict=True):
        for position, row in enumerate(table.to_dict("records")):
            style: Any = styles[row["system"]] | {"markersize": 3.5}
            axes.vlines(position, row.get(f"{metric}_low", np.nan), row.get(f"{metric}_high", np.nan), style["color"])
            (handles[row["system"]],) = axes.plot(position, row[metric], **style)
            if row["natural"]:
                axes.axhline(row[metric], color=style["color"], linestyle="--", linewidth=0.5)
        axes.set(title=heading(run, metric), xticks=[], xlim=(-0.6, len(table) - 0.4))
    _legend(run, figure, handles)
    return figure


@styled
def radar(run: Mapping[str, Any], table: pd.DataFrame, winners: pd.DataFrame, *, width: Width = "two") -> Figure:
    """Figure 1 of Ozkose et al., from `shares`. The legend counts each system's wins among these metrics."""
    figure = PaperFigure((INCHES[width], min(INCHES[width], 3.8)), layout="constrained")
    axes: Any = figure.add_subplot(projection="polar", theta_offset=np.pi / 2, theta_direction=-1)
    angles, wins = (
        np.linspace(0, 2 * np.pi, len(table) + 1),
        winners[winners["metric"].isin(table.index)]["system"].value_counts(),
    )
    handles = {}
    for name, style in _styles(run, table.columns).items():
        shown = run["names"].get(name, name)
        label = shown if style is _NATURAL else f"{shown} (wins: {wins.get(name, 0)})"
        (handles[label],) = axes.plot(angles, [*table[name], table[name].iloc[0]], **style)
    axes.set_xticks(angles[:-1], table.index)
    for angle, label in zip(angles, axes.get_xticklabels(), strict=False):
        label.set_horizontalalignment("center" if abs(np.sin(angle)) < 0.1 else "left" if angle < np.pi else "right")
    axes.set(ylim=(-25, 105), yticks=[0, 50, 100], yticklabels=["worst", "", "best"], rlabel_position=180 / len(table))
    axes.grid(linewidth=0.4)
    axes.spines["polar"].set_visible(False)
    _legend(run, figure, handles)
    return figure


@styled
def lengths(run: Mapping[str, Any], table: pd.DataFrame, groups: pd.DataFrame, *, width: Width = "two") -> Figure:
    metrics, order = groups["metric"].unique(), [name for name in LENGTHS if name in set(groups["length"])]
    figure, grid = panels(len(metrics), 2 if width == "one" else 4, width, 1.3, 0.25)
    handles = {}
    for axes, metric in zip(grid, metrics, strict=True):
        for number, (name, style) in enumerate(_styles(run, table["system"]).items()):
            rows = groups[(groups["metric"] == metric) & (groups["system"] == name)].set_index("length").reindex(order)
            across = np.arange(len(order)) + 0.3 * ((number + 0.5) / len(table) - 0.5)
            axes.vlines(across, rows["low"], rows["high"], style["color"], linewidth=0.5)
            (handles[name],) = axes.plot(across, rows["mean"], **style)
        shown = groups[groups["metric"] == metric]
        # The interval of a handful of clips would flatten all the curves, so it may run off the panel.
        extent = pd.concat([shown["mean"], shown.loc[shown["n"] > 3, ["low", "high"]].stack()])
        if (margin := (extent.max() - extent.min()) / 10) > 0:
            axes.set_ylim(extent.min() - margin, extent.max() + margin)
        axes.set_xticks(range(len(order)), order)
        axes.set(title=heading(run, metric), xlabel="characters")
    _legend(run, figure, handles)
    return figure


@styled
def drift(run: Mapping[str, Any], table: pd.DataFrame, chunks: pd.DataFrame, *, width: Width = "two") -> Figure:
    figure, grid = _curve_panels(run, table, dict(drift_curves(chunks)), width)
    for axes in grid:
        axes.set(xlabel="position in the clip", ylabel="mean over chunks of 2 s", xlim=(0, 1))
    return figure


def _curve_panels(
    run: Mapping[str, Any], table: pd.DataFrame, curves: Mapping[str, pd.DataFrame], width: Width
) -> tuple[Figure, list[Any]]:
    figure, grid = panels(len(curves), 1 if width == "one" else 2, width, 2, 0.1)
    styles, handles = _styles(run, table["system"]), dict[str, Any]()
    for axes, (title, by_system) in zip(grid, curves.items(), strict=True):
        handles |= {name: axes.plot(by_system[name].dropna(), **styles[name])[0] for name in by_system}
        axes.set_title(title)
    _legend(run, figure, handles)
    return figure, grid


def _styles(run: Mapping[str, Any], names: Any) -> dict[str, dict[str, Any]]:
    return {name: _NATURAL if name == run["natural"] else line_style(number) for number, name in enumerate(names)}


def _legend(run: Mapping[str, Any], figure: Figure, handles: Mapping[str, Any]) -> None:
    legend_below(figure, {run["names"].get(name, name): handle for name, handle in handles.items()})
