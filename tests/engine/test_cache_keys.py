"""The recipes and keys of every cached step. A change to one makes every user compute that step again."""

import json
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest

import speechprobe
from speechprobe.storage.cache import Store
from speechprobe.storage.shards import read_index
from tests.builders import write_grid

pytestmark = pytest.mark.slow

FORMAT_1 = Path(__file__).parents[1] / "format_1"
SPEECH = FORMAT_1 / "speech.flac"  # two Piper voices, 2 s of each


@pytest.fixture
def fixed_versions(monkeypatch):
    """Recipes name the libraries' versions, which differ from one machine to the next."""
    for name in speechprobe.__all__:
        getattr(speechprobe, name)  # names are imported on first use
    for name, module in list(sys.modules.items()):
        if name.startswith("speechprobe.") and getattr(module, "version", None) is version:
            monkeypatch.setattr(module, "version", lambda library: "1.0")


def run_every_step(folder, cache, text_model):
    shutil.copy(SPEECH, folder / "a.flac")
    starts = [number / 8 for number in range(12)]
    clips = pd.DataFrame({"path": str(folder / "a.flac"), "start": starts, "text": "Two foxes live here."})
    clips = clips.assign(end=clips["start"] + 2, speaker=clips.index % 4, rating=clips.index % 5)
    one = clips.head(1).assign(id="one")
    words = [(0.1, 0.4, "two"), (0.4, 0.9, "foxes"), (1.1, 1.4, "live"), (1.4, 1.9, "here")]
    write_grid(folder / "grids/one.TextGrid", 2, words=words, phones=[(0.1, 0.2, "T"), (0.2, 0.4, "UW1")])
    model, options = FORMAT_1 / "model", {"cache": cache}
    speechprobe.compute_features(one, "all,lufs", alignments=folder / "grids", **options)
    speechprobe.compute_features(one, "speaking_rate,mean_pitch", **options)
    speechprobe.embed(one, model, pooling="phone+std", layers="conv2", alignments=folder / "grids", **options)
    speechprobe.predict_mos(FORMAT_1 / "mos", one, models=[model], **options)
    speechprobe.run(clips.drop(columns="text"), model, targets="rating", layers="conv2", probe="ridge", **options)
    speechprobe.embed(one, text_model, **options)


def contents(cache):
    """For each store's folder, its recipe and its keys."""
    found = {}
    for store in Store.all(cache):
        recipe = json.loads((store.folder / "recipe.json").read_text())["recipe"]
        keys = sorted(entry[0] for shard in store.shards() for entry in read_index(shard))
        found[store.folder.name] = {"recipe": recipe, "keys": keys}
    return found


def test_recipes_and_keys_are_those_that_users_caches_hold(fixed_versions, tmp_path):
    run_every_step(tmp_path, tmp_path / "cache", FORMAT_1 / "text_model")
    assert contents(tmp_path / "cache") == json.loads((FORMAT_1 / "keys.json").read_text())
