"""Brouhaha's SNR and C50, averaged over all frames as Ozkose et al. do. It has an environment of its own."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from brouhaha.inference import BrouhahaInference
from pyannote.audio import Model


def load(files: Mapping[str, Path], device: str) -> Callable[[np.ndarray, int], np.ndarray]:
    inference = BrouhahaInference(Model.from_pretrained(files["best.ckpt"], strict=False), device=torch.device(device))

    def score(samples: np.ndarray, rate: int) -> np.ndarray:
        frames = inference({"waveform": torch.tensor(samples)[None], "sample_rate": rate})
        return frames.data[:, 1:].mean(0)  # the first column is voice activity

    return score
