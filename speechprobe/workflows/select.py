"""`select_layer` and `predict`: choose the layer for the user's own label, and apply it to new audio."""

from collections.abc import Sequence
from typing import Unpack

import pandas as pd

from speechprobe.corpus.alignment.step import AlignedCorpus
from speechprobe.corpus.labels import label_kind
from speechprobe.corpus.reading import CorpusLike
from speechprobe.corpus.speakers import with_known_groups
from speechprobe.corpus.splitting import assign_splits
from speechprobe.engine.job import PathLike
from speechprobe.errors import InputError
from speechprobe.extract.checkpoint import ModelLike, same_model
from speechprobe.extract.extraction import Pooling
from speechprobe.extract.layers import mixable
from speechprobe.extract.models import open_models
from speechprobe.extract.step import get_embeddings
from speechprobe.features.registry import SPAN_FAMILIES, TARGETS
from speechprobe.probing.predictor import FILES, Predictor
from speechprobe.probing.probes import ProbeSettings
from speechprobe.probing.selection import Selection
from speechprobe.report.probing.results import PREDICTIONS, Results
from speechprobe.report.publishing import write_report
from speechprobe.storage.output import OutputFolder
from speechprobe.workflows.arguments import as_list
from speechprobe.workflows.dataset import Dataset, check_split
from speechprobe.workflows.request import Options, Request
from speechprobe.workflows.targets import Targets


def select_layer(
    corpus: CorpusLike,
    model: ModelLike,
    label: str,
    out: PathLike | None = None,
    *,
    test: CorpusLike | None = None,
    test_limit: int | None = None,
    holdout: int | None = None,
    group: str | None = None,
    folds: int | str | None = None,
    by: str | Sequence[str] | None = None,
    probe: str = "mlp",
    protocol: str = "default",
    seed: int = 0,
    seeds: int = 1,
    layers: str | Sequence[str] | None = None,
    pooling: str | None = None,
    precision: str = "exact",
    alignments: PathLike | None = None,
    min_confidence: float | None = None,
    **options: Unpack[Options],
) -> Results:
    """Rank a model's layers for one label, and save a predictor of it.

    The best layer and a learned weighted sum of layers compete on validation data, and the winner is saved.

    Parameters
    ----------
    corpus : path, DataFrame or Corpus
        Anything that `read_corpus` takes.
    model : str, path or Encoder
        A short name, a Hugging Face id or a local checkpoint.
    label : str
        A column or a built-in target. A phone or word target implies that pooling.
    out : path, optional
        The folder for the predictor and the report. Without it, nothing is written.
    test : path, DataFrame or Corpus, optional
        Test on this corpus.
    test_limit : int, optional
        Sample this many utterances of the test corpus.
    holdout : int, optional
        Test on this many utterances of the same speakers.
    group : str, optional
        The column whose values must not cross splits. By default the speaker. Where there is none, "one-speaker",
        "file" (each recording is another speaker's) or "none" (the clips are independent).
    folds : int or "loso", optional
        The number of folds, or "loso" to leave one speaker out. By default the corpus's size decides.
    by : str or list, optional
        Columns such as sex or first language. Scores are also given for each of their subgroups.
    probe : {"mlp", "ridge", "deep"}
        The kind of probe.
    protocol : {"default", "paper"}
        "paper" follows the probing paper's training.
    seeds : int
        How many times each probe is trained.
    seed : int
        For samples, splits and probes.
    layers : str or list, optional
        Names, patterns or ranges, such as "layer7", "conv*" or "layer3..layer9". By default all.
    pooling : str
        "mean", "word" or "phone", each with "+std" for the standard deviation too.
    precision : {"exact", "fast"}
        "fast" allows an error of 1e-2 in the vectors.
    alignments : path or "builtin", optional
        A folder of TextGrids. By default the corpus's own, or else the built-in aligner.
    min_confidence : float, optional
        The built-in aligner's results that score lower are dropped.
    **options
        ``limit``, ``speakers``, ``language``, ``allow_commands`` and ``sample_rate``, as in `read_corpus`; and ``cache``,
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

    Returns
    -------
    Results
        The ranking is its ``layers``.

    Examples
    --------
    >>> results = speechprobe.select_layer("ratings.csv", "wav2vec2", "register", layers="conv2,conv3")
    >>> results.layers["layer"].tolist()[:4]
    ['conv2', 'conv3', 'best', 'weighted']
    """
    request = Request("select", locals())
    settings = ProbeSettings(probe, protocol, seed, seeds, folds)
    folder = request.output_folder(out, ["layers.csv", PREDICTIONS, *FILES])
    read = request.read(corpus)
    built_in = None if read.find_column(label_kind(label)[0]) else TARGETS.get(label)
    implied = built_in.family if built_in and built_in.family in SPAN_FAMILIES else "mean"
    how = Pooling.named(pooling or implied)
    with request.job() as job:
        divided = assign_splits(job, read, request.read_test(), holdout, seed, folds is not None)
        divided = with_known_groups(job, divided, group)
        speech = AlignedCorpus(job, divided, alignments, min_confidence, how.unit)
        targets = Targets(speech, [label if built_in else f"column:{label}"])
        if any(column.nunique() < 2 for column in targets.columns.values()):
            raise InputError(f"The label {label} is constant or empty, so there is nothing to predict.")
        check_split(divided, group, settings, as_list(by, divided), targets.columns)
        dataset = Dataset(speech, [model], how, as_list(layers), precision)
        (opened,) = dataset.models
        study, inputs = dataset.study(targets, dataset.extract_all(), settings, group, as_list(by, divided))
        selection = Selection(job, study, inputs, opened.name, mixable(opened.wanted))
        record = request.record(job, **dataset.describe(study, targets, group))
        results = Results([record], skipped=job.skipped, **selection.tables())
        if folder:
            about = {"model": opened.provenance(), "pooling": how.name, "precision": precision, "probe": probe}
            predictor = selection.predictor(about | {"min_confidence": min_confidence})
            with folder.publishing() as target:
                predictor.save(target)
                write_report(results, target, job.workers)
    return results


