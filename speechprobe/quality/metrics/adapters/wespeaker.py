"""WeSpeaker's ResNet221-LM, from its makers' ONNX file and Kaldi filter banks."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from torchaudio.compliance import kaldi

from speechprobe.quality.metrics.adapters.onnx_models import runner


def load(files: Mapping[str, Path], device: str) -> Callable[[np.ndarray, int], np.ndarray]:
    model = runner(files["voxceleb_resnet221_LM.onnx"])

    def embed(samples: np.ndarray, rate: int) -> np.ndarray:
        banks = kaldi.fbank(torch.tensor(samples)[None] * 32768, num_mel_bins=80, window_type="hamming")
        return model((banks - banks.mean(0)).numpy())

    return embed
