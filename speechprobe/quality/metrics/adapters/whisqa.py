"""WhiSQA's single head, on the pinned Whisper encoder."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import whisqa
from whisqa._models import predictors

from speechprobe.extract.kernels import tune_if_possible
from speechprobe.extract.weights import quiet_transformers


def load(files: Mapping[str, Path], device: str) -> Callable[[np.ndarray, int], float]:
    pinned = partial(predictors.WhisperWrapper_encoder, pretrained_model=str(files["config.json"].parent))
    with patch.object(predictors, "WhisperWrapper_encoder", pinned), quiet_transformers():
        model = predictors.SingleHeadPredictor()
    head = torch.load(files["single_head_model.pt"], "cpu", weights_only=True)
    model.load_state_dict(model.feat_extract.state_dict(prefix="feat_extract.") | head)
    model.eval().to(device)
    model.feat_extract.device = device
    tune_if_possible(model.feat_extract, device)
    return lambda samples, rate: whisqa.predict(samples, sample_rate=rate, model=model)["mos"]
