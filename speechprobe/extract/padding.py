"""Padded batches that give each clip the states that it would have alone.

Padding is exact once everything that looks along time is masked. Attention takes the model's own mask. A convolution
must find, just past a clip's end, what it would have padded that clip with.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Lengths = np.ndarray


class Padding:
    """How much of each row of a batch is real. A stage of the model is known by its padded length."""

    def __init__(self, lengths: Sequence[int], padded: int, device: str):
        self.lengths, self._device = {padded: np.array(lengths)}, device

    def ends(self, padded: int) -> Tensor:
        """(rows, 1), on the device."""
        return torch.from_numpy(self.lengths[padded][:, None]).to(self._device)

    def mask(self, padded: int) -> Tensor:
        """(rows, padded): whether each position is real."""
        return torch.arange(padded, device=self._device) < self.ends(padded)


# Hooks find their batch here, so that threads can share one model.
_current: ContextVar[Padding | None] = ContextVar("padding", default=None)


@contextmanager
def padded_as(padding: Padding) -> Iterator[None]:
    token = _current.set(padding)
    try:
        yield
    finally:
        _current.reset(token)


def real_positions(padded: int) -> Tensor | None:
    """The attention mask of the batch that is running, or None for a clip that runs alone."""
    padding = _current.get()
    return None if padding is None else padding.mask(padded)


def after_convolution(convolution: Any, lengths: Any) -> Any:
    """The lengths that a plain `nn.Conv1d` makes of these."""
    reach = convolution.dilation[0] * (convolution.kernel_size[0] - 1)
    return (lengths + 2 * convolution.padding[0] - reach - 1) // convolution.stride[0] + 1


def follow_lengths(module: nn.Module, shortened: Callable[[Lengths], Lengths]) -> None:
    """For a module from (rows, channels, time) to the same, which turns each row's length into ``shortened``."""
    module.register_forward_hook(partial(_note_lengths, shortened), prepend=True)


def fill_ends(module: nn.Module, convolution: Any, mode: str = "constant") -> None:
    """Before ``module`` runs, write its ``convolution``'s own padding past each row's end, as far as it reaches.

    The batch must have room for that: at least one spare frame, and for the mode "reflect" the whole reach.
    """
    if reach := convolution.dilation[0] * (convolution.kernel_size[0] - 1):
        module.register_forward_pre_hook(partial(_fill, reach, mode))


def _note_lengths(shortened: Callable[[Lengths], Lengths], module: nn.Module, arguments: tuple, output: Tensor) -> None:
    if padding := _current.get():
        padding.lengths[output.shape[-1]] = shortened(padding.lengths[arguments[0].shape[-1]])


def _fill(reach: int, mode: str, module: nn.Module, arguments: tuple) -> None:
    if (padding := _current.get()) is None:
        return
    signal = arguments[0]
    _, channels, padded = signal.shape
    ends, steps = padding.ends(padded), torch.arange(reach, device=signal.device)

    def in_all_channels(positions: Tensor) -> Tensor:
        return positions.clamp(0, padded - 1)[:, None].expand(-1, channels, reach)

    if mode in ("reflect", "replicate"):
        sources = ends - 2 - steps if mode == "reflect" else ends - 1
        signal.scatter_(2, in_all_channels(ends + steps), signal.gather(2, in_all_channels(sources)))
    else:
        signal.scatter_(2, in_all_channels(ends + steps), 0.0)
