"""The one verdict: which candidates may be the best, and whether a baseline does as well.

Candidates are layers in `run`, `select` and `mos train`, and systems in `evaluate`. Each has a loss on the same rows.
The losses are averaged within each speaker, and speakers are the independent observations of a paired t-test. Asking
of each candidate whether any other is better is Hsu's (1984) multiple comparison with the best: the candidates that
remain hold the truly best one with 95% confidence, however many there are.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from speechprobe.probing.names import LEVEL

_ROTATIONS = 4000
_MOST_UNITS = 200  # more are merged at random into this many blocks, which bounds the work
_FEWEST_TO_CLIP = 5


class Candidate(NamedTuple):
    """``losses`` has a value for each row, or NaN. ``score`` is what is printed, and higher is better."""

    losses: np.ndarray
    score: float


class Verdict(NamedTuple):
    """``tied`` may each be the best. ``matched_by`` are the baselines that the choice is not clearly better than."""

    tied: list[str]
    matched_by: list[str]


class PairedTest:
    """Tests on the rows of one target or metric.

    ``factors`` has codes for what the rows share: their speaker, and their sentence where sentences matter too. A
    difference must hold for each factor. ``weights`` says how much each row counts. With ``by_ratio``, losses are
    compared by their logarithms, so that a speaker or a layer with huge errors cannot drown the rest.
    """

    def __init__(
        self, factors: Sequence[np.ndarray], weights: np.ndarray | None = None, by_ratio: bool = True, seed: int = 0
    ):
        self._weights = np.ones(len(factors[0])) if weights is None else weights
        self._by_ratio, self._seed = by_ratio, seed
        self._summing = []
        for factor in factors:
            codes = np.unique(factor, return_inverse=True)[1]
            units = np.random.default_rng(seed).permutation(codes.max() + 1)[codes] % _MOST_UNITS
            self._summing.append(sparse.csr_array((np.ones(len(units)), (units, np.arange(len(units))))))

    def verdict(
        self,
        candidates: Mapping[str, Candidate],
        choice: Candidate | None = None,
        baselines: Mapping[str, Candidate] = {},
    ) -> Verdict:
        """``choice`` is what would be used in the end, and is set against each of the ``baselines``."""
        names, all_candidates = list(candidates), list(candidates.values())
        tied = [
            name
            for number, name in enumerate(names)
            if not self.is_beaten(all_candidates[number], all_candidates[:number] + all_candidates[number + 1 :])
        ]
        matched_by = [name for name in baselines if choice and not self.is_beaten(baselines[name], [choice], LEVEL / 2)]
        return Verdict(tied, matched_by)

    def is_beaten(self, candidate: Candidate, rivals: Sequence[Candidate], level: float = LEVEL) -> bool:
        """Whether some rival is clearly better, allowing for how many there are.

        Only a rival whose score is at least as high can win, so that a verdict never contradicts the printed scores.
        """
        ahead = np.array([rival.score >= candidate.score for rival in rivals], bool)
        if not ahead.any():
            return False
        losses = np.stack([rival.losses for rival in rivals], 1)
        return all(
            self._is_significant(self._differences(candidate.losses, losses, summing), ahead, level)
            for summing in self._summing
        )

    def _differences(self, losses: np.ndarray, rivals: np.ndarray, summing: sparse.csr_array) -> np.ndarray:
        """(units, rivals): by how much each rival is better on the rows that both have, or NaN where there are none."""
        shared = np.isfinite(rivals) & np.isfinite(losses)[:, None]
        weights = np.where(shared, self._weights[:, None], 0)
        counts, mass = summing @ shared.astype(float), summing @ weights
        ours, theirs = (summing @ (weights * np.nan_to_num(values)) for values in (losses[:, None], rivals))
        with np.errstate(all="ignore"):
            if self._by_ratio:
                # The better one's mean loss is added to both, or a speaker without errors would weigh without bound.
                floor = np.minimum(ours.sum(0), theirs.sum(0)) / mass.sum(0) + 1e-30
                differences = np.log((ours / mass + floor) / (theirs / mass + floor))
            else:
                differences = (ours - theirs) / mass
            if self._by_ratio and len(differences) >= _FEWEST_TO_CLIP:
                # One odd speaker counts no more than the next oddest.
                bound = np.sort(np.nan_to_num(np.abs(differences)), 0)[-2]
                differences = differences.clip(-bound, bound)
            # A speaker counts by their rows, but not for more than two usual ones: their rows are not independent.
            usual = np.median(counts[counts > 0]) if counts.any() else 1
            return differences * mass / counts * np.minimum(counts / usual, 2)

    def _is_significant(self, differences: np.ndarray, eligible: np.ndarray, level: float) -> bool:
        """A one-sided max-T test. Its null distribution comes from random rotations, and so serves few units too."""
        units = np.isfinite(differences).sum(0)
        lengths = np.sqrt(np.nansum(differences**2, 0))
        testable = (units > 1) & (lengths > 0)
        if not (testable & eligible).any():
            return False
        directions = np.nan_to_num(differences[:, testable]) / lengths[testable]
        units = units[testable]
        # A t statistic follows from the angle between the differences and the direction in which all units agree.
        cosines = (directions.sum(0) / np.sqrt(units)).clip(-1 + 1e-15, 1 - 1e-15)
        p_values = special.stdtr(units - 1, -cosines * np.sqrt((units - 1) / (1 - cosines**2)))
        least = p_values[eligible[testable]].min()
        if least >= level or least * len(p_values) < level:  # no correction, or Bonferroni's, already settles it
            return bool(least < level)
        present = np.isfinite(differences[:, testable])
        rotations = _rotations(self._seed, len(differences))
        by_chance = rotations @ directions / np.sqrt(rotations**2 @ present)
        as_extreme = -special.stdtrit(units - 1, least)
        return bool((by_chance >= as_extreme / np.sqrt(units - 1 + as_extreme**2)).any(1).mean() < level)


@functools.lru_cache(4)
def _rotations(seed: int, units: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((_ROTATIONS, units))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's correction. Missing values are not counted."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
