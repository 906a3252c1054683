"""The tables that set models, subgroups and classes against each other."""

import pandas as pd

from speechprobe.probing.names import BEST, LEVEL
from speechprobe.report.probing.data import METRIC_NAMES, ProbingTables
from speechprobe.report.sheet import Cell, Sheet, bounded, number, p_value

_MOST_CLASSES = 45  # a larger matrix is only in confusion.csv
_TESTS = f"Each fold uses the layer that it chose. p is corrected by Holm's method for all the run's tests; bold: p < {LEVEL}."


def comparison_tables(results: ProbingTables) -> list[Sheet]:
    table = results.comparisons
    if table.empty:
        return []
    sheets = []
    for corpus, tests in table.groupby("corpus", sort=False):
        rows = []
        for _, test in tests.iterrows():
            target, model, against = map(results.name_of, test[["target", "model", "against"]])
            names = target, METRIC_NAMES[test["metric"]], model, against
            scores = number(test["score"], 3), number(test["score_against"], 3)
            rows.append([*map(Cell, (*names, *scores)), *_test_cells(test)])
        caption = f"Model A against model B on {results.name_of(corpus)}, on the same held-out utterances. {_TESTS}"
        header = ["target", "metric", "A", "B", "score of A", "score of B", "A − B [95%]", "p"]
        name = "comparisons" if table["corpus"].nunique() == 1 else f"comparisons_{corpus}"
        sheets.append(Sheet(name, caption, header, rows, tests, labels=4))
    return sheets


def subgroup_tables(results: ProbingTables) -> list[Sheet]:
    if results.subgroup_differences.empty:
        return []
    keys = ["corpus", "by", "model", "target", "subgroup"]
    scores = results.subgroups[results.subgroups["layer"] == BEST].set_index(keys).sort_index()
    sheets = []
    for (corpus, by), tests in results.subgroup_differences.groupby(["corpus", "by"], sort=False):
        rows = []
        for _, test in tests.iterrows():
            cells = [
                *map(results.name_of, test[["model", "target"]]),
                METRIC_NAMES[test["metric"]],
                test["subgroup"],
                test["against"],
            ]
            for subgroup in (test["subgroup"], test["against"]):
                score = scores.loc[corpus, by, test["model"], test["target"], subgroup]
                cells.append(bounded(score["score"], score["score_low"], score["score_high"]))
            rows.append([*map(Cell, cells), *_test_cells(test)])
        caption = f"Held-out scores on {results.name_of(corpus)} within each subgroup of {by}. {_TESTS}"
        header = ["model", "target", "metric", "A", "B", "score in A [95%]", "score in B [95%]", "A − B [95%]", "p"]
        sheets.append(Sheet(f"subgroups_{by}", caption, header, rows, tests, labels=5))
    return sheets


def confusion_tables(results: ProbingTables) -> list[Sheet]:
    if results.confusion.empty:
        return []
    sheets = []
    for (corpus, model, target, layer), cells in results.confusion.groupby(
        ["corpus", "model", "target", "layer"], sort=False
    ):
        classes = sorted({*cells["true"], *cells["predicted"]})
        if len(classes) > _MOST_CLASSES:
            continue
        counts = cells.pivot(index="true", columns="predicted", values="count").reindex(index=classes, columns=classes)
        counts = counts.fillna(0).astype(int)
        rows = [
            [Cell(true), *(Cell(str(row[name]), name == true) for name in classes)] for true, row in counts.iterrows()
        ]
        caption = (
            f"{results.name_of(target)} in {results.name_of(corpus)}, from {results.name_of(model)} at "
            f"{layer}: held-out counts, by true "
            "class (rows) and predicted class."
        )
        sheets.append(Sheet(f"confusion_{model.rpartition('/')[2]}_{target}", caption, ["true", *classes], rows, cells))
    return sheets


def _test_cells(test: pd.Series) -> list[Cell]:
    return [
        Cell(bounded(test["difference"], test["low"], test["high"], decimals=3), test["p"] < LEVEL),
        Cell(p_value(test["p"])),
    ]
