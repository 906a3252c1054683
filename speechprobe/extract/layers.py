"""Layers as users name them."""

import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from speechprobe.errors import InputError, listed

FINEST_HOP = 0.0099  # seconds; a layer of over 100 frames a second is too fine to be kept frame by frame


class Layer(NamedTuple):
    """Frame ``i`` is centred ``first + i * hop`` seconds into its window. Text layers have no times."""

    name: str
    width: int
    hop: float | None = None
    first: float = 0.0


def frame_ranges(spans: np.ndarray, layer: Layer, window: Sequence[float], frames: int) -> np.ndarray:
    """For (spans, 2) times, the first of a window's frames whose centre lies in ``[start, end)`` and the one after the last.

    A span too short to hold a centre takes the frame nearest its middle, from the window that holds its middle.
    """
    assert layer.hop is not None
    positions = (spans - window[0] - layer.first) / layer.hop
    ranges = np.ceil(positions.round(6)).clip(0, frames).astype(int)
    middles = spans.mean(1)
    too_short = (ranges[:, 0] == ranges[:, 1]) & (window[0] <= middles) & (middles < window[1]) & (frames > 0)
    ranges[too_short] = positions[too_short].mean(1, keepdims=True).round().clip(0, frames - 1) + np.array([0, 1])
    return ranges


def frames_in(ranges: np.ndarray) -> np.ndarray:
    """The frames of each of `frame_ranges` in turn."""
    counts = ranges[:, 1] - ranges[:, 0]
    return np.repeat(ranges[:, 1] - counts.cumsum(), counts) + np.arange(counts.sum())


def matching(patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    """The names, in their own order, that a pattern fits: ``layer7``, ``conv*`` or ``layer3..layer6``."""
    return [name for name in names if any(_fits(pattern, name, names) for pattern in patterns)]


def check_patterns(patterns: Sequence[str], models: dict[str, Sequence[str]]) -> None:
    """Each pattern must fit some layer, and each model must keep one."""
    for pattern in patterns:
        if not any(matching([pattern], names) for names in models.values()):
            advice = f" Layers have names, such as layer{pattern}." if re.fullmatch(r"\d+", pattern) else ""
            known = dict.fromkeys(name for names in models.values() for name in names)
            raise InputError(f"No layer is named {pattern!r}.{advice} Choose from: {listed(known, 60)}.")
    for model, names in models.items():
        if not matching(patterns, names):
            raise InputError(f"{model} has none of the layers {listed(patterns)}. It has: {listed(names, 60)}.")


def _fits(pattern: str, name: str, names: Sequence[str]) -> bool:
    first, dots, last = pattern.partition("..")
    if dots and first in names and last in names:
        return names.index(first) <= names.index(name) <= names.index(last)
    return fnmatchcase(name, pattern)


def mixable(layers: Sequence[Layer], as_frames: bool = False) -> list[str]:
    """The layers that can be summed: those of the commonest width, with later ones winning a tie.

    Frames must also share their rate, and of those only the transformer blocks are taken, if there are any.
    """

    def shape(layer: Layer) -> tuple:
        return (layer.width, layer.hop) if as_frames else (layer.width,)

    commonest = Counter(map(shape, reversed(layers))).most_common(1)[0][0]
    names = [layer.name for layer in layers if shape(layer) == commonest]
    blocks = [name for name in names if "layer" in name]
    return blocks if as_frames and blocks else names
