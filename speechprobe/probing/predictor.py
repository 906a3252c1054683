"""A chosen probe, saved as data only: ``predictor.json`` and ``predictor.safetensors``."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from speechprobe.errors import InputError
from speechprobe.probing.fitted import FittedProbes, Scaler
from speechprobe.probing.mixing import Mix
from speechprobe.storage.atomic import write_json
from speechprobe.storage.digest import digest

FORMAT_VERSION = 2  # 2 adds optional tensors to 1: the scalers' limits, and the shortcut
FILES = ("predictor.json", "predictor.safetensors")


@dataclass(frozen=True)
class Predictor:
    """``about`` says how its inputs were made: the model, pooling and precision."""

    label: str
    classes: Sequence[str]
    layers: Sequence[str]
    mix: Mix | None
    probe: FittedProbes
    about: Mapping[str, Any]

    def predict(self, vectors: Mapping[str, np.ndarray]) -> np.ndarray:
        """Numbers, or class names."""
        inputs = [torch.from_numpy(vectors[layer]).to(self.probe.weights[0].device) for layer in self.layers]
        predictions = self.probe.predict(self.mix(inputs) if self.mix else inputs[0])[:, 0]
        return np.array(self.classes, object)[predictions] if self.classes else predictions

    def save(self, folder: Path) -> None:
        tensors = self.probe.scaler.tensors()
        if self.probe.shortcut is not None:
            tensors["shortcut"] = self.probe.shortcut[0]
        for number, (weight, bias) in enumerate(zip(self.probe.weights, self.probe.biases, strict=True)):
            tensors |= {f"weight.{number}": weight[0], f"bias.{number}": bias[0, :, 0]}
        tensors |= self.mix.tensors() if self.mix else {}
        fields = {"label": self.label, "classes": list(self.classes), "layers": list(self.layers), **self.about}
        save_with_weights(folder, FILES, fields, tensors)

    @classmethod
    def load(cls, folder: Path) -> "Predictor":
        fields, tensors = load_with_weights(folder, FILES, "`speechprobe select`")
        depth = range(sum(name.startswith("weight.") for name in tensors))
        weights, biases = (
            [tensors[f"weight.{n}"][None] for n in depth],
            [tensors[f"bias.{n}"][None, :, None] for n in depth],
        )
        scaler = Scaler(tensors["mean"], tensors["gain"], tensors.get("limit"))
        shortcut = tensors["shortcut"][None] if "shortcut" in tensors else None
        probe = FittedProbes([0], scaler, weights, biases, np.full(1, np.nan), shortcut)
        mix = Mix.from_tensors(tensors) if "mix.weights" in tensors else None
        return cls(fields.pop("label"), fields.pop("classes"), fields.pop("layers"), mix, probe, fields)


def save_with_weights(
    folder: Path, files: tuple[str, str], fields: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]
) -> None:
    data = safetensors.torch.save(
        {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    )
    (folder / files[1]).write_bytes(data)
    write_json(folder / files[0], {"format": FORMAT_VERSION, "weights_digest": digest(data), **fields})


def load_with_weights(
    folder: Path, files: tuple[str, str], maker: str
) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    try:
        fields, data = json.loads((folder / files[0]).read_bytes()), (folder / files[1]).read_bytes()
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} holds no readable {files[0]} and {files[1]}, which {maker} writes.") from error
    if fields.pop("format", None) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{folder} was saved in a format that this speechprobe does not know. Upgrade it.")
    if fields.pop("weights_digest") != digest(data):
        raise InputError(f"{folder / files[1]} is damaged, or belongs to another predictor.")
    return fields, safetensors.torch.load(data)
