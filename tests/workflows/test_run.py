"""`run` from end to end."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import soundfile

import speechprobe
from tests import reference
from tests.builders import voice, voiced_corpus, write_audio, write_grid, write_text


def test_the_main_job_on_real_speech(data, checkpoint, model, cli, tmp_path):
    arguments = (
        "run",
        data / "speechocean762/scores.csv",
        "--limit",
        48,
        "--model",
        model,
        "--model",
        checkpoint("bert"),
    )
    status, output, _ = cli(*arguments, "--layers", "conv7,layer2", "--out", tmp_path)
    assert status == 0
    skipped = pd.read_csv(tmp_path / "skipped.csv")
    assert set(skipped["stage"]) == {"align", "text"}
    assert output.splitlines()[-1].startswith(f"{skipped['id'].nunique()} utterance(s) skipped")
    table = pd.read_csv(tmp_path / "results.csv")
    assert (
        list(table.columns[:12])
        == "model layer target family probe mse r2 r2_low r2_high accuracy n_train n_test".split()
    )
    assert table.groupby(["model", "layer"]).size().tolist() == [48] * 7
    assert (table["r2"].notna() | table["accuracy"].notna() | table["flag"].notna()).all()
    assert table.groupby("target")["n_test"].nunique().eq(1).all()
    described = json.loads((tmp_path / "run.json").read_text())
    assert (described["aligner"], described["splits"]) == ("pocketsphinx 5.1.1", ["10 folds, holding out speakers"])
    assert {"curves_text.pdf", "curves_acoustic_1col.png", "overview.png"} <= {
        path.name for path in (tmp_path / "figures").iterdir()
    }
    assert (tmp_path / "tables/against_text_model.tex").exists()


@pytest.mark.slow
def test_a_second_run_computes_nothing(manifest, model, cli, tmp_path, monkeypatch):
    arguments = (
        "run",
        manifest,
        "--model",
        model,
        "--targets",
        "height,mean_pitch",
        "--layers",
        "conv7",
        "--out",
        tmp_path,
    )
    assert cli(*arguments)[0] == 0
    before = (tmp_path / "results.csv").read_bytes()
    monkeypatch.setattr("speechprobe.engine.stage._attempt", lambda *_: pytest.fail("a step was computed"))
    monkeypatch.setattr("speechprobe.extract.loading.load", lambda *_: pytest.fail("a model was loaded"))
    assert cli(*arguments)[0] == 0
    assert (tmp_path / "results.csv").read_bytes() == before


@pytest.mark.slow
def test_bad_files_are_named_and_the_run_goes_on(model, cli, tmp_path):
    manifest = voiced_corpus(tmp_path / "audio", 4, 4)
    write_text(tmp_path / "audio/corrupt.wav", "not audio at all")
    write_text(tmp_path / "audio/empty.wav", "")
    write_audio(tmp_path / "audio/silent.wav", np.zeros(8000))
    write_audio(tmp_path / "audio/short.wav", voice(0.01))
    shutil.copy(tmp_path / "audio/u0.wav", tmp_path / "audio/copy.wav")
    bad = {
        "corrupt": "corrupt",
        "empty": "empty",
        "silent": "silent",
        "short": "too short",
        "gone": "not found",
        "copy": "copy of u0",
    }
    write_text(manifest, manifest.read_text() + "".join(f"{name}.wav,0001,1,low\n" for name in bad))
    status, output, _ = cli(
        "run", manifest, "--model", model, "--targets", "mean_pitch", "--probe", "ridge", "--out", tmp_path / "out"
    )
    assert (status, output.splitlines()[-1][:14]) == (0, "6 utterance(s)")
    reasons = pd.read_csv(tmp_path / "out/skipped.csv").groupby("id")["reason"].first()
    assert all(cause in reasons[name] for name, cause in bad.items())
    assert set(pd.read_csv(tmp_path / "out/results.csv")["n_test"]) == {16}


def test_given_splits_are_kept(manifest, model):
    frame = pd.read_csv(manifest, dtype=str).assign(path=lambda rows: [manifest.parent / path for path in rows["path"]])
    held = frame["speaker"] >= "0005"

    def tested(corpus, **options):
        results = speechprobe.run(corpus, model, targets="height", layers="conv7", probe="ridge", **options)
        return set(results.predictions["id"])

    expected = {f"u{row}" for row in frame.index[held]}
    assert tested(frame.assign(split=np.where(held, "test", "train"))) == expected
    assert tested(frame.assign(split=np.select([held, frame["speaker"] == "0000"], ["test", "dev"], ""))) == expected
    assert tested(frame, test=frame[held]) == expected
    assert len(tested(frame, holdout=16)) == 16


def test_the_untrained_control_has_other_weights(manifest, model):
    table = speechprobe.run(
        manifest, model, targets="height", layers="conv7", probe="ridge", controls="untrained"
    ).table
    scores = table.set_index("model")["r2"]
    assert abs(scores["baseline:untrained:small-wav2vec2"] - scores["small-wav2vec2"]) > 1e-4
    assert scores["baseline:log-mel"] > 0.8 > scores["baseline:duration"]


@pytest.mark.parametrize("family", ["whisper", "audio-albert", "encodec", "xcodec-wavlm"])
@pytest.mark.slow
def test_other_families_run_and_select(family, checkpoint, manifest, model):
    corpus = speechprobe.read_corpus(manifest, limit=16)
    results = speechprobe.run(corpus, [checkpoint(family), model], targets="height", probe="ridge")
    assert results.best_layers["score"].notna().tolist() == [True, True]
    assert len(speechprobe.figures.curves(results).axes) == 1
    assert speechprobe.select_layer(corpus, checkpoint(family), "height", probe="ridge").layers["saved"].sum() == 1


def test_text_targets_are_left_out_when_sentences_are_too_few_to_hold_out(manifest, model):
    frame = pd.read_csv(manifest).assign(path=lambda rows: [manifest.parent / path for path in rows["path"]])
    frame["text"] = np.where(frame["register"] == "high", "Dogs chase cats.", "Run now.")
    results = speechprobe.run(frame, model, targets="total_nouns,height", layers="conv2", probe="ridge")
    assert results.best_layers["score"].notna().tolist() == [False, True]
    assert "too few sentences" in results.runs[0]["notes"][-1]


def test_models_are_compared_and_subgroups_scored(manifest, model, checkpoint, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("speechprobe.report.publishing.write_figures", lambda *_: None)
    models = "--model", model, "--model", checkpoint("hubert"), "--layers", "conv2,layer2", "--probe", "ridge"
    status, output, _ = cli(
        "run", manifest, *models, "--targets", "height", "--by", "register", "--folds", 4, "--out", tmp_path
    )
    assert (status, "4 folds, holding out speakers" in output) == (0, True)
    results = speechprobe.load_results(tmp_path)
    (test,) = results.comparisons.itertuples()
    assert test.difference == pytest.approx(-results.best_layers["score"].diff()[1], abs=1e-6)
    assert (test.p < 0.05) == (test.low > 0 or test.high < 0)
    assert repr(results) in output
    several = pd.concat([results.comparisons] * 3).assign(difference=[0.2, 0.1, -0.1], p=[0.01, 0.5, 0.5])
    assert re.search(
        r"higher on 2 \(1 clearly\), and .* on 1 \(0 clearly\)", repr(replace(results, comparisons=several))
    )
    assert results.subgroups.query("layer == 'best'")["n"].sum() == 2 * 48
    page = (tmp_path / "report.html").read_text()
    assert all(title in page for title in ("Model against model", "Subgroups"))
    assert {"comparisons.tex", "subgroups_register.md"} <= {file.name for file in (tmp_path / "tables").iterdir()}


def test_emotions_are_read_as_well_as_by_logistic_regression(data):
    corpus = speechprobe.read_corpus(data / "EmoDB.csv", speakers="03,08,09,10,11,12")
    truth, layers = np.array(corpus.column("emotion")), "conv3,layer2,layer4"
    vectors = speechprobe.embed(corpus, "wav2vec2", layers=layers).values()
    theirs = [
        np.mean(reference.logistic_regression(layer, truth, corpus.column("speaker")) == truth) for layer in vectors
    ]
    results = speechprobe.run(corpus, "wav2vec2", targets="emotion", layers=layers)
    assert results.table["accuracy"][:3].mean() > np.mean(theirs) - 0.015
    assert results.run["splits"] == ["6 folds, leaving one speaker out"]
    assert "conv3" not in results.best_layers["tied_layers"].item()


@pytest.mark.slow
def test_names_that_look_like_mathematics(manifest, model, tmp_path):
    table = pd.read_csv(manifest).rename(columns={"height": "$h^$"})
    table.assign(path=[manifest.parent / path for path in table["path"]]).to_csv(tmp_path / "$a^$.csv")
    speechprobe.run(tmp_path / "$a^$.csv", model, tmp_path / "out", targets="$h^$", layers="layer*", probe="ridge")
    assert (tmp_path / "out/figures/overview.pdf").exists()


@pytest.mark.slow
def test_all_of_a_span_family_and_no_english_word_lists_for_other_languages(manifest, model, tmp_path):
    table = pd.read_csv(manifest).head(16)
    for number, path in enumerate(table["path"]):
        shutil.copy(manifest.parent / path, tmp_path)
        words = [(0, 0.2 + number / 100, "pain"), (0.4, 0.5, "chat")]
        seconds = soundfile.info(tmp_path / path).duration
        write_grid(
            (tmp_path / path).with_suffix(".TextGrid"), seconds, words=words, phones=[(0, 0.1, "p"), (0.1, 0.2, "a")]
        )
    table.to_csv(tmp_path / "m.csv")
    options = {"layers": "conv2", "probe": "ridge", "language": "fr"}
    phones = speechprobe.run(tmp_path, model, targets="family:phone", pooling="phone", **options)
    assert {"phone", "phone_duration", "manner", "height"} <= set(phones.best_layers["target"])
    words = speechprobe.run(tmp_path, model, pooling="word", **options)
    assert words.best_layers["flag"].tolist()[1:] == ["too few values"] * 2
    assert "this needs English" in words.skipped["reason"][0]
