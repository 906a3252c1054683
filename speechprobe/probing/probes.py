"""The probes on offer, and one layer's held-out predictions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechprobe.errors import InputError, check_known
from speechprobe.probing.feeds import Training
from speechprobe.probing.fitted import FittedProbes
from speechprobe.probing.folds import Fold, Split
from speechprobe.probing.labels import Labels
from speechprobe.probing.mlp import Case, fit_as_in_paper, fit_with_shortcut
from speechprobe.probing.ridge import Ridge
from speechprobe.probing.splits import LEAVE_ONE_OUT, Splitter

VERSION = 3  # part of the cache key; raise it when training changes
PROBES, PROTOCOLS = ("mlp", "ridge", "deep"), ("default", "paper")
QUICK = Training(3e-3, batch=128, patience=10, least_gain=1e-4, steps_between_checks=50)
TRAINING = {
    ("mlp", "default"): QUICK,
    ("mlp", "paper"): Training(1e-4, batch=32, patience=10),
    ("deep", "default"): replace(QUICK, learning_rate=1e-3, hidden=(512, 256), stack=4),
    ("deep", "paper"): Training(1e-2, batch=32, patience=10, hidden=(512, 256), stack=4),
}
_FEWEST_TO_TRAIN = 3
Vectors = Tensor | Callable[[Fold, int], Tensor]  # inputs that are themselves learned depend on the fold and seed


class HeldOutPredictions(NamedTuple):
    """Every array has a leading axis for the seeds. Rows are the split's test rows.

    ``predictions`` is (rows, targets) of numbers or class indices. ``losses`` has their squared errors, or for classes
    their Brier scores, and ``confidence`` the predicted class's probability. ``probabilities`` has the columns that
    `Labels.probability_columns` gives. ``validation`` is (folds, targets) of the losses that layers are chosen by,
    and ``validation_scores`` the accuracies or rank correlations on the same rows.
    """

    predictions: np.ndarray
    losses: np.ndarray
    confidence: np.ndarray
    probabilities: np.ndarray
    validation: np.ndarray
    validation_scores: np.ndarray

    @classmethod
    def blank(cls, labels: Labels, split: Split, seeds: int) -> "HeldOutPredictions":
        rows, targets = len(split.test_rows), len(labels.names)
        shapes = [
            *[(rows, targets)] * 3,
            (rows, labels.probability_columns[-1].stop),
            *[(len(split.folds), targets)] * 2,
        ]
        return cls(*(np.full((seeds, *shape), np.nan, np.float32) for shape in shapes))

    def of_target(self, labels: Labels, column: int) -> "HeldOutPredictions":
        """One target's columns, as views."""
        own = slice(column, column + 1)
        parts = (part[:, :, labels.probability_columns[column] if part is self.probabilities else own] for part in self)
        return HeldOutPredictions(*parts)

    def store(
        self, seed: int, rows: np.ndarray, labels: Labels, column: int, truth: np.ndarray, outputs: np.ndarray
    ) -> None:
        """``outputs`` is (1, rows) of numbers, or (classes, rows) of probabilities."""
        if not labels.classes[column]:
            self.predictions[seed, rows, column] = outputs[0]
            self.losses[seed, rows, column] = (outputs[0] - truth) ** 2
            return
        is_true = truth == np.arange(len(outputs))[:, None]
        self.predictions[seed, rows, column] = outputs.argmax(0)
        self.losses[seed, rows, column] = np.where(np.isnan(truth), np.nan, np.square(outputs - is_true).sum(0))
        self.confidence[seed, rows, column] = outputs.max(0)
        kept = labels.probability_columns[column]
        if kept.stop > kept.start:
            self.probabilities[seed, rows, kept] = outputs.T


