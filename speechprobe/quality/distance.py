"""How far a system's utterance vectors lie from natural speech's, as distributions."""

import numpy as np
from scipy.spatial.distance import cdist


def frechet(system: np.ndarray, natural: np.ndarray) -> float:
    """Between Gaussians fitted to each, in units of natural speech's total variance so that layers can be compared."""
    a, b = _root(system), _root(natural)
    # The trace of the square root of the covariances' product, which needs neither to have full rank.
    shared = np.linalg.norm(a @ b.T, "nuc")
    apart = np.sum((system.mean(0) - natural.mean(0)) ** 2) + np.sum(a**2) + np.sum(b**2) - 2 * shared
    return float(max(apart, 0) / np.sum(b**2))


def energy(system: np.ndarray, natural: np.ndarray, same_sentence: np.ndarray) -> float:
    """The unbiased energy distance, in units of the mean distance between natural clips. It is near 0 for any sample
    size when the two are alike. Pairs of the ``same_sentence`` are left out, as a clip paired with itself is.
    """
    within = [cdist(rows, rows).sum() / (len(rows) * (len(rows) - 1)) for rows in (system, natural)]
    return float((2 * cdist(system, natural)[~same_sentence].mean() - sum(within)) / within[1])


def _root(rows: np.ndarray) -> np.ndarray:
    """The smallest matrix R for which R.T @ R is the rows' covariance."""
    return np.asarray(np.linalg.qr((rows - rows.mean(0)).astype(float) / np.sqrt(len(rows) - 1), mode="r"))
