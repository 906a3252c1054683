"""Choosing between a model's layers, and their weighted sum, for one label."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from speechprobe.engine.job import Job
from speechprobe.errors import InputError
from speechprobe.probing.baselines import BASELINE
from speechprobe.probing.labels import Labels
from speechprobe.probing.mixing import learn_mix
from speechprobe.probing.predictions import Part, Predictions
from speechprobe.probing.predictor import Predictor
from speechprobe.probing.probes import HeldOutPredictions, ProbeSettings, as_tensor
from speechprobe.probing.scoreboard import Scoreboard
from speechprobe.probing.splits import Fold, Split
from speechprobe.probing.step import LayerInput, probe_layers
from speechprobe.probing.study import Study, layers_of, standard_baselines
from speechprobe.progress import bar

WEIGHTED, BEST = "weighted", "best"


class Selection:
    """Making one probes every layer of ``model`` and the weighted sum of the ``mixed`` ones."""

    def __init__(self, job: Job, study: Study, inputs: Sequence[LayerInput], model: str, mixed: Sequence[str]):
        ((labels, split),) = study.splits
        self._job, self._settings, self._labels, self._split = job, study.settings, labels, split
        self._loaders = {one.layer: one.load for one in inputs if one.model == model}
        board = Scoreboard(labels, split, study.settings.seed)
        if board.flags[0]:
            raise InputError(f"The label {labels.names[0]} cannot be probed: {board.flags[0]}.")
        held_out, _ = probe_layers(job, inputs, labels, split, study.settings)
        single, baselines = layers_of(model, held_out), standard_baselines(held_out)
        self._mixed = {layer: self._load(layer) for layer in mixed}
        held_out[model, WEIGHTED], weights = _read_weighted(list(self._mixed.values()), labels, split, study.settings)
        ranking = _ranking(board, single, held_out[model, WEIGHTED], baselines)
        self.ranking = ranking.assign(
            weight=ranking["layer"].map(dict(zip(mixed, weights, strict=True))),
            corpus=study.corpus,
            model=model,
            target=labels.names[0],
        )
        self.held_out = Predictions(study.rows, study.settings.seed, [Part(labels, split, held_out)])

    def predictor(self, about: Mapping[str, Any]) -> Predictor:
        """The winner, trained for use."""
        winner = self.ranking.loc[self.ranking["saved"], "layer"].item()
        layers = self._mixed if winner == WEIGHTED else {winner: self._load(winner)}
        return _fit_predictor(layers, self._labels, self._split.final, self._settings, about)

    def _load(self, layer: str) -> Tensor:
        return as_tensor(layer, self._loaders[layer](), len(self._labels.values), self._job.device)


def _read_weighted(
    layers: Sequence[Tensor], labels: Labels, split: Split, settings: ProbeSettings
) -> tuple[HeldOutPredictions, np.ndarray]:
    """The weighted sum's readout, with weights learned afresh in each fold, and their mean."""
    weights = []
    with bar("Weighting layers", len(split.folds) * len(settings.each_seed)) as progress:

        def mixed(fold: Fold, seed: int) -> Tensor:
            mix = learn_mix(layers, labels, fold, seed)
            weights.append(mix.weights.cpu().numpy())
            progress.update()
            return mix(layers)

        return settings.cross_validate(mixed, labels, split), np.mean(weights, 0)


def _ranking(
    board: Scoreboard,
    single: Mapping[str, HeldOutPredictions],
    weighted: HeldOutPredictions,
    baselines: Mapping[str, HeldOutPredictions],
) -> pd.DataFrame:
    (chosen,), own_choice = board.chosen(single)
    verdict, is_class = board.best_layers(single, baselines).iloc[0], board.labels.is_class[0]
    shown = {"mean": board.mean, **baselines} if is_class else baselines  # a constant has no rank correlation
    entries = [(name, "layer", readout) for name, readout in single.items()]
    entries += [(BEST, BEST, own_choice), (WEIGHTED, WEIGHTED, weighted)]
    entries += [(BASELINE + name, "baseline", readout) for name, readout in shown.items()]
    rows = []
    for name, kind, readout in entries:
        scores = board.scores(readout).iloc[0]
        bounds = scores[["accuracy", "accuracy_low", "accuracy_high"]] if is_class else board.spearman(readout)[:, 0]
        extras = scores[["r2", "balanced_accuracy", "validation_loss", "n_train", "n_test"]]
        rows.append(
            {
                "layer": name,
                **dict(zip(("score", "score_low", "score_high"), bounds, strict=True)),
                "kind": kind,
                **extras,
            }
        )
    table = pd.DataFrame(rows).set_index("layer", drop=False)
    losses = table["validation_loss"]
    return table.assign(
        metric="accuracy" if is_class else "spearman",
        rank=losses[table["kind"] == "layer"].rank(method="first"),
        tied_with_best=table["layer"].isin(verdict["tied_layers"].split(";")),
        saved=table["layer"] == (WEIGHTED if len(single) > 1 and losses[WEIGHTED] < losses[chosen] else chosen),
        flag=verdict["flag"],
    ).reset_index(drop=True)


def _fit_predictor(
    layers: Mapping[str, Tensor], labels: Labels, fold: Fold, settings: ProbeSettings, about: Mapping[str, Any]
) -> Predictor:
    tensors = list(layers.values())
    mix = learn_mix(tensors, labels, fold, settings.seed) if len(tensors) > 1 else None
    fitted = next(settings.fit(mix(tensors) if mix else tensors[0], labels, fold, settings.seed), None)
    if fitted is None:
        raise InputError(f"Too few speakers have a value of {labels.names[0]} to train a predictor and stop it.")
    return Predictor(labels.names[0], labels.classes[0], list(layers), mix, fitted, about)
