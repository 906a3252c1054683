"""Pooling over time inside the forward pass, so that only one layer's frames exist at once."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speechprobe.errors import Unusable
from speechprobe.extract.encoder import Encoder, Signal
from speechprobe.extract.layers import FINEST_HOP, Layer, frame_ranges, frames_in
from speechprobe.extract.reading import Part, Reading, check_finite

WHOLE = np.zeros(1, int)  # an utterance without spans is its own only span
_COARSE_HOP = 0.02
Span = Sequence[float]  # start and end in seconds


class Moments(NamedTuple):
    """Of the frames that one window gives some spans: how many there are, and their (spans, width) means and variances."""

    spans: np.ndarray
    frames: np.ndarray
    means: Tensor
    variances: Tensor | None


class _Totals:
    """One layer's moments for all the spans, over the windows so far."""

    def __init__(self, spans: int, width: int, deviation: bool):
        self.frames = np.zeros(spans, int)
        self.means = np.zeros((spans, width), np.float32)
        self.variances = np.zeros_like(self.means) if deviation else None

    def add(self, window: Moments) -> None:
        spans = window.spans
        self.frames[spans] += window.frames
        share = (window.frames / self.frames[spans]).astype(np.float32)[:, None]
        shift = window.means.cpu().numpy() - self.means[spans]
        self.means[spans] += share * shift
        if self.variances is not None and window.variances is not None:
            earlier = self.variances[spans] + share * shift**2
            self.variances[spans] = (1 - share) * earlier + share * window.variances.cpu().numpy()

    def rows(self) -> np.ndarray:
        return self.means if self.variances is None else np.hstack([self.means, np.sqrt(self.variances)])


class Pool(Reading):
    """One utterance's means: for each layer, a row for each span, or one row for the whole.

    A span of no length is one frame. With ``deviation``, population standard deviations follow the means in each row.
    """

    def __init__(
        self, encoder: Encoder, signal: Signal, layers: Sequence[Layer], spans: Sequence[Span] | None, deviation: bool
    ):
        super().__init__(encoder, signal, layers)
        self.spans, self.deviation = None if spans is None else np.array(spans, float).reshape(-1, 2), deviation
        self._unsettled: dict[tuple[float, str], Moments] = {}
        self._totals: dict[str, _Totals] = {}

    def receive(self, part: Part, name: str, states: Tensor) -> None:
        states = states.float()
        if self.spans is None:
            mean = states.mean(0, keepdim=True)
            variance = (states - mean).square_().mean(0, keepdim=True) if self.deviation else None
            self.add(part, name, Moments(WHOLE, np.array([len(states)]), mean, variance))
            return
        ranges = frame_ranges(self.spans, self.layers[name], part.bounds, len(states))
        spans = np.flatnonzero(ranges[:, 1] > ranges[:, 0])  # of a long recording's, few lie in any one window
        ranges = ranges[spans]
        counts = ranges[:, 1] - ranges[:, 0]
        on_device = (torch.from_numpy(a).to(states.device) for a in (frames_in(ranges), counts.cumsum() - counts))
        frames, starts = on_device
        means, variances = functional.embedding_bag(frames, states.contiguous(), starts), None
        if self.deviation:
            owners = torch.from_numpy(np.repeat(np.arange(len(counts)), counts)).to(states.device)
            squares = (states[frames] - means[owners]).square_()
            variances = functional.embedding_bag(torch.arange(len(frames), device=states.device), squares, starts)
        self.add(part, name, Moments(spans, counts, means, variances))

    def add(self, part: Part, name: str, moments: Moments) -> None:
        self._unsettled[part.bounds[0], name] = moments

    def settle(self) -> None:
        """Small tensors that outlive their window would pin the memory around them: gigabytes in an hour of speech."""
        for start, name in sorted(self._unsettled):
            moments = self._unsettled.pop((start, name))
            if name not in self._totals:
                spans = len(WHOLE if self.spans is None else self.spans)
                self._totals[name] = _Totals(spans, moments.means.shape[1], self.deviation)
            if moments.frames.any():
                self._totals[name].add(moments)

    def arrays(self) -> dict[str, np.ndarray]:
        self.settle()
        for name, totals in self._totals.items():
            if not totals.frames.any():
                raise Unusable(f"too short: {name} has no frames")
        return {name: check_finite(name, self._totals[name].rows()) for name in self.layers}


def pool(
    encoder: Encoder,
    signal: Signal,
    layers: Sequence[Layer],
    spans: Sequence[Span] | None = None,
    deviation: bool = False,
) -> dict[str, np.ndarray]:
    """The rows of a `Pool`, filled a window at a time."""
    return Pool(encoder, signal, layers, spans, deviation).alone()


class CoarseFrames(Reading):
    """All the frames, as `coarse_frames` gives them. ``averaged`` ones are the layers' mean, under the first one's name."""

    def __init__(self, encoder: Encoder, signal: Signal, layers: Sequence[Layer], averaged: bool):
        super().__init__(encoder, signal, layers)
        self._averaged = averaged
        self._windows: dict[str, dict[float, Tensor]] = defaultdict(dict)

    def receive(self, part: Part, name: str, states: Tensor) -> None:
        self._windows[name][part.bounds[0]] = states.to("cpu", torch.float32, copy=True)

    def arrays(self) -> dict[str, np.ndarray]:
        frames = {}
        for name, layer in self.layers.items():
            frames[name] = _coarse(
                torch.cat([self._windows[name][start] for start in sorted(self._windows[name])]), layer
            )
        if self._averaged:
            frames = {next(iter(frames)): torch.stack(list(frames.values())).mean(0)}
        return {name: check_finite(name, states.numpy()) for name, states in frames.items()}


def coarse_frames(encoder: Encoder, signal: Signal, names: Sequence[str], grad: bool = False) -> dict[str, Tensor]:
    """`Encoder.frames`, with layers of over 100 frames a second averaged down to 50.

    The first convolutions give thousands a second, and attention over those would take minutes and gigabytes a clip.
    """
    layers = {layer.name: layer for layer in encoder.layers}
    return {name: _coarse(states, layers[name]) for name, states in encoder.frames(signal, names, grad=grad).items()}


def _coarse(states: Tensor, layer: Layer) -> Tensor:
    if not layer.hop or layer.hop >= FINEST_HOP:
        return states
    return functional.avg_pool1d(states.T, min(round(_COARSE_HOP / layer.hop), len(states)), ceil_mode=True).T