@dataclass(frozen=True)
class ProbeSettings:
    """The probe "deep" is the four-layer classifier of the probing paper's section 6.

    ``folds`` and ``most_folds`` are as in `Splitter`.
    """

    probe: str = "mlp"
    protocol: str = "default"
    seed: int = 0
    seeds: int = 1
    folds: int | str | None = None
    most_folds: int | None = None

    def __post_init__(self) -> None:
        check_known("probe", [self.probe], PROBES)
        check_known("protocol", [self.protocol], PROTOCOLS)
        if self.seeds < 1 or self.seed < 0:
            raise InputError("The seed must be 0 or more, and the number of seeds 1 or more.")
        if self.folds not in (None, LEAVE_ONE_OUT):
            if not str(self.folds).isdecimal() or int(str(self.folds)) < 2:
                raise InputError(f"--folds takes {LEAVE_ONE_OUT} or a number from 2 up, not {self.folds!r}.")
            object.__setattr__(self, "folds", int(str(self.folds)))

    @property
    def is_paper(self) -> bool:
        return self.protocol == "paper"

    @property
    def each_seed(self) -> range:
        return range(self.seed, self.seed + (1 if self.probe == "ridge" else self.seeds))  # ridge draws nothing

    def splitter(self, rows_each: float = 1.0) -> Splitter:
        return Splitter(self.seed, self.folds, self.is_paper, rows_each, self.most_folds)

    def fit(self, vectors: Tensor, labels: Labels, fold: Fold, seed: int) -> Iterator[FittedProbes]:
        return (fitted for _, fitted in self.fit_all([(vectors, fold)], labels, seed))

    def fit_all(
        self, inputs: Sequence[tuple[Tensor, Fold]], labels: Labels, seed: int
    ) -> Iterator[tuple[int, FittedProbes]]:
        """The probes of several layers or folds, each with the position of its input."""
        cases = [Case(number, vectors, fold, trainable(labels, fold)) for number, (vectors, fold) in enumerate(inputs)]
        cases = [case for case in cases if case.columns]
        if self.probe == "ridge":
            ridges = ((case, Ridge(case.vectors, labels, case.fold, limited=not self.is_paper)) for case in cases)
            return ((case.number, fitted) for case, ridge in ridges for fitted in ridge.probes(case.columns))
        fit = fit_as_in_paper if self.is_paper else fit_with_shortcut
        return fit(cases, labels, TRAINING[self.probe, self.protocol], seed)

    def cross_validate(self, vectors: Vectors, labels: Labels, split: Split) -> HeldOutPredictions:
        return self.cross_validate_all([vectors], labels, split)[0]

    def cross_validate_all(self, layers: Sequence[Vectors], labels: Labels, split: Split) -> list[HeldOutPredictions]:
        """All the layers and folds are handed to the probes together, unless their inputs are learned fold by fold."""
        held_out = [HeldOutPredictions.blank(labels, split, len(self.each_seed)) for _ in layers]
        everything = list(product(range(len(layers)), range(len(split.folds))))
        at_once = isinstance(layers[0], Tensor)
        for (repeat, seed), cases in product(enumerate(self.each_seed), [everything] if at_once else zip(everything)):
            inputs = [
                (_for_fold(layers[layer], split.folds[number], seed), split.folds[number]) for layer, number in cases
            ]
            for position, fitted in self.fit_all(inputs, labels, seed):
                (vectors, fold), (layer, number) = inputs[position], cases[position]
                outputs, rows = (
                    fitted.outputs(vectors[torch.from_numpy(fold.test)]),
                    np.flatnonzero(split.test_folds == number),
                )
                outputs = outputs.softmax(1) if outputs.shape[1] > 1 else outputs
                for column, values in zip(fitted.columns, outputs.cpu().numpy(), strict=True):
                    held_out[layer].store(repeat, rows, labels, column, labels.values[fold.test, column], values)
                held_out[layer].validation[repeat, number, fitted.columns] = fitted.validation_loss
                held_out[layer].validation_scores[repeat, number, fitted.columns] = fitted.validation_score
        return held_out


def _for_fold(vectors: Vectors, fold: Fold, seed: int) -> Tensor:
    return vectors if isinstance(vectors, Tensor) else vectors(fold, seed)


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
    train, validation = (np.isfinite(labels.values[rows]).sum(0) for rows in fold.stopping)
    return np.flatnonzero(labels.varies & (train >= _FEWEST_TO_TRAIN) & (validation > 0)).tolist()


def training_mean(labels: Labels, split: Split) -> HeldOutPredictions:
    """The baseline that ignores the audio: each fold's mean, or its classes' shares."""
    held_out = HeldOutPredictions.blank(labels, split, 1)
    for number, fold in enumerate(split.folds):
        rows = np.flatnonzero(split.test_folds == number)
        for column in trainable(labels, fold):
            if labels.classes[column]:
                counts = labels.class_counts(column, fold.train)
                guess = counts / counts.sum()
            else:
                guess = np.nanmean(labels.values[fold.train, column], keepdims=True)
            outputs = np.repeat(guess[:, None], len(rows), 1)
            held_out.store(0, rows, labels, column, labels.values[fold.test, column], outputs)
    return held_out
