"""`erase`: remove a target from a layer, and see what the rest of the model does without it."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from speechprobe.corpus.reading import CorpusLike
from speechprobe.corpus.spans import SpannedCorpus
from speechprobe.engine.job import Job, PathLike
from speechprobe.errors import InputError, listed
from speechprobe.extract.checkpoint import ModelLike
from speechprobe.extract.erasing import PLAIN_TEXT, Eraser, Erasing, frames_name, text_name
from speechprobe.extract.extraction import Pooling
from speechprobe.extract.models import Model, open_models
from speechprobe.extract.recognition import check_has_head
from speechprobe.extract.step import Vectors, get_vectors, times_by_id
from speechprobe.probing.erasure import concept_of, edit_size, fit_eraser, random_eraser
from speechprobe.probing.labels import Labels
from speechprobe.probing.probes import ProbeSettings
from speechprobe.probing.scoreboard import bounded
from speechprobe.probing.splits import FEWEST_UTTERANCES
from speechprobe.probing.step import LayerInput, probe_layers
from speechprobe.probing.study import Study
from speechprobe.probing.verdict import holm
from speechprobe.quality.transcripts import ErrorRates, languages_of
from speechprobe.report.erasure import ErasureResults
from speechprobe.storage.digest import digest
from speechprobe.workflows.arguments import as_list
from speechprobe.workflows.dataset import extent, grouping_of
from speechprobe.workflows.halves import Halves, halves, of_all
from speechprobe.workflows.lens import blocks_of, spellings_of
from speechprobe.workflows.request import Request, TargetOptions
from speechprobe.workflows.speech import divided, open_speech
from speechprobe.workflows.targets import Targets

_FITTED_FRAMES, _PROBED_FRAMES = 100_000, 8_000
_USUAL_LAYERS, _FOLDS = 4, 5
_WITHOUT_WER = "Give --no-wer to erase and probe without transcribing."


def erase(
    corpus: CorpusLike,
    model: ModelLike,
    label: str,
    out: PathLike | None = None,
    *,
    layers: str | Sequence[str] | None = None,
    randoms: int = 3,
    wer: bool = True,
    probe: str = "ridge",
    test: CorpusLike | None = None,
    test_limit: int | None = None,
    group: str | None = None,
    alignments: PathLike | None = None,
    min_confidence: float | None = None,
    seed: int = 0,
    **options: Unpack[TargetOptions],
) -> ErasureResults:
    """Erase a target from a layer's frames by LEACE, and let the pass go on.

    The eraser is fitted to half of the speakers. On the others, fresh probes say what is left of the target in that
    layer and the later ones, and the model's own head says what that does to its word error rate.

    Parameters
    ----------
    corpus : path, DataFrame or Corpus
        Anything that `read_corpus` takes.
    model : str, path or Encoder
        A short name, a Hugging Face id or a local checkpoint.
    label : str
        A frame or phone target such as "f0" or "phone", ``tier:NAME``, or a column of the corpus.
    out : path, optional
        The folder for the tables, figures and report. Without it, nothing is written.
    layers : str or list, optional
        The layers to erase from, one at a time. By default four blocks, evenly spread.
    randoms : int
        How many random erasures of the same rank serve as controls.
    wer : bool
        Without it, the model needs no head and the corpus no transcripts.
    probe : {"ridge", "mlp", "deep"}
        LEACE removes only what a linear probe can read.
    test : path, DataFrame or Corpus, optional
        Fit to all of ``corpus``, and test on this one.
    test_limit : int, optional
        Sample this many utterances of the test corpus.
    group : str, optional
        The column whose values must not cross the split. By default the speaker.
    alignments : path or "builtin", optional
        A folder of TextGrids. By default the corpus's own, or else the built-in aligner.
    min_confidence : float, optional
        The built-in aligner's results that score lower are dropped.
    seed : int
        For samples, splits and probes.
    **options
        ``limit``, ``speakers``, ``language``, ``allow_commands`` and ``sample_rate``, as in `read_corpus`; and ``cache``,
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

    Returns
    -------
    ErasureResults
        With the ``table`` of erasure.csv, ``recovery`` and ``transcripts``.

    Examples
    --------
    >>> found = speechprobe.erase("ratings.csv", "wav2vec2", "f0", layers="layer11", wer=False)
    >>> found.recovery["layer"].tolist()
    ['layer11', 'layer12']
    """
    request = Request("erase", locals(), TargetOptions)
    if randoms < 1:
        raise InputError(f"--randoms must be at least 1, not {randoms}.")
    settings = ProbeSettings(probe, seed=seed, most_folds=_FOLDS)
    folder = request.output_folder(out, ErasureResults.files().values())
    with request.job() as job:
        read = divided(request, job, request.read(corpus))
        languages = languages_of(job, read, _WITHOUT_WER) if wer else dict.fromkeys(read.ids, "")
        opened, erased = _open(job, model, as_list(layers), wer)
        # Each side gets about half of the frames that are drawn.
        each = math.ceil(2 * _FITTED_FRAMES / len(read))
        speech, pooling = open_speech(request, job, read, Pooling("frame"), [label], frames=each)
        targets = Targets(speech, [label], request.thresholds())
        frames = _labelled_frames(speech, targets, label, languages)
        sides = halves(job, speech.recordings.keeping(job, frames["id"]), group, seed, "erasers")
        fitted, tested = (frames[frames["id"].isin(side.corpus.ids)] for side in (sides.fitted, sides.tested))
        if min(fitted["value"].nunique(), tested["value"].nunique()) < 2:
            raise InputError(
                f"{label} must vary among the speakers that the eraser is fitted to, and among the others too."
            )
        tested = _thinned(tested, seed)
        study = _study(sides, tested, next(iter(targets.families)), group, settings)
        drawn = of_all(get_vectors(job, opened.only(erased), sides.fitted, pooling, fitted), sides.fitted, job)
        erasers, sizes = _fit(drawn, concept_of(fitted["value"]), randoms, seed)
        details = {name: (times, languages[name]) for name, times in times_by_id(tested).items()}
        reader = Erasing(opened.checkpoint, erasers, blocks_of(opened)[-1] if wer else None)
        heard = of_all(get_vectors(job, opened, sides.tested, reader, details), sides.tested, job)
        recovery = _recovery(job, study, heard, erased)
        table = (
            recovery[recovery["layer"] == recovery["erased"]].drop(columns="erased").reset_index(drop=True).join(sizes)
        )
        transcripts = pd.DataFrame()
        if wer:
            names = [PLAIN_TEXT, *(text_name(layer, number) for layer in erased for number in range(1 + randoms))]
            texts = {name: heard.texts(name) for name in names}
            rates = ErrorRates(sides.tested.corpus, languages, texts, sides.groups, seed, spellings_of(opened))
            table, transcripts = table.join(_error_table(rates, erased, randoms)), _by_clip(rates, erased, randoms)
        else:
            table = table.assign(wer_before=np.nan, wer_after=np.nan, wer_random=np.nan)
        facts = {
            "label": study.labels.names[0],
            "probe": probe,
            "fitted_frames": len(fitted),
            "probed_frames": len(tested),
        }
        facts |= {"splits": [sides.description], "probe_split": study.splits[0][1].description, "erased": erased}
        record = request.record(
            job, **extent(sides.whole), models=[opened.provenance()], **facts, **targets.provenance()
        )
        results = ErasureResults(
            [record],
            table.assign(model=opened.name),
            recovery.assign(model=opened.name),
            transcripts,
            skipped=job.skipped,
        )
        request.publish(results, folder, job)
    return results


def _open(job: Job, model: ModelLike, patterns: Sequence[str], wer: bool) -> tuple[Model, list[str]]:
    """The model from its first erased layer on, and the layers to erase. By default those are a few blocks."""
    (chosen,) = open_models(job, [model], patterns, Pooling())
    if wer:
        check_has_head(chosen.checkpoint, _WITHOUT_WER)
    erased = [layer.name for layer in chosen.wanted]
    if not patterns:
        candidates = blocks_of(chosen)[1:] or erased
        erased = candidates[::-1][:: math.ceil(len(candidates) / _USUAL_LAYERS)][::-1]
    timed = [layer for layer in chosen.computed if layer.hop]
    names = [layer.name for layer in timed]
    if strangers := [name for name in erased if name not in names or name.startswith(("language_", "projector"))]:
        raise InputError(f"Only layers of an audio encoder can be erased from, not {listed(strangers)}.")
    return chosen.only(names[names.index(erased[0]) :]), erased


def _labelled_frames(speech: SpannedCorpus, targets: Targets, label: str, usable: Mapping[str, str]) -> pd.DataFrame:
    values = targets.table()
    assert speech.spans is not None
    if values.shape[1] != 1:
        raise InputError(f"--label takes one target, and {label} stands for {listed(values.columns)}.")
    frames = speech.spans.assign(value=values.iloc[:, 0].array).dropna(subset="value")
    frames = frames[frames["id"].isin(list(usable))]
    if frames["value"].nunique() < 2:
        raise InputError(f"The label {label} is constant or empty, so there is nothing to erase.")
    for name in sorted(set(speech.recordings.corpus.ids) - set(frames["id"]) - set(speech.job.skipped["id"])):
        speech.job.skip(name, "targets", f"no frame has a value of {label}")
    return frames


def _thinned(frames: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Probes need fewer frames than erasers do. Every utterance keeps some."""
    each = math.ceil(_PROBED_FRAMES / frames["id"].nunique())
    return frames.sample(frac=1, random_state=seed % 2**32).groupby("id").head(each).sort_index()


