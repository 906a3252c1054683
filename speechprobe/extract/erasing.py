"""What a model does once a concept is erased from one of its layers: its later layers' frames, and its transcript."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechprobe.extract.checkpoint import Checkpoint
from speechprobe.extract.editing import Replay
from speechprobe.extract.encoder import Encoder, Signal
from speechprobe.extract.layers import Layer
from speechprobe.extract.pooling import Pool
from speechprobe.extract.reading import Part, Reading
from speechprobe.extract.recognition import as_array, is_whisper, tokenizer_digest, transcripts
from speechprobe.storage.digest import digest

PLAIN_TEXT = "text"


class Eraser(NamedTuple):
    """Takes ``(x - mean) @ reading @ writing`` from each frame x. The two are (width, rank) and (rank, width)."""

    mean: np.ndarray
    reading: np.ndarray
    writing: np.ndarray

    def apply(self, states: Tensor) -> Tensor:
        mean, reading, writing = (torch.from_numpy(part).to(states.device, states.dtype) for part in self)
        return states - (states - mean) @ reading @ writing


def frames_name(layer: str, erased: str) -> str:
    return f"{layer} after {erased}"


def text_name(erased: str, number: int) -> str:
    return f"text after {erased}, {number}"


@dataclass(frozen=True, eq=False)
class Erasing:
    """For each layer to edit, ``erasers`` has the concept's and then the random ones. With ``last``, the layer that the
    head reads, transcripts are made. An utterance's details are its frames' times and its language.
    """

    checkpoint: Checkpoint
    erasers: Mapping[str, Sequence[Eraser]]
    last: str | None
    in_batches = False

    @cached_property
    def statistic(self) -> str:
        parts = [part for erasers in self.erasers.values() for eraser in erasers for part in eraser]
        return f"erasure 1 {digest(list(self.erasers), self.last and tokenizer_digest(self.checkpoint), self.last, *parts)}"

    def reading(self, encoder: Encoder, signal: Signal, layers: Sequence[Layer], spans: Any) -> Reading:
        return _Erasure(encoder, signal, layers, self, *spans)


class _Erasure(Reading):
    """Each layer's plain frames under its own name, and the arrays that `frames_name` and `text_name` name."""

    def __init__(
        self, encoder: Encoder, signal: Signal, layers: Sequence[Layer], how: Erasing, times: Any, language: str
    ):
        super().__init__(encoder, signal, layers)
        self._how, self._language, names = how, language, list(self.layers)
        self._plain = Pool(encoder, signal, layers, times, False)
        self._later = {
            name: Pool(encoder, signal, layers[names.index(name) + 1 :], times, False) for name in how.erasers
        }
        self._texts: dict[str, list[str]] = defaultdict(list)

    def alone(self) -> dict[str, np.ndarray]:
        with torch.inference_mode():
            for part in self.parts():
                self._hear(part)
            return self.arrays()

    def receive(self, part: Part, name: str, states: Tensor) -> None:
        self._plain.receive(part, name, states)

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = self._plain.arrays()
        for erased, pool in self._later.items():
            own = self._how.erasers[erased][0].apply(torch.from_numpy(arrays[erased])).numpy()
            arrays |= {frames_name(layer, erased): rows for layer, rows in ({erased: own} | pool.arrays()).items()}
        return arrays | {name: as_array(texts) for name, texts in self._texts.items()}

    def _hear(self, part: Part) -> None:
        how = self._how
        replay = Replay(self.encoder, how.erasers, part.window.frames)
        with replay.recording():
            finals = {PLAIN_TEXT: self._pass(part, self._plain)}
        for layer, erasers in how.erasers.items():
            for number, eraser in enumerate(erasers if how.last else erasers[:1]):
                with replay.editing(layer, eraser.apply):
                    finals[text_name(layer, number)] = self._pass(part, None if number else self._later[layer])
        if how.last:
            texts = transcripts(how.checkpoint, part, list(finals.values()), True, self._language)
            for name, text in zip(finals, texts, strict=True):
                self._texts[name].append(text)

    def _pass(self, part: Part, pool: Pool | None) -> Any:
        """Fill the pool, and give the states that the head reads. For Whisper, those include the padding."""
        last, found = self._how.last, {}
        whole = part.window._replace(frames=None) if is_whisper(self._how.checkpoint) else part.window

        def receive(name: str, states: Tensor) -> None:
            if name == last:
                found[name] = states
            if pool and name in pool.layers:
                pool.receive(part, name, states[: part.window.frames])

        if wanted := {*(pool.layers if pool else ()), *filter(None, [last])}:
            self.encoder.run(whole, wanted, receive)
        return found.get(last or "")
