"""`predict_mos` and `score_mos`: saved MOS predictors on new speech."""

import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from speechprobe.compute import choose_device
from speechprobe.corpus.audio import Audio
from speechprobe.corpus.kept import Shelf
from speechprobe.corpus.reading import CorpusLike, read_corpus
from speechprobe.corpus.records import Corpus
from speechprobe.errors import InputError
from speechprobe.extract.checkpoint import Checkpoint
from speechprobe.extract.encoder import Encoder
from speechprobe.extract.loading import load
from speechprobe.extract.pooling import check_finite
from speechprobe.quality.agreement import agreement
from speechprobe.quality.mos.predictor import FILES, MosPredictor
from speechprobe.quality.mos.scale import usual_scale
from speechprobe.report.mos import MosResults
from speechprobe.resident import release, resident
from speechprobe.storage.digest import file_digest
from speechprobe.storage.output import OutputFolder
from speechprobe.storage.shards import Entry
from speechprobe.storage.sheets import write_csv
from speechprobe.workflows.corpus_split import design_of
from speechprobe.workflows.job import Job, PathLike, Resources, check_destination
from speechprobe.workflows.mos_training import HEARD_DIGITS, rated_part, systems_of
from speechprobe.workflows.provenance import library_versions
from speechprobe.workflows.publishing import open_output, write_tabled
from speechprobe.workflows.recordings import Recordings, check_audio
from speechprobe.workflows.selecting import same_model
from speechprobe.workflows.stage import Stage, Step
from speechprobe.workflows.vectors import ModelLike, needs_of


class SavedPredictor:
    """A predictor's folder, checked against its models when it is made."""

    def __init__(self, folder: PathLike, models: Sequence[ModelLike] = ()):
        self.folder = OutputFolder(folder).path.absolute()
        saved = MosPredictor.load(self.folder)
        self.about, self.scale = dict(saved.about), saved.scale
        self.heard = self.about.pop("heard").split()
        recorded = self.about["models"]
        if models and len(models) != len(recorded):
            raise InputError(f"The predictor reads {len(recorded)} model(s); name them all, in order.")
        self.checkpoints = tuple(same_model(own, models[n] if models else None) for n, own in enumerate(recorded))

    def rate(self, job: Job, recordings: Recordings) -> dict[str, float]:
        """By id. Scores are cached by the audio's and the predictor's content."""
        files = tuple(file_digest(self.folder / name) for name in FILES)
        recipe = {
            "version": 1,
            "predictor": files,
            "models": [checkpoint.identity() for checkpoint in self.checkpoints],
        }
        task = functools.partial(_rate, self.folder, files, self.checkpoints, job.asked_device)
        step = Step("scores", "Predicting MOS", recipe, task, needs_of(job, self.checkpoints))
        try:
            return Stage(job, step, recordings.audio_by_key()).records(recordings.own_keys(), "mos")
        finally:
            release()


def predict_mos(
    predictor: PathLike,
    corpus: CorpusLike,
    out: PathLike | None = None,
    *,
    models: Sequence[ModelLike] = (),
    **resources: Unpack[Resources],
) -> pd.DataFrame:
    """A row of ``id`` and ``mos`` for each usable utterance. ``models`` says where the encoders are, if they moved."""
    read, saved = read_corpus(corpus), SavedPredictor(predictor, models)
    check_destination(out, read)
    with Job(**resources) as job:
        if not (scores := saved.rate(job, check_audio(job, read))):
            raise job.nothing_left()
    table = pd.DataFrame({"id": list(scores), "mos": list(scores.values())})
    table.attrs["skipped"] = job.skipped.to_dict("records")
    if out is not None:
        write_csv(table, Path(out), digits=7)
    return table


