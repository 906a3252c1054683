"""95% intervals by resampling speakers. Every layer gets the same resamples, so differences are paired."""

import warnings
from collections.abc import Iterator

import numpy as np
from scipy import sparse, stats

from speechprobe.probing.folds import Split

RESAMPLES = 1000
_MOST_UNITS, _MOST_SENTENCES = 400, 40  # more are merged at random into this many blocks, which bounds the work


class Resampler:
    """Test rows are summed into cells, within which every row is drawn equally often and shares a fold.

    Where speakers and sentences are crossed both are resampled, and a cell's weight is the product of the two.
    """

    def __init__(
        self, units: np.ndarray, sentences: np.ndarray | None = None, folds: np.ndarray | None = None, seed: int = 0
    ):
        random = np.random.default_rng(seed)
        factors = [(units, _MOST_UNITS)] + ([] if sentences is None else [(sentences, _MOST_SENTENCES)])
        blocks = []
        for values, most in factors:
            codes = np.unique(values, return_inverse=True)[1]
            blocks.append(random.permutation(codes.max() + 1)[codes] % most)
        keys = np.stack([np.zeros(len(units), int) if folds is None else folds, *blocks], 1)
        cells, cell_of_row = np.unique(keys, axis=0, return_inverse=True)
        self._blocks, self._cell_of_row = cells[:, 1:].T, cell_of_row
        self._summing = sparse.csr_array((np.ones(len(units)), (cell_of_row, np.arange(len(units)))))
        self._weights = np.ones((RESAMPLES + 1, len(cells)))
        for block in self._blocks:
            count = block.max() + 1
            self._weights[1:] *= random.multinomial(count, np.full(count, 1 / count), RESAMPLES)[:, block]

    @classmethod
    def of(cls, split: Split, seed: int) -> "Resampler":
        rows = split.test_rows
        return cls(
            split.units[rows], None if split.sentences is None else split.sentences[rows], split.test_folds, seed
        )

    def cells(self, rows: np.ndarray) -> np.ndarray:
        """(cells, columns) sums of (rows, columns) values. NaN counts as nothing."""
        return self._summing @ np.nan_to_num(rows.astype(float))

    def cells_by_class(self, values: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
        """(cells, classes) sums of one value for each row. A row whose class is NaN counts as nothing."""
        known = np.isfinite(classes)
        places = self._cell_of_row[known] * count + classes[known].astype(int)
        return np.bincount(places, values[known], self._summing.shape[0] * count).reshape(-1, count)

    def draws(self, cells: np.ndarray, resamples: int = RESAMPLES) -> np.ndarray:
        """(1 + resamples, columns) totals. The first row is the data as they are."""
        return self._weights[: resamples + 1] @ cells

    def rows(self, resamples: int) -> Iterator[np.ndarray]:
        """The data as they are, then the first resamples as row numbers, for statistics that are not sums."""
        for weights in self._weights[: resamples + 1].astype(int):
            yield np.repeat(np.arange(len(self._cell_of_row)), weights[self._cell_of_row])

    def units(self, counts: np.ndarray) -> np.ndarray:
        """For each column of cell counts, how many independent units it rests on."""
        return np.array([min(len(np.unique(block[column > 0])) for block in self._blocks) for column in counts.T])


def standard_error(draws: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The resamples' deviation, corrected for how few units there are."""
    with warnings.catch_warnings(action="ignore"):
        return np.nanstd(np.where(np.isfinite(draws[1:]), draws[1:], np.nan), 0) * np.sqrt(units / (units - 1.0))


def critical_value(units: np.ndarray, comparisons: int = 1) -> np.ndarray:
    """Student's t for 95%, with Bonferroni's correction. Percentiles are too narrow with few speakers."""
    return stats.t.isf(0.025 / max(comparisons, 1), units - 1)


def interval(draws: np.ndarray, units: np.ndarray, comparisons: int = 1) -> np.ndarray:
    """(3, columns): the estimate and its lower and upper bound, on the scale of ``draws``."""
    margin = critical_value(units, comparisons) * standard_error(draws, units)
    return np.stack([draws[0], draws[0] - margin, draws[0] + margin])


def difference_test(draws: np.ndarray, units: np.ndarray) -> dict[str, np.ndarray]:
    """For resampled differences: the ``difference``, its bounds ``low`` and ``high``, and the t-test's two-sided ``p``."""
    with np.errstate(all="ignore"):
        ratio = np.where(draws[0] == 0, 0, np.abs(draws[0]) / standard_error(draws, units))
        bounds = interval(draws, units)
    return dict(zip(("difference", "low", "high"), bounds, strict=True)) | {"p": 2 * stats.t.sf(ratio, units - 1)}


def proportion_interval(draws: np.ndarray, counts: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Wilson's interval at the effective number of rows, which is smaller when errors cluster by speaker."""
    with np.errstate(all="ignore"):
        share = draws[0]
        effective = np.fmin(share * (1 - share) / standard_error(draws, units) ** 2, counts)
        pull = critical_value(units) ** 2 / effective
        centre, half = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
        return np.stack([share, (centre - half) / (1 + pull), (centre + half) / (1 + pull)]).clip(0, 1)


def correlation_draws(resampler: Resampler, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pearson's r of each pair of (rows, columns) columns, as they are and on each resample. Give ranks for Spearman's."""
    known = np.isfinite(first) & np.isfinite(second)
    a, b = (np.where(known, values, 0.0) for values in (first, second))
    n, sum_a, sum_b, aa, bb, ab = (resampler.draws(resampler.cells(v)) for v in (known, a, b, a * a, b * b, a * b))
    with np.errstate(all="ignore"):
        return (ab - sum_a * sum_b / n) / np.sqrt((aa - sum_a**2 / n) * (bb - sum_b**2 / n))


def correlation_interval(resampler: Resampler, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The same, bounded on Fisher's scale."""
    r, known = correlation_draws(resampler, first, second), np.isfinite(first) & np.isfinite(second)
    with np.errstate(all="ignore"):
        return np.tanh(interval(np.arctanh(r.clip(-1 + 1e-12, 1 - 1e-12)), resampler.units(resampler.cells(known))))
