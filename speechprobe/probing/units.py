"""Discrete units: k-means, and how well units agree with phones, by the measures of Hsu et al. (2021)."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import xlogy
from sklearn.cluster import KMeans, kmeans_plusplus

from speechprobe.errors import InputError
from speechprobe.extract.layers import frames_in
from speechprobe.probing.abx import AbxTask, abx_error
from speechprobe.probing.intervals import Resampler, interval
from speechprobe.probing.names import BOUNDS

LABEL_STEP = 0.01  # seconds between the moments at which units are set against phones, as in fairseq
_SEEDING_FRAMES = 30  # for each cluster
_MOST_ROUNDS = 40
_RESAMPLES = 200  # fewer than elsewhere, since each is a whole table of phones by units


def fit_centroids(layer: str, frames: np.ndarray, clusters: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """(clusters, width) centroids of the unscaled frames, and each frame's unit."""
    with warnings.catch_warnings(action="ignore"):
        sample = frames[np.random.default_rng(seed).permutation(len(frames))[: _SEEDING_FRAMES * clusters]]
        starts, _ = kmeans_plusplus(sample - sample.mean(0), clusters, random_state=seed % 2**32)
        fit = KMeans(clusters, init=starts + sample.mean(0), n_init=1, max_iter=_MOST_ROUNDS).fit(frames)
    if (distinct := len(np.unique(fit.labels_))) < clusters:
        raise InputError(
            f"{layer} has only {distinct} different frames for {clusters} clusters. Give fewer --clusters."
        )
    return fit.cluster_centers_.astype(np.float32), fit.labels_


def joint_counts(phones: np.ndarray, units: np.ndarray) -> np.ndarray:
    """(phones, units), from integer codes."""
    shape = phones.max() + 1, units.max() + 1
    return np.bincount(phones * shape[1] + units, minlength=shape[0] * shape[1]).reshape(shape)


def pnmi(counts: np.ndarray) -> np.ndarray:
    """Phone-normalised mutual information, I(phone; unit) / H(phone), of (..., phones, units) counts."""
    of_phones, of_units = _entropy(counts.sum(-1)), _entropy(counts.sum(-2))
    with np.errstate(all="ignore"):
        return (of_phones + of_units - _entropy(counts.reshape(*counts.shape[:-2], -1))) / of_phones


def agreement(counts: np.ndarray) -> dict[str, float]:
    return {
        "pnmi": float(pnmi(counts)),
        "phone_purity": float(counts.max(0).sum() / counts.sum()),
        "cluster_purity": float(counts.max(1).sum() / counts.sum()),
    }


class Tokens(NamedTuple):
    """One layer's frames, by utterance: see `extract.tokenising`."""

    units: Sequence[np.ndarray]
    times: Sequence[np.ndarray]
    ranges: Sequence[np.ndarray]
    states: Sequence[np.ndarray]


