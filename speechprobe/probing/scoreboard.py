"""From held-out predictions to scores, intervals, the best layers and their ties."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.metrics import balanced_accuracy_score

from speechprobe.probing.intervals import Resampler, correlation_interval, interval, proportion_interval
from speechprobe.probing.labels import Labels
from speechprobe.probing.probes import HeldOutPredictions, training_mean
from speechprobe.probing.splits import Split

CONSTANT, TOO_FEW, NOT_READ = "constant", "too few values", "no better than baselines"
Layers = Mapping[str, HeldOutPredictions]


class Scoreboard:
    """Scores are pooled over all folds' test rows, and losses are averaged over seeds."""

    def __init__(self, labels: Labels, split: Split, seed: int):
        self.labels, self.split = labels, split
        self.mean = training_mean(labels, split)
        self._rows, self._folds = split.test_rows, split.test_folds
        self._resampler = resampler = Resampler.of(split, seed)
        self._truth = np.where(np.isnan(self.mean.predictions[0]), np.nan, labels.values[self._rows])
        counts = resampler.cells(np.isfinite(self._truth))
        self._units, self._counts = resampler.units(counts), resampler.draws(counts)
        with warnings.catch_warnings(action="ignore"):
            centred = self._truth - np.nanmean(self._truth, 0)
            sums, squares = (resampler.draws(resampler.cells(centred**power)) for power in (1, 2))
            variation = squares - sums**2 / self._counts
            self._variation = np.where(variation > 1e-12 * squares[0], variation, np.nan)
            ranges = np.stack([_range(labels.values[fold.train]) for fold in split.folds])
        self._ranges = np.where(ranges > 0, ranges, _range(labels.values))[self._folds]
        scorable = (self._counts[0] > 1) & (labels.is_class | np.isfinite(self._variation[0]))
        unknown = np.isnan(labels.values).sum(0) > len(labels.values) - 2
        self.flags = np.where(~labels.varies & ~unknown, CONSTANT, np.where(scorable, "", TOO_FEW)).astype(object)

    def scores(
        self, predicted: HeldOutPredictions, duration: HeldOutPredictions | None = None, comparisons: int = 1
    ) -> pd.DataFrame:
        """A row for each target. The gain's interval allows for ``comparisons`` layers."""
        is_class, draws = self.labels.is_class, self._loss_draws(predicted)
        with warnings.catch_warnings(action="ignore"):
            losses = self.labels.losses(predicted.predictions, self._rows)
            by_seed = 1 - np.nansum(losses, 1) / np.where(is_class, self._counts[0], self._variation[0])
            r2 = 1 - np.exp(interval(np.log(np.maximum(draws / self._variation, 1e-30)), self._units))[[0, 2, 1]]
            accuracy = proportion_interval(self._score_draws(draws), self._counts[0], self._units)
            columns = {"mse": np.where(is_class, np.nan, np.nanmean(losses / self._ranges**2, (0, 1)))}
            columns |= _bounded("r2", np.where(is_class, np.nan, r2))
            columns |= _bounded("accuracy", np.where(is_class, accuracy, np.nan))
            columns["balanced_accuracy"] = np.array([self._balanced(predicted, c) for c in range(len(is_class))])
            gain = np.full_like(draws, np.nan)
            if duration is not None:
                gain = self._score_draws(draws) - self._score_draws(self._loss_draws(duration))
            columns |= _bounded("gain_over_duration", interval(gain, self._units, comparisons))
            columns["seed_sd"] = by_seed.std(0, ddof=1)
            columns["validation_loss"] = np.nanmean(predicted.validation, (0, 1))
        table = pd.DataFrame(columns).mask(pd.Series(self.flags != ""), axis=0)
        known = [np.isfinite(self.labels.values[fold.train]).sum(0) for fold in self.split.folds]
        return table.assign(
            target=self.labels.names,
            n_train=np.mean(known, 0).round().astype(int),
            n_test=np.where(
                self.flags == "", self._counts[0], np.isfinite(self.labels.values[self._rows]).sum(0)
            ).astype(int),
            flag=self.flags,
        )

    def spearman(self, predicted: HeldOutPredictions) -> np.ndarray:
        """(3, targets): the rank correlation and its bounds. Seeds' ranks are not mixed; their results are averaged."""
        truth = rankdata(self._truth, axis=0, nan_policy="omit")
        ranks = (rankdata(p + 0 * self._truth, axis=0, nan_policy="omit") for p in predicted.predictions)
        return np.mean([correlation_interval(self._resampler, truth, predicted) for predicted in ranks], 0)

    def chosen(self, layers: Layers) -> tuple[list[str], HeldOutPredictions]:
        """Each target's layer with the least validation loss, and the predicted in which each fold uses its own choice."""
        held_out = list(layers.values())
        validation = np.nan_to_num(np.stack([predicted.validation for predicted in held_out]), nan=0.0)
        own_choice = validation.argmin(0)[:, self._folds]
        predictions = np.full_like(held_out[0].predictions, np.nan)
        for number, predicted in enumerate(held_out):
            np.copyto(predictions, predicted.predictions, where=own_choice == number)
        names = [list(layers)[number] for number in validation.sum((1, 2)).argmin(0)]
        return names, HeldOutPredictions(predictions, np.fmin.reduce([predicted.validation for predicted in held_out]))

    def best_layers(self, layers: Layers, baselines: Layers) -> pd.DataFrame:
        """A target gets a layer only if some layer is surely better than guessing and none of the baselines is ahead."""
        names, own_choice = self.chosen(layers)
        draws = np.stack([self._loss_draws(predicted) for predicted in layers.values()])
        baselines = {"mean": self.mean, **baselines}
        baseline_draws = np.stack([self._loss_draws(predicted) for predicted in baselines.values()])
        targets, strongest = np.arange(len(names)), baseline_draws[:, 0].argmin(0)
        named = draws[[list(layers).index(name) for name in names], :, targets].T
        worse = np.stack([self._surely_less(named, other, len(layers) - 1) for other in draws])
        informative = np.any([self._surely_less(own, baseline_draws[0], len(layers)) for own in draws], 0)
        # Across folds the training mean can score well below R² 0, so beating it is not yet explaining anything.
        to_beat = np.fmin(baseline_draws[:, 0].min(0), np.where(self.labels.is_class, np.nan, self._variation[0]))
        is_read = informative & (draws[:, 0].min(0) < to_beat)
        flags = np.where((self.flags == "") & ~is_read, NOT_READ, self.flags)
        scores, metric = self.scores(own_choice), np.where(self.labels.is_class, "accuracy", "r2")
        own_draws = self._loss_draws(own_choice)
        tied = [
            [name for name, lost in zip(layers, worse[:, t], strict=True) if not lost and name != names[t]]
            for t in targets
        ]
        table = pd.DataFrame(
            {
                "target": self.labels.names,
                "layer": np.where(flags == "", names, ""),
                "metric": metric,
                **{f"score{end}": scores[f"r2{end}"].fillna(scores[f"accuracy{end}"]) for end in ("", "_low", "_high")},
                "mse": scores["mse"],
                "tied_layers": np.where(flags == "", [";".join(names) for names in tied], ""),
                "best_baseline": np.where(self.flags == "", np.array(list(baselines))[strongest], ""),
                "baseline_score": self._score_draws(baseline_draws[strongest, :, targets].T)[0],
                "beats_baselines": np.all([self._surely_less(own_draws, other, 1) for other in baseline_draws], 0)
                & is_read,
                "flag": flags,
            }
        )
        return table.assign(baseline_score=table["baseline_score"].where(self.flags == ""))

    def _loss_draws(self, predicted: HeldOutPredictions) -> np.ndarray:
        losses = self.labels.losses(predicted.predictions, self._rows).mean(0)
        return self._resampler.draws(self._resampler.cells(losses))

    def _score_draws(self, loss_draws: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return 1 - loss_draws / np.where(self.labels.is_class, self._counts, self._variation)

    def _surely_less(self, losses: np.ndarray, others: np.ndarray, comparisons: int) -> np.ndarray:
        """On the log of the ratio, which one outlying speaker sways less than it does a difference."""
        floor = np.where(self.labels.is_class, 0.5, 1e-12 * self._variation[0])
        return interval(np.log((losses + floor) / (others + floor)), self._units, comparisons)[2] < 0

    def _balanced(self, predicted: HeldOutPredictions, column: int) -> float:
        known = np.isfinite(self._truth[:, column])
        if not self.labels.classes[column] or not known.any():
            return np.nan
        truth = self._truth[known, column].astype(int)
        return float(
            np.mean([balanced_accuracy_score(truth, p[known, column].astype(int)) for p in predicted.predictions])
        )


def _bounded(name: str, rows: Sequence[np.ndarray] | np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), rows, strict=True))


def _range(values: np.ndarray) -> np.ndarray:
    return np.fmax.reduce(values) - np.fmin.reduce(values)
