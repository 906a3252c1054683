"""The figures of MOS prediction that are not by layer."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from speechprobe.report.plots import Width
from speechprobe.report.style import INCHES, legend_below, line_style, panels, styled, wrapped


@styled
def scatter(
    cases: Sequence[tuple[str, pd.DataFrame]],
    across: str = "listeners' rating",
    up: str = "predicted rating",
    *,
    width: Width = "two",
) -> Figure:
    """Predictions against listeners' ratings, for each utterance and each system's mean."""
    columns = min(len(cases), 1 if width == "one" else 3)
    figure, grid = panels(len(cases), columns, width, min(INCHES[width] / columns, 3.2), 0.1)
    handles = {}
    for axes, (name, rows) in zip(grid, cases, strict=True):
        handles["utterance"] = axes.scatter(
            rows["rating"], rows["mos"], s=5, alpha=0.5, linewidths=0, color=line_style(0)["color"]
        )
        if len(means := rows.groupby("system")[["rating", "mos"]].mean()):
            handles["system mean"] = axes.scatter(
                means["rating"], means["mos"], s=16, marker="D", color=line_style(1)["color"]
            )
        axes.axline((rows["rating"].mean(),) * 2, slope=1, color="0.6", linewidth=0.6)
        axes.set(
            xlabel=across,
            ylabel=up,
            title=wrapped(name, INCHES[width] / columns - 0.4),
            box_aspect=1,
        )
    legend_below(figure, handles)
    return figure


@styled
def gradients(table: pd.DataFrame, *, width: Width = "two") -> Figure:
    """Their Figure 2: the mean absolute gradient of each branch of the encoder during fine-tuning."""
    figure, (axes,) = panels(1, 1, width, 1.9, 0.1)
    means = table.groupby(["step", "branch"])["gradient"].mean().unstack()
    legend_below(figure, {name: axes.plot(means[name], **line_style(n))[0] for n, name in enumerate(means)})
    axes.set(xlabel="training step", ylabel="mean absolute gradient", ylim=(0, None))
    return figure
