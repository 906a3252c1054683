"""A chosen probe, saved as data only: ``predictor.json`` and ``predictor.safetensors``."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from speechprobe.errors import InputError
from speechprobe.probing.fitted import FittedProbes, Mix, Scaler
from speechprobe.storage.atomic import write_json
from speechprobe.storage.digest import digest

FORMAT_VERSION = 2  # 2 adds optional parts to 1: the scalers' limits, the shortcut, and further labels
FILES = ("predictor.json", "predictor.safetensors")


class Head(NamedTuple):
    """One label's probe. A number has no ``classes``."""

    label: str
    classes: Sequence[str]
    probe: FittedProbes

    def outputs(self, features: Tensor) -> np.ndarray:
        """(rows, 1) numbers, or (rows, classes) probabilities."""
        outputs = self.probe.outputs(features)[0].T
        return (outputs.softmax(1) if self.classes else outputs).cpu().numpy()

    def tensors(self) -> dict[str, Tensor]:
        tensors = self.probe.scaler.tensors()
        if self.probe.shortcut is not None:
            tensors["shortcut"] = self.probe.shortcut[0]
        for number, (weight, bias) in enumerate(zip(self.probe.weights, self.probe.biases, strict=True)):
            tensors |= {f"weight.{number}": weight[0], f"bias.{number}": bias[0, :, 0]}
        return tensors

    @classmethod
    def from_tensors(cls, label: str, classes: Sequence[str], tensors: Mapping[str, Tensor]) -> "Head":
        depth = range(sum(name.startswith("weight.") for name in tensors))
        weights, biases = (
            [tensors[f"weight.{n}"][None] for n in depth],
            [tensors[f"bias.{n}"][None, :, None] for n in depth],
        )
        scaler = Scaler(tensors["mean"], tensors["gain"], tensors.get("limit"))
        shortcut = tensors["shortcut"][None] if "shortcut" in tensors else None
        return cls(label, classes, FittedProbes([0], scaler, weights, biases, np.full(1, np.nan), shortcut))


@dataclass(frozen=True)
class Predictor:
    """Its heads all read the same layer or sum. ``about`` says how that was made: the model, pooling and precision."""

    heads: Sequence[Head]
    layers: Sequence[str]
    mix: Mix | None
    about: Mapping[str, Any]

    def features(self, vectors: Mapping[str, np.ndarray]) -> Tensor:
        inputs = [torch.from_numpy(vectors[layer]).to(self.heads[0].probe.weights[0].device) for layer in self.layers]
        return self.mix(inputs) if self.mix else inputs[0]

    def predict(self, vectors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A column for each label, and then one for each class's probability."""
        features, labels, probabilities = self.features(vectors), {}, dict[str, np.ndarray]()
        for head in self.heads:
            outputs = head.outputs(features)
            labels[head.label] = np.array(head.classes, object)[outputs.argmax(1)] if head.classes else outputs[:, 0]
            probabilities |= zip(probability_columns(head.label, head.classes), outputs.T, strict=False)
        return labels | probabilities

    def save(self, folder: Path) -> None:
        first, *others = self.heads
        tensors = first.tensors() | (self.mix.tensors() if self.mix else {})
        tensors |= {
            f"{number}/{name}": t for number, head in enumerate(others, 1) for name, t in head.tensors().items()
        }
        fields = {"label": first.label, "classes": list(first.classes), "layers": list(self.layers), **self.about}
        fields["more_labels"] = [{"label": head.label, "classes": list(head.classes)} for head in others]
        save_with_weights(folder, FILES, fields, tensors)

    @classmethod
    def load(cls, folder: Path) -> "Predictor":
        fields, tensors = load_with_weights(folder, FILES, "`speechprobe select`")
        heads = [Head.from_tensors(fields.pop("label"), fields.pop("classes"), tensors)]
        for number, about in enumerate(fields.pop("more_labels", ()), 1):
            own = {name.partition("/")[2]: tensor for name, tensor in tensors.items() if name.startswith(f"{number}/")}
            heads.append(Head.from_tensors(about["label"], about["classes"], own))
        return cls(heads, fields.pop("layers"), Mix.from_tensors(tensors) if "mix.weights" in tensors else None, fields)


def probability_columns(label: str, classes: Sequence[str]) -> list[str]:
    return [f"{label}_probability_{name}" for name in classes]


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
