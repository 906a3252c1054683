"""wav2vec2, HuBERT, WavLM and data2vec-audio: convolutions over the waveform, a projection, then blocks."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from speechprobe.extract.encoder import BATCH_SECONDS, Encoder, Tap, block_taps
from speechprobe.extract.kernels import is_unmasked_group_norm
from speechprobe.extract.padding import after_convolution, fill_ends, follow_lengths, real_positions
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

    def forward(self, inputs: Tensor) -> object:
        return self.model(inputs, attention_mask=real_positions(inputs.shape[1]))

    def allow_batches(self) -> None:
        """The first convolutions have no padding, so a real frame sees only real samples. The positional ones do."""
        model: Any = self.model
        layers = model.feature_extractor.conv_layers
        if any(map(is_unmasked_group_norm, layers)):
            return
        for layer in layers:
            follow_lengths(layer, partial(after_convolution, layer.conv))
        for module in model.encoder.pos_conv_embed.modules():
            if isinstance(module, nn.Conv1d):
                fill_ends(module, module)
        self.batch_seconds, self.batch_margin = BATCH_SECONDS, self.min_samples


def load(path: Path, pretrained: bool) -> Encoder:
    preprocessor = load_preprocessor(path)
    return WaveformEncoder(load_transformers(path, pretrained), preprocessor)
