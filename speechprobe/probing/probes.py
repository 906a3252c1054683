"""The probes on offer, and one layer's held-out predictions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechprobe.errors import InputError, unknown
from speechprobe.probing.fitted import FittedProbes
from speechprobe.probing.labels import Labels
from speechprobe.probing.mlp import Training, fit_mlp
from speechprobe.probing.ridge import fit_ridge
from speechprobe.probing.splits import Fold, Split

VERSION = 1  # part of the cache key; raise it when training changes
PROBES, PROTOCOLS = ("mlp", "ridge", "deep"), ("default", "paper")
QUICK = Training(3e-3, batch=128, patience=10, least_gain=1e-4, steps_between_checks=50, quick_start=True)
TRAINING = {
    ("mlp", "default"): QUICK,
    ("mlp", "paper"): Training(1e-4, batch=32, patience=10),
    ("deep", "default"): replace(QUICK, learning_rate=1e-3, hidden=(512, 256), stack=4),
    ("deep", "paper"): Training(1e-2, batch=32, patience=10, hidden=(512, 256), stack=4),
}
_FEWEST_TO_TRAIN = 3


class HeldOutPredictions(NamedTuple):
    """Predictions are (seeds, the split's test rows, targets); validation losses are (seeds, folds, targets)."""

    predictions: np.ndarray
    validation: np.ndarray


@dataclass(frozen=True)
class ProbeSettings:
    """ "deep" is the four-layer classifier of the probing paper's section 6."""

    probe: str = "mlp"
    protocol: str = "default"
    seed: int = 0
    seeds: int = 1

    def __post_init__(self) -> None:
        for what, name, known in (("probe", self.probe, PROBES), ("protocol", self.protocol, PROTOCOLS)):
            if name not in known:
                raise unknown(what, name, known)
        if self.seeds < 1 or self.seed < 0:
            raise InputError("The seed must be 0 or more, and the number of seeds 1 or more.")

    @property
    def each_seed(self) -> range:
        return range(self.seed, self.seed + (1 if self.probe == "ridge" else self.seeds))  # ridge draws nothing

    def fit(self, vectors: Tensor, labels: Labels, fold: Fold, seed: int) -> Iterator[FittedProbes]:
        if not (columns := trainable(labels, fold)):
            return iter(())
        if self.probe == "ridge":
            return fit_ridge(vectors, labels, columns, fold)
        return fit_mlp(vectors, labels, columns, fold, TRAINING[self.probe, self.protocol], seed)

    def cross_validate(
        self, vectors: Tensor | Callable[[Fold, int], Tensor], labels: Labels, split: Split
    ) -> HeldOutPredictions:
        """``vectors`` may be a function of the fold and seed, for inputs that are themselves learned."""
        predicted = _blank(labels, split, len(self.each_seed))
        for repeat, seed in enumerate(self.each_seed):
            for number, fold in enumerate(split.folds):
                inputs = vectors if isinstance(vectors, Tensor) else vectors(fold, seed)
                test, positions = inputs[torch.from_numpy(fold.test)], np.flatnonzero(split.test_folds == number)
                for fitted in self.fit(inputs, labels, fold, seed):
                    predicted.predictions[repeat][positions[:, None], fitted.columns] = fitted.predict(test)
                    predicted.validation[repeat, number, fitted.columns] = fitted.validation_loss
        return predicted


def as_tensor(name: str, vectors: np.ndarray, rows: int, device: str) -> Tensor:
    array = np.require(vectors, np.float32, ["C", "W"])
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or len(array) != rows or not array.shape[1]:
        raise InputError(f"Layer {name} has shape {array.shape}; it needs one vector for each of the {rows} rows.")
    if not np.isfinite([array.min(), array.max()]).all():
        raise InputError(f"Layer {name} holds NaN or infinite values.")
    return torch.from_numpy(array).to(device)


def trainable(labels: Labels, fold: Fold) -> list[int]:
    """The targets that vary, and are known on enough of the fold's rows to train and stop a probe."""
    train, validation = (np.isfinite(labels.values[rows]).sum(0) for rows in (fold.train, fold.validation))
    return np.flatnonzero(labels.varies & (train >= _FEWEST_TO_TRAIN) & (validation > 0)).tolist()


def training_mean(labels: Labels, split: Split) -> HeldOutPredictions:
    """The baseline that ignores the audio: each fold's mean, or its most frequent class."""
    predicted = _blank(labels, split, 1)
    for number, fold in enumerate(split.folds):
        for column in trainable(labels, fold):
            values = labels.values[fold.train, column]
            values = values[np.isfinite(values)]
            guess = np.bincount(values.astype(int)).argmax() if labels.classes[column] else values.mean()
            predicted.predictions[0, split.test_folds == number, column] = guess
    return predicted


def _blank(labels: Labels, split: Split, seeds: int) -> HeldOutPredictions:
    shapes: Sequence[int] = len(split.test_rows), len(split.folds)
    return HeldOutPredictions(*(np.full((seeds, rows, len(labels.names)), np.nan, np.float32) for rows in shapes))
