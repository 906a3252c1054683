"""The rows that a command learns from: the utterances that every model can take, with their vectors and grouping."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from speechprobe.corpus.annotations import covering
from speechprobe.corpus.labels import read_label
from speechprobe.corpus.recordings import Recordings
from speechprobe.corpus.records import Corpus
from speechprobe.corpus.spans import SpannedCorpus
from speechprobe.corpus.speakers import ONE_SPEAKER, check_label_is_not_folder, groups_of
from speechprobe.corpus.splitting import sentence_of, without_copies
from speechprobe.errors import InputError, listed
from speechprobe.extract.checkpoint import LOG_MEL, MFCC, ModelLike
from speechprobe.extract.extraction import Pooling
from speechprobe.extract.models import Model, check_transcripts, open_models
from speechprobe.extract.step import Vectors, get_vectors
from speechprobe.features.spans import bare_phone
from speechprobe.probing.contrasts import check_subgroups
from speechprobe.probing.grouping import Grouping
from speechprobe.probing.labels import Labels
from speechprobe.probing.names import BASELINE
from speechprobe.probing.offsets import NEIGHBOUR, offset_scores
from speechprobe.probing.probes import ProbeSettings
from speechprobe.probing.step import LayerInput
from speechprobe.probing.study import Study, baseline
from speechprobe.storage.digest import digest
from speechprobe.workflows.speech import holds_phones_out, utterance_group
from speechprobe.workflows.targets import Targets

_SPECTRA = {"log_mel": "log-mel", "log_mel_context": "log-mel", "mfcc_context": "mfcc"}  # the baselines' names
_SPEAKERS_CROSS = " (the same speakers are in training and test)"


class Dataset:
    """Making one checks the models. Call `extract` for each, and then `recordings` holds the rows that all share."""

    def __init__(
        self,
        speech: SpannedCorpus,
        models: ModelLike | Sequence[ModelLike],
        pooling: Pooling,
        layers: Sequence[str] = (),
        precision: str = "exact",
    ):
        self.job, self.speech, self.pooling, self.precision = speech.job, speech, pooling, precision
        self.models = open_models(self.job, models, layers, pooling, precision)
        check_transcripts(self.models, speech.corpus)
        self._usable: list[Collection[str]] = []
        self._latest: tuple[Any, Any] = None, None

    def extract(self, model: Model, pooling: Pooling | None = None) -> Vectors:
        vectors = get_vectors(self.job, model, self.speech.recordings, pooling or self.pooling, self.speech.read_spans)
        self.keep(vectors.ids)
        return vectors

    def keep(self, utterances: Collection[str]) -> None:
        """Leave all the others out of the rows."""
        self._usable.append(utterances)

    def extract_spectra(self) -> Vectors:
        """For the baselines: each log-mel band's mean and deviation, or for single frames MFCCs and bands in context."""
        pooling = self.pooling if self._reads_frames else replace(self.pooling, deviation=True)
        (spectra,) = open_models(self.job, MFCC if self._reads_frames else LOG_MEL, (), pooling)
        return self.extract(spectra, pooling)

    @cached_property
    def recordings(self) -> Recordings:
        """Without copies of the same audio."""
        recordings = self.speech.recordings
        usable = set(recordings.corpus.ids).intersection(*self._usable)
        kept = without_copies(self.job, recordings.keeping(self.job, usable))
        self.job.settle_on(kept.corpus.ids)
        return kept

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Each row's ``id``, and for a span or frame its ``start`` and ``end``."""
        ids, spans = self.recordings.corpus.ids, self.speech.spans
        if spans is None:
            return pd.DataFrame({"id": ids})
        return spans.loc[spans["id"].isin(ids), ["id", "start", "end"]].reset_index(drop=True)

    def layer_inputs(self, name: str, vectors: Vectors, offset: float | None = None) -> list[LayerInput]:
        """The rows' own vectors, or the frames at one of the offsets from their onsets."""
        vectors = vectors.of(self.recordings.corpus.ids)
        contents = vectors.digest()
        if not self.speech.spanning.offsets:
            return [
                LayerInput(name, layer, digest(contents, layer), partial(vectors.__getitem__, layer))
                for layer in vectors
            ]
        offsets = self._read_spans["offset"]
        picks = np.flatnonzero(offsets.isna() if offset is None else offsets == offset)

        def load(layer: str) -> np.ndarray:
            return self._latest_layer(contents, layer, vectors)[picks]

        return [LayerInput(name, layer, digest(contents, layer, picks), partial(load, layer)) for layer in vectors]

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
        self._spectra = self.extract_spectra()
        table = targets.table()
        corpus = self.recordings.corpus
        table = table[table.index.isin(corpus.ids)]
        grouping, owners = grouping_of(corpus, utterance_group(corpus, group), with_sentences), self._owners
        if holds_phones_out(corpus, group):
            phones = self._of_rows(self.speech.phones_of_rows)["label"].map(bare_phone).to_numpy()
            grouping = Grouping.of(len(phones), phones, None, None, group_name="phone", remark=_SPEAKERS_CROSS)
            table, owners = self._testable_on_new_phones(table, phones), np.arange(len(phones))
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
            owners=owners,
            seconds=self._seconds(),
            subgroups=subgroups_of(self.speech.corpus, by).reindex(self.rows["id"]),
        )
        inputs = [one for model, vectors in extracted for one in self.layer_inputs(model.name, vectors)]
        width = self.models[0].wanted[-1].width
        inputs += study.baselines(2 * width if self.pooling.deviation else width)
        spectra = [one for one in self.layer_inputs("", self._spectra) if one.layer in _SPECTRA]
        return study, [*inputs, *(baseline(_SPECTRA[one.layer], one.key, one.load) for one in spectra)]

    def offset_scores(self, study: Study, extracted: Sequence[tuple[Model, Vectors]]) -> pd.DataFrame:
        """Each layer's score at each offset, beside that of a frame's MFCCs and of the true phone at that time."""
        inputs, phones = {}, self.speech.tier("phone")
        for offset in self.speech.spanning.offsets:
            heard = covering(self._read_spans[self._read_spans["offset"] == offset], phones)["label"]
            one_hot = pd.get_dummies(heard.map(bare_phone, na_action="ignore"), dummy_na=True).to_numpy(np.float32)
            (mfcc,) = (one for one in self.layer_inputs("", self._spectra, offset) if one.layer == "mfcc")
            inputs[offset] = [
                *(one for model, vectors in extracted for one in self.layer_inputs(model.name, vectors, offset)),
                baseline("mfcc", mfcc.key, mfcc.load),
                baseline(NEIGHBOUR, digest(one_hot), one_hot.copy),
            ]
        return offset_scores(self.job, study, inputs)

    def describe(self, study: Study, targets: Targets, group: str | None) -> dict[str, Any]:
        """For the run record."""
        settings: dict[str, Any] = {
            "pooling": self.pooling.name,
            "precision": self.precision,
            "group": group,
            "thresholds": asdict(targets.thresholds),
        }
        spanning = self.speech.spanning
        if self.pooling.unit in ("frame", "span") or spanning.offsets:
            settings |= {"unit": spanning.unit, "frames": spanning.each, "offsets": list(spanning.offsets)}
        baselines = [
            "mean",
            "random",
            *([] if study.seconds is None else ["duration"]),
            "log-mel",
            *(["mfcc"] * self._reads_frames),
        ]
        return {
            "settings": settings,
            "baselines": baselines,
            **targets.provenance(),
            **study.describe(settings),
            **self.provenance(),
        }

    def provenance(self) -> dict[str, Any]:
        """For the run record: the models, and how much speech was used."""
        return {"models": [model.provenance() for model in self.models], **extent(self.recordings)}

    @property
    def _reads_frames(self) -> bool:
        return self.pooling.unit == "frame" or bool(self.speech.spanning.offsets)

    @cached_property
    def _owners(self) -> np.ndarray:
        return pd.Index(self.recordings.corpus.ids).get_indexer(self.rows["id"])

    @cached_property
    def _read_spans(self) -> pd.DataFrame:
        spans = self.speech.read_spans
        assert spans is not None
        return spans[spans["id"].isin(self.recordings.corpus.ids)]

    def _of_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        assert self.speech.spans is not None
        return table[self.speech.spans["id"].isin(self.recordings.corpus.ids)]

    def _latest_layer(self, contents: str, layer: str, vectors: Vectors) -> np.ndarray:
        """All of a layer's offsets lie in one array, which is read once for them."""
        if self._latest[0] != (contents, layer):
            self._latest = (contents, layer), vectors[layer]
        return self._latest[1]

    def _testable_on_new_phones(self, table: pd.DataFrame, phones: np.ndarray) -> pd.DataFrame:
        """A class that only one phone has is never trained on when that phone is tested, so it is left out."""
        kept = {}
        for name, column in table.items():
            if isinstance(column.dtype, pd.CategoricalDtype):
                counts = pd.Series(phones).groupby(column.to_numpy()).nunique()
                if (counts > 1).sum() < 2:
                    self.job.note(f"{name} is left out: it has no two classes with several phones each.")
                    continue
                if lone := list(counts.index[counts == 1]):
                    self.job.note(f"In {name}, classes of only one phone are left out: {listed(lone)}.")
                column = column.cat.remove_categories(lone)
            kept[name] = column
        if not kept:
            raise InputError("--group phone needs a target whose classes have several phones each, such as manner.")
        return pd.DataFrame(kept)

    def _seconds(self) -> np.ndarray | None:
        if self.speech.spans is None:
            return np.array([self.recordings.seconds(name) for name in self.rows["id"]])
        lengths = (self.rows["end"] - self.rows["start"]).to_numpy()
        return lengths if lengths.all() else None  # frames and points have no length


def extent(recordings: Recordings) -> dict[str, Any]:
    """How much speech there is, for the run record."""
    corpus = recordings.corpus
    return {
        "corpus": corpus.name,
        "utterances": len(corpus),
        "speakers": len(set(groups_of(corpus, None).values or ()) - {None}) or None,
        "seconds": round(sum(map(recordings.seconds, corpus.ids)), 2),
    }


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
    if holds_phones_out(corpus, group):
        subgroups_of(corpus, by)
        return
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
