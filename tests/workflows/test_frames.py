"""Frames, phonological targets, tiers, spans and offsets."""

import shutil

import numpy as np
import pandas as pd
import parselmouth
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import speechprobe
from speechprobe import InputError
from tests import reference
from tests.builders import write_grid, write_text

pytestmark = pytest.mark.usefixtures("no_figures")
QUICK = {"probe": "ridge", "layers": "conv4,conv7"}


def test_frame_targets_are_praats_and_the_scores_those_of_a_plain_script(spoken, model, tmp_path):
    targets = "f0,f0_centred,intensity,f1,phone,manner"
    results = speechprobe.run(spoken, model, tmp_path, pooling="frame", targets=targets, **QUICK)
    rows = pd.read_csv(tmp_path / "targets.csv")
    states, pitch, speakers = [], [], []
    for utterance in speechprobe.read_corpus(spoken):
        samples, own = utterance.audio.load(16000), rows[rows["id"] == utterance.id]
        sound = parselmouth.Sound(samples.astype(float), 16000)
        track, formants = sound.to_pitch(), sound.to_formant_burg()
        np.testing.assert_allclose(own["f0"], [12 * np.log2(track.get_value_at_time(t) / 100) for t in own["start"]])
        in_vowels = own.dropna(subset="f1")
        np.testing.assert_allclose(in_vowels["f1"], [formants.get_value_at_time(1, t) for t in in_vowels["start"]])
        frames = np.asarray(reference.publisher(model)(samples)["conv7"])
        states.append(frames)
        pitch += [np.log2(track.get_value_at_time(0.0125 + 0.02 * n)) for n in range(len(frames))]
        speakers += [utterance.speaker] * len(frames)
    assert set(rows.dropna(subset="f1")["phone"]) == {"AA", "IY", "UW"}
    assert rows.loc[rows["start"] < 0.1, "phone"].isna().all()
    assert set(rows.loc[rows["phone"] == "M", "manner"]) == {"nasal"}
    assert rows.groupby(np.array(rows["id"].str[1:].astype(int) % 4))["f0_centred"].mean().abs().max() < 0.3
    voiced = np.isfinite(pitch)
    inputs, truth, groups = np.concatenate(states)[voiced], np.array(pitch)[voiced], np.array(speakers)[voiced]
    probe = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-1, 7, 17)))
    plain = r2_score(truth, cross_val_predict(probe, inputs, truth, groups=groups, cv=LeaveOneGroupOut()))
    table = results.table.set_index(["layer", "target"])
    assert table.at[("conv7", "f0"), "r2"] == pytest.approx(plain, abs=0.12)
    assert table.at[("mfcc", "phone"), "accuracy"] > 0.9
    assert "duration" not in table.index.levels[0]


def test_a_tier_gives_the_rows_and_a_table_of_spans_does_the_same(spoken, model, tmp_path):
    of_tier = speechprobe.run(spoken, model, tmp_path / "a", targets="tier:source", **QUICK)
    rows = pd.read_csv(tmp_path / "a/targets.csv")
    assert (len(rows), rows["start"][1], set(rows["tier:source"])) == (96, 0.3, {"hiss", "buzz"})
    assert of_tier.best_layers["score"].item() > 0.95
    rows.rename(columns={"tier:source": "kind"}).to_csv(
        tmp_path / "spans.csv", sep=";", index=False, encoding="utf-8-sig"
    )
    of_table = speechprobe.run(spoken, model, spans=tmp_path / "spans.csv", **QUICK)
    assert of_table.table["accuracy"].tolist() == of_tier.table["accuracy"].tolist()


@pytest.mark.parametrize(
    ("pooling", "tier", "labelled"),
    [
        ("mean", "peaks", 96),
        ("phone", "peaks", 96),
        ("phone", "source", 96),
        ("frame", "peaks", 96),
        ("frame", "source", 480),
    ],
)
def test_interval_and_point_tiers_label_any_kind_of_row(pooling, tier, labelled, spoken, model):
    results = speechprobe.run(spoken, model, targets=f"tier:{tier}", pooling=pooling, **QUICK)
    assert set(results.table["n_test"]) == {labelled}
    assert results.best_layers["score"].item() > 0.8


