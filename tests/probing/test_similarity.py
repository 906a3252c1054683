"""CKA and PWCCA, against their definitions."""

import numpy as np
import pytest

from speechprobe.probing.similarity import PreparedLayer, similarities


def unbiased_hsic(first, second):
    """Equation 5 of Song et al. (2012)."""
    rows, k, m = len(first), first @ first.T, second @ second.T
    np.fill_diagonal(k, 0)
    np.fill_diagonal(m, 0)
    return np.sum(k * m) + k.sum() * m.sum() / (rows - 1) / (rows - 2) - 2 * (k @ m).sum() / (rows - 2)


def test_similarities_match_their_definitions():
    random = np.random.default_rng(0)
    a = random.normal(size=(2500, 12)) * np.arange(1, 13) + 5
    b = np.hstack([a[:, 4:] @ random.normal(size=(8, 8)), random.normal(size=(2500, 4))]) + 9 * random.normal(
        size=a.shape
    )
    cka, pwcca, _ = similarities(PreparedLayer(a), PreparedLayer(b))
    assert cka == pytest.approx(unbiased_hsic(a, b) / np.sqrt(unbiased_hsic(a, a) * unbiased_hsic(b, b)), abs=1e-5)
    held = np.arange(2500) % 5 == 0
    (x, new_x), (y, new_y) = ((v[~held] - v[~held].mean(0), v[held] - v[~held].mean(0)) for v in (a, b))
    to_y = np.linalg.solve(y.T @ y, y.T @ x)
    directions = np.linalg.eig(np.linalg.solve(x.T @ x, x.T @ y) @ to_y)[1].real
    weights = np.abs((x @ directions / np.linalg.norm(x @ directions, axis=0)).T @ x).sum(1)
    u, v = new_x @ directions, new_y @ to_y @ directions
    correlations = (u * v).sum(0) / np.linalg.norm(u, axis=0) / np.linalg.norm(v, axis=0)
    assert pwcca == pytest.approx(np.average(correlations, weights=weights), abs=1e-3)


@pytest.mark.parametrize("rows", [50, 200, 600])
def test_independent_noise_scores_near_zero_and_a_rotated_copy_one(rows):
    random = np.random.default_rng(0)
    first, second = random.normal(size=(2, rows, 768))
    assert np.abs(similarities(PreparedLayer(first), PreparedLayer(second))).max() < 0.1
    rotated = first @ np.linalg.qr(random.normal(size=(768, 768)))[0]
    assert similarities(PreparedLayer(first), PreparedLayer(rotated)) == pytest.approx([1, 1, 1], abs=1e-3)
