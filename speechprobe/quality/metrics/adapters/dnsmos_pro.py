"""DNSMOS Pro's three heads. A clip is repeated to 10 s, as in training."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

import librosa
import numpy as np
import torch


def load(files: Mapping[str, Path], device: str) -> Callable[[np.ndarray, int], list[float]]:
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated, and is how the weights are published
        heads = [torch.jit.load(file, map_location=device).eval() for file in files.values()]

    @torch.no_grad()
    def score(samples: np.ndarray, rate: int) -> list[float]:
        magnitudes = np.abs(librosa.stft(np.resize(samples, 10 * rate), n_fft=320, hop_length=160)).T
        spectrum = torch.tensor(np.log10(magnitudes.clip(1e-7, 1e7)), device=device)[None, None]
        return [head(spectrum)[0, 0].item() for head in heads]

    return score
