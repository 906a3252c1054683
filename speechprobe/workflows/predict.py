"""`predict` and `predict_mos`: saved predictors on a corpus, through the cache."""

from collections.abc import Sequence
from typing import Unpack

import pandas as pd

from speechprobe.corpus.annotations import TIER, tier_names
from speechprobe.corpus.reading import CorpusLike
from speechprobe.corpus.recordings import check_audio
from speechprobe.corpus.records import Corpus
from speechprobe.engine.job import Job, PathLike
from speechprobe.extract.checkpoint import ModelLike
from speechprobe.extract.step import get_embeddings
from speechprobe.workflows.request import Options, Request
from speechprobe.workflows.saved import SavedProbe
from speechprobe.workflows.speech import open_speech

_EVERY_FRAME = 10**9


def predict(
    predictor: PathLike,
    corpus: CorpusLike,
    out: PathLike | None = None,
    *,
    model: ModelLike | None = None,
    alignments: PathLike | None = None,
    spans: PathLike | pd.DataFrame | None = None,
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
    spans : path or DataFrame, optional
        For a predictor of your own spans: the ``id``, ``start`` and ``end`` of those to predict.
    seed : int
        Draws the sample that ``limit`` asks for.
    **options
        ``limit``, ``speakers``, ``language``, ``allow_commands`` and ``sample_rate``, as in `read_corpus`; and ``cache``,
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

    Returns
    -------
    DataFrame
        For each utterance or span: ``id``, each label, and each class's probability. An utterance that could not be
        used has missing values and a ``reason``.

    Examples
    --------
    >>> _ = speechprobe.select_layer("ratings.csv", "wav2vec2", "register", "chosen", layers="conv2")
    >>> speechprobe.predict("chosen", "new-audio").columns.tolist()
    ['id', 'register', 'register_probability_high', 'register_probability_low', 'reason']
    """
    request = Request("predict", locals())
    saved = SavedProbe(predictor, model)
    tiers = [
        label for label in saved.labels if label.startswith(TIER) and saved.pooling.unit == "span" and spans is None
    ]
    read, file = request.read(corpus, tiers=tier_names(tiers)), request.output_file(out)
    with request.job() as job:
        how = {"min_confidence": saved.about.get("min_confidence"), "frames": _EVERY_FRAME}
        speech, pooling = open_speech(request, job, read, saved.pooling, tiers, **how)
        vectors = get_embeddings(speech, saved.opened(job), pooling)
        rows = pd.DataFrame({"id": vectors.ids}) if vectors.spans is None else vectors.spans[["id", "start", "end"]]
        table = _with_every_utterance(rows.assign(**saved.predictor.predict(vectors)), read, job)
    return request.finish_table(table, job, file)


def predict_mos(
    predictor: PathLike,
    corpus: CorpusLike,
    out: PathLike | None = None,
    *,
    models: ModelLike | Sequence[ModelLike] = (),
    seed: int = 0,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Rate new speech with a predictor that `train_mos` saved.

    Parameters
    ----------
    predictor : path
        The predictor's folder.
    corpus : path, DataFrame or Corpus
        Anything that `read_corpus` takes.
    out : path, optional
        A CSV file to write.
    models : list, optional
        Where the predictor's encoders are now, if they have moved.
    seed : int
        Draws the sample that ``limit`` asks for.
    **options
        ``limit``, ``speakers``, ``language``, ``allow_commands`` and ``sample_rate``, as in `read_corpus`; and ``cache``,
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

    Returns
    -------
    DataFrame
        ``id`` and ``mos`` for each utterance. One that could not be used has a missing value and a ``reason``.

    Examples
    --------
    >>> _ = speechprobe.train_mos("ratings.csv", "wav2vec2", "mos", "predictor", layer="conv3", head="ridge")
    >>> speechprobe.predict_mos("predictor", "new-audio").columns.tolist()
    ['id', 'mos', 'reason']
    """
    from speechprobe.quality.mos.saved import SavedPredictor

    request = Request("mos predict", locals())
    read, saved = request.read(corpus), SavedPredictor(predictor, models)
    file = request.output_file(out)
    with request.job() as job:
        scores = saved.rate(job, check_audio(job, read))
        if not scores:
            raise job.nothing_left()
        table = _with_every_utterance(pd.DataFrame({"id": list(scores), "mos": list(scores.values())}), read, job)
    return request.finish_table(table, job, file, digits=7)


def _with_every_utterance(predictions: pd.DataFrame, corpus: Corpus, job: Job) -> pd.DataFrame:
    """In the corpus's order. One that could not be used has missing values, and the ``reason``."""
    table = pd.DataFrame({"id": corpus.ids}).merge(predictions, "left", "id")
    reasons = table["id"].map(job.skipped.drop_duplicates("id").set_index("id")["reason"])
    return table.assign(reason=reasons.where(~table["id"].isin(predictions["id"])).astype("str"))
