"""Plots and heat maps as the page's charts, which are Plotly figures in plain data."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from speechprobe.report.depth import DepthAxis
from speechprobe.report.plots import COLOURS, Line, Maps, Panel, Plot, level_order

_DASHES = ("dash", "dot", "dashdot", "solid", "longdash")


class Chart(NamedTuple):
    """``figure`` names the figure that shows the same on paper. Without ``data``, the page shows ``why_empty``."""

    title: str
    figure: str
    data: list[dict[str, Any]]
    layout: dict[str, Any]
    why_empty: str = "no values"


def plain(values: Iterable[Any]) -> list[Any]:
    """For JSON, which has no NaN and none of NumPy's numbers."""
    values = (value.item() if isinstance(value, np.generic) else value for value in values)
    return [(float(f"{v:.6g}") if math.isfinite(v) else None) if isinstance(v, float) else v for v in values]


def titled(across: str, up: str) -> dict[str, Any]:
    return {"xaxis": {"title": {"text": across}}, "yaxis": {"title": {"text": up}}}


def with_errors(values: pd.Series, low: pd.Series, high: pd.Series) -> dict[str, Any]:
    return {"y": plain(values), "error_y": {"array": plain(high - values), "arrayminus": plain(values - low)}}


def charts_of(figure: str, shown: Plot | Maps) -> list[Chart]:
    """A chart for each panel or map."""
    if isinstance(shown, Plot):
        return [_panel_chart(figure, panel, shown) for panel in shown.panels]
    charts = []
    for one in shown.maps:
        limits = dict(zip(("zmin", "zmax"), shown.limits, strict=True)) if shown.limits else {}
        cells = {"x": one.columns, "y": one.rows, "z": list(map(plain, one.values)), "name": shown.measure, **limits}
        layout: dict[str, Any] = titled(one.across, one.up) | {"height": 190 + 20 * max(len(one.rows), 6)}
        layout["xaxis"]["type"] = layout["yaxis"]["type"] = "category"
        charts.append(Chart(f"{one.title}: {shown.measure}", figure, [{"type": "heatmap", **cells}], layout))
    return charts


def depth_layout(axis: DepthAxis) -> dict[str, Any]:
    """The horizontal axis. Where it has the layers' names, the traces give those rather than positions."""
    if axis.names:
        return {
            "title": {"text": axis.title},
            "type": "category",
            "categoryorder": "array",
            "categoryarray": axis.names,
        }
    if axis.quantity:
        return {"title": {"text": axis.title}, "rangemode": "tozero"}
    ticks = axis.relative_ticks()
    return {"title": {"text": axis.title}, "tickvals": list(ticks), "ticktext": list(ticks.values()), "zeroline": False}


def _panel_chart(figure: str, panel: Panel, plot: Plot) -> Chart:
    axis, title = (
        plot.axis,
        f"{panel.title} ({plot.axis.key})" if plot.axis.key and not plot.axis.names else panel.title,
    )
    if panel.is_empty:
        return Chart(title, figure, [], {}, panel.why_empty)
    traces = [trace for line in panel.lines for trace in _line_traces(line, plot)]
    ends = list(axis.names or axis.limits)
    for level in panel.levels:
        number = level_order(plot.panels).index(level.label)
        colour = "#666" if level.style is None else COLOURS[level.style % len(COLOURS)]
        line = {"color": colour, "width": 1, "dash": _DASHES[number % len(_DASHES)]}
        mode = "lines" if len(ends) > 1 else "markers"
        traces.append(
            {
                "x": ends,
                "y": plain([level.value] * len(ends)),
                "name": level.label,
                "mode": mode,
                "line": line,
                "meta": "level",
            }
        )
    layout = {"xaxis": depth_layout(axis), "yaxis": {"title": {"text": panel.measure}}, "showlegend": True}
    return Chart(title, figure, traces, layout)


def _line_traces(line: Line, plot: Plot) -> list[dict[str, Any]]:
    axis, colour, traces = plot.axis, COLOURS[line.style % len(COLOURS)], list[dict[str, Any]]()
    for number, run in enumerate(axis.stretches(line.model, line.layers)):
        layers, values = [line.layers[n] for n in run], pd.Series(line.values, dtype=float)[run]
        points = (
            with_errors(values, *(pd.Series(b, dtype=float)[run] for b in (line.low, line.high)))
            if line.low
            else {"y": plain(values)}
        )
        sizes = [13 if layer == line.chosen else 6 for layer in layers]
        traces.append(
            {
                "x": layers if axis.names else [axis.places[line.model][layer] for layer in layers],
                "text": layers,
                **points,
            }
            | {"name": line.label, "legendgroup": line.label, "showlegend": not number, "mode": "lines+markers"}
            | {"line": {"color": colour}, "marker": {"size": sizes, "opacity": 1}}
        )
    return traces
