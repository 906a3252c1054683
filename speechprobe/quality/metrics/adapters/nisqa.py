"""NISQA 2, through torchmetrics' port. It hears each file at its own rate, up to 20 kHz."""

from collections.abc import Callable, Mapping
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torchmetrics.functional.audio import nisqa


def load(files: Mapping[str, Path], device: str) -> Callable[[np.ndarray, int], list[float]]:
    def score(samples: np.ndarray, rate: int) -> list[float]:
        return nisqa.non_intrusive_speech_quality_assessment(torch.tensor(samples), rate).tolist()

    nisqa._load_nisqa_model.cache_clear()
    with patch.object(nisqa, "NISQA_DIR", str(files["nisqa.tar"].parent)):  # or it would download unchecked weights
        nisqa._load_nisqa_model()
    return score