def _fit(drawn: Vectors, concept: np.ndarray, randoms: int, seed: int) -> tuple[dict[str, list[Eraser]], pd.DataFrame]:
    """Each layer's erasers, and a row with their rank and size."""
    erasers, rows = {}, []
    for layer, states in drawn.items():
        own = fit_eraser(states, concept)
        erasers[layer] = [own, *(random_eraser(own, [seed, number]) for number in range(randoms))]
        size, *of_randoms = (edit_size(eraser, states) for eraser in erasers[layer])
        rows.append({"rank": own.reading.shape[1], "edit_size": size, "edit_size_random": np.mean(of_randoms)})
    return erasers, pd.DataFrame(rows)


def _study(sides: Halves, frames: pd.DataFrame, name: str, group: str | None, settings: ProbeSettings) -> Study:
    """Probes are cross-validated among the speakers that no eraser was fitted to: on the others, a linear one must fail."""
    corpus = sides.tested.corpus.without_splits()
    if len(corpus) < FEWEST_UTTERANCES:
        raise InputError(
            f"Only {len(corpus)} utterances are left to test on, beside the {len(sides.fitted.corpus)} that the eraser is "
            f"fitted to. Its probes need {FEWEST_UTTERANCES}."
        )
    labels, rows = Labels.from_frame(frames[["value"]].set_axis([name], axis=1)), frames[["id", "start", "end"]]
    owners = pd.Index(corpus.ids).get_indexer(rows["id"])
    return Study(corpus.name, labels, {name: "erased"}, grouping_of(corpus, group), settings, rows, owners)


