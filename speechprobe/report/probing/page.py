"""The page of a probing study."""

from typing import Any

import pandas as pd

from speechprobe.probing.names import BASELINE
from speechprobe.report.page import Section, plain, render, render_sections, skipped_section, with_errors
from speechprobe.report.probing import findings
from speechprobe.report.probing.contrasts import comparison_tables, confusion_tables, subgroup_tables
from speechprobe.report.probing.data import METRIC_NAMES, ProbingTables, layer_order, with_scores
from speechprobe.report.probing.tables import selection_table, text_model_table
from speechprobe.report.summary import run_line


def whole_page(results: ProbingTables) -> str:
    sections = _findings(results)
    if not results.table.empty:
        sections.append(Section("Explore", explorer=_explorer(results)))
    contrasts = {
        "Model against model": comparison_tables(results),
        "Subgroups": subgroup_tables(results),
        "Which classes are confused": confusion_tables(results),
    }
    for title, sheets in contrasts.items():
        if sheets:
            sections.append(Section(title, sheets=sheets, folded=sum(len(sheet.rows) for sheet in sheets) > 24))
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


def notebook_view(results: ProbingTables) -> str:
    return render_sections(_findings(results))


def _findings(results: ProbingTables) -> list[Section]:
    notes = [note for run in results.runs for note in run.get("notes", [])]
    lines = [
        *map(run_line, results.runs),
        *findings.other_lines(results),
        *notes,
    ]
    sections = [Section("Findings", list(dict.fromkeys(lines)), list(filter(None, [selection_table(results)])))]
    for curve in results.curves():
        sheet = findings.best_layer_sheet(curve)
        sections.append(
            Section(
                f"Which layer of {sheet.caption}", findings.family_lines(curve), [sheet], folded=len(sheet.rows) > 12
            )
        )
    return [*sections, skipped_section(results.skipped)]


def _explorer(results: ProbingTables) -> dict[str, Any]:
    curves = list(results.curves())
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
        "series": [{"label": one.label, "corpus": one.corpus, "model": one.model} for one in curves],
        "order": layer_order([list(one.rows["layer"].unique()) for one in curves]),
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
            "yaxis": {"title": {"text": METRIC_NAMES[first["metric"]]}},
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
