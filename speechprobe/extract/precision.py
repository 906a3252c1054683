"""``--precision fast``: bfloat16 for the products that a model can bear it in, found by a check on fixed input."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speechprobe.compute import threads
from speechprobe.corpus.audio import Audio
from speechprobe.extract.encoder import Encoder, Signal
from speechprobe.extract.kernels import is_product, kernel
from speechprobe.extract.pooling import pool
from speechprobe.progress import bar

ALLOWED_ERROR = 4e-3  # well under the 1e-2 that is aimed at, since other speech is not the check's
SHORTEST_SECONDS = 5  # a shorter clip averages too few frames, and errs several times as much
_exact = ContextVar("exact", default=False)
_SPEECH = Path(__file__).with_name("check.flac")  # two Piper voices (ljspeech and john), 2 s of each
_TEXTS = ("Two foxes live here.", "The geologist explained how the valley had formed.")


def is_short(encoder: Encoder, signal: Signal) -> bool:
    return encoder.rate is not None and len(signal) < SHORTEST_SECONDS * encoder.rate


@contextmanager
def exactly(wanted: bool) -> Iterator[None]:
    """If ``wanted``, this thread's lowered products run in float32 within the block."""
    token = _exact.set(wanted)
    try:
        yield
    finally:
        _exact.reset(token)


def _either(exact: Callable[[Tensor], Tensor], lowered: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    return exact(states) if _exact.get() else lowered(states)


def lower(encoder: Encoder, names: Sequence[str]) -> None:
    with threads(1):
        for name in names:
            module: Any = encoder.model.get_submodule(name)
            module.forward = partial(_either, module.forward, kernel(module.requires_grad_(False), torch.bfloat16))


def find_lowerable(encoder: Encoder) -> list[str]:
    """Try all the products at once, and halve any set that takes a layer past the allowed error."""
    # Pieces of 1 s err most, and so expose the products whose rare large errors longer speech would hide.
    signals: Any = np.array_split(Audio(_SPEECH).load(encoder.rate), 4) if encoder.rate else _TEXTS
    modules: dict[str, Any] = {name: module for name, module in encoder.model.named_modules() if is_product(module)}
    exact = [pool(encoder, signal, encoder.layers) for signal in signals]
    originals = {name: module.forward for name, module in modules.items()}

    def is_close() -> bool:
        return all(
            np.linalg.norm(vector - expected[layer]) <= ALLOWED_ERROR * np.linalg.norm(expected[layer])
            for signal, expected in zip(signals, exact, strict=True)
            for layer, vector in pool(encoder, signal, encoder.layers).items()
        )

    def restore(names: Sequence[str]) -> None:
        for name in names:
            modules[name].forward = originals[name]

    def search(names: list[str], progress: Any) -> list[str]:
        lower(encoder, names)
        if (close := is_close()) or len(names) == 1:
            progress.update(len(names))
        if close:
            return names
        restore(names)
        # Late products go first: their errors reach fewer layers.
        return (
            []
            if len(names) == 1
            else search(names[len(names) // 2 :], progress) + search(names[: len(names) // 2], progress)
        )

    try:
        with closing(bar("Checking bfloat16", len(modules))) as progress:
            return sorted(search(list(modules), progress))
    finally:
        restore(list(modules))
