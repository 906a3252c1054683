"""The batches that a stack of networks trains on: those of one layer and fold, or of many at once."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from speechprobe.probing.fitted import ROWS_AT_ONCE, EncodedTargets
from speechprobe.probing.folds import Holdout
from speechprobe.progress import stop_if_asked

Inputs = Callable[[Tensor], Tensor]  # from row numbers to the network's input
_VALIDATED_AT_ONCE = ROWS_AT_ONCE // 4


@dataclass(frozen=True)
class Training:
    """Validation runs after each epoch or ``steps_between_checks`` steps; ``patience`` counts those checks."""

    learning_rate: float
    batch: int
    patience: int
    hidden: tuple[int, ...] = (128,)
    dropout: float = 0.1
    least_gain: float = 0.0  # fall in validation loss, in units of the target's variance, that renews patience
    steps_between_checks: int | None = None
    most_checks: int = 5000
    stack: int = 16


class Rows(NamedTuple):
    """Some rows' inputs, with the (probes, outputs, rows) values that are wanted and the (probes, 1, rows) weights."""

    inputs: Tensor
    wanted: Tensor
    weights: Tensor


Batch = tuple[Rows, Tensor, Tensor | None]  # with the dropout mask, and which probes are due for validation, if any


def batches(holdout: Holdout, training: Training, random: torch.Generator) -> Iterator[tuple[Tensor, Tensor, bool]]:
    """Without end: a batch's rows, its dropout mask, and whether validation is due after it."""
    step, rows = 0, torch.from_numpy(holdout.train)
    per_epoch = math.ceil(len(rows) / training.batch)
    # Validation should not take longer than the training between two checks.
    fewest_steps = max(training.steps_between_checks or per_epoch, 2 * len(holdout.validation) // training.batch)
    between_checks = min(per_epoch, fewest_steps)
    while True:
        for batch in rows[torch.randperm(len(rows), generator=random)].tensor_split(per_epoch):
            stop_if_asked()
            step += 1
            mask = torch.rand(training.hidden[-1], len(batch), generator=random) >= training.dropout
            yield batch, mask.float(), step % between_checks == 0


def equally_wide(tensors: Sequence[Tensor]) -> list[Tensor]:
    """With zeros at the end of the last axis. An input that is always zero changes nothing in a network's training."""
    widest = max(tensor.shape[-1] for tensor in tensors)
    return [t if t.shape[-1] == widest else functional.pad(t, (0, widest - t.shape[-1])) for t in tensors]


class Feed:
    """All the probes get the same rows and inputs."""

    def __init__(self, inputs: Inputs, encoded: EncodedTargets, holdout: Holdout, random: torch.Generator):
        self.inputs, self.holdout, self.random = inputs, holdout, random
        self.wanted, self.weights = encoded.wanted, encoded.weight

    def batches(self, training: Training) -> Iterator[Batch]:
        everyone = torch.ones((), dtype=torch.bool, device=self.wanted.device)
        for rows, mask, is_due in batches(self.holdout, training, self.random):
            yield self._of(rows), mask.to(self.wanted.device), everyone if is_due else None

    def validation(self) -> Iterator[Rows]:
        return map(self._of, torch.from_numpy(self.holdout.validation).split(_VALIDATED_AT_ONCE))

    def keep(self, probes: Tensor) -> None:
        self.wanted, self.weights = self.wanted[probes], self.weights[probes]

    def _of(self, rows: Tensor) -> Rows:
        return Rows(self.inputs(rows), self.wanted[:, :, rows], self.weights[:, :, rows])


class JointFeed:
    """Several feeds side by side. Each probe gets the batches that its own feed would give, padded with rows of no weight.

    Narrower inputs are padded with zeros. Feeds with the same training rows and width must have generators in the same
    state: their batches are drawn only once.
    """

    def __init__(self, feeds: Sequence[Feed]):
        self._wanted, self._weights = (
            torch.cat([feed.wanted for feed in feeds]),
            torch.cat([feed.weights for feed in feeds]),
        )
        device, all_rows = self._wanted.device, torch.arange(self._wanted.shape[2])
        sources = list(dict.fromkeys(feed.inputs for feed in feeds))
        inputs = [source(all_rows) for source in sources]
        self._inputs = torch.stack(equally_wide(inputs))
        source_of = [sources.index(feed.inputs) for feed in feeds]
        keys = [
            (id(feed.holdout.train), inputs[source].shape[1]) for feed, source in zip(feeds, source_of, strict=True)
        ]
        leaders = dict(zip(keys, feeds, strict=True))
        self._leaders = list(leaders.values())
        # For each probe: where its inputs are, and whose batches it follows.
        places = [
            (source, list(leaders).index(key))
            for feed, source, key in zip(feeds, source_of, keys, strict=True)
            for _ in feed.wanted
        ]
        self._source, self._leader = torch.tensor(places).to(device).T
        self._validation = self._padded([torch.from_numpy(feed.holdout.validation) for feed in self._leaders])

    def batches(self, training: Training) -> Iterator[Batch]:
        device = self._wanted.device
        streams = {feed: batches(feed.holdout, training, feed.random) for feed in self._leaders}
        while True:
            rows, masks, are_due = zip(*(next(streams[feed]) for feed in self._leaders), strict=True)
            mask = pad_sequence([mask.T for mask in masks], batch_first=True).to(device).mT[self._leader]
            due = torch.tensor(are_due).to(device)[self._leader] if any(are_due) else None
            yield self._of(self._padded(rows)), mask, due

    def validation(self) -> Iterator[Rows]:
        return map(self._of, self._validation.split(_VALIDATED_AT_ONCE, 1))

    def keep(self, probes: Tensor) -> None:
        self._wanted, self._weights = self._wanted[probes], self._weights[probes]
        self._source = self._source[probes]
        # One fold often trains far longer than the rest, whose batches need not be drawn any more.
        followed, self._leader = self._leader[probes].unique(return_inverse=True)
        self._leaders, self._validation = [self._leaders[n] for n in followed.tolist()], self._validation[followed]

    def _padded(self, rows: Sequence[Tensor]) -> Tensor:
        return pad_sequence(list(rows), batch_first=True, padding_value=-1).to(self._wanted.device)

    def _of(self, padded: Tensor) -> Rows:
        own = padded[self._leader]
        rows = own.clamp(min=0)
        wanted = self._wanted.gather(2, rows[:, None].expand(-1, self._wanted.shape[1], -1))
        weights = self._weights.gather(2, rows[:, None]) * (own >= 0)[:, None]
        return Rows(self._inputs[self._source[:, None], rows], wanted, weights)
