"""Audio that is decoded once and resampled once for each rate, for jobs in which many models hear it in turn."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import psutil

from speechprobe.corpus.audio import Audio, resample
from speechprobe.corpus.records import Corpus

Decoded = tuple[np.ndarray, int]


class AudioCache:
    """Holds samples in up to a quarter of the free memory. What comes after that is decoded each time."""

    def __init__(self, room: int | None = None):
        self._room = psutil.virtual_memory().available // 4 if room is None else room
        self._samples: dict[tuple[Audio, int | None], Decoded] = {}

    def __reduce__(self) -> tuple:
        return AudioCache, (0,)  # another process gets an empty one

    def get(self, audio: Audio, rate: int | None, make: Callable[[], Decoded]) -> Decoded:
        if (audio, rate) in self._samples:
            return self._samples[audio, rate]
        made = make()
        if made[0].nbytes <= self._room:
            self._room -= made[0].nbytes
            self._samples[audio, rate] = made
        return made

    def hold(self, audio: Audio) -> Audio:
        return (
            audio
            if isinstance(audio, CachedAudio)
            else CachedAudio(audio.source, audio.start, audio.end, audio.channel, audio.contents, self)
        )

    def holding(self, corpus: Corpus) -> Corpus:
        return corpus.having(replace(utterance, audio=self.hold(utterance.audio)) for utterance in corpus)


@dataclass(frozen=True)
class CachedAudio(Audio):
    cache: AudioCache = field(default_factory=AudioCache, compare=False)

    def decode(self, rate: int | None = None) -> Decoded:
        samples, native_rate = self.cache.get(self, None, super().decode)
        if rate and rate != native_rate:
            samples, native_rate = self.cache.get(self, rate, lambda: (resample(samples, native_rate, rate), rate))
        return samples.copy(), native_rate  # so that no model can change what the next one hears

    def inspect(self, pieces: list[np.ndarray] | None = None) -> dict[str, Any]:
        kept = [] if pieces is None else pieces
        facts = super().inspect(kept)
        self.cache.get(self, None, lambda: (np.concatenate(kept), facts["rate"]))
        return facts
