"""Mockingjay, TERA and AudioALBERT from s3prl's checkpoint files, on transformers' BERT blocks."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import BertConfig
from transformers.models.bert.modeling_bert import BertEncoder

from speechprobe.errors import InputError
from speechprobe.extract.encoder import BATCH_SECONDS, Encoder, Window, block_taps
from speechprobe.extract.mel import RATE, LogMel
from speechprobe.extract.padding import real_positions
from speechprobe.extract.weights import load_state, read_torch_file

_SETTINGS = {  # old files store some numbers as text
    **dict.fromkeys(("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"), int),
    **dict.fromkeys(("layer_norm_eps", "hidden_dropout_prob", "attention_probs_dropout_prob"), float),
    "hidden_act": str,
}
_EPSILON = 1e-10


class _Network(nn.Module):
    """Named as in the checkpoint."""

    def __init__(self, inputs: int, settings: Mapping[str, Any]):
        super().__init__()
        known: dict[str, Any] = {name: kind(settings[name]) for name, kind in _SETTINGS.items()}
        self.config = BertConfig.from_dict(known, attn_implementation="sdpa")
        width = self.config.hidden_size
        self.input_representations = nn.ModuleDict(
            {"spec_transform": nn.Linear(inputs, width), "LayerNorm": nn.LayerNorm(width, self.config.layer_norm_eps)}
        )
        self.encoder = BertEncoder(self.config)
        if settings.get("share_layer"):
            self.encoder.layer = nn.ModuleList([self.encoder.layer[0]] * len(self.encoder.layer))

    def forward(self, features: Tensor) -> object:
        width = self.config.hidden_size
        angles = np.arange(features.shape[1])[:, None] / 10000 ** (np.arange(0, width, 2) / width)
        positions = torch.from_numpy(np.stack([np.sin(angles), np.cos(angles)], -1).astype(np.float32)).flatten(1)
        states = self.input_representations["spec_transform"](features) + positions.to(features.device)
        real = real_positions(features.shape[1])
        mask = None if real is None else real[:, None, None]
        return self.encoder(self.input_representations["LayerNorm"](states), attention_mask=mask)


class MockingjayEncoder(Encoder):
    time_axis = 1

    def __init__(self, settings: Mapping[str, Any]):
        audio = settings["audio"]
        self.features, self.level = audio["input"], 10 ** (float(audio["target_level"]) / 20)
        bands, deltas = int(audio.get("n_mels", 40)), int(self.features.get("delta", 0))
        window, hop = (round(float(audio.get(k, ms)) * RATE / 1000) for k, ms in (("win_ms", 25), ("hop_ms", 10)))
        self.log_mel = LogMel(bands, (int(audio.get("n_freq", 201)) - 1) * 2, window, hop)
        self.most_frames = int(settings["task"]["sequence_length"]) or self.window_seconds * RATE // hop
        self.window_seconds = self.most_frames * hop / RATE
        network = _Network(bands * (1 + deltas), settings["transformer"])
        super().__init__(network, block_taps(list(network.encoder.layer), hop), RATE, self.log_mel.fft // 2 + 1)

    def allow_batches(self) -> None:
        self.batch_seconds = BATCH_SECONDS

    def seconds_of(self, length: int) -> float:
        return super().seconds_of(length * self.log_mel.hop)

    def windows(self, signal: np.ndarray) -> Iterator[Window]:
        """As in s3prl, the whole utterance is standardised first and then cut into nearly equal chunks."""
        waveform = torch.from_numpy(signal)[None]
        orders = [self.log_mel(waveform * (self.level / (waveform.square().mean().sqrt() + _EPSILON)))]
        for _ in range(int(self.features.get("delta", 0))):
            orders.append(_deltas(orders[-1]))
        features = torch.cat(orders, 2)
        if self.features.get("cmvn"):
            features = (features - features.mean(1)) / (features.std(1) + _EPSILON)
        chunks = features.chunk(math.ceil(features.shape[1] / self.most_frames), 1)
        seconds = chunks[0].shape[1] * self.log_mel.hop / RATE
        return (Window(chunk, number * seconds) for number, chunk in enumerate(chunks))


def _deltas(features: Tensor) -> Tensor:
    """The slope over five frames."""
    padded = functional.pad(features.transpose(1, 2), (2, 2), "replicate").transpose(1, 2)
    return (2 * (padded[:, 4:] - padded[:, :-4]) + padded[:, 3:-1] - padded[:, 1:-3]) / 10


def load(path: Path, pretrained: bool) -> Encoder:
    checkpoint = read_torch_file(path)
    if not isinstance(checkpoint, dict) or "Transformer" not in checkpoint:
        raise InputError(
            f"{path} is not a Mockingjay, TERA or AudioALBERT checkpoint. For a transformers model pass its folder; "
            "for another s3prl model pass s3prl:NAME_local=FILE."
        )
    settings = checkpoint["Config"] if "transformer" in checkpoint["Config"] else checkpoint["Upstream_Config"]
    features = settings.get("audio", {}).get("input", {})
    if features.get("feat_type") != "mel" or not features.get("log") or settings["transformer"].get("pre_layer_norm"):
        raise InputError(
            f"{path} uses pre-norm blocks or an input other than log-mel, which the built-in loader lacks. "
            f"Install the s3prl extra and pass s3prl:mockingjay_local={path}."
        )
    encoder = MockingjayEncoder(settings)
    if pretrained:
        state = {
            re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", k)): v
            for k, v in checkpoint["Transformer"].items()
        }
        load_state(encoder.model, state, path)
    return encoder
