"""Loudness and sibilance, which need no model."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from scipy import fft

from speechprobe.errors import Unusable

_GATE_SECONDS = 0.4


def loudness(files: Mapping[str, Path], device: str) -> Callable[[np.ndarray, int], float]:
    import pyloudnorm

    def integrated(samples: np.ndarray, rate: int) -> float:
        if len(samples) < _GATE_SECONDS * rate:
            raise Unusable(f"too short: loudness is gated in blocks of {_GATE_SECONDS} s")
        return pyloudnorm.Meter(rate).integrated_loudness(samples.astype(float))

    return integrated


def sibilance(files: Mapping[str, Path], device: str) -> Callable[[np.ndarray, int], float]:
    def ratio(samples: np.ndarray, rate: int) -> float:
        """Power from 4 to 10 kHz over power from 0.3 to 4 kHz, as Ozkose et al. define it."""
        power, hertz = np.abs(fft.rfft(samples.astype(float))) ** 2, fft.rfftfreq(len(samples), 1 / rate)
        return power[(hertz >= 4000) & (hertz <= 10000)].sum() / (power[(hertz >= 300) & (hertz < 4000)].sum() + 1e-12)

    return ratio
