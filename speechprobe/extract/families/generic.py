"""Any other transformers encoder of audio. Its blocks and their time axis are found by running it, and then checked."""

import inspect
import json
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import BatchFeature

from speechprobe.errors import InputError
from speechprobe.extract.checkpoint import stored_precision
from speechprobe.extract.encoder import Encoder, Window, block_taps
from speechprobe.extract.weights import load_preprocessor, load_transformers

_STEP = 1.92  # seconds; a whole number of every usual hop
_BURSTS, _BURST_SECONDS, _BURST_SLACK = (0.7, 1.9), 0.01, 0.03
_FBANK_HOP, _FBANK_FRAME = 160, 400  # fixed inside AST's preprocessor


class GenericEncoder(Encoder):
    tunable = False

    def __init__(self, model: Any, preprocessor: Any):
        self.preprocessor, self.model, self.rate = preprocessor, model.eval(), preprocessor.sampling_rate
        self._accepted = inspect.signature(model.forward).parameters
        super().__init__(model, block_taps(self._find_blocks()), preprocessor.sampling_rate)
        self.hop, self.first = self._find_times()
        self.taps = [tap._replace(hop=self.hop, first=self.first) for tap in self.taps]
        self.min_samples = math.ceil(2 * max(self.hop, self.first))
        self._check_times()

    def prepare(self, samples: np.ndarray) -> Any:
        inputs = dict(self.preprocessor(samples, sampling_rate=self.rate, return_tensors="pt"))
        mask = inputs.pop("attention_mask", None)
        # A preprocessor may pad even a single clip, by a frame or so.
        padded = {name: part for name, part in inputs.items() if mask is not None and part.shape[:2] == mask.shape}
        inputs |= {name: part[:, : int(mask.sum())] for name, part in padded.items()}
        return BatchFeature({name: part for name, part in inputs.items() if name in self._accepted}).to(
            self.model.dtype
        )

    def forward(self, inputs: Any) -> object:
        return self.model(**inputs)

    def _noise(self, samples: int) -> np.ndarray:
        return np.random.default_rng(0).normal(0, 0.01, samples).astype(np.float32)

    def _find_blocks(self) -> Sequence[nn.Module]:
        """The one list of modules with attention, each of which runs once and gives states of the same shape."""
        lists = [found for found in self.model.modules() if isinstance(found, nn.ModuleList) and len(found)]
        lists = [found for found in lists if all(map(_has_attention, found))]
        shapes: dict[nn.Module, list[Any]] = defaultdict(list)
        hooks = [block.register_forward_hook(partial(_note_shape, shapes)) for found in lists for block in found]
        try:
            with torch.no_grad():
                self.forward(self.prepare(self._noise(self.preprocessor.sampling_rate)))
        finally:
            for hook in hooks:
                hook.remove()
        stacks = [
            found for found in lists if len(shapes[found[0]]) == 1 and all(shapes[b] == shapes[found[0]] for b in found)
        ]
        if len(stacks) != 1:
            raise self._unsure(f"it has {len(stacks)} stacks of blocks that keep one shape, not one")
        return list(stacks[0])

    def _find_times(self) -> tuple[float, float]:
        """The samples between frames, and the first one's centre: half of what it needs beyond the others' hops."""
        step = round(_STEP * self.preprocessor.sampling_rate)
        shapes = [self._first_states(self._noise(count * step)).shape for count in (1, 2, 3)]
        growth = {later[0] - earlier[0] for earlier, later in pairwise(shapes)}
        if len(growth) > 1 or min(growth) < 1 or len({shape[1] for shape in shapes}) > 1:
            raise self._unsure("its frames do not grow evenly with the audio")
        hop, frames = step / growth.pop(), shapes[0][0]
        lengths = range(step, step + math.ceil(hop) + 1)
        with_one_more = lengths[bisect_left(lengths, frames + 1, key=lambda n: len(self._first_states(self._noise(n))))]
        return hop, max(0, with_one_more - frames * hop) / 2

    def _check_times(self) -> None:
        """A burst at a known time must change most the frames that are said to lie at that time."""
        rate = self.preprocessor.sampling_rate
        quiet = self._noise(round(1.5 * _STEP * rate))
        before = self._first_states(quiet)
        for time in _BURSTS:
            loud = quiet.copy()
            loud[round((time - _BURST_SECONDS) * rate) : round((time + _BURST_SECONDS) * rate)] *= 10
            change = (self._first_states(loud) - before).float().norm(dim=1)
            if abs(self.first + self.hop * int(change.argmax()) - time * rate) > 1.5 * self.hop + _BURST_SLACK * rate:
                raise self._unsure(f"a sound at {time} s does not show in the frames of that time")

    def _first_states(self, samples: np.ndarray) -> Tensor:
        return self.frames(samples, ["layer0"])["layer0"]

    def _unsure(self, reason: str) -> InputError:
        config: Any = self.model.config
        return InputError(
            f"speechprobe cannot be sure of the layers of this {config.model_type!r} model: {reason}. "
            "Name them yourself with speechprobe.TorchEncoder."
        )


class PatchEncoder(GenericEncoder):
    """AST's positions are patches of a spectrogram of fixed length, by frequency and then by time, after two tokens.

    A frame is the mean of the patches at one time.
    """

    editable = False

    def __init__(self, model: Any, preprocessor: Any):
        config = model.config
        self._grid = model.embeddings.get_shape(config)
        self.hop = config.time_stride * _FBANK_HOP
        self.first = ((config.patch_size - 1) * _FBANK_HOP + _FBANK_FRAME) / 2
        self.window_seconds = config.max_length * _FBANK_HOP / preprocessor.sampling_rate
        super().__init__(model, preprocessor)

    def windows(self, signal: np.ndarray) -> Iterator[Window]:
        windows = list(super().windows(signal))
        frames = max(1, math.ceil((len(signal) / len(windows) - self.first) / self.hop))
        return (window._replace(frames=frames) for window in windows)

    def real(self, layer: str, states: Tensor, window: Window) -> Tensor:
        return states[-math.prod(self._grid) :].unflatten(0, self._grid).mean(0)[: window.frames]

    def _find_times(self) -> tuple[float, float]:
        return self.hop, self.first


def _has_attention(block: nn.Module) -> bool:
    return any("attention" in type(part).__name__.lower() for part in block.modules())


def _note_shape(shapes: dict[nn.Module, list[Any]], block: nn.Module, arguments: tuple, output: Any) -> None:
    shapes[block].append((output if isinstance(output, Tensor) else output[0]).shape)


def load(path: Path, pretrained: bool) -> Encoder:
    preprocessor = load_preprocessor(path)
    config = json.loads((path / "config.json").read_bytes())
    used = ("encoder.",) if config.get("is_encoder_decoder") or "ctc" in config["model_type"] else ("",)
    model = load_transformers(path, pretrained, used, precision=stored_precision(path))
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    return (PatchEncoder if hasattr(model.config, "time_stride") else GenericEncoder)(encoder, preprocessor)
