"""Labels are read as they were meant, or refused with the cause."""

import numpy as np
import pandas as pd
import pytest

import speechprobe
from speechprobe import InputError
from speechprobe.corpus.labels import describe_label, read_label
from speechprobe.probing.labels import Labels
from speechprobe.workflows.arguments import as_list

RATINGS = list(np.linspace(1, 5, 40).round(2))


def corpus_with(**columns):
    count = len(next(iter(columns.values())))
    return speechprobe.read_corpus(pd.DataFrame({"path": [f"{n}.wav" for n in range(count)], **columns}))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["none", "1", "2", "3"], "a level or a missing value"),
        (["happy", "Happy", "sad"], "both 'Happy' and 'happy'"),
        (["very good", "very_good"], "both"),
        ([*RATINGS, -999], "utterance 40: y = -999 looks like a code"),
        ([*RATINGS, 99, 99], "2 in all"),
        ([*np.linspace(18, 80, 30), -9], "y = -9 looks like a code"),
        ([*RATINGS, 45], "y = 45, while all the others lie from 1 to 5"),
    ],
)
def test_a_doubtful_column_is_refused_until_its_kind_is_given(cells, message):
    corpus = corpus_with(y=cells)
    with pytest.raises(InputError, match=message):
        read_label(corpus, "y")
    assert read_label(corpus, "y:class").nunique() == len(set(cells))


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ([0, 1, 2, 3], "y is read as a number (4 different values from 0 to 3). For classes, write y:class."),
        ([1.5, "None", 2.5], "y is read as a number (2 different values from 1.5 to 2.5); 1 of 3 have no value."),
        ([20, 60, 85, 99], "y is read as a number (4 different values from 20 to 99). For classes, write y:class."),
        (pd.Categorical([0, 1]), "y is read as 2 classes (0, 1). For a number, write y:number."),
        (["\u1ebd", "e\u0303", "a"], "y is read as 2 classes (a, \u1ebd)."),
    ],
)
def test_how_a_column_was_read_is_said(cells, words):
    assert describe_label(read_label(corpus_with(y=cells), "y")) == words


@pytest.mark.parametrize("split", ["not_test", "non-test", "train_test", "pretest"])
def test_a_split_that_only_mentions_a_name_is_refused(split):
    with pytest.raises(InputError, match="not train, validation"):
        corpus_with(split=["train", split])


def test_a_columns_name_may_hold_commas():
    corpus = corpus_with(**{"Age (years, self)": [1, 2]})
    assert as_list("mos,age (years, self):class, tense", corpus) == ["mos", "age (years, self):class", "tense"]


def test_numbers_in_an_object_column_are_numbers():
    column = pd.Series([1.5, -999, 2]).replace(-999, pd.NA)
    assert not Labels.from_frame(column.to_frame("y")).is_class.item()
    with pytest.raises(InputError, match="row 40: y = -999"):
        speechprobe.probe({"a": np.eye(41)}, pd.DataFrame({"y": [*RATINGS, -999]}))


def test_a_column_wins_over_a_family_of_its_name(manifest):
    table = pd.read_csv(manifest).head(2).rename(columns={"height": "acoustic"})
    table["path"] = [manifest.parent / path for path in table["path"]]
    assert list(speechprobe.compute_features(table, "acoustic")) == ["id", "acoustic"]
    assert speechprobe.compute_features(table, "family:acoustic").shape == (2, 10)


def test_a_listeners_missing_code_is_not_averaged_in():
    ratings = pd.DataFrame({"path": ["a.wav", "a.wav", "b.wav", "b.wav"], "mos": [4, -9, 2, 3]})
    with pytest.raises(InputError, match="mos = -9 looks like a code"):
        speechprobe.read_corpus(ratings, average="mos")
