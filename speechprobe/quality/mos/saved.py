"""A saved MOS predictor on new speech, through the cache."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from speechprobe.compute import choose_device
from speechprobe.corpus.audio import Audio
from speechprobe.corpus.audio_cache import AudioCache
from speechprobe.corpus.recordings import Recordings
from speechprobe.engine.job import Job, PathLike
from speechprobe.engine.stage import Step, model_needs
from speechprobe.errors import InputError
from speechprobe.extract.checkpoint import Checkpoint, ModelLike, same_model
from speechprobe.extract.encoder import Encoder
from speechprobe.extract.loading import load
from speechprobe.extract.reading import check_finite
from speechprobe.quality.mos.predictor import FILES, MosPredictor
from speechprobe.resident import release, resident
from speechprobe.storage.digest import file_digest
from speechprobe.storage.output import OutputFolder
from speechprobe.storage.shards import Entry


class SavedPredictor:
    """A predictor's folder, checked against its models when it is made."""

    def __init__(self, folder: PathLike, models: ModelLike | Sequence[ModelLike] = ()):
        moved: Any = models if isinstance(models, list | tuple) else [models]
        self.folder = OutputFolder(folder).path.absolute()
        saved = MosPredictor.load(self.folder)
        self.about: dict[str, Any] = dict(saved.about) | {"reads": saved.in_words()}
        self.scale = saved.scale
        self.heard = self.about.pop("heard").split()
        recorded = self.about["models"]
        if moved and len(moved) != len(recorded):
            raise InputError(f"The predictor reads {len(recorded)} model(s); name them all, in order.")
        self.checkpoints = tuple(map(same_model, recorded, moved or [None] * len(recorded)))

    @classmethod
    def all_in(
        cls, folders: PathLike | Sequence[PathLike], models: ModelLike | Sequence[ModelLike] = ()
    ) -> dict[tuple[str, bool], "SavedPredictor"]:
        """The predictors in these folders or in their subfolders, by name and by whether they were fine-tuned."""
        given = [folders] if isinstance(folders, str | os.PathLike) else folders
        predictors = []
        for folder in map(Path, given):
            inner = sorted(file.parent for file in folder.glob(f"*/{FILES[0]}"))
            predictors += [cls(path, models) for path in inner or [folder]]
        kinds = [(predictor.about["name"], predictor.about["finetuned"]) for predictor in predictors]
        names = [predictor.folder.name for predictor in predictors]
        by_kind = {}
        for predictor, (name, finetuned) in zip(predictors, kinds, strict=True):
            place = predictor.folder if names.count(predictor.folder.name) > 1 else predictor.folder.name
            by_kind[f"{name} ({place})" if kinds.count((name, finetuned)) > 1 else name, finetuned] = predictor
        return by_kind

    def rate(self, job: Job, recordings: Recordings) -> dict[str, float]:
        """By id. Scores are cached by the audio's and the predictor's content."""
        files = tuple(file_digest(self.folder / name) for name in FILES)
        recipe = {
            "version": 1,
            "predictor": files,
            "models": [checkpoint.identity() for checkpoint in self.checkpoints],
        }
        task = functools.partial(_rate, self.folder, files, self.checkpoints, job.asked_device)
        needs = model_needs(job, all(checkpoint.shareable for checkpoint in self.checkpoints))
        try:
            return recordings.stage(job, Step("scores", "Predicting MOS", recipe, task, needs)).records("mos")
        finally:
            release()


def load_for_use(folder: Path, checkpoints: tuple[Checkpoint, ...], device: str) -> tuple[MosPredictor, list[Encoder]]:
    predictor = MosPredictor.load(folder, device)
    weights = predictor.tuned or [{}] * len(checkpoints)
    return predictor, [
        load(checkpoint, device, weights=tuned) for checkpoint, tuned in zip(checkpoints, weights, strict=True)
    ]


def _rate(
    folder: Path, contents: tuple[str, ...], checkpoints: tuple[Checkpoint, ...], device: str | None, audio: Audio
) -> Entry:
    place = choose_device(device)
    predictor, encoders = resident((contents, checkpoints), place, lambda: load_for_use(folder, checkpoints, place))
    heard = AudioCache().hold(audio)
    score = predictor.rate(encoders, [heard.decode(encoder.rate)[0] for encoder in encoders])
    return Entry(float(check_finite("the prediction", np.array(score))))
