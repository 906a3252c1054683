"""``--precision fast``: one rule for each kind of device says which products run in sixteen bits.

A model's last blocks magnify rounding errors many times, so they stay exact. docs/performance.md gives the errors.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechprobe.compute import batches_on, linear, pack, threads
from speechprobe.extract.encoder import Encoder, Signal
from speechprobe.extract.kernels import device_kernel, is_product, onednn_kernel

SHORTEST_SECONDS = 3  # in bfloat16, a shorter clip averages too few frames
_EARLY_CONVOLUTIONS = ("conv2", "conv3")  # most of the convolutions' work; the later ones are more sensitive
_exact = ContextVar("exact", default=False)


def lower(encoder: Encoder) -> None:
    """On a GPU, float16 everywhere but in the last block. On a CPU, bfloat16 has three bits less and is used in less."""
    with threads(1):
        if batches_on(encoder.device):
            kept = set(_products(encoder.blocks[-1:]))
            for module in _products([encoder.model]):
                if module not in kept:
                    module.forward = device_kernel(module, torch.float16)
            return
        early = [tap.module for tap in encoder.taps if tap.name in _EARLY_CONVOLUTIONS]
        kept = set(_products(encoder.blocks[-2:]))
        for module in _products([*early, *encoder.blocks]):
            if module not in kept:
                lowered = _centred(module) if isinstance(module, nn.Linear) else onednn_kernel(module, torch.bfloat16)
                module.forward = partial(_either, module.forward, lowered)


@contextmanager
def exact_if_short(encoder: Encoder, signal: Signal) -> Iterator[None]:
    """Within the block, this thread's bfloat16 products run in float32 if the signal is short."""
    token = _exact.set(len(signal) < SHORTEST_SECONDS * (encoder.rate or 0))
    try:
        yield
    finally:
        _exact.reset(token)


def _products(parts: list[nn.Module]) -> list[Any]:
    return list(dict.fromkeys(module for part in parts for module in part.modules() if is_product(module)))


def _either(exact: Callable[[Tensor], Tensor], lowered: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    return exact(states) if _exact.get() else lowered(states)


def _centred(module: Any) -> Callable[[Tensor], Tensor]:
    """The input's mean over time is multiplied exactly, since its rounding error would not average out."""
    weight = pack(module.weight.bfloat16())

    def product(states: Tensor) -> Tensor:
        mean = states.mean(-2, keepdim=True)
        centred = torch.sub(states, mean, out=torch.empty_like(states, dtype=torch.bfloat16))
        result = linear(centred, weight).float().add_(functional.linear(mean, module.weight, module.bias))
        return torch.ops.aten.gelu_(result) if module.fused_gelu else result

    return product
