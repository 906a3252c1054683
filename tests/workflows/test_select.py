"""`select` and `predict`."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import speechprobe
from speechprobe import InputError
from speechprobe.extract.encoder import Encoder
from tests.builders import voice, write_audio, write_grid

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.mark.parametrize(
    ("label", "probe", "metric"),
    [("height", "mlp", "spearman"), ("register", "ridge", "accuracy"), ("register", "deep", "accuracy")],
)
@pytest.mark.slow
def test_select_saves_a_predictor_that_works_after_a_move(label, probe, metric, manifest, model, cli, tmp_path):
    arguments = "--model", model, "--label", label, "--probe", probe, "--layers", "conv2,conv3,layer2"
    status, output, _ = cli("select", manifest, *arguments, "--out", tmp_path / "a")
    ranking = pd.read_csv(tmp_path / "a/layers.csv").set_index("layer")
    printed = re.search(r"use [\w ]+, \w+ ([\d.]+)", output)[1]
    assert (status, printed) == (0, f"{ranking.loc[ranking['saved'], 'score'].item():.2f}")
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
    assert speechprobe.predict(tmp_path / "out", tmp_path / "corpus").columns.tolist()[:4] == [
        "id",
        "start",
        "end",
        "phone",
    ]


def test_the_costs_are_those_of_the_model_cut_at_each_layer(manifest, model):
    layers = speechprobe.select_layer(
        manifest, model, "height", layers="conv1,conv2,layer0..layer2", probe="ridge"
    ).layers
    costs = layers.query("kind == 'layer'").set_index("layer")
    plain = speechprobe.load_encoder(model, tuned=False).model
    frames, width, hidden = 49, 64, 96  # in the corpus's typical second
    assert costs.at["conv1", "parameters"] == sum(
        p.numel() for p in plain.feature_extractor.conv_layers[0].parameters()
    )
    assert costs["parameters"].diff()["layer2"] == sum(p.numel() for p in plain.encoder.layers[1].parameters())
    assert costs.at["conv1", "gflops"] == pytest.approx(2 * 3199 * 10 * 24 / 1e9)
    assert costs["gflops"].diff()["layer2"] == pytest.approx(
        2 * frames * width * (4 * width + 2 * hidden + 2 * frames) / 1e9
    )
    assert costs["milliseconds"].is_monotonic_increasing
    assert layers["wins"].sum() == pytest.approx(1)


def test_within_saves_the_cheapest_layer_that_validation_puts_near_the_best(manifest, model, checkpoint, tmp_path):
    models, options = [model, f"{checkpoint('whisper')}:unpadded"], {"layers": "conv1..conv4,layer1", "probe": "ridge"}
    best, cheap = (
        speechprobe.select_layer(manifest, models, "height", tmp_path / str(m), within=m, **options)
        for m in (None, 0.2)
    )
    rows = cheap.layers.query("kind in ('layer', 'weighted')").dropna(subset="validation_score")
    top = rows.loc[rows["validation_loss"].idxmin()]
    expected = rows[rows["validation_score"] >= top["validation_score"] - 0.2].nsmallest(1, "gflops")
    assert rows[rows["saved"]].index == expected.index
    assert best.layers.query("saved").index == [top.name] != expected.index
    assert set(rows["model"]) == {"small-wav2vec2", "small-whisper:unpadded"}
    assert "validation prefers" in repr(cheap)
    tied = best.layers.eval("kind == 'layer' and layer in ('conv1', 'conv2', 'conv3') and model == 'small-wav2vec2'")
    layers = best.layers.assign(tied_with_best=tied, saved=best.layers["layer"] == "layer1", preferred=True)
    assert "tied with conv1..conv3 of small-wav2vec2." in repr(replace(best, layers=layers))
    assert speechprobe.load_predictor(tmp_path / "0.2")(voice(0.7, 240))["height"].item() > 200


def test_the_test_sets_labels_have_no_say_in_the_choice(manifest, model):
    table = pd.read_csv(manifest, dtype={"speaker": str})
    table = table.assign(
        path=f"{manifest.parent}/" + table["path"], split=np.where(table["speaker"] > "0005", "test", "train")
    )
    scrambled = table.assign(height=table["height"].mask(table["split"] == "test", 360 - table["height"]))
    options = {"within": 0.05, "layers": "conv2..conv5", "probe": "ridge"}
    first, second = (speechprobe.select_layer(t, model, "height", **options).layers for t in (table, scrambled))
    pd.testing.assert_frame_equal(first[["saved", "validation_score"]], second[["saved", "validation_score"]])
    assert first["score"][0] == pytest.approx(-second["score"][0])


def test_several_labels_share_one_layer_and_one_pass(manifest, model, cli, tmp_path, monkeypatch):
    arguments = "--label", "height", "--label", "register", "--label", "total_duration", "--probe", "ridge"
    assert (
        cli("select", manifest, "--model", model, *arguments, "--layers", "conv2,conv7,layer2", "--out", tmp_path)[0]
        == 0
    )
    results = speechprobe.load_results(tmp_path)
    saved = results.layers.query("saved").set_index("target")
    own = results.layers.query("preferred").set_index("target")
    assert (len(saved), saved["layer"].nunique()) == (3, 1)
    assert saved["difference"].tolist() == pytest.approx((saved["score"] - own["score"]).tolist(), abs=1e-6)
    curve = results.learning_curve.query("target == 'height'")
    assert curve["utterances"].is_monotonic_increasing
    assert (len(curve) > 1, curve["score"].iloc[-1]) == (True, saved.at["height", "score"])
    predictor, passes, run = speechprobe.load_predictor(tmp_path), [], Encoder.run
    monkeypatch.setattr(Encoder, "run", lambda *given: passes.append(1) or run(*given))
    answer = predictor([voice(0.7, 240)])
    assert (len(passes), list(answer.columns[:3]), answer["register"].item()) == (1, list(saved.index), "high")
