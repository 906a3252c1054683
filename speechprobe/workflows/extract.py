"""`embed` and `load_encoder`: a model's states for the user's own analyses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

import pandas as pd

from speechprobe.corpus.reading import CorpusLike
from speechprobe.engine.job import PathLike
from speechprobe.extract.checkpoint import ModelLike, find_model
from speechprobe.extract.embeddings import Embeddings
from speechprobe.extract.extraction import Pooling
from speechprobe.extract.models import open_models
from speechprobe.extract.step import get_embeddings
from speechprobe.workflows.arguments import as_list
from speechprobe.workflows.request import Options, Request
from speechprobe.workflows.speech import open_speech

if TYPE_CHECKING:
    from speechprobe.extract.encoder import Encoder


def embed(
    corpus: CorpusLike,
    model: ModelLike,
    *,
    layers: str | Sequence[str] | None = None,
    pooling: str = "mean",
    frames: int | None = None,
    spans: PathLike | pd.DataFrame | None = None,
    precision: str = "exact",
    alignments: PathLike | None = None,
    min_confidence: float | None = None,
    export: PathLike | None = None,
    shard: str | None = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> Embeddings:
    """Each layer's vectors, pooled over each utterance, word or phone.

    Parameters
    ----------
    corpus : path, DataFrame or Corpus
        Anything that `read_corpus` takes.
    model : str, path or Encoder
        A short name, a Hugging Face id or a local checkpoint.
    layers : str or list, optional
        Names, patterns or ranges, such as "layer7", "conv*" or "layer3..layer9". By default all.
    pooling : str
        "mean", "word" or "phone", each with "+std" for the standard deviation too; or "frame" for single frames.
    frames : int, optional
        How many frames are drawn from each utterance. By default about 10,000 in all.
    spans : path or DataFrame, optional
        Your own rows and their labels: the columns ``id``, ``start`` and ``end`` (or ``time``), and any others.
    precision : {"exact", "fast"}
        "fast" allows an error of 1e-2 in the vectors.
    alignments : path or "builtin", optional
        A folder of TextGrids. By default the corpus's own, or else the built-in aligner.
    min_confidence : float, optional
        The built-in aligner's results that score lower are dropped.
    export : path, optional
        An .npz file to write, with ``ids`` and an array for each layer.
    shard : str, optional
        "I/N" only fills the cache, for part I of N of the corpus.
    seed : int
        Draws the sample that ``limit`` asks for.
    **options
        ``limit``, ``speakers``, ``language``, ``allow_commands`` and ``sample_rate``, as in `read_corpus`; and ``cache``,
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

    Returns
    -------
    Embeddings
        A (rows, width) array for each layer name, with ``ids``, ``layers``, ``spans`` and ``skipped``.

    Examples
    --------
    >>> vectors = speechprobe.embed("ratings.csv", "wav2vec2", layers="layer7", limit=10)
    >>> vectors["layer7"].shape
    (10, 768)
    """
    request = Request("extract", locals())
    read, how = request.read(corpus), Pooling.named(pooling)
    file = request.output_file(export)
    with request.job() as job:
        speech, how = open_speech(request, job, read, how)
        (opened,) = open_models(job, [model], as_list(layers), how, precision)
        embeddings = get_embeddings(speech, opened, how)
        if file:
            with file.publishing() as target:
                embeddings.export(target)
    return replace(embeddings, run=request.record(job, models=[opened.provenance()]))


def load_encoder(model: ModelLike, *, device: str | None = None, tuned: bool = True) -> "Encoder":
    """Load a model, to read its states frame by frame.

    Parameters
    ----------
    model : str, path or Encoder
        A short name, a Hugging Face id or a local checkpoint.
    device : str, optional
        Such as "cpu" or "cuda". By default the best that is present.
    tuned : bool
        Use the faster kernels. Without them, the encoder's ``model`` can be fine-tuned.

    Returns
    -------
    Encoder
        Its ``frames`` gives a (frames, width) tensor for each layer.

    Examples
    --------
    >>> import numpy as np
    >>> encoder = speechprobe.load_encoder("wav2vec2")
    >>> one_second = np.sin(np.arange(16000) / 20).astype("float32")
    >>> encoder.frames(one_second, ["layer7"])["layer7"].shape
    torch.Size([49, 768])
    """
    from speechprobe.compute import choose_device
    from speechprobe.extract.encoder import weights_digest
    from speechprobe.extract.loading import load

    checkpoint = find_model(model)
    encoder = load(checkpoint, choose_device(device), tuned)
    if checkpoint.built is None:
        encoder.origin = checkpoint, weights_digest(encoder)
    return encoder
