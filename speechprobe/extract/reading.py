"""What is kept of an utterance's states. A reading takes each layer as it is computed, so no layer need be kept whole."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechprobe.errors import Unusable, UnusableNow
from speechprobe.extract.encoder import Encoder, Signal, Window
from speechprobe.extract.layers import Layer


class Part(NamedTuple):
    """One window of a reading, and the seconds of the utterance that it answers for."""

    reading: "Reading"
    window: Window
    bounds: tuple[float, float]


class Reading(ABC):
    """A window's states may be received again, after a pass that ran out of memory. The last ones count."""

    def __init__(self, encoder: Encoder, signal: Signal, layers: Sequence[Layer]):
        self.encoder, self.signal = encoder, signal
        self.layers = {layer.name: layer for layer in layers}
        self.failure: Unusable | None = None

    @abstractmethod
    def receive(self, part: Part, name: str, states: Tensor) -> None:
        """Take one layer's (frames, width) states."""

    @abstractmethod
    def arrays(self) -> dict[str, np.ndarray]:
        """What goes into the cache, once every window has been received."""

    def settle(self) -> None:  # noqa: B027
        """Called when the windows that were received so far will not come again."""

    def parts(self) -> Iterator[Part]:
        windows = chain(self.encoder.checked_windows(self.signal), [None])
        for number, (window, following) in enumerate(pairwise(windows)):
            assert window is not None
            window = window if self.encoder.rate else window._replace(start=number)  # texts have no times
            yield Part(self, window, (window.start, following.start if following else math.inf))

    def alone(self) -> dict[str, np.ndarray]:
        """The arrays, from one pass for each window."""
        with torch.inference_mode():
            for part in self.parts():
                self.encoder.run(part.window, self.layers, partial(self.receive, part))
                self.settle()
            return self.arrays()


def check_finite(layer: str, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise UnusableNow(f"the model gave NaN or infinite values in {layer}")
    return values
