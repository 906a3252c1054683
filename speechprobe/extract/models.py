"""The models of a job: found, checked, and with the layers that are wanted of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from speechprobe.corpus.records import Corpus
from speechprobe.engine.job import Job
from speechprobe.engine.stage import cached_fact
from speechprobe.errors import InputError, check_known
from speechprobe.extract.catalogue import UNTUNED_FAMILIES
from speechprobe.extract.checkpoint import Checkpoint, ModelLike, find_model, variant_of
from speechprobe.extract.extraction import Pooling
from speechprobe.extract.layers import Layer, check_patterns, matching
from speechprobe.extract.series import expanded, step_of
from speechprobe.storage.digest import digest

PRECISIONS = ("exact", "fast")


@dataclass(frozen=True)
class Model:
    """A checkpoint, the layers that are wanted of it, and those that are computed and cached together.

    ``lowered`` is the type that `precision.lower` uses on the job's device, or is empty for exact extraction.
    """

    checkpoint: Checkpoint
    wanted: Sequence[Layer]
    computed: Sequence[Layer]
    lowered: str = ""
    stack: Sequence[str] = ()  # the names of all its layers

    @property
    def name(self) -> str:
        return self.checkpoint.name

    def provenance(self) -> dict[str, Any]:
        found = self.checkpoint
        facts: dict[str, Any] = {
            "name": found.name,
            "source": found.spec,
            "revision": found.revision,
            "weights": found.weights,
        }
        facts |= {"settings": found.settings(), "kind": found.kind, "all_layers": self.stack}
        facts |= {"adapter": found.adapter is not None, "dtype": found.precision}
        return facts | {"reads_text": found.reads_text, "layers": [layer.name for layer in self.wanted]}

    def only(self, layers: Sequence[str]) -> "Model":
        """A model that runs no further than these layers."""
        kept = [layer for layer in self.computed if layer.name in layers]
        return replace(self, wanted=kept, computed=kept)


def open_models(
    job: Job, models: ModelLike | Sequence[ModelLike], layers: Sequence[str], pooling: Pooling, precision: str = "exact"
) -> list[Model]:
    """Find and check the models. One that the cache has not met before is loaded, to learn its layers."""
    check_known("precision", [precision], PRECISIONS)
    checkpoints = _distinct_checkpoints(models)
    if any(pattern.startswith("decoder") for pattern in layers):
        checkpoints = [
            replace(variant_of(c, "decoder"), name=c.name) if c.family == "whisper" else c for c in checkpoints
        ]
    for checkpoint in checkpoints:
        if checkpoint.precision != "float32":
            job.note(f"{checkpoint.name} is large, and runs in its own precision, {checkpoint.precision}.")
    layers_by_model = {checkpoint.name: _layers_of(job, checkpoint) for checkpoint in checkpoints}
    names_by_model = {model: [layer.name for layer in found] for model, found in layers_by_model.items()}
    patterns = layers or ["*"]
    check_patterns(patterns, dict(names_by_model))
    opened = []
    for checkpoint in checkpoints:
        all_layers = layers_by_model[checkpoint.name]
        wanted = matching(patterns, names_by_model[checkpoint.name])
        lowered = _lowered_type(job, checkpoint, pooling) if precision == "fast" else ""
        model = Model(
            checkpoint,
            [layer for layer in all_layers if layer.name in wanted],
            all_layers,
            lowered,
            names_by_model[checkpoint.name],
        )
        if pooling.by_span and not all(layer.hop for layer in model.wanted):
            timeless = next(layer.name for layer in model.wanted if not layer.hop)
            raise InputError(f"{model.name} has no time axis in {timeless}, so it cannot be pooled by {pooling.unit}.")
        # Utterance vectors are small, so all layers are kept for later runs.
        opened.append(model if pooling.unit == "utterance" else model.only(wanted))
    return opened


def check_transcripts(models: Sequence[Model], corpus: Corpus) -> None:
    for model in models:
        if model.checkpoint.reads_text and not any(utterance.text for utterance in corpus):
            raise InputError(f"{model.name} reads text, but {corpus.name} has no transcripts.")


def _distinct_checkpoints(models: ModelLike | Sequence[ModelLike]) -> list[Checkpoint]:
    """Without repeats, and numbered where two different ones have the same name."""
    given: Any = models if isinstance(models, list | tuple) else [models]
    checkpoints = list(dict.fromkeys(find_model(one) for model in given for one in expanded(model)))
    if not checkpoints:
        raise InputError("Name at least one model.")
    names = [checkpoint.name for checkpoint in checkpoints]
    # Two runs' checkpoints of one step are told apart by their runs' folders.
    if any(names.count(name) > 1 and step_of(name) for name in names):
        checkpoints = [
            replace(c, name="/".join(Path(c.spec).parts[-2:])) if step_of(c.name) and not c.revision else c
            for c in checkpoints
        ]
        names = [checkpoint.name for checkpoint in checkpoints]
    return [
        replace(checkpoint, name=f"{checkpoint.name} ({number})") if names.count(checkpoint.name) > 1 else checkpoint
        for number, checkpoint in enumerate(checkpoints, 1)
    ]


def _layers_of(job: Job, checkpoint: Checkpoint) -> list[Layer]:
    def load_and_measure() -> list[Layer]:
        from speechprobe.extract.loading import shared

        return shared(checkpoint, job.device).layers

    if checkpoint.built:  # it is in memory, so the cache would spare no loading
        return load_and_measure()
    found = cached_fact(job, "Layer sizes", digest(checkpoint.identity(), ()), load_and_measure)
    return [Layer(*layer) for layer in found]


def _lowered_type(job: Job, checkpoint: Checkpoint, pooling: Pooling) -> str:
    from speechprobe.compute import batches_on, has_bfloat16

    if checkpoint.built is not None or checkpoint.family in (*UNTUNED_FAMILIES, "whisper:decoder"):
        reason = "it does not serve this family"
    elif batches_on(job.device):
        return "float16"
    elif job.device != "cpu" or not has_bfloat16():
        reason = "it needs CUDA, or a processor with bfloat16"
    elif pooling.unit != "utterance" or checkpoint.reads_text:
        reason = f"a {'text' if checkpoint.reads_text else pooling.unit} averages too little for bfloat16"
    else:
        return "bfloat16"
    job.note(f"{checkpoint.name} runs exactly, without --precision fast: {reason}.")
    return ""
