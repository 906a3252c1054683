"""How alike two layers are: linear CKA (Kornblith et al., 2019) and PWCCA (Morcos et al., 2018).

As first published, both call wide layers alike when rows are few, whatever they hold. So CKA uses the unbiased HSIC
of Song et al. (2012), and PWCCA's directions are scored on rows that they were not fitted to.
"""

from collections.abc import Mapping
from functools import cached_property
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from speechprobe.compute import linear
from speechprobe.progress import bar

FEWEST_ROWS = 10
_FOLDS = 5
_ENOUGH_FOR_ONE_FOLD = 2000
_ROWS_PER_AXIS, _FEWEST_AXES = 10, 10


def most_axes(rows: int) -> int:
    """How many principal axes of a layer PWCCA uses. Directions fitted to more would be mostly noise."""
    fitted_rows = rows - -(-rows // _FOLDS)
    return max(fitted_rows // _ROWS_PER_AXIS, min(_FEWEST_AXES, fitted_rows // 2))


class _Whitened(NamedTuple):
    """One fold's principal axes: (axes, rows) whitened coordinates, and (axes, width) loadings on the units."""

    fitted: Tensor
    held_out: Tensor
    loadings: Tensor


class PreparedLayer:
    """What the comparisons need of one layer's (rows, width) vectors. Rows must be in random order."""

    def __init__(self, vectors: np.ndarray):
        data = torch.tensor(vectors, dtype=torch.float64)
        data -= data.mean(0)
        self.rows, self.squared_norms = len(data), data.square().sum(1)
        self.units = data.T.float().contiguous()
        part = torch.arange(self.rows) % _FOLDS
        folds = range(1 if self.rows >= _ENOUGH_FOR_ONE_FOLD else _FOLDS)
        self.folds = [_whiten(data[part != fold], data[part == fold], most_axes(self.rows)) for fold in folds]

    @cached_property
    def self_hsic(self) -> float:
        return _unbiased_hsic(self, self)


def similarities(first: PreparedLayer, second: PreparedLayer) -> tuple[float, float, float]:
    """CKA; PWCCA weighted by the first layer; and PWCCA weighted by the second. Each may fall a little below 0."""
    scale = first.self_hsic * second.self_hsic
    cka = min(_unbiased_hsic(first, second) / scale**0.5, 1) if scale > 0 else np.nan
    return cka, *pwcca(first, second)


def pwcca(first: PreparedLayer, second: PreparedLayer) -> tuple[float, float]:
    """Weighted by the first, and by the second."""
    products, weights = [], []
    for ours, theirs in zip(first.folds, second.folds, strict=True):
        from_first, _, from_second = torch.linalg.svd(linear(ours.fitted, theirs.fitted), full_matrices=False)
        a, b = linear(from_first.T, ours.held_out.T), linear(from_second, theirs.held_out.T)
        products.append(torch.stack([(a * b).sum(1), (a * a).sum(1), (b * b).sum(1)]))
        by_each = linear(from_first.T, ours.loadings.T), linear(from_second, theirs.loadings.T)
        weights.append(torch.stack([loadings.abs().sum(1) for loadings in by_each]))
    # The folds' held-out rows are pooled for each canonical direction, strongest first.
    directions = min(part.shape[1] for part in products)
    ab, aa, bb = torch.stack([part[:, :directions] for part in products]).sum(0)
    weight = torch.stack([part[:, :directions] for part in weights]).sum(0)
    forward, backward = ((weight * ab / (aa * bb).sqrt().clamp(min=1e-30)).sum(1) / weight.sum(1)).clamp(max=1).tolist()
    return forward, backward


def all_pairs(models: Mapping[str, Mapping[str, PreparedLayer]]) -> pd.DataFrame:
    """Every pair of layers, within each model and between models."""
    pairs = [
        ((a, i), (b, j)) for a, b in combinations_with_replacement(models, 2) for i, j in product(models[a], models[b])
    ]
    found: dict[tuple, tuple[float, float, float]] = {}
    with bar("Comparing layers", len(pairs)) as progress:
        for first, second in pairs:
            if (first, second) not in found:
                cka, forward, backward = similarities(models[first[0]][first[1]], models[second[0]][second[1]])
                found[second, first] = (cka, backward, forward)
                found[first, second] = (cka, forward, backward)
            progress.update()
    rows = [(*first, *second, *found[first, second]) for first, second in pairs]
    return pd.DataFrame(rows, columns=["model_a", "layer_a", "model_b", "layer_b", "cka", "pwcca", "pwcca_by_b"])


def _unbiased_hsic(first: PreparedLayer, second: PreparedLayer) -> float:
    """Up to a factor that cancels in CKA. The last two terms take out each row's likeness to itself."""
    rows, ours, theirs = first.rows, first.squared_norms, second.squared_norms
    biased = linear(first.units, second.units).double().square().sum()
    return float(biased - rows / (rows - 2) * ours @ theirs + ours.sum() * theirs.sum() / ((rows - 1) * (rows - 2)))


def _whiten(fitted: Tensor, held_out: Tensor, most: int) -> _Whitened:
    centre = fitted.mean(0)
    centred = fitted - centre
    if len(centred) > centred.shape[1]:  # the covariance has the same axes, and is much the smaller
        variances, right = torch.linalg.eigh(centred.T @ centred)
        strengths, right = variances.flip(0).clamp(min=0).sqrt(), right.flip(1).T
    else:
        _, strengths, right = torch.linalg.svd(centred, full_matrices=False)
    axes = min(most, max(1, int((strengths > 1e-6 * strengths[0]).sum())))
    strengths, right = strengths[:axes, None].clamp(min=1e-30), right[:axes]
    parts = *(right @ rows.T / strengths for rows in (centred, held_out - centre)), strengths * right
    return _Whitened(*(part.float().contiguous() for part in parts))
