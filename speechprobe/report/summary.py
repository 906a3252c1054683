"""Sentences that every report has: what a run worked on, what it left out, and whether a baseline does as well."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

from speechprobe.report.sheet import Cell, Sheet, number


def skipped_sheet(skipped: pd.DataFrame, most: int = 30) -> Sheet:
    kinds = skipped["reason"].astype(str).str.replace(r"/\S+|-?\d[\d.]*", "", regex=True)
    groups = sorted((rows for _, rows in skipped.groupby([skipped["stage"], kinds])), key=len, reverse=True)[:most]
    rows = [[*map(Cell, rows.iloc[0][["stage", "id", "reason"]]), Cell(str(len(rows)))] for rows in groups]
    return Sheet(
        "skipped",
        "Each kind of reason; skipped.csv lists every utterance.",
        ["stage", "example", "reason", "count"],
        rows,
        skipped,
        3,
    )


def skipped_line(skipped: pd.DataFrame) -> str:
    if skipped.empty:
        return "0 utterances skipped."
    stages = Counter(skipped.drop_duplicates(["id", "stage"])["stage"])
    counts = ", ".join(f"{stage}: {count}" for stage, count in stages.items())
    return f"{skipped['id'].nunique()} utterance(s) skipped wholly or in part ({counts})."


def run_line(run: dict[str, Any]) -> str:
    facts = [
        f"{run['utterances']} utterances",
        f"{run['speakers']} speakers" if run.get("speakers") else "",
        *run.get("splits", []),
    ]
    corpora = corpus_names(run) + (" together" if run.get("test_corpus") else "")
    return f"{corpora}: {'; '.join(filter(None, facts))}."


def corpus_names(run: dict[str, Any]) -> str:
    names = run.get("names") or {}
    return " and ".join(names.get(name, name) for name in filter(None, (run["corpus"], run.get("test_corpus"))))


def not_clearly_better(baselines: Sequence[str], scores: Any = None) -> str:
    """The warning that goes with a recommendation, or nothing. ``scores`` may give the baselines' scores by name."""
    names = []
    for name in filter(None, baselines):
        words = "guessing" if name == "mean" else f"the {name} baseline"
        # The verdict judges guessing by the best single guess, which can score well above the folds' training means.
        score = number(scores[name]) if scores is not None and name in scores and name != "mean" else ""
        names.append(f"{words} ({score})" if score else words)
    return f"That is not clearly better than {' or '.join(names)}." if names else ""
