"""TorchAudio-SQUIM's estimates of PESQ, STOI and SI-SDR, which need no reference."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from torchaudio.models import squim_objective_base


def load(files: Mapping[str, Path], device: str) -> Callable[[np.ndarray, int], list[float]]:
    model = squim_objective_base()
    model.load_state_dict(torch.load(files["squim_objective_dns2020.pth"], "cpu", weights_only=True))
    model.eval().to(device)

    @torch.inference_mode()
    def score(samples: np.ndarray, rate: int) -> list[float]:
        stoi, pesq, si_sdr = model(torch.tensor(samples, device=device)[None])
        return [pesq.item(), stoi.item(), si_sdr.item()]

    return score
