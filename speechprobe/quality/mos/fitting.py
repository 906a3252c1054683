"""Fitting a MOS predictor to one fold: the choice of layers, then the choice of head."""

import functools
import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speechprobe.corpus.recordings import Recordings
from speechprobe.engine.job import Job
from speechprobe.errors import InputError, unknown
from speechprobe.extract.extraction import Pooling
from speechprobe.extract.layers import mixable
from speechprobe.extract.loading import load
from speechprobe.extract.models import Model
from speechprobe.extract.step import get_vectors
from speechprobe.probing.fitted import Scaler
from speechprobe.probing.labels import Labels
from speechprobe.probing.mixing import Mix, learn_mix
from speechprobe.probing.probes import ProbeSettings
from speechprobe.probing.splits import Fold, Grouping, Split
from speechprobe.quality.agreement import statistics
from speechprobe.quality.mos.heads import AttentionHead, RidgeHead
from speechprobe.quality.mos.predictor import LayerMix, MosPredictor, join
from speechprobe.quality.mos.scale import Scale
from speechprobe.quality.mos.training import Clip, History, Schedule, Trainer, rate_rows
from speechprobe.storage.cache import Store
from speechprobe.storage.digest import digest

LAYER_RULES = ("best", "mix", "average", "last", "paper")
_CLIPS_FOR_SCALING = 200
_RIDGE = ProbeSettings("ridge")


@dataclass(frozen=True)
class MosSettings:
    """``layers`` has a layer's name or one of `LAYER_RULES` for each model. ``heads`` compete on validation data."""

    layers: Sequence[str]
    heads: Sequence[str]
    schedule: Schedule
    standardise: bool
    finetune: bool
    scale: Scale
    watch_every: int = 0

    @property
    def needs_statistics(self) -> bool:
        return "ridge" in self.heads or bool({"best", "mix"} & set(self.layers))

    def frames_of(self, layers: Sequence[str], evenly: bool = True) -> Pooling:
        """A plain average is taken during extraction, so that one array is stored rather than one for each layer."""
        return Pooling("frame", averaged=len(layers) > 1 and evenly and not self.standardise)


@dataclass(frozen=True)
class Fit:
    predictor: MosPredictor
    validation: np.ndarray
    test: np.ndarray
    history: History | None = None


