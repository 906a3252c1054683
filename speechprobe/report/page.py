"""report.html: one file that needs no network."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd

from speechprobe.report.sheet import Sheet
from speechprobe.report.style import COLOURS
from speechprobe.report.summary import skipped_line, skipped_sheet

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("speechprobe.report"), autoescape=True, trim_blocks=True)


@dataclass(frozen=True)
class Section:
    """``charts`` are Plotly figures as plain data. ``folded`` sheets open on a click."""

    title: str
    lines: Sequence[str] = ()
    sheets: Sequence[Sheet] = ()
    charts: Sequence[dict[str, Any]] = ()
    explorer: dict[str, Any] | None = None
    folded: bool = False


def render(title: str, sections: Sequence[Section], runs: Sequence[dict[str, Any]]) -> str:
    plotly = files("plotly").joinpath("package_data", "plotly.min.js").read_text("utf-8")
    settings = json.dumps(runs, indent=2, ensure_ascii=False)
    return _TEMPLATES.get_template("page.html").render(
        title=title, sections=sections, settings=settings, plotly=plotly, colours=COLOURS
    )


def render_sections(sections: Sequence[Section]) -> str:
    """Without the page around them, for a notebook."""
    return _TEMPLATES.get_template("sections.html").render(sections=sections)


def skipped_section(skipped: pd.DataFrame) -> Section:
    return Section("What was skipped", [skipped_line(skipped)], [skipped_sheet(skipped)] if len(skipped) else [])


def plain(values: Any) -> list[Any]:
    """For JSON, which has no NaN."""
    return json.loads(pd.Series(list(values)).to_json(orient="values", double_precision=6))


def chart(title: str, across: str, up: str, traces: list[dict[str, Any]]) -> dict[str, Any]:
    titles = {"xaxis": across, "yaxis": up}
    return {
        "data": traces,
        "layout": {"title": {"text": title}} | {axis: {"title": {"text": text}} for axis, text in titles.items()},
    }


def with_errors(values: pd.Series, low: pd.Series, high: pd.Series) -> dict[str, Any]:
    return {"y": plain(values), "error_y": {"array": plain(high - values), "arrayminus": plain(values - low)}}
