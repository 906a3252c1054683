"""The MOS head, the rating scale and the agreement statistics."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch import nn

from speechprobe.quality.agreement import agreement
from speechprobe.quality.mos.heads import AttentionHead
from speechprobe.quality.mos.scale import find_scale


def test_the_four_statistics_equal_scipys_by_utterance_and_by_system():
    random = np.random.default_rng(0)
    systems = random.integers(0, 9, 200)
    truth = (systems / 3 + random.normal(size=200)).round()
    predicted = truth + random.normal(size=200)
    table = agreement(truth, predicted[None], np.arange(200) % 20, systems)
    means = [np.array([values[systems == system].mean() for system in range(9)]) for values in (truth, predicted)]
    for row, pair in zip(table.itertuples(), ((truth, predicted), means), strict=True):
        correlations = (test(*pair)[0] for test in (stats.pearsonr, stats.spearmanr, stats.kendalltau))
        assert [row.mse, row.lcc, row.srcc, row.ktau] == pytest.approx(
            [np.mean((pair[0] - pair[1]) ** 2), *correlations]
        )
        assert row.srcc_low < row.srcc <= row.srcc_high <= 1
        assert 0 < row.mse_low < row.mse < row.mse_high


def test_the_head_is_the_papers_and_a_score_does_not_depend_on_its_batch():
    torch.manual_seed(0)
    head, clips = (
        AttentionHead(16, (1, 5)).eval(),
        [torch.randn(frames, 16, requires_grad=True) for frames in (7, 30, 1)],
    )

    def plain(clip):
        first, _, _, second = head.feed_forward
        attended = fed = nn.Linear.forward(second, nn.Linear.forward(first, clip).relu())
        for layer in head.attention:
            theirs = nn.MultiheadAttention(16, 8)
            theirs.load_state_dict(
                {name.replace("in_proj.", "in_proj_"): value for name, value in layer.state_dict().items()}
            )
            attended = theirs(attended, attended, attended)[0]
        return 1 + 4 * head.output(torch.cat([attended.mean(0), fed.amax(0)])).sigmoid()

    assert (head.feed_forward[0].out_features, len(head.attention)) == (4096, 4)
    together, alone = head(clips), torch.cat([plain(clip) for clip in clips])
    assert torch.allclose(together, alone, atol=1e-5)
    moved = [*clips, *head.feed_forward.parameters()]
    for ours, theirs in zip(*(torch.autograd.grad(scores.sum(), moved) for scores in (together, alone)), strict=True):
        assert torch.allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("values", "scale"),
    [([1, 4.5], (1, 5)), ([12, 88], (0, 100)), ([0.2, 0.9], (0, 1)), ([2, 9], (0, 10)), ([150, 900], (150, 900))],
)
def test_the_scale_is_one_to_five_unless_the_ratings_say_otherwise(values, scale):
    assert find_scale(pd.Series(values)) == scale
