"""Nothing crosses a split, and no row that could be learned from is wasted."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechprobe.probing.grouping import Grouping
from speechprobe.probing.splits import Splitter
from speechprobe.storage.digest import digest

SPEAKERS = np.repeat(np.arange(30), 12)


@given(
    speakers=st.integers(1, 14),
    each=st.integers(12, 30),
    shared=st.sampled_from([0, 2, 30]),
    seed=st.integers(0, 9),
    paper=st.booleans(),
)
def test_nothing_crosses_a_split_and_every_utterance_is_tested_once(speakers, each, shared, seed, paper):
    groups, numbers = np.repeat(np.arange(speakers), each), np.tile(np.arange(each), speakers)
    sentences = np.where(numbers < shared, numbers, 100 + np.arange(len(groups)))
    split = Splitter(seed, validation_set=paper).split(Grouping.of(len(groups), groups, sentences, None))
    assert sorted(split.test_rows) == list(range(len(groups)))
    assert ("too few speakers" in split.description) == (speakers < 3)
    kept_apart = sentences, groups if speakers >= 3 else np.arange(len(groups))
    for fold in (*split.folds, split.final):
        for codes in kept_apart:
            for holdout in (fold.stopping, *fold.inner):
                parts = [set(codes[rows]) for rows in (*holdout, fold.test)]
                assert len(set.union(*parts)) == sum(map(len, parts))
        assert set(fold.stopping.validation) <= {row for holdout in fold.inner for row in holdout.validation}
        if not paper:
            is_free = np.all([~np.isin(codes, codes[fold.test]) for codes in kept_apart], 0)
            assert fold.train.tolist() == np.flatnonzero(is_free).tolist()


@pytest.mark.parametrize(
    ("speakers", "each", "folds", "count"),
    [
        (8, 10, None, 8),
        (30, 10, None, 10),
        (30, 200, None, 5),
        (120, 20, None, 1),
        (30, 10, "loso", 30),
        (120, 20, 3, 3),
    ],
)
def test_the_number_of_folds(speakers, each, folds, count):
    groups = np.repeat(np.arange(speakers), each)
    assert len(Splitter(folds=folds).split(Grouping.of(len(groups), groups, None, None)).folds) == count


@pytest.mark.parametrize("paper", [False, True])
def test_the_users_own_split_is_kept(paper):
    part = np.arange(360) % 6
    (fold,) = Splitter(validation_set=paper).split(Grouping.of(360, SPEAKERS, None, part == 0, part == 1)).folds
    assert [set(part[rows]) for rows in (*fold.stopping, fold.test)] == [{2, 3, 4, 5}, {1}, {0}]
    assert (1 in part[fold.train]) != paper


def test_a_saved_speaker_predictor_never_trains_on_the_given_test_set():
    test = (np.arange(360) % 6 == 0) | (SPEAKERS == 0)
    assert not test[Splitter().split(Grouping.of(360, SPEAKERS, None, test), "group").final.seen].any()


def paper_cases():
    sentences, test = np.arange(360) % 12, SPEAKERS > 23
    for given_test in (None, test):
        for given_sentences in (None, sentences):
            yield (360, SPEAKERS, given_sentences, given_test), None
    yield (360, None, None, None), None
    yield (360, SPEAKERS, None, None), "group"
    yield (360, SPEAKERS, None, sentences == 0), "group"
    yield (2400, np.arange(2400) % 120, None, None), None
    yield (2400, np.arange(2400) % 120, np.arange(2400) // 120, None), None


def test_the_papers_protocol_divides_rows_as_version_0_1_did():
    found = []
    for arguments, target_is in paper_cases():
        split = Splitter(1, validation_set=True).split(Grouping.of(*arguments), target_is)
        found.append([[rows.tolist() for rows in (*fold.stopping, fold.test)] for fold in (*split.folds, split.final)])
    assert digest(found) == "fe1201e2cae562c50764f528f432489a"
