"""An evaluation's tables for people to read. Those that may not apply come in a list."""

import textwrap
from collections.abc import Mapping
from typing import Any

import pandas as pd

from speechprobe.probing.names import LEVEL
from speechprobe.report.sheet import Cell, Sheet, bounded, number

_WORST, _MOST_LETTERS = 5, 160
_ARROWS = {"higher": " ↑", "lower": " ↓", "natural": ""}
_DRIFT_NAMES = {"first_to_last": "first to last", "natural_slope": "natural slope", "offset": "offset from natural"}


def decimals(size: float) -> int:
    return 3 if abs(size) < 1 else 2 if abs(size) < 10 else 1


def heading(run: Mapping[str, Any], metric: str) -> str:
    return metric + _ARROWS[run["columns"][metric]]


def systems(run: Mapping[str, Any], table: pd.DataFrame, best: pd.DataFrame) -> Sheet:
    records, won = table.to_dict("records"), {row.metric: row.system for row in best.itertuples()}
    rows = [[Cell("failures"), *(Cell(f"{row['failures']} of {row['clips']}") for row in records)]]
    for metric in run["columns"]:
        places = decimals(table[metric].abs().max())
        cells = [
            Cell(
                bounded(row[metric], row.get(f"{metric}_low"), row.get(f"{metric}_high"), decimals=places)
                + ("†" if row.get(f"{metric}_beats_natural") else ""),
                row["system"] == won.get(metric),
            )
            for row in records
        ]
        rows.append([Cell(heading(run, metric)), *cells])
    caption = f"Means with 95% intervals from resampling each {run['resampled']}, without failed clips. "
    caption += "Bold: the best on the sentences that all share, with failures counted against a system"
    if run["natural"]:
        caption += ". †: rated above natural speech, on the sentences that both have"
    return Sheet(
        "systems",
        caption + ".",
        ["metric", *(run.get("names", {}).get(name, name) for name in table["system"])],
        rows,
        table,
    )


def winners(table: pd.DataFrame) -> list[Sheet]:
    rows = [
        [
            *map(
                Cell,
                (
                    row.metric,
                    row.system,
                    row.tied_with.replace(";", "; "),
                    number(row.value, decimals(row.value)),
                    f"{row.failures:.0f}",
                ),
            )
        ]
        for row in table.itertuples()
    ]
    caption = "The best system on each metric, and those that a corrected test cannot tell from it."
    return (
        [Sheet("winners", caption, ["metric", "winner", "tied with", "value", "its failures"], rows, table, 3)]
        if rows
        else []
    )


def worst_clips(run: Mapping[str, Any], clips: pd.DataFrame) -> list[Sheet]:
    """For each metric that has a direction, each system's worst clips."""
    sheets, heard = [], clips[clips["failure"].isna() & (clips["system"] != run["natural"])]
    for metric, better in run["columns"].items():
        if better == "natural" or metric not in heard or heard[metric].isna().all():
            continue
        ordered = heard.dropna(subset=metric).sort_values(metric, ascending=better == "higher", kind="stable")
        worst = pd.concat(ordered[ordered["system"] == system].head(_WORST) for system in heard["system"].unique())
        texts = ["text", *(["transcript"] if metric in ("wer", "cer") else [])]
        texts = [column for column in texts if column in worst and worst[column].notna().any()]
        rows = []
        for clip in worst.fillna(dict.fromkeys(texts, "")).to_dict("records"):
            audio = (
                (clip["audio_path"], clip["audio_start"], clip["audio_end"])
                if pd.notna(clip.get("audio_path"))
                else None
            )
            words = (Cell(textwrap.shorten(clip[column], _MOST_LETTERS, placeholder="…")) for column in texts)
            value = Cell(number(clip[metric], decimals(clip[metric])))
            rows.append([Cell(clip["system"]), Cell(str(clip["id"]), audio=audio), *words, value])
        caption = f"Each system's {_WORST} worst clips by {metric}."
        header, data = ["system", "clip", *texts, heading(run, metric)], worst[["system", "id", *texts, metric]]
        sheets.append(Sheet(f"worst_{metric}", caption, header, rows, data, len(header) - 1))
    return sheets


