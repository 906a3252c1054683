"""A model's pooled vectors or frame states for a corpus, through the cache."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from speechprobe.corpus.alignment.markup import without_markup
from speechprobe.corpus.recordings import Recordings
from speechprobe.corpus.spans import SpannedCorpus
from speechprobe.engine.job import Job
from speechprobe.engine.stage import Stage, Step, model_needs
from speechprobe.extract.embeddings import Embeddings
from speechprobe.extract.extraction import Extraction, Pooling, Reader
from speechprobe.extract.models import Model, check_transcripts
from speechprobe.resident import release
from speechprobe.storage.digest import digest

_VERSION = 1  # raise it when preprocessing, windowing or pooling changes
_DEVICE_BATCH = 64  # utterances that one thread decodes for a GPU, and hands it in a few batches


class Vectors(Mapping[str, np.ndarray]):
    """The wanted layers of some utterances, each read from the cache when it is asked for."""

    def __init__(self, stage: Stage, ids: Sequence[str], layers: Sequence[str]):
        self._stage, self.ids, self._layers = stage, list(ids), list(layers)

    def of(self, ids: Sequence[str]) -> "Vectors":
        return Vectors(self._stage, ids, self._layers)

    def by_utterance(self, layer: str) -> list[np.ndarray]:
        if layer not in self._layers:
            raise KeyError(layer)
        return self.arrays(layer)

    def arrays(self, name: str) -> list[np.ndarray]:
        """Each utterance's array of that name, for readings that keep more than one for a layer."""
        return self._stage.arrays(self.ids, name)

    def texts(self, name: str) -> list[str]:
        """Each utterance's transcript of that name."""
        return [array.tobytes().decode() for array in self.arrays(name)]

    def digest(self) -> str:
        """Stands for the contents, without reading them."""
        return digest(self._stage.name, [self._stage.keys[name] for name in self.ids])

    def __getitem__(self, layer: str) -> np.ndarray:
        return np.concatenate(self.by_utterance(layer))

    def __contains__(self, layer: object) -> bool:
        return layer in self._layers

    def __iter__(self) -> Iterator[str]:
        return iter(self._layers)

    def __len__(self) -> int:
        return len(self._layers)


def get_vectors(
    job: Job,
    model: Model,
    recordings: Recordings,
    reader: Reader = Pooling(),
    spans: pd.DataFrame | Mapping[str, Any] | None = None,
    only_with_spans: bool = True,
) -> Vectors:
    """For the utterances that the model can take.

    ``spans`` has the columns ``id``, ``start`` and ``end``. A reader that needs something else has that by id instead.
    """
    times = times_by_id(spans) if isinstance(spans, pd.DataFrame) else spans or {}
    reads_text = model.checkpoint.reads_text
    items: dict[str, tuple[Any, Any]] = {}
    for utterance in recordings.corpus:
        text = without_markup(utterance.text or "") if reads_text else ""
        if reads_text and not text:
            job.skip(utterance.id, "extract", f"{model.name}: no transcript")
        elif spans is None or utterance.id in times or not only_with_spans:
            items[utterance.id] = (text if reads_text else utterance.audio, times.get(utterance.id))

    def key_of(name: str) -> str:
        signal, span_times = items[name]
        return digest([signal if reads_text else recordings.keys[name], span_times])

    def size_of(name: str) -> float:
        return len(items[name][0]) if reads_text else recordings.seconds(name)

    recipe = model.checkpoint.identity() | {
        "version": _VERSION,
        "layers": [layer.name for layer in model.computed],
        "pooling": reader.statistic,
        "precision": model.lowered or "exact",
    }
    if model.checkpoint.built and model.checkpoint.built.has_short_windows:
        # A cache of version 0.1 may hold this encoder's spans at wrong times, under the recipe without them.
        recipe["frame_times"] = [[layer.hop, layer.first] for layer in model.computed]
    extraction = Extraction(model.checkpoint, model.computed, bool(model.lowered), reader, job.asked_device)
    needs = model_needs(job, model.checkpoint.shareable)
    label = f"Extracting {model.name}"
    step = Step("vectors", label, recipe, None, needs, extraction.together, size_of, _DEVICE_BATCH)
    stage = Stage(job, step, items, key_of)
    release()
    usable = stage.records("extract", prefix=f"{model.name}: ")
    if not usable:
        raise job.nothing_left()
    return Vectors(stage, list(usable), [layer.name for layer in model.wanted])


def times_by_id(spans: pd.DataFrame) -> dict[str, list[list[float]]]:
    times = spans[["start", "end"]].to_numpy()
    return {name: times[rows].tolist() for name, rows in spans.groupby("id").indices.items()}


def get_embeddings(speech: SpannedCorpus, model: Model, pooling: Pooling) -> Embeddings:
    """`get_vectors`, with each row's id and span. A text model needs no audio, so none is read for it."""
    check_transcripts([model], speech.corpus)
    recordings = Recordings(speech.part, {}, {}) if model.checkpoint.reads_text else speech.recordings
    vectors = get_vectors(speech.job, model, recordings, pooling, speech.spans)
    ids, spans = vectors.ids, speech.spans
    if spans is not None:
        spans = spans[spans["id"].isin(ids)].reset_index(drop=True)
        ids = spans["id"].tolist()
    return Embeddings(model.name, ids, model.wanted, vectors, speech.job.skipped, spans)
