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
from speechprobe.corpus.recordings import Recordings, check_audio
from speechprobe.corpus.records import Corpus, Utterance
from speechprobe.engine.job import Job
from speechprobe.engine.stage import Stage, Step, model_needs
from speechprobe.engine.workers import Needs
from speechprobe.errors import InputError, Unusable
from speechprobe.quality.error_rates import count_errors, language_code
from speechprobe.quality.metrics import chunks
from speechprobe.quality.metrics.panel import Panel
from speechprobe.quality.metrics.scorer import Scorer
from speechprobe.resident import release
from speechprobe.storage.digest import digest
from speechprobe.storage.shards import Entry

SHORTEST_SECONDS = 0.15  # NISQA's limit, and less than a syllable
AUDIBLE_PEAK = 1e-3  # -60 dB
# The words that tell a metric's three kinds of entry apart in the cache's recipes. They are never shown.
_OF_CLIPS, _OF_CHUNKS, _OF_TEXT = "Scoring", "Following", "Transcribing for"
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
    return recordings.keeping(job, recordings.stage(job, step).records("audio"))


@dataclass
class Measurements:
    """``values`` and ``weights`` are by id, and ``chunks`` has ``id``, ``metric``, ``position`` and ``value``."""

    values: pd.DataFrame
    weights: dict[str, pd.Series] = field(default_factory=dict)
    chunks: list[pd.DataFrame] = field(default_factory=list)
    sibilance_rate: int | None = None


