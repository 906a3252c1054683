"""Choosing between a model's layers, and their weighted sum, for one label."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from speechprobe.engine.job import Job
from speechprobe.errors import InputError
from speechprobe.probing.folds import Fold
from speechprobe.probing.mixing import Mix, learn_mix
from speechprobe.probing.names import BASELINE, BEST, PROCEDURE, WEIGHTED
from speechprobe.probing.predictions import Part, Predictions
from speechprobe.probing.predictor import Predictor
from speechprobe.probing.probes import HeldOutPredictions, as_tensor
from speechprobe.probing.scoreboard import Layers, bounded
from speechprobe.probing.step import LayerInput, probe_layers
from speechprobe.probing.study import Study, layers_of, standard_baselines
from speechprobe.progress import bar

_EXTRAS = ["r2", "accuracy", "balanced_accuracy", "macro_f1", "validation_loss", "n_train", "n_test"]


class Selection:
    """Making one probes every layer of ``model``, and the weighted sum of the ``mixed`` ones."""

    def __init__(self, job: Job, study: Study, inputs: Sequence[LayerInput], model: str, mixed: Sequence[str]):
        ((self._labels, self._split),) = study.splits
        self._job, self._study, self._settings, self._model = job, study, study.settings, model
        self._loaders = {one.layer: one.load for one in inputs if one.model == model}
        self._board = study.scoreboard(self._labels, self._split)
        if self._board.flags[0]:
            raise InputError(f"The label {self._labels.names[0]} cannot be probed: {self._board.flags[0]}.")
        self._held_out, _ = probe_layers(job, inputs, self._labels, self._split, self._settings)
        self._single = layers_of(model, self._held_out)
        self._mixed = {layer: self._load(layer) for layer in mixed}
        self._weights = np.ones(1)
        self._contenders = dict(self._single)
        if len(mixed) > 1:
            self._contenders[WEIGHTED], self._weights = self._cross_validate_mix()
        self._held_out[model, WEIGHTED] = self._contenders.get(WEIGHTED, self._single[mixed[0]])
        (self._winner,), _ = self._board.choose(self._contenders)

    def tables(self) -> dict[str, Any]:
        """The fields of `Results`."""
        pieces: dict[str, list[pd.DataFrame]] = defaultdict(list)
        procedure = self._study.add_contrasts(pieces, self._board, self._model, self._contenders)
        held_out = Predictions(self._study.rows, self._settings.seed, [Part(self._labels, self._split, self._held_out)])
        return self._study.joined(pieces) | {"layers": self._ranking(procedure), "held_out": held_out}

    def predictor(self, about: Mapping[str, Any]) -> Predictor:
        """The winner, trained for use."""
        labels, fold, seed = self._labels, self._split.final, self._settings.seed
        mix = self._learn_mix(fold, seed) if self._winner == WEIGHTED else None
        vectors = mix(list(self._mixed.values())) if mix else self._load(self._winner)
        fitted = next(self._settings.fit(vectors, labels, fold, seed), None)
        if fitted is None:
            raise InputError(f"Too few speakers have a value of {labels.names[0]} to train a predictor and stop it.")
        layers = list(self._mixed) if mix else [self._winner]
        return Predictor(labels.names[0], labels.classes[0], layers, mix, fitted, about)

    def _ranking(self, procedure: HeldOutPredictions) -> pd.DataFrame:
        board, is_class = self._board, self._labels.is_class[0]
        baselines = standard_baselines(self._held_out)
        verdict = board.best_layers(self._contenders, baselines).iloc[0]
        if board.is_duration[0]:
            baselines.pop("duration", None)
        shown: Layers = (
            {"mean": board.mean, **baselines} if is_class else baselines
        )  # a constant has no rank correlation
        entries = [(name, "layer", held_out) for name, held_out in self._single.items()]
        entries.append((BEST, BEST, board.choose(self._single)[1]))
        entries.append((WEIGHTED, WEIGHTED, self._held_out[self._model, WEIGHTED]))
        entries.append((PROCEDURE, PROCEDURE, procedure))
        entries += [(BASELINE + name, "baseline", held_out) for name, held_out in shown.items()]
        rows = []
        for name, kind, held_out in entries:
            bounds = board.scores.score(held_out) if is_class else board.scores.spearman(held_out)
            extras = board.table(held_out).iloc[0][_EXTRAS]
            rows.append({"layer": name, **bounded("score", bounds[:, 0]), "kind": kind, **extras})
        table = pd.DataFrame(rows)
        return table.assign(
            metric=verdict["metric"] if is_class else "spearman",
            rank=table.loc[table["kind"] == "layer", "validation_loss"].rank(method="first"),
            tied_with_best=table["layer"].isin(verdict["tied_layers"].split(";")),
            saved=table["layer"] == self._winner,
            flag=verdict["flag"],
            matched_by=verdict["matched_by"],
            weight=table["layer"].map(dict(zip(self._mixed, self._weights, strict=True))),
            corpus=self._study.corpus,
            model=self._model,
            target=self._labels.names[0],
        )

    def _cross_validate_mix(self) -> tuple[HeldOutPredictions, np.ndarray]:
        """The weighted sum's predictions, with weights learned afresh in each fold; and the weights' mean."""
        weights = []
        with bar("Weighting layers", len(self._split.folds) * len(self._settings.each_seed)) as progress:

            def mixed(fold: Fold, seed: int) -> Tensor:
                mix = self._learn_mix(fold, seed)
                weights.append(mix.weights.cpu().numpy())
                progress.update()
                return mix(list(self._mixed.values()))

            return self._settings.cross_validate(mixed, self._labels, self._split), np.mean(weights, 0)

    def _learn_mix(self, fold: Fold, seed: int) -> Mix:
        return learn_mix(list(self._mixed.values()), self._labels, fold, seed, self._settings.is_paper)

    def _load(self, layer: str) -> Tensor:
        return as_tensor(layer, self._loaders[layer](), len(self._labels.values), self._job.device)
