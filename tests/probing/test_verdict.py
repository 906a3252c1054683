"""The verdict on made-up losses. `python -m benchmarks DATA verdicts` tries it on whole simulated studies."""

import numpy as np
import pytest
from scipy import stats

from speechprobe.probing.verdict import Candidate, PairedTest, holm


def candidates(losses):
    return {f"layer{number}": Candidate(rows, -rows.mean()) for number, rows in enumerate(losses)}


@pytest.mark.parametrize("speakers", [4, 8, 40])
def test_the_truly_best_of_many_near_equals_is_kept_and_plainly_worse_ones_are_dropped(speakers):
    owner, kept, dropped = np.repeat(np.arange(speakers), 10), [], []
    sizes = np.array([1.0, *[1.02] * 10, 8, 8])[:, None]
    for seed in range(100):
        random = np.random.default_rng(seed)
        by_speaker = random.lognormal(0, 0.2, (13, speakers)) * random.lognormal(0, 0.7, speakers)
        tied = (
            PairedTest([owner])
            .verdict(candidates(sizes * by_speaker[:, owner] * random.chisquare(1, (13, len(owner)))))
            .tied
        )
        kept.append("layer0" in tied)
        dropped.append("layer12" not in tied)
    assert np.mean(kept) >= 0.9
    assert np.mean(dropped) >= (0.95 if speakers > 4 else 0.6)


def test_against_one_rival_it_is_the_paired_t_test():
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(60):
        worse, better = random.normal([[0.6], [0]], 1, (2, 12))
        beaten = PairedTest([np.arange(12)], by_ratio=False).is_beaten(Candidate(worse, 0), [Candidate(better, 1)])
        assert beaten == (stats.ttest_rel(worse, better, alternative="greater").pvalue < 0.05)
        outcomes.add(beaten)
    assert outcomes == {True, False}


def test_one_odd_speaker_and_one_wild_layer_hide_nothing():
    random, owner = np.random.default_rng(0), np.repeat(np.arange(10), 20)
    strong, weak, wild = random.chisquare(1, (3, 200)) * [[0.03], [0.5], [0.5]]
    strong[owner == 0], wild[owner == 3] = 2, 1e4  # a speaker whose labels are all missed, and one who blows up
    layers = candidates([strong, weak, wild])
    assert PairedTest([owner]).verdict(layers, layers["layer0"], {"weak": layers["layer1"]}) == (["layer0"], [])


def test_a_lead_that_rests_on_one_sentence_is_not_clear():
    speakers, sentences = np.divmod(np.arange(100), 10)
    plain = 1 + np.random.default_rng(0).normal(0, 0.05, (2, 100))
    layers = candidates([plain[0] * (sentences > 0), plain[1]])
    assert PairedTest([speakers]).verdict(layers).tied == ["layer0"]
    assert PairedTest([speakers, sentences]).verdict(layers).tied == ["layer0", "layer1"]


def test_holm_worked_out_by_hand():
    assert holm(np.array([0.04, np.nan, 0.01, 0.03])) == pytest.approx([0.06, np.nan, 0.03, 0.06], nan_ok=True)
