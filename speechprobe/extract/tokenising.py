"""Turning frames into units inside the forward pass, so that hours of speech need no more memory than one utterance."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechprobe.compute import linear
from speechprobe.extract.encoder import Encoder, Signal
from speechprobe.extract.layers import Layer, frame_ranges, frames_in
from speechprobe.extract.reading import Part, Reading, check_finite
from speechprobe.storage.digest import digest

QUANTISED = "latent"  # the layer that a codec's own codes come from


@dataclass(frozen=True, eq=False)
class Tokenising:
    """Gives each frame its nearest of its layer's (units, width) ``centroids``, and ``with_codes`` a codec's own codes."""

    centroids: Mapping[str, np.ndarray]
    with_codes: bool = False
    in_batches = True

    @cached_property
    def statistic(self) -> str:
        return f"units {digest(list(self.centroids), *self.centroids.values(), self.with_codes)}"

    def reading(self, encoder: Encoder, signal: Signal, layers: Sequence[Layer], spans: Any) -> Reading:
        return _Tokens(encoder, signal, layers, np.array(spans or [], float).reshape(-1, 2), self)

    def nearest(self, layer: str, states: Tensor) -> Tensor:
        centroids = torch.from_numpy(self.centroids[layer]).to(states.device)
        centre = centroids.mean(0)  # some layers lie so far from zero that float32 would lose the distances
        centroids = centroids - centre
        return linear(states - centre, centroids, centroids.square().sum(1) / -2).argmax(1)


class _Heard(NamedTuple):
    units: np.ndarray
    times: np.ndarray
    ranges: np.ndarray
    states: np.ndarray


class _Tokens(Reading):
    """For each layer, these arrays:

    - ``LAYER``: a row for each frame, with its unit and then any codes;
    - ``LAYER.times``: each frame's centre;
    - ``LAYER.ranges``: for each span, its first frame and the one after its last;
    - ``LAYER.states``: the frames that lie in any span, each once.
    """

    def __init__(self, encoder: Encoder, signal: Signal, layers: Sequence[Layer], spans: np.ndarray, how: Tokenising):
        super().__init__(encoder, signal, layers)
        self._spans, self._how = spans, how
        self._heard: dict[str, dict[float, _Heard]] = defaultdict(dict)

    def receive(self, part: Part, name: str, states: Tensor) -> None:
        states, layer = states.float(), self.layers[name]
        assert layer.hop is not None
        units = self._how.nearest(name, states).cpu()[:, None]
        if name == QUANTISED and self._how.with_codes and self.encoder.load_quantiser:
            quantiser = self.encoder.extra("quantiser", self.encoder.load_quantiser)
            units = torch.cat([units, quantiser(states.cpu().T[None]).T], 1)
        ranges = frame_ranges(self._spans, layer, part.bounds, len(states))
        kept = states[torch.from_numpy(np.unique(frames_in(ranges)))].cpu().numpy()
        times = part.bounds[0] + layer.first + layer.hop * np.arange(len(states))[:, None]
        # A frame that is not finite has a nearest centroid all the same, so it is marked for `arrays` to refuse.
        times[~states.isfinite().all(1).cpu().numpy()] = np.nan
        self._heard[name][part.bounds[0]] = _Heard(units.int().numpy(), times, ranges, kept)

    def arrays(self) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {}
        for name in self.layers:
            windows = [self._heard[name][start] for start in sorted(self._heard[name])]
            before = np.cumsum([0, *(len(window.units) for window in windows[:-1])])
            ranges = np.stack([window.ranges for window in windows]) + before[:, None, None]
            is_empty = ranges[:, :, 0] == ranges[:, :, 1]
            firsts = np.where(is_empty, np.iinfo(int).max, ranges[:, :, 0]).min(0)
            arrays |= {
                name: np.concatenate([window.units for window in windows]),
                f"{name}.times": check_finite(name, np.concatenate([window.times for window in windows])),
                f"{name}.ranges": np.stack([firsts, np.where(is_empty, 0, ranges[:, :, 1]).max(0)], 1),
                f"{name}.states": np.concatenate([window.states for window in windows]),
            }
        return arrays
