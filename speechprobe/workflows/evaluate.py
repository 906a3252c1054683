"""`evaluate`: from systems' outputs to tables, figures and a report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import pandas as pd

from speechprobe.corpus.audio_cache import AudioCache
from speechprobe.corpus.ratings import read_ratings
from speechprobe.corpus.reading import CorpusLike
from speechprobe.corpus.recordings import Recordings, check_audio
from speechprobe.corpus.records import Corpus
from speechprobe.corpus.systems import read_systems, voices_to_match
from speechprobe.engine.job import Job, PathLike
from speechprobe.errors import InputError, printable
from speechprobe.extract.checkpoint import ModelLike
from speechprobe.extract.extraction import Pooling
from speechprobe.extract.models import Model, open_models
from speechprobe.extract.step import get_vectors
from speechprobe.quality.metrics.panel import open_panel
from speechprobe.quality.metrics.step import PanelRunner, audible
from speechprobe.quality.systems.choices import baseline_system, resampled_units
from speechprobe.quality.systems.distance import layer_distances
from speechprobe.quality.systems.tables import SystemTables
from speechprobe.report.evaluation.results import Evaluation
from speechprobe.workflows.arguments import as_list
from speechprobe.workflows.request import ReadingOptions, Request


def evaluate(
    corpus: CorpusLike,
    metrics: str | Sequence[str] | None = None,
    out: PathLike | None = None,
    *,
    natural: PathLike | CorpusLike | None = None,
    texts: PathLike | None = None,
    prompt: PathLike | None = None,
    label: str | None = None,
    baseline: str | None = None,
    drift: str | Sequence[str] | None = None,
    models: ModelLike | Sequence[ModelLike] = (),
    asr: PathLike | None = None,
    group: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    **options: Unpack[ReadingOptions],
) -> Evaluation:
    """Score the outputs of TTS or restoration systems, and compare the systems.

    Parameters
    ----------
    corpus : path, DataFrame or Corpus
        A manifest with a ``system`` column, or a folder with a folder for each system.
    metrics : str or list, optional
        Metrics, panels, ``mos:DIR`` or columns of scores. By default the panel "default".
    out : path, optional
        The folder for the tables, figures and report. Without it, nothing is written.
    natural : str, path or Corpus, optional
        The system that is natural speech, or the natural recordings themselves.
    texts : path, optional
        A file or folder with each sentence's text.
    prompt : path, optional
        A recording of the voice that the systems should have.
    label : str, optional
        A column of listeners' ratings. They rank the systems too, and each metric is correlated with them.
    baseline : str, optional
        The system that the others are set against.
    drift : str or list, optional
        The metrics to follow through long clips, or "none".
    models : str, path, Encoder, or a list of them
        Measure the distance to natural speech in these models' layers.
    asr : str or path, optional
        The Whisper model for WER and CER.
    group : str, optional
        The column that intervals resample.
    limit : int, optional
        Sample this many sentences.
    seed : int
        For that sample and the intervals.
    **options
        ``speakers``, ``language``, ``allow_commands`` and ``sample_rate``, as in `read_corpus`; and ``cache``,
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

    Returns
    -------
    Evaluation
        With the tables of docs/evaluation.md.

    Examples
    --------
    >>> evaluation = speechprobe.evaluate("outputs", "lufs")
    >>> evaluation.systems[["system", "clips", "failures"]]
      system  clips  failures
    0   loud      4         0
    1  quiet      4         0
    """
    request = Request("evaluate", locals(), ReadingOptions)
    folder = request.output_folder(out, Evaluation.files().values())
    outputs = request.read(corpus, average=label, by_system=True)
    systems = read_systems(outputs, natural, texts, prompt).sample(limit, seed)
    clips = systems.table()
    clips["unit"], resampled = resampled_units(systems, clips, group)
    baseline = baseline_system(baseline, list(clips["system"].unique()), systems.natural)
    # Listeners' ratings come first, and are ranked like any metric.
    names = [f"column:{label}"] if label else []
    names += as_list(metrics, outputs) or ["default"]
    if label:
        read_ratings(systems.corpus, label)  # a mistake in them is reported as such
    if models and not systems.natural:
        raise InputError("--model measures the distance to natural speech, and there is none. Give it with --natural.")
    cache = AudioCache()
    voices = {
        name: cache.hold(audio) for name, audio in voices_to_match(systems.corpus, systems.natural, prompt).items()
    }
    with request.job() as job:
        for note in systems.notes:
            job.note(note)
        panel = open_panel(
            job, systems.corpus, names, has_voices=bool(voices), has_natural=bool(systems.natural), asr=asr
        )
        rating_column = next(iter(panel.columns)) if label else None
        followed = panel.followed(as_list(drift))
        encoders = open_models(job, models, (), Pooling()) if models else []
        for name in clips.index.difference(systems.corpus.ids, sort=False):
            job.skip(name, "audio", "missing: the system has no output for this sentence")
        recordings = audible(job, check_audio(job, cache.holding(systems.corpus)))
        clips["seconds"] = pd.Series({name: recordings.seconds(name) for name in recordings.corpus.ids})
        clips["failure"] = job.skipped.drop_duplicates("id").set_index("id")["reason"]
        runner = PanelRunner(job, panel, recordings, voices, followed, systems.natural)
        found = runner.measure()
        of_sets = {
            scorer.metric.name: runner.score_sets(scorer, str(systems.natural)) for scorer in panel.of_kind("set")
        }
        clips = clips.join(found.values[[name for name in (*panel.columns, "transcript") if name in found.values]])
        clips = clips.join(_places(systems.corpus))
        tables = SystemTables(clips, list(panel.columns.values()), found.weights, systems.natural, seed, of_sets)
        if tables.systems[list(panel.columns)].isna().all(axis=None):
            raise job.nothing_left()
        chunks = pd.concat(found.chunks, ignore_index=True) if found.chunks else pd.DataFrame(columns=["id", "metric"])
        distances = _distances(job, encoders, recordings, clips, str(systems.natural), seed)
        record = request.record(
            job,
            corpus=systems.corpus.name,
            natural=systems.natural,
            clips=len(clips),
            systems=tables.names,
            sentences=clips["sentence"].nunique(),
            baseline=baseline,
            unpaired=list(systems.odd),
            resampled=resampled,
            seed=seed,
            label=rating_column,
            columns={name: column.better for name, column in panel.columns.items()},
            metrics=panel.provenance(),
            sibilance_rate=found.sibilance_rate,
            models=[model.provenance() for model in encoders],
        )
        results = Evaluation(
            [record],
            utterances=clips.drop(columns="unit").reset_index(),
            systems=tables.systems,
            comparisons=tables.comparisons,
            winners=tables.winners,
            lengths=tables.lengths(),
            chunks=chunks.assign(system=chunks["id"].map(clips["system"])),
            drift=tables.drift(chunks),
            listeners=tables.listeners(rating_column) if rating_column else pd.DataFrame(),
            distances=distances,
            skipped=job.skipped,
        )
        request.publish(results, folder, job)
    return results


def _places(corpus: Corpus) -> pd.DataFrame:
    """Where each clip's audio is, so that the page can play it."""
    rows = {u.id: (str(u.audio.source), u.audio.start, u.audio.end) for u in corpus if isinstance(u.audio.source, Path)}
    table = pd.DataFrame(rows.values(), list(rows), ["audio_path", "audio_start", "audio_end"])
    return table.astype({"audio_end": float}).assign(audio_path=table["audio_path"].map(printable))


def _distances(
    job: Job, models: Sequence[Model], recordings: Recordings, clips: pd.DataFrame, natural: str, seed: int
) -> pd.DataFrame:
    rows = []
    for model in models:
        vectors = get_vectors(job, model, recordings)
        distances = layer_distances(vectors, clips.loc[vectors.ids], natural, seed)
        if not distances:
            job.note("The distance to natural speech needs at least two recordings of it and of a system.")
        rows += [(model.name, *distance) for distance in distances]
    return pd.DataFrame(rows, columns=["model", "layer", "system", "energy", "frechet", "n"])