def layer_rules(models: Sequence[Model], given: Sequence[str]) -> list[str]:
    if len(given) not in (1, len(models)):
        raise InputError(f"Give one --layer for all models, or one for each of the {len(models)}.")
    rules = list(given) * (len(models) // len(given))
    for model, rule in zip(models, rules, strict=True):
        if model.checkpoint.reads_text:
            raise InputError(f"{model.name} reads text, and cannot hear quality.")
        if rule not in (names := [*LAYER_RULES, *(layer.name for layer in model.wanted)]):
            raise unknown(f"layer of {model.name}", rule, names)
    return rules


def fixed_layers(model: Model, rule: str) -> list[str]:
    """The layers that a rule other than "best" reads. "paper" is Table 1 of Lan et al."""
    names = [layer.name for layer in model.wanted]
    if rule == "paper":
        config = (
            model.checkpoint.path / "config.json"
            if model.checkpoint.family == "waveform" and model.checkpoint.path
            else None
        )
        rule = "average" if config and json.loads(config.read_bytes())["model_type"] == "wavlm" else "last"
    if rule in ("mix", "average"):
        return mixable(model.wanted, as_frames=True)
    return [names[-1] if rule == "last" else rule]


class Fitter:
    """``statistics`` holds each model's pooled layers, if the recipe needs them. Rows follow ``recordings``."""

    def __init__(
        self,
        job: Job,
        models: Sequence[Model],
        recordings: Recordings,
        statistics: Sequence[dict[str, Tensor]],
        labels: Labels,
        grouping: Grouping,
        recipe: MosSettings,
    ):
        self.job, self.models, self.recordings, self.statistics = job, models, recordings, statistics
        self.labels, self.grouping, self.recipe = labels, grouping, recipe
        self.ratings = labels.values[:, 0]
        self.states: list[Store] = []

    def sweep(self, fold: Fold, seed: int) -> list[dict[str, np.ndarray]]:
        """Each layer's agreement, by ridge probes in folds within this fold's training and validation rows."""
        rows = np.union1d(fold.train, fold.validation)
        try:
            inner = replace(self.grouping, test=None, validation=None).of_rows(rows).split(seed)
        except InputError:  # too few rows to divide again
            train, validation = (np.searchsorted(rows, part) for part in fold[:2])
            inner = Split([only := Fold(train, validation, validation)], rows, None, "", only)
        labels = replace(self.labels, values=self.labels.values[rows])
        truth = labels.values[inner.test_rows, 0]
        return [
            {
                name: statistics(truth, _RIDGE.cross_validate(vectors[rows], labels, inner).predictions[0, :, 0])
                for name, vectors in layers.items()
            }
            for layers in self.statistics
        ]

    def choose_layers(self, sweep: Sequence[dict[str, np.ndarray]]) -> list[list[str]]:
        return [
            [min(sweep[number], key=lambda name: sweep[number][name][0])]
            if rule == "best"
            else fixed_layers(model, rule)
            for number, (model, rule) in enumerate(zip(self.models, self.recipe.layers, strict=True))
        ]

    def fit(self, fold: Fold, layers: Sequence[Sequence[str]], every_layer: Sequence[Sequence[str]], seed: int) -> Fit:
        """``every_layer`` names all that any fold reads, so that their frames are extracted in one pass."""
        weights = [
            learn_mix([self.statistics[number][name] for name in own], self.labels, fold, seed).weights
            if rule == "mix"
            else torch.full((len(own),), 1 / len(own), device=self.job.device)
            for number, (own, rule) in enumerate(zip(layers, self.recipe.layers, strict=True))
        ]
        fits: list[Fit] = []
        if "ridge" in self.recipe.heads:
            fits.append(self._fit_ridge(fold, layers, weights))
        if "attention" in self.recipe.heads:
            rival = fits[0].validation[0] if fits else math.inf
            fits.append(self._fit_attention(fold, layers, every_layer, weights, seed, rival))
        return min(fits, key=lambda fit: fit.validation[0])

    def _fit_ridge(self, fold: Fold, layers: Sequence[Sequence[str]], weights: Sequence[Tensor]) -> Fit:
        layer_mixes, parts = [], []
        for pooled, own, own_weights in zip(self.statistics, layers, weights, strict=True):
            mix = Mix([Scaler.fit(pooled[name], torch.from_numpy(fold.train)) for name in own], own_weights)
            layer_mixes.append(LayerMix(own, mix))
            parts.append(mix([pooled[name] for name in own]))
        inputs = join(parts)
        head = RidgeHead.of(next(_RIDGE.fit(inputs, self.labels, fold, 0)), self.recipe.scale)
        return self._scored(
            MosPredictor(layer_mixes, "ridge", head, self.recipe.scale), lambda row: inputs[row : row + 1], fold
        )

    def _fit_attention(
        self,
        fold: Fold,
        layers: Sequence[Sequence[str]],
        every_layer: Sequence[Sequence[str]],
        weights: Sequence[Tensor],
        seed: int,
        rival: float,
    ) -> Fit:
        recipe, device = self.recipe, self.job.device
        read = [
            self._read_frames(*parts, fold) for parts in zip(self.models, layers, every_layer, weights, strict=True)
        ]
        layer_mixes = [layer_mix for layer_mix, _ in read]
        encoders = (
            [load(model.checkpoint, device, tuned=False, private_copy=True) for model in self.models]
            if recipe.finetune
            else []
        )
        audio = [utterance.audio for utterance in self.recordings.corpus]

        def clip(row: int) -> Tensor:
            if not encoders:
                return join([frames[row].to(device) for _, frames in read])
            pairs = zip(layer_mixes, encoders, strict=True)
            return join([r.frames(e, audio[row].load(e.rate or 0), torch.is_grad_enabled()) for r, e in pairs])

        question = [
            {name: self.recordings.keys[name] for name in self.recordings.corpus.ids},
            [m.checkpoint.identity() for m in self.models],
            layers,
            asdict(recipe),
            seed,
            rival,
        ]
        state = Store.open(
            self.job.cache, "training", {"of": digest(question, self.ratings, *fold)}, "Unfinished MOS training"
        )
        state.describe()
        self.states.append(state)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            head = AttentionHead(sum(len(layer_mix.mix.scalers[0].mean) for layer_mix in layer_mixes), recipe.scale).to(
                device
            )
            trainer = Trainer(head, [encoder.model for encoder in encoders], recipe.schedule, seed, state.folder)
            watched = {name: part for encoder in encoders for name, part in encoder.branches.items()}
            history = trainer.train(clip, self.ratings, fold, recipe.scale, rival, watched, recipe.watch_every)
        tuned = [encoder.model.state_dict() for encoder in encoders]
        return replace(
            self._scored(MosPredictor(layer_mixes, "attention", head, recipe.scale, tuned), clip, fold), history=history
        )

    def _read_frames(
        self, model: Model, layers: Sequence[str], every_layer: Sequence[str], weights: Tensor, fold: Fold
    ) -> tuple[LayerMix, list[Tensor]]:
        """The layer_mix, and unless the encoder is to be fine-tuned, every clip's frames through it."""
        recipe, ids = self.recipe, self.recordings.corpus.ids
        width = next(layer.width for layer in model.wanted if layer.name == layers[0])
        scalers = [Scaler(torch.zeros(width), torch.ones(width))] * len(layers)
        sample = [ids[row] for row in fold.train[:: math.ceil(len(fold.train) / _CLIPS_FOR_SCALING)]]
        frames: list[Any] = [0] * len(ids)
        if recipe.standardise or not recipe.finetune:
            needed = self.recordings.keeping(self.job, sample) if recipe.finetune else self.recordings
            pooling = recipe.frames_of(layers, evenly=bool((weights == weights[0]).all()))
            averaged = pooling.averaged
            states = get_vectors(self.job, model.only(layers if averaged else every_layer), needed, pooling)
            if recipe.standardise:
                samples = (torch.from_numpy(states.of(sample)[name]) for name in layers)
                scalers = [Scaler.fit(rows, torch.arange(len(rows))) for rows in samples]
            for name, scaler, weight in zip(
                layers[:1] if averaged else layers, scalers, [1.0] if averaged else weights.tolist(), strict=False
            ):
                for row, own in enumerate([] if recipe.finetune else states.of(ids).by_utterance(name)):
                    frames[row] = frames[row] + weight * scaler(torch.from_numpy(own))
        return LayerMix(
            layers, Mix([Scaler(*(t.to(weights.device) for t in scaler)) for scaler in scalers], weights)
        ), frames

    def _scored(self, predictor: MosPredictor, clip: Clip, fold: Fold) -> Fit:
        rate = functools.partial(rate_rows, predictor.head, clip)
        return Fit(predictor, statistics(self.ratings[fold.validation], rate(fold.validation)), rate(fold.test))
