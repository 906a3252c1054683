"""Trained probes as plain tensors, and the standardisation in front of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechprobe.compute import linear
from speechprobe.probing.labels import Labels

ROWS_AT_ONCE = 2048
_REACH = 2  # times as far from the mean as any training row lies


class Scaler(NamedTuple):
    """Standardises each dimension by the training rows. A dimension that is constant there is dropped.

    A standardised value is held within ``limit`` of zero. Without that, a unit that is all but silent in training
    would get a huge gain, and one test row that sounds it would ruin the score.
    """

    mean: Tensor
    gain: Tensor
    limit: Tensor | None = None

    @classmethod
    def fit(cls, vectors: Tensor, rows: Tensor, limited: bool = True) -> "Scaler":
        blocks = rows.split(ROWS_AT_ONCE)
        mean = torch.stack([vectors[block].sum(0) for block in blocks]).sum(0) / len(rows)
        squares, farthest = torch.zeros_like(mean), torch.zeros_like(mean)
        for block in blocks:
            squared = (vectors[block] - mean).square_()
            squares, farthest = squares + squared.sum(0), torch.maximum(farthest, squared.amax(0))
        deviation = (squares / len(rows)).sqrt()
        gain = torch.where(deviation > 1e-6 * mean.abs(), 1 / deviation, 0)
        return cls(mean, gain, _REACH * farthest.sqrt() * gain if limited else None)

    def __call__(self, vectors: Tensor) -> Tensor:
        standardised = (vectors - self.mean).mul_(self.gain)
        return standardised if self.limit is None else standardised.clamp(-self.limit, self.limit)

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self._asdict().items() if tensor is not None}


class Mix(NamedTuple):
    """Layers are standardised first, or the one with the largest values would win whatever it knew."""

    scalers: Sequence[Scaler]
    weights: Tensor

    def __call__(self, layers: Sequence[Tensor]) -> Tensor:
        terms = (
            weight * scaler(layer) for weight, scaler, layer in zip(self.weights, self.scalers, layers, strict=True)
        )
        return sum(terms, torch.zeros((), device=self.weights.device))

    def tensors(self) -> dict[str, Tensor]:
        each = [scaler.tensors() for scaler in self.scalers]
        return {"mix.weights": self.weights} | {
            f"mix.{name}": torch.stack([one[name] for one in each]) for name in each[0]
        }

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Mix":
        parts = [tensors[f"mix.{name}"] for name in Scaler._fields if f"mix.{name}" in tensors]
        return cls(list(map(Scaler, *parts)), tensors["mix.weights"])


def run_stack(inputs: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> Tensor:
    """(probes, outputs, rows) from (rows, width) inputs. Weights are (probes, out, in), with ReLU between them.

    The inputs may also be (probes, rows, width), where each probe has its own.
    """
    if inputs.ndim == 3:
        states = torch.baddbmm(biases[0], weights[0], inputs.mT)
    else:
        states = linear(weights[0].flatten(0, 1), inputs).unflatten(0, weights[0].shape[:2]).add_(biases[0])
    for weight, bias in zip(weights[1:], biases[1:], strict=True):
        states = torch.baddbmm(bias, weight, states.relu_())
    return states


@dataclass(frozen=True)
class FittedProbes:
    """Probes of one shape, for the target ``columns``. One output is a number in the target's units; more are logits.

    ``shortcut`` is a linear map from the inputs that is added to the outputs. ``validation_loss`` is what layers are
    chosen by, and ``validation_score`` is the accuracy or rank correlation on the same rows.
    """

    columns: list[int]
    scaler: Scaler
    weights: Sequence[Tensor]
    biases: Sequence[Tensor]
    validation_loss: np.ndarray
    shortcut: Tensor | None = None
    validation_score: np.ndarray | float = np.nan

    def outputs(self, vectors: Tensor) -> Tensor:
        """(probes, outputs, rows)."""
        blocks = []
        for block in vectors.split(ROWS_AT_ONCE):
            inputs = self.scaler(block.to(self.weights[0].device))
            outputs = run_stack(inputs, self.weights, self.biases)
            if self.shortcut is not None:
                outputs += linear(self.shortcut.flatten(0, 1), inputs).view_as(outputs)
            blocks.append(outputs)
        return torch.cat(blocks, 2)

    def predict(self, vectors: Tensor) -> np.ndarray:
        """(rows, probes) of numbers or class indices."""
        outputs = self.outputs(vectors)
        return (outputs[:, 0] if outputs.shape[1] == 1 else outputs.argmax(1)).T.cpu().numpy()


class EncodedTargets(NamedTuple):
    """What a group of probes must output, as (probes, outputs, rows): standardised numbers or one-hot classes.

    ``weight`` says how much each row counts, and is 0 where the value is missing.
    """

    columns: list[int]
    wanted: Tensor
    weight: Tensor
    offset: Tensor
    spread: Tensor

    @classmethod
    def of(
        cls, labels: Labels, columns: list[int], train: np.ndarray, device: torch.device, weighted: bool = True
    ) -> "EncodedTargets":
        """``columns`` are numbers, or one class target. Without ``weighted``, every class counts by its size."""
        values, classes = labels.values[:, columns].T, len(labels.classes[columns[0]])
        offset, spread = np.zeros((len(values), 1)), np.ones((len(values), 1))
        weight = np.isfinite(values)[:, None].astype(float)
        if classes:
            wanted = values[:, None] == np.arange(classes)[:, None]
            if weighted:
                weight *= labels.class_weights(columns[0], train)[np.nan_to_num(values[0]).astype(int)]
        else:
            offset = np.nanmean(values[:, train], 1, keepdims=True)
            spread = np.nanstd(values[:, train], 1, keepdims=True)
            wanted = np.nan_to_num((values - offset) / np.where(spread > 0, spread, 1))[:, None]
        arrays = wanted, weight, offset[:, None], spread[:, None]
        return cls(columns, *(torch.from_numpy(np.ascontiguousarray(a, np.float32)).to(device) for a in arrays))

    @property
    def is_class(self) -> bool:
        return self.wanted.shape[1] > 1

    def row_losses(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """(probes, rows) weighted squared errors in variances, or Brier scores. Outputs may have a leading axis."""
        predicted = outputs.softmax(-2) if self.is_class else outputs
        return ((predicted - self.wanted[:, :, rows]).square() * self.weight[:, :, rows]).sum(-2)

    def mean_loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        return self.row_losses(outputs, rows).sum(-1) / self.weight[:, 0, rows].sum(1)

    def score(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """Each probe's weighted accuracy, or its Spearman correlation."""
        wanted, weight = self.wanted[:, :, rows], self.weight[:, 0, rows]
        shares = weight / weight.sum(1, keepdim=True)
        if self.is_class:
            return (wanted.gather(1, outputs.argmax(1, keepdim=True))[:, 0] * shares).sum(1)
        ranks = [_ranks(values[:, 0].masked_fill(weight == 0, torch.inf)) for values in (outputs, wanted)]
        first, second = (values - (values * shares).sum(1, keepdim=True) for values in ranks)
        spreads = (first.square() * shares).sum(1) * (second.square() * shares).sum(1)
        return (first * second * shares).sum(1) / spreads.sqrt().clamp(min=1e-20)

    def fitted(
        self, scaler: Scaler, parameters: Sequence[Tensor], loss: Tensor, score: Tensor, shortcut: Tensor | None = None
    ) -> FittedProbes:
        """From weights and biases in turn, with the outputs scaled back to the targets' units."""
        *hidden, weight, bias = parameters
        weights, biases = [*hidden[::2], weight * self.spread], [*hidden[1::2], bias * self.spread + self.offset]
        shortcut = None if shortcut is None else shortcut * self.spread
        return FittedProbes(self.columns, scaler, weights, biases, loss.cpu().numpy(), shortcut, score.cpu().numpy())


def _ranks(values: Tensor) -> Tensor:
    """Along each row, with ties sharing their mean rank."""
    values = values.contiguous()
    ordered = values.sort(1).values
    return (torch.searchsorted(ordered, values) + torch.searchsorted(ordered, values, right=True)) / 2
