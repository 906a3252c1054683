"""`units` and `tokenize`: which layer gives the best discrete units, and those units for new speech."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from speechprobe.corpus.annotations import covering
from speechprobe.corpus.reading import CorpusLike
from speechprobe.corpus.recordings import Recordings, check_audio
from speechprobe.corpus.spans import SpannedCorpus
from speechprobe.corpus.speakers import groups_of
from speechprobe.engine.job import PathLike
from speechprobe.errors import InputError, check_known, listed
from speechprobe.extract.checkpoint import MFCC, ModelLike, same_model
from speechprobe.extract.extraction import Pooling
from speechprobe.extract.layers import FINEST_HOP
from speechprobe.extract.models import Model, open_models
from speechprobe.extract.step import Vectors, get_vectors
from speechprobe.extract.tokenising import Tokenising
from speechprobe.features.spans import bare_phone
from speechprobe.probing.abx import ITEMS, AbxTask, abx_items
from speechprobe.probing.unit_study import MFCC_MODEL, UnitStudy
from speechprobe.probing.units import LABEL_STEP, Tokens, UnitScorer
from speechprobe.report.sheet import file_names
from speechprobe.report.units import UnitResults
from speechprobe.storage.digest import digest
from speechprobe.workflows.arguments import as_list
from speechprobe.workflows.dataset import extent
from speechprobe.workflows.halves import halves, of_all
from speechprobe.workflows.request import Options, Request
from speechprobe.workflows.speech import divided, open_speech

_FITTED_FRAMES, _FRAMES_A_CLUSTER = 50_000, 100  # k-means gets the larger of these, if the speech has so many
_PAUSE = ""


def units(
    corpus: CorpusLike,
    models: ModelLike | Sequence[ModelLike],
    out: PathLike | None = None,
    *,
    clusters: int = 100,
    abx: str = "triphone",
    layers: str | Sequence[str] | None = None,
    test: CorpusLike | None = None,
    test_limit: int | None = None,
    group: str | None = None,
    alignments: PathLike | None = None,
    min_confidence: float | None = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> UnitResults:
    """Cluster each layer's frames, score the units against phones, and name the layer to tokenise.

    k-means is fitted to half of the speakers, and its units are scored on the other half.

    Parameters
    ----------
    corpus : path, DataFrame or Corpus
        Anything that `read_corpus` takes.
    models : str, path, Encoder, or a list of them
        Short names, Hugging Face ids or local checkpoints.
    out : path, optional
        The folder for the tables, figures and report. Without it, nothing is written.
    clusters : int
        The number of units.
    abx : {"triphone", "phone", "any"}
        ABX items: triphones, single phones in the same context, or single phones in any context.
    layers : str or list, optional
        Names, patterns or ranges, such as "layer7", "conv*" or "layer3..layer9". By default all.
    test : path, DataFrame or Corpus, optional
        Fit to all of ``corpus``, and score on this one.
    test_limit : int, optional
        Sample this many utterances of the test corpus.
    group : str, optional
        The column whose values must not cross the split. By default the speaker.
    alignments : path or "builtin", optional
        A folder of TextGrids. By default the corpus's own, or else the built-in aligner.
    min_confidence : float, optional
        The built-in aligner's results that score lower are dropped.
    seed : int
        For the split, the frames, k-means and the ABX items.
    **options
        ``limit``, ``speakers``, ``language``, ``allow_commands`` and ``sample_rate``, as in `read_corpus`; and ``cache``,
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

    Returns
    -------
    UnitResults
        With the ``table`` of units.csv, and ``centroids[model][layer]``.

    Examples
    --------
    >>> found = speechprobe.units("ratings.csv", "wav2vec2", clusters=8, layers="conv7", alignments="grids")
    >>> found.table["layer"].tolist(), found.centroids["wav2vec2"]["conv7"].shape
    (['conv7', 'mfcc', 'shuffled'], (8, 512))
    """
    request = Request("units", locals())
    check_known("kind of ABX item", [abx], ITEMS)
    if clusters < 2:
        raise InputError(f"--clusters must be at least 2, not {clusters}.")
    folder = request.output_folder(out, ["units.csv"])
    with request.job() as job:
        speech, pooling = open_speech(request, job, divided(request, job, request.read(corpus)), Pooling("frame"))
        speech.require_alignments("Scoring units against phones")
        opened = list(map(_coarse_layers, open_models(job, models, as_list(layers), pooling)))
        (mfcc,) = open_models(job, MFCC, ["mfcc"], pooling)
        phones = speech.tier("phone")
        phones = phones.assign(label=phones["label"].map(bare_phone))
        recordings, fitted, tested, groups, split = halves(
            job, speech.recordings.keeping(job, phones["id"]), group, seed, "k-means"
        )
        each = math.ceil(max(_FITTED_FRAMES, _FRAMES_A_CLUSTER * clusters) / len(fitted.corpus))
        frames = speech.frames(each, fitted.corpus.ids)
        if len(frames) < clusters:
            raise InputError(
                f"There are {len(frames)} frames to fit {clusters} clusters to. Give fewer --clusters, or more speech."
            )
        task = _abx_task(speech, tested, phones, abx, group)
        moments = _phones_at(_moments(tested), phones)
        by_utterance = np.split(moments, np.cumsum([_moment_count(tested, name) for name in tested.corpus.ids])[:-1])
        question = digest(moments, groups, task.items.to_csv())
        study = UnitStudy(job, UnitScorer(by_utterance, groups, task, seed), question, groups, clusters, seed)
        centroids, frame_phones = {}, _phones_at(frames, phones)
        for model in [*opened, replace(mfcc, checkpoint=replace(MFCC, name=MFCC_MODEL))]:
            drawn = of_all(get_vectors(job, model, fitted, pooling, frames), fitted, job)
            fits = study.fit(drawn, drawn.digest(), frame_phones)
            centroids[model.name] = {layer: fit.centroids for layer, fit in fits.items()}
            reader = Tokenising(centroids[model.name], with_codes=True)
            heard = of_all(get_vectors(job, model, tested, reader, task.items, False), tested, job)
            study.score(model.name, fits, heard.digest(), partial(_tokens, heard))
        del centroids[MFCC_MODEL]
        files = dict(zip(centroids, (f"centroids/{name}.npz" for name in file_names(list(centroids))), strict=True))
        record = request.record(
            job,
            **extent(recordings),
            splits=[split],
            models=[model.provenance() for model in opened],
            clusters=clusters,
            fitted_frames=len(frames),
            tested_seconds=len(moments) * LABEL_STEP,
            phones=len(np.unique(moments)),
            abx={"kind": abx, "items": len(task.items)},
            centroids=files,
            **speech.provenance(),
        )
        results = UnitResults([record], study.table(), centroids=centroids, skipped=job.skipped)
        request.publish(results, folder, job)
    return results


def tokenize(
    folder: PathLike,
    corpus: CorpusLike,
    out: PathLike | None = None,
    *,
    layer: str | None = None,
    model: ModelLike | None = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Turn speech into the units that `units` found.

    Parameters
    ----------
    folder : path
        The folder that `units` wrote.
    corpus : path, DataFrame or Corpus
        Anything that `read_corpus` takes.
    out : path, optional
        A CSV file to write.
    layer : str, optional
        By default the one that `units` named.
    model : str, path or Encoder, optional
        Which of the study's models to use, or where its weights are now. By default the best.
    seed : int
        Draws the sample that ``limit`` asks for.
    **options
        ``limit``, ``speakers``, ``language``, ``allow_commands`` and ``sample_rate``, as in `read_corpus`; and ``cache``,
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

    Returns
    -------
    DataFrame
        ``id``, and ``units`` with a number for each frame, separated by spaces.

    Examples
    --------
    >>> _ = speechprobe.units("ratings.csv", "wav2vec2", "tokeniser", clusters=8, layers="conv7", alignments="grids")
    >>> len(speechprobe.tokenize("tokeniser", "new-audio")["units"][0].split())
    34
    """
    request = Request("tokenize", locals())
    saved, read, file = UnitResults.load(Path(folder)), request.read(corpus), request.output_file(out)
    chosen = saved.table[saved.table["chosen"]].sort_values("training_pnmi", ascending=False)
    by_name = {about["name"]: about for about in saved.run["models"]}
    is_named = isinstance(model, str) and model in by_name
    name = str(model) if is_named else chosen["model"].iloc[0]
    layer = layer or chosen.set_index("model").at[name, "layer"]
    check_known("layer", [layer], saved.centroids[name])
    with request.job() as job:
        (opened,) = open_models(
            job, [same_model(by_name[name], None if is_named else model)], [layer], Pooling("frame")
        )
        heard = get_vectors(job, opened, check_audio(job, read), Tokenising({layer: saved.centroids[name][layer]}))
        sequences = [" ".join(map(str, column[:, 0].tolist())) for column in heard.by_utterance(layer)]
    return request.finish_table(pd.DataFrame({"id": heard.ids, "units": sequences}), job, file)


