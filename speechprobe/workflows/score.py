"""`score`: a saved predictor on other labelled speech, beside the baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from speechprobe.corpus.annotations import TIER, tier_names
from speechprobe.corpus.familiar import unheard
from speechprobe.corpus.reading import CorpusLike
from speechprobe.corpus.records import Corpus
from speechprobe.corpus.splitting import tested_part
from speechprobe.engine.job import Job, PathLike
from speechprobe.errors import InputError, listed
from speechprobe.extract.checkpoint import ModelLike
from speechprobe.extract.extraction import Pooling
from speechprobe.features.registry import TARGETS
from speechprobe.probing.labels import Labels
from speechprobe.probing.names import BASELINE
from speechprobe.probing.probes import HeldOutPredictions, ProbeSettings
from speechprobe.probing.scoreboard import Scoreboard, bounded
from speechprobe.probing.step import probe_layers
from speechprobe.probing.study import standard_baselines
from speechprobe.quality.agreement import agreement
from speechprobe.quality.mos.saved import SavedPredictor
from speechprobe.report.scoring import ScoreResults
from speechprobe.workflows.arguments import as_list
from speechprobe.workflows.dataset import Dataset, grouping_of
from speechprobe.workflows.request import Options, Request
from speechprobe.workflows.saved import SavedProbe, holds_mos_predictor
from speechprobe.workflows.speech import open_speech
from speechprobe.workflows.targets import Targets

_FOLDS = 5


class _Outputs(NamedTuple):
    """One label's (rows, 1) numbers or (rows, classes) probabilities."""

    classes: Sequence[str]
    values: np.ndarray


