"""Saved predictors in use: `load_predictor`, `predict`, `score`, the scikit-learn step, and data sets."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import speechprobe
from speechprobe import InputError
from speechprobe.extract.encoder import Encoder
from tests.builders import voice, write_audio

pytestmark = pytest.mark.usefixtures("no_figures")
FORMAT_1 = Path(__file__).parents[1] / "format_1"


@pytest.fixture(scope="module")
def chosen(manifest, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chosen")
    speechprobe.select_layer(manifest, model, ["height", "register"], folder, layers="conv3", probe="ridge")
    return folder


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    folder, pitches = tmp_path_factory.mktemp("others"), np.linspace(105, 255, 20)
    paths = [
        str(write_audio(folder / f"{n}.wav", voice(0.5 + n % 3 / 7, pitch, seed=99 + n)))
        for n, pitch in enumerate(pitches)
    ]
    labels = {"height": pitches, "register": np.where(pitches > 180, "high", "low")}
    return pd.DataFrame({"path": paths, "speaker": list("abcde") * 4, **labels})


def as_dataset(table):
    cells = [{"bytes": Path(path).read_bytes(), "path": Path(path).name} for path in table["path"]]
    plain = datasets.Dataset.from_dict({"audio": cells, **table.drop(columns="path").to_dict("list")})
    return plain.cast_column("audio", datasets.Audio()).class_encode_column("register")


def test_every_kind_of_clip_gets_the_answer_that_predict_gives(chosen, others, tmp_path, monkeypatch):
    expected = speechprobe.predict(chosen, others[:3])
    monkeypatch.setenv("SPEECHPROBE_CACHE", str(tmp_path / "cache"))
    predictor = speechprobe.load_predictor(chosen)
    arrays = [utterance.audio.load(16000) for utterance in speechprobe.read_corpus(others[:3])]
    dataset, cells = as_dataset(others[:3]), [{"array": array, "sampling_rate": 16000} for array in arrays]
    for clips in (
        list(others["path"][:3]),
        others["path"][:3],
        others[:3],
        arrays,
        list(map(torch.tensor, arrays)),
        cells,
        dataset,
    ):
        found = predictor(clips)
        assert found["register"].tolist() == expected["register"].tolist()
        np.testing.assert_allclose(
            found[["height", "register_probability_low"]], expected[["height", "register_probability_low"]], rtol=1e-4
        )
    assert found.filter(like="probability").sum(axis=1).tolist() == pytest.approx([1, 1, 1])
    assert [
        len(predictor(clips)) for clips in (arrays[0], np.stack([arrays[0]] * 3), np.stack([arrays[0]] * 2, 1), [])
    ] == [1, 3, 1, 0]
    assert predictor(voice(0.7, 240, 44100), sample_rate=44100)["height"].item() == pytest.approx(240, abs=30)
    assert not (tmp_path / "cache").exists()


def test_an_unusable_clip_keeps_its_row_and_gets_its_reason(chosen, others, tmp_path):
    good = others["path"][0]
    found = speechprobe.load_predictor(chosen)([good, "absent.wav", np.zeros(9000), voice(0.01), None, good])
    assert found["height"].notna().tolist() == [True, False, False, False, False, True]
    assert [reason.split()[0] for reason in found["reason"][1:4]] == ["file", "silent:", "too"]
    silent = write_audio(tmp_path / "silent.wav", np.zeros(9000))
    table = speechprobe.predict(chosen, [silent, good])
    assert (table["height"].isna().tolist(), table["reason"].isna().tolist()) == ([True, False], [False, True])


def test_threads_get_the_same_answers(chosen, others):
    predictor = speechprobe.load_predictor(chosen)
    with ThreadPoolExecutor(4) as pool:
        together = pd.concat(pool.map(predictor, list(others["path"]) * 2))
    assert together["height"].tolist() == pytest.approx(predictor(others)["height"].tolist() * 2, rel=1e-5)


def test_the_right_weights_are_taken_as_an_encoder_but_not_after_training(chosen, others, model):
    encoder = speechprobe.load_encoder(model, tuned=False)
    expected = speechprobe.predict(chosen, others[:2])["height"].tolist()
    assert speechprobe.predict(chosen, others[:2], model=encoder)["height"].tolist() == expected
    next(encoder.model.feature_extractor.parameters()).data += 1
    with pytest.raises(InputError, match="does not have the weights"):
        speechprobe.predict(chosen, others[:2], model=encoder)


def test_score_agrees_with_a_score_by_hand_and_leaves_out_what_was_trained_on(
    chosen, others, manifest, browse, tmp_path
):
    corpus = pd.concat([others, others[:1].assign(path=str(manifest.parent / "u0.wav"))]).rename(
        columns={"height": "hz"}
    )
    corpus.loc[corpus["path"] == others["path"][0], "register"] = "whisper"
    results = speechprobe.score(chosen, corpus, tmp_path, label=["hz", "register"])
    scores, answers = results.scores.set_index(["target", "predictor"]), speechprobe.predict(chosen, others)
    assert scores.at[("hz", "predictor"), "score"] == pytest.approx(spearmanr(others["height"], answers["height"])[0])
    assert scores.at[("register", "predictor"), "accuracy"] == (answers["register"] == corpus["register"][:20]).mean()
    assert {"baseline:duration", "baseline:log-mel", "baseline:mean"} <= set(scores.loc["register"].index)
    assert results.skipped["reason"].tolist() == ["a predictor was trained on this clip"]
    assert browse(tmp_path / "report.html").locator(".js-plotly-plot").count() == 2


@pytest.mark.parametrize("kind", ["select", "mos"])
def test_predictors_of_format_1_load_score_and_export(kind, others, tmp_path):
    folder, model = FORMAT_1 / kind, FORMAT_1 / "model"
    predictor = speechprobe.load_predictor(folder, model=model)
    (label,) = predictor.labels
    answers = predictor(others)[label]
    truth = (
        others["register"]
        if answers.dtype == "str"
        else answers + np.random.default_rng(0).normal(0, answers.std(), 20)
    )
    assert speechprobe.score(folder, others.assign(**{label: truth}), model=model).scores["score"][0] > 0.3
    assert speechprobe.export(folder, tmp_path, format="torch", model=model)["errors"]["torch"] < 1e-3


def test_a_layer_is_a_step_of_a_pipeline_and_a_search_runs_the_model_once(model, others, tmp_path, monkeypatch):
    step = speechprobe.LayerVectors(model, "conv2", cache=tmp_path)
    assert step.transform(list(others["path"][[0, 1, 0]])).shape == (3, 24)
    passes, run = [], Encoder.run
    monkeypatch.setattr(Encoder, "run", lambda *given: passes.append(1) or run(*given))
    search = GridSearchCV(
        make_pipeline(step, StandardScaler(), Ridge()), {"layervectors__layer": ["conv2", "conv3"]}, cv=2
    )
    order = np.random.default_rng(0).permutation(20)
    assert search.fit(others["path"][order], others["height"][order]).best_score_ > 0.5
    assert len(passes) == 18
    with pytest.raises(InputError, match=r"clip 1 .file not found"):
        step.transform([others["path"][0], "absent.wav"])


def test_a_data_set_is_a_corpus(model, others):
    options = {"targets": "register,mean_pitch", "layers": "conv3", "probe": "ridge"}
    of_dataset, of_files = (speechprobe.run(corpus, model, **options) for corpus in (as_dataset(others), others))
    pd.testing.assert_frame_equal(of_dataset.table.drop(columns="corpus"), of_files.table.drop(columns="corpus"))
    parts = datasets.DatasetDict(train=as_dataset(others[:12]), test=as_dataset(others[8:]))
    assert speechprobe.read_corpus(parts).column("split") == ["train"] * 12 + ["test"] * 12


def test_a_text_models_predictor_reads_transcripts_and_never_a_files_name(manifest, checkpoint, tmp_path):
    table = pd.read_csv(manifest, dtype=str).assign(path=lambda t: f"{manifest.parent}/" + t["path"])
    table["text"] = [f"{register} tone {'x' * (number + 1)}" for number, register in enumerate(table["register"])]
    speechprobe.select_layer(table, checkpoint("bert"), "register", tmp_path, layers="layer1", probe="ridge")
    predictor, rows = speechprobe.load_predictor(tmp_path), table[:2]
    expected = predictor(list(rows["text"]))
    for given in (rows.rename(columns={"path": "audio", "text": "Transcript"}), speechprobe.read_corpus(rows)):
        pd.testing.assert_frame_equal(predictor(given), expected)
    assert predictor(list(rows["path"]))["reason"].tolist() == ["no transcript"] * 2
