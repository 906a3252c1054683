"""The rows that a command learns from: the utterances that every model can take, with their vectors and grouping."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from speechprobe.corpus.alignment.step import AlignedCorpus
from speechprobe.corpus.labels import read_label
from speechprobe.corpus.recordings import Recordings
from speechprobe.corpus.records import Corpus
from speechprobe.corpus.speakers import ONE_SPEAKER, check_label_is_not_folder, groups_of
from speechprobe.corpus.splitting import sentence_of, without_copies
from speechprobe.errors import InputError
from speechprobe.extract.checkpoint import LOG_MEL, ModelLike
from speechprobe.extract.extraction import Pooling
from speechprobe.extract.models import Model, check_transcripts, open_models
from speechprobe.extract.step import Vectors, get_vectors
from speechprobe.probing.contrasts import check_subgroups
from speechprobe.probing.grouping import Grouping
from speechprobe.probing.labels import Labels
from speechprobe.probing.names import BASELINE
from speechprobe.probing.probes import ProbeSettings
from speechprobe.probing.step import LayerInput
from speechprobe.probing.study import Study, baseline
from speechprobe.storage.digest import digest
from speechprobe.workflows.targets import Targets


class Dataset:
    """Making one checks the models. Call `extract` for each, and then `recordings` holds the rows that all share."""

    def __init__(
        self,
        speech: AlignedCorpus,
        models: ModelLike | Sequence[ModelLike],
        pooling: Pooling,
        layers: Sequence[str] = (),
        precision: str = "exact",
    ):
        self.job, self.speech, self.pooling, self.precision = speech.job, speech, pooling, precision
        self.models = open_models(self.job, models, layers, pooling, precision)
        check_transcripts(self.models, speech.corpus)
        self._extracted: list[Vectors] = []

    def extract(self, model: Model, pooling: Pooling | None = None) -> Vectors:
        vectors = get_vectors(self.job, model, self.speech.recordings, pooling or self.pooling, self.speech.spans)
        self._extracted.append(vectors)
        return vectors

    def extract_log_mel(self) -> Vectors:
        """The mean and deviation of each band, for the baseline."""
        statistics = replace(self.pooling, deviation=True)
        (log_mel,) = open_models(self.job, LOG_MEL, (), statistics)
        return self.extract(log_mel, statistics)

    @cached_property
    def recordings(self) -> Recordings:
        """Without copies of the same audio."""
        recordings = self.speech.recordings
        usable = set(recordings.corpus.ids).intersection(*(vectors.ids for vectors in self._extracted))
        return without_copies(self.job, recordings.keeping(self.job, usable))

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Each row's ``id``, and for a phone or word its ``start`` and ``end``."""
        ids, spans = self.recordings.corpus.ids, self.speech.spans
        if spans is None:
            return pd.DataFrame({"id": ids})
        return spans.loc[spans["id"].isin(ids), ["id", "start", "end"]].reset_index(drop=True)

    def layer_inputs(self, model: Model, vectors: Vectors) -> list[LayerInput]:
        vectors = vectors.of(self.recordings.corpus.ids)
        contents = vectors.digest()
        return [
            LayerInput(model.name, layer, digest(contents, layer), partial(vectors.__getitem__, layer))
            for layer in vectors
        ]

    def extract_all(self, seed: int = 0, untrained: bool = False) -> list[tuple[Model, Vectors]]:
        """Every model's vectors, and if ``untrained`` those of a copy of each with random weights."""
        controls = [_untrained(model, seed) for model in self.models] if untrained else []
        return [(model, self.extract(model)) for model in self.models + controls]

    def study(
        self,
        targets: Targets,
        extracted: Sequence[tuple[Model, Vectors]],
        settings: ProbeSettings,
        group: str | None,
        by: Sequence[str] = (),
        with_sentences: bool = True,
    ) -> tuple[Study, list[LayerInput]]:
        """The study with its inputs: the ``extracted`` layers, and then the baselines. ``by`` names subgroup columns."""
        log_mel = self.extract_log_mel()
        table = targets.table()
        corpus = self.recordings.corpus
        table = table[table.index.isin(corpus.ids)]
        grouping = grouping_of(corpus, group, with_sentences)
        if grouping.has_too_few_sentences and targets.of_family("text"):
            self.job.note(
                "There are too few sentences to hold any out. Text targets would only measure memory, and are left out."
            )
            table = table.assign(**dict.fromkeys(targets.of_family("text"), np.nan))
        study = Study(
            corpus.name,
            Labels.from_frame(table),
            targets.families,
            grouping,
            settings,
            self.rows,
            owners=pd.Index(corpus.ids).get_indexer(self.rows["id"]),
            seconds=self._seconds(),
            subgroups=subgroups_of(self.speech.corpus, by).reindex(self.rows["id"]),
        )
        inputs = [one for model, vectors in extracted for one in self.layer_inputs(model, vectors)]
        width = self.models[0].wanted[-1].width
        inputs += study.baselines(2 * width if self.pooling.deviation else width)
        log_mel = log_mel.of(corpus.ids)
        return study, [*inputs, baseline("log-mel", log_mel.digest(), lambda: log_mel["log_mel"])]

    def describe(self, study: Study, targets: Targets, group: str | None) -> dict[str, Any]:
        """For the run record."""
        settings = {
            "pooling": self.pooling.name,
            "precision": self.precision,
            "group": group,
            "thresholds": asdict(targets.thresholds),
        }
        models = [model.provenance() for model in self.models]
        return {"models": models, "settings": settings, **targets.provenance(), **study.describe(settings)}

    def _seconds(self) -> np.ndarray:
        if self.speech.spans is None:
            return np.array([self.recordings.seconds(name) for name in self.rows["id"]])
        return (self.rows["end"] - self.rows["start"]).to_numpy()


