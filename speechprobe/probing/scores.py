"""Scores of held-out predictions, with their intervals."""

import warnings

import numpy as np
from scipy.stats import rankdata

from speechprobe.probing.intervals import (
    Resampler,
    correlation_draws,
    correlation_interval,
    interval,
    proportion_interval,
)
from speechprobe.probing.labels import Labels
from speechprobe.probing.probes import HeldOutPredictions


class HeldOutScores:
    """Scores on the test rows where ``truth``, which is (rows, targets), is known.

    Rows are pooled over the folds, and losses are averaged over seeds. "Draws" are (1 + resamples, targets) arrays:
    a score on the data as they are, and then on each resample of the speakers.
    """

    def __init__(self, labels: Labels, truth: np.ndarray, resampler: Resampler):
        self.labels, self.truth, self._resampler = labels, truth, resampler
        cells = resampler.cells(np.isfinite(truth))
        self.units, self._counts = resampler.units(cells), resampler.draws(cells)
        with warnings.catch_warnings(action="ignore"):
            centred = truth - np.nanmean(truth, 0)
            sums, squares = self._totals(centred), self._totals(centred**2)
            variation = squares - sums**2 / self._counts
            self._variation = np.where(variation > 1e-12 * squares[0], variation, np.nan)
        self.metrics = labels.metrics
        self.rows = self._counts[0].astype(int)
        self.is_scorable = (self.rows > 1) & (labels.is_class | np.isfinite(self._variation[0]))
        self._class_columns = np.flatnonzero(labels.is_class).tolist()

    def score_draws(self, held_out: HeldOutPredictions) -> np.ndarray:
        """Draws of each target's own metric."""
        draws = self._plain_draws(held_out)
        for column in np.flatnonzero(self.labels.is_unbalanced).tolist():
            draws[:, column] = self._balanced_draws(held_out, column)
        return draws

    def score(self, held_out: HeldOutPredictions) -> np.ndarray:
        """(3, targets): each target's own metric, and its bounds."""
        by_metric = self.all_metrics(held_out)
        return np.stack([by_metric[metric][:, column] for column, metric in enumerate(self.metrics)], 1)

    def all_metrics(self, held_out: HeldOutPredictions) -> dict[str, np.ndarray]:
        """For each metric, (3, targets): the score and its bounds, or NaN where the metric does not apply."""
        is_class, draws = self.labels.is_class, self._plain_draws(held_out)
        balanced = np.full((3, len(is_class)), np.nan)
        with warnings.catch_warnings(action="ignore"):
            unexplained, low, high = np.exp(interval(np.log(np.maximum(1 - draws, 1e-30)), self.units))
            accuracy = proportion_interval(draws, self._counts[0], self.units)
            for column in self._class_columns:
                sizes = self._class_sizes(column)
                # A mean of recalls is as precise as a share of this many rows.
                effective = np.count_nonzero(sizes) ** 2 / np.sum(1 / sizes[sizes > 0])
                recalls = self._balanced_draws(held_out, column)[:, None]
                balanced[:, column] = proportion_interval(recalls, effective, self.units[[column]])[:, 0]
        return {
            "r2": np.where(is_class, np.nan, 1 - np.stack([unexplained, high, low])),
            "accuracy": np.where(is_class, accuracy, np.nan),
            "balanced_accuracy": balanced,
        }

    def seed_deviation(self, held_out: HeldOutPredictions) -> np.ndarray:
        if len(held_out.predictions) < 2:
            return np.full(len(self.metrics), np.nan)
        by_seed = [held_out._replace(predictions=predictions[None]) for predictions in held_out.predictions]
        return np.std([self.score_draws(one)[0] for one in by_seed], 0, ddof=1)

    def confusion(self, held_out: HeldOutPredictions, column: int) -> np.ndarray:
        """(true, predicted) counts, summed over the seeds."""
        count, known = len(self.labels.classes[column]), np.isfinite(self.truth[:, column])
        pairs = self.truth[known, column] * count + held_out.predictions[:, known, column]
        return np.bincount(pairs[np.isfinite(pairs)].astype(int), minlength=count**2).reshape(count, count)

    def macro_f1(self, held_out: HeldOutPredictions) -> np.ndarray:
        scores = np.full(len(self.metrics), np.nan)
        for column in self._class_columns:
            counts = self.confusion(held_out, column)
            true_or_predicted = counts.sum(0) + counts.sum(1)
            if (present := true_or_predicted > 0).any():
                scores[column] = np.mean(2 * counts.diagonal()[present] / true_or_predicted[present])
        return scores

    def spearman(self, held_out: HeldOutPredictions) -> np.ndarray:
        """(3, targets): the rank correlation and its bounds. Seeds' ranks are not mixed; their results are averaged."""
        return np.mean([correlation_interval(self._resampler, *ranks) for ranks in self._ranks(held_out)], 0)

    def task_score(self, held_out: HeldOutPredictions) -> np.ndarray:
        """(3, targets): what a predictor is judged by. That is `score` for classes, and `spearman` for numbers."""
        return np.where(self.labels.is_class, self.score(held_out), self.spearman(held_out))

    def task_draws(self, held_out: HeldOutPredictions) -> np.ndarray:
        of_ranks = np.mean([correlation_draws(self._resampler, *ranks) for ranks in self._ranks(held_out)], 0)
        return np.where(self.labels.is_class, self.score_draws(held_out), of_ranks)

    @property
    def task_metrics(self) -> np.ndarray:
        return np.where(self.labels.is_class, self.metrics, "spearman")

    def _ranks(self, held_out: HeldOutPredictions) -> list[tuple[np.ndarray, np.ndarray]]:
        """Of the truth and the predictions, for each seed."""
        known, truth = np.isfinite(self.truth), rankdata(self.truth, axis=0, nan_policy="omit")
        return [(truth, rankdata(np.where(known, p, np.nan), axis=0, nan_policy="omit")) for p in held_out.predictions]

    def row_weights(self, column: int) -> np.ndarray:
        """How much each row counts in its target's metric."""
        if not self.labels.is_unbalanced[column]:
            return np.ones(len(self.truth))
        return 1 / np.maximum(self._class_sizes(column), 1)[np.nan_to_num(self.truth[:, column]).astype(int)]

    def best_guess(self, column: int) -> tuple[np.ndarray, float]:
        """Each row's loss, and the score, of the one guess that suits these rows best: what chance can reach."""
        truth = self.truth[:, column]
        if not self.labels.classes[column]:
            return (truth - np.nanmean(truth)) ** 2, 0.0
        sizes = self._class_sizes(column)
        shares = (sizes > 0) / np.count_nonzero(sizes) if self.labels.is_unbalanced[column] else sizes / sizes.sum()
        brier = 1 - 2 * shares[np.nan_to_num(truth).astype(int)] + np.sum(shares**2)
        return np.where(np.isnan(truth), np.nan, brier), shares.max()

    def errors(self, held_out: HeldOutPredictions) -> np.ndarray:
        """(rows, targets): squared error for numbers, and 0 or 1 for classes."""
        difference = held_out.predictions - self.truth
        return np.where(self.labels.is_class, np.abs(np.sign(difference)), difference**2).mean(0)

    def _plain_draws(self, held_out: HeldOutPredictions) -> np.ndarray:
        """R² for numbers and accuracy for classes."""
        with np.errstate(all="ignore"):
            return 1 - self._totals(self.errors(held_out)) / np.where(
                self.labels.is_class, self._counts, self._variation
            )

    def _balanced_draws(self, held_out: HeldOutPredictions, column: int) -> np.ndarray:
        resampler, truth, count = self._resampler, self.truth[:, column], len(self.labels.classes[column])
        right = (held_out.predictions[:, :, column] == truth).mean(0)
        hits, sizes = (resampler.draws(resampler.cells_by_class(v, truth, count)) for v in (right, np.ones(len(truth))))
        with warnings.catch_warnings(action="ignore"):
            return np.nanmean(hits / sizes, 1)

    def _class_sizes(self, column: int) -> np.ndarray:
        truth = self.truth[:, column]
        return np.bincount(truth[np.isfinite(truth)].astype(int), minlength=len(self.labels.classes[column]))

    def _totals(self, values: np.ndarray) -> np.ndarray:
        return self._resampler.draws(self._resampler.cells(values))
