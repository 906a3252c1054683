"""The user's own labels of stretches and moments of speech: TextGrid tiers, and tables of spans.

Each label is a table with the columns ``id``, ``start``, ``end`` and ``label``. A moment's start is its end.
"""

import os
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from speechprobe.corpus.alignment.intervals import cut
from speechprobe.corpus.alignment.textgrids import LENGTH_TOLERANCE, part_of_grid
from speechprobe.corpus.alignment.tiers import read_grid, tier_named
from speechprobe.corpus.labels import label_kind, label_of_cells, read_numbers
from speechprobe.corpus.manifest import as_text, frame_rows
from speechprobe.corpus.recordings import Recordings
from speechprobe.corpus.records import Utterance
from speechprobe.corpus.tables import read_delimited
from speechprobe.engine.job import Job, PathLike
from speechprobe.errors import InputError, Unusable, listed, unknown
from speechprobe.storage.sheets import unguard

TIER = "tier:"
COLUMNS = ["id", "start", "end", "label"]


def tier_names(targets: Sequence[str]) -> list[str]:
    """The tiers that some targets name."""
    return [label_kind(name.removeprefix(TIER))[0] for name in targets if name.startswith(TIER)]


def read_tier(job: Job, recordings: Recordings, target: str) -> pd.DataFrame:
    """For ``tier:NAME``. Its labels are classes, unless ``:number`` follows."""
    (name, kind), grid_at = label_kind(target.removeprefix(TIER)), cache(read_grid)
    rows, lacking, others = [], [], dict[str, None]()
    for utterance in recordings.corpus:
        try:
            if (path := _textgrid_of(utterance)) is None:
                raise Unusable("no TextGrid")
            grid, facts = grid_at(path), recordings.facts[utterance.id]
            if (tier := tier_named(grid, name, utterance.speaker)) is None:
                others |= dict.fromkeys([*grid.tiers, *grid.points])
                raise Unusable(f"{path.name} has no tier named {name}")
            part = part_of_grid(utterance, grid[1:3], facts["seconds"], facts["recording_seconds"], path.name)
            start, end = part or (0, facts["seconds"])
            # A point may lie at the very end.
            rows += [(utterance.id, *interval) for interval in cut(tier, start, np.nextafter(end, np.inf))]
        except Unusable as error:
            lacking.append((utterance.id, str(error)))
    if len(lacking) == len(recordings.corpus):
        if others:
            raise unknown("tier", name, others, f"The TextGrids have: {listed(others, 30)}.")
        raise InputError(f"{target} needs TextGrids, beside the audio or with --alignments ({': '.join(lacking[0])}).")
    if not rows:
        raise InputError(f"The tier {name} has no labels in any TextGrid.")
    for utterance_id, reason in lacking:
        job.skip(utterance_id, TIER + name, reason)
    table = pd.DataFrame(rows, columns=COLUMNS)
    places = [f"{utterance_id} at {start:.2f} s" for utterance_id, start, *_ in rows]
    return table.assign(label=label_of_cells(table["label"].tolist(), TIER + name, kind or "class", places))


class SpanTable:
    """A CSV file or DataFrame with the columns ``id``, either ``start`` and ``end`` or ``time``, and labels."""

    def __init__(self, source: PathLike | pd.DataFrame):
        is_frame = isinstance(source, pd.DataFrame)
        if not is_frame and not os.path.isfile(source):
            raise InputError(f"The table of spans {source} does not exist.")
        self._rows = frame_rows(source) if isinstance(source, pd.DataFrame) else read_delimited(Path(source), ["id"])
        self._name = "The table of spans" if is_frame else os.fspath(source)
        self._headers = {header.casefold(): header for row in self._rows[:1] for header in row.cells}
        edges = ("start", "end") if "start" in self._headers or "end" in self._headers else ("time", "time")
        if not {"id", *edges} <= self._headers.keys():
            raise InputError(f"{self._name} needs rows under the columns id, start and end, or id and time.")
        self._places = [row.place for row in self._rows]
        starts, ends = (read_numbers(self._cells(edge), edge, self._places) for edge in edges)
        self._spans = pd.DataFrame({"id": list(map(unguard, self._cells("id"))), "start": starts, "end": ends})
        faults = {
            "a span needs an id, and 0 <= start <= end in seconds": ~((starts >= 0) & (ends >= starts))
            | self._spans["id"].isna().to_numpy(),
            "this span is listed twice; give each of its labels a column": self._spans.duplicated().to_numpy(),
        }
        for fault, rows in faults.items():
            if rows.any():
                raise InputError(f"{self._places[rows.argmax()]}: {fault}.")
        self.columns = [header for folded, header in self._headers.items() if folded not in ("id", *edges)]

    def has(self, target: str) -> bool:
        return label_kind(target.removeprefix(TIER))[0].casefold() in map(str.casefold, self.columns)

    def spans(self, job: Job, recordings: Recordings) -> pd.DataFrame:
        """Those of the usable utterances."""
        seconds = self._spans["id"].map({name: recordings.seconds(name) for name in recordings.corpus.ids})
        if seconds.isna().all():
            raise InputError(
                f"{self._name} names none of the corpus's utterances: it has {listed(self._spans['id'].unique(), 3)}, "
                f"and the corpus has {listed(recordings.corpus.ids, 3)}."
            )
        if (late := self._spans["end"] > seconds + LENGTH_TOLERANCE).any():
            row = late.argmax()
            raise InputError(
                f"{self._places[row]}: the span ends at {self._spans['end'][row]:g} s, but its utterance lasts "
                f"{seconds[row]:.2f} s. Give times in seconds from the utterance's start."
            )
        if len(strangers := self._spans.loc[seconds.isna(), "id"].unique()):
            job.note(f"The spans of {listed(strangers, 3)} are left out: the study has no such utterances.")
        return self._spans[seconds.notna()]

    def label(self, job: Job, recordings: Recordings, target: str) -> pd.DataFrame:
        column, kind = label_kind(target.removeprefix(TIER))
        values = label_of_cells(self._cells(column), self._headers[column.casefold()], kind, self._places)
        return self.spans(job, recordings).assign(label=values).dropna(subset="label")

    def _cells(self, column: str) -> list[str | None]:
        return [as_text(row.cells.get(self._headers[column.casefold()])) for row in self._rows]


def covering(rows: pd.DataFrame, spans: pd.DataFrame) -> pd.DataFrame:
    """For each row, the span that holds its middle, or the moment nearest its middle that lies within it, or blanks."""
    middles = pd.DataFrame({"id": rows["id"].astype(str), "time": (rows["start"] + rows["end"]) / 2})
    middles = middles.reset_index(drop=True).sort_values("time")
    are_moments = (spans["start"] == spans["end"]).all()
    ordered = spans.astype({"id": str, "start": float}).sort_values("start")
    join = partial(pd.merge_asof, left_on="time", right_on="start", by="id")
    found = join(middles, ordered, direction="nearest" if are_moments else "backward").set_axis(middles.index)
    found, rows = found.sort_index(), rows.reset_index(drop=True)
    fits = found["start"].between(rows["start"], rows["end"]) if are_moments else found["time"] < found["end"]
    return found[COLUMNS[1:]].where(fits)


def _textgrid_of(utterance: Utterance) -> Path | None:
    if utterance.alignment and utterance.alignment.suffix.lower() == ".textgrid":
        return utterance.alignment
    source = utterance.audio.source
    return beside if isinstance(source, Path) and (beside := source.with_suffix(".TextGrid")).is_file() else None
