"""`synthesize` and `demo`."""

import numpy as np
import pandas as pd
import pytest
import soundfile

import speechprobe
from tests.builders import write_text

pytestmark = pytest.mark.slow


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
    from speechprobe.workflows import demo

    few = "\n".join(demo.SENTENCES.read_text().splitlines()[:12])
    monkeypatch.setattr(demo, "SENTENCES", write_text(tmp_path / "few.txt", few))
    monkeypatch.setattr(demo, "MODELS", [model])
    monkeypatch.setattr("speechprobe.workflows.synthesize.VOICES", ["en_US-john-medium"])
    status, output, _ = cli("demo", "--out", tmp_path / "demo")
    assert (status, "synthetic" in output) == (0, True)
    assert "synthetic speech: 12 utterances" in (tmp_path / "demo/report.html").read_text()
