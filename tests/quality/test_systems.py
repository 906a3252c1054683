"""The statistics that compare systems."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

from speechprobe.quality.metrics import chunks
from speechprobe.quality.systems import distance, drift
from speechprobe.quality.systems.comparison import PairedComparison


def test_intervals_and_tests_are_students_on_paired_means():
    random = np.random.default_rng(0)
    scores = random.normal(0, 3, (25, 1)) + random.normal([0, 0.4, 0.5], 0.5, (25, 3))
    clips = pd.DataFrame({"system": list("abc") * 25, "sentence": np.repeat(range(25), 3)}).assign(
        unit=lambda t: t["sentence"]
    )
    contest, values = PairedComparison(clips, "abc"), pd.Series(scores.ravel())
    assert contest.means(values).loc["a", ["low", "high"]].tolist() == pytest.approx(
        stats.ttest_1samp(scores[:, 0], 0).confidence_interval(), abs=0.1
    )
    plain = np.array([stats.ttest_rel(scores[:, a], scores[:, b]).pvalue for a, b in ((0, 1), (0, 2), (1, 2))])
    assert np.log(np.sort(contest.differences(values)["p"])) == pytest.approx(
        np.log(np.sort(plain) * [3, 2, 1]), abs=0.7
    )
    values[0] = np.nan
    assert contest.differences(values)["difference"][0] == pytest.approx((scores[1:, 0] - scores[1:, 1]).mean())


def test_drift_statistics_worked_out_by_hand():
    assert [(c.start, c.stop) for c in chunks.slices(45, 10)] == [(0, 20), (10, 30), (20, 40), (25, 45)]
    followed = pd.DataFrame({"id": "a", "position": [0.25, 0.5, 0.75], "value": [4.0, 1.0, 1.0]})
    assert drift.summarise(followed).loc["a"].tolist() == pytest.approx([2, 2**0.5, -6, -3])


def test_distances_match_their_definitions():
    random = np.random.default_rng(0)
    a, b = random.normal(1, 2, (300, 6)), random.normal(0, 1, (200, 6)) @ random.normal(0, 1, (6, 6))
    first, second = np.cov(a.T), np.cov(b.T)
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(first + second - 2 * linalg.sqrtm(first @ second).real)
    assert distance.frechet(a, b) == pytest.approx(expected / np.trace(second))
    few, same = random.normal(0, 1, (10, 768)), np.eye(10, dtype=bool)
    assert distance.energy(few, few, same) == pytest.approx(0)
    assert (
        abs(distance.energy(random.normal(0, 1, few.shape), few, same))
        < 0.02
        < 0.3
        < distance.energy(few + 1, few, same)
    )
