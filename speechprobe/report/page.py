"""report.html: one file that needs no network, and explains each term where it appears."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from speechprobe.report.charts import Chart
from speechprobe.report.plots import COLOURS
from speechprobe.report.sheet import Sheet
from speechprobe.report.summary import skipped_line, skipped_sheet


@dataclass(frozen=True)
class Section:
    """``terms`` are defined beside the rest. ``folded`` sheets open on a click.

    With ``choice``, the label of a menu, only the chart that is chosen there is shown.
    """

    title: str
    lines: Sequence[str] = ()
    sheets: Sequence[Sheet] = ()
    charts: Sequence[Chart] = ()
    terms: Mapping[str, str] = field(default_factory=dict)
    explorer: dict[str, Any] | None = None
    folded: bool = False
    choice: str = ""


@dataclass(frozen=True)
class Links:
    """The files beside the page, without their suffixes: tables by name and caption, and figures by name."""

    tables: Mapping[tuple[str, str], str] = field(default_factory=dict)
    figures: Mapping[str, str] = field(default_factory=dict)
    folder: Path | None = None

    def audio(self, path: str, start: float, end: float) -> list[str]:
        """Addresses to try: one that holds if the audio moves with the page, and one that holds if it stays."""
        part = f"#t={start:g}" + ("" if pd.isna(end) else f",{end:g}") if start or pd.notna(end) else ""
        if self.folder is None or not os.path.isfile(path):
            return []
        addresses = [Path(path).as_uri()]
        if Path(path).anchor == self.folder.absolute().anchor:
            addresses.insert(0, "./" + quote(Path(os.path.relpath(path, self.folder)).as_posix()))
        return [address + part for address in addresses]


def render(title: str, sections: Sequence[Section], runs: Sequence[dict[str, Any]], links: Links, methods: str) -> str:
    plotly = files("plotly").joinpath("package_data", "plotly.min.js").read_text("utf-8")
    settings = json.dumps(runs, indent=2, ensure_ascii=False)
    parts = {"sections": sections, "settings": settings, "links": links, "methods": methods}
    return _template("page.html")(title=title, plotly=plotly, colours=COLOURS, **parts)


def render_sections(sections: Sequence[Section]) -> str:
    """Without the page around them, for a notebook."""
    return _template("sections.html")(sections=sections, links=Links())


def skipped_section(skipped: pd.DataFrame) -> Section:
    return Section("What was skipped", [skipped_line(skipped)], [skipped_sheet(skipped)] if len(skipped) else [])


@cache
def _template(name: str) -> Callable[..., str]:
    import jinja2

    loader = jinja2.PackageLoader("speechprobe.report")
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template(name).render
