"""`run`: from a corpus and models to loss tables, figures and a report."""

from collections.abc import Sequence
from typing import Unpack

import pandas as pd

from speechprobe.corpus.reading import CorpusLike
from speechprobe.engine.job import PathLike
from speechprobe.errors import check_known
from speechprobe.extract.checkpoint import ModelLike
from speechprobe.extract.extraction import Pooling
from speechprobe.features.settings import Thresholds
from speechprobe.probing.probes import ProbeSettings
from speechprobe.probing.study import CONTROLS
from speechprobe.report.probing.results import PREDICTIONS, Results
from speechprobe.storage.sheets import write_csv
from speechprobe.workflows.arguments import as_list
from speechprobe.workflows.dataset import Dataset, check_split
from speechprobe.workflows.request import Request, TargetOptions
from speechprobe.workflows.speech import divided, open_speech
from speechprobe.workflows.targets import Targets


def run(
    corpus: CorpusLike,
    models: ModelLike | Sequence[ModelLike],
    out: PathLike | None = None,
    *,
    targets: str | Sequence[str] | None = None,
    test: CorpusLike | None = None,
    test_limit: int | None = None,
    holdout: int | None = None,
    group: str | None = None,
    folds: int | str | None = None,
    by: str | Sequence[str] | None = None,
    probe: str = "mlp",
    protocol: str = "default",
    controls: str | Sequence[str] | None = None,
    seed: int = 0,
    seeds: int = 1,
    layers: str | Sequence[str] | None = None,
    pooling: str = "mean",
    frames: int | None = None,
    spans: PathLike | pd.DataFrame | None = None,
    offsets: str | Sequence[float] | None = None,
    precision: str = "exact",
    alignments: PathLike | None = None,
    lexicon: PathLike | None = None,
    min_confidence: float | None = None,
    thresholds: Thresholds = Thresholds(),
    shard: str | None = None,
    **options: Unpack[TargetOptions],
) -> Results:
    """Probe every layer of the models for the targets.

    Parameters
    ----------
    corpus : path, DataFrame or Corpus
        Anything that `read_corpus` takes.
    models : str, path, Encoder, or a list of them
        Short names, Hugging Face ids or local checkpoints.
    out : path, optional
        The folder for the tables, figures and report. Without it, nothing is written.
    targets : str or list, optional
        Targets, families, metrics, ``tier:NAME`` or the corpus's own columns. By default all 48 built-in targets.
    test : path, DataFrame or Corpus, optional
        Test on this corpus.
    test_limit : int, optional
        Sample this many utterances of the test corpus.
    holdout : int, optional
        Test on this many utterances of the same speakers.
    group : str, optional
        The column whose values must not cross splits. By default the speaker. Where there is none, "one-speaker",
        "file" (each recording is another speaker's) or "none" (the clips are independent). "phone" tests on unseen phones.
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
    controls : str or list, optional
        Any of "untrained", "shuffled" and "mdl", beside the standard baselines.
    seed : int
        For samples, splits and probes.
    layers : str or list, optional
        Names, patterns or ranges, such as "layer7", "conv*" or "layer3..layer9". By default all.
    pooling : str
        "mean", "word" or "phone", each with "+std" for the standard deviation too; or "frame" for single frames.
    frames : int, optional
        How many frames are drawn from each utterance. By default about 10,000 in all.
    spans : path or DataFrame, optional
        Your own rows and their labels: the columns ``id``, ``start`` and ``end`` (or ``time``), and any others.
    offsets : str or (int, int), optional
        Such as "-200:300". Also read each phone from the frames at these milliseconds from its onset.
    precision : {"exact", "fast"}
        "fast" allows an error of 1e-2 in the vectors.
    alignments : path or "builtin", optional
        A folder of TextGrids. By default the corpus's own, or else the built-in aligner.
    min_confidence : float, optional
        The built-in aligner's results that score lower are dropped.
    lexicon : path, optional
        A file of word-complexity ratings.
    thresholds : Thresholds
        The pitch range and the silence lengths. Its fields can also be given as keywords.
    shard : str, optional
        "I/N" only fills the cache, for part I of N of the corpus.
    **options
        ``limit``, ``speakers``, ``language``, ``allow_commands`` and ``sample_rate``, as in `read_corpus`; and ``cache``,
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

    Returns
    -------
    Results
        With ``table``, ``best_layers``, ``comparisons`` and ``predictions``. A shard gives empty results.

    Examples
    --------
    >>> results = speechprobe.run("ratings.csv", "wav2vec2", targets="mean_pitch,mos", layers="conv2..conv4")
    >>> results.best_layers[["target", "metric"]]
           target metric
    0  mean_pitch     r2
    1         mos     r2
    """
    request = Request("run", locals(), TargetOptions)
    settings, how, controls = (
        ProbeSettings(probe, protocol, seed, seeds, folds),
        Pooling.named(pooling),
        as_list(controls),
    )
    check_known("control", controls, CONTROLS)
    files = ["results.csv", "best_layers.csv", "targets.csv", PREDICTIONS]
    folder = request.output_folder(out, files)
    with request.job() as job:
        read = divided(request, job, request.read(corpus))
        names, subgroups = as_list(targets, read), as_list(by, read)
        speech, how = open_speech(request, job, read, how, names)
        wanted = Targets(speech, names, request.thresholds(), lexicon)
        check_split(read, group, settings, subgroups, wanted.columns)
        dataset = Dataset(speech, models, how, as_list(layers), precision)
        extracted = dataset.extract_all(seed, "untrained" in controls)
        if shard:
            dataset.extract_spectra()
            wanted.table()
            return Results([], skipped=job.skipped)
        study, inputs = dataset.study(wanted, extracted, settings, group, subgroups)
        tables = study.run(job, inputs, controls)
        if offsets is not None:
            tables["offsets"] = dataset.offset_scores(study, extracted)
        record = request.record(job, **dataset.describe(study, wanted, group), controls=controls)
        results = Results([record], skipped=job.skipped, **tables)
        values = study.rows.join(study.labels.to_frame().drop(columns=study.rows.columns, errors="ignore"))
        request.publish(results, folder, job, lambda target: write_csv(values, target / "targets.csv"))
    return results
