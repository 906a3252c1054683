"""Fitting a MOS predictor to one fold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from speechprobe.corpus.recordings import Recordings
from speechprobe.engine.job import Job
from speechprobe.extract.loading import load
from speechprobe.extract.models import Model
from speechprobe.extract.step import Vectors, get_vectors
from speechprobe.probing.fitted import Mix, Scaler
from speechprobe.probing.folds import Fold
from speechprobe.probing.labels import Labels
from speechprobe.probing.mixing import learn_mix
from speechprobe.probing.ridge import Ridge
from speechprobe.quality.agreement import statistics
from speechprobe.quality.mos.heads import AttentionHead, RidgeHead
from speechprobe.quality.mos.predictor import LayerMix, MosPredictor, join
from speechprobe.quality.mos.settings import MosSettings, fixed_layers
from speechprobe.quality.mos.training import History, Trainer, rate_rows
from speechprobe.storage.cache import Store
from speechprobe.storage.digest import digest

LayersByModel = Sequence[Sequence[str]]
_CLIPS_FOR_SCALING = 200
_LARGEST_PROBLEM = 8000  # a ridge fit decomposes a square matrix of its rows or of its width, whichever are fewer


@dataclass(frozen=True)
class Fit:
    """``validation`` has the agreement statistics on the fold's stopping rows, and ``test`` its test rows' ratings."""

    predictor: MosPredictor
    validation: np.ndarray
    test: np.ndarray
    history: History | None = None


class Fitter:
    """``pooled`` holds each model's means and deviations, if the settings need them. Rows follow ``recordings``."""

    def __init__(
        self,
        job: Job,
        models: Sequence[Model],
        recordings: Recordings,
        pooled: Sequence[Vectors],
        labels: Labels,
        settings: MosSettings,
    ):
        self.job, self.models, self.recordings = job, models, recordings
        self.labels, self.settings, self._pooled = labels, settings, pooled
        self.ratings = labels.values[:, 0]
        self.states: list[Store] = []  # where unfinished training is saved

    def choose_layers(self, head: str, losses: Sequence[Mapping[str, float]]) -> list[list[str]]:
        """What the head reads of each model. ``losses`` has each model's validation loss by layer, if they were swept."""
        chosen = []
        for number, (model, rule) in enumerate(zip(self.models, self.settings.layers, strict=True)):
            if rule == "best" or (rule == "all" and head == "attention"):
                chosen.append([min(losses[number], key=losses[number].__getitem__)])
            elif rule == "all" and len(self.ratings) > _LARGEST_PROBLEM:
                chosen.append(_best_that_fit(model, losses[number], _LARGEST_PROBLEM // len(self.models)))
            else:
                chosen.append(fixed_layers(model, rule))
        return chosen

    def fit_ridge(self, fold: Fold, layers: LayersByModel, seed: int) -> Fit:
        limited, layer_mixes, parts = not self.settings.is_paper, [], []
        for number, names in enumerate(layers):
            states, mix = [self._statistics[number][name] for name in names], None
            if len(names) > 1 and self.settings.layers[number] != "all":
                scalers = [Scaler.fit(rows, torch.from_numpy(fold.train), limited) for rows in states]
                mix = Mix(scalers, self._layer_weights(number, names, fold, seed))
            layer_mixes.append(LayerMix(names, mix))
            parts.append(layer_mixes[-1].combine(states))
        inputs = join(parts)
        ridge = Ridge(inputs, self.labels, fold, limited)
        fit, encoded = ridge.fit([0])[0], ridge.encode([0])
        fitted = encoded.fitted(
            ridge.scaler, [fit.weight[None], fit.bias[None]], fit.validation_loss, fit.validation_score
        )
        head, validation = RidgeHead.of(fitted, self.settings.scale), fold.stopping.validation
        held_out = (fit.held_out * encoded.spread + encoded.offset)[0, 0, validation].cpu().numpy()
        return Fit(
            MosPredictor(layer_mixes, "ridge", head, self.settings.scale),
            statistics(self.ratings[validation], held_out.clip(*self.settings.scale)),
            rate_rows(head, lambda row: inputs[row : row + 1], fold.test),
        )

    def fit_attention(
        self, fold: Fold, layers: LayersByModel, every_layer: LayersByModel, seed: int, rival_mse: float
    ) -> Fit:
        """``every_layer`` names all that any fold reads, so that their frames are extracted in one pass."""
        settings, device, holdout = self.settings, self.job.device, fold.stopping
        layer_mixes, frames, width = [], [], 0
        for number, (model, names) in enumerate(zip(self.models, layers, strict=True)):
            weights = self._layer_weights(number, names, fold, seed)
            mix, by_clip = self._read_frames(model, names, every_layer[number], weights, holdout.train)
            layer_mixes.append(LayerMix(names, mix))
            frames.append(by_clip)
            width += len(mix.scalers[0].mean)
        tuned_models = self.models if settings.finetune else []
        encoders = [load(model.checkpoint, device, tuned=False, private_copy=True) for model in tuned_models]
        utterances = self.recordings.corpus.utterances

        def clip(row: int) -> Tensor:
            if not encoders:
                return join([by_clip[row].to(device) for by_clip in frames])
            parts = []
            for layer_mix, encoder in zip(layer_mixes, encoders, strict=True):
                samples = utterances[row].audio.load(encoder.rate or 0)
                parts.append(layer_mix.frames(encoder, samples, torch.is_grad_enabled()))
            return join(parts)

        folder = self._training_state(fold, [layers, seed, rival_mse]).folder
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            head = AttentionHead(width, settings.scale).to(device)
            trainer = Trainer(head, [encoder.model for encoder in encoders], settings.schedule, seed, folder)
            watched = {name: part for encoder in encoders for name, part in encoder.branches.items()}
            history = trainer.train(
                clip, self.ratings, holdout, settings.scale, rival_mse, watched, settings.watch_every
            )
        tuned = [encoder.model.state_dict() for encoder in encoders]
        return Fit(
            MosPredictor(layer_mixes, "attention", head, settings.scale, tuned),
            statistics(self.ratings[holdout.validation], rate_rows(head, clip, holdout.validation)),
            rate_rows(head, clip, fold.test),
            history,
        )

    @cached_property
    def _statistics(self) -> list[dict[str, Tensor]]:
        ids, device = self.recordings.corpus.ids, self.job.device
        return [
            {name: torch.from_numpy(rows).to(device) for name, rows in vectors.of(ids).items()}
            for vectors in self._pooled
        ]

    def _layer_weights(self, model_number: int, names: Sequence[str], fold: Fold, seed: int) -> Tensor:
        if self.settings.layers[model_number] != "mix":
            return torch.full((len(names),), 1 / len(names), device=self.job.device)
        states = [self._statistics[model_number][name] for name in names]
        return learn_mix(states, self.labels, fold, seed, self.settings.is_paper).weights

    def _training_state(self, fold: Fold, details: list) -> Store:
        clips = [self.recordings.keys[name] for name in self.recordings.corpus.ids]
        models = [model.checkpoint.identity() for model in self.models]
        question = digest(clips, models, asdict(self.settings), details, self.ratings, fold.digest())
        state = Store.open(self.job.cache, "training", {"of": question}, "Unfinished MOS training")
        state.describe()
        self.states.append(state)
        return state

    def _read_frames(
        self, model: Model, layers: Sequence[str], every_layer: Sequence[str], weights: Tensor, train: np.ndarray
    ) -> tuple[Mix, list[Tensor]]:
        """The layers' mix, and unless the encoder is to be fine-tuned, every clip's frames through it."""
        settings, ids = self.settings, self.recordings.corpus.ids
        width = next(layer.width for layer in model.wanted if layer.name == layers[0])
        scalers = [Scaler(torch.zeros(width), torch.ones(width))] * len(layers)  # the paper takes states as they are
        frames: list[Tensor] = []
        if not (settings.is_paper and settings.finetune):
            sample = [ids[row] for row in train[:: math.ceil(len(train) / _CLIPS_FOR_SCALING)]]
            needed = self.recordings.keeping(self.job, sample) if settings.finetune else self.recordings
            pooling = settings.frames_of(layers, evenly=bool((weights == weights[0]).all()))
            states = get_vectors(self.job, model.only(layers if pooling.averaged else every_layer), needed, pooling)
            if not settings.is_paper:
                samples = (torch.from_numpy(states.of(sample)[name]) for name in layers)
                scalers = [Scaler.fit(rows, torch.arange(len(rows))) for rows in samples]
            if pooling.averaged:  # the average is stored under the first layer's name
                frames = list(map(torch.from_numpy, states.of(ids).by_utterance(layers[0])))
            elif not settings.finetune:
                frames = [torch.zeros(())] * len(ids)
                for name, scaler, weight in zip(layers, scalers, weights.tolist(), strict=True):
                    for row, of_clip in enumerate(states.of(ids).by_utterance(name)):
                        frames[row] = frames[row] + weight * scaler(torch.from_numpy(of_clip))
        on_device = [Scaler(**{name: part.to(weights.device) for name, part in s.tensors().items()}) for s in scalers]
        return Mix(on_device, weights), frames


def _best_that_fit(model: Model, losses: Mapping[str, float], most_width: int) -> list[str]:
    """The best layers, in the model's order, whose means and deviations together are no wider than that."""
    ranked = sorted(model.wanted, key=lambda layer: losses[layer.name])
    count = max(1, int(np.searchsorted(np.cumsum([2 * layer.width for layer in ranked]), most_width, "right")))
    return [layer.name for layer in model.wanted if layer in ranked[:count]]
