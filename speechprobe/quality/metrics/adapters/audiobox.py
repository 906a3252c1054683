"""AudioBox Aesthetics' production quality: windows of 10 s, weighted by their length."""

import math
import warnings
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from contextvars import ContextVar
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from audiobox_aesthetics.model.aes import AesMultiOutput

from speechprobe.extract.kernels import tune_if_possible
from speechprobe.progress import stop_if_asked

_WINDOW, _HOP, _FIELD = 160000, 320, 400
_STEM_HOP, _STEM_FIELD = 5, 10
_stem_frames: ContextVar[int] = ContextVar("stem_frames")


def load(files: Mapping[str, Path], device: str) -> Callable[[np.ndarray, int], float]:
    warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask")
    with (
        warnings.catch_warnings(action="ignore", category=FutureWarning),
        redirect_stdout(None),
        patch("audiobox_aesthetics.model.wavlm.init_bert_params"),  # seconds of random weights, which are then replaced
    ):
        model = AesMultiOutput.from_pretrained(files["config.json"].parent, strict=True).eval().to(device)
    wavlm, scale = model.wavlm_model, model.target_transform["PQ"]
    torch.nn.utils.remove_weight_norm(wavlm.encoder.pos_conv[0])
    tune_if_possible(wavlm, device)
    # The first convolution's norm counts the padding. Every later step masks it, so from there on it is left out.
    wavlm.feature_extractor.conv_layers[0].register_forward_hook(lambda *call: call[-1][..., : _stem_frames.get()])

    @torch.inference_mode()
    def window(samples: np.ndarray) -> float:
        stop_if_asked()
        _stem_frames.set(((math.ceil(len(samples) / _HOP) - 1) * _HOP + _FIELD - _STEM_FIELD) // _STEM_HOP + 1)
        padded = torch.tensor(np.pad(samples, (0, _WINDOW - len(samples))), device=device)
        return model({"wav": padded[None, None]})["PQ"].item() * scale["std"] + scale["mean"]

    def score(samples: np.ndarray, rate: int) -> float:
        parts = np.split(samples, range(_WINDOW, len(samples), _WINDOW))
        return float(np.average(list(map(window, parts)), weights=list(map(len, parts))))

    return score
