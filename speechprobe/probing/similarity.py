"""How alike two layers are: linear CKA (Kornblith et al., 2019) and PWCCA (Morcos et al., 2018)."""

from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from speechprobe.compute import linear
from speechprobe.progress import bar

ROWS_PER_AXIS = 10  # with fewer, canonical correlations are high by chance; with rows <= axes they are all 1


class Axes(NamedTuple):
    """A centred layer's singular value decomposition, strongest axis first: (axes, rows), (axes,) and (axes, width)."""

    left: Tensor
    strengths: Tensor
    right: Tensor

    @classmethod
    def of(cls, vectors: np.ndarray) -> "Axes":
        data = torch.tensor(vectors, dtype=torch.float64)
        left, strengths, right = torch.linalg.svd(data - data.mean(0), full_matrices=False)
        rank = max(1, int((strengths > 1e-6 * strengths[0]).sum()))
        return cls(left[:, :rank].T.float().contiguous(), strengths[:rank].float(), right[:rank].float())


def similarities(first: Axes, second: Axes) -> tuple[float, float, float]:
    """CKA; PWCCA weighted by the first layer; and PWCCA weighted by the second."""
    overlap = linear(first.left, second.left)
    norms = first.strengths.double().square().norm() * second.strengths.double().square().norm()
    cka = (first.strengths[:, None] * overlap * second.strengths).double().square().sum() / norms
    most = max(1, first.left.shape[1] // ROWS_PER_AXIS)
    from_first, correlations, from_second = torch.linalg.svd(overlap[:most, :most], full_matrices=False)

    def weighted(directions: Tensor, layer: Axes) -> float:
        axes = directions.shape[1]
        weights = linear(directions * layer.strengths[:axes], layer.right[:axes].T).abs().sum(1)
        return float(((weights * correlations).sum() / weights.sum()).clamp(max=1))

    return float(cka.clamp(max=1)), weighted(from_first.T, first), weighted(from_second, second)


def all_pairs(axes: dict[str, dict[str, Axes]]) -> pd.DataFrame:
    pairs = [((a, i), (b, j)) for a, b in combinations_with_replacement(axes, 2) for i, j in product(axes[a], axes[b])]
    found: dict[tuple, tuple[float, float, float]] = {}
    with bar("Comparing layers", len(pairs)) as progress:
        for first, second in pairs:
            if (first, second) not in found:
                cka, forward, backward = similarities(axes[first[0]][first[1]], axes[second[0]][second[1]])
                found[second, first], found[first, second] = (cka, backward, forward), (cka, forward, backward)
            progress.update()
    rows = [(*first, *second, *found[first, second]) for first, second in pairs]
    return pd.DataFrame(rows, columns=["model_a", "layer_a", "model_b", "layer_b", "cka", "pwcca", "pwcca_by_b"])