def score_mos(
    predictors: PathLike | Sequence[PathLike],
    corpora: CorpusLike | Sequence[CorpusLike],
    label: str = "mos",
    out: PathLike | None = None,
    *,
    models: Sequence[ModelLike] = (),
    **resources: Unpack[Resources],
) -> MosResults:
    """Each predictor's agreement with each rated corpus, on its test split if it has one, with nothing refitted.

    A folder of predictors stands for all of them, which gives Tables 2 and 3 of Lan et al.
    """
    folder = open_output(out, "mos score", MosResults.files())
    given = [predictors] if isinstance(predictors, str | os.PathLike) else predictors
    found = [
        path for one in map(Path, given) for path in sorted(file.parent for file in one.glob(f"*/{FILES[0]}")) or [one]
    ]
    saved = [SavedPredictor(path, models) for path in found]
    kinds = [(one.about["name"], one.about["finetuned"]) for one in saved]
    scores, predictions = [], []
    with Job(**resources) as job:
        read = [
            read_corpus(corpus, average=label)
            for corpus in (corpora if isinstance(corpora, list | tuple) else [corpora])
        ]
        tests = [_test_part(corpus) for corpus in read]
        for number, (corpus, ratings) in enumerate([rated_part(job, corpus, label) for corpus in tests], 1):
            recordings = check_audio(job, corpus)
            heard = {start for one in saved for start in one.heard}
            if familiar := sum(key[:HEARD_DIGITS] in heard for key in recordings.own_keys().values()):
                job.note(
                    f"{familiar} clips of {corpus.name} were used in training, so its scores are not held-out ones."
                )
            rated = [one.rate(job, recordings) for one in saved]
            usable = recordings.keeping(job, set(corpus.ids).intersection(*rated)).corpus
            truth, systems = ratings[usable.ids].to_numpy(), systems_of(usable)
            units = design_of(usable, None, hold_out_sentences=False).units()
            corpus_name = corpus.name + (f" ({number})" if sum(other.name == corpus.name for other in read) > 1 else "")
            for one, kind, own in zip(saved, kinds, rated, strict=True):
                name = kind[0] + (f" ({one.folder.name})" if kinds.count(kind) > 1 else "")
                predicted = pd.Series(own)[usable.ids].to_numpy()
                names = {"predictor": name, "finetuned": kind[1], "corpus": corpus_name}
                table = agreement(truth, predicted[None], units, systems).assign(**names)
                if not ratings.between(*one.scale).all() or usual_scale(ratings)[1] < one.scale[1] / 2:
                    job.note(f"{corpus_name} is not rated on the predictor's scale, so MSE is left out.")
                    table[["mse", "mse_low", "mse_high"]] = float("nan")
                scores.append(table)
                predictions.append(
                    pd.DataFrame({"id": usable.ids, "rating": truth, "mos": predicted, "system": systems, **names})
                )
        run = {
            "command": "mos score",
            "label": label,
            "predictors": [dict(one.about) for one in saved],
            "notes": job.notes,
        }
        results = MosResults(
            run | {"versions": library_versions()},
            pd.concat(scores, ignore_index=True),
            pd.concat(predictions, ignore_index=True),
            job.skipped,
        )
        if folder:
            with folder.publishing("mos score") as target:
                write_tabled(results, target, job.workers)
    return results


def _test_part(corpus: Corpus) -> Corpus:
    """Its test split, or else its validation split, or else all of it."""
    parts = ([u for u in corpus if u.split == split] for split in ("test", "validation"))
    return corpus.having(replace(u, split=None) for u in next(filter(None, parts), corpus.utterances))


def _load(folder: Path, checkpoints: tuple[Checkpoint, ...], device: str) -> tuple[MosPredictor, list[Encoder]]:
    predictor = MosPredictor.load(folder, device)
    weights = predictor.tuned or [{}] * len(checkpoints)
    return predictor, [
        load(checkpoint, device, weights=own) for checkpoint, own in zip(checkpoints, weights, strict=True)
    ]


def _rate(
    folder: Path, contents: tuple[str, ...], checkpoints: tuple[Checkpoint, ...], device: str | None, audio: Audio
) -> Entry:
    predictor, encoders = resident(
        (contents, checkpoints, device), lambda: _load(folder, checkpoints, choose_device(device))
    )
    heard = Shelf().hold(audio)
    score = predictor.rate(encoders, [heard.decode(encoder.rate)[0] for encoder in encoders])
    return Entry(float(check_finite("the prediction", np.array(score))))
