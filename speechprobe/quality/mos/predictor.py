"""A trained MOS predictor, saved as data only: ``mos.json`` and ``mos.safetensors``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from speechprobe.extract.encoder import Encoder
from speechprobe.extract.pooling import coarse_frames, pool
from speechprobe.probing.fitted import Mix
from speechprobe.probing.predictor import load_with_weights, save_with_weights
from speechprobe.quality.mos.heads import HEADS
from speechprobe.quality.mos.scale import Scale

FILES = ("mos.json", "mos.safetensors")


class LayerMix(NamedTuple):
    """What is read of one encoder: its layers, each scaled, in a weighted sum; or without a ``mix``, side by side."""

    layers: Sequence[str]
    mix: Mix | None

    def combine(self, states: Sequence[Tensor]) -> Tensor:
        return self.mix(states) if self.mix else torch.cat(list(states), 1)

    def frames(self, encoder: Encoder, samples: np.ndarray, grad: bool = False) -> Tensor:
        return self.combine(list(coarse_frames(encoder, samples, self.layers, grad).values()))

    def statistics(self, encoder: Encoder, samples: np.ndarray) -> Tensor:
        wanted = [layer for layer in encoder.layers if layer.name in self.layers]
        pooled = pool(encoder, samples, wanted, deviation=True)
        return self.combine([torch.from_numpy(pooled[name]).to(encoder.device) for name in self.layers])


def join(parts: Sequence[Tensor]) -> Tensor:
    """Several encoders' (frames, width) states side by side, at the first one's frame rate."""
    frames = len(parts[0])
    return torch.cat(
        [p if len(p) == frames else functional.interpolate(p.T[None], frames, mode="linear")[0].T for p in parts], 1
    )


@dataclass(frozen=True)
class MosPredictor:
    """``tuned`` holds each encoder's fine-tuned weights, if they were. ``about`` names the models and the training."""

    layer_mixes: Sequence[LayerMix]
    kind: str
    head: nn.Module
    scale: Scale
    tuned: Sequence[Mapping[str, Tensor]] = ()
    about: Mapping[str, Any] = field(default_factory=dict)

    def rate(self, encoders: Sequence[Encoder], samples: Sequence[np.ndarray]) -> float:
        """One clip, given at each encoder's own sample rate."""
        read = LayerMix.statistics if self.kind == "ridge" else LayerMix.frames
        with torch.no_grad():
            return float(
                self.head([join([read(*parts) for parts in zip(self.layer_mixes, encoders, samples, strict=True)])])
            )

    def layers_in_words(self) -> str:
        names = [layer_mix.layers for layer_mix in self.layer_mixes]
        return " + ".join(layers[0] if len(layers) == 1 else f"{layers[0]}..{layers[-1]}" for layers in names)

    def in_words(self) -> str:
        return f"{self.layers_in_words()} with the {self.kind} head"

    def save(self, folder: Path) -> None:
        groups = {"head": self.head.state_dict()}
        groups |= {
            f"mix{number}": layer_mix.mix.tensors()
            for number, layer_mix in enumerate(self.layer_mixes)
            if layer_mix.mix
        }
        groups |= {f"encoder{number}": dict(weights) for number, weights in enumerate(self.tuned)}
        fields = {
            "head": self.kind,
            "scale": self.scale,
            "layers": [list(layer_mix.layers) for layer_mix in self.layer_mixes],
        }
        save_with_weights(folder, FILES, fields | dict(self.about), flattened(groups))

    @classmethod
    def load(cls, folder: Path, device: str = "cpu") -> "MosPredictor":
        fields, tensors = load_with_weights(folder, FILES, "`speechprobe mos train`")
        groups = grouped({name: tensor.to(device) for name, tensor in tensors.items()})
        layer_mixes = []
        for number, layers in enumerate(fields.pop("layers")):
            mix = groups.get(f"mix{number}")
            layer_mixes.append(LayerMix(layers, Mix.from_tensors(mix) if mix else None))
        kind, scale, weights = fields.pop("head"), tuple(fields.pop("scale")), groups["head"]
        first_layer = weights["output.weight" if kind == "ridge" else "feed_forward.0.weight"]
        head = HEADS[kind](first_layer.shape[1], scale)
        head.load_state_dict(head.state_dict() | weights)  # a ridge head of format 1 has no limits
        tuned = [groups[name] for number in range(len(layer_mixes)) if (name := f"encoder{number}") in groups]
        return cls(layer_mixes, kind, head.to(device).eval(), scale, tuned, fields)


def flattened(groups: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {f"{group}/{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}


def grouped(tensors: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    groups: dict[str, dict[str, Tensor]] = {}
    for path, tensor in tensors.items():
        group, _, name = path.partition("/")
        groups.setdefault(group, {})[name] = tensor
    return groups
