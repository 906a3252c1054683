"""Fitting erasers: LEACE (Belrose et al., 2023), and random ones of the same rank (Elazar et al., 2021)."""

import warnings

import numpy as np
import pandas as pd
import torch

from speechprobe.extract.erasing import Eraser

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of its use of torch.jit
    from concept_erasure import LeaceFitter

_BINS = 8
_ROWS_AT_ONCE = 4096


def concept_of(values: pd.Series) -> np.ndarray:
    """(rows, columns), standardised: a column for each class. A number has its own, and one for each eighth of its values.

    Without those eighths, only the number's linear part would go.
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        columns = pd.get_dummies(values.cat.remove_unused_categories())
    else:
        bins = values if values.nunique() <= _BINS else pd.qcut(values, _BINS, labels=False, duplicates="drop")
        columns = pd.get_dummies(bins).assign(value=values)
    concept = columns.to_numpy(float)
    concept = concept[:, concept.std(0) > 0]
    return (concept - concept.mean(0)) / concept.std(0)


def fit_eraser(states: np.ndarray, concept: np.ndarray) -> Eraser:
    """The least change after which no linear function of these rows' states tells anything of their concept.

    The library's defaults would shrink the covariance and drop weak directions, and so leave a trace.
    """
    fitter = LeaceFitter(
        states.shape[1],
        concept.shape[1],
        shrinkage=False,
        constrain_cov_trace=False,
        svd_tol=1e-10,
        dtype=torch.float64,
    )
    for start in range(0, len(states), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        fitter.update(torch.from_numpy(states[rows]).double(), torch.from_numpy(concept[rows]))
    eraser = fitter.eraser
    removed = eraser.proj_right.abs().amax(1) > 0
    return Eraser(
        *(
            part.contiguous().numpy()
            for part in (eraser.bias, eraser.proj_right[removed].T, eraser.proj_left.T[removed])
        )
    )


def random_eraser(like: Eraser, seed: list[int]) -> Eraser:
    """Removes as many random directions, orthogonally, and keeps the mean."""
    directions, _ = np.linalg.qr(np.random.default_rng(seed).standard_normal(like.reading.shape))
    return Eraser(like.mean, directions, np.ascontiguousarray(directions.T))


def edit_size(eraser: Eraser, states: np.ndarray) -> float:
    """The mean squared change, as a share of the states' variance. Equal rank is not equal damage."""
    centred = states[:_ROWS_AT_ONCE] - eraser.mean
    return float(np.square(centred @ eraser.reading @ eraser.writing).sum() / np.square(centred).sum())
