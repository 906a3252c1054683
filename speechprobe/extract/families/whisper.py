"""Whisper's encoder. It keeps the 30 s padding that it was trained with, and only real frames are read."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from speechprobe.extract.encoder import BATCH_SECONDS, Encoder, Tap, Window, block_taps
from speechprobe.extract.weights import load_preprocessor, load_transformers


class WhisperEncoder(Encoder):
    def __init__(self, model: Any, preprocessor: Any, more_taps: Sequence[Tap] = ()):
        self.preprocessor = preprocessor
        self.hop = preprocessor.hop_length * model.conv2.stride[0]
        self.window_seconds = preprocessor.chunk_length
        super().__init__(model, [*block_taps(model.layers, self.hop), *more_taps], preprocessor.sampling_rate)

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


def load(path: Path, pretrained: bool, kind: type[WhisperEncoder] = WhisperEncoder) -> Encoder:
    preprocessor = load_preprocessor(path)
    return kind(load_transformers(path, pretrained, used=("encoder.",)).encoder, preprocessor)


class UnpaddedWhisperEncoder(WhisperEncoder):
    """Hears only the real frames. That is far cheaper on short clips, and gives other states than Whisper's own."""

    def __init__(self, model: Any, preprocessor: Any):
        super().__init__(model, preprocessor)
        self.min_samples = preprocessor.n_fft

    def allow_batches(self) -> None:
        """Its windows differ in length, and its convolutions would hear the padding."""

    def windows(self, signal: np.ndarray) -> Iterator[Window]:
        return Encoder.windows(self, signal)

    def prepare(self, samples: np.ndarray) -> Tensor:
        return self.preprocessor(
            samples, sampling_rate=self.rate, padding="longest", return_tensors="pt"
        ).input_features

    def forward(self, inputs: Tensor) -> object:
        model: Any = self.model
        states = functional.gelu(model.conv2(functional.gelu(model.conv1(inputs)))).mT
        states = states + model.embed_positions.weight[: states.shape[1]]
        for layer in model.layers:
            states = layer(states, None)
        return states


def load_unpadded(path: Path, pretrained: bool) -> Encoder:
    return load(path, pretrained, UnpaddedWhisperEncoder)
