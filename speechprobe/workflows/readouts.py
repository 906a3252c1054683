"""Probing many layers on the job's workers, each layer's result cached as it finishes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import psutil
from torch import Tensor

from speechprobe.compute import choose_device
from speechprobe.probing import method as methods
from speechprobe.probing.description_length import description_bits
from speechprobe.probing.labels import Labels
from speechprobe.probing.method import Method, Readout, as_tensor
from speechprobe.probing.splits import Split
from speechprobe.storage.digest import digest
from speechprobe.storage.shards import Entry
from speechprobe.workflows.job import Job
from speechprobe.workflows.stage import Stage, Step
from speechprobe.workflows.workers import Needs

_TYPICAL_WIDTH = 1024


class LayerInput(NamedTuple):
    """``key`` stands for what ``load`` would give, so that a cached result needs no vectors to be read."""

    model: str
    layer: str
    key: str
    load: Callable[[], np.ndarray]


class _Loaded(Mapping[str, tuple[str, np.ndarray]]):
    def __init__(self, inputs: Mapping[str, LayerInput]):
        self._inputs = inputs

    def __getitem__(self, key: str) -> tuple[str, np.ndarray]:
        return self._inputs[key].layer, self._inputs[key].load()

    def __iter__(self) -> Iterator[str]:
        return iter(self._inputs)

    def __len__(self) -> int:
        return len(self._inputs)


def read_layers(
    job: Job, inputs: Sequence[LayerInput], labels: Labels, split: Split, method: Method, with_bits: bool = False
) -> tuple[dict[tuple[str, str], Readout], dict[tuple[str, str], np.ndarray]]:
    """Each input's readout, and its description lengths if they are wanted, by model and layer."""
    question = digest(
        labels.values, list(map(list, labels.classes)), split.units, *(rows for fold in split.folds for rows in fold)
    )
    keys = {(one.model, one.layer): digest(question, one.key) for one in inputs}
    recipe = asdict(method) | {"version": methods.VERSION, "description_length": with_bits}
    # A task holds its layer twice while it is put together, and one more layer waits its turn.
    at_once = max(1, psutil.virtual_memory().available // (3 * 4 * _TYPICAL_WIDTH * len(labels.values)))
    task = partial(_read, labels, split, method, with_bits, job.asked_device)
    stage = Stage(
        job,
        Step("probes", "Probing layers", recipe, task, Needs(torch=True, at_once=at_once)),
        _Loaded(dict(zip(keys.values(), inputs, strict=True))),
    )
    parts = [stage.arrays(list(keys.values()), name) for name in Readout._fields]
    shape = len(method.each_seed), -1, len(labels.names)
    readouts = {name: Readout(*(part.reshape(shape) for part in own)) for name, *own in zip(keys, *parts, strict=True)}
    return readouts, {name: np.array(stage.record(key), float) for name, key in keys.items() if with_bits}


def _read(
    labels: Labels, split: Split, method: Method, with_bits: bool, device: str | None, item: tuple[str, Any]
) -> Entry:
    vectors: Tensor = as_tensor(*item, len(labels.values), choose_device(device))
    readout = method.read(vectors, labels, split)
    arrays = {name: array.reshape(-1, array.shape[-1]) for name, array in readout._asdict().items()}
    return Entry(description_bits(vectors, labels, split, method).tolist() if with_bits else None, arrays)
