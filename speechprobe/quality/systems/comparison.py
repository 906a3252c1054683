"""Systems' means with 95% intervals, and tests of their differences on the same sentences."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from speechprobe.probing.intervals import Resampler, difference_test, interval
from speechprobe.probing.verdict import Candidate, PairedTest, holm

BOUNDS = ["mean", "low", "high"]


class PairedComparison:
    """``clips`` has ``system``, ``sentence`` and ``unit``, which is what intervals resample.

    A mean is weighted: by words for WER, which makes it total errors over total words.
    """

    def __init__(self, clips: pd.DataFrame, systems: Sequence[str], seed: int = 0):
        self.clips, self.systems = clips, list(systems)
        self._rows, sentences = pd.factorize(clips["sentence"])
        self._columns = pd.Index(self.systems).get_indexer(clips["system"])
        self._units, self._seed = clips.groupby("sentence")["unit"].first()[sentences].to_numpy(), seed
        self._resampler = Resampler(self._units, seed=seed)

    def means(self, values: pd.Series, weights: pd.Series | None = None) -> pd.DataFrame:
        """By system: `BOUNDS`, and the ``n`` clips with a value."""
        with np.errstate(all="ignore"):
            bounds = interval(*self._draws(*self._sums(values, weights)))
        counts = values.reindex(self.clips.index).groupby(self.clips["system"]).count()
        return pd.DataFrame(bounds.T, self.systems, BOUNDS).assign(n=counts.reindex(self.systems, fill_value=0))

    def differences(self, values: pd.Series, weights: pd.Series | None = None) -> pd.DataFrame:
        """For each pair, ``system`` minus ``against``. ``p`` has Holm's correction for the number of pairs.

        Two systems that were mostly asked for the same sentences are compared on those that both have.
        """
        totals, counts = self._sums(values, weights)
        first, second = np.array([*combinations(range(len(self.systems)), 2)], int).reshape(-1, 2).T
        shared = (counts[:, first] > 0) & (counts[:, second] > 0)
        asked = self._sums(pd.Series(1.0, self.clips.index), None)[1] > 0
        paired = (asked[:, first] & asked[:, second]).sum(0) > np.minimum(asked.sum(0)[first], asked.sum(0)[second]) / 2
        kept = shared | ~paired
        with np.errstate(all="ignore"):
            a, a_units = self._draws(totals[:, first] * kept, counts[:, first] * kept)
            b, b_units = self._draws(totals[:, second] * kept, counts[:, second] * kept)
        table, names = pd.DataFrame(difference_test(a - b, np.minimum(a_units, b_units))), np.array(self.systems)
        table = table.assign(system=names[first], against=names[second], pairs=shared.sum(0))
        return table.assign(p=holm(table["p"].to_numpy())).dropna(subset="difference")

    def ranking(
        self, losses: pd.Series, weights: pd.Series | None, systems: Sequence[str]
    ) -> tuple[pd.Series, list[str]] | None:
        """The systems' mean losses on the sentences that they all have, and those that may be the best.

        None if they have too few sentences in common to be paired.
        """
        columns = pd.Index(self.systems).get_indexer(pd.Index(systems))
        totals, counts = (sums[:, columns] for sums in self._sums(losses, weights))
        shared = (counts > 0).all(1)
        if shared.sum() <= (counts > 0).sum(0).min() / 2:
            return None
        by_sentence, sentence_weights = (totals[shared] / counts[shared]).T, counts[shared].mean(1)
        means = by_sentence @ sentence_weights / sentence_weights.sum()
        test = PairedTest([self._units[shared]], sentence_weights, by_ratio=False, seed=self._seed)
        candidates = {name: Candidate(by_sentence[n], -means[n]) for n, name in enumerate(systems)}
        return pd.Series(means, systems), test.verdict(candidates).tied

    def _sums(self, values: pd.Series, weights: pd.Series | None) -> tuple[np.ndarray, np.ndarray]:
        """(sentences, systems) weighted totals, and their weights."""
        by_clip = values.reindex(self.clips.index).to_numpy(float)
        shares = np.where(np.isnan(by_clip), 0, 1 if weights is None else weights.reindex(self.clips.index))
        sums = np.zeros((2, self._rows.max() + 1, len(self.systems)))
        for total, parts in zip(sums, (np.nan_to_num(by_clip) * shares, shares), strict=True):
            np.add.at(total, (self._rows, self._columns), parts)
        return sums[0], sums[1]

    def _draws(self, totals: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        resampler, cells = self._resampler, self._resampler.cells(counts)
        return resampler.draws(resampler.cells(totals)) / resampler.draws(cells), resampler.units(cells)
