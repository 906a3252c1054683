"""The fast probes, against separate networks and scikit-learn."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import accuracy_score, balanced_accuracy_score, r2_score
from torch import nn

import speechprobe
from speechprobe.probing import mlp
from speechprobe.probing.fitted import EncodedTargets
from speechprobe.probing.labels import Labels
from speechprobe.probing.probes import TRAINING, ProbeSettings
from speechprobe.probing.ridge import PENALTIES
from speechprobe.probing.similarity import Axes, similarities
from speechprobe.probing.splits import Fold
from tests import reference


def problem(rows=300, width=24, seed=0):
    random = np.random.default_rng(seed)
    causes = random.normal(size=(rows, 6))
    vectors = np.tanh(causes @ random.normal(size=(6, width)) / 2) + 0.2 * random.normal(size=(rows, width))
    frame = pd.DataFrame(
        {"line": 50 + 9 * causes[:, 0], "bend": np.abs(causes[:, 1]), "noise": random.normal(size=rows)}
    )
    frame["gappy"] = np.where(random.random(rows) < 0.3, np.nan, causes[:, 2])
    frame["kind"] = np.array(["a", "b", "c"])[causes[:, 3:].argmax(1)]
    fold = Fold(*np.split(np.arange(rows), [rows * 6 // 10, rows * 8 // 10]))
    return torch.tensor(vectors, dtype=torch.float32), Labels.from_frame(frame), fold


def predictions(method, vectors, labels, fold):
    found = np.full((len(fold.test), len(labels.names)), np.nan)
    for fitted in method.fit(vectors, labels, fold, 0):
        found[:, fitted.columns] = fitted.predict(vectors[fold.test])
    return found


@pytest.mark.parametrize("hidden", [(128,), (20, 12)])
@pytest.mark.parametrize(("columns", "classes"), [([0, 1, 2, 3], 0), ([4], 3)])
def test_a_stack_follows_separate_networks_step_for_step_and_each_stops_alone(hidden, columns, classes):
    vectors, labels, fold = problem()
    training = replace(TRAINING["mlp", "paper"], hidden=hidden, learning_rate=3e-3, patience=2, most_checks=12)
    encoded = EncodedTargets.of(labels.values, columns, classes, fold.train, vectors.device)
    random = torch.Generator().manual_seed(0)
    stack = mlp.Stack([24, *hidden, classes or 1], len(columns), training, random, vectors.device)
    start, state = [parameter[0].clone() for parameter in stack.parameters], random.get_state()
    trained, least = mlp.train(stack, vectors.__getitem__, encoded, fold, random)
    epochs = []
    for number in range(len(columns)):
        linears = [nn.Linear(weight.shape[1], weight.shape[0]) for weight in start[::2]]
        for layer, weight, bias in zip(linears, start[::2], start[1::2], strict=True):
            layer.load_state_dict({"weight": weight, "bias": bias[:, 0]})
        network = nn.Sequential(*(part for layer in linears for part in (layer, nn.ReLU())))[:-1]
        optimiser = torch.optim.Adam(network.parameters(), 3e-3)

        def loss_on(rows, mask=1.0, network=network, number=number):
            known, outputs = encoded.known[number, 0, rows].bool(), network[-1](network[:-1](vectors[rows]) * mask)
            measure = nn.functional.cross_entropy if classes else nn.functional.mse_loss
            return measure(outputs[known], encoded.wanted[number][:, rows].T[known])

        history = [(loss_on(fold.validation).item(), linears[0].weight.detach().clone())]
        for rows, mask, check in mlp.batches(fold, training, random.set_state(state)):
            optimiser.zero_grad()
            loss_on(rows, mask.T / 0.9).backward()
            optimiser.step()
            if check:
                history.append((loss_on(fold.validation).item(), linears[0].weight.detach().clone()))
                best = int(np.argmin([loss for loss, _ in history]))
                if len(history) - 1 in (best + 2, 12):
                    break
        epochs.append(len(history))
        assert least[number].item() == pytest.approx(history[best][0], rel=1e-3)
        assert reference.relative_error(trained[0][number].numpy(), history[best][1].numpy()) < 1e-3
    assert classes or len(set(epochs)) > 1


@pytest.mark.parametrize(("rows", "width"), [(400, 64), (300, 512)])
def test_both_protocols_are_as_accurate_as_single_probes(rows, width):
    vectors, labels, fold = problem(rows, width)
    labels = labels.of([0, 1])
    truth = labels.values[fold.test]
    single = np.stack([reference.single_probe(vectors.numpy(), target, *fold) for target in labels.values.T], 1)
    for protocol in ("default", "paper"):
        assert (
            r2_score(truth, predictions(ProbeSettings("mlp", protocol), vectors, labels, fold))
            > r2_score(truth, single) - 0.04
        )


@pytest.mark.parametrize("probe", ["mlp", "ridge"])
def test_a_probe_does_not_depend_on_the_other_targets_or_on_test_rows(probe):
    vectors, labels, fold = problem(width=200)
    together = predictions(ProbeSettings(probe), vectors, labels, fold)
    alone = predictions(ProbeSettings(probe), vectors, labels.of([3]), fold)
    assert np.allclose(alone[:, 0], together[:, 3], atol=1e-2)
    labels.values[fold.test] = 1
    vectors[fold.test[1:]] *= 100
    assert np.allclose(predictions(ProbeSettings(probe), vectors, labels, fold)[0], together[0], atol=1e-4)


@pytest.mark.parametrize(("rows", "width"), [(600, 30), (100, 200)])
def test_ridge_matches_scikit_learn(rows, width):
    vectors, labels, fold = problem(rows, width)
    expected = reference.ridge_probes(vectors.double().numpy(), labels.values[:, :3], *fold, PENALTIES)
    found = predictions(ProbeSettings("ridge"), vectors, labels, fold)
    assert np.allclose(found[:, :3], expected, atol=2e-3, rtol=1e-3)
    known = np.isfinite(labels.values[:, 3])
    assert r2_score(labels.values[fold.test, 3][known[fold.test]], found[known[fold.test], 3]) > 0.7
    assert accuracy_score(labels.values[fold.test, 4], found[:, 4]) > 0.65


def test_scores_are_scikit_learns_on_the_saved_predictions():
    vectors, labels, _ = problem()
    frame, test = labels.to_frame(), np.arange(300) >= 220
    results = speechprobe.probe({"x": vectors.numpy()}, frame, test=test, probe="ridge")
    table = results.table.query("layer == 'x'").set_index("target")
    for target, rows in results.predictions.query("layer == 'x'").groupby("target"):
        assert table.at[target, "n_test"] == len(rows) == frame[target][test].count()
        if target == "kind":
            pair = rows["value_class"], rows["predicted_class"]
            assert table.at[target, "accuracy"] == pytest.approx(accuracy_score(*pair))
            assert table.at[target, "balanced_accuracy"] == pytest.approx(balanced_accuracy_score(*pair))
        else:
            assert table.at[target, "r2"] == pytest.approx(r2_score(rows["value"], rows["predicted"]), abs=1e-6)


def test_mse_is_scaled_by_the_training_range_alone():
    target = np.concatenate([np.tile([0.0, 10.0], 20), [5, 25]])
    results = speechprobe.probe(
        {"x": np.ones((42, 3))}, pd.DataFrame({"y": target}), test=np.arange(42) >= 40, probe="ridge"
    )
    guess = results.predictions.query("layer == 'x'")["predicted"].iloc[0]
    assert results.table["mse"].iloc[0] == pytest.approx(((guess - 5) ** 2 + (guess - 25) ** 2) / 2 / 100)


def test_similarities_match_their_definitions():
    random = np.random.default_rng(0)
    a = random.normal(size=(400, 12)) * np.arange(1, 13)
    b = np.hstack([a[:, 4:] @ random.normal(size=(8, 8)), random.normal(size=(400, 4))]) + random.normal(size=(400, 12))
    cka, pwcca, _ = similarities(Axes.of(a), Axes.of(b))
    a, b = a - a.mean(0), b - b.mean(0)
    assert cka == pytest.approx(
        np.sum((a @ a.T) * (b @ b.T)) / np.linalg.norm(a @ a.T) / np.linalg.norm(b @ b.T), abs=1e-5
    )
    squares, directions = np.linalg.eig(np.linalg.solve(a.T @ a, a.T @ b) @ np.linalg.solve(b.T @ b, b.T @ a))
    variates = a @ directions.real
    weights = np.abs((variates / np.linalg.norm(variates, axis=0)).T @ a).sum(1)
    assert pwcca == pytest.approx(np.average(np.sqrt(squares.real), weights=weights), abs=1e-4)


def test_unrelated_wide_layers_are_not_called_alike_by_pwcca():
    first, second = (Axes.of(layer) for layer in np.random.default_rng(0).normal(size=(2, 200, 768)))
    assert similarities(first, second)[1] < 0.35
