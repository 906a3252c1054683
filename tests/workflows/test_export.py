"""`export`. The command checks its own files against `embed`, so these tests add what it cannot: use without speechprobe."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pytest
import torch

import speechprobe
from speechprobe import InputError, SpeechprobeError
from speechprobe.exporting import building
from tests.builders import voice

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_figures")]


def selected(manifest, model, folder, layers="layer1", **options):
    speechprobe.select_layer(
        manifest, model, ["height", "register"], folder, layers=layers, probe="ridge", folds=2, **options
    )
    return folder


@pytest.mark.parametrize("family", ["wav2vec2", "wavlm", "whisper"])
def test_onnx_gives_the_predictors_answers_with_only_its_runtime(family, manifest, checkpoint, tmp_path):
    chosen = selected(manifest, checkpoint(family), tmp_path / "chosen")
    speechprobe.export(chosen, tmp_path / "out", format="onnx")
    np.save(tmp_path / "clip.npy", clip := voice(1.234, 222))
    code = (
        "import json, sys, numpy, onnxruntime; session = onnxruntime.InferenceSession('out/model.onnx');"
        "found = session.run(['features', 'prediction'], {'audio': numpy.load('clip.npy')[None]});"
        "assert 'torch' not in sys.modules; print(json.dumps([part[0].tolist() for part in found]))"
    )
    features, prediction = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path))
    expected = speechprobe.load_predictor(chosen)(clip).drop(columns=["register", "reason"]).iloc[0]
    assert prediction == pytest.approx(expected.tolist(), rel=1e-3, abs=1e-3)
    assert features == pytest.approx(
        speechprobe.embed([clip], checkpoint(family), sample_rate=16000)["layer1"][0], abs=1e-3
    )
    assert sys.prefix.encode() not in (tmp_path / "out/model.onnx").read_bytes()


@pytest.mark.parametrize(
    ("family", "layer"),
    [
        ("hubert", "layer2"),
        ("xls-r", "layer2"),
        ("wavlm-large", "layer2"),
        ("data2vec", "layer0"),
        ("wav2vec2", "conv3"),
        ("whisper", "layer2"),
    ],
)
def test_the_module_is_cut_batched_and_trainable(family, layer, manifest, checkpoint, tmp_path):
    speechprobe.export(
        selected(manifest, checkpoint(family), tmp_path / "a", layer, pooling="mean+std"),
        tmp_path / "b",
        format="torch",
    )
    assert "speechprobe" not in (tmp_path / "b/model.py").read_text()
    module = runpy.run_path(str(tmp_path / "b/model.py"))["load"]()
    audio, lengths = torch.from_numpy(np.stack([voice(1, 120), voice(1, 230)])), torch.tensor([16000, 7000])
    features, _ = module(audio, lengths)
    torch.testing.assert_close(features[1], module(audio[1:, :7000])[0][0], atol=1e-4, rtol=1e-4)
    module.train()(audio, lengths)[1][:, :2].sum().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in module.parameters() if p.requires_grad)


def test_a_weighted_sum_with_a_network_and_an_attention_head_are_exported(manifest, model, tmp_path, monkeypatch):
    monkeypatch.setattr("speechprobe.probing.selection.Selection._choice", lambda self, losses, scores: len(losses) - 1)
    speechprobe.select_layer(manifest, model, "height", tmp_path / "sum", layers="conv6,conv7", folds=2)
    speechprobe.train_mos(
        manifest, model, "height", tmp_path / "mos", layer="mix", head="attention", epochs=1, folds=2, scale=(0, 300)
    )
    assert speechprobe.export(tmp_path / "sum", tmp_path / "a", format="torch")["layers"] == ["conv6", "conv7"]
    assert speechprobe.export(tmp_path / "mos", tmp_path / "b", format="torch")["errors"]["torch"] < 1e-3


def test_an_export_that_disagrees_or_cannot_be_made_writes_nothing(manifest, model, checkpoint, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="small-mimi cannot be exported"):
        speechprobe.export(selected(manifest, checkpoint("mimi"), tmp_path / "codec"), tmp_path / "out")
    write = building.write_torch
    monkeypatch.setattr(
        building, "write_torch", lambda module, settings, folder: write(module, settings | {"window": 16000}, folder)
    )
    with pytest.raises(SpeechprobeError, match="differs from the predictor"):
        speechprobe.export(selected(manifest, model, tmp_path / "chosen"), tmp_path / "out", format="torch")
    assert not (tmp_path / "out/model.py").exists()
