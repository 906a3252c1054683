"""Speakers never cross splits unnoticed."""

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch

import speechprobe
from speechprobe import InputError
from speechprobe.extract.embeddings import Embeddings
from tests.builders import voice, write_audio


@pytest.fixture
def table(manifest):
    rows = pd.read_csv(manifest, dtype={"speaker": str})
    return rows.assign(path=[manifest.parent / path for path in rows["path"]])


@pytest.fixture
def run(model):
    def probe_one_layer(corpus, targets="height", **options):
        return speechprobe.run(corpus, model, targets=targets, layers="conv2", probe="ridge", **options)

    return probe_one_layer


@pytest.mark.parametrize("header", ["Speaker ID", "subject", "SPK-ID", "Participant_No.", "talker", "patientId"])
def test_the_usual_names_of_the_speakers_column(table, header):
    corpus = speechprobe.read_corpus(table.rename(columns={"speaker": header}))
    assert corpus.column("speaker") == corpus.column(header) == table["speaker"].tolist()


def test_a_study_without_speakers_is_refused_until_the_user_says_what_holds(table, run):
    unnamed = table.rename(columns={"speaker": "who"})
    with pytest.raises(InputError, match=r"names no speakers.*columns are who.*--group COLUMN"):
        run(unnamed)
    assert "leaving one who out" in repr(run(unnamed, group="who"))
    assert "without regard to speakers" in repr(run(unnamed, group="none"))
    assert "too few speakers" in repr(run(unnamed, group="one-speaker"))
    assert "holding out recordings" in repr(run(unnamed, group="file"))


def test_speakers_that_are_written_on_some_rows_only(table, run):
    with pytest.raises(InputError, match="40 of 48 utterances have no speaker"):
        run(table.assign(speaker=table["speaker"].mask(table["speaker"].duplicated())))
    results = run(table.assign(speaker=table["speaker"].mask(table.index == 3)))
    assert results.skipped["id"].tolist() == ["u3"]


def test_folders_of_classes_are_not_taken_for_speakers(tmp_path, run):
    for number in range(12):
        write_audio(tmp_path / f"{'ab'[number % 2]}/{number}.wav", voice(0.5, 100 + 9 * number))
    with pytest.raises(InputError, match=r"are its classes.*manifest"):
        run(tmp_path, "label")
    assert run(tmp_path, "label", group="none").run["utterances"] == 12


def test_a_given_split_that_speakers_cross(table, run):
    crossed = table.assign(split=np.where(table.index < 36, "train", "test"))
    assert "speakers cross the split: 8 of the 8" in repr(run(crossed))
    for corpus, options in ((crossed, {}), (table, {"holdout": 10})):
        with pytest.raises(InputError, match="must not cross"):
            run(corpus, group="speaker", **options)


def test_only_training_splits_are_trained_on_and_only_test_splits_tested(table, run):
    rows = table.assign(split=np.where(table["speaker"].isin(["0000", "0006", "0007"]), "test", "train"))
    is_main = rows["speaker"] < "0005"
    results = run(rows[is_main], test=rows[~is_main])
    assert set(results.predictions["id"]) == {f"u{n}" for n in rows.index[rows["speaker"] > "0005"]}
    assert set(results.table["n_train"]) == {24}
    assert "corpus and corpus together: 36 utterances" in repr(results)


def test_copies_are_found_by_their_samples(table, run, tmp_path):
    samples, rate = soundfile.read(table.at[0, "path"], dtype="int16")
    soundfile.write(tmp_path / "copy.flac", samples, rate)
    copy = table.iloc[[0]].assign(path=tmp_path / "copy.flac", speaker="0003")
    assert run(pd.concat([table, copy])).skipped["reason"].tolist() == ["its audio is a copy of u0"]


@pytest.fixture
def arrays():
    """Vectors that give their speaker away, and a label that is random for each speaker."""
    random, speakers = np.random.default_rng(0), np.repeat(np.arange(20), 8)
    vectors = random.normal(size=(20, 32))[speakers] + 0.1 * random.normal(size=(160, 32))
    index = pd.Index([f"u{number}" for number in range(160)], name="utt")
    return vectors, pd.DataFrame({"y": random.normal(size=20)[speakers]}, index), pd.Series(speakers, index)


def score(layers, targets, **options):
    return speechprobe.probe(layers, targets, probe="ridge", controls=False, **options).table["r2"].item()


def test_rows_from_python_are_matched_by_their_keys(arrays):
    vectors, labels, speakers = arrays
    right = score({"a": vectors}, labels, groups=list(speakers))
    shuffled = speakers.sample(frac=1, random_state=0)
    assert right < 0.2
    for groups in (shuffled, shuffled.to_dict(), shuffled.to_frame(), torch.tensor(speakers.to_numpy())):
        assert score({"a": vectors}, labels, groups=groups) == right
    numbered = speakers.reset_index(drop=True).sample(frac=1, random_state=0)
    assert score({"a": vectors}, labels.reset_index(drop=True), groups=numbered) == right
    embeddings = Embeddings("m", list(labels.index), [], {"a": vectors}, pd.DataFrame())
    assert score(embeddings, labels.sample(frac=1, random_state=1), groups=shuffled) == right
    assert score({"a": torch.tensor(vectors).bfloat16()}, labels, groups=speakers) == pytest.approx(right, abs=0.02)


def test_rows_that_cannot_be_matched_are_refused(arrays):
    vectors, labels, speakers = arrays
    embeddings = Embeddings("m", list(labels.index), [], {"a": vectors}, pd.DataFrame())
    for layers, targets, options, message in (
        ({"a": vectors}, labels.reset_index(drop=True), {"groups": speakers}, "index of groups"),
        (embeddings, labels.rename(str.upper), {}, "differ from the embeddings'"),
        (embeddings, labels[::-1], {"groups": list(speakers)}, "as a Series by id"),
        ({"a": vectors}, labels, {"groups": speakers, "test": np.arange(160) % 4 == 0}, "must not cross"),
    ):
        with pytest.raises(InputError, match=message):
            score(layers, targets, **options)


def test_without_groups_the_verdict_says_that_rows_were_split(arrays):
    results = speechprobe.probe({"a": arrays[0]}, arrays[1], probe="ridge")
    assert "rows were split" in results.best_layers["split"].item()
    assert "rows were split" in repr(results)


def test_rows_that_recur_under_other_speakers_are_not_learned_by_heart():
    random = np.random.default_rng(0)
    vectors, values = np.tile(random.normal(size=(100, 200)), (2, 1)), np.tile(random.normal(size=100), 2)
    options = {"groups": np.arange(200) // 10, "sentences": np.arange(200)}
    assert score({"a": vectors}, pd.DataFrame({"y": values}), **options) < 0.1
