"""The user's own module as an encoder."""

import copy
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from torch import Tensor, nn

from speechprobe.errors import InputError, unknown
from speechprobe.extract.encoder import WINDOW_SECONDS, Encoder, Tap


class TorchEncoder(Encoder):
    """Any `torch.nn.Module`, read at named submodules. The module is copied, so yours keeps its mode and device.

    Parameters
    ----------
    module : torch.nn.Module
        Takes a (1, samples) waveform, or what ``preprocess`` makes of one.
    layers : list or dict
        Submodules by their dotted names, or a dict from layer names to them. Each gives (1, frames, width) or
        (frames, 1, width).
    sample_rate : int
        The rate that the module expects.
    name : str, optional
        Its name in the results. By default its class's.
    preprocess : callable, optional
        Turns a (1, samples) waveform into the module's input.
    channels_first : list
        The layers that give (1, width, frames). Convolutions need not be listed.
    min_samples : int
        A shorter clip is skipped.
    window_seconds : float
        A longer clip is heard in equal parts.

    Examples
    --------
    >>> from torch import nn
    >>> module = nn.Sequential(nn.Unflatten(1, (1, -1)), nn.Conv1d(1, 16, 400, stride=320))
    >>> mine = speechprobe.TorchEncoder(module, {"filters": "1"}, min_samples=400)
    >>> speechprobe.embed("new-audio", mine)["filters"].shape
    (2, 16)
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
        # The older weight_norm leaves computed tensors on its modules, and deepcopy refuses those.
        attributes = (value for part in module.modules() for value in vars(part).values())
        computed = {id(t): t.detach().clone() for t in attributes if isinstance(t, Tensor) and not t.is_leaf}
        copied = copy.deepcopy(module, computed).cpu()
        submodules = dict(copied.named_modules(remove_duplicate=False))
        taps = []
        for layer, path in layers.items() if isinstance(layers, Mapping) else zip(layers, layers, strict=True):
            if path not in submodules:
                raise unknown("submodule", path, filter(None, submodules))
            is_convolution = isinstance(submodules[path], nn.Conv1d)
            taps.append(Tap(layer, submodules[path], channels_first=is_convolution or layer in channels_first))
        super().__init__(copied, taps, sample_rate, min_samples)
        self._check_axes()

    def prepare(self, samples: np.ndarray) -> Tensor:
        waveform = super().prepare(samples)
        return self.preprocess(waveform) if self.preprocess else waveform

    def _check_axes(self) -> None:
        """A width that grows with the audio is time, and averaging the other axis would be silently wrong."""
        for (name, short), longer in zip(self._shapes(0).items(), self._shapes(8000).values(), strict=True):
            if short[1] != longer[1]:
                raise InputError(f"The width of layer {name!r} changes with the audio's length. Check channels_first.")
