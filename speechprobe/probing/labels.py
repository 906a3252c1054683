"""Targets as one matrix: numbers as they are, classes as their index, NaN where missing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from speechprobe.errors import InputError, listed


@dataclass(frozen=True)
class Labels:
    """``classes`` holds each target's class names, and is empty for a number."""

    names: Sequence[str]
    values: np.ndarray
    classes: Sequence[Sequence[str]]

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
        return Labels([self.names[c] for c in columns], self.values[:, columns], [self.classes[c] for c in columns])

    @property
    def is_class(self) -> np.ndarray:
        return np.array([bool(classes) for classes in self.classes])

    def losses(self, predictions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Squared error for numbers and 0 or 1 for classes; NaN where either side is missing."""
        difference = predictions - self.values[rows]
        return np.where(self.is_class, np.abs(np.sign(difference)), difference**2)

    def by_shape(self, columns: Sequence[int], most: int | None = None) -> list[tuple[list[int], int]]:
        """Groups of ``columns`` that can be fitted together, each with its number of classes or 0 for numbers."""
        numbers = [column for column in columns if not self.classes[column]]
        size = most or len(numbers) or 1
        stacks = [(numbers[start : start + size], 0) for start in range(0, len(numbers), size)]
        return stacks + [([column], len(self.classes[column])) for column in columns if self.classes[column]]

    @cached_property
    def varies(self) -> np.ndarray:
        """False for a target that is constant, to within rounding, or never known."""
        low, high = np.fmin.reduce(self.values), np.fmax.reduce(self.values)
        return high - low > 1e-12 * np.abs(high)
