"""`score_mos`: saved MOS predictors against listeners, on other corpora."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Unpack

import pandas as pd

from speechprobe.corpus.familiar import unheard
from speechprobe.corpus.ratings import rated_part
from speechprobe.corpus.reading import CorpusLike
from speechprobe.corpus.recordings import check_audio
from speechprobe.corpus.records import Corpus
from speechprobe.corpus.splitting import tested_part
from speechprobe.engine.job import Job, PathLike
from speechprobe.extract.checkpoint import ModelLike
from speechprobe.quality.agreement import agreement
from speechprobe.quality.mos.cross_validation import systems_of
from speechprobe.quality.mos.saved import SavedPredictor
from speechprobe.quality.mos.scale import is_on_scale
from speechprobe.report.mos import MosResults
from speechprobe.workflows.dataset import grouping_of
from speechprobe.workflows.request import Options, Request


def score_mos(
    predictors: PathLike | Sequence[PathLike],
    corpora: CorpusLike | Sequence[CorpusLike],
    label: str = "mos",
    out: PathLike | None = None,
    *,
    models: ModelLike | Sequence[ModelLike] = (),
    seed: int = 0,
    **options: Unpack[Options],
) -> MosResults:
    """Measure saved predictors' agreement with listeners on rated corpora. Nothing is trained again.

    Parameters
    ----------
    predictors : path or list of paths
        Predictors' folders. A folder of predictors stands for all of them, which gives Tables 2 and 3 of Lan et al.
    corpora : a corpus, or a list of them
        Each is scored on its test split, if it has one.
    label : str
        The column of ratings.
    out : path, optional
        The folder for the tables, figures and report. Without it, nothing is written.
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
    MosResults
        With ``scores`` and ``predictions``.

    Examples
    --------
    >>> _ = speechprobe.train_mos("ratings.csv", "wav2vec2", "mos", "predictor", layer="conv3", head="ridge")
    >>> speechprobe.score_mos("predictor", "other-ratings.csv").scores[["level", "n"]]
           level   n
    0  utterance  12
    """
    request = Request("mos score", locals())
    folder = request.output_folder(out, MosResults.files().values())
    saved = SavedPredictor.all_in(predictors, models)
    given = corpora if isinstance(corpora, list | tuple) else [corpora]
    read = [tested_part(request.read(corpus, average=label)) for corpus in given]
    names = [corpus.name for corpus in read]
    scores, predictions = [], []
    with request.job() as job:
        for number, (corpus, ratings) in enumerate([rated_part(job, corpus, label) for corpus in read], 1):
            name = f"{corpus.name} ({number})" if names.count(corpus.name) > 1 else corpus.name
            for table, clips in _score_corpus(job, saved, replace(corpus, name=name), ratings):
                scores.append(table)
                predictions.append(clips)
        about, scored = (
            [one.about for one in saved.values()],
            {clips["corpus"].iloc[0]: len(clips) for clips in predictions},
        )
        record = request.record(job, label=label, predictors=about, scored=scored)
        results = MosResults(
            [record],
            pd.concat(scores, ignore_index=True),
            pd.concat(predictions, ignore_index=True),
            skipped=job.skipped,
        )
        request.publish(results, folder, job)
    return results


def _score_corpus(
    job: Job, saved: Mapping[tuple[str, bool], SavedPredictor], corpus: Corpus, ratings: pd.Series
) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    """Each predictor's scores and predictions, on the clips that all of them can rate."""
    heard = [mark for predictor in saved.values() for mark in predictor.heard]
    recordings = unheard(job, check_audio(job, corpus), heard, "mos")
    rated = {kind: predictor.rate(job, recordings) for kind, predictor in saved.items()}
    usable = recordings.keeping(job, set(corpus.ids).intersection(*rated.values())).corpus
    truth, systems = ratings[usable.ids].to_numpy(), systems_of(usable)
    units = grouping_of(usable, None, hold_out_sentences=False).units()[0]
    found = []
    for (name, finetuned), predictor in saved.items():
        predicted = pd.Series(rated[name, finetuned])[usable.ids].to_numpy()
        names = {"predictor": name, "finetuned": finetuned, "corpus": corpus.name}
        table = agreement(truth, predicted[None], units, systems).assign(**names)
        if not is_on_scale(ratings, predictor.scale):
            job.note(f"{corpus.name} is not rated on the predictor's scale, so MSE is left out.")
            table[["mse", "mse_low", "mse_high"]] = float("nan")
        clips = pd.DataFrame({"id": usable.ids, "rating": truth, "mos": predicted, "system": systems, **names})
        found.append((table, clips))
    return found
