"""The commands from end to end."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile

import speechprobe
from speechprobe import InputError
from speechprobe.extract.encoder import Encoder
from tests.builders import voice, voiced_corpus, write_audio, write_grid, write_text


def test_the_main_job_on_real_speech_and_a_second_run_computes_nothing(
    data, checkpoint, model, cli, tmp_path, monkeypatch
):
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
    assert "skipped" in output.splitlines()[-1]
    table = pd.read_csv(tmp_path / "results.csv")
    assert (
        list(table.columns[:12])
        == "model layer target family probe mse r2 r2_low r2_high accuracy n_train n_test".split()
    )
    assert table.groupby(["model", "layer"]).size().tolist() == [48] * 7
    assert (table["r2"].notna() | table["accuracy"].notna() | table["flag"].notna()).all()
    assert table.groupby("target")["n_test"].nunique().eq(1).all()
    described = json.loads((tmp_path / "run.json").read_text())
    assert (described["aligner"], described["splits"]) == ("pocketsphinx 5.1.1", ["5 folds, holding out speakers"])
    assert {"curves_text.pdf", "curves_acoustic_1col.png", "overview.png"} <= {
        path.name for path in (tmp_path / "figures").iterdir()
    }
    assert (tmp_path / "tables/against_text_model.tex").exists()
    before = (tmp_path / "results.csv").read_bytes()
    monkeypatch.setattr("speechprobe.workflows.stage._attempt", None)
    monkeypatch.setattr("speechprobe.extract.loading.load", None)
    assert cli(*arguments, "--layers", "conv7,layer2", "--out", tmp_path)[0] == 0
    assert (tmp_path / "results.csv").read_bytes() == before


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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run nowhere --model MODEL --out out", "nowhere does not exist"),
        ("run CORPUS --model wav2vec --out out", "Unknown model 'wav2vec'. Did you mean 'wav2vec2'?"),
        ("run CORPUS --model ./gone --out out", "./gone does not exist"),
        ("run CORPUS --model MODEL --out out --targets mean_pich", "Did you mean 'mean_pitch'?"),
        ("run CORPUS --model MODEL --out out --targets text", "no transcripts"),
        ("run CORPUS --model MODEL --out out --layers 7", "such as layer7"),
        ("run CORPUS --model MODEL --out out --group town", "Unknown column 'town'"),
        ("run CORPUS --model MODEL --out out --pooling max", "Unknown pooling"),
        ("run CORPUS --model MODEL --out out --controls magic", "Unknown control"),
        ("run CORPUS --model MODEL --out out --device abacus", "not available"),
        ("run CORPUS --model MODEL --out out --alignments nowhere", "does not exist"),
        ("run CORPUS --model MODEL --out out --limit 5", "at least 10"),
        ("run CORPUS --model MODEL --out out --shard 0/2", "I from 1 to N"),
        ("run CORPUS --model MODEL --out CORPUS", "not a folder"),
        ("run CORPUS --model MODEL", "required: --out"),
        ("select CORPUS --model MODEL --out out --label hight", "Did you mean 'height'?"),
        ("features CORPUS --out CORPUS", "the corpus itself"),
        ("align CORPUS --out out", "no transcripts"),
        ("predict . CORPUS --out p.csv", "predictor.json"),
        ("report . --out out", "not a folder written by"),
    ],
)
def test_a_mistake_gets_one_line_before_any_long_work(arguments, message, manifest, model, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("speechprobe.workflows.recordings.source_digest", None)
    status, _, errors = cli(*({"CORPUS": manifest, "MODEL": model}.get(word, word) for word in arguments.split()))
    assert (status, errors.count("\n")) == (2, 1)
    assert message in errors
    assert not list(tmp_path.iterdir())


def test_help_imports_nothing_heavy():
    code = "import sys, speechprobe.cli.main as m; m.build_parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "speechprobe.cli.parser" in loaded
    assert not {"numpy", "pandas", "torch"} & set(loaded)


def test_extract_exports_ids_and_an_array_for_each_layer(manifest, model, cli, tmp_path):
    assert cli("extract", manifest, "--model", model, "--export", tmp_path / "v.npz")[0] == 0
    arrays = np.load(tmp_path / "v.npz")
    assert list(arrays) == ["ids", *(f"conv{n}" for n in range(1, 8)), "projection", "layer0", "layer1", "layer2"]
    assert (arrays["ids"][1], arrays["layer2"].shape, arrays["layer2"].dtype) == ("u1", (48, 64), np.float32)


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
    assert scores["baseline:untrained:small-wav2vec2"] != scores["small-wav2vec2"]
    assert scores["baseline:log-mel"] > 0.8 > scores["baseline:duration"]


@pytest.mark.parametrize(
    ("label", "probe", "metric"),
    [("height", "mlp", "spearman"), ("register", "ridge", "accuracy"), ("register", "deep", "accuracy")],
)
def test_select_saves_a_predictor_that_works_after_a_move(label, probe, metric, manifest, model, cli, tmp_path):
    arguments = "--model", model, "--label", label, "--probe", probe, "--layers", "conv2,conv3,layer2"
    assert cli("select", manifest, *arguments, "--out", tmp_path / "a")[0] == 0
    ranking = pd.read_csv(tmp_path / "a/layers.csv").set_index("layer")
    assert list(ranking.index[:5]) == ["conv2", "conv3", "layer2", "best", "weighted"]
    assert ((ranking["score_low"] <= ranking["score"]) & (ranking["score"] <= ranking["score_high"])).all()
    assert (ranking.at["best", "score"] > 0.8, ranking["metric"].iloc[0]) == (True, metric)
    assert ranking["weight"].sum() == pytest.approx(1)
    contenders = ranking[ranking["kind"].isin(["layer", "weighted"])]
    assert contenders["validation_loss"].idxmin() == ranking.index[ranking["saved"]].item()
    (tmp_path / "a").rename(tmp_path / "b")
    for pitch in (115, 240):
        write_audio(tmp_path / f"new/{pitch}.wav", voice(0.7, pitch))
    assert cli("predict", tmp_path / "b", tmp_path / "new", "--out", tmp_path / "p.csv")[0] == 0
    found = pd.read_csv(tmp_path / "p.csv")[label].tolist()
    assert found == (["low", "high"] if label == "register" else pytest.approx([115, 240], abs=30))


def test_predict_stops_at_the_chosen_layer_and_refuses_other_weights(
    manifest, model, checkpoint, tmp_path, monkeypatch
):
    speechprobe.select_layer(manifest, model, "height", tmp_path, layers="conv2", probe="ridge")
    asked, run = [], Encoder.run
    monkeypatch.setattr(
        Encoder,
        "run",
        lambda self, window, layers, receive: asked.append(list(layers)) or run(self, window, layers, receive),
    )
    clip = speechprobe.read_corpus([voice(0.77)], sample_rate=16000)
    speechprobe.predict(tmp_path, clip)
    assert asked == [["conv2"]]
    with pytest.raises(InputError, match="does not have the weights"):
        speechprobe.predict(tmp_path, clip, model=checkpoint("hubert"))


def test_phones_are_classified_with_speakers_held_out(model, tmp_path):
    for number in range(12):
        order = np.random.default_rng(number).permutation(8) % 2
        samples = np.concatenate([voice(0.2, [110, 260][kind], seed=number) for kind in order])
        write_audio(tmp_path / f"corpus/s{number % 4}/{number}.wav", samples)
        phones = [(n / 5, (n + 1) / 5, ["AA1", "IY0"][kind]) for n, kind in enumerate(order)]
        write_grid(tmp_path / f"corpus/s{number % 4}/{number}.TextGrid", 1.6, phones=phones)
    results = speechprobe.select_layer(
        tmp_path / "corpus", model, "phone", tmp_path / "out", layers="conv3,conv4", probe="ridge"
    )
    assert results.layers.set_index("layer").at["best", "score"] > 0.9
    assert results.predictions.groupby("id")["fold"].nunique().eq(1).all()
    assert speechprobe.predict(tmp_path / "out", tmp_path / "corpus").columns.tolist() == [
        "id",
        "start",
        "end",
        "phone",
    ]


def test_compare_covers_every_pair_of_layers(manifest, model, checkpoint, cli, tmp_path):
    assert cli("compare", manifest, "--model", model, "--model", checkpoint("mockingjay"), "--out", tmp_path)[0] == 0
    table = pd.read_csv(tmp_path / "similarity.csv")
    assert len(table) == 11 * 11 + 11 * 3 + 3 * 3
    same = (table["model_a"] == table["model_b"]) & (table["layer_a"] == table["layer_b"])
    assert np.allclose(table.loc[same, ["cka", "pwcca"]], 1, atol=1e-4)
    assert table.loc[table["model_a"] != table["model_b"], "cka"].between(0, 0.99).all()
    assert (tmp_path / "figures/similarity_pwcca.pdf").exists()


@pytest.mark.parametrize("family", ["whisper", "audio-albert", "encodec", "xcodec-wavlm"])
def test_other_families_run_and_select(family, checkpoint, manifest, model):
    corpus = speechprobe.read_corpus(manifest, limit=16)
    results = speechprobe.run(corpus, [checkpoint(family), model], targets="height", probe="ridge")
    assert results.best_layers["score"].notna().tolist() == [True, True]
    assert len(speechprobe.figures.curves(results).axes) == 1
    assert speechprobe.select_layer(corpus, checkpoint(family), "height", probe="ridge").layers["saved"].sum() == 1


def test_synthesis_varies_tempo_and_pitch_repeatably(tmp_path):
    def speak(folder):
        return speechprobe.synthesize(
            ["The kettle boiled over again this morning."] * 5, tmp_path / folder, voices="en_US-john-medium"
        )

    clips = pd.read_csv(speak("a"))
    found = speechprobe.compute_features(tmp_path / "a", "mean_pitch,total_duration")
    assert np.corrcoef(clips["pitch_shift"], found["mean_pitch"])[0, 1] > 0.7
    assert np.corrcoef(clips["tempo"], found["total_duration"])[0, 1] < -0.7
    assert np.array_equal(
        *(soundfile.read(folder / clips["path"][4])[0] for folder in (tmp_path / "a", speak("b").parent))
    )


def test_the_demo_says_that_its_speech_is_synthetic(cli, model, tmp_path, monkeypatch):
    from speechprobe.workflows import demonstration

    few = "\n".join(demonstration.SENTENCES.read_text().splitlines()[:12])
    monkeypatch.setattr(demonstration, "SENTENCES", write_text(tmp_path / "few.txt", few))
    monkeypatch.setattr(demonstration, "MODELS", [model])
    monkeypatch.setattr("speechprobe.workflows.synthesis.VOICES", ["en_US-john-medium"])
    status, output, _ = cli("demo", "--out", tmp_path / "demo")
    assert (status, "synthetic" in output) == (0, True)
    assert "synthetic speech: 12 utterances" in (tmp_path / "demo/report.html").read_text()


def test_text_targets_are_left_out_when_sentences_are_too_few_to_hold_out(manifest, model):
    frame = pd.read_csv(manifest).assign(path=lambda rows: [manifest.parent / path for path in rows["path"]])
    frame["text"] = np.where(frame["register"] == "high", "Dogs chase cats.", "Run now.")
    results = speechprobe.run(frame, model, targets="total_nouns,height", layers="conv2", probe="ridge")
    assert results.best_layers["score"].notna().tolist() == [False, True]
    assert "too few sentences" in results.runs[0]["notes"][0]
