"""The rows of a study whose rows are not whole utterances: words, phones, drawn frames, or the user's own spans."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from speechprobe.corpus.alignment.step import AlignedCorpus
from speechprobe.corpus.annotations import COLUMNS, TIER, SpanTable, covering, read_tier
from speechprobe.corpus.labels import label_kind
from speechprobe.corpus.records import Corpus
from speechprobe.engine.job import Job, PathLike
from speechprobe.errors import InputError

# Frames are drawn from 15, 35, 55... ms. Every model with 50 frames a second has a frame's centre within 5 ms of those.
FIRST_TIME, TIME_STEP = 0.015, 0.02
_FRAMES, _PHONES, _FEWEST_EACH = 10_000, 5_000, 5  # drawn by default: from a corpus, and from each utterance


@dataclass(frozen=True)
class Spanning:
    """How rows are made. ``unit`` is "utterance", "word", "phone", "frame", or "span" for the user's own.

    ``each`` is how many frames are drawn from each utterance, and ``labels`` are the targets that are tiers or columns
    of ``table``. With ``offsets``, in seconds, phones are drawn, and a row of the unit "frame" is a phone's middle.
    """

    unit: str = "utterance"
    seed: int = 0
    each: int | None = None
    labels: Sequence[str] = ()
    table: SpanTable | None = None
    offsets: Sequence[float] = ()
    only_in_phones: bool = False


class SpannedCorpus(AlignedCorpus):
    def __init__(
        self,
        job: Job,
        corpus: Corpus,
        source: PathLike | None = None,
        min_confidence: float | None = None,
        spanning: Spanning = Spanning(),
        part: slice = slice(None),
    ):
        super().__init__(job, corpus, source, min_confidence, part)
        self.spanning, self.unit = spanning, spanning.unit
        if spanning.each is not None and spanning.each < 1:
            raise InputError(f"--frames must be at least 1, not {spanning.each}.")
        if spanning.offsets or self.unit in ("word", "phone"):
            self.require_alignments("--offsets" if spanning.offsets else f"--pooling {self.unit}")

    @property
    def rows_need_alignments(self) -> bool:
        return self.unit in ("word", "phone") or bool(self.spanning.offsets) or self.spanning.only_in_phones

    @cached_property
    def annotations(self) -> dict[str, pd.DataFrame]:
        """The spans of each of the user's labels, by its name as a target."""
        job, table, found = self.job, self.spanning.table, {}
        for target in self.spanning.labels:
            if table and table.has(target):
                found[annotation_name(target)] = table.label(job, self.recordings, target)
            else:
                found[annotation_name(target)] = read_tier(job, self.recordings, target)
        return found

    @cached_property
    def spans(self) -> pd.DataFrame | None:
        """The ``id``, ``start``, ``end`` and ``label`` of each row, in the corpus's order. None for whole utterances."""
        if self.unit == "utterance":
            return None
        own = list(self.annotations.values())
        if self.spanning.offsets:
            rows = self._drawn_phones()
        elif self.unit == "frame":
            moments = [spans[spans["start"] == spans["end"]] for spans in own]
            rows = _joined([self.frames(self.spanning.each or self._share_of(_FRAMES)), *moments])
        elif self.unit == "span":
            table = self.spanning.table
            rows = _joined(own or ([table.spans(self.job, self.recordings)] if table else []))
        else:
            rows = self.tier(self.unit)
        if self.spanning.only_in_phones:
            rows = rows[covering(rows, self.tier("phone"))["label"].notna().to_numpy()]
        if rows.empty:
            raise self.job.nothing_left()
        if self.unit == "span":
            for name in sorted(set(self.recordings.corpus.ids) - set(rows["id"]) - set(self.job.skipped["id"])):
                self.job.skip(name, "spans", "it has no labelled span")
        return self.in_order(rows.sort_values(["start", "end"], kind="stable"))

    @cached_property
    def read_spans(self) -> pd.DataFrame | None:
        """What the models are read at: the rows, and then for each ``offset`` the frame that far from each one's onset."""
        if self.spans is None or not self.spanning.offsets:
            return self.spans
        rows, onsets = self.spans, self.phones_of_rows["start"]
        shifted = [rows.assign(start=onsets + o, end=onsets + o, offset=o) for o in self.spanning.offsets]
        return self.in_order(pd.concat([rows, *shifted]))

    @cached_property
    def phones_of_rows(self) -> pd.DataFrame:
        """The ``start``, ``end`` and ``label`` of the phone that each row lies in, or blanks in a pause."""
        assert self.spans is not None
        return self.spans[COLUMNS[1:]] if self.unit == "phone" else covering(self.spans, self.tier("phone"))

    def values_of(self, annotation: str) -> pd.Series:
        """One of the user's labels, for each row."""
        assert self.spans is not None
        if self.unit == "span":
            return self.spans[COLUMNS[:3]].merge(self.annotations[annotation].drop_duplicates(COLUMNS[:3]), "left")[
                "label"
            ]
        return covering(self.spans, self.annotations[annotation])["label"]

    def frames(self, each: int, ids: Sequence[str] | None = None) -> pd.DataFrame:
        """Up to ``each`` frames of each utterance. Which ones depends on its audio and the seed alone."""
        names, times = self.recordings.corpus.ids if ids is None else ids, []
        for name in names:
            count = max(1, math.ceil((self.recordings.seconds(name) - FIRST_TIME) / TIME_STEP))
            times.append((FIRST_TIME + TIME_STEP * self.drawn(name, count, each)).round(6))
        flat = np.concatenate(times)
        return pd.DataFrame({"id": np.repeat(names, list(map(len, times))), "start": flat, "end": flat, "label": ""})

    def drawn(self, utterance: str, count: int, wanted: int) -> np.ndarray:
        """Up to ``wanted`` numbers below ``count``, in order."""
        random = np.random.default_rng([self.spanning.seed, int(self.recordings.facts[utterance]["samples"], 16)])
        return np.sort(random.permutation(count)[:wanted])

    def in_order(self, rows: pd.DataFrame) -> pd.DataFrame:
        """With each utterance's rows together, in the corpus's order, as the vectors come."""
        positions = pd.Index(self.recordings.corpus.ids).get_indexer(rows["id"])
        return rows.iloc[np.argsort(positions, kind="stable")].reset_index(drop=True)

    def _share_of(self, total: int) -> int:
        return max(_FEWEST_EACH, math.ceil(total / len(self.corpus)))

    def _drawn_phones(self) -> pd.DataFrame:
        """Only phones for which every offset lies within the audio, so that all offsets have the same ones."""
        phones, offsets = self.tier("phone"), self.spanning.offsets
        seconds = phones["id"].map(self.recordings.seconds)
        phones = phones[(phones["start"] + min(offsets) >= 0) & (phones["start"] + max(offsets) < seconds)]
        if phones.empty:
            raise InputError(
                "No phone lies far enough from its utterance's ends for those --offsets. Give a shorter range."
            )
        each = self.spanning.each or self._share_of(_PHONES)
        drawn = pd.concat(rows.iloc[self.drawn(name, len(rows), each)] for name, rows in phones.groupby("id"))
        middles = (drawn["start"] + drawn["end"]) / 2
        return drawn.assign(start=middles, end=middles) if self.unit == "frame" else drawn


def annotation_name(target: str) -> str:
    """Without ``:class`` or ``:number``."""
    prefix = TIER if target.startswith(TIER) else ""
    return prefix + label_kind(target.removeprefix(prefix))[0]


def _joined(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([part[COLUMNS[:3]] for part in parts]).drop_duplicates().assign(label="")
