"""From a corpus and models to a study's labels, splits and layers. `run` and `select_layer` both start here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from speechprobe.corpus.reading import CorpusLike, read_corpus
from speechprobe.errors import InputError
from speechprobe.extract.checkpoint import LOG_MEL
from speechprobe.probing.labels import Labels
from speechprobe.probing.method import Method
from speechprobe.report.results import BASELINE
from speechprobe.storage.digest import digest
from speechprobe.workflows.corpus_split import design_of, with_test_set, without_copies
from speechprobe.workflows.extraction import Pooling
from speechprobe.workflows.job import Job, shard_of
from speechprobe.workflows.readouts import LayerInput
from speechprobe.workflows.study import Study, baseline, duration_baseline
from speechprobe.workflows.target_plan import plan_targets
from speechprobe.workflows.target_values import TargetSettings, TargetSource
from speechprobe.workflows.vectors import Model, ModelLike, Vectors, check_transcripts, get_vectors, open_models


@dataclass(frozen=True)
class Request:
    corpus: CorpusLike
    models: ModelLike | Sequence[ModelLike]
    targets: Sequence[str]
    method: Method
    settings: TargetSettings
    test: CorpusLike | None = None
    holdout: int | None = None
    group: str | None = None
    layers: Sequence[str] = ()
    pooling: str = "mean"
    precision: str = "exact"
    untrained: bool = False


class Materials:
    """Making one checks the request; `gather` and `study` do the long work."""

    def __init__(self, job: Job, request: Request):
        self.job, self.request, self.pooling = job, request, Pooling.named(request.pooling)
        test = None if request.test is None else read_corpus(request.test)
        corpus = with_test_set(job, read_corpus(request.corpus), test, request.holdout, request.method.seed)
        self.plan = plan_targets(job, corpus, request.targets, self.pooling.unit)
        design_of(corpus, request.group).split(request.method.seed)
        self.source = TargetSource(job, corpus, self.plan, request.settings, self.pooling.unit)
        self.models = open_models(job, request.models, request.layers, self.pooling, request.precision)
        check_transcripts(self.models, corpus)
        self.controls = [_untrained(model, request.method.seed) for model in self.models] if request.untrained else []

    def gather(self, shard: str | None = None) -> tuple[pd.DataFrame, list[Vectors], Vectors]:
        """The targets, each model's vectors and the log-mel statistics."""
        self.source.corpus = shard_of(self.source.corpus, shard)
        recordings, spans = self.source.recordings, self.source.spans
        vectors = [
            get_vectors(self.job, model, recordings, self.pooling, spans) for model in self.models + self.controls
        ]
        statistics = replace(self.pooling, deviation=True)
        log_mel = get_vectors(
            self.job, open_models(self.job, LOG_MEL, (), statistics)[0], recordings, statistics, spans
        )
        return self.source.table(), vectors, log_mel

    def study(self) -> tuple[Study, list[LayerInput]]:
        """Every model is probed on the utterances that all of them could take."""
        table, vectors, log_mel = self.gather()
        recordings = without_copies(
            self.job,
            self.source.recordings.keeping(self.job, set(log_mel.ids).intersection(*(own.ids for own in vectors))),
        )
        ids, spans = recordings.corpus.ids, self.source.spans
        kept = table.index.isin(ids)
        if spans is None:
            rows, seconds = pd.DataFrame({"id": ids}), np.array([recordings.seconds(name) for name in ids])
        else:
            rows = spans.loc[kept, ["id", "start", "end"]].reset_index(drop=True)
            seconds = (rows["end"] - rows["start"]).to_numpy()
        design = design_of(recordings.corpus, self.request.group)
        if design.has_too_few_sentences:
            self.job.note(
                "There are too few sentences to hold any out. Text targets would only measure memory, and are left out."
            )
            table = table.assign(**dict.fromkeys(self.plan.of_family("text"), np.nan))
        owners = pd.Index(ids).get_indexer(rows["id"])
        study = Study(
            recordings.corpus.name,
            Labels.from_frame(table[kept]),
            self.plan.families,
            design,
            self.request.method,
            rows,
            owners,
        )
        inputs = []
        for model, own in zip(self.models + self.controls, (own.of(ids) for own in vectors), strict=True):
            contents = own.digest()
            inputs += [
                LayerInput(model.name, layer, digest(contents, layer), partial(own.__getitem__, layer)) for layer in own
            ]
        log_mel = log_mel.of(ids)
        width = self.models[0].wanted[-1].width * (1 + self.pooling.deviation)
        baselines = [
            study.random_baseline(width),
            duration_baseline(seconds),
            baseline("log-mel", log_mel.digest(), lambda: log_mel["log_mel"]),
        ]
        return study, inputs + baselines

    def about(self, command: str) -> dict[str, Any]:
        request, provenance = self.request, self.source.provenance()
        settings = {
            "pooling": request.pooling,
            "precision": request.precision,
            "group": request.group,
            "thresholds": provenance.pop("thresholds"),
        }
        return {
            "command": command,
            "models": [model.provenance() for model in self.models],
            "settings": settings,
            **provenance,
            "device": self.job.device,
        }


def _untrained(model: Model, seed: int) -> Model:
    if model.checkpoint.built is not None:
        raise InputError(
            f"{model.name} was built outside speechprobe; pass an untrained copy as a second model instead."
        )
    checkpoint = replace(model.checkpoint, name=f"{BASELINE}untrained:{model.name}", untrained_seed=seed)
    return replace(model, checkpoint=checkpoint, lowered=())
