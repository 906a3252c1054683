"""The task that turns utterances into vectors. It imports torch only when it runs, so a cached job need not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from speechprobe.engine.stage import result_or_failure
from speechprobe.errors import Unusable, unknown
from speechprobe.extract.checkpoint import Checkpoint
from speechprobe.extract.layers import Layer
from speechprobe.storage.shards import Entry

if TYPE_CHECKING:
    from speechprobe.extract.encoder import Encoder, Signal
    from speechprobe.extract.reading import Reading

POOLINGS = ("mean", "mean+std", "word", "word+std", "phone", "phone+std", "frame")
SEQUENCE = "sequence"
Item = tuple[Any, Any]  # audio or a text, and what else its reading needs, such as its spans


class Reader(Protocol):
    """What is to be kept of each utterance's states. ``statistic`` stands for that in the cache's recipe."""

    @property
    def statistic(self) -> str: ...

    @property
    def in_batches(self) -> bool: ...

    def reading(self, encoder: "Encoder", signal: "Signal", layers: Sequence[Layer], spans: Any) -> "Reading": ...


@dataclass(frozen=True)
class Pooling:
    """``unit`` is what a row stands for: an "utterance", "word", "phone", "frame" or a user's "span".

    With `SEQUENCE`, all frames are kept, and if they are ``averaged`` only their mean over the layers.
    """

    unit: str = "utterance"
    deviation: bool = False
    averaged: bool = False
    in_batches = True

    @classmethod
    def named(cls, name: str) -> "Pooling":
        if name not in POOLINGS:
            raise unknown("pooling", name, POOLINGS)
        unit, _, deviation = name.partition("+")
        return cls("utterance" if unit == "mean" else unit, bool(deviation))

    @property
    def name(self) -> str:
        """As ``--pooling`` takes it."""
        unit = "mean" if self.unit in ("utterance", "span") else self.unit
        return f"{unit}+std" if self.deviation else unit

    @property
    def by_span(self) -> bool:
        return self.unit not in ("utterance", SEQUENCE)

    @property
    def statistic(self) -> str:
        """The unit need not be there, since spans are part of an entry's key."""
        if self.unit == SEQUENCE:
            return "averaged coarse frames" if self.averaged else "coarse frames"
        return "mean+std" if self.deviation else "mean"

    def reading(self, encoder: "Encoder", signal: "Signal", layers: Sequence[Layer], spans: Any) -> "Reading":
        from speechprobe.extract.pooling import CoarseFrames, Pool

        if self.unit == SEQUENCE:
            return CoarseFrames(encoder, signal, layers, self.averaged)
        return Pool(encoder, signal, layers, spans, self.deviation)


@dataclass(frozen=True)
class Extraction:
    checkpoint: Checkpoint
    layers: Sequence[Layer]
    fast: bool
    reader: Reader
    device: str | None

    def alone(self, item: Item) -> Entry:
        from speechprobe.extract.precision import exact_if_short

        reading = self._opened(item)
        with exact_if_short(reading.encoder, reading.signal):
            return Entry(arrays=reading.alone())

    def together(self, items: Sequence[Item]) -> list[Entry | Unusable]:
        from speechprobe.extract.batching import read_together

        if not self._encoder().batch_seconds or not self.reader.in_batches:
            return [result_or_failure(self.alone, item) for item in items]
        readings = [result_or_failure(self._opened, item) for item in items]
        read_together(self._encoder(), [reading for reading in readings if not isinstance(reading, Unusable)])
        outcomes = (r if isinstance(r, Unusable) else r.failure or result_or_failure(r.arrays) for r in readings)
        return [outcome if isinstance(outcome, Unusable) else Entry(arrays=outcome) for outcome in outcomes]

    def _opened(self, item: Item) -> "Reading":
        encoder, (source, spans) = self._encoder(), item
        return self.reader.reading(
            encoder, source if encoder.rate is None else source.load(encoder.rate), self.layers, spans
        )

    def _encoder(self) -> "Encoder":
        from speechprobe.compute import choose_device
        from speechprobe.extract.loading import shared

        return shared(self.checkpoint, choose_device(self.device), self.fast)
