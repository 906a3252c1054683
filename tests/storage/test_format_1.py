"""What users stored with a released version opens in this one."""

import shutil
from pathlib import Path

import pytest

import speechprobe
from speechprobe.storage.cache import Store
from tests.builders import voice


def test_what_format_1_stored_still_opens(tmp_path):
    """The sample was written once and is never regenerated: a later format must read it, or migrate it."""
    sample = shutil.copytree(Path(__file__).parents[1] / "format_1", tmp_path / "sample")
    store = Store.open(sample / "cache", "vectors", {"sample": 1})
    assert store.verify() == []
    assert (store.record("first"), store.failure("second")) == ({"seconds": 1.5}, "too short")
    assert store.read(["first"], "layer0")[0].tolist() == [[0, 1, 2], [3, 4, 5]]
    results = speechprobe.make_report([sample / "run", sample / "select"], tmp_path / "report")
    assert results.table["layer"].tolist() == ["conv2", "random", "duration", "log-mel", "mean"]
    assert results.best_layers["layer_score"].item() == results.table["r2"].fillna(results.table["accuracy"])[0]
    assert "use conv2" in repr(results)
    assert results.layers.loc[results.layers["saved"], "layer"].item() == "conv2"
    assert len(speechprobe.load_results(sample / "run").predictions) == 5 * 20
    clips, model = speechprobe.read_corpus([voice(1, 110), voice(1, 250)], sample_rate=16000), sample / "model"
    assert speechprobe.predict(sample / "select", clips, model=model)["register"].tolist() == ["low", "high"]
    rated = speechprobe.predict_mos(sample / "mos", clips, models=[model])
    assert rated["mos"].tolist() == pytest.approx([109.125, 240.601], abs=0.05)
