"""w2v-BERT: conformer blocks over pairs of filterbank frames."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from speechprobe.extract.encoder import Encoder, block_taps
from speechprobe.extract.weights import load_preprocessor, load_transformers

_FRAME, _HOP = 400, 160  # fixed inside the preprocessor


class W2vBertEncoder(Encoder):
    def __init__(self, model: Any, preprocessor: Any):
        self.preprocessor = preprocessor
        field = _FRAME + (preprocessor.stride - 1) * _HOP  # any shorter input gives NaN
        taps = block_taps(model.encoder.layers, preprocessor.stride * _HOP, field / 2)
        super().__init__(model, taps, preprocessor.sampling_rate, field)

    def prepare(self, samples: np.ndarray) -> Tensor:
        batch = self.preprocessor(samples, sampling_rate=self.rate, return_attention_mask=True, return_tensors="pt")
        return batch.input_features[:, : int(batch.attention_mask.sum())]  # an odd frame is paired with padding


def load(path: Path, pretrained: bool) -> Encoder:
    preprocessor = load_preprocessor(path)
    return W2vBertEncoder(load_transformers(path, pretrained), preprocessor)
