"""Layers as users name them."""

import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from speechprobe.errors import InputError, listed


class Layer(NamedTuple):
    """Frame ``i`` is centred ``first + i * hop`` seconds into its window. Text layers have no times."""

    name: str
    width: int
    hop: float | None = None
    first: float = 0.0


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
