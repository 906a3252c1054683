"""Pooling over time inside the forward pass, so that only one layer's frames exist at once."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speechprobe.errors import Unusable, UnusableNow
from speechprobe.extract.encoder import Encoder, Signal, Window
from speechprobe.extract.layers import Layer

_FINEST_HOP, _COARSE_HOP = 0.0099, 0.02
Span = Sequence[float]  # start and end in seconds
Receiver = Callable[[str, Tensor], None]


class _Moments(NamedTuple):
    """Of the frames that one window gives one span."""

    span: int
    frames: int
    mean: Tensor
    variance: Tensor | None


def frames_of(span: Span, layer: Layer, window: Span, frames: int) -> range:
    """The frames of a window whose centres lie in ``[start, end)``.

    A span too short to hold a centre takes the frame nearest its middle, from the window that holds its middle.
    """
    assert layer.hop is not None
    start, end = ((time - window[0] - layer.first) / layer.hop for time in span)
    first, after = (min(max(math.ceil(round(position, 6)), 0), frames) for position in (start, end))
    if first == after and window[0] <= (span[0] + span[1]) / 2 < window[1]:
        first = min(max(round((start + end) / 2), 0), frames - 1)
        after = first + 1
    return range(first, after)


class Pool:
    """One utterance's means: for each layer, a row for each span, or one row for the whole.

    With ``deviation``, population standard deviations follow the means in each row.
    """

    def __init__(
        self, encoder: Encoder, signal: Signal, layers: Sequence[Layer], spans: Sequence[Span] | None, deviation: bool
    ):
        self.layers = {layer.name: layer for layer in layers}
        self.failure: Unusable | None = None
        self._encoder, self.signal, self._spans, self._deviation = encoder, signal, spans, deviation
        self._moments: dict[str, dict[tuple[int, int], _Moments]] = defaultdict(dict)

    def passes(self) -> Iterator[tuple[Window, Receiver]]:
        """Each window, and what takes its states. A pass may be repeated."""
        windows = chain(self._encoder.checked_windows(self.signal), [None])
        for number, (window, following) in enumerate(pairwise(windows)):
            assert window is not None
            yield window, partial(self._receive, number, (window.start, following.start if following else math.inf))

    def rows(self) -> dict[str, np.ndarray]:
        if self.failure:
            raise self.failure
        count = 1 if self._spans is None else len(self._spans)
        return {name: _combined(name, list(self._moments[name].values()), count) for name in self.layers}

    def _receive(self, number: int, window: Span, name: str, states: Tensor) -> None:
        count, layer = len(states), self.layers[name]
        ranges = [range(count)] if self._spans is None else [frames_of(s, layer, window, count) for s in self._spans]
        for span, frames in enumerate(ranges):
            if frames:
                part = states[frames.start : frames.stop].float()
                mean = part.mean(0)
                variance = (part - mean).square_().mean(0) if self._deviation else None
                self._moments[name][number, span] = _Moments(span, len(frames), mean, variance)


def pool(
    encoder: Encoder,
    signal: Signal,
    layers: Sequence[Layer],
    spans: Sequence[Span] | None = None,
    deviation: bool = False,
) -> dict[str, np.ndarray]:
    """The rows of a `Pool`, filled a window at a time."""
    pooled = Pool(encoder, signal, layers, spans, deviation)
    with torch.inference_mode():
        for window, receive in pooled.passes():
            encoder.run(window, pooled.layers, receive)
        return pooled.rows()


def coarse_frames(encoder: Encoder, signal: Signal, names: Sequence[str], grad: bool = False) -> dict[str, Tensor]:
    """`Encoder.frames`, with layers of over 100 frames a second averaged down to 50.

    The first convolutions give thousands a second, and attention over those would take minutes and gigabytes a clip.
    """
    hops = {layer.name: layer.hop for layer in encoder.layers}
    frames = encoder.frames(signal, names, grad=grad)
    for name, states in frames.items():
        if (hop := hops[name]) and hop < _FINEST_HOP:
            frames[name] = functional.avg_pool1d(states.T, min(round(_COARSE_HOP / hop), len(states)), ceil_mode=True).T
    return frames


def check_finite(layer: str, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise UnusableNow(f"the model gave NaN or infinite values in {layer}")
    return values


def _combined(layer: str, moments: Sequence[_Moments], spans: int) -> np.ndarray:
    """Join the windows' moments, weighted by their frames."""
    if not moments:
        raise Unusable(f"too short: {layer} has no frames")
    rows = np.array([m.span for m in moments])
    frames = np.array([m.frames for m in moments])
    weights = (frames / np.bincount(rows, frames, spans)[rows])[:, None]

    def averaged(values: np.ndarray) -> np.ndarray:
        total = np.zeros((spans, values.shape[1]))
        np.add.at(total, rows, weights * values)
        return total

    means = torch.stack([m.mean for m in moments]).cpu().numpy()
    columns = [averaged(check_finite(layer, means))]
    if variances := [m.variance for m in moments if m.variance is not None]:
        within = torch.stack(variances).cpu().numpy()
        columns.append(np.sqrt(averaged(within + (means - columns[0][rows]) ** 2)))
    return check_finite(layer, np.concatenate(columns, 1, dtype=np.float32))
