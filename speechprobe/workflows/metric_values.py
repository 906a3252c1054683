"""A panel's values for a corpus, through the cache, with one model in memory at a time."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile

from speechprobe.corpus.audio import Audio
from speechprobe.corpus.records import Corpus, Utterance
from speechprobe.errors import InputError, Unusable
from speechprobe.quality import drift
from speechprobe.quality.error_rates import count_errors, language_code
from speechprobe.quality.metrics.scorer import Scorer
from speechprobe.resident import release
from speechprobe.storage.digest import digest
from speechprobe.storage.shards import Entry
from speechprobe.workflows.job import Job
from speechprobe.workflows.panel import Panel
from speechprobe.workflows.recordings import Recordings, check_audio
from speechprobe.workflows.stage import Stage, Step
from speechprobe.workflows.vectors import needs_of
from speechprobe.workflows.workers import Needs

SHORTEST_SECONDS = 0.15  # NISQA's limit, and less than a syllable
AUDIBLE_PEAK = 1e-3  # -60 dB
_NARROWEST_RATE, _FULL_BAND_RATE = 16000, 22050


def audible(job: Job, recordings: Recordings) -> Recordings:
    """Some metrics rate silence or a click above clean speech, so such output is a failure and gets no score."""
    step = Step(
        "audio",
        "Checking levels",
        {"version": 1, "peak": AUDIBLE_PEAK, "shortest": SHORTEST_SECONDS},
        _level,
        Needs(batch=32),
    )
    return recordings.keeping(job, Stage(job, step, recordings.audio_by_key()).records(recordings.own_keys(), "audio"))


@dataclass
class Measurements:
    """``values`` and ``weights`` are by id, and ``chunks`` has ``id``, ``metric``, ``position`` and ``value``."""

    values: pd.DataFrame
    weights: dict[str, pd.Series] = field(default_factory=dict)
    chunks: list[pd.DataFrame] = field(default_factory=list)
    sibilance_rate: int | None = None


class Measuring:
    """``voices`` gives the voice that each clip should have. The ``followed`` metrics also score long clips in chunks."""

    def __init__(
        self,
        job: Job,
        panel: Panel,
        recordings: Recordings,
        voices: Mapping[str, Audio],
        followed: Sequence[str] = (),
        natural: str | None = None,
    ):
        self.job, self.panel, self.recordings, self.voices, self.followed = job, panel, recordings, voices, followed
        self.natural = {u.id for u in recordings.corpus if natural and u.labels.get("system") == natural}
        self.found = Measurements(pd.DataFrame(index=pd.Index(recordings.corpus.ids, name="id")))

    def measure(self) -> Measurements:
        values, ways = (
            self.found.values,
            {"scores": self._scores, "voice": self._similarity, "transcript": self._error_rate},
        )
        try:
            for scorer in self.panel.scorers.values():
                if scorer.metric.kind in ways:
                    ways[scorer.metric.kind](scorer)
        finally:
            release()
        for name, saved in self.panel.predictors.items():
            values[name] = pd.Series(saved.rate(self.job, self.recordings), dtype=float)
        for name, given in self.panel.given.items():
            values[name] = given
        if "elapsed" in values:
            self.found.weights["rtf"] = values.index.to_series().map(self.recordings.seconds)
            values["rtf"] = values["elapsed"] / self.found.weights["rtf"]
        return self.found

    def _stage(
        self, scorer: Scorer, what: str, task: Callable[..., Entry], items: Mapping[str, Any], **recipe: Any
    ) -> Stage:
        needs = Needs(at_once=1, local=True) if scorer.metric.environment else needs_of(self.job, [])
        label = f"{what} {scorer.metric.name}"
        step = Step(
            "scores",
            label,
            scorer.identity() | recipe | {"of": what},
            partial(task, scorer, self.job.asked_device),
            needs,
        )
        return Stage(self.job, step, items)

    def _heard(
        self, scorer: Scorer, recordings: Recordings, stage: str, rate: int | None = None
    ) -> dict[str, np.ndarray]:
        found = self._stage(
            scorer, "Scoring", partial(_hear, rate or scorer.metric.rate), recordings.audio_by_key(), at=rate
        )
        usable = found.records(recordings.own_keys(), stage)
        return {
            name: rows[0]
            for name, rows in zip(usable, found.arrays([recordings.keys[n] for n in usable], "values"), strict=True)
        }

    def _scores(self, scorer: Scorer) -> None:
        metric, recordings, rate = scorer.metric, self.recordings, None
        if metric.name == "sibilance":
            recordings, rate = self._at_common_rate()
        names = [column.name for column in metric.columns]
        scores = self._heard(scorer, recordings, metric.name, rate) if recordings else {}
        self.found.values[names] = pd.DataFrame.from_dict(scores, orient="index", columns=names, dtype=float)
        shown = next(name for name in names if name in self.panel.columns)
        for name, (positions, rows) in self._chunks(scorer).items():
            self._add_chunks(name, shown, positions, rows[:, names.index(shown)])

    def _at_common_rate(self) -> tuple[Any, int | None]:
        """The sibilant band reaches 10 kHz, so where one clip stops short of that, all are made to."""
        rates = {name: int(self.recordings.facts[name]["rate"]) for name in self.recordings.corpus.ids}
        wide = {name: rate for name, rate in rates.items() if rate >= _NARROWEST_RATE}
        for name in rates.keys() - wide.keys():
            self.job.skip(name, "sibilance", f"at {rates[name]} Hz it lacks the sibilant band")
        if (lowest := min(wide.values(), default=_FULL_BAND_RATE)) < _FULL_BAND_RATE:
            self.found.sibilance_rate = lowest
            if len(set(wide.values())) > 1:
                self.job.note(f"Sibilance is compared at {lowest} Hz, the lowest sample rate among the clips.")
        return self.recordings.keeping(self.job, wide) if wide else None, self.found.sibilance_rate

    def _similarity(self, scorer: Scorer) -> None:
        name, keys = scorer.metric.name, self.recordings.keys
        vectors = {own: _unit(vector) for own, vector in self._heard(scorer, self.recordings, name).items()}
        wanted = self._voice_vectors(scorer)
        scores = {}
        for own in vectors:
            if own not in wanted:
                self.job.skip(own, name, "its prompt or natural recording is missing or unusable")
            elif own not in self.natural or wanted[own][0] != keys[own]:  # its likeness to itself says nothing
                scores[own] = vectors[own] @ wanted[own][1]
        self.found.values[name] = pd.Series(scores, dtype=float)
        for own, (positions, rows) in self._chunks(scorer).items():
            if own in wanted:
                self._add_chunks(own, name, positions, _unit(rows) @ wanted[own][1])

    def _voice_vectors(self, scorer: Scorer) -> dict[str, tuple[str, np.ndarray]]:
        """By id, the content key and unit vector of the voice to match."""
        labels = {
            audio: f"{audio.source} as a voice to match ({n})"
            for n, audio in enumerate(dict.fromkeys(self.voices.values()), 1)
        }
        corpus = Corpus("Voices to match", [Utterance(label, audio) for audio, label in labels.items()])
        try:
            recordings = audible(self.job, check_audio(self.job, corpus))
        except InputError:  # the other metrics still stand
            self.job.note(f"No {scorer.metric.name}: no prompt or natural recording is usable; see skipped.csv.")
            return {}
        vectors = self._heard(scorer, recordings, scorer.metric.name)
        usable = {own: labels[audio] for own, audio in self.voices.items() if labels[audio] in vectors}
        return {own: (recordings.keys[label], _unit(vectors[label])) for own, label in usable.items()}

    def _error_rate(self, scorer: Scorer) -> None:
        unit, languages, keys, items = scorer.metric.name, {}, {}, {}
        for u in self.recordings.corpus:
            try:
                if not u.text:
                    raise Unusable("no text")
                languages[u.id] = language_code(u.language, u.text)
                keys[u.id] = digest(self.recordings.keys[u.id], languages[u.id])
                items[keys[u.id]] = u.audio, languages[u.id]
            except Unusable as error:
                self.job.skip(u.id, unit, str(error))
        transcripts = self._stage(scorer, "Transcribing for", _transcribe, items).records(keys, unit)
        spellings, counts = scorer.files.get("normalizer.json", [None])[0], {}
        for u in (u for u in self.recordings.corpus if u.id in transcripts):
            try:
                counts[u.id] = count_errors(unit, u.text or "", transcripts[u.id], languages[u.id], spellings)
            except Unusable as error:
                self.job.skip(u.id, unit, str(error))
        table = pd.DataFrame.from_dict(counts, orient="index", columns=["errors", "length"], dtype=float)
        self.found.values[unit], self.found.weights[unit] = table["errors"] / table["length"], table["length"]
        self.found.values["transcript"] = pd.Series(transcripts, dtype="str")

    def _chunks(self, scorer: Scorer) -> dict[str, tuple[list[float], np.ndarray]]:
        """For each long clip, its chunks' positions and values."""
        long = [u for u in self.recordings.corpus if self.recordings.seconds(u.id) >= drift.SHORTEST_SECONDS]
        if scorer.metric.name not in self.followed or not long:
            return {}
        keys = {u.id: self.recordings.keys[u.id] for u in long}
        shape = {"chunk": drift.CHUNK_SECONDS, "hop": drift.HOP_SECONDS}
        stage = self._stage(scorer, "Following", _follow, {keys[u.id]: u.audio for u in long}, **shape)
        positions = stage.records(keys, f"{scorer.metric.name} drift")
        return dict(
            zip(
                positions,
                zip(positions.values(), stage.arrays([keys[n] for n in positions], "values"), strict=True),
                strict=True,
            )
        )

    def _add_chunks(self, utterance: str, column: str, positions: list[float], values: np.ndarray) -> None:
        self.found.chunks.append(
            pd.DataFrame({"id": utterance, "metric": column, "position": positions, "value": values})
        )

    def score_sets(self, scorer: Scorer, natural: str) -> dict[str, float]:
        """By system. Natural speech gets none, since it is the reference."""
        sets: dict[str, list[Utterance]] = {}
        for utterance in self.recordings.corpus:
            sets.setdefault(utterance.labels["system"], []).append(utterance)
        reference = sets.pop(natural, [])
        multilingual = any(u.language and language_code(u.language, "") != "en" for u in self.recordings.corpus)
        contents = {
            name: sorted(self.recordings.keys[u.id] for u in own) for name, own in (sets | {natural: reference}).items()
        }
        keys = {name: digest(contents[name], contents[natural], multilingual) for name in sets if reference}
        items = {
            keys[name]: ([u.audio for u in sets[name]], [u.audio for u in reference], multilingual) for name in keys
        }
        try:
            return self._stage(scorer, "Scoring", _score_set, items).records(keys, scorer.metric.name)
        finally:
            release()


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _is_audible(samples: np.ndarray) -> bool:
    return bool(np.ptp(samples) >= 2 * AUDIBLE_PEAK)


