"""`compare`: how alike the layers of one or two models are."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from speechprobe.corpus.reading import CorpusLike
from speechprobe.engine.job import PathLike
from speechprobe.errors import InputError
from speechprobe.extract.checkpoint import ModelLike
from speechprobe.extract.extraction import Pooling
from speechprobe.probing.similarity import FEWEST_ROWS, PreparedLayer, all_pairs, most_axes
from speechprobe.report.probing.results import Results
from speechprobe.storage.digest import digest
from speechprobe.workflows.arguments import as_list
from speechprobe.workflows.dataset import Dataset
from speechprobe.workflows.layer_statistics import layer_statistics
from speechprobe.workflows.request import Options, Request
from speechprobe.workflows.speech import open_speech

MOST_ROWS = 10_000


def compare(
    corpus: CorpusLike,
    models: ModelLike | Sequence[ModelLike],
    out: PathLike | None = None,
    *,
    layers: str | Sequence[str] | None = None,
    pooling: str = "mean",
    precision: str = "exact",
    alignments: PathLike | None = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> Results:
    """Linear CKA and PWCCA between all layers, within each model and between models.

    Also each layer's effective rank and intrinsic dimension, and its PWCCA with mel bands, phones and words.

    Parameters
    ----------
    corpus : path, DataFrame or Corpus
        Anything that `read_corpus` takes.
    models : str, path, Encoder, or a list of them
        Short names, Hugging Face ids or local checkpoints.
    out : path, optional
        The folder for the tables, figures and report. Without it, nothing is written.
    layers : str or list, optional
        Names, patterns or ranges, such as "layer7", "conv*" or "layer3..layer9". By default all.
    pooling : str
        "mean", "word" or "phone", each with "+std" for the standard deviation too; or "frame" for single frames.
    precision : {"exact", "fast"}
        "fast" allows an error of 1e-2 in the vectors.
    alignments : path or "builtin", optional
        A folder of TextGrids. By default the corpus's own, or else the built-in aligner.
    seed : int
        Draws the sample, if there are over 10,000 rows or ``limit`` asks for one.
    **options
        ``limit``, ``speakers``, ``language``, ``allow_commands`` and ``sample_rate``, as in `read_corpus`; and ``cache``,
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

    Returns
    -------
    Results
        The tables are its ``similarity`` and ``layer_statistics``.

    Examples
    --------
    >>> table = speechprobe.compare("ratings.csv", "wav2vec2", layers="layer1,layer2").similarity
    >>> table[["layer_a", "layer_b"]].to_numpy().tolist()
    [['layer1', 'layer1'], ['layer1', 'layer2'], ['layer2', 'layer1'], ['layer2', 'layer2']]
    """
    request = Request("compare", locals())
    folder, read, how = (
        request.output_folder(out, ["similarity.csv", "layer_statistics.csv"]),
        request.read(corpus),
        Pooling.named(pooling),
    )
    with request.job() as job:
        sample = read.sample(MOST_ROWS, seed) if len(read) > MOST_ROWS else read
        speech, how = open_speech(request, job, sample, how)
        dataset = Dataset(speech, models, how, as_list(layers), precision)
        vectors = {model.name: dataset.extract(model) for model in dataset.models}
        ids = dataset.recordings.corpus.ids
        if len(dataset.rows) < FEWEST_ROWS:
            raise InputError(f"Similarity needs at least {FEWEST_ROWS} usable utterances.")
        rows = np.random.default_rng(seed).permutation(len(dataset.rows))[:MOST_ROWS]
        if most_axes(len(rows)) < max(layer.width for model in dataset.models for layer in model.wanted):
            job.note(f"With {len(rows)} rows, PWCCA compares each layer's {most_axes(len(rows))} strongest axes.")
        prepared = {
            model: {layer: PreparedLayer(states[rows]) for layer, states in by_layer.of(ids).items()}
            for model, by_layer in vectors.items()
        }
        table = all_pairs(prepared).assign(corpus=read.name)
        settings = {"pooling": pooling, "precision": precision, "seed": seed, "estimators": "debiased"}
        statistics, counts = layer_statistics(speech, dataset.recordings, dataset.models, vectors)
        facts = {"rows": len(rows), "measured_on": counts, "settings": settings, "conditions": digest(settings, ids)}
        aligner = speech.provenance() if speech.rows_need_alignments or counts.keys() - {"mel"} else {}
        record = request.record(job, **dataset.provenance(), **facts, **aligner)
        statistics = statistics.assign(corpus=read.name)
        results = Results([record], similarity=table, layer_statistics=statistics, skipped=job.skipped)
        request.publish(results, folder, job)
    return results
