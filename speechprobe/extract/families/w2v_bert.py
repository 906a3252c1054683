"""w2v-BERT: conformer blocks over pairs of filterbank frames."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from speechprobe.extract.encoder import BATCH_SECONDS, Encoder, block_taps
from speechprobe.extract.padding import real_positions
from speechprobe.extract.weights import load_preprocessor, load_transformers

_FRAME, _HOP = 400, 160  # fixed inside the preprocessor


class W2vBertEncoder(Encoder):
    time_axis = 1

    def __init__(self, model: Any, preprocessor: Any):
        self.preprocessor = preprocessor
        field = _FRAME + (preprocessor.stride - 1) * _HOP  # any shorter input gives NaN
        taps = block_taps(model.encoder.layers, preprocessor.stride * _HOP, field / 2)
        super().__init__(model, taps, preprocessor.sampling_rate, field)

    def prepare(self, samples: np.ndarray) -> Tensor:
        batch = self.preprocessor(samples, sampling_rate=self.rate, return_attention_mask=True, return_tensors="pt")
        return batch.input_features[:, : int(batch.attention_mask.sum())]  # an odd frame is paired with padding

    def forward(self, inputs: Tensor) -> object:
        return self.model(inputs, attention_mask=real_positions(inputs.shape[1]))

    def allow_batches(self) -> None:
        self.batch_seconds = BATCH_SECONDS  # its convolutions look only backwards

    def seconds_of(self, length: int) -> float:
        return super().seconds_of(length * self.preprocessor.stride * _HOP)


def load(path: Path, pretrained: bool) -> Encoder:
    preprocessor = load_preprocessor(path)
    return W2vBertEncoder(load_transformers(path, pretrained), preprocessor)
