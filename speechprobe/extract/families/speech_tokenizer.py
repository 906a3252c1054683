"""SpeechTokenizer's encoder: EnCodec's, made non-causal and with a bidirectional LSTM."""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import EncodecConfig
from transformers.models.encodec.modeling_encodec import EncodecConv1d, EncodecEncoder

from speechprobe.errors import InputError
from speechprobe.extract.encoder import Encoder
from speechprobe.extract.families.codecs import seanet_encoder
from speechprobe.extract.weights import load_state, read_torch_file

_RENAMED = {
    r"^encoder\.model\.": "layers.",
    r"conv\.conv\.": "conv.",
    r"weight_g$": "parametrizations.weight.original0",
    r"weight_v$": "parametrizations.weight.original1",
}


class _BidirectionalLstm(nn.Module):
    def __init__(self, width: int, depth: int):
        super().__init__()
        self.lstm = nn.LSTM(width, width, depth, bidirectional=True)

    def forward(self, states: Tensor) -> Tensor:
        steps = states.permute(2, 0, 1)
        return (self.lstm(steps)[0] + steps.repeat(1, 1, 2)).permute(1, 2, 0)


def load(path: Path, pretrained: bool) -> Encoder:
    settings = json.loads((path / "config.json").read_bytes())
    if settings["activation"] != "ELU":
        raise InputError(
            f"{path} is SpeechTokenizer's {settings['activation']} variant; only the ELU one is supported."
        )
    config = EncodecConfig(
        use_causal_conv=False,
        num_filters=settings["n_filters"],
        hidden_size=settings["dimension"],
        upsampling_ratios=settings["strides"],
        num_lstm_layers=settings["lstm_layers"],
        dilation_growth_rate=settings["dilation_base"],
        residual_kernel_size=settings["residual_kernel_size"],
        num_residual_layers=settings["n_residual_layers"],
    )
    seanet = EncodecEncoder(config)
    if settings["bidirectional"]:
        width = config.num_filters * 2 ** len(config.upsampling_ratios)
        seanet.layers[-3] = _BidirectionalLstm(width, config.num_lstm_layers)
        seanet.layers[-1] = EncodecConv1d(config, 2 * width, config.hidden_size, config.last_kernel_size)
    if pretrained:
        files = sorted(path.glob("*.pt"))
        if len(files) != 1:
            raise InputError(f"{path} must hold exactly one .pt file of weights beside its config.json.")
        state = read_torch_file(files[0])
        for old, new in _RENAMED.items():
            state = {re.sub(old, new, name): tensor for name, tensor in state.items()}
        load_state(seanet, state, files[0])
    encoder = seanet_encoder(seanet, settings["sample_rate"])
    encoder.load_quantiser = partial(_quantiser, path, settings["n_q"])
    return encoder


def _quantiser(path: Path, count: int) -> Callable[[Tensor], Tensor]:
    """Each codebook quantises what the earlier ones left over."""
    state = read_torch_file(next(path.glob("*.pt")))
    codebooks = [state[f"quantizer.vq.layers.{number}._codebook.embed"] for number in range(count)]

    def codes_of(latent: Tensor) -> Tensor:
        residual, codes = latent[0].T, []
        for codebook in codebooks:
            codes.append(torch.cdist(residual, codebook).argmin(1))
            residual = residual - codebook[codes[-1]]
        return torch.stack(codes)

    return codes_of
