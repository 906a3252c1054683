"""Each adapter against its makers' code, and the rules that they share."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
import transformers as hf
from torch import nn

from speechprobe import InputError
from speechprobe.corpus.audio import Audio
from speechprobe.errors import Unusable, UnusableNow
from speechprobe.quality.error_rates import count_errors, language_code, normalised
from speechprobe.quality.metrics.catalogue import METRICS, PANELS
from speechprobe.quality.metrics.definition import Column, Metric, Weights
from speechprobe.quality.metrics.scorer import Scorer
from speechprobe.resident import release
from tests import makers
from tests.builders import WAVEFORM, stirred, voice, write_text

SPEECH = Audio(Path(__file__).parents[1] / "format_1/speech.flac").load(16000)[:59321]


@pytest.fixture
def scorer(tmp_path):
    """With ``stand_in``, random weights in tmp_path take the published ones' place."""

    def find(name, stand_in=False):
        metric, supplied = METRICS[name], os.environ.get("SPEECHPROBE_WEIGHTS")
        if stand_in:
            own = (Weights(w.name, f"folder:{tmp_path}", dict.fromkeys(w.files)) for w in metric.weights)
            metric = replace(metric, weights=tuple(own))
        return Scorer.find(metric, supplied and Path(supplied), tmp_path)

    yield find
    release()


@pytest.mark.parametrize("name", ["dnsmos", "distillmos", "audiobox", "whisqa", "resemblyzer", "lufs", "sibilance"])
@pytest.mark.slow
def test_a_metric_agrees_with_its_makers_code(name, scorer):
    samples = np.concatenate([SPEECH, SPEECH[::-1] / 2, voice(3)]) if name in ("distillmos", "audiobox") else SPEECH
    expected = makers.load(name)(samples, 16000)
    assert scorer(name).score("cpu", samples, 16000) == pytest.approx(np.ravel(expected), abs=1e-3)


@pytest.mark.skipif("SPEECHPROBE_WEIGHTS" not in os.environ, reason="SPEECHPROBE_WEIGHTS names no folder of weights")
@pytest.mark.parametrize(
    ("name", "expected"),
    [("dnsmos_pro", [3.7651, 1.4877, 2.6461]), ("nisqa", [4.2678, 3.8529, 4.3413, 3.7618, 4.0852])],
)
def test_metrics_without_a_package_give_their_makers_values(name, expected, scorer):
    """The values are from the makers' repositories, at the catalogue's commits."""
    assert scorer(name).score("cpu", SPEECH, 16000) == pytest.approx(expected, abs=2e-3)


@pytest.mark.slow
def test_dnsmos_hears_the_windows_that_its_own_script_drops(scorer):
    clean = np.resize(SPEECH, 30 * 16000)
    noisy = clean + np.random.default_rng(0).normal(0, 0.1, len(clean)).astype(np.float32) * (
        np.arange(len(clean)) > 15.1 * 16000
    )
    dnsmos, theirs = scorer("dnsmos"), makers.load("dnsmos")
    assert dnsmos.score("cpu", noisy, 16000)[0] < dnsmos.score("cpu", clean, 16000)[0] - 0.5
    part = noisy[8 * 16000 : 27 * 16000].clip(-1, 1)
    windows = [theirs(part[second * 16000 :][:144160], 16000) for second in range(10)]
    assert dnsmos.score("cpu", part, 16000) == pytest.approx(np.mean(windows, 0), abs=1e-4)


@pytest.mark.slow
def test_a_limited_model_hears_all_of_a_long_clip(scorer):
    lufs = scorer("lufs")
    quiet_end = np.concatenate([voice(2), voice(2) / 10])
    halves = [lufs.score("cpu", half, 16000) for half in np.split(quiet_end, 2)]
    assert replace(lufs, metric=replace(lufs.metric, longest=3)).score("cpu", quiet_end, 16000) == pytest.approx(
        np.mean(halves)
    )


