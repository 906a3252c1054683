"""A model's pooled vectors or frame states for a corpus, through the cache."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Union

import numpy as np
import pandas as pd
import psutil

from speechprobe.corpus.records import Corpus
from speechprobe.errors import InputError, unknown
from speechprobe.extract.checkpoint import Checkpoint, find_model
from speechprobe.extract.layers import Layer, check_patterns, matching
from speechprobe.resident import release
from speechprobe.storage.cache import Store
from speechprobe.storage.digest import digest
from speechprobe.storage.shards import Entry
from speechprobe.workflows.extraction import Extraction, Pooling
from speechprobe.workflows.job import Job, PathLike
from speechprobe.workflows.recordings import Recordings
from speechprobe.workflows.stage import Stage, Step
from speechprobe.workflows.workers import Needs

if TYPE_CHECKING:
    from speechprobe.extract.encoder import Encoder

ModelLike = Union[PathLike, "Encoder", Checkpoint]
PRECISIONS = ("exact", "fast")
_VERSION = 1  # raise it when preprocessing, windowing or pooling changes
_MEMORY_OF_A_PASS = 3 << 29


@dataclass(frozen=True)
class Model:
    """A checkpoint, the layers that are wanted of it, and those that are computed and cached together.

    ``lowered`` names the products that run in bfloat16.
    """

    checkpoint: Checkpoint
    wanted: Sequence[Layer]
    computed: Sequence[Layer]
    lowered: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.checkpoint.name

    def provenance(self) -> dict[str, Any]:
        found = self.checkpoint
        facts = {"name": found.name, "source": found.spec, "revision": found.revision, "weights": found.weights}
        return facts | {"reads_text": found.reads_text, "layers": [layer.name for layer in self.wanted]}

    def only(self, layers: Sequence[str]) -> "Model":
        """A model that runs no further than these layers."""
        kept = [layer for layer in self.computed if layer.name in layers]
        return replace(self, wanted=kept, computed=kept)


def open_models(
    job: Job, models: ModelLike | Sequence[ModelLike], layers: Sequence[str], pooling: Pooling, precision: str = "exact"
) -> list[Model]:
    """Find and check the models. One that the cache has not met before is loaded, to learn its layers."""
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    given: Any = models if isinstance(models, list | tuple) else [models]
    checkpoints = list(dict.fromkeys(map(find_model, given)))
    if not checkpoints:
        raise InputError("Name at least one model.")
    names = [checkpoint.name for checkpoint in checkpoints]
    checkpoints = [
        replace(c, name=f"{c.name} ({number})") if names.count(c.name) > 1 else c
        for number, c in enumerate(checkpoints, 1)
    ]
    found = {checkpoint.name: _layers_of(job, checkpoint) for checkpoint in checkpoints}
    patterns = layers or ["*"]
    check_patterns(patterns, {name: [layer.name for layer in own] for name, own in found.items()})
    opened = []
    for checkpoint, own in zip(checkpoints, found.values(), strict=True):
        names = matching(patterns, [layer.name for layer in own])
        lowered = _lowerable(job, checkpoint, pooling) if precision == "fast" else ()
        model = Model(checkpoint, [layer for layer in own if layer.name in names], own, lowered)
        if pooling.unit in ("word", "phone") and not all(layer.hop for layer in model.wanted):
            raise InputError(f"{model.name} has no time axis, so it cannot be pooled by {pooling.unit}.")
        # Utterance vectors are small, so all layers are kept for later runs.
        opened.append(model if pooling.unit == "utterance" else model.only(names))
    return opened


class Vectors(Mapping[str, np.ndarray]):
    """The wanted layers of some utterances, each read from the cache when it is asked for."""

    def __init__(self, stage: Stage, keys: Mapping[str, str], layers: Sequence[str]):
        self._stage, self._keys, self._layers = stage, keys, list(layers)
        self.ids = list(keys)

    def of(self, ids: Sequence[str]) -> "Vectors":
        return Vectors(self._stage, {name: self._keys[name] for name in ids}, self._layers)

    def by_utterance(self, layer: str) -> list[np.ndarray]:
        if layer not in self._layers:
            raise KeyError(layer)
        return self._stage.arrays(list(self._keys.values()), layer)

    def digest(self) -> str:
        """Stands for the contents, without reading them."""
        return digest(self._stage.name, list(self._keys.values()))

    def __getitem__(self, layer: str) -> np.ndarray:
        return np.concatenate(self.by_utterance(layer))

    def __contains__(self, layer: object) -> bool:
        return layer in self._layers

    def __iter__(self) -> Iterator[str]:
        return iter(self._layers)

    def __len__(self) -> int:
        return len(self._layers)


def get_vectors(
    job: Job, model: Model, recordings: Recordings, pooling: Pooling = Pooling(), spans: pd.DataFrame | None = None
) -> Vectors:
    """For the utterances that the model can take. ``spans`` has the columns ``id``, ``start`` and ``end``."""
    times = (
        {} if spans is None else {name: own[["start", "end"]].to_numpy().tolist() for name, own in spans.groupby("id")}
    )
    keys, items = {}, dict[str, tuple[Any, Any]]()
    for utterance in recordings.corpus:
        if model.checkpoint.reads_text and not utterance.text:
            job.skip(utterance.id, "extract", f"{model.name}: no transcript")
        elif spans is None or utterance.id in times:
            signal = utterance.text if model.checkpoint.reads_text else utterance.audio
            content = signal if isinstance(signal, str) else recordings.keys[utterance.id]
            keys[utterance.id] = digest([content, times.get(utterance.id)])
            items[keys[utterance.id]] = (signal, times.get(utterance.id))
    recipe = model.checkpoint.identity() | {
        "version": _VERSION,
        "layers": [layer.name for layer in model.computed],
        "pooling": pooling.statistic,
        "precision": {"bfloat16": model.lowered} if model.lowered else "exact",
    }
    extraction = Extraction(model.checkpoint, model.computed, model.lowered, pooling, job.asked_device)
    needs = needs_of(job, [model.checkpoint])
    step = Step("vectors", f"Extracting {model.name}", recipe, extraction.alone, needs, extraction.together)
    stage = Stage(job, step, items)
    release()
    usable = stage.records(keys, "extract", prefix=f"{model.name}: ")
    if not usable:
        raise job.nothing_left()
    return Vectors(stage, {name: keys[name] for name in usable}, [layer.name for layer in model.wanted])


def check_transcripts(models: Sequence[Model], corpus: Corpus) -> None:
    for model in models:
        if model.checkpoint.reads_text and not any(utterance.text for utterance in corpus):
            raise InputError(f"{model.name} reads text, but {corpus.name} has no transcripts.")


def needs_of(job: Job, checkpoints: Sequence[Checkpoint]) -> Needs:
    fit_in_memory = max(1, psutil.virtual_memory().available // _MEMORY_OF_A_PASS)
    at_once = fit_in_memory if all(c.built is None or c.built.shareable for c in checkpoints) else 1
    return Needs(torch=True, at_once=at_once, batch=4 if job.on_cluster else 1)


def remembered(job: Job, label: str, key: str, find: Callable[[], Any]) -> Any:
    """A fact that takes a loaded model to find, and is then kept in the cache."""
    store = Store.open(job.cache, "models", {"version": _VERSION, "fact": label}, label)
    if key not in store:
        store.add({key: Entry(find())})
    return store.record(key)


def _about_model(job: Job, checkpoint: Checkpoint, label: str, find: Callable[["Encoder"], Any], *context: str) -> Any:
    def load_and_find() -> Any:
        from speechprobe.extract.loading import shared

        return find(shared(checkpoint, job.device))

    return remembered(job, label, digest(checkpoint.identity(), context), load_and_find)


def _layers_of(job: Job, checkpoint: Checkpoint) -> list[Layer]:
    return [Layer(*layer) for layer in _about_model(job, checkpoint, "Layer sizes", lambda encoder: encoder.layers)]


def _lowerable(job: Job, checkpoint: Checkpoint, pooling: Pooling) -> tuple[str, ...]:
    from speechprobe.compute import has_bfloat16

    def find(encoder: "Encoder") -> list[str]:
        from speechprobe.extract.precision import find_lowerable

        return find_lowerable(encoder)

    if pooling.unit != "utterance":
        job.note(f"A {pooling.unit} averages too few frames for --precision fast, so the models run exactly.")
        return ()
    if checkpoint.built is not None or not has_bfloat16(job.device):
        job.note(f"--precision fast needs bfloat16 hardware and a built-in family, so {checkpoint.name} runs exactly.")
        return ()
    return tuple(_about_model(job, checkpoint, "Products safe in bfloat16", find, job.device.partition(":")[0]))
