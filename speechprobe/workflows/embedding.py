"""`embed` and `load_encoder`: a model's states for the user's own analyses."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from speechprobe.corpus.reading import CorpusLike, read_corpus
from speechprobe.corpus.records import Corpus
from speechprobe.extract.checkpoint import find_model
from speechprobe.workflows.extraction import Pooling
from speechprobe.workflows.job import Job, PathLike, Resources, as_list, check_destination, shard_of
from speechprobe.workflows.outcomes import Embeddings
from speechprobe.workflows.recordings import Recordings
from speechprobe.workflows.target_plan import TargetPlan
from speechprobe.workflows.target_values import TargetSettings, TargetSource
from speechprobe.workflows.vectors import Model, ModelLike, check_transcripts, get_vectors, open_models

if TYPE_CHECKING:
    from speechprobe.extract.encoder import Encoder


def embed(
    corpus: CorpusLike,
    model: ModelLike,
    *,
    layers: str | Sequence[str] | None = None,
    pooling: str = "mean",
    precision: str = "exact",
    alignments: PathLike | None = None,
    min_confidence: float | None = None,
    export: PathLike | None = None,
    shard: str | None = None,
    **resources: Unpack[Resources],
) -> Embeddings:
    """Each layer's vectors, pooled over each utterance, word or phone. ``export`` names an .npz file to write."""
    read, how = read_corpus(corpus), Pooling.named(pooling)
    check_destination(export, read, shard)
    with Job(**resources) as job:
        (opened,) = open_models(job, [model], as_list(layers), how, precision)
        result = embed_with(job, read, opened, how, TargetSettings(alignments, None, min_confidence), shard)
        if export is not None:
            result.export(Path(export))
    return result


def embed_with(
    job: Job, corpus: Corpus, model: Model, pooling: Pooling, settings: TargetSettings, shard: str | None = None
) -> Embeddings:
    check_transcripts([model], corpus)
    source = TargetSource(job, corpus, TargetPlan(), settings, pooling.unit)
    source.corpus = shard_of(source.corpus, shard)
    recordings = Recordings(source.corpus, {}, {}) if model.checkpoint.reads_text else source.recordings
    vectors = get_vectors(job, model, recordings, pooling, source.spans)
    spans = None if source.spans is None else source.spans[source.spans["id"].isin(vectors.ids)].reset_index(drop=True)
    return Embeddings(
        model.name, vectors.ids if spans is None else spans["id"].tolist(), model.wanted, vectors, job.skipped, spans
    )


def load_encoder(model: ModelLike, *, device: str | None = None, tuned: bool = True) -> "Encoder":
    """An encoder whose ``frames`` gives frame-level states. Without ``tuned``, its ``model`` can be fine-tuned."""
    from speechprobe.compute import choose_device
    from speechprobe.extract.loading import load

    return load(find_model(model), choose_device(device), tuned)
