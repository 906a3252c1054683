"""A speech encoder that is cut at one layer, with its preprocessing, pooling and head. It needs only torch and transformers.

    model = load()                                # from the folder that this file is in
    features, prediction = model(audio, lengths)  # (clips, samples) at model.sample_rate; lengths if they differ

``prediction`` has the columns ``model.columns``: a number's value, or each class's probability.
"""

import json
import math
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, AutoModel
from transformers.audio_utils import mel_filter_bank
from transformers.models.whisper.modeling_whisper import WhisperEncoder

States = dict[str, tuple[Tensor, Tensor]]  # by layer: (clips, frames, width) states, and which frames are real


def load(folder: str | Path | None = None) -> "Predictor":
    folder = Path(folder or Path(__file__).parent)
    model = Predictor(json.loads((folder / "model.json").read_bytes()))
    model.load_state_dict(load_file(folder / "model.safetensors"))
    return model.eval()


class Predictor(nn.Module):
    def __init__(self, settings: dict[str, Any]):
        super().__init__()
        self.sample_rate, self.columns, self.layers = settings["sample_rate"], settings["columns"], settings["layers"]
        self.deviation, self.reads_frames = settings["deviation"], settings["reads_frames"]
        self.encoder = (Whisper if settings["config"]["model_type"] == "whisper" else Waveform)(settings)
        self.mix = Mix(*settings["mix"]) if settings["mix"] else None
        self.heads = nn.ModuleList(
            (AttentionHead if self.reads_frames else Probe)(**head) for head in settings["heads"]
        )

    def forward(self, audio: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if lengths is None:
            lengths = torch.ones_like(audio, dtype=torch.long).sum(1)
        states = self.encoder(audio, lengths)
        if self.reads_frames:
            frames, real = self._joined([states[name][0] for name in self.layers]), states[self.layers[0]][1]
            return mean_of(frames, real), self.heads[0](frames, real)
        features = self._joined([self._pooled(*states[name]) for name in self.layers])
        return features, torch.cat([head(features) for head in self.heads], 1)

    def _pooled(self, states: Tensor, real: Tensor) -> Tensor:
        mean = mean_of(states, real)
        if not self.deviation:
            return mean
        return torch.cat([mean, mean_of((states - mean[:, None]).square(), real).clamp(min=1e-20).sqrt()], 1)

    def _joined(self, layers: list[Tensor]) -> Tensor:
        return self.mix(layers) if self.mix else torch.cat(layers, -1)


def mean_of(states: Tensor, real: Tensor) -> Tensor:
    """Over the real frames of (rows, frames, width) states."""
    shares = real.to(states.dtype)[:, None]
    return (shares @ states)[:, 0] / shares.sum(2).clamp(min=1)


def standardised(states: Tensor, real: Tensor, epsilon: float) -> Tensor:
    centred = states - mean_of(states, real)[:, None]
    return centred / (mean_of(centred.square(), real)[:, None] + epsilon).sqrt()


def before(lengths: Tensor, count: int) -> Tensor:
    """(rows, count): whether each position lies within its row's length."""
    return torch.arange(count, device=lengths.device) < lengths[:, None]


def cut(audio: Tensor, starts: Tensor, ends: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """From (clips, windows) bounds, (clips x windows, size) samples that end in zeros, and their lengths."""
    places = (starts[:, :, None] + torch.arange(size, device=audio.device)).clamp(max=audio.shape[1] - 1)
    lengths = (ends - starts).clamp(min=0).flatten()
    return audio.gather(1, places.flatten(1)).reshape(-1, size) * before(lengths, size), lengths


def by_clip(states: Tensor, real: Tensor, clips: int) -> tuple[Tensor, Tensor]:
    """Each clip's windows end to end."""
    return states.reshape(clips, -1, states.shape[2]), real.reshape(clips, -1)


class Waveform(nn.Module):
    """wav2vec2, HuBERT, WavLM or data2vec. A long clip is heard in equal windows, and all padding is masked."""

    def __init__(self, settings: dict[str, Any]):
        super().__init__()
        self.window, self.normalize, last = settings["window"], settings["normalize"], settings["layers"][-1]
        config = AutoConfig.for_model(**settings["config"])
        whole: Any = AutoModel.from_config(config, attn_implementation="eager")
        self.kind, self.norm_comes_first = config.model_type, not getattr(config, "do_stable_layer_norm", False)
        self.convolutions = whole.feature_extractor.conv_layers[: int(last[4:]) if last.startswith("conv") else None]
        self.projection = None if last.startswith("conv") else whole.feature_projection
        self.positions = whole.encoder.pos_conv_embed if last.startswith("layer") else None
        self.norm = whole.encoder.layer_norm if self.positions and self.norm_comes_first else nn.Identity()
        self.blocks = whole.encoder.layers[: int(last[5:]) if self.positions else 0]

    def forward(self, audio: Tensor, lengths: Tensor) -> States:
        most = (audio.shape[1] + self.window - 1) // self.window
        counts = ((lengths + self.window - 1) // self.window)[:, None]
        turns = torch.arange(most + 1, device=audio.device).minimum(counts)
        edges = (2 * turns * lengths[:, None] + counts) // (2 * counts)
        # Alone, a clip's windows are as long as the batch's. Beside a longer clip, it may have fewer and longer ones.
        size = (audio.shape[1] + most - 1) // most if audio.shape[0] == 1 else min(audio.shape[1], self.window)
        windows, lengths = cut(audio, edges[:, :-1], edges[:, 1:], size)
        if self.normalize:
            windows = standardised(windows[:, :, None], before(lengths, size), 1e-7)[:, :, 0]
        return {name: by_clip(*found, audio.shape[0]) for name, found in self._states(windows, lengths).items()}

    def _states(self, windows: Tensor, lengths: Tensor) -> States:
        found, states = {}, windows[:, :, None]
        for number, layer in enumerate(self.convolutions, 1):
            norm = getattr(layer, "layer_norm", None)
            states = (layer.conv if isinstance(norm, nn.GroupNorm) else layer)(states.transpose(1, 2)).transpose(1, 2)
            lengths = (lengths - layer.conv.kernel_size[0] + layer.conv.stride[0]).clamp(min=0) // layer.conv.stride[0]
            real = before(lengths, states.shape[1])
            if isinstance(norm, nn.GroupNorm):
                states = layer.activation(standardised(states, real, norm.eps) * norm.weight + norm.bias)
            found[f"conv{number}"] = states, real
        if self.projection:
            projected = self.projection(states)
            states = projected if isinstance(projected, Tensor) else projected[0]
            found["projection"] = states, real
        if self.positions:
            states = self.norm(states + self._position_states(states, real))
            found["layer0"] = states, real
        # An empty window attends to its first frame, or it would give NaN.
        visible, bias = real | (torch.arange(real.shape[1], device=real.device) == 0), None
        blocked = (~visible).to(states.dtype)[:, None, None] * -1e30
        for number, block in enumerate(self.blocks, 1):
            if self.kind == "wavlm":
                states, bias = wavlm_block(block, states, blocked, bias, self.norm_comes_first)
            else:
                states = block(states, attention_mask=blocked)
            found[f"layer{number}"] = states, real
        return found

    def _position_states(self, states: Tensor, real: Tensor) -> Tensor:
        positions: Any = self.positions
        signal, mask = states.transpose(1, 2), real[:, None]
        if self.kind == "data2vec-audio":
            for layer in positions.layers:
                signal = layer(signal * mask)
            return signal.transpose(1, 2)
        if getattr(positions, "batch_norm", None):
            signal = positions.batch_norm(signal)
        return positions.activation(positions.padding(positions.conv(signal * mask))).transpose(1, 2)


def wavlm_block(
    block: Any, states: Tensor, blocked: Tensor, bias: Tensor | None, norm_last: bool
) -> tuple[Tensor, Tensor]:
    """WavLM's own attention fixes the number of frames when it is traced, so the block is written out."""
    attention = block.attention
    bias = attention.compute_bias(states.shape[1], states.shape[1]) if bias is None else bias
    inputs = states if norm_last else block.layer_norm(states)
    own, query, key, value = (
        part.unflatten(2, (attention.num_heads, -1)).transpose(1, 2)
        for part in (inputs, attention.q_proj(inputs), attention.k_proj(inputs), attention.v_proj(inputs))
    )
    first, second = attention.gru_rel_pos_linear(own).unflatten(3, (2, 4)).sum(4).sigmoid().chunk(2, 3)
    gate = first * (second * attention.gru_rel_pos_const - 1) + 2
    weights = (query @ key.transpose(2, 3) * attention.scaling + gate * bias + blocked).softmax(3)
    states = states + block.dropout(attention.out_proj((weights @ value).transpose(1, 2).flatten(2)))
    if not norm_last:
        return states + block.feed_forward(block.final_layer_norm(states)), bias
    states = block.layer_norm(states)
    return block.final_layer_norm(states + block.feed_forward(states)), bias


class Whisper(nn.Module):
    """Whisper's encoder hears windows of 30 s that are padded with silence, as in its training."""

    waves: Tensor
    bands: Tensor

    def __init__(self, settings: dict[str, Any]):
        super().__init__()
        self.window, self.hop, fft = settings["window"], settings["hop"], settings["fft"]
        config: Any = AutoConfig.for_model(**settings["config"])
        config._attn_implementation = "eager"
        whole = WhisperEncoder(config)
        self.conv1, self.conv2, self.positions = whole.conv1, whole.conv2, whole.embed_positions
        self.blocks = whole.layers[: int(settings["layers"][-1][5:])]
        # The Fourier transform as a convolution, which every runtime has.
        angles = torch.outer(torch.arange(fft // 2 + 1), torch.arange(fft)).double() * (2 * math.pi / fft)
        waves = torch.cat([angles.cos(), angles.sin()]) * torch.hann_window(fft, dtype=torch.float64)
        bands = mel_filter_bank(fft // 2 + 1, config.num_mel_bins, 0, 8000, settings["sample_rate"], "slaney", "slaney")
        self.register_buffer("waves", waves.float()[:, None], persistent=False)
        self.register_buffer("bands", torch.from_numpy(bands).float().T, persistent=False)

    def forward(self, audio: Tensor, lengths: Tensor) -> States:
        starts = torch.arange((audio.shape[1] + self.window - 1) // self.window, device=audio.device) * self.window
        ends = lengths[:, None].minimum(starts + self.window)
        windows, lengths = cut(audio, starts.expand_as(ends), ends, self.window)
        padded = functional.pad(windows[:, None], (self.waves.shape[2] // 2,) * 2, "reflect")
        power = functional.conv1d(padded, self.waves, stride=self.hop)[:, :, :-1].square().unflatten(1, (2, -1)).sum(1)
        levels = (self.bands @ power).clamp(min=1e-10).log10()
        levels = (levels.maximum(levels.amax((1, 2), keepdim=True) - 8) + 4) / 4
        states = (
            functional.gelu(self.conv2(functional.gelu(self.conv1(levels)))).transpose(1, 2) + self.positions.weight
        )
        step = self.hop * self.conv2.stride[0]
        real, found = before((lengths + step - 1) // step, states.shape[1]), {"layer0": states}
        for number, block in enumerate(self.blocks, 1):
            found[f"layer{number}"] = states = block(states, None)
        return {name: by_clip(states, real, audio.shape[0]) for name, states in found.items()}


class Scaler(nn.Module):
    """Standardises as on the training rows, and keeps each value within ``limit``."""

    mean: Tensor
    gain: Tensor
    limit: Tensor

    def __init__(self, *shape: int):
        super().__init__()
        for name, start in (("mean", 0.0), ("gain", 1.0), ("limit", math.inf)):
            self.register_buffer(name, torch.full(shape, start))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) * self.gain).maximum(-self.limit).minimum(self.limit)


class Mix(nn.Module):
    """A weighted sum of standardised layers."""

    def __init__(self, layers: int, width: int):
        super().__init__()
        self.scaler, self.weights = Scaler(layers, width), nn.Parameter(torch.ones(layers))

    def forward(self, layers: list[Tensor]) -> Tensor:
        return (self.scaler(torch.stack(layers, -2)) * self.weights[:, None]).sum(-2)


class Probe(nn.Module):
    """A linear map or a network, perhaps beside a linear shortcut. Ratings are held within their ``scale``."""

    def __init__(self, sizes: list[int], has_shortcut: bool, scale: list[float] | None):
        super().__init__()
        self.scaler, self.scale = Scaler(sizes[0]), scale
        self.layers = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))
        self.shortcut = nn.Linear(sizes[0], sizes[-1], bias=False) if has_shortcut else None

    def forward(self, features: Tensor) -> Tensor:
        inputs = self.scaler(features)
        outputs = self.layers[0](inputs)
        for layer in self.layers[1:]:
            outputs = layer(outputs.relu())
        if self.shortcut:
            outputs = outputs + self.shortcut(inputs)
        if outputs.shape[1] > 1:
            return outputs.softmax(1)
        return outputs.clamp(*self.scale) if self.scale else outputs


class AttentionHead(nn.Module):
    """A MOS predictor that reads frames."""

    def __init__(self, sizes: list[int], depth: int, heads: int, scale: list[float]):
        super().__init__()
        width, hidden, inner = sizes
        self.scale, self.heads, self.output = scale, heads, nn.Linear(2 * inner, 1)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(0.1), nn.Linear(hidden, inner)
        )
        self.attention: Any = nn.ModuleList(
            nn.ModuleDict({"in_proj": nn.Linear(inner, 3 * inner), "out_proj": nn.Linear(inner, inner)})
            for _ in range(depth)
        )

    def forward(self, frames: Tensor, real: Tensor) -> Tensor:
        attended = fed = self.feed_forward(frames)
        for layer in self.attention:
            query, key, value = layer.in_proj(attended).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            mixed = functional.scaled_dot_product_attention(query, key, value, real[:, None, None])
            attended = layer.out_proj(mixed.transpose(1, 2).flatten(2))
        pooled = torch.cat([mean_of(attended, real), fed.masked_fill(~real[:, :, None], -math.inf).amax(1)], 1)
        return self.scale[0] + (self.scale[1] - self.scale[0]) * self.output(pooled).sigmoid()
