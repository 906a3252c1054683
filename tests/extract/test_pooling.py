"""Pooling over many windows."""

import numpy as np
import pytest
import torch

import speechprobe
from speechprobe.extract.pooling import Pool


@pytest.fixture
def encoder():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Unflatten(1, (1, -1)), torch.nn.Conv1d(1, 64, 320, stride=320))
    return speechprobe.TorchEncoder(
        module, {"layer1": "1"}, channels_first=["layer1"], min_samples=320, window_seconds=1
    )


@pytest.mark.parametrize("spans", [None, [(0.2, 0.5), (0.7, 3.4), (0.9, 1.1), (9.5, 9.52)]])
def test_moments_over_windows_are_those_of_the_joined_frames(spans, encoder):
    signal = np.random.default_rng(0).normal(np.linspace(0, 3, 160_000)).astype(np.float32)
    frames = encoder.frames(signal)["layer1"].double().numpy()
    parts = [frames[round(50 * start) : round(50 * end)] for start, end in spans or [(0, 10)]]
    found = Pool(encoder, signal, encoder.layers, spans, deviation=True).alone()["layer1"]
    np.testing.assert_allclose(found, [[*part.mean(0), *part.std(0)] for part in parts], atol=1e-5)


def test_a_long_recording_holds_each_span_once(encoder, monkeypatch):
    signal = np.random.default_rng(0).normal(size=16000 * 100).astype(np.float32)
    times = np.arange(0.01, 100, 0.02)
    rows, add = [], Pool.add
    monkeypatch.setattr(Pool, "add", lambda *given: rows.append(len(given[-1].means)) or add(*given))
    found = Pool(encoder, signal, encoder.layers, np.stack([times, times], 1), deviation=False).alone()["layer1"]
    assert (len(rows), sum(rows)) == (100, len(times))
    np.testing.assert_array_equal(found, encoder.frames(signal)["layer1"])
