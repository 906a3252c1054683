"""From the names in ``--targets`` to a table of built-in targets, metrics and the corpus's own columns."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from speechprobe.corpus.audio_cache import AudioCache
from speechprobe.corpus.labels import describe_label, label_kind, read_label
from speechprobe.corpus.spans import SpannedCorpus, annotation_name
from speechprobe.corpus.systems import voices_to_match
from speechprobe.engine.job import PathLike
from speechprobe.errors import InputError, check_known, listed, unknown
from speechprobe.features.complexity import read_lexicon
from speechprobe.features.frames import FORMANTS
from speechprobe.features.registry import FAMILIES, FAMILIES_OF_UNIT, SPAN_FAMILIES, TARGETS, UTTERANCE_FAMILIES
from speechprobe.features.settings import Thresholds
from speechprobe.features.step import TargetStep
from speechprobe.features.text import find_parser
from speechprobe.quality.metrics.catalogue import METRICS
from speechprobe.quality.metrics.panel import Panel, columns_named, open_panel
from speechprobe.quality.metrics.step import PanelRunner, audible

COLUMN_FAMILY, METRIC_FAMILY, TIER_FAMILY = "label", "quality", "tier"


class Targets:
    """Making one checks the names and loads the metrics, so that mistakes show before the long work.

    A name is a tier, a column, a target, a family or a metric. A column wins a clash, unless ``family:NAME`` is written.
    ``families`` maps every target's name to its family, in the order asked for.
    """

    def __init__(
        self,
        speech: SpannedCorpus,
        names: Sequence[str],
        thresholds: Thresholds = Thresholds(),
        lexicon: PathLike | None = None,
    ):
        self.speech, self.thresholds = speech, thresholds
        self.families: dict[str, str] = {}
        self.columns: dict[str, pd.Series] = {}
        self._metrics: list[str] = []
        self._named = set(names)
        for name in names or speech.spanning.labels or ["phone" if speech.spanning.offsets else "all"]:
            self._add(name)
        self.families |= dict.fromkeys(self.columns, COLUMN_FAMILY)
        for name, family in self.families.items():
            if family in SPAN_FAMILIES and family not in FAMILIES_OF_UNIT.get(speech.unit, ()):
                raise InputError(f"The target {name} belongs to single {family}s: add --pooling {family}.")
        self._lexicon = read_lexicon(Path(lexicon)) if lexicon else {}
        self._drop_the_impossible()
        self._parser = find_parser(speech.job.cache) if self._reading("transcript") else None
        self._voices = voices_to_match(speech.corpus) if self._metrics else {}
        self._panel = Panel()
        speech.annotations  # noqa: B018  # an unknown tier is refused now
        if self._metrics:
            self._panel = open_panel(speech.job, speech.corpus, self._metrics, has_voices=bool(self._voices))

    def of_family(self, family: str) -> list[str]:
        return [name for name in self.families if self.families[name] == family]

    def table(self) -> pd.DataFrame:
        """A column for each target and a row for each usable utterance or span, indexed by utterance id."""
        speech = self.speech
        ids = pd.Index(speech.recordings.corpus.ids if speech.spans is None else speech.spans["id"], name="id")
        columns = {name: column.reindex(ids).array for name, column in self.columns.items()}
        columns |= {name: speech.values_of(name).array for name in self.of_family(TIER_FAMILY)}
        if self._metrics:
            scores = self._scores()
            columns |= {name: scores[name].reindex(ids).array for name in self._panel.columns}
        doubted = speech.doubted if self._needs_alignments and self._reading("transcript") else ()
        step = TargetStep(speech, self.thresholds, self._parser, self._lexicon, doubted)
        for family in filter(self.of_family, FAMILIES):
            rows = step.values(FAMILIES[family], self.of_family(family))
            for name in self.of_family(family):
                kind = "category" if TARGETS[name].is_class else float
                columns[name] = pd.Series([row.get(name) for row in rows], dtype=kind).array
        table = pd.DataFrame({name: columns[name] for name in self.families}, ids)
        unmarked = [name for name in self.of_family("phone") if name not in self._named and table[name].isna().all()]
        if unmarked and len(unmarked) < table.shape[1]:
            speech.job.note(f"No {' or '.join(unmarked)} target: the phones' labels mark none.")
            return table.drop(columns=unmarked)
        return table

    def provenance(self) -> dict[str, Any]:
        complexity = None
        if "word_complexity" in self.families:
            complexity = "an estimate from frequency and length"
            if self._lexicon:
                complexity = "the lexicon's ratings, else an estimate"
        return {
            **(self.speech.provenance() if self._needs_alignments else {"aligner": None, "aligned": 0}),
            "min_confidence": self.speech.min_confidence,
            "metrics": self._panel.provenance(),
            "word_complexity": complexity,
        }

    @property
    def _needs_alignments(self) -> bool:
        reads_vowels = self.speech.can_align and not self.families.keys().isdisjoint(FORMANTS)
        return self.speech.rows_need_alignments or reads_vowels or bool(self._reading("alignment", "span"))

    def _reading(self, *inputs: str) -> list[str]:
        """The wanted families that are computed from one of these inputs."""
        return [name for name, family in FAMILIES.items() if family.reads in inputs and self.of_family(name)]

    def _add(self, written: str) -> None:
        if written in self.speech.spanning.labels:
            self.families[annotation_name(written)] = TIER_FAMILY
            return
        corpus = self.speech.corpus
        prefix, _, rest = written.partition(":")
        only, name = (prefix, rest) if prefix in ("column", "family") and rest else (None, written)
        # "text" is always a column as well as a family, but a transcript is no label.
        is_column = only == "column" or (not only and name != "text" and corpus.find_column(label_kind(name)[0]))
        families = [] if is_column else _families_named(name, self.speech.unit)
        if only == "family":
            check_known("family", [name], FAMILIES)
            families = [name]
        for family in families:
            self.families |= dict.fromkeys(FAMILIES[family].targets, family)
        if is_column:
            column = read_label(corpus, name)
            self.columns[str(column.name)] = column
            self.speech.job.note(describe_label(column))
            if not only and name in FAMILIES:
                self.speech.job.note(f"{name} is the corpus's column. For the built-in targets, write family:{name}.")
        elif name in TARGETS:
            self.families[name] = TARGETS[name].family
        elif not only and (scores := columns_named(name)):
            self._metrics.append(name)
            self.families |= dict.fromkeys((score.name for score in scores), METRIC_FAMILY)
        elif not families:
            columns = f"the corpus's columns ({listed(corpus.columns, 20) or 'none'})"
            advice = f"Choose from `speechprobe list targets`, {listed(UTTERANCE_FAMILIES)}, the metrics, or {columns}."
            raise unknown("target", name, [*TARGETS, *FAMILIES, *METRICS, *corpus.columns], advice)

    def _drop_the_impossible(self) -> None:
        """Without English transcripts there are no text targets, and no alignments but the user's."""
        impossible = (
            self._reading("transcript") if self.speech.uses_files else self._reading("alignment", "transcript", "span")
        )
        if not impossible or not self.speech.why_no_english:
            return
        self.families = {name: family for name, family in self.families.items() if family not in impossible}
        message = f"No {', '.join(impossible)} targets: {self.speech.why_no_english}."
        if not self.families:
            raise InputError(message if impossible == ["text"] else f"{message} Give TextGrids with --alignments.")
        self.speech.job.note(message)

    def _scores(self) -> pd.DataFrame:
        job, recordings, cache = self.speech.job, self.speech.recordings, AudioCache()
        recordings = replace(recordings, corpus=cache.holding(recordings.corpus))
        voices = {name: cache.hold(audio) for name, audio in self._voices.items()}
        return PanelRunner(job, self._panel, audible(job, recordings), voices).measure().values


def _families_named(name: str, unit: str) -> list[str]:
    if name == "all":
        return list(FAMILIES_OF_UNIT.get(unit, UTTERANCE_FAMILIES))
    return [name] if name in FAMILIES and name not in TARGETS else []
