"""A family's targets for a corpus, through the cache."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speechprobe.corpus.alignment.dictionary import why_not_english
from speechprobe.corpus.alignment.intervals import Alignment
from speechprobe.corpus.alignment.phones import is_vowel
from speechprobe.corpus.alignment.words import written_words
from speechprobe.corpus.audio import Audio
from speechprobe.corpus.records import Utterance
from speechprobe.corpus.spans import SpannedCorpus
from speechprobe.engine.stage import Stage, Step
from speechprobe.engine.workers import Needs
from speechprobe.errors import listed
from speechprobe.features.acoustic import RATE
from speechprobe.features.frames import FORMANTS, TRACKS
from speechprobe.features.phonology import features_of
from speechprobe.features.registry import FAMILIES
from speechprobe.features.settings import Thresholds
from speechprobe.features.spans import FROM_THE_CHART, ONLY_IN_ENGLISH
from speechprobe.features.target import Family, Value
from speechprobe.storage.cache import Store
from speechprobe.storage.digest import digest
from speechprobe.storage.shards import Entry

Values = dict[str, Value]


@dataclass(frozen=True)
class TargetStep:
    """``parser`` is spaCy's folder. The ``doubted`` utterances' transcripts do not fit their audio, and are not parsed."""

    speech: SpannedCorpus
    thresholds: Thresholds
    parser: Path | None = None
    lexicon: Mapping[str, float] = field(default_factory=dict)
    doubted: Collection[str] = ()

    def values(self, family: Family, wanted: Collection[str]) -> list[Values]:
        """At least the ``wanted`` targets' values for each row: each usable utterance, or each span."""
        spans = self.speech.spans
        if family.reads == "span":
            return self._of_spans(family, wanted)
        if family.reads == "frame":
            return self._of_frames(family, wanted)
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
        own = self.speech.phones_of_rows if family.name == "phone" else spans
        if not set(wanted).isdisjoint(FROM_THE_CHART):
            strangers = [label for label in own["label"].dropna().unique() if features_of(label) is None]
            if strangers:
                self.speech.job.note(
                    f"These labels are not single phones of ARPAbet or the IPA, so they have no phonological "
                    f"features: {listed(sorted(strangers), 40)}."
                )
        rows = []
        for name, (start, end, label) in zip(spans["id"], own[["start", "end", "label"]].to_numpy(), strict=True):
            withheld = dict.fromkeys(ONLY_IN_ENGLISH if name in foreign else ())
            rows.append({} if pd.isna(label) else family.compute(family.analyse(start, end, label)) | withheld)
        return rows

    def _of_frames(self, family: Family, wanted: Collection[str]) -> list[Values]:
        speech, with_formants = self.speech, not set(wanted).isdisjoint(FORMANTS)
        assert speech.spans is not None
        times = {name: rows["start"].tolist() for name, rows in speech.spans.groupby("id", sort=False)}
        items = {u.id: (u.audio, times[u.id], with_formants) for u in speech.recordings.corpus if u.id in times}
        step = self._step(family, partial(_analyse_frames, family.name, self.thresholds), Needs(24, batch=8))
        step = replace(step, recipe={**step.recipe, "formants": with_formants})
        stage = Stage(speech.job, step, items, lambda name: digest(speech.recordings.keys[name], times[name]))
        totals = stage.records(family.name)
        tracks = pd.DataFrame(np.nan, speech.spans.index, [*TRACKS, *FORMANTS])
        if totals:
            found = np.concatenate(stage.arrays(totals, "tracks"))
            tracks.iloc[speech.spans["id"].isin(list(totals)).to_numpy(), : found.shape[1]] = found
        # An utterance whose speaker is not named is centred by itself.
        voices = {u.id: (u.speaker or "").casefold() or f"/{u.id}" for u in speech.recordings.corpus}
        for column, track in enumerate(TRACKS):
            sums = pd.DataFrame([total[column] for total in totals.values()], list(totals), ["sum", "frames"])
            by_voice = sums.groupby(voices).sum()
            means = speech.spans["id"].map(voices).map(by_voice["sum"] / by_voice["frames"])
            tracks[f"{track}_centred"] = tracks[track] - means.astype(float)
        if with_formants:
            tracks.loc[tracks["f0"].isna() | ~self._in_vowels(), list(FORMANTS)] = np.nan
        return list(map(family.compute, tracks.to_dict("records")))

    def _in_vowels(self) -> Any:
        if not self.speech.can_align:
            self.speech.job.note("Without alignments, formants are read on all voiced frames, not on vowels alone.")
            return np.True_
        labels = self.speech.phones_of_rows["label"]
        return labels.isin(list(filter(is_vowel, labels.dropna().unique())))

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
            "thresholds": _thresholds_for(family, asdict(self.thresholds)),
            "libraries": {name: version(name) for name in family.libraries},
        }
        # Thresholds that the family does not use stand at their defaults, so that changing them recomputes nothing.
        # A cache that already holds values under the full set goes on serving them.
        if not Store.at(self.speech.job.cache, "targets", recipe).shards():
            used = {name: getattr(self.thresholds, name) for name in family.thresholds}
            recipe["thresholds"] = _thresholds_for(family, asdict(Thresholds()) | used)
        return Step("targets", f"{family.name.capitalize()} targets", recipe, task, needs)


def _thresholds_for(family: Family, thresholds: dict[str, float]) -> dict[str, float]:
    """The formant ceiling is only in the recipe of the family that uses it."""
    return {name: value for name, value in thresholds.items() if name != "formant_ceiling" or name in family.thresholds}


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


def _analyse_frames(name: str, thresholds: Thresholds, item: tuple[Audio, list[float], bool]) -> Entry:
    audio, times, with_formants = item
    return FAMILIES[name].analyse(audio.load(RATE), times, thresholds, with_formants)