def _recovery(job: Job, study: Study, heard: Vectors, erased: Sequence[str]) -> pd.DataFrame:
    """For each erased layer, a fresh probe's score on it and on each later layer, before and after."""
    ((labels, split),), layers = study.splits, list(heard)
    board, pairs = (
        study.scoreboard(labels, split),
        [(one, layer) for one in erased for layer in layers[layers.index(one) :]],
    )
    if board.flags[0]:
        raise InputError(f"{labels.names[0]} cannot be probed among the tested speakers: {board.flags[0]}.")
    names = [*layers, *(frames_name(layer, one) for one, layer in pairs)]
    inputs = [LayerInput("", name, digest(heard.digest(), name), partial(_rows_of, heard, name)) for name in names]
    held_out, _ = probe_layers(job, inputs, labels, split, study.settings)
    scores = {name: board.scores.score(predicted)[:, 0] for (_, name), predicted in held_out.items()}
    fixed = {"metric": labels.metrics[0], "score_guessing": board.scores.best_guess(0)[1]}
    return pd.DataFrame(
        {
            "erased": one,
            "layer": layer,
            **bounded("score_before", scores[layer]),
            **bounded("score_after", scores[frames_name(layer, one)]),
            **fixed,
        }
        for one, layer in pairs
    )


def _rows_of(heard: Vectors, name: str) -> np.ndarray:
    return np.concatenate(heard.arrays(name))


def _error_table(rates: ErrorRates, erased: Sequence[str], randoms: int) -> pd.DataFrame:
    rows: list[dict[str, Any]] = []
    for layer in erased:
        passes = {
            "before": [PLAIN_TEXT],
            "after": [text_name(layer, 0)],
            "random": [text_name(layer, n + 1) for n in range(randoms)],
        }
        rows.append({})
        for unit in ("wer", "cer"):
            for kind, names in passes.items():
                rows[-1] |= rates.bounded(f"{unit}_{kind}", names, unit)
        rows[-1] |= rates.difference("rise", passes["after"], passes["before"], rates.main_unit)
        rows[-1] |= rates.difference("rise_over_random", passes["after"], passes["random"], rates.main_unit)
    table = pd.DataFrame(rows)
    return table.assign(**{column: holm(table[column].to_numpy()) for column in ("rise_p", "rise_over_random_p")})


def _by_clip(rates: ErrorRates, erased: Sequence[str], randoms: int) -> pd.DataFrame:
    kinds = {
        text_name(layer, n): (layer, f"random {n}" if n else "target") for layer in erased for n in range(1 + randoms)
    }
    table = rates.by_clip("pass")
    edits = pd.DataFrame([kinds.get(name, ("", "none")) for name in table.pop("pass")], columns=["layer", "erasure"])
    return edits.join(table)