class UnitScorer:
    """Scores units on some utterances.

    ``phones`` has, for each utterance, the code of the phone at every `LABEL_STEP`. ``groups`` has the code of what
    each utterance is resampled with, which is usually its speaker.
    """

    def __init__(self, phones: Sequence[np.ndarray], groups: np.ndarray, abx: AbxTask, seed: int):
        self.moments = np.array([len(labels) for labels in phones])
        self._phones, self._abx, self._seed = np.concatenate(phones), abx, seed
        self._resampler = Resampler(np.repeat(groups, self.moments), seed=seed)

    def scores(self, tokens: Tokens) -> tuple[list[dict[str, Any]], np.ndarray]:
        """The measures of each column of the units, and the (utterances, columns) nats of phone that they leave unknown."""
        units = np.concatenate(tokens.units).astype(int)
        before = np.cumsum([0, *map(len, tokens.units)])[:-1]
        frames = np.concatenate(
            [self._nearest(t, n) + b for t, n, b in zip(tokens.times, self.moments, before, strict=True)]
        )
        ranges = np.concatenate([own + first for own, first in zip(tokens.ranges, before, strict=True)])
        rows, losses = [], []
        for column in units.T:
            codes = np.unique(column, return_inverse=True)[1]
            counts = joint_counts(self._phones, codes[frames])
            shuffled = np.random.default_rng(self._seed).permutation(codes)[frames]
            rows.append(
                agreement(counts)
                | self._pnmi_bounds(codes[frames], counts.shape)
                | {f"{name}_shuffled": value for name, value in agreement(joint_counts(self._phones, shuffled)).items()}
                | self._rates(codes, before)
                | self._abx_scores("abx_units", codes, ranges)
            )
            surprise = -np.log(counts[self._phones, codes[frames]] / counts.sum(0)[codes[frames]])
            losses.append(np.add.reduceat(surprise, self.moments.cumsum() - self.moments) / self.moments)
        kept = np.unique(frames_in(ranges))
        places = np.searchsorted(kept, ranges[:, :1]) + ranges - ranges[:, :1]
        rows[0] |= self._abx_scores("abx", np.concatenate(tokens.states), places)
        return rows, np.stack(losses, 1)

    @staticmethod
    def _nearest(times: np.ndarray, moments: int) -> np.ndarray:
        return np.searchsorted((times[:-1, 0] + times[1:, 0]) / 2, (np.arange(moments) + 0.5) * LABEL_STEP)

    def _pnmi_bounds(self, units: np.ndarray, shape: tuple[int, ...]) -> dict[str, float]:
        resampler = self._resampler
        cells = resampler.cells_by_class(np.ones(len(units)), self._phones * shape[1] + units, shape[0] * shape[1])
        draws = pnmi(resampler.draws(cells, _RESAMPLES).reshape(-1, *shape))
        return _bounded("pnmi", draws, len(cells))

    def _rates(self, codes: np.ndarray, firsts: np.ndarray) -> dict[str, float]:
        """ZeroSpeech's bitrate: symbols a second, times their entropy."""
        is_new = np.append(True, codes[1:] != codes[:-1])
        is_new[firsts] = True
        seconds = self.moments.sum() * LABEL_STEP
        plain, merged = (
            len(kept) * _entropy(np.bincount(kept)) / np.log(2) / seconds for kept in (codes, codes[is_new])
        )
        used = int(codes.max() + 1)
        return {"bitrate": plain, "bitrate_merged": merged, "units_used": used, "frames_per_unit": len(codes) / used}

    def _abx_scores(self, prefix: str, frames: np.ndarray, ranges: np.ndarray) -> dict[str, float]:
        scores: dict[str, float] = {}
        for condition, errors in self._abx.errors(frames, ranges).items():
            draws, speakers = np.full(2, abx_error(errors), float), errors["speaker"].nunique()
            if speakers > 1:
                resampler = Resampler(pd.factorize(errors["speaker"])[0], seed=self._seed)
                pairs, names = pd.factorize(errors["pair"])
                sums, counts = (
                    resampler.draws(resampler.cells_by_class(values, pairs, len(names)))
                    for values in (errors["error"].to_numpy(), np.ones(len(errors)))
                )
                draws = (sums / np.maximum(counts, 1)).sum(1) / (counts > 0).sum(1)
            scores |= _bounded(f"{prefix}_{condition}", draws, speakers)
        return scores


def _entropy(counts: np.ndarray) -> Any:
    """In nats, along the last axis."""
    total = counts.sum(-1)
    return np.log(total) - xlogy(counts, counts).sum(-1) / total


def _bounded(name: str, draws: np.ndarray, units: int) -> dict[str, float]:
    with np.errstate(all="ignore"):
        bounds = interval(draws[:, None], np.array([max(units, 1)]))[:, 0].clip(0, 1)
    return {name + end: float(value) for end, value in zip(BOUNDS, bounds, strict=True)}
