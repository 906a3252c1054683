"""The page of a probing study."""

from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd

from speechprobe.features.registry import TARGETS
from speechprobe.probing.names import BASELINE
from speechprobe.report.base import Picture, charts_named
from speechprobe.report.charts import depth_layout, plain
from speechprobe.report.glossary import baseline_terms, metric_meaning, terms
from speechprobe.report.page import Section, skipped_section
from speechprobe.report.probing import findings, plots, selection
from speechprobe.report.probing.contrasts import comparison_tables, confusion_tables, subgroup_tables
from speechprobe.report.probing.data import METRIC_NAMES, ProbingTables
from speechprobe.report.probing.tables import models_table, statistics_table, text_model_table
from speechprobe.report.summary import run_line

_MOST_UNFOLDED = 12  # rows of a table, or definitions of targets
_OWN_TARGETS = {
    "label": "a label from the corpus.",
    "tier": "the labels of your own tier or table of spans.",
}


def all_sections(results: ProbingTables, pictures: Mapping[str, Picture]) -> list[Section]:
    sections = finding_sections(results)
    if results.curves:
        explained = terms("layers", *["loss"] * int(results.table["mse"].notna().any()), "gain over duration")
        sections.append(Section("Explore", explorer=_explorer(results), terms=explained))
    if results.series:
        charts = charts_named(pictures, *(name for name in pictures if name.startswith("series_")))
        sections.append(Section("Through training", charts=charts, choice="Show"))
    if not results.layers.empty:
        sections += selection.sections(results, pictures)
    if not results.offsets.empty:
        charts = charts_named(pictures, *(name for name in pictures if name.startswith("offsets_")))
        explained = {
            "MFCC": "a probe on one frame's MFCCs.",
            "true phone": terms("phone at that time baseline").popitem()[1],
        }
        sections.append(Section("Phones over time", charts=charts, terms=explained, choice="Show"))
    contrasts = {
        "Model against model": comparison_tables(results),
        "Subgroups": subgroup_tables(results),
        "Which classes are confused": confusion_tables(results),
    }
    for title, sheets in contrasts.items():
        if sheets:
            explained, is_long = (
                terms("p") if "p" in sheets[0].header else {},
                sum(len(sheet.rows) for sheet in sheets) > 24,
            )
            sections.append(Section(title, sheets=sheets, terms=explained, folded=is_long))
    if table := text_model_table(results):
        sections.append(Section("Against the text model", sheets=[table]))
    if not results.similarity.empty:
        charts = charts_named(pictures, "similarity_cka", "similarity_pwcca")
        charts = [
            c._replace(
                title=f"{c.title}, {c.layout['yaxis']['title']['text']} and {c.layout['xaxis']['title']['text']}"
            )
            for c in charts
        ]
        sections.append(Section("Similarity", charts=charts, terms=terms("CKA", "PWCCA", "layers"), choice="Show"))
    if table := statistics_table(results):
        charts, explained = (
            charts_named(pictures, "layer_statistics"),
            terms("effective rank", "intrinsic dimension", "PWCCA"),
        )
        sections.append(Section("Each layer by itself", [], [table], charts, explained, folded=True, choice="Show"))
    return [*sections, skipped_section(results.skipped)]


def finding_sections(results: ProbingTables) -> list[Section]:
    notes = [note for run in results.runs for note in run.get("notes", [])]
    lines = [*selection.lines(results), *map(run_line, results.runs), *findings.other_lines(results), *notes]
    sheets = list(filter(None, [models_table(results), *selection.tables(results)[:1]]))
    scored = [table for table in (results.table, results.layers) if len(table)]
    explained = {}
    if scored:
        metrics = dict.fromkeys(METRIC_NAMES[metric] for table in scored for metric in table["metric"].unique())
        names = (name for table in scored for column in ("model", "layer") for name in table[column].unique())
        explained = terms("probe", *metrics, "[low, high]", "fold", "validation", "tied")
        explained |= baseline_terms(name.removeprefix(BASELINE) for name in names if name.startswith(BASELINE))
        explained |= _target_terms(results, {target for table in scored for target in table["target"].unique()})
    sections = [
        Section(
            "Findings",
            list(dict.fromkeys(lines)),
            sheets,
            terms=explained,
            folded=any(len(s.rows) > 60 for s in sheets),
        )
    ]
    for number, curve in enumerate(results.curves):
        sheet = findings.best_layer_sheet(results, curve)
        explained = {} if number else terms("score to publish", "beats the baselines")
        lines, is_long = findings.family_lines(results, curve), len(sheet.rows) > _MOST_UNFOLDED
        sections.append(
            Section(f"Which layer of {results.place_of(curve)}", lines, [sheet], terms=explained, folded=is_long)
        )
    return sections


def _target_terms(results: ProbingTables, targets: Collection[str]) -> dict[str, str]:
    """Where there are many, the menu under "Explore" defines each."""
    families = {target: family for run in results.runs for target, family in run.get("families", {}).items()}
    known = [target for target in families if target in targets]
    if len(known) > _MOST_UNFOLDED:
        return {"targets": "each is defined, with its unit, when you choose it under Explore."}
    return {results.name_of(target): _definition(target, families[target]) for target in known}


def _definition(target: str, family: str) -> str:
    if family == "quality":
        return metric_meaning(target)
    if family in _OWN_TARGETS or target not in TARGETS:
        return _OWN_TARGETS.get(family, _OWN_TARGETS["label"])
    built_in = TARGETS[target]
    return f"{built_in.description} ({'a class' if built_in.is_class else built_in.unit})."


def _explorer(results: ProbingTables) -> dict[str, Any]:
    columns = "corpus model layer target family score score_low score_high mse gain_over_duration".split()
    axis = plots.depth_axis(results)
    series: list[dict[str, Any]] = [
        {"label": one.label, "corpus": one.corpus, "model": one.model, "places": axis.places[one.model]}
        | {"figures": {target: name for name, targets in plots.heat_map_pages(one) for target in targets}}
        for one in results.curves
    ]
    figures = {target: name for name, targets in plots.curve_pages(results) for target in targets}
    targets = {
        row["target"]: {
            "name": results.name_of(row["target"]),
            "metric": METRIC_NAMES[row["metric"]],
            "definition": _definition(row["target"], row["family"]),
            "figure": figures.get(row["target"]) or series[0]["figures"].get(row["target"]),
            "why_unscored": row["reason"] if pd.isna(row["score"]) else "",
        }
        for row in results.best_layers.to_dict("records")
    }
    return {
        "columns": {column: plain(results.scores[column]) for column in columns},
        "series": series,
        "targets": targets,
        "relative": None if axis.names else {"axis": depth_layout(axis), "limits": axis.limits, "key": axis.key},
        "baseline": BASELINE,
        "baselineNames": plots.BASELINE_NAMES,
    }
