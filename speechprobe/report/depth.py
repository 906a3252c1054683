"""Where layers lie along a figure's axis."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

_BEFORE, _AFTER = (-0.14, -0.55), (1.14, 1.55)  # from the blocks outwards
_ZONES = {-1: "front", 1: "back"}


@dataclass(frozen=True)
class DepthAxis:
    """Models with the same layers stand at their ``names``.

    Other models have none in common, so their blocks stand at their relative depth from 0 to 1. Their layers before
    and after the blocks have zones of their own, and no line joins one zone with the next. With a
    ``quantity``, such as a cost, the places are its values instead.
    """

    places: Mapping[str, Mapping[str, float]]
    names: Sequence[str] = ()
    quantity: str = ""
    noun: str = "layer"  # what the names are

    @classmethod
    def of(cls, shown: Mapping[str, Sequence[str]], stacks: Mapping[str, Sequence[str]] = {}) -> "DepthAxis":
        """For the ``shown`` layers of each model. ``stacks`` has all of a model's layers, where those are known."""
        whole = {model: list(stacks.get(model) or dict.fromkeys(layers)) for model, layers in shown.items()}
        first = next(iter(whole.values()), [])
        if all(layers == first for layers in whole.values()):
            names = [name for name in first if any(name in layers for layers in shown.values())]
            return cls({model: {name: place for place, name in enumerate(names)} for model in shown}, names)
        has_blocks = any(map(_blocks, whole.values()))
        places = {
            model: _relative(layers, _blocks(layers) if has_blocks else layers) for model, layers in whole.items()
        }
        return cls({model: {name: places[model][name] for name in layers} for model, layers in shown.items()})

    @property
    def title(self) -> str:
        return self.quantity or (self.noun if self.names else "relative depth")

    @property
    def key(self) -> str:
        """What the axis's labels stand for, if they are not plain."""
        if not self.names:
            zones = [
                f"{name}: layers {'before' if zone < 0 else 'after'} the blocks" for zone, name in self._zones.items()
            ]
            return "; ".join(["0 to 1: the blocks", *zones]) if zones else ""
        shortened = [
            (mark, meaning) for pattern, mark, meaning in _SHORT_FORMS if any(re.match(pattern, n) for n in self.names)
        ]
        return "; ".join(f"{mark or 'numbers'}: {meaning}" for mark, meaning in shortened) if len(shortened) > 1 else ""

    @property
    def limits(self) -> tuple[float, float]:
        if self.names:
            return -0.5, len(self.names) - 0.5
        if self.quantity:
            return 0, 1.05 * max((place for places in self.places.values() for place in places.values()), default=1)
        return (_BEFORE[1] if -1 in self._zones else 0) - 0.05, (_AFTER[1] if 1 in self._zones else 1) + 0.05

    @property
    def breaks(self) -> list[float]:
        """Where one zone ends and the next begins."""
        return [_BEFORE[0] / 2 if zone < 0 else (1 + _AFTER[0]) / 2 for zone in self._zones]

    def relative_ticks(self) -> dict[float, str]:
        zones = {float(np.mean(_BEFORE if zone < 0 else _AFTER)): name for zone, name in self._zones.items()}
        return dict(sorted(({0.0: "0", 0.5: "0.5", 1.0: "1"} | zones).items()))

    def stretches(self, model: str, layers: Sequence[str]) -> list[list[int]]:
        """The positions in ``layers`` of each run that may be joined by a line."""
        by_zone = groupby(range(len(layers)), lambda n: _zone(self.places[model][layers[n]]) if self._zones else 0)
        return [list(run) for _, run in by_zone]

    @property
    def _zones(self) -> dict[int, str]:
        present = {_zone(place) for places in self.places.values() for place in places.values()}
        return {} if self.names or self.quantity else {zone: name for zone, name in _ZONES.items() if zone in present}


_SHORT_FORMS = (
    (r"conv(?=\d+$)", "c", "convolutions"),
    (r"stage(?=\d+$)", "s", "stages"),
    (r"projection$", "p", "projection"),
    (r"layer(?=\d+$)", "", "blocks"),
    (r"decoder_layer(?=\d+$)", "d", "decoder"),
    (r"language_layer(?=\d+$)", "L", "language model"),
)


def short_layer(name: str) -> str:
    """c3 for conv3, p for projection, and the bare number for a block."""
    return next(
        (re.sub(f"^{pattern}", mark, name) for pattern, mark, _ in _SHORT_FORMS if re.match(pattern, name)), name
    )


def _blocks(layers: Sequence[str]) -> list[str]:
    plain = [name for name in layers if re.fullmatch(r"layer\d+", name)]
    return plain or [name for name in layers if re.search(r"layer\d+$", name)]


def _relative(layers: list[str], blocks: list[str]) -> dict[str, float]:
    first, last = (layers.index(blocks[0]), layers.index(blocks[-1])) if blocks else (len(layers), len(layers))
    zones = ((layers[:first][::-1], _BEFORE), (layers[first : last + 1], (0, 1)), (layers[last + 1 :], _AFTER))
    return {
        name: round(float(place), 4)
        for names, ends in zones
        for name, place in zip(names, np.linspace(ends[0], ends[1], len(names)), strict=True)
    }


def _zone(place: float) -> int:
    return -1 if place < 0 else int(place > 1)
