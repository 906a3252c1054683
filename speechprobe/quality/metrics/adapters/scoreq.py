"""SCOREQ's no-reference model for synthetic speech, from its makers' ONNX file."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from speechprobe.quality.metrics.adapters.onnx_models import runner

_HOP = 320


def load(files: Mapping[str, Path], device: str) -> Callable[[np.ndarray, int], np.ndarray]:
    model = runner(files["adapt_nr_synthetic.onnx"])
    return lambda samples, rate: model(np.pad(samples, (0, -len(samples) % _HOP)))
