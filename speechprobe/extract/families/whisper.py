"""Whisper's encoder. It keeps the 30 s padding that it was trained with, and only real frames are read."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from speechprobe.extract.encoder import BATCH_SECONDS, Encoder, Window, block_taps
from speechprobe.extract.weights import load_preprocessor, load_transformers


class WhisperEncoder(Encoder):
    def __init__(self, model: Any, preprocessor: Any):
        self.preprocessor = preprocessor
        self.hop = preprocessor.hop_length * model.conv2.stride[0]
        self.window_seconds = preprocessor.chunk_length
        super().__init__(model, block_taps(model.layers, self.hop), preprocessor.sampling_rate)

    def allow_batches(self) -> None:
        self.batch_seconds = 2 * BATCH_SECONDS  # all windows are equally long, and no wide convolution comes first

    def seconds_of(self, length: int) -> float:
        return length * self.preprocessor.hop_length / self.preprocessor.sampling_rate

    def windows(self, signal: np.ndarray) -> Iterator[Window]:
        rate, length = self.preprocessor.sampling_rate, self.preprocessor.n_samples
        for start in range(0, len(signal), length):
            part = signal[start : start + length]
            features = self.preprocessor(part, sampling_rate=rate, return_tensors="pt").input_features
            yield Window(features, start / rate, math.ceil(len(part) / self.hop))


def load(path: Path, pretrained: bool) -> Encoder:
    preprocessor = load_preprocessor(path)
    return WhisperEncoder(load_transformers(path, pretrained, used=("encoder.",)).encoder, preprocessor)
