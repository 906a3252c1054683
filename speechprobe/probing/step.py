"""Probing many layers on the job's workers, each layer's result cached as it finishes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import psutil

from speechprobe.compute import choose_device
from speechprobe.engine.job import Job
from speechprobe.engine.stage import Stage, Step
from speechprobe.engine.workers import Needs
from speechprobe.probing.description_length import description_bits
from speechprobe.probing.folds import Split
from speechprobe.probing.labels import Labels
from speechprobe.probing.probes import VERSION, HeldOutPredictions, ProbeSettings, as_tensor
from speechprobe.storage.digest import digest
from speechprobe.storage.shards import Entry

LayerName = tuple[str, str]  # a model, and one of its layers
_TYPICAL_WIDTH = 1024


class LayerInput(NamedTuple):
    """``key`` stands for what ``load`` would give, so that a cached result needs no vectors to be read."""

    model: str
    layer: str
    key: str
    load: Callable[[], np.ndarray]


class _LoadedOnDemand(Mapping[LayerName, tuple[str, np.ndarray]]):
    def __init__(self, inputs: Mapping[LayerName, LayerInput]):
        self._inputs = inputs

    def __getitem__(self, name: LayerName) -> tuple[str, np.ndarray]:
        return self._inputs[name].layer, self._inputs[name].load()

    def __iter__(self) -> Iterator[LayerName]:
        return iter(self._inputs)

    def __len__(self) -> int:
        return len(self._inputs)


def probe_layers(
    job: Job,
    inputs: Sequence[LayerInput],
    labels: Labels,
    split: Split,
    settings: ProbeSettings,
    with_bits: bool = False,
) -> tuple[dict[LayerName, HeldOutPredictions], dict[LayerName, np.ndarray]]:
    """Each input's held-out predictions, and its description lengths if they are wanted."""
    question = digest(labels.values, list(map(list, labels.classes)), split.digest())
    by_name = {(one.model, one.layer): one for one in inputs}
    recipe = asdict(settings) | {"version": VERSION, "description_length": with_bits}
    # A task holds its layer twice while it is put together, and one more layer waits its turn.
    at_once = max(1, psutil.virtual_memory().available // (3 * 4 * _TYPICAL_WIDTH * len(labels.values)))
    task = partial(_probe_layer, labels, split, settings, with_bits, job.asked_device)
    step = Step("probes", "Probing layers", recipe, task, Needs(torch=True, at_once=at_once))
    stage = Stage(job, step, _LoadedOnDemand(by_name), lambda name: digest(question, by_name[name].key))
    # The cache holds tables, so the seeds' rows are stored one after another.
    fields = [stage.arrays(by_name, field) for field in HeldOutPredictions._fields]
    seeds, held_out = len(settings.each_seed), {}
    for name, *tables in zip(by_name, *fields, strict=True):
        held_out[name] = HeldOutPredictions(
            *(table.reshape(seeds, len(table) // seeds, table.shape[1]) for table in tables)
        )
    bits = {name: np.array(stage.record(name), float) for name in by_name} if with_bits else {}
    return held_out, bits


def _probe_layer(
    labels: Labels, split: Split, settings: ProbeSettings, with_bits: bool, device: str | None, item: tuple[str, Any]
) -> Entry:
    vectors = as_tensor(*item, len(labels.values), choose_device(device))
    held_out = settings.cross_validate(vectors, labels, split)
    tables = {field: np.concatenate(by_seed) for field, by_seed in held_out._asdict().items()}
    bits = description_bits(vectors, labels, split, settings).tolist() if with_bits else None
    return Entry(bits, tables)