@pytest.mark.slow
def test_squim_is_not_swapped(scorer, tmp_path):
    from torchaudio.models import squim_objective_base

    model = squim_objective_base().eval()
    torch.save(model.state_dict(), tmp_path / "squim_objective_dns2020.pth")
    found = dict(zip(METRICS["squim"].columns, scorer("squim", True).score("cpu", SPEECH[:8000], 16000), strict=True))
    stoi, pesq, si_sdr = (value.item() for value in model(torch.tensor(SPEECH[:8000])[None]))
    assert {c.name: v for c, v in found.items()} == pytest.approx(
        {"squim_pesq": pesq, "squim_stoi": stoi, "squim_si_sdr": si_sdr}, abs=1e-5
    )
    assert stoi < 1 < pesq


def export(function, example, path):
    module = type("Model", (nn.Module,), {"forward": lambda self, values: function(values)})()
    torch.onnx.export(module, (example,), path, input_names=["feats"], dynamic_axes={"feats": [1]}, dynamo=False)


def test_scoreq_pads_to_whole_frames(scorer, tmp_path):
    export(lambda wave: wave.abs().mean(1, keepdim=True), torch.ones(1, 640), tmp_path / "adapt_nr_synthetic.onnx")
    assert scorer("scoreq", True).score("cpu", np.ones(1000, np.float32), 16000) == pytest.approx([1000 / 1280])


def test_wespeaker_gets_kaldi_banks_without_their_mean(scorer, tmp_path):
    from transformers import audio_utils

    export(lambda banks: banks.square().mean(1), torch.ones(1, 9, 80), tmp_path / "voxceleb_resnet221_LM.onnx")
    filters = audio_utils.mel_filter_bank(257, 80, 20, 8000, 16000, None, "kaldi", triangularize_in_mel_space=True)
    kaldi = {"center": False, "preemphasis": 0.97, "remove_dc_offset": True, "mel_floor": 1.192092955078125e-07}
    banks = audio_utils.spectrogram(
        voice() * 32768, np.hamming(400), 400, 160, 512, 2.0, mel_filters=filters, log_mel="log", **kaldi
    )
    assert scorer("wespeaker", True).score("cpu", voice(), 16000) == pytest.approx(banks.var(1), rel=1e-3)


@pytest.mark.slow
def test_speechlmscore_is_the_mean_surprise_at_layer_six_units(scorer, tmp_path):
    from sklearn.cluster import KMeans

    torch.manual_seed(0)
    hubert = stirred(hf.HubertModel(hf.HubertConfig(**WAVEFORM | {"num_hidden_layers": 8})))
    hubert.config.save_pretrained(tmp_path)
    torch.save(hubert.state_dict(), tmp_path / "pytorch_model.bin")
    states = hubert(torch.tensor(SPEECH)[None], output_hidden_states=True).hidden_states[6][0].detach().numpy()
    joblib.dump(clusters := KMeans(5, random_state=0).fit(states), tmp_path / "km.bin")
    write_text(tmp_path / "tokens.txt", "<blank>\n<unk>\n3\n1\n4\n0\n2\n<sos/eos>\n")
    lm = stirred(nn.ModuleDict({"encoder": nn.Embedding(8, 6), "rnn": nn.LSTM(6, 9, 3), "decoder": nn.Linear(9, 8)}))
    torch.save(lm.state_dict(prefix="lm."), tmp_path / "valid.loss.best.pth")
    previous, memory, surprises = 7, None, []
    for token in [*(2 + [3, 1, 4, 0, 2].index(unit) for unit in clusters.predict(states)), 7]:
        output, memory = lm.rnn(lm.encoder(torch.tensor([previous])), memory)
        surprises.append(-lm.decoder(output)[0].log_softmax(0)[token].item())
        previous = token
    assert scorer("speechlmscore", True).score("cpu", SPEECH, 16000) == pytest.approx([np.mean(surprises)], abs=1e-4)
    assert METRICS["speechlmscore"].columns[0].better == "lower"


