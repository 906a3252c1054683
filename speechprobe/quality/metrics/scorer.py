"""A metric with its weights: loading it, and the rules that every adapter shares."""

import importlib
import importlib.util
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from speechprobe.errors import InputError, Unusable, UnusableNow, first_line, listed
from speechprobe.quality.metrics.definition import Metric
from speechprobe.quality.metrics.isolation import RESOLVED_ON, Isolated
from speechprobe.quality.metrics.weights import fetch, present
from speechprobe.resident import resident
from speechprobe.storage.digest import digest

_ADAPTERS = Path(__file__).with_name("adapters")


def missing_packages(metric: Metric) -> list[str]:
    return [name for name in (("uv",) if metric.environment else metric.packages) if not importlib.util.find_spec(name)]


def readiness(metric: Metric, supplied: Path | None, cache: Path) -> str:
    if missing_packages(metric):
        return "needs the quality extra"
    if not all(present(weights, supplied, cache) for weights in metric.weights):
        return "downloads weights"
    return "sets up its environment" if metric.environment else "yes"


@dataclass(frozen=True)
class Scorer:
    """``files`` gives each weight file's path and SHA-256."""

    metric: Metric
    files: Mapping[str, tuple[Path, str]]

    @classmethod
    def find(cls, metric: Metric, supplied: Path | None, cache: Path) -> "Scorer":
        if missing := missing_packages(metric):
            raise InputError(
                f"The metric {metric.name} needs {listed(missing)}: pip install '.[quality]' in speechprobe's folder."
            )
        try:
            return cls(
                metric,
                {name: file for weights in metric.weights for name, file in fetch(weights, supplied, cache).items()},
            )
        except InputError as error:
            raise InputError(f"The metric {metric.name} has no weights. {error}") from error

    def identity(self) -> dict[str, Any]:
        """Everything but the audio that a result depends on."""
        metric = self.metric
        packages: Any = [*metric.environment, RESOLVED_ON]
        if not metric.environment:
            packages = {name: version(name) for name in ("torch", *metric.packages)}
        return {
            "adapter": metric.adapter,
            "version": metric.version,
            "rate": metric.rate,
            "longest": metric.longest,
            "sha256": {name: checksum for name, (_, checksum) in self.files.items()},
            "packages": packages,
        }

    @cached_property
    def key(self) -> str:
        """Found once, since `identity` reads packages' metadata and every clip and chunk asks for the model."""
        return digest(self.identity())

    def loaded(self, device: str | None) -> Callable[..., Any]:
        from speechprobe.compute import choose_device

        return resident(self.key, choose_device(device), lambda: self._load(device))

    def call(self, device: str | None, *arguments: Any) -> Any:
        function = self.loaded(device)
        try:
            return function(*arguments)
        except Unusable:
            raise
        except Exception as error:  # the makers' code fails in its own ways, and one clip must cost only its own row
            raise UnusableNow(first_line(error)) from error

    def score(self, device: str | None, samples: np.ndarray, rate: int) -> np.ndarray:
        """The mean over equal parts, so that a model with a limit still hears all of a long clip."""
        parts = np.array_split(samples, math.ceil(len(samples) / rate / (self.metric.longest or math.inf)) or 1)
        values = np.mean([np.ravel(self.call(device, part, rate)) for part in parts], 0, dtype=float)
        if not np.isfinite(values).all():
            raise UnusableNow("the metric gave NaN or an infinite value")
        return values

    def _load(self, asked_device: str | None) -> Callable[..., Any]:
        from speechprobe.compute import choose_device, full_float32

        metric, device = self.metric, choose_device(asked_device)
        module, _, function = metric.adapter.partition(":")
        files = {name: path for name, (path, _) in self.files.items()}
        try:
            if metric.environment:
                return Isolated(_ADAPTERS / f"{module}.py", metric.environment, files, device)
            full_float32()
            if "torchaudio" in metric.packages:
                _import_torchaudio()
            return getattr(importlib.import_module(f"{__package__}.adapters.{module}"), function or "load")(
                files, device
            )
        except Exception as error:
            raise InputError(f"The metric {metric.name} cannot load: {first_line(error)}") from error


def _import_torchaudio() -> None:
    try:
        importlib.import_module("torchaudio")
    except OSError as error:
        raise InputError(
            "torchaudio does not fit this torch. Install both from one index, such as PyTorch's CPU one."
        ) from error