def grouping_of(corpus: Corpus, group: str | None, hold_out_sentences: bool = True) -> Grouping:
    """``group`` names the column whose values must not cross splits; by default the speaker."""
    name, groups = groups_of(corpus, group)
    sentences = [sentence_of(utterance) for utterance in corpus] if hold_out_sentences else None
    test = validation = None
    if any(utterance.split for utterance in corpus):
        test = [utterance.split == "test" for utterance in corpus]
        validation = [utterance.split == "validation" for utterance in corpus]
    grouping = Grouping.of(
        len(corpus), groups, sentences, test, validation, group_name=name, split_origin=corpus.split_origin
    )
    return replace(grouping, must_not_cross=group not in (None, ONE_SPEAKER))


def check_split(
    corpus: Corpus, group: str | None, settings: ProbeSettings, by: Sequence[str] = (), labels: Collection[str] = ()
) -> None:
    """Refuse, before the long work, a corpus that cannot be divided as asked. ``labels`` are the columns to predict."""
    for label in labels:
        check_label_is_not_folder(corpus, label, group)
    grouping = grouping_of(corpus, group, hold_out_sentences=False)
    settings.splitter().split(grouping, "group" if list(labels) == [grouping.group_name] else None)
    subgroups_of(corpus, by)


def subgroups_of(corpus: Corpus, columns: Sequence[str]) -> pd.DataFrame:
    """The columns that ``--by`` names, by utterance id."""
    table = pd.DataFrame(index=corpus.ids)
    for column in columns:
        values = read_label(corpus, f"{column}:class")
        check_subgroups(values)
        table[values.name] = values
    return table


def _untrained(model: Model, seed: int) -> Model:
    if model.checkpoint.built is not None:
        raise InputError(
            f"{model.name} was built outside speechprobe; pass an untrained copy as a second model instead."
        )
    checkpoint = replace(model.checkpoint, name=f"{BASELINE}untrained:{model.name}", untrained_seed=seed)
    return replace(model, checkpoint=checkpoint, lowered="")