class PanelRunner:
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
        values = self.found.values
        ways = {"scores": self._scores, "voice": self._similarity, "transcript": self._error_rate}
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

    def score_sets(self, scorer: Scorer, natural: str) -> dict[str, float]:
        """By system. Natural speech gets none, since it is the reference."""
        sets: dict[str, list[Utterance]] = {}
        for utterance in self.recordings.corpus:
            sets.setdefault(utterance.labels["system"], []).append(utterance)
        if natural not in sets:
            return {}
        multilingual = any(u.language and language_code(u.language, "") != "en" for u in self.recordings.corpus)
        audio = {system: [u.audio for u in clips] for system, clips in sets.items()}
        contents = {system: sorted(self.recordings.keys[u.id] for u in clips) for system, clips in sets.items()}
        items = {system: (audio[system], audio[natural], multilingual) for system in sets if system != natural}
        step = self._step(scorer, _OF_CLIPS, _score_set)
        try:
            stage = Stage(self.job, step, items, lambda name: digest(contents[name], contents[natural], multilingual))
            return stage.records(scorer.metric.name)
        finally:
            release()

    def _step(self, scorer: Scorer, of: str, task: Callable[..., Entry], **settings: Any) -> Step:
        needs = Needs(at_once=1, local=True) if scorer.metric.environment else model_needs(self.job)
        doing = {_OF_CLIPS: "Scoring", _OF_CHUNKS: "Scoring chunks by", _OF_TEXT: "Transcribing for"}[of]
        recipe = scorer.identity() | settings | {"of": of}
        return Step(
            "scores", f"{doing} {scorer.metric.name}", recipe, partial(task, scorer, self.job.asked_device), needs
        )

    def _outputs(self, scorer: Scorer, recordings: Recordings, rate: int | None = None) -> dict[str, np.ndarray]:
        """By id, what the metric's model gives for each clip: its scores, or its voice's vector."""
        step = self._step(scorer, _OF_CLIPS, partial(_score_clip, rate or scorer.metric.rate), at=rate)
        stage = recordings.stage(self.job, step)
        usable = stage.records(scorer.metric.name)
        return {name: rows[0] for name, rows in zip(usable, stage.arrays(usable, "values"), strict=True)}

    def _scores(self, scorer: Scorer) -> None:
        metric, recordings, rate = scorer.metric, self.recordings, None
        if metric.name == "sibilance":
            recordings, rate = self._at_common_rate()
        names = [column.name for column in metric.columns]
        scores = self._outputs(scorer, recordings, rate) if recordings else {}
        self.found.values[names] = pd.DataFrame.from_dict(scores, orient="index", columns=names, dtype=float)
        shown = next(name for name in names if name in self.panel.columns)
        for clip, (positions, rows) in self._chunks(scorer).items():
            self._add_chunks(clip, shown, positions, rows[:, names.index(shown)])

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
        metric = scorer.metric.name
        vectors = self._outputs(scorer, self.recordings)
        wanted = self._voice_vectors(scorer)
        scores = {}
        for clip, vector in vectors.items():
            if clip not in wanted:
                self.job.skip(clip, metric, "its prompt or natural recording is missing or unusable")
                continue
            voice_key, voice = wanted[clip]
            is_the_voice_itself = clip in self.natural and voice_key == self.recordings.keys[clip]
            if not is_the_voice_itself:  # its likeness to itself says nothing
                scores[clip] = _unit(vector) @ voice
        self.found.values[metric] = pd.Series(scores, dtype=float)
        for clip, (positions, rows) in self._chunks(scorer).items():
            if clip in wanted:
                self._add_chunks(clip, metric, positions, _unit(rows) @ wanted[clip][1])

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
        vectors = self._outputs(scorer, recordings)
        usable = {clip: labels[audio] for clip, audio in self.voices.items() if labels[audio] in vectors}
        return {clip: (recordings.keys[label], _unit(vectors[label])) for clip, label in usable.items()}

    def _error_rate(self, scorer: Scorer) -> None:
        unit, items = scorer.metric.name, {}
        for utterance in self.recordings.corpus:
            try:
                if not utterance.text:
                    raise Unusable("no text")
                items[utterance.id] = utterance.audio, language_code(utterance.language, utterance.text)
            except Unusable as error:
                self.job.skip(utterance.id, unit, str(error))
        step = self._step(scorer, _OF_TEXT, _transcribe)
        stage = Stage(self.job, step, items, lambda clip: digest(self.recordings.keys[clip], items[clip][1]))
        transcripts = stage.records(unit)
        texts = {utterance.id: utterance.text or "" for utterance in self.recordings.corpus}
        spellings, counts = scorer.files.get("normalizer.json", [None])[0], {}
        for clip, transcript in transcripts.items():
            try:
                counts[clip] = count_errors(unit, texts[clip], transcript, items[clip][1], spellings)
            except Unusable as error:
                self.job.skip(clip, unit, str(error))
        table = pd.DataFrame.from_dict(counts, orient="index", columns=["errors", "length"], dtype=float)
        self.found.values[unit], self.found.weights[unit] = table["errors"] / table["length"], table["length"]
        self.found.values["transcript"] = pd.Series(transcripts, dtype="str")

    def _chunks(self, scorer: Scorer) -> dict[str, tuple[list[float], np.ndarray]]:
        """For each long clip, its chunks' positions and values."""
        long = [clip for clip in self.recordings.corpus.ids if self.recordings.seconds(clip) >= chunks.SHORTEST_SECONDS]
        if scorer.metric.name not in self.followed or not long:
            return {}
        step = self._step(scorer, _OF_CHUNKS, _score_chunks, chunk=chunks.CHUNK_SECONDS, hop=chunks.HOP_SECONDS)
        stage = self.recordings.keeping(self.job, long).stage(self.job, step)
        positions = stage.records(f"{scorer.metric.name} drift")
        values = stage.arrays(positions, "values")
        return {clip: (positions[clip], rows) for clip, rows in zip(positions, values, strict=True)}

    def _add_chunks(self, utterance: str, column: str, positions: list[float], values: np.ndarray) -> None:
        self.found.chunks.append(
            pd.DataFrame({"id": utterance, "metric": column, "position": positions, "value": values})
        )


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


def _score_clip(rate: int | None, scorer: Scorer, device: str | None, audio: Audio) -> Entry:
    return Entry(arrays={"values": scorer.score(device, *audio.decode(rate))[None]})


def _score_chunks(scorer: Scorer, device: str | None, audio: Audio) -> Entry:
    """Chunks without speech are passed over."""
    (samples, rate), positions, rows = audio.decode(scorer.metric.rate), [], []
    for chunk in chunks.slices(len(samples), rate):
        try:
            if _is_audible(samples[chunk]):
                rows.append(scorer.score(device, samples[chunk].copy(), rate))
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
