"""Choosing what a predictor reads: one layer of one of the models, or a weighted sum of a model's layers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from speechprobe.engine.job import Job
from speechprobe.errors import InputError
from speechprobe.probing.fitted import Mix
from speechprobe.probing.folds import Fold
from speechprobe.probing.intervals import difference_test
from speechprobe.probing.learning_curve import learning_curve
from speechprobe.probing.mixing import learn_mix
from speechprobe.probing.names import BASELINE, BEST, PROCEDURE, WEIGHTED
from speechprobe.probing.predictions import Part, Predictions
from speechprobe.probing.predictor import Head, Predictor
from speechprobe.probing.probes import HeldOutPredictions, as_tensor
from speechprobe.probing.scoreboard import Scoreboard, bounded
from speechprobe.probing.step import LayerInput, LayerName, probe_layers
from speechprobe.probing.study import Study, standard_baselines
from speechprobe.progress import bar

_EXTRAS = ["r2", "accuracy", "balanced_accuracy", "macro_f1", "validation_loss", "n_train", "n_test"]


class _Board(NamedTuple):
    """The labels that share a split, with the held-out predictions of every contender and baseline."""

    board: Scoreboard
    held_out: dict[LayerName, HeldOutPredictions]


class Selection:
    """Making one probes every layer, and for a single label also the weighted sum of each model's ``mixed`` layers.

    ``costs`` has each layer's, with its ``gflops`` among them. With ``within``, the cheapest contender is taken whose
    validation score is no further than that below the best one's.
    """

    def __init__(
        self,
        job: Job,
        study: Study,
        inputs: Sequence[LayerInput],
        mixed: Mapping[str, Sequence[str]],
        costs: Mapping[LayerName, Mapping[str, Any]],
        within: float | None = None,
    ):
        self._job, self._study, self._settings, self._within = job, study, study.settings, within
        self._inputs = {(one.model, one.layer): one for one in inputs if one.model in mixed}
        self._mixed, self._costs = mixed, dict(costs)
        self._weights: dict[LayerName, float] = {}
        boards = [study.scoreboard(labels, split) for labels, split in study.splits]
        for board in boards:
            for label, flag in zip(board.labels.names, board.flags, strict=True):
                if flag:
                    raise InputError(f"The label {label} cannot be probed: {flag}.")
        self._parts = [
            _Board(board, probe_layers(job, inputs, board.labels, board.split, self._settings)[0]) for board in boards
        ]
        self._contenders = list(self._inputs)
        for model, layers in mixed.items() if len(study.labels.names) == 1 else ():
            held_out = self._parts[0].held_out
            held_out[model, WEIGHTED] = (
                self._cross_validate_mix(model) if len(layers) > 1 else held_out[model, layers[0]]
            )
            self._weights.setdefault((model, layers[0]), 1.0)
            self._costs[model, WEIGHTED] = costs[model, layers[-1]]
            self._contenders += [(model, WEIGHTED)] * (len(layers) > 1)
        over_folds = [[measure.mean((1, 2)) for measure in self._validation(part)] for part in self._parts]
        self.model, self.layer = self._contenders[self._choice(*map(np.hstack, zip(*over_folds, strict=True)))]

    @property
    def layers(self) -> list[str]:
        """Those that the winner reads."""
        return list(self._mixed[self.model]) if self.layer == WEIGHTED else [self.layer]

    def tables(self) -> dict[str, Any]:
        """The fields of `Results`."""
        pieces: dict[str, list[pd.DataFrame]] = defaultdict(list)
        rankings, curves = [], []
        for part in self._parts:
            board, contenders = part.board, {self._name(key): part.held_out[key] for key in self._contenders}
            # Labels with other folds have no say in a fold's choice, since they train on its test rows.
            losses, scores = (measure.transpose(1, 2, 0, 3) for measure in self._validation(part))
            by_fold = np.array([list(map(self._choice, *of_seed)) for of_seed in zip(losses, scores, strict=True)])
            procedure = board.as_chosen(contenders, by_fold[:, :, None].repeat(len(board.labels.names), 2))
            choice = [self._name((self.model, self.layer))] * len(board.labels.names), procedure
            self._study.add_contrasts(pieces, board, self.model, contenders, choice)
            verdicts = board.best_layers(contenders, standard_baselines(part.held_out), choice)
            rankings.append(self._ranking(part, procedure, verdicts))
            # A weighted sum's curve is that of the layer that weighs most in it.
            key = max(((self.model, layer) for layer in self.layers), key=lambda key: self._weights.get(key, 0))
            curves.append(learning_curve(self._job, self._study, board, self._inputs[key], part.held_out[key]))
        names = {"corpus": self._study.corpus, "study": " + ".join(self._mixed)}
        layers = pd.concat(rankings).sort_values(
            "target", key=lambda t: t.map(self._study.labels.names.index), kind="stable"
        )
        parts = [Part(part.board.labels, part.board.split, part.held_out) for part in self._parts]
        return self._study.joined(pieces) | {
            "layers": layers.reset_index(drop=True).assign(**names),
            "learning_curve": pd.concat(curves, ignore_index=True).assign(**names),
            "held_out": Predictions(self._study.rows, self._settings.seed, parts),
        }

    def predictor(self, about: Mapping[str, Any]) -> Predictor:
        """The winner, trained for use."""
        layers, seed, heads = self._load(self.model, self.layers), self._settings.seed, {}
        mix = self._learn_mix(layers, self._parts[0].board.split.final, seed) if self.layer == WEIGHTED else None
        for board, _ in self._parts:
            for column, label in enumerate(board.labels.names):
                fits = self._settings.fit(
                    mix(layers) if mix else layers[0], board.labels.of([column]), board.split.final, seed
                )
                if (fitted := next(fits, None)) is None:
                    raise InputError(f"Too few speakers have a value of {label} to train a predictor and stop it.")
                heads[label] = Head(label, board.labels.classes[column], fitted)
        return Predictor([heads[label] for label in self._study.labels.names], self.layers, mix, about)

    def trained_rows(self) -> np.ndarray:
        return np.unique(np.concatenate([part.board.split.final.seen for part in self._parts]))

    def _name(self, key: LayerName) -> str:
        return key[1] if len(self._mixed) == 1 else f"{key[1]} of {key[0].replace(';', ',')}"

    def _validation(self, part: _Board) -> tuple[np.ndarray, np.ndarray]:
        """(contenders, seeds, folds, labels): the losses as shares of guessing's, and the scores."""
        labels, contenders = part.board.labels, [part.held_out[key] for key in self._contenders]
        of_guessing = np.array([1 - 1 / len(classes) if classes else 1 for classes in labels.classes])
        losses, scores = zip(*((one.validation, one.validation_scores) for one in contenders), strict=True)
        return np.nan_to_num(losses) / of_guessing, np.nan_to_num(scores)

    def _choice(self, losses: np.ndarray, scores: np.ndarray) -> int:
        """From (contenders, labels) results on validation data."""
        loss = losses.mean(1)
        best = int(loss.argmin())
        if self._within is None:
            return best
        near = np.flatnonzero((scores >= scores[best] - self._within).all(1)).tolist()
        return min(near, key=lambda number: (self._costs[self._contenders[number]]["gflops"], loss[number]))

    def _ranking(self, part: _Board, procedure: HeldOutPredictions, verdicts: pd.DataFrame) -> pd.DataFrame:
        board, scores = part.board, part.board.scores
        single = {self._name(key): part.held_out[key] for key in self._inputs}
        entries = [(*key, "layer", part.held_out[key]) for key in self._inputs]
        entries.append((self.model, BEST, BEST, board.choose(single)[1]))
        entries += [(*key, WEIGHTED, held_out) for key, held_out in part.held_out.items() if key[1] == WEIGHTED]
        entries.append((self.model, PROCEDURE, PROCEDURE, procedure))
        baselines = {"mean": board.mean, **standard_baselines(part.held_out)}
        entries += [(self.model, BASELINE + name, "baseline", held_out) for name, held_out in baselines.items()]
        draws = np.stack([scores.task_draws(part.held_out[key]) for key in self._contenders])
        # Each label's own favourite, whatever it costs and whatever the other labels prefer.
        preferred, columns = self._validation(part)[0].sum((1, 2)).argmin(0), np.arange(len(board.labels.names))
        is_top = np.nan_to_num(draws[:, 1:], nan=-np.inf) == np.nan_to_num(draws[:, 1:], nan=-np.inf).max(0)
        wins, tied = (is_top / is_top.sum(0)).mean(1), verdicts["tied_layers"].str.split(";")
        tables = []
        for model, layer, kind, held_out in entries:
            key = model, layer
            own: dict[str, Any] = {"layer": layer, **bounded("score", scores.task_score(held_out)), "kind": kind}
            own |= {**board.table(held_out)[_EXTRAS], "metric": scores.task_metrics, "target": board.labels.names}
            own |= {"model": model, "saved": key == (self.model, self.layer), "weight": self._weights.get(key, np.nan)}
            own |= {
                "tied_with_best": [self._name(key) in names for names in tied],
                "preferred": False,
                **self._costs.get(key, {}),
            }
            if key in self._contenders:
                number = self._contenders.index(key)
                test = difference_test(draws[number] - draws[preferred, :, columns].T, scores.units)
                own |= {"preferred": preferred == number, "wins": wins[number], "difference": test["difference"]}
                own |= {"difference_low": test["low"], "difference_high": test["high"]}
                own["validation_score"] = held_out.validation_scores.mean((0, 1))
            table = pd.DataFrame(own).join(verdicts[["flag", "reason", "matched_by"]])
            # A constant has no rank correlation, and a label that is the duration is not set against it.
            is_moot = {f"{BASELINE}mean": ~board.labels.is_class, f"{BASELINE}duration": board.is_duration}.get(layer)
            tables.append(table if is_moot is None else table[~is_moot])
        ranking = pd.concat(tables, ignore_index=True)
        of_layers = ranking[ranking["kind"] == "layer"].groupby("target")["validation_loss"]
        return ranking.assign(rank=of_layers.rank(method="first"))

    def _cross_validate_mix(self, model: str) -> HeldOutPredictions:
        """The weighted sum's predictions, with weights learned afresh in each fold. Their mean is kept."""
        board, layers, weights = self._parts[0].board, self._load(model, self._mixed[model]), []
        with bar("Weighting layers", len(board.split.folds) * len(self._settings.each_seed)) as progress:

            def mixed(fold: Fold, seed: int) -> Tensor:
                mix = self._learn_mix(layers, fold, seed)
                weights.append(mix.weights.cpu().numpy())
                progress.update()
                return mix(layers)

            held_out = self._settings.cross_validate(mixed, board.labels, board.split)
        self._weights |= {
            (model, layer): weight for layer, weight in zip(self._mixed[model], np.mean(weights, 0), strict=True)
        }
        return held_out

    def _learn_mix(self, layers: Sequence[Tensor], fold: Fold, seed: int) -> Mix:
        return learn_mix(layers, self._parts[0].board.labels, fold, seed, self._settings.is_paper)

    def _load(self, model: str, layers: Sequence[str]) -> list[Tensor]:
        rows = len(self._study.labels.values)
        return [as_tensor(layer, self._inputs[model, layer].load(), rows, self._job.device) for layer in layers]
