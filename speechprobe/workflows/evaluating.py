"""`evaluate`: from systems' outputs to tables, figures and a report."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np
import pandas as pd

from speechprobe.corpus.kept import Shelf
from speechprobe.corpus.labels import read_label
from speechprobe.corpus.reading import CorpusLike, read_corpus
from speechprobe.corpus.systems import Systems, read_systems, voices_to_match
from speechprobe.errors import InputError, unknown
from speechprobe.quality import distance
from speechprobe.quality.metrics.catalogue import NATURALNESS
from speechprobe.quality.standings import Standings
from speechprobe.report.evaluation import Evaluation
from speechprobe.workflows.extraction import Pooling
from speechprobe.workflows.job import Job, PathLike, Resources, as_list
from speechprobe.workflows.metric_values import Measuring, audible
from speechprobe.workflows.panel import Panel, open_panel
from speechprobe.workflows.provenance import library_versions
from speechprobe.workflows.publishing import open_output, write_tabled
from speechprobe.workflows.recordings import Recordings, check_audio
from speechprobe.workflows.vectors import Model, ModelLike, get_vectors, open_models

_FEWEST_SPEAKERS = 8
_MOST_FOR_DISTANCE = 2000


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
    **resources: Unpack[Resources],
) -> Evaluation:
    """Score systems' outputs, given as a manifest or a folder for each system, and compare the systems.

    ``metrics`` names metrics, panels, ``mos:DIR`` or columns of scores. ``label`` is a column of listeners' ratings.
    ``models`` adds each layer's distance to natural speech. ``limit`` samples that many sentences. The other keywords
    are the options in docs/evaluation.md.
    """
    folder = open_output(out, "evaluate", Evaluation.files())
    systems = read_systems(read_corpus(corpus, average=label, by_system=True), natural, texts, prompt).sample(
        limit, seed
    )
    clips = systems.table()
    clips["unit"], resampled = _units(systems, clips, group)
    baseline = _baseline(baseline, list(clips["system"].unique()), systems.natural)
    ratings = read_label(systems.corpus, f"{label}:number") if label else None
    if models and not systems.natural:
        raise InputError("--model measures the distance to natural speech, and there is none. Give it with --natural.")
    shelf = Shelf()
    voices = {
        name: shelf.hold(audio) for name, audio in voices_to_match(systems.corpus, systems.natural, prompt).items()
    }
    with Job(**resources) as job:
        for note in systems.notes:
            job.note(note)
        at_hand = ["voice"] * bool(voices) + ["set"] * bool(systems.natural)
        panel = open_panel(job, systems.corpus, as_list(metrics), at_hand, asr)
        followed = _followed(panel, as_list(drift))
        encoders = open_models(job, models, (), Pooling()) if models else []
        for name in clips.index.difference(systems.corpus.ids, sort=False):
            job.skip(name, "audio", "missing: the system has no output for this sentence")
        recordings = audible(job, check_audio(job, shelf.holding(systems.corpus)))
        failures = job.skipped.drop_duplicates("id").set_index("id")["reason"]
        clips = clips.assign(
            seconds=pd.Series(recordings.corpus.ids, recordings.corpus.ids).map(recordings.seconds), failure=failures
        )
        measuring = Measuring(job, panel, recordings, voices, followed, systems.natural)
        found = measuring.measure()
        of_sets = {
            scorer.metric.name: measuring.score_sets(scorer, str(systems.natural)) for scorer in panel.of_kind("set")
        }
        clips = clips.join(found.values[[name for name in (*panel.columns, "transcript") if name in found.values]])
        standings = Standings(clips, list(panel.columns.values()), found.weights, systems.natural, seed, of_sets)
        if standings.systems[list(panel.columns)].isna().all(axis=None):
            raise job.nothing_left()
        chunks = pd.concat(found.chunks, ignore_index=True) if found.chunks else pd.DataFrame(columns=["id", "metric"])
        run = {
            "command": "evaluate",
            "corpus": systems.corpus.name,
            "natural": systems.natural,
            "baseline": baseline,
            "unpaired": list(systems.odd),
            "resampled": resampled,
            "seed": seed,
            "label": label,
            "columns": {name: column.better for name, column in panel.columns.items()},
            "metrics": panel.provenance(),
            "sibilance_rate": found.sibilance_rate,
            "models": [model.provenance() for model in encoders],
            "notes": job.notes,
            "versions": library_versions(),
        }
        distances = [
            row for model in encoders for row in _distances(job, model, recordings, clips, str(systems.natural), seed)
        ]
        results = Evaluation(
            run,
            utterances=clips.drop(columns="unit").reset_index(),
            systems=standings.systems,
            comparisons=standings.comparisons,
            winners=standings.winners,
            lengths=standings.lengths(),
            chunks=chunks.assign(system=chunks["id"].map(clips["system"])),
            drift=standings.drift(chunks),
            listeners=pd.DataFrame() if ratings is None else standings.listeners(ratings),
            distances=pd.DataFrame(distances, columns=["model", "layer", "system", "energy", "frechet", "n"]),
            skipped=job.skipped,
        )
        if folder:
            with folder.publishing("evaluate") as target:
                write_tabled(results, target, job.workers)
    return results


def _units(systems: Systems, clips: pd.DataFrame, group: str | None) -> tuple[pd.Series, str]:
    """What intervals resample: the speakers, if each sentence is one speaker's and they are many, or else sentences."""
    groups = clips["speaker"]
    if group:
        groups = pd.Series(systems.corpus.column(group), systems.corpus.ids, dtype="str").reindex(clips.index)
    by_sentence = groups.groupby(clips["sentence"])
    nested = (by_sentence.nunique() == 1).all()
    if group and not nested:
        raise InputError(f"--group {group} needs one value for each sentence, the same in every system.")
    if nested and (group or groups.nunique() >= _FEWEST_SPEAKERS):
        return by_sentence.transform("first"), group or "speaker"
    return clips["sentence"], "sentence"


