"""Many utterances in one pass on a GPU: sorted by length, padded and masked, and pooled on the device."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from speechprobe.compute import free_device_memory
from speechprobe.engine.stage import out_of_memory
from speechprobe.errors import Unusable, is_out_of_memory
from speechprobe.extract.encoder import Encoder
from speechprobe.extract.pooling import WHOLE, Moments, Pool
from speechprobe.extract.reading import Part, Reading

_MOST_PADDING = 1.5  # a batch's longest window over its shortest, unless the batch is still small
_device_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)


def read_together(encoder: Encoder, readings: Sequence[Reading]) -> None:
    """Where memory runs out, batches are halved from then on. A reading that fails keeps the reason."""
    waiting: list[Part] = []
    for reading in readings:
        try:
            waiting += reading.parts()
        except Unusable as error:
            reading.failure = error
    waiting.sort(key=partial(_length, encoder), reverse=True)
    while waiting:
        # One batch at a time on each device. The other threads decode meanwhile.
        with _device_locks[encoder.device], torch.inference_mode():
            batch = waiting[: _batch_size(encoder, waiting)]
            if _fits_in_memory(encoder, batch):
                waiting = waiting[len(batch) :]
                continue
            free_device_memory(encoder.device)
            if len(batch) == 1:
                waiting.pop(0).reading.failure = out_of_memory()
            else:
                encoder.batch_seconds = len(batch) * encoder.seconds_of(_length(encoder, batch[0])) / 2


def _length(encoder: Encoder, part: Part) -> int:
    return part.window.inputs.shape[encoder.time_axis]


def _batch_size(encoder: Encoder, waiting: Sequence[Part]) -> int:
    """How many of the windows, which come longest first, go into the next pass."""
    longest = _length(encoder, waiting[0])
    most = int(encoder.batch_seconds / encoder.seconds_of(longest))
    for count, part in enumerate(waiting[1:most], 1):
        length = _length(encoder, part)
        if length < encoder.batch_margin or (length * _MOST_PADDING < longest and 4 * count >= most):
            return count
    return max(1, min(most, len(waiting)))


def _fits_in_memory(encoder: Encoder, batch: Sequence[Part]) -> bool:
    try:
        _run(encoder, batch)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return False
    return True


def _run(encoder: Encoder, batch: Sequence[Part]) -> None:
    first, windows = batch[0].reading, [part.window for part in batch]
    if len(batch) == 1:
        try:
            encoder.run(windows[0], first.layers, partial(first.receive, batch[0]))
        except Unusable as error:
            first.failure = error
    elif isinstance(first, Pool) and first.spans is None:
        _pool_whole_windows(encoder, batch, first.deviation)
    else:

        def hand_out(name: str, states: Tensor, lengths: np.ndarray) -> None:
            for part, row, length in zip(batch, states, lengths.tolist(), strict=True):
                try:
                    part.reading.receive(part, name, row[:length])
                except Unusable as error:
                    part.reading.failure = error

        encoder.run_batch(windows, first.layers, hand_out)


def _pool_whole_windows(encoder: Encoder, batch: Sequence[Part], deviation: bool) -> None:
    """Each layer is pooled for the whole batch at once, and nothing goes to the host before the pass has ended."""
    pooled: dict[str, tuple[np.ndarray, Tensor]] = {}
    shares_by_length: dict[int, Tensor] = {}

    def take_means(name: str, states: Tensor, lengths: np.ndarray) -> None:
        padded = states.shape[1]
        if padded not in shares_by_length:
            ends = torch.from_numpy(lengths).to(states.device)[:, None, None]
            shares_by_length[padded] = (torch.arange(padded, device=states.device) < ends) / ends
        moments = [shares_by_length[padded] @ states.float()]
        if deviation:
            moments.append(shares_by_length[padded] @ (states - moments[0]).square_())
        pooled[name] = lengths, torch.cat(moments, 1)

    encoder.run_batch([part.window for part in batch], batch[0].reading.layers, take_means)
    for name, (lengths, moments) in pooled.items():
        for part, length, row in zip(batch, lengths[:, None], moments.cpu(), strict=True):
            assert isinstance(part.reading, Pool)
            part.reading.add(part, name, Moments(WHOLE, length, row[:1], row[1:] if deviation else None))