def _level(audio: Audio) -> Entry:
    samples, rate = audio.decode()
    if len(samples) < SHORTEST_SECONDS * rate:
        raise Unusable(f"too short: {len(samples) / rate:.2f} s cannot hold speech")
    if not _is_audible(samples):
        raise Unusable("silent: the audio never reaches -60 dB")
    return Entry()


def _hear(rate: int | None, scorer: Scorer, device: str | None, audio: Audio) -> Entry:
    return Entry(arrays={"values": scorer.hear(device, *audio.decode(rate))[None]})


def _follow(scorer: Scorer, device: str | None, audio: Audio) -> Entry:
    """Chunks without speech are passed over."""
    (samples, rate), positions, rows = audio.decode(scorer.metric.rate), [], []
    for chunk in drift.chunks(len(samples), rate):
        try:
            if _is_audible(samples[chunk]):
                rows.append(scorer.hear(device, samples[chunk].copy(), rate))
                positions.append((chunk.start + chunk.stop) / 2 / len(samples))
        except Unusable as error:
            if not error.lasting:
                raise
    if len(rows) < 2:
        raise Unusable("fewer than two of its chunks hold speech")
    return Entry(positions, {"values": np.array(rows)})


def _transcribe(scorer: Scorer, device: str | None, item: tuple[Audio, str]) -> Entry:
    return Entry(scorer.call(device, *item[0].decode(scorer.metric.rate), item[1]))


def _score_set(scorer: Scorer, device: str | None, item: tuple[list[Audio], list[Audio], bool]) -> Entry:
    with tempfile.TemporaryDirectory() as system, tempfile.TemporaryDirectory() as natural:
        for folder, clips in ((system, item[0]), (natural, item[1])):
            for number, audio in enumerate(clips):
                soundfile.write(Path(folder, f"{number:07d}.wav"), *audio.decode(), "FLOAT")
        return Entry(scorer.call(device, system, natural, item[2]))