def test_a_textgrid_that_has_only_the_users_tier_is_not_taken_for_a_transcript(spoken, model, tmp_path):
    for path in shutil.copytree(spoken, tmp_path / "corpus").rglob("*.TextGrid"):
        write_grid(path, 1.4, variant=[(0.1, 0.5, "a"), (0.6, 1.2, "b")])
    results = speechprobe.run(tmp_path / "corpus", model, targets="tier:variant", probe="ridge", layers="conv7")
    assert (results.run["utterances"], results.run["rows"], results.run["speakers"]) == (16, 32, 4)


def test_a_phone_is_read_within_its_own_time_and_not_from_its_neighbours(spoken, model, cli, tmp_path):
    arguments = "--offsets", "-150:250:100", "--layers", "conv5", "--probe", "ridge"
    status, output, _ = cli("run", spoken, "--model", model, *arguments, "--out", tmp_path)
    scores = pd.read_csv(tmp_path / "offsets.csv").pivot(index="offset_ms", columns="layer", values="score")
    assert (status, list(scores.index), "+50 ms from the onset" in output) == (0, [-150, -50, 50, 150, 250], True)
    # Within the phone, a random convolution reads it in part. Outside it, nothing should: chance is a sixth.
    assert (scores.loc[50, ["phone at that time", "mfcc", "conv5"]] > [0.99, 0.9, 0.4]).all()
    assert scores.drop(index=50, columns="mfcc").max().max() < 0.3  # MFCC deltas reach back over 50 ms


def test_group_phone_never_trains_on_the_phone_that_it_tests(data, model):
    results = speechprobe.run(
        data / "VoxAngeles", model, pooling="phone", group="phone", targets="phone,manner,height,voicing", **QUICK
    )
    phones = speechprobe.embed(data / "VoxAngeles", model, pooling="phone", layers="conv7").spans
    tested = results.predictions.merge(phones, on=["id", "start"])
    assert tested.groupby(["target", "label"])["fold"].nunique().max() == 1
    assert results.best_layers["target"].tolist() == ["manner", "height", "voicing"]
    assert "holding out phones (the same speakers are in training and test)" in repr(results)


def test_unknown_symbols_are_listed(spoken, model, tmp_path):
    for path in shutil.copytree(spoken, tmp_path / "corpus").rglob("*.TextGrid"):
        write_grid(path, 1.4, phones=[(0.1, 0.4, "ʃ"), (0.4, 0.7, "ɿ"), (0.7, 1, "m"), (1, 1.3, "st")])
    results = speechprobe.run(
        tmp_path / "corpus", model, pooling="phone", targets="manner", probe="ridge", layers="conv7"
    )
    assert results.run["notes"][-1].endswith("no phonological features: st, ɿ.")
    assert set(results.table["n_test"]) == {32}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": "tier:sorce"}, "Unknown tier 'sorce'. Did you mean 'Source'"),
        ({"targets": "f0"}, "add --pooling frame"),
        ({"offsets": "100"}, "FROM:TO"),
        ({"offsets": "-2000:0"}, "shorter range"),
        ({"group": "phone", "targets": "mean_pitch"}, "needs --pooling phone"),
        ({"spans": "id,start,end,x\nu0,100,200,a"}, "line 2: the span ends at 200 s"),
        ({"spans": "id,start,end,x\nu0,0.5,0.2,a"}, "line 2: a span needs"),
        ({"spans": "id,x\nu0,a"}, "id, start and end, or id and time"),
        ({"spans": "id,time,x\nv,0.1,a"}, "names none of the corpus's utterances"),
    ],
)
def test_mistakes_are_named(options, message, spoken, model, tmp_path):
    if "spans" in options:
        options = {"spans": write_text(tmp_path / "spans.csv", options["spans"])}
    with pytest.raises(InputError, match=message):
        speechprobe.run(spoken, model, **options)


def test_phone_targets_without_alignments_are_refused_but_pitch_needs_none(manifest, model):
    with pytest.raises(InputError, match=r"no transcripts. Give TextGrids"):
        speechprobe.run(manifest, model, pooling="frame", targets="manner")
    assert speechprobe.run(manifest, model, pooling="frame", frames=5, targets="f0", **QUICK).run["rows"] == 240
