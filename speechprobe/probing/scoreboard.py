"""From held-out predictions to the tables of scores and of best layers."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from speechprobe.probing.folds import Split
from speechprobe.probing.intervals import Resampler, interval
from speechprobe.probing.labels import Labels
from speechprobe.probing.names import BOUNDS
from speechprobe.probing.probes import HeldOutPredictions, training_mean
from speechprobe.probing.scores import HeldOutScores
from speechprobe.probing.verdict import Candidate, PairedTest

CONSTANT, TOO_FEW, NOT_READ = "constant", "too few values", "no better than baselines"
IS_THE_TARGET = "is the target"
Layers = Mapping[str, HeldOutPredictions]
Choice = tuple[list[str], HeldOutPredictions]  # each target's layer, and the predictions of each fold's own


class Scoreboard:
    """The scores of the targets that share a split.

    ``seconds`` is each row's length. A target that is that length itself is not set against the duration baseline.
    """

    def __init__(self, labels: Labels, split: Split, seed: int, seconds: np.ndarray | None = None):
        self.labels, self.split, self._seed = labels, split, seed
        self.mean = training_mean(labels, split)
        self._resampler = Resampler.of(split, seed)
        truth = np.where(np.isnan(self.mean.predictions[0]), np.nan, labels.values[split.test_rows])
        self.scores = HeldOutScores(labels, truth, self._resampler)
        ranges = np.stack([_range(labels.values[fold.train]) for fold in split.folds])
        self._ranges = np.where(ranges > 0, ranges, _range(labels.values))[split.test_folds]
        has_values = np.isfinite(labels.values).sum(0) > 1
        self.flags = np.select([has_values & ~labels.varies, ~self.scores.is_scorable], [CONSTANT, TOO_FEW], "")
        self.is_duration = np.array([_is_duration(values, seconds) for values in labels.values.T]) & ~labels.is_class

    def scores_within(self, rows: np.ndarray) -> HeldOutScores:
        """On the test rows that a mask picks, with the same resamples."""
        return HeldOutScores(self.labels, np.where(rows[:, None], self.scores.truth, np.nan), self._resampler)

    def table(
        self, held_out: HeldOutPredictions, duration: HeldOutPredictions | None = None, comparisons: int = 1
    ) -> pd.DataFrame:
        """A row for each target. The interval of the gain over ``duration`` allows for ``comparisons`` layers."""
        scores = self.scores
        columns = {"mse": self._scaled_error(held_out)}
        for metric, bounds in scores.all_metrics(held_out).items():
            columns |= bounded(metric, bounds)
        columns["macro_f1"] = scores.macro_f1(held_out)
        gain = np.full((3, len(self.flags)), np.nan)
        with warnings.catch_warnings(action="ignore"):
            if duration is not None:
                gain = interval(scores.score_draws(held_out) - scores.score_draws(duration), scores.units, comparisons)
            columns |= bounded("gain_over_duration", np.where(self.is_duration, np.nan, gain))
            columns["seed_sd"] = scores.seed_deviation(held_out)
            columns["validation_loss"] = np.nanmean(held_out.validation, (0, 1))
        flags = np.where(self.is_duration, IS_THE_TARGET, self.flags) if held_out is duration else self.flags
        known = np.isfinite(self.labels.values)
        return (
            pd.DataFrame(columns)
            .mask(pd.Series(flags != ""), axis=0)
            .assign(
                target=self.labels.names,
                metric=scores.metrics,
                n_train=np.mean([known[fold.train].sum(0) for fold in self.split.folds], 0).round().astype(int),
                n_test=np.where(self.flags == "", scores.rows, known[self.split.test_rows].sum(0)),
                flag=flags,
            )
        )

    def choose(self, layers: Layers) -> Choice:
        """Each target's layer with the least validation loss, and the predictions when each fold uses its own choice."""
        validation = np.nan_to_num(np.stack([candidate.validation for candidate in layers.values()]))
        names = [list(layers)[number] for number in validation.sum((1, 2)).argmin(0)]
        return names, self.as_chosen(layers, validation.argmin(0))

    def as_chosen(self, layers: Layers, by_fold: np.ndarray) -> HeldOutPredictions:
        """The predictions for (seeds, folds, targets) choices, each a position in ``layers``."""
        candidates = list(layers.values())
        by_row = by_fold[:, self.split.test_folds]
        widths = [columns.stop - columns.start for columns in self.labels.probability_columns]
        choices = HeldOutPredictions(by_row, by_row, by_row, by_row.repeat(widths, 2), by_fold, by_fold)
        chosen = HeldOutPredictions(*map(np.copy, candidates[0]))
        for number, candidate in enumerate(candidates):
            for kept, offered, choice in zip(chosen, candidate, choices, strict=True):
                np.copyto(kept, offered, where=choice == number)
        return chosen

    def best_layers(self, layers: Layers, baselines: Layers, choice: Choice | None = None) -> pd.DataFrame:
        """For each target, the layer to use with its own score, the score of choosing a layer so, and the verdict."""
        names, chosen = choice or self.choose(layers)
        bounds = {name: self.scores.score(layers[name]) for name in set(names)}
        of_named = np.stack([bounds[name][:, column] for column, name in enumerate(names)], 1)
        verdicts = pd.DataFrame(self._verdicts(layers, names, chosen, baselines))
        has_layer = verdicts["flag"] == ""
        table = pd.DataFrame(
            {
                "target": self.labels.names,
                "layer": np.where(has_layer, names, ""),
                "metric": self.scores.metrics,
                **bounded("layer_score", np.where(has_layer, of_named, np.nan)),
                **bounded("score", np.where(self.flags == "", self.scores.score(chosen), np.nan)),
                "mse": np.where(self.flags == "", self._scaled_error(chosen), np.nan),
            }
        )
        return table.join(verdicts)

    def _verdicts(
        self, layers: Layers, names: list[str], chosen: HeldOutPredictions, baselines: Layers
    ) -> list[dict[str, Any]]:
        of_layers = {name: self._candidates(held_out) for name, held_out in layers.items()}
        of_baselines = {name: self._candidates(held_out) for name, held_out in baselines.items()}
        of_choice, rows = self._candidates(chosen), self.split.test_rows
        factors = [codes[rows] for codes in (self.split.units, self.split.sentences) if codes is not None]
        verdicts = []
        for column, flag in enumerate(self.flags):
            row = {
                "tied_layers": "",
                "best_baseline": "",
                "baseline_score": np.nan,
                "beats_baselines": False,
                "matched_by": "",
                "flag": flag,
                "reason": self._why_unscored(column) if flag else "",
            }
            verdicts.append(row)
            if flag:
                continue
            candidates = {name: by_target[column] for name, by_target in of_layers.items()}
            # Across folds the training mean can score well below chance, so the best single guess stands in for it.
            rivals = {"mean": Candidate(*self.scores.best_guess(column))}
            rivals |= {name: by_target[column] for name, by_target in of_baselines.items()}
            if self.is_duration[column]:
                rivals.pop("duration", None)
            test = PairedTest(factors, self.scores.row_weights(column), seed=self._seed)
            tied, matched_by = test.verdict(candidates, of_choice[column], rivals)
            strongest = max(rivals, key=lambda name: rivals[name].score)
            row |= {"best_baseline": strongest, "baseline_score": rivals[strongest].score}
            row["matched_by"] = ";".join(matched_by)
            is_ahead = candidates[names[column]].score > rivals[strongest].score
            if is_ahead and ("mean" not in matched_by or test.is_beaten(rivals["mean"], list(candidates.values()))):
                row["tied_layers"] = ";".join(name for name in tied if name != names[column])
                row["beats_baselines"] = not matched_by
            else:
                row["flag"] = NOT_READ
                scored = f"{names[column]}, which validation chose, scores {candidates[names[column]].score:.3f}"
                if is_ahead:
                    row["reason"] = f"{scored}, but over speakers its errors are not clearly smaller than guessing's"
                else:
                    rival = "guessing" if strongest == "mean" else f"the {strongest} baseline"
                    row["reason"] = f"{scored}, and {rival} scores {rivals[strongest].score:.3f}"
        return verdicts

    def _why_unscored(self, column: int) -> str:
        known = np.isfinite(self.labels.values[:, column])
        if self.flags[column] == CONSTANT:
            return f"all its {known.sum()} values are the same"
        if self.scores.rows[column] > 1:
            return f"its {self.scores.rows[column]} test rows all have the same value"
        tested = known[self.split.test_rows].sum()
        return f"its {known.sum()} values ({tested} in test rows) are too few to train, validate and test a probe"

    def _candidates(self, held_out: HeldOutPredictions) -> list[Candidate]:
        losses = np.where(np.isnan(self.scores.truth), np.nan, held_out.losses.mean(0))
        return list(map(Candidate, losses.T, self.scores.score_draws(held_out)[0]))

    def _scaled_error(self, held_out: HeldOutPredictions) -> np.ndarray:
        """The probing paper's loss: mean squared error, with each number scaled to 0..1 by its training range."""
        with warnings.catch_warnings(action="ignore"):
            errors = np.nanmean(self.scores.errors(held_out) / self._ranges**2, 0)
        return np.where(self.labels.is_class, np.nan, errors)


def bounded(name: str, bounds: np.ndarray) -> dict[str, np.ndarray]:
    return {name + end: values for end, values in zip(BOUNDS, bounds, strict=True)}


def _range(values: np.ndarray) -> np.ndarray:
    return np.fmax.reduce(values) - np.fmin.reduce(values)


def _is_duration(values: np.ndarray, seconds: np.ndarray | None) -> bool:
    """In seconds or milliseconds, to within the rounding of a manifest's column."""
    known = np.isfinite(values)
    if seconds is None or not known.any():
        return False
    return any(np.allclose(values[known] / unit, seconds[known], rtol=0.01, atol=0.01) for unit in (1, 1000))
