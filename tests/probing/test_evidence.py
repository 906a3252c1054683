"""Simulated embeddings with a known answer."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import r2_score

import speechprobe
from speechprobe import InputError
from speechprobe.probing.grouping import Grouping
from speechprobe.probing.labels import Labels
from speechprobe.probing.probes import ProbeSettings
from speechprobe.probing.scoreboard import Scoreboard
from speechprobe.probing.splits import Splitter

PROBES = pytest.mark.parametrize("probe", ["mlp", "ridge"])
SPEAKERS = np.repeat(np.arange(30), 12)


def planted(random, signal, noise, width=32):
    return np.outer(signal, random.normal(size=width)) + noise * random.normal(size=(len(signal), width))


@PROBES
@pytest.mark.slow
def test_a_planted_layer_is_found_with_its_twin_and_the_rest_are_flagged(probe):
    random = np.random.default_rng(0)
    signal, seconds = random.normal(size=360), random.uniform(1, 9, 360)
    layers = {
        "none": planted(random, 0 * signal, 1),
        "weak": planted(random, signal, 8),
        "strong": planted(random, signal, 1),
    }
    layers |= {"twin": layers["strong"] + 0.01 * random.normal(size=(360, 32)), "length": planted(random, seconds, 9)}
    targets = {
        "signal": signal,
        "sign": signal > 0,
        "noise": random.normal(size=360),
        "flat": 3.0,
        "count": 3 * seconds,
    }
    targets["rare"] = np.where(np.arange(360) < 2, signal, np.nan)
    results = speechprobe.probe(layers, pd.DataFrame(targets), groups=SPEAKERS, durations=seconds, probe=probe)
    best = results.best_layers.set_index("target")
    for target in ("signal", "sign"):
        assert {best.at[target, "layer"], best.at[target, "tied_layers"]} == {"strong", "twin"}
        assert best.at[target, "beats_baselines"]
        assert best.at[target, "score_low"] < best.at[target, "score"] < best.at[target, "score_high"]
    unread = best.loc[["noise", "count", "flat", "rare"]]
    assert unread["flag"].tolist() == ["no better than baselines"] * 2 + ["constant", "too few values"]
    assert (unread["layer"] == "").all()
    assert best.at["count", "best_baseline"] == "duration"
    table = results.table.set_index(["layer", "target"])
    assert table.at[("strong", "signal"), "gain_over_duration_low"] > 0.7
    assert table.at[("length", "count"), "gain_over_duration_high"] < 0
    assert set(results.table["model"]) == {"embeddings", "baseline:random", "baseline:duration", "baseline:mean"}


@PROBES
@pytest.mark.slow
def test_a_label_that_is_random_per_speaker_cannot_be_read_from_the_speakers_identity(probe):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(30, 64))[SPEAKERS] + 0.1 * random.normal(size=(360, 64))
    targets = pd.DataFrame({"trait": random.normal(size=30)[SPEAKERS], "speaker": SPEAKERS.astype(str)})
    apart, mixed = (
        speechprobe.probe({"x": vectors}, targets, groups=g, probe=probe, controls=False).table
        for g in (SPEAKERS, None)
    )
    assert apart["r2"][0] <= 0.05
    assert apart["accuracy"][1] > 0.95  # the speaker as a target is split within speakers
    assert mixed["r2"][0] > 0.9


@PROBES
@pytest.mark.parametrize("test", [None, SPEAKERS >= 24])
@pytest.mark.slow
def test_a_text_target_cannot_be_won_by_memorising_shared_sentences(probe, test):
    random = np.random.default_rng(0)
    sentences = np.tile(np.arange(12), 30) + 12 * (SPEAKERS % 3)
    exact = random.normal(size=(36, 128))[sentences]
    spoken, targets = (
        exact + 0.1 * random.normal(size=exact.shape),
        pd.DataFrame({"y": random.normal(size=36)[sentences]}),
    )

    def r2(vectors, **options):
        return speechprobe.probe(
            {"x": vectors}, targets, groups=SPEAKERS, test=test, probe=probe, controls=False, **options
        ).table["r2"][0]

    assert r2(spoken) > 0.9
    assert r2(spoken, sentences=sentences) <= 0.05
    assert r2(exact) <= 0.05  # identical vectors give the sentences away


@pytest.mark.parametrize("tested_speakers", [6, 15])
@pytest.mark.slow
def test_the_interval_covers_the_score_on_a_large_fresh_sample(tested_speakers):
    def draw(random, speakers):
        owner = np.repeat(np.arange(speakers), 10)
        vectors = 0.7 * random.normal(size=(speakers, 8))[owner] + random.normal(size=(len(owner), 8))
        value = vectors[:, :3].sum(1) + random.normal(size=speakers)[owner] + random.normal(size=len(owner))
        return (
            torch.tensor(vectors, dtype=torch.float32),
            Labels.from_frame(pd.DataFrame({"y": value, "up": value > 0})),
            owner,
        )

    fresh_vectors, fresh, _ = draw(np.random.default_rng(1000), 3000)
    covered = []
    for repeat in range(200):
        vectors, labels, owner = draw(np.random.default_rng(repeat), 30)
        split, method = (
            Splitter(repeat).split(Grouping.of(300, owner, None, owner < tested_speakers)),
            ProbeSettings("ridge"),
        )
        scores = Scoreboard(labels, split, repeat).table(method.cross_validate(vectors, labels, split))
        number, sign = (
            fitted.predict(fresh_vectors)[:, 0] for fitted in method.fit(vectors, labels, split.folds[0], 0)
        )
        r2, accuracy = r2_score(fresh.values[:, 0], number), np.mean(sign == fresh.values[:, 1])
        covered.append(
            [scores.r2_low[0] <= r2 <= scores.r2_high[0], scores.accuracy_low[1] <= accuracy <= scores.accuracy_high[1]]
        )
    assert (np.mean(covered, 0) >= 0.9).all()
    assert (np.mean(covered, 0) < 1).all()


def test_the_best_layers_score_uses_each_folds_choice_and_not_the_luckiest_layer():
    random = np.random.default_rng(0)
    signal = random.normal(size=360)
    layers = {f"layer{n}": signal[:, None] + 8 * random.normal(size=(360, 8)) for n in range(12)}
    results = speechprobe.probe(layers, pd.DataFrame({"y": signal}), groups=SPEAKERS, probe="ridge", controls=False)
    assert results.best_layers["score"].item() < results.table["r2"].max()
    named = results.table.set_index("layer").loc[results.best_layers["layer"].item()]
    assert results.best_layers[["layer_score", "layer_score_low"]].iloc[0].tolist() == [named["r2"], named["r2_low"]]
    assert f"use {named.name}, R² {named['r2']:.2f}" in repr(results)
    assert results.best_layers["layer"].item() == results.table.loc[results.table["validation_loss"].idxmin(), "layer"]


@PROBES
@pytest.mark.slow
def test_shuffled_labels_description_length_and_seeds(probe):
    random = np.random.default_rng(0)
    signal = random.normal(size=360)
    layers = {"strong": planted(random, signal, 1), "none": planted(random, 0 * signal, 1)}
    targets = pd.DataFrame({"y": signal, "sign": signal > 0})
    results = speechprobe.probe(layers, targets, groups=SPEAKERS, controls=["shuffled", "mdl"], seeds=2, probe=probe)
    table = results.table.set_index(["target", "model", "layer"])
    assert table.at[("y", "baseline:shuffled:embeddings", "strong"), "r2"] < 0.05
    for target, prior in (("y", np.log2(10 * np.sqrt(2 * np.pi * np.e))), ("sign", 1)):
        bits = table.loc[target, "description_bits"]
        assert bits["baseline:mean", "mean"] == pytest.approx(prior, abs=0.02)
        assert bits["embeddings", "strong"] < prior - 0.4 < bits["embeddings", "none"]
    assert (table.at[("y", "embeddings", "strong"), "seed_sd"] > 0) == (probe == "mlp")
    assert results.predictions["seed"].nunique() == (2 if probe == "mlp" else 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layers": {"x": np.ones((5, 2))}}, "one vector for each of the 20 rows"),
        ({"layers": {"x": np.full((20, 2), np.nan)}}, "Layer x holds NaN"),
        ({"groups": [1, 2]}, "groups has 2 entries"),
        ({"test": np.arange(20)}, "boolean"),
        ({"test": np.zeros(20, bool)}, "some utterances for testing"),
        ({"folds": 1}, "from 2 up"),
        ({"folds": "loso"}, "at least 3 speakers"),
        ({"folds": 4, "groups": np.arange(20) % 3}, "more than the 3"),
        ({"by": range(2)}, "by has 2 entries"),
        ({"probe": "svm"}, "Unknown probe 'svm'"),
        ({"targets": pd.DataFrame({"y": [np.inf] * 20})}, "infinite"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        speechprobe.probe(**{"layers": {"x": np.ones((20, 2))}, "targets": pd.DataFrame({"y": range(20)})} | change)


@pytest.mark.parametrize("seed", range(4))
def test_a_label_that_few_speakers_have_is_tested_on_all_its_rows(seed):
    random = np.random.default_rng(0)
    signal = random.normal(size=360)
    targets = pd.DataFrame({"all": signal, "few": np.where(SPEAKERS < 6, signal, np.nan)})
    table = speechprobe.probe(
        {"x": planted(random, signal, 1)}, targets, groups=SPEAKERS, probe="ridge", seed=seed
    ).table
    assert (table["n_test"][:2].tolist(), (table["r2"][:2] > 0.8).all()) == ([360, 72], True)


@PROBES
def test_a_class_of_four_percent_is_found_and_judged_by_balanced_accuracy(probe):
    random = np.random.default_rng(0)
    rare = np.arange(360) % 25 == 0
    layers = {"clear": planted(random, rare.astype(float), 1), "none": planted(random, np.zeros(360), 1)}
    results = speechprobe.probe(layers, pd.DataFrame({"rare": rare}), groups=SPEAKERS, probe=probe)
    best, table = results.best_layers.iloc[0], results.table.set_index("layer")
    assert best[["layer", "metric", "beats_baselines", "tied_layers"]].tolist() == [
        "clear",
        "balanced_accuracy",
        True,
        "",
    ]
    assert best["layer_score"] == table.at["clear", "balanced_accuracy"] > 0.9
    assert table.at["none", "balanced_accuracy"] < 0.65
    assert "balanced accuracy" in repr(results)


@pytest.mark.parametrize("speakers", [6, 10])
@pytest.mark.slow
def test_a_class_that_is_random_per_speaker_scores_chance_with_one_speaker_left_out(speakers):
    owner, scores = np.repeat(np.arange(speakers), 8), []
    for seed in range(12):
        random = np.random.default_rng(seed)
        vectors = random.normal(size=(speakers, 40))[owner] + 0.3 * random.normal(size=(len(owner), 40))
        targets = pd.DataFrame({"patient": owner % 2 == 0})
        scores.append(
            speechprobe.probe({"x": vectors}, targets, groups=owner, probe="ridge", controls=False).best_layers
        )
    assert 0.35 < pd.concat(scores)["score"].mean() < 0.65


@pytest.mark.slow
def test_sentences_are_held_out_only_for_the_targets_that_they_predict():
    random = np.random.default_rng(0)
    speakers, sentences = np.divmod(np.arange(240), 24)
    mood, topic = random.normal(size=240), random.normal(size=24)[sentences]
    targets = pd.DataFrame({"mood": mood, "topic": topic, "loud": 3 * random.normal(size=10)[speakers] + topic})
    options = {"groups": speakers, "sentences": sentences, "probe": "ridge", "controls": False}
    results = speechprobe.probe({"x": planted(random, mood, 1)}, targets, **options)
    assert results.run["splits"] == [
        "10 folds, leaving one speaker out",
        "for topic, loud, which the sentence predicts: 50 folds, holding out speakers and sentences",
    ]
    assert results.table["n_train"].tolist() == [216, 173, 173]


def test_a_duration_is_not_judged_against_itself():
    random = np.random.default_rng(0)
    seconds = random.uniform(1, 9, 360)
    targets = pd.DataFrame({"length_ms": (1000 * seconds).round()})
    results = speechprobe.probe(
        {"x": planted(random, seconds, 4)}, targets, groups=SPEAKERS, durations=seconds, probe="ridge"
    )
    assert results.best_layers[["layer", "flag", "beats_baselines"]].iloc[0].tolist() == ["x", "", True]
    assert results.table.set_index("layer").at["duration", "flag"] == "is the target"


def test_a_recommendation_names_the_baseline_that_does_as_well():
    random = np.random.default_rng(1)
    cause = random.normal(size=360)
    seconds, layer = 9 + cause + random.normal(0, 0.62, 360), (cause + random.normal(0, 0.55, 360))[:, None]
    results = speechprobe.probe(
        {"x": layer}, pd.DataFrame({"y": cause}), groups=SPEAKERS % 8, durations=seconds, probe="ridge"
    )
    assert results.best_layers[["layer", "matched_by", "beats_baselines"]].iloc[0].tolist() == ["x", "duration", False]
    assert "not clearly better than the duration baseline" in repr(results)


def test_subgroups_get_their_scores_and_their_difference():
    random = np.random.default_rng(0)
    signal, sex = random.normal(size=360), pd.Series(np.where(SPEAKERS % 2, "f", "m"), name="sex")
    targets = pd.DataFrame({"y": signal + np.where(sex == "f", 0.1, 1) * random.normal(size=360)})
    results = speechprobe.probe({"x": planted(random, signal, 1)}, targets, groups=SPEAKERS, by=sex, probe="ridge")
    predictions = results.predictions.query("layer == 'x'")
    for row in results.subgroups.query("layer == 'x'").itertuples():
        part = predictions[sex[predictions["id"].astype(int)].to_numpy() == row.subgroup]
        assert (row.score, row.n) == (pytest.approx(r2_score(part["value"], part["predicted"]), abs=1e-5), 180)
    (difference,) = results.subgroup_differences.itertuples()
    assert 0.3 < difference.low < difference.difference < difference.high
    assert "f minus m" in repr(results)