def differences(run: Mapping[str, Any], comparisons: pd.DataFrame) -> list[Sheet]:
    """Each system minus the baseline, with a column for each language."""
    if comparisons.empty:
        return []
    mirrored = comparisons.rename(columns={"system": "against", "against": "system", "low": "high", "high": "low"})
    mirrored[["difference", "low", "high"]] *= -1
    both = pd.concat([comparisons, mirrored]).sort_index()
    sheets = []
    for system, part in both[(both["against"] == run["baseline"]) & (both["system"] != run["natural"])].groupby(
        "system", sort=False
    ):
        cells = {
            (row.metric, row.language): Cell(
                bounded(row.difference, row.low, row.high, decimals=decimals(row.difference)), row.p < LEVEL
            )
            for row in part.itertuples()
        }
        languages = list(part["language"].unique())
        rows = [
            [Cell(heading(run, m)), *(cells.get((m, language), Cell("")) for language in languages)]
            for m in part["metric"].unique()
        ]
        caption = f"{system} minus {run['baseline']}, with 95% intervals. Bold: p < {LEVEL} after Holm's correction."
        header = ["metric", *(languages if len(languages) > 1 else ["difference"])]
        sheets.append(Sheet(f"difference_{system}", caption, header, rows, part))
    return sheets


def listeners(table: pd.DataFrame) -> list[Sheet]:
    if table.empty:
        return []
    columns = [(level, name) for level in table["level"].unique() for name in ("lcc", "srcc")]
    cells = {
        (row["metric"], row["level"], name): Cell(bounded(row[name], row[f"{name}_low"], row[f"{name}_high"]))
        for row in table.to_dict("records")
        for name in ("lcc", "srcc")
    }
    rows = [
        [Cell(metric), *(cells.get((metric, *column), Cell("")) for column in columns)]
        for metric in table["metric"].unique()
    ]
    header = ["metric", *(f"{name.upper()} by {level}" for level, name in columns)]
    return [
        Sheet(
            "listeners",
            "Each metric's correlation with the listeners' ratings, with 95% intervals.",
            header,
            rows,
            table,
        )
    ]


def lengths(run: Mapping[str, Any], table: pd.DataFrame) -> list[Sheet]:
    if table.empty:
        return []
    counts = table.groupby(["length", "system"])["n"].max()
    wide = _wide(table, ["length", "system"], "metric", "mean")
    places = {metric: decimals(wide[metric].abs().max()) for metric in wide}
    rows = [
        [*map(Cell, key), Cell(str(counts[key])), *(Cell(number(row[m], places[m])) for m in wide)]
        for key, row in wide.iterrows()
    ]
    header = ["characters", "system", "clips", *(heading(run, metric) for metric in wide)]
    return [Sheet("lengths", "Means by the length of the text.", header, rows, table, 2)]


def drift(table: pd.DataFrame) -> list[Sheet]:
    if table.empty:
        return []
    sheets = []
    for metric, part in table.groupby("metric", sort=False):
        cells = [
            bounded(row.mean, row.low, row.high, decimals=3) if row.statistic == "slope" else number(row.mean, 3)
            for row in part.itertuples()
        ]
        wide, counts = (
            _wide(part.assign(cell=cells), ["system"], "statistic", "cell").fillna(""),
            part.groupby("system")["n"].max(),
        )
        rows = [[Cell(system), Cell(str(counts[system])), *map(Cell, row)] for system, row in wide.iterrows()]
        caption = f"{metric} over chunks of 2 s. The slope is the change over a whole clip, with its 95% interval."
        sheets.append(
            Sheet(f"drift_{metric}", caption, ["system", "clips", *(_DRIFT_NAMES.get(n, n) for n in wide)], rows, part)
        )
    return sheets


def distances(table: pd.DataFrame) -> list[Sheet]:
    if table.empty:
        return []
    sheets = []
    for model, part in table.groupby("model", sort=False):
        wide = _wide(part, ["layer"], "system", "energy")
        rows = [
            [Cell(layer), *(Cell(number(value, 3), value == row.min()) for value in row)]
            for layer, row in wide.iterrows()
        ]
        caption = f"Energy distance to natural speech in each layer of {model}. Bold: the nearest."
        sheets.append(Sheet(f"distance_{model}", caption, ["layer", *wide], rows, part))
    return sheets


def _wide(table: pd.DataFrame, index: list[str], columns: str, values: str) -> pd.DataFrame:
    return table.pivot_table(values, index, columns, "first", sort=False)