def predict(
    predictor: PathLike,
    corpus: CorpusLike,
    out: PathLike | None = None,
    *,
    model: ModelLike | None = None,
    alignments: PathLike | None = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Apply what `select_layer` saved. The encoder runs no further than the predictor's layers.

    Parameters
    ----------
    predictor : path
        The folder that `select_layer` wrote.
    corpus : path, DataFrame or Corpus
        Anything that `read_corpus` takes.
    out : path, optional
        A CSV file to write.
    model : str, path or Encoder, optional
        Where the same weights are now, if they have moved or were built in memory.
    alignments : path or "builtin", optional
        A folder of TextGrids. By default the corpus's own, or else the built-in aligner.
    seed : int
        Draws the sample that ``limit`` asks for.
    **options
        ``limit``, ``speakers``, ``language``, ``allow_commands`` and ``sample_rate``, as in `read_corpus`; and ``cache``,
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

    Returns
    -------
    DataFrame
        ``id`` and the label, for each utterance or span. ``attrs["skipped"]`` lists what was left out.

    Examples
    --------
    >>> _ = speechprobe.select_layer("ratings.csv", "wav2vec2", "register", "chosen", layers="conv2")
    >>> speechprobe.predict("chosen", "new-audio").columns.tolist()
    ['id', 'register']
    """
    request = Request("predict", locals())
    saved = Predictor.load(OutputFolder(predictor).path)
    read, pooling = request.read(corpus), Pooling.named(saved.about["pooling"])
    file = request.output_file(out)
    with request.job() as job:
        (opened,) = open_models(job, [same_model(saved.about["model"], model)], (), pooling, saved.about["precision"])
        speech = AlignedCorpus(job, read, alignments, saved.about.get("min_confidence"), pooling.unit)
        vectors = get_embeddings(speech, opened.only(saved.layers), pooling)
        rows = pd.DataFrame({"id": vectors.ids}) if vectors.spans is None else vectors.spans[["id", "start", "end"]]
        table = rows.assign(**{saved.label: saved.predict(vectors)})
    return request.finish_table(table, job, file)
