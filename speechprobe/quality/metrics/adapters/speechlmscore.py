"""SpeechLMScore: how surprised an LSTM is by a clip's HuBERT units, in nats a unit.

Its makers publish shell scripts, so their three models are joined here.
"""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
from torch import nn

from speechprobe.extract.weights import load_transformers

_LAYER = 6  # the one that the 50 clusters were found in


def load(files: Mapping[str, Path], device: str) -> Callable[[np.ndarray, int], float]:
    hubert = load_transformers(files["config.json"].parent, pretrained=True).eval().to(device)
    hubert.encoder.layers = hubert.encoder.layers[:_LAYER]
    with warnings.catch_warnings(action="ignore"):  # of the scikit-learn release that saved it
        centres = torch.tensor(joblib.load(files["km.bin"]).cluster_centers_, dtype=torch.float32, device=device)
    tokens = files["tokens.txt"].read_text("utf-8").split()
    token_of_unit = torch.tensor(
        [tokens.index(str(unit) if str(unit) in tokens else "<unk>") for unit in range(len(centres))]
    )
    language_model = _language_model(torch.load(files["valid.loss.best.pth"], "cpu", weights_only=True)).eval()
    boundary = torch.tensor([len(tokens) - 1])

    @torch.inference_mode()
    def score(samples: np.ndarray, rate: int) -> float:
        states = hubert(torch.tensor(samples, device=device)[None]).last_hidden_state[0]
        text = torch.cat([boundary, token_of_unit[torch.cdist(states, centres).argmin(1).cpu()], boundary])
        logits = language_model.decoder(language_model.rnn(language_model.encoder(text[:-1]))[0])
        return nn.functional.cross_entropy(logits, text[1:]).item()

    return score


def _language_model(saved: Mapping[str, torch.Tensor]) -> Any:
    state = {name.removeprefix("lm."): value for name, value in saved.items()}
    (tokens, width), hidden = state["encoder.weight"].shape, state["decoder.weight"].shape[1]
    depth = sum(name.startswith("rnn.weight_ih") for name in state)
    parts = {
        "encoder": nn.Embedding(tokens, width),
        "rnn": nn.LSTM(width, hidden, depth),
        "decoder": nn.Linear(hidden, tokens),
    }
    model = nn.ModuleDict(parts)
    model.load_state_dict(state)
    return model
