"""Targets as one matrix: numbers as they are, classes as their index, NaN where missing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd

from speechprobe.errors import InputError, listed

_UNBALANCED, _NEARLY_EQUAL = 3, 1.5  # ratios of the largest class to the smallest
_MOST_WITH_PROBABILITIES = 32  # classes
_MOST_WEIGHT = 50  # a class of two or three rows must not steer a probe


@dataclass(frozen=True)
class Labels:
    """``classes`` holds each target's class names, and is empty for a number.

    ``is_test`` marks the rows of a test set that the user gave, whose labels must have no say in training.
    """

    names: Sequence[str]
    values: np.ndarray
    classes: Sequence[Sequence[str]]
    is_test: np.ndarray | None = None

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> "Labels":
        """Numeric columns are numbers. Text, categories and booleans are classes."""
        names = [str(name) for name in frame.columns]
        if not names:
            raise InputError("There are no targets to probe.")
        if len(set(names)) < len(names):
            raise InputError(f"Targets need distinct names, not {listed(names)}.")
        values, classes = np.empty(frame.shape), list[list[str]]()
        for position, (name, column) in enumerate(frame.infer_objects().items()):
            if column.dtype == object:  # such as numbers with pd.NA among them
                column = column.convert_dtypes()
            if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
                values[:, position] = column.to_numpy(float, na_value=np.nan)
                classes.append([])
                if np.isinf(values[:, position]).any():
                    raise InputError(f"The target {name} holds infinite values. Mark undefined ones as NaN.")
            else:
                codes, found = pd.factorize(column.astype(object).map(str, na_action="ignore"), sort=True)
                values[:, position] = np.where(codes < 0, np.nan, codes)
                classes.append(list(found))
        return cls(names, values, classes)

    def to_frame(self) -> pd.DataFrame:
        columns = (
            pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), classes) if classes else values
            for values, classes in zip(self.values.T, self.classes, strict=True)
        )
        return pd.DataFrame(dict(zip(self.names, columns, strict=True)))

    def of(self, columns: Sequence[int]) -> "Labels":
        return Labels(
            [self.names[c] for c in columns], self.values[:, columns], [self.classes[c] for c in columns], self.is_test
        )

    @property
    def is_class(self) -> np.ndarray:
        return np.array([bool(classes) for classes in self.classes])

    @cached_property
    def is_unbalanced(self) -> np.ndarray:
        """Whether a target's largest class is over three times its smallest. Balanced accuracy then judges it."""
        everything = np.arange(len(self.values))
        return np.array([_imbalance(self.class_counts(c, everything)) > _UNBALANCED for c in range(len(self.names))])

    @cached_property
    def metrics(self) -> np.ndarray:
        """What each target is judged by."""
        return np.where(self.is_class, np.where(self.is_unbalanced, "balanced_accuracy", "accuracy"), "r2")

    @cached_property
    def probability_columns(self) -> list[slice]:
        """Where each target's classes lie in a table of probabilities. A target with very many has no place there."""
        widths = [len(classes) if len(classes) <= _MOST_WITH_PROBABILITIES else 0 for classes in self.classes]
        return [slice(start, end) for start, end in pairwise(accumulate(widths, initial=0))]

    def class_counts(self, column: int, rows: np.ndarray) -> np.ndarray:
        """Empty for a number."""
        if not self.classes[column]:
            return np.zeros(0, int)
        values = self.values[rows, column]
        return np.bincount(values[np.isfinite(values)].astype(int), minlength=len(self.classes[column]))

    def class_weights(self, column: int, train: np.ndarray) -> np.ndarray:
        """How much a row of each class counts in training.

        Unbalanced classes are made to count equally. So are nearly equal ones: otherwise leaving out a speaker would
        tip the training rows towards the other class, and a label that is pure chance would score far below chance.
        """
        counts = self.class_counts(column, train)
        usable = np.arange(len(self.values)) if self.is_test is None else np.flatnonzero(~self.is_test)
        if _NEARLY_EQUAL < _imbalance(self.class_counts(column, usable)) <= _UNBALANCED:
            return np.ones(len(counts))
        return np.minimum(counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1), _MOST_WEIGHT)

    def by_shape(self, columns: Sequence[int], most: int | None = None) -> list[list[int]]:
        """Groups of ``columns`` that can be fitted together: up to ``most`` numbers, or one class target."""
        numbers = [column for column in columns if not self.classes[column]]
        size = most or len(numbers) or 1
        stacks = [numbers[start : start + size] for start in range(0, len(numbers), size)]
        return stacks + [[column] for column in columns if self.classes[column]]

    @cached_property
    def varies(self) -> np.ndarray:
        """False for a target that is constant, to within rounding, or never known."""
        low, high = np.fmin.reduce(self.values), np.fmax.reduce(self.values)
        return high - low > 1e-12 * np.abs(high)


def _imbalance(counts: np.ndarray) -> float:
    present = counts[counts > 0]
    return present.max() / present.min() if len(present) else 1.0
