"""The rows that a probe learns from, is validated on and is tested on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from speechprobe.storage.digest import digest


class Holdout(NamedTuple):
    """A division of rows that are not tested, by which a setting can be judged."""

    train: np.ndarray
    validation: np.ndarray


class Fold(NamedTuple):
    """A probe learns from all of ``train``.

    The ``inner`` holdouts choose penalties and layers, and ``stopping`` decides how long a network trains. Between
    them, the inner holdouts validate every row that ``stopping`` does. Only under the paper's protocol are validation
    rows kept out of ``train``.
    """

    train: np.ndarray
    test: np.ndarray
    stopping: Holdout
    inner: Sequence[Holdout]

    @classmethod
    def with_validation_set(cls, train: np.ndarray, validation: np.ndarray, test: np.ndarray) -> "Fold":
        """A fold whose validation rows are never learned from."""
        holdout = Holdout(train, validation)
        return cls(train, test, holdout, [holdout])

    @property
    def seen(self) -> np.ndarray:
        """Every row that has a say in the probe."""
        return np.union1d(self.train, self.stopping.validation)

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Fold":
        stopping, *inner = (Holdout(*map(change, holdout)) for holdout in (self.stopping, *self.inner))
        return Fold(change(self.train), change(self.test), stopping, inner)

    def digest(self) -> str:
        return digest(self.train, self.test, *self.stopping, *(rows for holdout in self.inner for rows in holdout))


@dataclass(frozen=True)
class Split:
    """Intervals and tests treat ``units`` as independent, and ``sentences`` too where those are crossed with them.

    ``final`` trains a predictor for use: on as much as it can, but never on a test set that the user named.
    """

    folds: Sequence[Fold]
    units: np.ndarray
    sentences: np.ndarray | None
    description: str
    final: Fold

    @cached_property
    def test_rows(self) -> np.ndarray:
        return np.concatenate([fold.test for fold in self.folds])

    @cached_property
    def test_folds(self) -> np.ndarray:
        """The fold of each of `test_rows`."""
        return np.repeat(np.arange(len(self.folds)), [len(fold.test) for fold in self.folds])

    def expanded(self, owners: np.ndarray) -> "Split":
        """The same split for rows, such as phones, that each belong to the utterance ``owners[row]``, or to none if -1."""

        def rows_of(utterances: np.ndarray) -> np.ndarray:
            return np.flatnonzero(np.isin(owners, utterances))

        sentences = None if self.sentences is None else self.sentences[owners]
        folds = [fold.mapped(rows_of) for fold in self.folds]
        return Split(folds, self.units[owners], sentences, self.description, self.final.mapped(rows_of))

    def digest(self) -> str:
        return digest(self.units, [fold.digest() for fold in self.folds])
