"""ONNX models, on the calling thread's share of the CPU."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch


def runner(model: Path | bytes) -> Callable[[np.ndarray], np.ndarray]:
    """For a model of one input and one output, without their batch axis."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda values: session.run(None, {name: np.ascontiguousarray(values[None], np.float32)})[0][0]
