"""Probing many layers on the job's workers. Each layer's result for each target is cached by itself."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import lru_cache, partial
from itertools import product
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import psutil

from speechprobe.compute import choose_device, in_shrinking_batches
from speechprobe.engine.job import Job
from speechprobe.engine.stage import OnDemand, Stage, Step
from speechprobe.engine.workers import Needs
from speechprobe.probing.description_length import description_bits
from speechprobe.probing.folds import Split
from speechprobe.probing.labels import Labels
from speechprobe.probing.probes import VERSION, HeldOutPredictions, ProbeSettings, as_tensor
from speechprobe.storage.digest import digest
from speechprobe.storage.shards import Entry

LayerName = tuple[str, str]  # a model, and one of its layers
_TYPICAL_WIDTH = 1024
_LAYERS_AT_ONCE = 8  # on a GPU


class LayerInput(NamedTuple):
    """``key`` stands for what ``load`` would give, so that a cached result needs no vectors to be read."""

    model: str
    layer: str
    key: str
    load: Callable[[], np.ndarray]


class _Item(NamedTuple):
    name: LayerName
    vectors: np.ndarray
    column: int


def probe_layers(
    job: Job,
    inputs: Sequence[LayerInput],
    labels: Labels,
    split: Split,
    settings: ProbeSettings,
    with_bits: bool = False,
) -> tuple[dict[LayerName, HeldOutPredictions], dict[LayerName, np.ndarray]]:
    """Each input's held-out predictions, and its description lengths if they are wanted."""
    columns, of_split = range(len(labels.names)), digest(split.digest(), labels.is_test)
    questions = [digest(labels.values[:, column], list(labels.classes[column]), of_split) for column in columns]
    by_name = {(one.model, one.layer): one for one in inputs}
    load = lru_cache(1)(lambda name: by_name[name].load())  # a layer's targets are asked for one after another
    items = OnDemand(list(product(by_name, columns)), lambda pair: _Item(pair[0], load(pair[0]), pair[1]))
    recipe = asdict(settings) | {"version": VERSION, "description_length": with_bits}
    # A task holds its layer twice while it is put together, and one more layer waits its turn.
    fitting_in_memory = max(1, psutil.virtual_memory().available // (3 * 4 * _TYPICAL_WIDTH * len(labels.values)))
    layers_at_once = max(1, min(_LAYERS_AT_ONCE, fitting_in_memory // job.workers.jobs))
    task, needs = (
        partial(_probe, labels, split, settings, with_bits, job.asked_device),
        Needs(torch=True, at_once=fitting_in_memory),
    )
    step = Step("probes", "Probing layers", recipe, None, needs, task, device_batch=layers_at_once, group=itemgetter(0))
    stage = Stage(job, step, items, lambda pair: digest(questions[pair[1]], by_name[pair[0]].key))
    found, held_out = iter(stage.arrays(items, "held_out")), {}
    for name in by_name:
        held_out[name] = HeldOutPredictions.blank(labels, split, len(settings.each_seed))
        for column in columns:
            _unflatten(next(found), held_out[name].of_target(labels, column))
    bits = {name: np.array([stage.record((name, c)) for c in columns], float) for name in by_name} if with_bits else {}
    return held_out, bits


def _unflatten(flat: np.ndarray, parts: Sequence[np.ndarray]) -> None:
    """The cache holds each target's arrays end to end, as one column."""
    start = 0
    for part in parts:
        part[...] = flat[start : start + part.size].reshape(part.shape)
        start += part.size


def _probe(
    labels: Labels, split: Split, settings: ProbeSettings, with_bits: bool, device: str | None, items: Sequence[_Item]
) -> list[Entry]:
    device, vectors, columns_of = choose_device(device), {item.name: item.vectors for item in items}, defaultdict(list)
    for item in items:
        columns_of[item.name].append(item.column)
    entries: dict[tuple[LayerName, int], Entry] = {}
    for columns in dict.fromkeys(map(tuple, columns_of.values())):
        names = [name for name in vectors if tuple(columns_of[name]) == columns]
        work = partial(_probe_together, labels.of(list(columns)), split, settings, with_bits, device)
        of_layers = in_shrinking_batches(work, [(name[1], vectors[name]) for name in names], device)
        for name, of_layer in zip(names, of_layers, strict=True):
            entries |= {(name, column): entry for column, entry in zip(columns, of_layer, strict=True)}
    return [entries[item.name, item.column] for item in items]


def _probe_together(
    labels: Labels,
    split: Split,
    settings: ProbeSettings,
    with_bits: bool,
    device: str,
    layers: Sequence[tuple[str, np.ndarray]],
) -> list[list[Entry]]:
    """For each layer, an entry for each target."""
    tensors, entries = [as_tensor(*layer, len(labels.values), device) for layer in layers], []
    for vectors, held_out in zip(tensors, settings.cross_validate_all(tensors, labels, split), strict=True):
        bits = description_bits(vectors, labels, split, settings).tolist() if with_bits else [None] * len(labels.names)
        flat = (np.concatenate([part.ravel() for part in held_out.of_target(labels, c)]) for c in range(len(bits)))
        entries.append(
            [Entry(record, {"held_out": values[:, None]}) for record, values in zip(bits, flat, strict=True)]
        )
    return entries
