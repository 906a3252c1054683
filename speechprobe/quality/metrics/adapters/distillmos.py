"""Distill-MOS. Its windows go one at a time, since its own single batch grows with the clip."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from distillmos.sqa import MAX_HOP_LEN, SEQ_LEN, ConvTransformerSQAModel

from speechprobe.progress import stop_if_asked


def load(files: Mapping[str, Path], device: str) -> Callable[[np.ndarray, int], float]:
    model = ConvTransformerSQAModel(load_weights=False, segmenting_in_forward=False)
    model.load_state_dict(torch.load(files["distill_mos_v7.pt"], "cpu", weights_only=True)["model"])
    model.eval().to(device, memory_format=torch.channels_last)

    @torch.inference_mode()
    def score(samples: np.ndarray, rate: int) -> float:
        padded = torch.tensor(np.pad(samples, (0, max(0, SEQ_LEN - len(samples)))), device=device)
        spare = len(padded) - SEQ_LEN
        scores = []
        for start in (np.linspace(0, 1, math.ceil(spare / MAX_HOP_LEN) + 1) * spare).astype(int):
            stop_if_asked()
            scores.append(model(padded[None, start : start + SEQ_LEN]).item())
        return float(np.mean(scores))

    return score
