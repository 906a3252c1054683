"""wav2vec2, HuBERT, WavLM and data2vec-audio: convolutions over the waveform, a projection, then blocks."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from speechprobe.extract.encoder import Encoder, Tap, block_taps
from speechprobe.extract.weights import load_preprocessor, load_transformers


def receptive_fields(config: Any) -> list[tuple[int, int]]:
    """For each convolution, the samples between its frames and the samples that one frame sees."""
    fields = [(1, 1)]
    for kernel, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
        hop, field = fields[-1]
        fields.append((hop * stride, field + (kernel - 1) * hop))
    return fields[1:]


class WaveformEncoder(Encoder):
    def __init__(self, model: Any, preprocessor: Any):
        self.preprocessor = preprocessor
        fields = receptive_fields(model.config)
        taps = [
            Tap(f"conv{number}", layer, channels_first=True, hop=hop, first=field / 2)
            for number, (layer, (hop, field)) in enumerate(
                zip(model.feature_extractor.conv_layers, fields, strict=True), 1
            )
        ]
        hop, field = fields[-1]
        taps.append(Tap("projection", model.feature_projection, hop=hop, first=field / 2))
        super().__init__(
            model, taps + block_taps(model.encoder.layers, hop, field / 2), preprocessor.sampling_rate, field
        )

    def prepare(self, samples: np.ndarray) -> Tensor:
        return self.preprocessor(samples, sampling_rate=self.rate, return_tensors="pt").input_values


def load(path: Path, pretrained: bool) -> Encoder:
    preprocessor = load_preprocessor(path)
    return WaveformEncoder(load_transformers(path, pretrained), preprocessor)
