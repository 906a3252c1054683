"""MSE, LCC, SRCC and KTAU between predicted and true ratings, per utterance and per system."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats

from speechprobe.probing.intervals import Resampler, interval

STATISTICS = ("mse", "lcc", "srcc", "ktau")
_RESAMPLES = 300


def statistics(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """In the order of `STATISTICS`. A correlation with a constant is NaN."""
    with warnings.catch_warnings(action="ignore"):
        ranks = stats.rankdata(truth), stats.rankdata(predicted)
        correlations = (
            np.corrcoef(truth, predicted)[0, 1],
            np.corrcoef(*ranks)[0, 1],
            stats.kendalltau(truth, predicted)[0],
        )
    return np.array([np.mean((truth - predicted) ** 2), *correlations])


def agreement(
    truth: np.ndarray, predictions: np.ndarray, units: np.ndarray, systems: np.ndarray | None, seed: int = 0
) -> pd.DataFrame:
    """A row for each level, with 95% bounds. ``predictions`` is (seeds, utterances); the seeds' statistics are averaged.

    Utterance intervals resample ``units``, and system intervals the systems. A system's rating is the mean over its
    utterances here, as in the VoiceMOS challenge.
    """
    rows = [{"level": "utterance", "n": len(truth), **_bounded(truth, predictions, units, seed)}]
    if systems is not None:
        means = pd.DataFrame(np.vstack([truth, predictions]).T).groupby(systems).mean().to_numpy().T
        if means.shape[1] > 1:
            rows.append(
                {
                    "level": "system",
                    "n": means.shape[1],
                    **_bounded(means[0], means[1:], np.arange(means.shape[1]), seed),
                }
            )
    return pd.DataFrame(rows)


def _bounded(truth: np.ndarray, predictions: np.ndarray, units: np.ndarray, seed: int) -> dict[str, float]:
    resampler = Resampler(units, seed=seed)
    draws = np.array(
        [
            np.mean([statistics(truth[rows], predicted[rows]) for predicted in predictions], 0)
            for rows in resampler.rows(_RESAMPLES)
        ]
    )
    # Bounds are found on scales where the statistics are near normal. Few systems often rank perfectly, so the
    # correlations are pulled in from 1 by an amount that shrinks with the number of points.
    pull = 1 - 1 / (len(truth) + 1) ** 2
    with np.errstate(all="ignore"):
        bounds = interval(
            np.column_stack([np.log(draws[:, 0]), np.arctanh(pull * draws[:, 1:])]), np.full(4, len(np.unique(units)))
        )[1:]
    low, high = np.column_stack([np.exp(bounds[:, 0]), (np.tanh(bounds[:, 1:]) / pull).clip(-1, 1)])
    ends = {"": draws[0], "_low": low, "_high": high}
    return {name + end: values[column] for column, name in enumerate(STATISTICS) for end, values in ends.items()}
