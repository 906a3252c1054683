"""The quicker ways of training probes, each against the plain way."""

import numpy as np
import pandas as pd
import pytest
import torch

import speechprobe
from speechprobe.probing import mlp, ridge
from speechprobe.probing.probes import ProbeSettings


def simulated(rows, width, missing=0.0):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(rows, width)).astype(np.float32)
    values = vectors[:, :3] + np.square(vectors[:, 3:6]) + random.normal(size=(rows, 3))
    targets = pd.DataFrame(np.where(random.random(values.shape) < missing, np.nan, values), columns=list("abc"))
    layers = {"clean": vectors, "noisy": vectors + random.normal(size=vectors.shape)}
    return layers, targets.assign(kind=np.where(vectors[:, 0] > 0, "x", "y")), random.integers(0, 7, rows)


def assert_same(first, second, tolerance):
    columns = ["predicted", "probability"]
    np.testing.assert_allclose(first.predictions[columns], second.predictions[columns], atol=tolerance)


@pytest.mark.parametrize(("rows", "width"), [(120, 200), (300, 20), (2400, 20)])
def test_a_few_missing_values_give_the_fit_to_the_known_rows(rows, width, monkeypatch):
    layers, targets, groups = simulated(rows, width, missing=0.04)
    shared = speechprobe.probe(layers, targets, groups=groups, probe="ridge", folds=3, controls=False)
    monkeypatch.setattr(ridge, "_MOST_MISSING", 0)
    own = speechprobe.probe(layers, targets, groups=groups, probe="ridge", folds=3, controls=False)
    assert_same(shared, own, 2e-3)
    np.testing.assert_allclose(shared.table["validation_loss"], own.table["validation_loss"], rtol=1e-3)


@pytest.mark.parametrize(("width", "options"), [(10, {}), (300, {}), (10, {"probe": "deep", "protocol": "paper"})])
def test_layers_and_folds_train_at_once_on_a_gpu_as_they_would_alone(width, options, gpu, monkeypatch):
    layers, targets, groups = simulated(230, width, missing=0.02)
    options |= {"groups": groups, "folds": 3, "controls": False}
    alone = speechprobe.probe(layers, targets, device="cpu", **options)
    sizes, train = [], mlp.train

    def within_memory(stack, feed):
        sizes.append(len(stack.parameters[0]))
        if sizes[-1] > 10:
            raise torch.OutOfMemoryError
        return train(stack, feed)

    monkeypatch.setattr(mlp, "train", within_memory)
    together = speechprobe.probe(layers, targets, **options)
    assert sizes[:3] == [18, 9, 9]  # two layers, three folds and three numbers, and then halves of those
    if options.get("probe") == "deep":  # at its high learning rate, rounding soon takes a network another way
        np.testing.assert_allclose(together.table["r2"], alone.table["r2"], atol=0.15)
    else:
        assert_same(together, alone, 5e-3)


def test_folds_of_different_sizes_train_at_once_as_they_would_alone(monkeypatch):
    layers, targets, groups = simulated(80, 200)  # so few rows that each fold has its own number of components
    options = {"groups": groups, "folds": 3, "controls": False}
    widths, started = [], mlp._started
    monkeypatch.setattr(
        mlp,
        "_started",
        lambda of, *rest, **named: widths.append({lesson.width for lesson in of}) or started(of, *rest, **named),
    )
    together = speechprobe.probe(layers, targets, **options)
    assert min(map(len, widths)) > 1
    monkeypatch.setattr(mlp, "_LIGHT_STACK", 0)
    assert_same(together, speechprobe.probe(layers, targets, **options), 5e-3)


def test_only_a_new_target_is_trained_and_the_others_keep_their_results(tmp_path, monkeypatch):
    layers, targets, groups = simulated(150, 10)
    options = {"groups": groups, "folds": 3, "controls": False, "cache": tmp_path}
    speechprobe.probe(layers, targets[["a", "kind"]], **options)
    trained, fit_all = set(), ProbeSettings.fit_all
    monkeypatch.setattr(
        ProbeSettings,
        "fit_all",
        lambda self, inputs, labels, seed: trained.update(labels.names) or fit_all(self, inputs, labels, seed),
    )
    extended = speechprobe.probe(layers, targets, **options)
    assert trained == {"b", "c"}
    assert_same(extended, speechprobe.probe(layers, targets, **options | {"cache": None}), 1e-4)


def test_whole_commands_keep_their_tensors_on_one_device(gpu, spoken, manifest, model, tmp_path):
    options = {"cache": tmp_path, "layers": "conv6,conv7"}
    assert speechprobe.select_layer(manifest, model, "height", folds=2, **options).run["device"] == "cuda"
    units = speechprobe.units(spoken, model, clusters=4, **options).table.iloc[0]
    assert units["pnmi"] > 3 * units["pnmi_shuffled"]
    assert len(
        speechprobe.run(spoken, model, pooling="frame", targets="phone", probe="ridge", controls="mdl", **options).table
    )