def _coarse_layers(model: Model) -> Model:
    """Phones are labelled a hundred times a second, so finer layers are left out."""
    names = [layer.name for layer in model.wanted if layer.hop and layer.hop >= FINEST_HOP]
    if not names:
        raise InputError(
            f"{listed(layer.name for layer in model.wanted)}: over 100 frames a second is too fine for units."
        )
    return model.only(names)


def _abx_task(speech: SpannedCorpus, tested: Recordings, phones: pd.DataFrame, kind: str, group: str | None) -> AbxTask:
    corpus = tested.corpus
    speakers = groups_of(corpus, None).values or groups_of(corpus, group).values or [None] * len(corpus)
    phones = phones.assign(speaker=phones["id"].map(dict(zip(corpus.ids, speakers, strict=True)))).dropna(
        subset="speaker"
    )
    task = AbxTask(abx_items(phones, kind), speech.spanning.seed)
    if task.items.empty:
        advice = "No speaker is named." if phones.empty else "--abx any needs the least speech."
        speech.job.note(f"No ABX scores: no speaker has two different phones in the same context. {advice}")
    return task


def _moment_count(recordings: Recordings, utterance: str) -> int:
    return max(1, int(recordings.seconds(utterance) / LABEL_STEP))


def _moments(recordings: Recordings) -> pd.DataFrame:
    counts = [_moment_count(recordings, name) for name in recordings.corpus.ids]
    times = (np.concatenate(list(map(np.arange, counts))) + 0.5) * LABEL_STEP
    return pd.DataFrame({"id": pd.Index(recordings.corpus.ids).repeat(counts), "start": times, "end": times})


def _phones_at(moments: pd.DataFrame, phones: pd.DataFrame) -> np.ndarray:
    """As codes. As in fairseq, a pause is a phone like any other."""
    return pd.factorize(covering(moments, phones)["label"].fillna(_PAUSE), sort=True)[0]


def _tokens(heard: Vectors, layer: str) -> Tokens:
    return Tokens(*(heard.arrays(layer + part) for part in ("", ".times", ".ranges", ".states")))