@pytest.mark.slow
def test_an_adapter_with_conflicting_pins_runs_apart_and_survives_a_crash(tmp_path, monkeypatch):
    adapter = """
import os, numpy
def load(files, device):
    print("the makers' code prints")
    def score(samples, rate):
        if len(samples) == 1: os._exit(3)
        return [int(numpy.__version__[0]), samples[2], rate]
    return score
"""
    monkeypatch.setattr("speechprobe.quality.metrics.scorer._ADAPTERS", write_text(tmp_path / "old.py", adapter).parent)
    apart = Scorer.find(Metric("old", (Column("old"),), "old", "MIT", environment=("numpy==1.26.4",)), None, tmp_path)
    for length, message in ((1, "status 3"), (2, "IndexError")):
        with pytest.raises(UnusableNow, match=message):
            apart.score("cpu", np.zeros(length), 8000)
        assert apart.score("cpu", np.arange(3.0), 8000).tolist() == [1, 2, 8000]
    process = apart.loaded("cpu")._process
    release()
    assert process.poll() is not None
    with pytest.raises(InputError, match=r"old cannot load: .*FileNotFoundError"):
        replace(apart, metric=replace(apart.metric, adapter="absent")).loaded("cpu")


def test_supplied_weights_are_checked_and_recorded(tmp_path):
    checksum = hashlib.sha256(b"real").hexdigest()
    metric = replace(METRICS["lufs"], weights=(Weights("own", "package:numpy/absent", {"a.pt": checksum}),))
    with pytest.raises(InputError, match=r"put a\.pt from .* into DIR/own/ and pass --weights DIR"):
        Scorer.find(metric, tmp_path, tmp_path)
    write_text(tmp_path / "own/a.pt", "a stand-in")
    with pytest.raises(InputError, match="not the published file"):
        Scorer.find(metric, tmp_path, tmp_path)
    write_text(tmp_path / "own/a.pt", "real")
    assert Scorer.find(metric, tmp_path, tmp_path).identity()["sha256"] == {"a.pt": checksum}


@pytest.mark.slow
def test_the_default_panel_needs_only_packages_and_the_hub(cli):
    for metric in map(METRICS.get, PANELS["default"]):
        assert (metric.real_weights, metric.commercial, metric.environment) == (True, True, ())
        assert all(weights.source.startswith(("hub:", "package:")) for weights in metric.weights)
    assert {name for panel in PANELS.values() for name in panel} == set(METRICS)
    assert "(non-commercial)" in next(line for line in cli("list", "metrics")[1].splitlines() if "nisqa_mos" in line)


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("tr-TR", "IŞIK İzmir’de, 21 gün!", "ışık izmirde yirmi bir gün"),
        ("Turkish", "I\u0307yi", "iyi"),
        ("tur", "IRMAK", "ırmak"),
        ("hi", "नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("de", "Größe: 3", "grösse drei"),
        ("zh-CN", "你好， 世界。", "你好世界"),
        (None, "Mr. Smith isn’t twenty-one.", "mister smith is not 21"),
    ],
)
def test_normalisation_suits_the_language(language, text, expected):
    assert normalised(text, language_code(language, text)) == expected


def test_errors_are_counted_and_the_undefined_is_refused():
    assert count_errors("wer", "The cat sat.", "a cat sat down here", "en") == (3, 3)
    assert count_errors("cer", "ab cd", "ab d", "de") == (1, 5)
    assert count_errors("wer", "the cat", "", "en") == (2, 2)
    for arguments in (("wer", "你好", "你好", "zh"), ("cer", "...", "a", "en")):
        with pytest.raises(Unusable):
            count_errors(*arguments)
    with pytest.raises(Unusable, match="--language"):
        language_code(None, "Bugün hava çok güzel olacak")
