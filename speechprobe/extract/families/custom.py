"""The user's own module as an encoder."""

import copy
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from torch import Tensor, nn

from speechprobe.errors import InputError, unknown
from speechprobe.extract.encoder import WINDOW_SECONDS, Encoder, Tap


class TorchEncoder(Encoder):
    """Any `torch.nn.Module`, read at named submodules.

    ``layers`` lists submodules by their dotted names, or maps layer names to them. Each gives (1, frames, width), or
    (1, width, frames) if it is a convolution or is listed in ``channels_first``. ``preprocess`` turns a (1, samples)
    waveform into the module's input. The module is copied, so yours keeps its mode and device.
    """

    shareable = False
    tunable = False

    def __init__(
        self,
        module: nn.Module,
        layers: Sequence[str] | Mapping[str, str],
        *,
        sample_rate: int = 16000,
        name: str | None = None,
        preprocess: Callable[[Tensor], Tensor] | None = None,
        channels_first: Sequence[str] = (),
        min_samples: int = 1,
        window_seconds: float = WINDOW_SECONDS,
    ):
        self.name, self.preprocess, self.window_seconds = name or type(module).__name__, preprocess, window_seconds
        own = copy.deepcopy(module).cpu()
        submodules = dict(own.named_modules(remove_duplicate=False))
        taps = []
        for layer, path in layers.items() if isinstance(layers, Mapping) else zip(layers, layers, strict=True):
            if path not in submodules:
                raise unknown("submodule", path, filter(None, submodules))
            is_convolution = isinstance(submodules[path], nn.Conv1d)
            taps.append(Tap(layer, submodules[path], channels_first=is_convolution or layer in channels_first))
        super().__init__(own, taps, sample_rate, min_samples)
        self._check_axes()

    def prepare(self, samples: np.ndarray) -> Tensor:
        waveform = super().prepare(samples)
        return self.preprocess(waveform) if self.preprocess else waveform

    def _check_axes(self) -> None:
        """A width that grows with the audio is time, and averaging the other axis would be silently wrong."""
        for (name, short), longer in zip(self._shapes(0).items(), self._shapes(8000).values(), strict=True):
            if short[1] != longer[1]:
                raise InputError(f"The width of layer {name!r} changes with the audio's length. Check channels_first.")
