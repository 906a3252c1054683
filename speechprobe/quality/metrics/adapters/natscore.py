"""NatScore, a preference score on Whisper's encoder. It has an environment of its own."""

from collections.abc import Callable, Mapping
from pathlib import Path

import natscore
import numpy as np
import torch
from natscore.features import WhisperFeatureExtractor


def load(files: Mapping[str, Path], device: str) -> Callable[[np.ndarray, int], float]:
    head = natscore._build_head_from_checkpoint(torch.load(files["final.pt"], "cpu", weights_only=True))
    scorer = natscore.Scorer(WhisperFeatureExtractor(model_name=str(files["config.json"].parent), device=device), head)
    return lambda samples, rate: scorer.score(samples)
