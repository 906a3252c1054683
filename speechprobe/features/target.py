"""What a target is, and how a family of them is computed from one analysis of an utterance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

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
    """Targets that are computed from one analysis, which ``analyse`` makes of what the family ``reads``.

    ``thresholds`` and ``libraries`` name what the values depend on. Raise ``version`` when a definition changes.
    All three are part of the cache's recipe.
    """

    name: str
    version: int
    reads: Literal["audio", "alignment", "transcript", "span", "frame"]
    analyse: Callable[..., Any]
    thresholds: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    targets: dict[str, Target] = field(default_factory=dict)

    def add(self, name: str, unit: str, description: str, compute: Callable[[Any], Value], group: str = "") -> None:
        self.targets[name] = Target(name, self.name, unit, description, compute, group)

    def compute(self, analysis: Any) -> dict[str, Value]:
        """Every target's value. An undefined one is None."""
        values = {name: target.compute(analysis) for name, target in self.targets.items()}
        return {name: _plain(value) for name, value in values.items()}


def _plain(value: Value) -> Value:
    if value is None or isinstance(value, str):
        return value
    return float(value) if math.isfinite(value) else None


def ratio(amount: float, whole: float) -> float:
    return amount / whole if whole > 0 else math.nan


def mean(values: Sequence[float]) -> float:
    return fmean(values) if len(values) else math.nan
