"""How far a system's utterance vectors lie from natural speech's, as distributions."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

_MOST_CLIPS = 2000  # of each system


def layer_distances(vectors: Mapping[str, np.ndarray], clips: pd.DataFrame, natural: str, seed: int) -> list[tuple]:
    """Rows of layer, system, `energy`, `frechet` and the number of clips. It takes two natural recordings.

    ``clips`` gives the ``system`` and ``sentence`` of each row of the vectors.
    """
    sample = clips.reset_index().sample(frac=1, random_state=seed).groupby("system").head(_MOST_CLIPS).sort_index()
    sets = {system: rows for system, rows in sample.groupby("system", sort=False) if len(rows) > 1}
    reference = sets.pop(natural, None)
    if reference is None:
        return []
    distances = []
    for layer, states in vectors.items():
        for system, rows in sets.items():
            same_sentence = np.equal.outer(rows["sentence"].to_numpy(), reference["sentence"].to_numpy())
            pair = states[rows.index], states[reference.index]
            distances.append((layer, system, energy(*pair, same_sentence), frechet(*pair), len(rows)))
    return distances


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
