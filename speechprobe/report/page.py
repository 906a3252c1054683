"""report.html: one file that needs no network."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd

from speechprobe.report import findings
from speechprobe.report.results import BASELINE, Results, layer_order, with_scores
from speechprobe.report.sheet import Sheet
from speechprobe.report.style import COLOURS
from speechprobe.report.tables import selection_table, text_model_table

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


def probing_page(results: Results) -> str:
    sections = _findings(results)
    if not results.table.empty:
        sections.append(Section("Explore", explorer=_explorer(results)))
    if table := text_model_table(results):
        sections.append(Section("Against the text model", sheets=[table]))
    if not results.layers.empty:
        groups = results.layers.groupby(["corpus", "model", "target"], sort=False)
        sections.append(Section("Score by layer", charts=[_selection_chart(rows) for _, rows in groups]))
    if not results.similarity.empty:
        pairs = results.similarity.groupby(["corpus", "model_a", "model_b"], sort=False)
        sections.append(
            Section("Similarity", charts=[_similarity_chart(rows, m) for _, rows in pairs for m in ("cka", "pwcca")])
        )
    return render("What each layer knows", sections, results.runs)


def notebook_view(results: Results) -> str:
    return _TEMPLATES.get_template("sections.html").render(sections=_findings(results))


def skipped_section(skipped: pd.DataFrame) -> Section:
    return Section(
        "What was skipped", [findings.skipped_line(skipped)], [findings.skipped_sheet(skipped)] if len(skipped) else []
    )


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


def _findings(results: Results) -> list[Section]:
    notes = [note for run in results.runs for note in run.get("notes", [])]
    lines = [
        *map(findings.run_line, results.runs),
        *findings.selection_lines(results),
        *findings.similarity_lines(results),
        *notes,
    ]
    sections = [Section("Findings", list(dict.fromkeys(lines)), list(filter(None, [selection_table(results)])))]
    for series in results.series():
        sheet = findings.best_layer_sheet(series)
        sections.append(
            Section(
                f"Which layer of {sheet.caption}", findings.family_lines(series), [sheet], folded=len(sheet.rows) > 12
            )
        )
    return [*sections, skipped_section(results.skipped)]


def _explorer(results: Results) -> dict[str, Any]:
    series = list(results.series())
    columns = [
        "corpus",
        "model",
        "layer",
        "target",
        "family",
        "score",
        "score_low",
        "score_high",
        "mse",
        "gain_over_duration",
    ]
    table = with_scores(results.table)
    return {
        "columns": {column: plain(table[column]) for column in columns},
        "series": [{"label": one.label, "corpus": one.corpus, "model": one.model} for one in series],
        "order": layer_order([list(one.rows["layer"].unique()) for one in series]),
        "baseline": BASELINE,
    }


def _selection_chart(rows: pd.DataFrame) -> dict[str, Any]:
    first = rows.iloc[0]
    points = with_errors(rows["score"], rows["score_low"], rows["score_high"])
    return {
        "data": [{"x": plain(rows["layer"]), "mode": "markers", **points}],
        "layout": {
            "title": {"text": f"{first['target']} in {first['corpus']}, {first['model']}"},
            "xaxis": {"type": "category"},
            "yaxis": {"title": {"text": findings.METRIC_NAMES[first["metric"]]}},
        },
    }


def _similarity_chart(rows: pd.DataFrame, metric: str) -> dict[str, Any]:
    first = rows.iloc[0]
    cells = {"x": plain(rows["layer_b"]), "y": plain(rows["layer_a"]), "z": plain(rows[metric])}
    axes = {
        f"{axis}axis": {"title": {"text": first[model]}, "type": "category"}
        for axis, model in (("x", "model_b"), ("y", "model_a"))
    }
    return {
        "data": [{"type": "heatmap", "colorscale": "Viridis", "zmin": 0, "zmax": 1, **cells}],
        "layout": {"title": {"text": f"{metric.upper()}, {first['corpus']}"}, "height": 560, **axes},
    }
