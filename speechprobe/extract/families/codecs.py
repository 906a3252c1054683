"""EnCodec, DAC, Mimi and X-Codec, up to the vector that they quantise."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from speechprobe.extract.encoder import BATCH_SECONDS, Encoder, Tap, block_taps
from speechprobe.extract.families.waveform import receptive_fields
from speechprobe.extract.padding import after_convolution, fill_ends, follow_lengths
from speechprobe.extract.weights import load_transformers


class CodecEncoder(Encoder):
    """``channels`` is 2 for a stereo codec, which hears the mono signal in both. ``normalize`` scales it to unit RMS."""

    channels = 1
    normalize = False

    def prepare(self, samples: np.ndarray) -> Tensor:
        waveform = torch.from_numpy(samples)
        if self.normalize:
            waveform = waveform / (waveform.square().mean().sqrt() + 1e-8)
        return waveform.repeat(1, self.channels, 1)

    def allow_batches(self) -> None:
        """Not for a codec whose norms or LSTM would hear the whole of a padded row, nor for one of two branches."""
        modules: list[Any] = list(self.model.modules())
        hears_all = any(isinstance(m, nn.GroupNorm) or getattr(m, "bidirectional", False) for m in modules)
        if hears_all or len(self.branches) > 1:
            return
        # EnCodec and Mimi wrap each convolution in a module that pads it, up to a whole number of strides.
        wrappers = [module for module in modules if hasattr(module, "pad_mode")]
        for wrapper in wrappers:
            fill_ends(wrapper, wrapper.conv, wrapper.pad_mode)
            follow_lengths(wrapper, partial(_whole_strides, wrapper.conv.stride[0]))
        convolutions = [module for module in modules if isinstance(module, nn.Conv1d)]
        for convolution in [] if wrappers else convolutions:
            fill_ends(convolution, convolution)
            follow_lengths(convolution, partial(after_convolution, convolution))
        hop = math.prod(convolution.stride[0] for convolution in convolutions)
        reflects = any(wrapper.pad_mode == "reflect" for wrapper in wrappers)
        self.batch_margin = hop * (convolutions[-1].kernel_size[0] + 1 if reflects else 2)
        self.batch_seconds = BATCH_SECONDS / 2  # the first stages keep the audio's own rate


def _whole_strides(stride: int, lengths: np.ndarray) -> np.ndarray:
    return -(-lengths // stride)


def _taps(named: dict[str, nn.Module]) -> list[Tap]:
    return [Tap(name, module, channels_first=True) for name, module in named.items()]


def _stages(stem: nn.Module, downsampling: Sequence[nn.Module], prefix: str = "") -> dict[str, nn.Module]:
    return {f"{prefix}stem": stem} | {f"{prefix}stage{number}": stage for number, stage in enumerate(downsampling, 1)}


def seanet_stages(seanet: Any) -> dict[str, nn.Module]:
    stem, *downsampling, _ = (layer for layer in seanet.layers if hasattr(layer, "conv"))
    return _stages(stem, downsampling)


def seanet_encoder(seanet: Any, rate: int) -> CodecEncoder:
    return CodecEncoder(seanet, _taps(seanet_stages(seanet) | {"lstm": seanet.layers[-3], "latent": seanet}), rate)


def _quantiser(path: Path) -> Callable[[Tensor], Tensor]:
    """The codec's own, with all its codebooks."""
    quantiser = load_transformers(path, True, used=("quantizer.",)).quantizer.eval()
    if hasattr(quantiser, "encode"):
        return lambda latent: quantiser.encode(latent)[:, 0]
    return lambda latent: quantiser(latent)[1][0]  # DAC's


def _with_quantiser(encoder: Encoder, path: Path) -> Encoder:
    encoder.load_quantiser = partial(_quantiser, path)
    return encoder


def load_encodec(path: Path, pretrained: bool) -> Encoder:
    codec = load_transformers(path, pretrained, used=("encoder.",))
    encoder = seanet_encoder(codec.encoder, codec.config.sampling_rate)
    encoder.channels, encoder.normalize = codec.config.audio_channels, codec.config.normalize
    encoder.window_seconds = codec.config.chunk_length_s or encoder.window_seconds
    return _with_quantiser(encoder, path)


def load_dac(path: Path, pretrained: bool) -> Encoder:
    codec = load_transformers(path, pretrained, used=("encoder.",))
    taps = _taps(_stages(codec.encoder.conv1, codec.encoder.block) | {"latent": codec.encoder})
    hop = math.prod(codec.config.downsampling_ratios)
    return _with_quantiser(CodecEncoder(codec.encoder, taps, codec.config.sampling_rate, hop), path)


def load_mimi(path: Path, pretrained: bool) -> Encoder:
    codec = load_transformers(path, pretrained, used=("encoder.",))
    half = codec if hasattr(codec, "encoder_seanet") else codec.encoder
    blocks = block_taps(half.encoder_transformer.layers)
    taps = _taps(seanet_stages(half.encoder_seanet)) + blocks + _taps({"latent": half.downsample})
    return _with_quantiser(CodecEncoder(half, taps, codec.config.sampling_rate), path)


class _XcodecBranches(nn.Module):
    """`XcodecModel.encode` gives only codes and cuts the semantic branch off from gradients. This does neither."""

    def __init__(self, codec: Any):
        super().__init__()
        self.acoustic = codec.acoustic_encoder
        self.semantic = nn.ModuleDict({"backbone": codec.semantic_model, "encoder": codec.encoder_semantic})
        self.join = codec.fc
        self.margin = codec.pad
        self.acoustic_frames = codec._get_conv1d_output_lengths

    def forward(self, waveform: Tensor) -> Tensor:
        padded = functional.pad(waveform, (self.margin, self.margin))
        states = self.semantic["backbone"](padded[:, 0], output_hidden_states=True).hidden_states
        semantic = self.semantic["encoder"](torch.stack(states).mean(0).transpose(1, 2))
        lengths_agree = self.acoustic_frames(waveform.shape[2], self.acoustic) == semantic.shape[2]
        acoustic = self.acoustic(waveform if lengths_agree else padded)
        return self.join(torch.cat([acoustic, semantic], 1).transpose(1, 2))


def load_xcodec(path: Path, pretrained: bool) -> Encoder:
    codec = load_transformers(
        path, pretrained, used=("acoustic_encoder.", "semantic_model.", "encoder_semantic.", "fc.")
    )
    hop, field = receptive_fields(codec.semantic_model.config)[-1]
    first = field / 2 - codec.pad
    acoustic = codec.acoustic_encoder
    taps = [
        *_taps(_stages(acoustic.conv1, acoustic.block, "acoustic_") | {"acoustic": acoustic}),
        *block_taps(codec.semantic_model.encoder.layers, hop, first, "semantic_"),
        Tap("semantic", codec.encoder_semantic, channels_first=True, hop=hop, first=first),
        Tap("latent", codec.fc),
    ]
    model = _XcodecBranches(codec)
    encoder = CodecEncoder(model, taps, codec.config.sample_rate, field - 2 * codec.pad)
    encoder.branches = {"semantic": model.semantic, "acoustic": model.acoustic}
    return _with_quantiser(encoder, path)
