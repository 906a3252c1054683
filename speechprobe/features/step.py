"""A family's targets for a corpus, through the cache."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from speechprobe.corpus.alignment.dictionary import why_not_english
from speechprobe.corpus.alignment.intervals import Alignment
from speechprobe.corpus.alignment.step import AlignedCorpus
from speechprobe.corpus.alignment.words import written_words
from speechprobe.corpus.audio import Audio
from speechprobe.corpus.records import Utterance
from speechprobe.engine.stage import Stage, Step
from speechprobe.engine.workers import Needs
from speechprobe.features.acoustic import RATE
from speechprobe.features.registry import FAMILIES
from speechprobe.features.settings import Thresholds
from speechprobe.features.spans import ONLY_IN_ENGLISH
from speechprobe.features.target import Family, Value
from speechprobe.storage.cache import Store
from speechprobe.storage.digest import digest
from speechprobe.storage.shards import Entry

Values = dict[str, Value]


@dataclass(frozen=True)
class TargetStep:
    """``parser`` is spaCy's folder. The ``doubted`` utterances' transcripts do not fit their audio, and are not parsed."""

    speech: AlignedCorpus
    thresholds: Thresholds
    parser: Path | None = None
    lexicon: Mapping[str, float] = field(default_factory=dict)
    doubted: Collection[str] = ()

    def values(self, family: Family, wanted: Collection[str]) -> list[Values]:
        """At least the ``wanted`` targets' values for each row: each usable utterance, or each phone or word."""
        spans = self.speech.spans
        if family.reads == "span":
            return self._of_spans(family, wanted)
        stages = {"audio": self._of_audio, "alignment": self._of_alignments, "transcript": self._of_transcripts}
        ids = self.speech.recordings.corpus.ids if spans is None else spans["id"]
        if list(wanted) == ["total_duration"]:  # known already, and hours of audio need not be analysed for it
            return [{"total_duration": round(self.speech.recordings.seconds(name) * RATE) / RATE} for name in ids]
        by_id = stages[family.reads](family).records(family.name)
        return [by_id.get(name, {}) for name in ids]

    def _of_spans(self, family: Family, wanted: Collection[str]) -> list[Values]:
        spans, foreign = self.speech.spans, set()
        assert spans is not None
        if not set(wanted).isdisjoint(ONLY_IN_ENGLISH):
            for utterance in self.speech.recordings.corpus:
                if reason := self._why_not_english(utterance):
                    self.speech.job.skip(utterance.id, family.name, f"no {' or '.join(ONLY_IN_ENGLISH)}: {reason}")
                    foreign.add(utterance.id)
        rows = []
        for name, *span in spans[["id", "start", "end", "label"]].itertuples(index=False):
            withheld = dict.fromkeys(ONLY_IN_ENGLISH if name in foreign else ())
            rows.append(family.compute(family.analyse(*span)) | withheld)
        return rows

    def _why_not_english(self, utterance: Utterance) -> str | None:
        alignment = self.speech.alignments.get(utterance.id)
        aligned = " ".join(word.label for word in alignment.words) if alignment else ""
        return why_not_english(utterance.language, utterance.text or aligned)

    def _of_audio(self, family: Family) -> Stage:
        task = partial(_analyse_audio, family.name, self.thresholds)
        step = self._step(family, task, Needs(worth_a_process=24, batch=8))
        return self.speech.recordings.stage(self.speech.job, step)

    def _of_alignments(self, family: Family) -> Stage:
        items = {}
        for utterance in self.speech.recordings.corpus:
            if alignment := self.speech.alignments.get(utterance.id):
                items[utterance.id] = (alignment.to_record(), not self._why_not_english(utterance))
        task = partial(_analyse_alignment, family.name, self.thresholds)
        step = self._step(family, task, Needs(worth_a_process=3000, batch=128))
        return Stage(self.speech.job, step, items, lambda name: digest(items[name]))

    def _of_transcripts(self, family: Family) -> Stage:
        job, items = self.speech.job, {}
        for utterance in self.speech.recordings.corpus:
            if not utterance.text:
                job.skip(utterance.id, family.name, "no transcript")
            elif utterance.id in self.doubted:
                reason = "the aligner doubts this transcript; asked for alone, text targets take it on trust"
                job.skip(utterance.id, family.name, reason)
            elif not_english := why_not_english(utterance.language, utterance.text):
                job.skip(utterance.id, family.name, not_english)
            else:
                words = written_words(utterance.text) if self.lexicon else []
                ratings = {word: self.lexicon[word] for word in words if word in self.lexicon}
                items[utterance.id] = (utterance.text, ratings)
        task = partial(_analyse_transcript, family.name, self.parser)
        step = self._step(family, task, Needs(worth_a_process=1500, batch=64))
        return Stage(job, step, items, lambda name: digest(items[name]))

    def _step(self, family: Family, task: Callable[[Any], Entry], needs: Needs) -> Step:
        recipe = {
            "family": family.name,
            "version": family.version,
            "targets": list(family.targets),
            "thresholds": asdict(self.thresholds),
            "libraries": {name: version(name) for name in family.libraries},
        }
        # Thresholds that the family does not use stand at their defaults, so that changing them recomputes nothing.
        # A cache that already holds values under the full set goes on serving them.
        if not Store.at(self.speech.job.cache, "targets", recipe).shards():
            used = {name: getattr(self.thresholds, name) for name in family.thresholds}
            recipe["thresholds"] = asdict(Thresholds()) | used
        return Step("targets", f"{family.name.capitalize()} targets", recipe, task, needs)


# Tasks travel to other processes, so they take a family by its name.
def _analyse_audio(name: str, thresholds: Thresholds, audio: Audio) -> Entry:
    family = FAMILIES[name]
    return Entry(family.compute(family.analyse(audio.load(RATE), thresholds)))


def _analyse_alignment(name: str, thresholds: Thresholds, item: tuple[dict[str, Any], bool]) -> Entry:
    family, (record, is_english) = FAMILIES[name], item
    return Entry(family.compute(family.analyse(Alignment.from_record(record), thresholds, is_english)))


def _analyse_transcript(name: str, parser: Path | None, item: tuple[str, dict[str, float]]) -> Entry:
    family, (text, ratings) = FAMILIES[name], item
    return Entry(family.compute(family.analyse(text, parser, ratings)))
