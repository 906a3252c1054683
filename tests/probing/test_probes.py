"""The fast probes, against separate networks and scikit-learn."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score, balanced_accuracy_score, confusion_matrix, f1_score, r2_score
from sklearn.preprocessing import StandardScaler
from torch import nn

import speechprobe
from speechprobe.probing import decomposition, networks, ridge
from speechprobe.probing.feeds import Feed, batches
from speechprobe.probing.fitted import EncodedTargets
from speechprobe.probing.folds import Fold, Holdout
from speechprobe.probing.grouping import Grouping
from speechprobe.probing.labels import Labels
from speechprobe.probing.probes import TRAINING, ProbeSettings
from speechprobe.probing.ridge import PENALTIES
from speechprobe.probing.splits import Splitter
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
    fold = Fold.with_validation_set(*np.split(np.arange(rows), [rows * 6 // 10, rows * 8 // 10]))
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
    encoded = EncodedTargets.of(labels, columns, fold.train, vectors.device, weighted=False)
    random = torch.Generator().manual_seed(0)
    stack = networks.Stack([24, *hidden, classes or 1], len(columns), training, random, vectors.device)
    start, state = [parameter[0].clone() for parameter in stack.parameters], random.get_state()
    trained, least, _ = networks.train(stack, Feed(vectors.__getitem__, encoded, fold.stopping, random))
    epochs = []
    for number in range(len(columns)):
        linears = [nn.Linear(weight.shape[1], weight.shape[0]) for weight in start[::2]]
        for layer, weight, bias in zip(linears, start[::2], start[1::2], strict=True):
            layer.load_state_dict({"weight": weight, "bias": bias[:, 0]})
        network = nn.Sequential(*(part for layer in linears for part in (layer, nn.ReLU())))[:-1]
        optimiser = torch.optim.Adam(network.parameters(), 3e-3)

        def loss_on(rows, mask=1.0, network=network, number=number):
            known, outputs = encoded.weight[number, 0, rows].bool(), network[-1](network[:-1](vectors[rows]) * mask)
            measure = nn.functional.cross_entropy if classes else nn.functional.mse_loss
            return measure(outputs[known], encoded.wanted[number][:, rows].T[known])

        history = [(loss_on(fold.stopping.validation).item(), linears[0].weight.detach().clone())]
        for rows, mask, check in batches(fold.stopping, training, random.set_state(state)):
            optimiser.zero_grad()
            loss_on(rows, mask.T / 0.9).backward()
            optimiser.step()
            if check:
                history.append((loss_on(fold.stopping.validation).item(), linears[0].weight.detach().clone()))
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
    single = np.stack(
        [reference.single_probe(vectors.numpy(), target, *fold.stopping, fold.test) for target in labels.values.T], 1
    )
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
    expected = reference.ridge_probes(
        vectors.double().numpy(), labels.values[:, :3], *fold.stopping, fold.test, PENALTIES
    )
    found = predictions(ProbeSettings("ridge", "paper"), vectors, labels, fold)
    assert np.allclose(found[:, :3], expected, atol=2e-3, rtol=1e-3)
    known = np.isfinite(labels.values[:, 3])
    assert r2_score(labels.values[fold.test, 3][known[fold.test]], found[known[fold.test], 3]) > 0.7
    assert accuracy_score(labels.values[fold.test, 4], found[:, 4]) > 0.65


@pytest.mark.parametrize(("rows", "width"), [(300, 30), (100, 200)])
@pytest.mark.parametrize("most_left_out", [0, 250])
def test_inner_validation_equals_refitting_with_scikit_learn(rows, width, most_left_out, monkeypatch):
    """Both ways of leaving rows out, with speakers and sentences crossed, and a target with gaps."""
    monkeypatch.setattr(decomposition, "MOST_LEFT_OUT", most_left_out)
    vectors, labels, _ = problem(rows, width)
    fold = Splitter().split(Grouping.of(rows, np.arange(rows) % 10, np.arange(rows) // 10, None)).folds[0]
    inputs = StandardScaler().fit(vectors[fold.train].double()).transform(vectors.double())
    (fitted,) = ridge.Ridge(vectors, labels, fold, limited=False).probes([0, 3])
    for position, values in enumerate(labels.values[:, [0, 3]].T):

        def errors(penalty, train, tested, values=values):
            train = train[np.isfinite(values[train])]
            return Ridge(penalty).fit(inputs[train], values[train]).predict(inputs[tested]) - values[tested]

        losses = [np.nanmean(np.concatenate([errors(p, *holdout) for holdout in fold.inner]) ** 2) for p in PENALTIES]
        assert fitted.validation_loss[position] == pytest.approx(min(losses) / np.nanvar(values[fold.train]), rel=2e-3)
        expected = errors(PENALTIES[np.argmin(losses)], fold.train, fold.test)
        found = fitted.predict(vectors[fold.test])[:, position] - values[fold.test]
        assert found == pytest.approx(expected, abs=2e-3 * np.nanstd(values), nan_ok=True)


def test_a_network_trained_again_for_its_steps_is_the_one_that_was_stopped():
    vectors, labels, fold = problem()
    encoded, training = EncodedTargets.of(labels, [0, 1, 2], fold.train, vectors.device), TRAINING["mlp", "default"]

    def fresh():
        random = torch.Generator().manual_seed(0)
        return networks.Stack([24, 128, 1], 3, training, random, vectors.device), random

    stack, random = fresh()
    stopped = networks.train(stack, Feed(vectors.__getitem__, encoded, fold.stopping, random))
    stack, random = fresh()
    again = networks.train_for(
        stopped.steps, stack, Feed(vectors.__getitem__, encoded, Holdout(fold.train, fold.train[:0]), random)
    )
    assert len(set(stopped.steps.tolist())) == 3
    assert all(torch.allclose(a, b, atol=1e-4) for a, b in zip(again, stopped.parameters, strict=True))


def test_the_default_mlp_keeps_up_with_ridge_and_finds_what_ridge_cannot():
    vectors, labels, _ = problem(400, 512)
    frame, speakers = labels.to_frame()[["line", "bend"]], np.arange(400) % 5
    theirs = r2_score(
        frame,
        reference.nested_ridge([vectors.numpy()], frame.to_numpy(), speakers, PENALTIES),
        multioutput="raw_values",
    )
    ours = speechprobe.probe({"x": vectors.numpy()}, frame, groups=speakers, controls=False).table["r2"]
    assert ours[0] > theirs[0] - 0.01
    assert ours[1] > theirs[1] + 0.3


@pytest.mark.parametrize("probe", ["mlp", "ridge"])
def test_a_unit_that_is_all_but_silent_in_training_does_no_harm(probe):
    vectors, labels, _ = problem()
    spiked = np.c_[vectors.numpy(), np.zeros(300)]
    spiked[[3, 290], -1] = 1e-6, 1
    options = {"test": np.arange(300) >= 240, "probe": probe, "controls": False}
    table = speechprobe.probe(
        {"plain": vectors.numpy(), "spiked": spiked}, labels.to_frame()[["line"]], **options
    ).table
    assert table["r2"][1] > table["r2"][0] - 0.02 > 0.8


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
            assert table.at[target, "macro_f1"] == pytest.approx(f1_score(*pair, average="macro"))
            counts = results.confusion.pivot_table("count", "true", "predicted", fill_value=0)
            assert counts.to_numpy().tolist() == confusion_matrix(*pair).tolist()
            probabilities = rows[["probability_a", "probability_b", "probability_c"]]
            assert np.allclose(probabilities.sum(axis=1), 1)
            assert probabilities.max(axis=1).equals(rows["probability"])
            assert (probabilities.idxmax(axis=1).str[-1] == rows["predicted_class"]).all()
        else:
            assert table.at[target, "r2"] == pytest.approx(r2_score(rows["value"], rows["predicted"]), abs=1e-6)


def test_mse_is_scaled_by_the_training_range_alone():
    target = np.concatenate([np.tile([0.0, 10.0], 20), [5, 25]])
    results = speechprobe.probe(
        {"x": np.ones((42, 3))}, pd.DataFrame({"y": target}), test=np.arange(42) >= 40, probe="ridge"
    )
    guess = results.predictions.query("layer == 'x'")["predicted"].iloc[0]
    assert results.table["mse"].iloc[0] == pytest.approx(((guess - 5) ** 2 + (guess - 25) ** 2) / 2 / 100)
