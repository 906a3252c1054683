"""`select` and `predict`."""

import re

import numpy as np
import pandas as pd
import pytest

import speechprobe
from speechprobe import InputError
from speechprobe.extract.encoder import Encoder
from tests.builders import voice, write_audio, write_grid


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
    assert speechprobe.predict(tmp_path / "out", tmp_path / "corpus").columns.tolist() == [
        "id",
        "start",
        "end",
        "phone",
    ]