def _baseline(named: str | None, names: Sequence[str], natural: str | None) -> str | None:
    """The system that the others are set against: by default the noisy input, or the first of two."""
    if named is not None and named not in names:
        raise unknown("system", named, names)
    tested = [name for name in names if name != natural]
    noisy = (name for name in tested if name.casefold() in ("noisy", "input", "degraded", "baseline"))
    return named or next(noisy, tested[0] if len(tested) == 2 else None)


def _followed(panel: Panel, named: Sequence[str]) -> list[str]:
    able = [name for name, scorer in panel.scorers.items() if name in NATURALNESS or scorer.metric.kind == "voice"]
    for name in set(named) - {*able, "none"}:
        raise InputError(
            f"--drift takes none, or similarity and naturalness metrics that are in --metrics; not {name!r}."
        )
    return (
        list(named)
        or [s.metric.name for s in panel.of_kind("voice")] + [name for name in NATURALNESS if name in able][:1]
    )


def _distances(
    job: Job, model: Model, recordings: Recordings, clips: pd.DataFrame, natural: str, seed: int
) -> list[tuple]:
    vectors = get_vectors(job, model, recordings)
    heard = clips.loc[vectors.ids].reset_index()
    shuffled = heard.sample(frac=1, random_state=seed).groupby("system").head(_MOST_FOR_DISTANCE).sort_index()
    sets = {name: own for name, own in shuffled.groupby("system", sort=False) if len(own) > 1}
    if (reference := sets.pop(natural, None)) is None:
        job.note("The distance to natural speech needs at least two natural recordings.")
        return []
    rows = []
    for layer in vectors:
        states = vectors[layer]
        for name, own in sets.items():
            same = np.equal.outer(own["sentence"].to_numpy(), reference["sentence"].to_numpy())
            pair = states[own.index], states[reference.index]
            rows.append((model.name, layer, name, distance.energy(*pair, same), distance.frechet(*pair), len(own)))
    return rows
