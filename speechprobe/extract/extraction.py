"""The task that turns utterances into vectors. It imports torch only when it runs, so a cached job need not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from speechprobe.engine.stage import result_or_failure
from speechprobe.errors import Unusable, unknown
from speechprobe.extract.checkpoint import Checkpoint
from speechprobe.extract.layers import Layer
from speechprobe.storage.shards import Entry

if TYPE_CHECKING:
    from speechprobe.extract.encoder import Encoder, Signal

POOLINGS = ("mean", "mean+std", "word", "word+std", "phone", "phone+std")
Item = tuple[Any, Any]  # audio or a text, and its spans if it is pooled by them


@dataclass(frozen=True)
class Pooling:
    """``unit`` is "utterance", "word", "phone", or "frame" for none. ``averaged`` frames are the layers' mean."""

    unit: str = "utterance"
    deviation: bool = False
    averaged: bool = False

    @classmethod
    def named(cls, name: str) -> "Pooling":
        if name not in POOLINGS:
            raise unknown("pooling", name, POOLINGS)
        unit, _, deviation = name.partition("+")
        return cls("utterance" if unit == "mean" else unit, bool(deviation))

    @property
    def name(self) -> str:
        """As ``--pooling`` takes it."""
        unit = "mean" if self.unit == "utterance" else self.unit
        return f"{unit}+std" if self.deviation else unit

    @property
    def statistic(self) -> str:
        """For the cache's recipe. The unit need not be there, since spans are part of an entry's key."""
        if self.unit == "frame":
            return "averaged coarse frames" if self.averaged else "coarse frames"
        return "mean+std" if self.deviation else "mean"


@dataclass(frozen=True)
class Extraction:
    checkpoint: Checkpoint
    layers: Sequence[Layer]
    lowered: tuple[str, ...]
    pooling: Pooling
    device: str | None

    def alone(self, item: Item) -> Entry:
        import torch

        from speechprobe.extract.pooling import check_finite, coarse_frames, pool
        from speechprobe.extract.precision import exactly, is_short

        encoder = self._encoder()
        if self.pooling.unit != "frame":
            with exactly(is_short(encoder, signal := _signal(encoder, item))):
                return Entry(arrays=pool(encoder, signal, self.layers, item[1], self.pooling.deviation))
        frames = coarse_frames(encoder, _signal(encoder, item), [layer.name for layer in self.layers])
        if self.pooling.averaged:  # kept under the first layer's name
            frames = {self.layers[0].name: torch.stack(list(frames.values())).mean(0)}
        return Entry(arrays={name: check_finite(name, states.float().cpu().numpy()) for name, states in frames.items()})

    def together(self, items: Sequence[Item]) -> list[Entry | Unusable]:
        from speechprobe.extract.packing import fill_together, packs_on
        from speechprobe.extract.pooling import Pool
        from speechprobe.extract.precision import exactly, is_short

        encoder = self._encoder()
        if self.pooling.unit == "frame" or not packs_on(encoder.device):
            return [result_or_failure(self.alone, item) for item in items]

        def opened(item: Item) -> Pool:
            return Pool(encoder, _signal(encoder, item), self.layers, item[1], self.pooling.deviation)

        pools = [result_or_failure(opened, item) for item in items]
        for short in (False, True):
            with exactly(short):
                fill_together(
                    encoder, [p for p in pools if isinstance(p, Pool) and is_short(encoder, p.signal) == short]
                )
        rows = [result_or_failure(pool.rows) if isinstance(pool, Pool) else pool for pool in pools]
        return [arrays if isinstance(arrays, Unusable) else Entry(arrays=arrays) for arrays in rows]

    def _encoder(self) -> "Encoder":
        from speechprobe.compute import choose_device
        from speechprobe.extract.loading import shared

        return shared(self.checkpoint, choose_device(self.device), self.lowered)


def _signal(encoder: "Encoder", item: Item) -> "Signal":
    return item[0] if encoder.rate is None else item[0].load(encoder.rate)
