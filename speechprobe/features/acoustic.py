"""Acoustic targets: frame statistics as pyAudioAnalysis defines them, and Praat's voice measures."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speechprobe.errors import Unusable, first_line
from speechprobe.features.settings import Thresholds
from speechprobe.features.target import Family, mean, ratio

RATE = 16000
_WINDOW, _STEP = 800, 400
_FRAMES_AT_ONCE = 128  # stays in the processor's cache
_EPSILON = np.finfo(float).eps
# Praat's standard arguments: the whole sound, periods of 0.1 to 20 ms, neighbours within a factor of 1.3.
_PERIODS = (0, 0, 0.0001, 0.02, 1.3)
_AMPLITUDE_FACTOR = 1.6


class Sound:
    """One utterance at 16 kHz. Pitch is tracked once, and jitter and shimmer reuse it."""

    def __init__(self, samples: np.ndarray, thresholds: Thresholds):
        import parselmouth  # GPL, so imported only by the work that needs it

        self._call = parselmouth.praat.call
        self.samples = samples.astype(np.float64)
        shortest = max(_WINDOW, math.ceil(3 * RATE / thresholds.pitch_floor) + 1)  # Praat needs three periods
        if len(samples) < shortest:
            raise Unusable(f"too short: {len(samples) / RATE:.3f} s, and acoustic targets need {shortest / RATE:.3f} s")
        self._praat = parselmouth.Sound(self.samples, RATE)
        try:
            self._pitch = self._praat.to_pitch(None, thresholds.pitch_floor, thresholds.pitch_ceiling)
        except parselmouth.PraatError as error:
            if "memory" in str(error):
                raise MemoryError from error
            raise Unusable(f"Praat found no pitch: {first_line(error)}") from error
        frequencies = self._pitch.selected_array["frequency"]
        self.voiced, self.unvoiced_frames = frequencies[frequencies > 0], np.count_nonzero(frequencies == 0)

    @cached_property
    def frames(self) -> dict[str, np.ndarray]:
        centred = self.samples - self.samples.mean()
        frames = sliding_window_view(centred / (np.abs(centred).max() + 1e-10), _WINDOW)[::_STEP]
        blocks = [
            _describe(frames[start : start + _FRAMES_AT_ONCE]) for start in range(0, len(frames), _FRAMES_AT_ONCE)
        ]
        return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}

    @cached_property
    def _pulses(self) -> Any:
        return self._call([self._praat, self._pitch], "To PointProcess (cc)")

    def jitter(self) -> float:
        return self._call(self._pulses, "Get jitter (local)", *_PERIODS)

    def shimmer(self) -> float:
        return self._call([self._praat, self._pulses], "Get shimmer (local)", *_PERIODS, _AMPLITUDE_FACTOR)


def _describe(frames: np.ndarray) -> dict[str, np.ndarray]:
    tenths = np.square(frames).reshape(len(frames), 10, -1).sum(2)
    shares = tenths / (tenths.sum(1, keepdims=True) + _EPSILON)
    bins = _WINDOW // 2
    spectrum = np.abs(np.fft.rfft(frames))[:, :bins]
    spectrum /= np.maximum(spectrum.max(1, keepdims=True), _EPSILON)
    return {
        "energy": tenths.sum(1) / _WINDOW,
        "crossings": np.abs(np.diff(np.sign(frames))).sum(1) / 2 / (_WINDOW - 1),
        "entropy": -(shares * np.log2(shares + _EPSILON)).sum(1),
        # Bins count from 1, as in pyAudioAnalysis, which puts the centroid one bin above librosa's.
        "centroid": (spectrum * np.arange(1, bins + 1)).sum(1) / bins / (spectrum.sum(1) + _EPSILON),
    }


ACOUSTIC = Family(
    "acoustic", 1, "audio", Sound, thresholds=("pitch_floor", "pitch_ceiling"), libraries=("praat-parselmouth",)
)
_add = ACOUSTIC.add
_add("total_duration", "s", "length of the audio", lambda s: len(s.samples) / RATE)
_add("stdev_energy", "peak²", "population SD of frame energy", lambda s: s.frames["energy"].std())
_add("zero_crossing_rate", "per sample", "mean rate of sign changes", lambda s: s.frames["crossings"].mean())
_add("energy_entropy", "bits", "mean entropy of the energy in a frame's tenths", lambda s: s.frames["entropy"].mean())
_add("spectral_centroid", "share of 8 kHz", "mean centre of the spectrum", lambda s: s.frames["centroid"].mean())
_add("mean_pitch", "Hz", "mean over voiced frames", lambda s: mean(s.voiced))
_add("local_jitter", "fraction", "Praat's local jitter", Sound.jitter)
_add("local_shimmer", "fraction", "Praat's local shimmer", Sound.shimmer)
_add(
    "voiced_to_unvoiced_ratio",
    "ratio",
    "voiced pitch frames over unvoiced ones",
    lambda s: ratio(len(s.voiced), s.unvoiced_frames),
)
