"""What a target is, and how a family of them is computed from one analysis of an utterance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

Value = float | str | None


@dataclass(frozen=True)
class Target:
    """``group`` is the probing paper's division of the text targets."""

    name: str
    family: str
    unit: str
    description: str
    compute: Callable[[Any], Value]
    group: str = ""

    @property
    def is_class(self) -> bool:
        return self.unit == "class"


@dataclass(frozen=True)
class Family:
    """Raise ``version`` when a definition changes: it is part of the cache key."""

    name: str
    version: int
    targets: dict[str, Target] = field(default_factory=dict)

    def add(self, name: str, unit: str, description: str, compute: Callable[[Any], Value], group: str = "") -> None:
        self.targets[name] = Target(name, self.name, unit, description, compute, group)

    def compute(self, analysis: Any) -> dict[str, Value]:
        """Every target's value. An undefined one is None."""
        values = {name: target.compute(analysis) for name, target in self.targets.items()}
        return {name: _plain(value) for name, value in values.items()}


def _plain(value: Value) -> Value:
    return value if value is None or isinstance(value, str) else float(value) if math.isfinite(value) else None


def ratio(amount: float, whole: float) -> float:
    return amount / whole if whole > 0 else math.nan


def mean(values: Sequence[float]) -> float:
    return fmean(values) if len(values) else math.nan