def score(
    predictor: PathLike,
    corpus: CorpusLike,
    out: PathLike | None = None,
    *,
    label: str | Sequence[str] | None = None,
    model: ModelLike | Sequence[ModelLike] | None = None,
    group: str | None = None,
    alignments: PathLike | None = None,
    spans: PathLike | pd.DataFrame | None = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> ScoreResults:
    """Score a saved predictor on other labelled speech. Nothing in it is trained again.

    The baselines are ridge probes that are cross-validated on that same speech.

    Parameters
    ----------
    predictor : path
        The folder that `select_layer` or `train_mos` wrote.
    corpus : path, DataFrame or Corpus
        It is scored on its test split, if it has one. Clips that the predictor was trained on are left out.
    out : path, optional
        The folder for the tables, figures and report. Without it, nothing is written.
    label : str or list, optional
        The corpus's column for each of the predictor's labels. By default they have the same names.
    model : str, path or Encoder, optional
        Where the same weights are now, if they have moved or were built in memory.
    group : str, optional
        What intervals resample and the baselines' folds hold out. By default the speaker.
    alignments : path or "builtin", optional
        A folder of TextGrids. By default the corpus's own, or else the built-in aligner.
    spans : path or DataFrame, optional
        For a predictor of your own spans: their times and labels.
    seed : int
        For samples, splits and probes.
    **options
        ``limit``, ``speakers``, ``language``, ``allow_commands`` and ``sample_rate``, as in `read_corpus`; and ``cache``,
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

    Returns
    -------
    ScoreResults
        With ``scores`` and ``predictions``.

    Examples
    --------
    >>> _ = speechprobe.select_layer("ratings.csv", "wav2vec2", "register", "chosen", layers="conv2")
    >>> speechprobe.score("chosen", "other-ratings.csv").scores[["predictor", "n"]].head(1)
       predictor   n
    0  predictor  12
    """
    request = Request("score", locals())
    folder = request.output_folder(out, ScoreResults.files().values())
    saved: Any = (
        SavedPredictor(predictor, model or ()) if holds_mos_predictor(predictor) else SavedProbe(predictor, model)
    )
    is_mos = isinstance(saved, SavedPredictor)
    classes = {saved.about["label"]: []} if is_mos else {head.label: head.classes for head in saved.predictor.heads}
    columns = as_list(label) or list(classes)
    if len(columns) != len(classes):
        raise InputError(
            f"The predictor has {len(classes)} label(s), {listed(classes)}. Give --label a column for each."
        )
    read = tested_part(request.read(corpus, average=columns[0] if is_mos else None, tiers=tier_names(columns)))
    with request.job() as job:
        names = [
            _as_target(name, own, read, saved.about, spans is not None)
            for name, own in zip(columns, classes.values(), strict=True)
        ]
        confidence = saved.about.get("min_confidence")
        speech, how = open_speech(
            request, job, read, Pooling() if is_mos else saved.pooling, names, min_confidence=confidence
        )
        targets = Targets(speech, names)
        dataset = Dataset(speech, list(saved.checkpoints) if is_mos else saved.checkpoint, how)
        if not saved.heard:
            job.note(
                "This predictor does not know which clips it was trained on. Make sure that none is in this corpus."
            )
        dataset.keep(unheard(job, speech.recordings, saved.heard, "score").corpus.ids)
        rated = saved.rate(job, speech.recordings) if is_mos else dataset.extract(saved.opened(job))
        dataset.keep(rated if is_mos else rated.ids)
        dataset.extract_spectra()
        # Every row is scored, so the baselines need folds, however large the corpus is.
        usable = dataset.recordings.corpus
        folds = min(len(np.unique(grouping_of(usable, group, hold_out_sentences=False).units()[0])), _FOLDS)
        settings = ProbeSettings("ridge", seed=seed, folds=max(2, folds))
        study, inputs = dataset.study(targets, [], settings, group, with_sentences=False)
        if is_mos:
            outputs = [_Outputs([], np.array([[rated[name]] for name in study.rows["id"]]))]
        else:
            features = saved.predictor.features(rated.of(dataset.recordings.corpus.ids))
            outputs = [_Outputs(head.classes, head.outputs(features)) for head in saved.predictor.heads]
        by_column = dict(zip(map(str.casefold, columns), outputs, strict=True))
        by_target = {target: by_column[target.casefold()] for target in study.labels.names}
        study = replace(study, labels=_with_all_classes(study.labels, by_target, job))
        scores, predictions = [], []
        for labels, split in study.splits:
            board = study.scoreboard(labels, split)
            baselines = standard_baselines(probe_layers(job, inputs, labels, split, study.settings)[0])
            held_out = _as_held_out(board, by_target)
            scores += _score_rows(board, held_out, baselines)
            predictions += _prediction_rows(board, held_out, study.rows)
        about = saved.about | {"reads": saved.about.get("reads") or ", ".join(saved.predictor.layers)}
        record = request.record(job, **dataset.describe(study, targets, group), predictor=about)
        tables = (pd.concat(parts, ignore_index=True).assign(corpus=read.name) for parts in (scores, predictions))
        results = ScoreResults([record], *tables, skipped=job.skipped)
        request.publish(results, folder, job)
    return results


def _as_target(name: str, classes: Sequence[str], corpus: Corpus, about: Mapping[str, Any], has_spans: bool) -> str:
    """A column is read as what the predictor gives, whatever its cells look like."""
    if name in about.get("built_in", TARGETS) and not corpus.find_column(name):
        return name
    is_of_spans = name.startswith(TIER) or (has_spans and not corpus.find_column(name))
    return f"{'' if is_of_spans else 'column:'}{name}:{'class' if classes else 'number'}"


def _with_all_classes(labels: Labels, outputs: Mapping[str, _Outputs], job: Job) -> Labels:
    """The predictor's classes come first, and then any that it has never met."""
    values, all_classes = labels.values.copy(), []
    for column, (name, found) in enumerate(zip(labels.names, labels.classes, strict=True)):
        known = list(outputs[name].classes)
        strangers = [one for one in found if one not in known]
        if strangers and len(strangers) == len(found):
            raise InputError(
                f"The predictor's classes ({listed(known)}) are none of those in {name} ({listed(found)})."
            )
        if strangers:
            job.note(f"The predictor has no class for {listed(strangers)} in {name}, so those rows count as errors.")
        all_classes.append(known + strangers)
        if found:
            places = np.array([all_classes[-1].index(one) for one in found] + [np.nan])
            values[:, column] = places[np.nan_to_num(values[:, column], nan=-1).astype(int)]
    return replace(labels, values=values, classes=all_classes)


def _as_held_out(board: Scoreboard, outputs: Mapping[str, _Outputs]) -> HeldOutPredictions:
    labels, rows = board.labels, board.split.test_rows
    held_out = HeldOutPredictions.blank(labels, board.split, 1)
    for column, name in enumerate(labels.names):
        values = outputs[name].values[rows].T
        values = np.pad(values, ((0, max(0, len(labels.classes[column]) - len(values))), (0, 0)))
        held_out.store(0, np.arange(len(rows)), labels, column, labels.values[rows, column], values)
    return held_out


def _score_rows(
    board: Scoreboard, held_out: HeldOutPredictions, baselines: Mapping[str, HeldOutPredictions]
) -> list[pd.DataFrame]:
    for name, flag in zip(board.labels.names, board.flags, strict=True):
        if flag:
            raise InputError(f"The label {name} cannot be scored in this corpus: {flag}.")
    verdicts, tables = board.best_layers({"predictor": held_out}, baselines), []
    for name, predicted in {
        "predictor": held_out,
        **{BASELINE + n: p for n, p in {"mean": board.mean, **baselines}.items()},
    }.items():
        own = {"target": board.labels.names, "predictor": name, "metric": board.scores.task_metrics}
        own |= bounded("score", board.scores.task_score(predicted)) | {"n": board.scores.rows}
        table = pd.DataFrame(own).join(board.table(predicted)[["r2", "accuracy", "balanced_accuracy", "macro_f1"]])
        if name == "predictor":
            table = table.join(verdicts["matched_by"]).join(_agreements(board, predicted))
        tables.append(table[board.labels.is_class] if name == f"{BASELINE}mean" else table)
    return tables


def _agreements(board: Scoreboard, held_out: HeldOutPredictions) -> pd.DataFrame:
    """For numbers, the statistics of `score_mos`."""
    rows, units = {}, board.split.units[board.split.test_rows]
    for column in np.flatnonzero(~board.labels.is_class).tolist():
        known = np.isfinite(truth := board.scores.truth[:, column])
        rows[column] = agreement(truth[known], held_out.predictions[:, known, column], units[known], None).iloc[0]
    return pd.DataFrame(rows).T.drop(columns=["level", "n"], errors="ignore").astype(float)


def _prediction_rows(board: Scoreboard, held_out: HeldOutPredictions, rows: pd.DataFrame) -> list[pd.DataFrame]:
    tables, tested = [], rows.iloc[board.split.test_rows]
    for column, (name, classes) in enumerate(zip(board.labels.names, board.labels.classes, strict=True)):
        known = np.isfinite(board.scores.truth[:, column])
        values = {"value": board.scores.truth[known, column], "predicted": held_out.predictions[0, known, column]}
        if classes:
            values = {f"{kind}_class": np.array(classes)[codes.astype(int)] for kind, codes in values.items()}
            values["probability"] = held_out.confidence[0, known, column]
        tables.append(tested[known].assign(target=name, **values).sort_index())
    return tables
