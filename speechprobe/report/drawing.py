"""Plots and heat maps as figures for a paper."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from speechprobe.report.depth import DepthAxis, short_layer
from speechprobe.report.plots import Line, Map, Maps, Panel, Plot, Width, level_order
from speechprobe.report.style import INCHES, label_layers, legend_below, line_style, panels, styled, wrapped

_DASHES = ((0, (4, 1.5)), (0, (1, 1)), (0, (4, 1, 1, 1)), "-", (0, (7, 2)), (0, (2, 2)))
_RING: dict[str, Any] = {"marker": "o", "markersize": 5.5, "markerfacecolor": "none", "markeredgewidth": 0.7}
_MOST_BANDS = 3  # with more lines than this, bands would hide the lines, and are drawn fainter


@styled
def draw(shown: Plot | Maps, width: Width = "two") -> Figure:
    return _draw_plot(shown, width) if isinstance(shown, Plot) else _draw_maps(shown, width)


def _draw_plot(plot: Plot, width: Width) -> Figure:
    count = len(plot.panels)
    most_columns = (1 if count < 3 else 2) if width == "one" else 3 if count in (3, 5, 6, 9) else 4
    columns = min(count, (1 if width == "one" else 2) if plot.own_legends else most_columns)
    height = 1.3 if columns > 1 and count > 2 else 2.7 if count == 1 and width == "two" else 1.9
    if plot.own_legends:
        height = 1.8 + 0.06 * max(len(panel.lines) for panel in plot.panels)
    figure, grid = panels(count, columns, width, height, 0.15)
    inches, one_measure = INCHES[width] / columns - 0.45, len({panel.measure for panel in plot.panels}) == 1
    levels = level_order(plot.panels)
    handles: dict[str, Any] = {line.label: None for panel in plot.panels for line in panel.lines}
    for number, (axes, panel) in enumerate(zip(grid, plot.panels, strict=True)):
        handles |= (own := _draw_panel(axes, panel, plot, levels, inches))
        if plot.own_legends:
            place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.46, -0.24), "labelspacing": 0.2}
            axes.legend(
                own.values(),
                [wrapped(label, inches / 2, 1) if " " in label else label for label in own],
                ncols=2,
                fontsize=6,
                **place,
            )
        axes.set_title(wrapped(panel.title, inches + 0.2))
        if not one_measure or number % columns == 0:
            axes.set_ylabel(wrapped(panel.measure, 1.15 if count > 2 and columns > 1 else 1.7))
        if number >= count - columns or plot.own_legends:
            axes.set_xlabel(wrapped(plot.axis.title, inches))
        _label_depth(axes, plot.axis, inches)
    if not plot.own_legends:
        legend_below(figure, {label: handle for label, handle in handles.items() if handle}, plot.axis.key)
    return figure


def _draw_panel(axes: Axes, panel: Panel, plot: Plot, levels: list[str], inches: float) -> dict[str, Any]:
    if panel.is_empty:
        reason = wrapped(panel.why_empty, inches, 5)
        axes.text(0.5, 0.5, reason, transform=axes.transAxes, ha="center", va="center", color="0.4", fontsize=6)
        axes.set_yticks([])
        return {}
    bottom, top = _limits(panel, plot.floor)
    handles: dict[str, Any] = {}
    for line in panel.lines:
        handles |= _draw_line(axes, line, plot, bottom, 0.15 if len(panel.lines) <= _MOST_BANDS else 0.07)
    for level in panel.levels:
        if level.value >= bottom:
            colour = "0.35" if level.style is None else line_style(level.style)["color"]
            dashes: Any = _DASHES[levels.index(level.label) % len(_DASHES)]
            handles[level.label] = axes.axhline(level.value, color=colour, linewidth=0.6, linestyle=dashes, zorder=1)
    margin = 0.04 * (top - bottom) or 0.5
    axes.set_ylim(bottom - margin, top + margin)
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    return handles


def _limits(panel: Panel, floor: float | None) -> tuple[float, float]:
    """All values, and as much of their intervals as does not squeeze them."""
    values = np.array(
        [*panel.including, *(v for line in panel.lines for v in line.values), *(level.value for level in panel.levels)],
        float,
    )
    bounds = np.array([bound for line in panel.lines for bound in (*line.low, *line.high)], float)
    low, high = np.nanmin(values), np.nanmax(values)
    low = low if floor is None or high <= floor else max(low, floor)
    room = (high - low) / 4 if panel.including else np.inf
    return max(np.nanmin([low, *bounds]), low - room), min(np.nanmax([high, *bounds]), high + room)


def _draw_line(axes: Axes, line: Line, plot: Plot, bottom: float, opacity: float) -> dict[str, Any]:
    style, values = line_style(line.style), np.array(line.values, float)
    places = np.array([plot.axis.places[line.model][layer] for layer in line.layers])
    handles: dict[str, Any] = {}
    for run in plot.axis.stretches(line.model, line.layers):
        if line.low and len(run) == 1:
            axes.vlines(places[run], line.low[run[0]], line.high[run[0]], style["color"], linewidth=0.7)
        elif line.low:
            bounds = np.array(line.low, float)[run], np.array(line.high, float)[run]
            axes.fill_between(places[run], *bounds, color=style["color"], alpha=opacity, linewidth=0)
        (handles[line.label],) = axes.plot(places[run], values[run], **style)
    if (below := values < bottom).any():
        edge = np.full(below.sum(), bottom)
        (handles["below the axis"],) = axes.plot(places[below], edge, "v", color=style["color"], markersize=3)
    if line.chosen in line.layers:
        position = line.layers.index(line.chosen)
        (handles[plot.ring],) = axes.plot(places[position], values[position], color="black", linestyle="", **_RING)
    return handles


def _label_depth(axes: Axes, axis: DepthAxis, inches: float) -> None:
    if axis.names:
        label_layers(axes, axis.names, inches)
        return
    if axis.quantity:
        axes.set_xlim(*axis.limits)
        axes.xaxis.set_major_locator(MaxNLocator(round(1 + 1.5 * inches)))
        return
    ticks = axis.relative_ticks()
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xlim(*axis.limits)
    for place in axis.breaks:
        axes.axvline(place, color="0.75", linewidth=0.5)


def _draw_maps(shown: Maps, width: Width) -> Figure:
    count, values = len(shown.maps), np.concatenate([np.ravel(one.values) for one in shown.maps])
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.array([0, 1])
    low, high = shown.limits or (finite.min(), finite.max())
    columns = 1 if shown.listing else min(count, 1 if width == "one" else 3)
    inches = (INCHES[width] - (0 if shown.listing else 0.6)) / columns
    if shown.listing:
        height = 0.125 * max(3, *(len(one.rows) for one in shown.maps))
        figure, grid = panels(count, columns, width, height + 0.6, 0.65)
    else:
        figure, grid = panels(count, columns, width, min(inches, 3.2), 0.2)
    for axes, one in zip(grid, shown.maps, strict=True):
        edges = (np.arange(len(names) + 1) - 0.5 for names in (one.columns, one.rows))  # one centre alone gives no size
        mesh = axes.pcolormesh(*edges, np.array(one.values, float), vmin=low, vmax=high)
        _label_map(axes, one, shown.listing, inches)
    beyond = {(False, False): "neither", (True, False): "min", (False, True): "max", (True, True): "both"}
    place: dict[str, Any] = {"shrink": 0.8, "aspect": 30, "pad": 0.02}
    if shown.listing:
        place = {"location": "bottom", "aspect": 40, "pad": 0.08 / height, "fraction": 0.12 / height}
    extend: Any = beyond[bool(finite.min() < low), bool(finite.max() > high)]
    label = wrapped(shown.measure, INCHES[width] * 0.75 if shown.listing else 2.2)
    figure.colorbar(mesh, ax=grid, label=label, extend=extend, **place)
    return figure


def _label_map(axes: Axes, one: Map, listing: bool, inches: float) -> None:
    marks = [(one.columns.index(one.marks[row]), number) for number, row in enumerate(one.rows) if one.marks.get(row)]
    axes.scatter([x for x, _ in marks], [y for _, y in marks], s=9, color="white", edgecolors="black", linewidths=0.5)
    if listing:
        names = [wrapped(row, 0.45 * inches, 1) if " " in row else row[: int(8 * inches)] for row in one.rows]
        inches -= 0.055 * max(map(len, names))
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.5, -0.5)
    else:
        shown = range(len(one.rows) - 1, -1, -int(np.ceil(len(one.rows) * 0.11 / (min(inches, 3.2) - 0.6))))
        axes.set_yticks(shown, [short_layer(one.rows[position]) for position in shown])
    for number, row in enumerate(one.rows):
        if row in one.remarks:
            axes.text(-0.4, number, one.remarks[row], va="center", color="0.4", fontsize=6)
    label_layers(axes, one.columns, inches - 0.5)
    axes.set(xlabel=wrapped(one.across, inches), ylabel=wrapped(one.up, 2.2), title=wrapped(one.title, inches))
