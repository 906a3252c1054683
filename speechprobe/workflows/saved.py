"""A folder that `select` wrote, applied to speech through the cache."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from speechprobe.engine.job import Job, PathLike
from speechprobe.extract.checkpoint import ModelLike, same_model
from speechprobe.extract.extraction import Pooling
from speechprobe.extract.models import Model, open_models
from speechprobe.probing.predictor import Predictor
from speechprobe.storage.output import OutputFolder


def holds_mos_predictor(folder: PathLike) -> bool:
    return (OutputFolder(folder).path / "mos.json").exists()


def one_model(model: ModelLike | Sequence[ModelLike] | None) -> ModelLike | None:
    """From the list that the command line gives."""
    return next(iter(model), None) if isinstance(model, list | tuple) else model  # type: ignore[return-value]


class SavedProbe:
    """Checked against its model when it is made."""

    def __init__(self, folder: PathLike, model: ModelLike | Sequence[ModelLike] | None = None):
        self.predictor = Predictor.load(Path(OutputFolder(folder).path))
        self.about = dict(self.predictor.about)
        self.heard = self.about.pop("heard", "").split()
        self.checkpoint = same_model(self.about["model"], one_model(model))
        pooling = Pooling.named(self.about["pooling"])
        self.pooling = replace(pooling, unit=self.about.get("unit", pooling.unit))
        self.labels = [head.label for head in self.predictor.heads]

    def opened(self, job: Job) -> Model:
        """The model, which runs no further than the predictor's layers."""
        (whole,) = open_models(job, [self.checkpoint], (), self.pooling, self.about["precision"])
        return whole.only(self.predictor.layers)
