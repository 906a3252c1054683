"""`compute_features`: the targets alone."""

from typing import Unpack

import pandas as pd

from speechprobe.corpus.reading import CorpusLike
from speechprobe.corpus.spans import SpannedCorpus
from speechprobe.engine.job import PathLike
from speechprobe.features.settings import Thresholds
from speechprobe.workflows.arguments import as_list, shard_of
from speechprobe.workflows.request import Request, TargetOptions
from speechprobe.workflows.targets import Targets


def compute_features(
    corpus: CorpusLike,
    targets: str | list[str] | None = None,
    *,
    out: PathLike | None = None,
    alignments: PathLike | None = None,
    lexicon: PathLike | None = None,
    min_confidence: float | None = None,
    thresholds: Thresholds = Thresholds(),
    shard: str | None = None,
    seed: int = 0,
    **options: Unpack[TargetOptions],
) -> pd.DataFrame:
    """Compute targets without probing any model.

    Parameters
    ----------
    corpus : path, DataFrame or Corpus
        Anything that `read_corpus` takes.
    targets : str or list, optional
        Targets, families, metrics or the corpus's own columns. By default all 48 built-in targets.
    out : path, optional
        A CSV file to write.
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
    seed : int
        Draws the sample that ``limit`` asks for.
    **options
        ``limit``, ``speakers``, ``language``, ``allow_commands`` and ``sample_rate``, as in `read_corpus`; and ``cache``,
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

    Returns
    -------
    DataFrame
        ``id`` and a column for each target, with undefined values missing. ``attrs["skipped"]`` lists what was left out.

    Examples
    --------
    >>> table = speechprobe.compute_features("ratings.csv", "mean_pitch,total_duration", pitch_floor=60, limit=5)
    >>> table.shape, table.columns.tolist()
    ((5, 3), ['id', 'mean_pitch', 'total_duration'])
    """
    request = Request("features", locals(), TargetOptions)
    read = request.read(corpus)
    file = request.output_file(out)
    with request.job() as job:
        speech = SpannedCorpus(job, read, alignments, min_confidence, part=shard_of(read, shard))
        table = Targets(speech, as_list(targets, read), request.thresholds(), lexicon).table()
        if table.isna().all(axis=None) and len(job.skipped):
            raise job.nothing_left()
    return request.finish_table(table.reset_index(), job, file)
