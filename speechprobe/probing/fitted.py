"""Trained probes as plain tensors, and the standardisation in front of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechprobe.compute import linear

ROWS_AT_ONCE = 2048


class Scaler(NamedTuple):
    """Standardises each dimension by the training rows. A dimension that is constant there is dropped."""

    mean: Tensor
    gain: Tensor

    @classmethod
    def fit(cls, vectors: Tensor, rows: Tensor) -> "Scaler":
        blocks = rows.split(ROWS_AT_ONCE)
        mean = torch.stack([vectors[block].sum(0) for block in blocks]).sum(0) / len(rows)
        squares = torch.stack([(vectors[block] - mean).square_().sum(0) for block in blocks])
        deviation = (squares.sum(0) / len(rows)).sqrt()
        return cls(mean, torch.where(deviation > 1e-6 * mean.abs(), 1 / deviation, 0))

    def __call__(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean).mul_(self.gain)


def run_stack(inputs: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> Tensor:
    """(probes, outputs, rows) from (rows, width) inputs. Weights are (probes, out, in), with ReLU between them."""
    states = linear(weights[0].flatten(0, 1), inputs).unflatten(0, weights[0].shape[:2]).add_(biases[0])
    for weight, bias in zip(weights[1:], biases[1:], strict=True):
        states = torch.baddbmm(bias, weight, states.relu_())
    return states


@dataclass(frozen=True)
class FittedProbes:
    """Probes of one shape, for the target ``columns``. One output is a number in the target's units; more are classes.

    ``validation_loss`` is the mean training objective on the validation rows.
    """

    columns: list[int]
    scaler: Scaler
    weights: Sequence[Tensor]
    biases: Sequence[Tensor]
    validation_loss: np.ndarray

    def outputs(self, vectors: Tensor) -> Tensor:
        blocks = (block.to(self.weights[0].device) for block in vectors.split(ROWS_AT_ONCE))
        return torch.cat([run_stack(self.scaler(block), self.weights, self.biases) for block in blocks], 2)

    def predict(self, vectors: Tensor) -> np.ndarray:
        """(rows, probes) of numbers or class indices."""
        outputs = self.outputs(vectors)
        return (outputs[:, 0] if outputs.shape[1] == 1 else outputs.argmax(1)).T.cpu().numpy()


class EncodedTargets(NamedTuple):
    """What a group of probes must output, as (probes, outputs, rows): standardised numbers or one-hot classes."""

    columns: list[int]
    wanted: Tensor
    known: Tensor
    offset: Tensor
    spread: Tensor

    @classmethod
    def of(
        cls, values: np.ndarray, columns: list[int], classes: int, train: np.ndarray, device: torch.device
    ) -> "EncodedTargets":
        own = values[:, columns].T
        offset, spread = np.zeros((len(own), 1)), np.ones((len(own), 1))
        if classes:
            wanted = own[:, None] == np.arange(classes)[:, None]
        else:
            offset, spread = np.nanmean(own[:, train], 1, keepdims=True), np.nanstd(own[:, train], 1, keepdims=True)
            wanted = np.nan_to_num((own - offset) / np.where(spread > 0, spread, 1))[:, None]
        arrays = wanted, ~np.isnan(own)[:, None], offset[:, None], spread[:, None]
        return cls(columns, *(torch.from_numpy(np.ascontiguousarray(a, np.float32)).to(device) for a in arrays))

    def fitted(self, scaler: Scaler, weights: Sequence[Tensor], biases: Sequence[Tensor], loss: Tensor) -> FittedProbes:
        """With the last layer scaled back to the targets' units."""
        last_weight, last_bias = weights[-1] * self.spread, biases[-1] * self.spread + self.offset
        return FittedProbes(
            self.columns, scaler, [*weights[:-1], last_weight], [*biases[:-1], last_bias], loss.cpu().numpy()
        )
