import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import soundfile
import torch
from scipy import stats

import speechprobe
from speechprobe import InputError
from speechprobe.engine.job import Job
from speechprobe.extract.encoder import Encoder
from speechprobe.probing.ridge import PENALTIES
from speechprobe.quality.mos import training
from speechprobe.quality.mos.heads import AttentionHead
from speechprobe.workflows.mos_train import avoid_wrong_gradients
from tests import reference
from tests.builders import voice, write_audio

pytestmark = pytest.mark.slow

FAMILIES = [
    "wav2vec2",
    "wavlm",
    "w2v-bert",
    "whisper",
    "mockingjay",
    "encodec",
    "dac",
    "mimi",
    "xcodec-hubert",
    "speechtokenizer",
]


def noisy(samples, snr, random):
    return (samples + random.normal(0, samples.std() * 10 ** (-snr / 20), len(samples))).astype(np.float32)


@pytest.fixture(scope="module")
def rated(tmp_path_factory):
    """Five speakers by four systems, each system with its own level of noise."""
    folder, random, rows = tmp_path_factory.mktemp("rated"), np.random.default_rng(0), []
    for number in range(20):
        speaker, system = divmod(number, 4)
        write_audio(folder / f"{number}.wav", noisy(voice(0.3 + number / 200, 110 + 9 * speaker), 8 * system, random))
        rows.append(
            {"path": f"{number}.wav", "speaker": speaker, "system": f"=s{system}", "mos": 1.5 + system + speaker / 20}
        )
    pd.DataFrame(rows).to_csv(folder / "ratings.csv", index=False)
    return folder / "ratings.csv"


def test_the_default_ranks_known_degradations_of_unseen_speakers(data):
    random, rows = np.random.default_rng(0), []
    for utterance in speechprobe.read_corpus(data / "speechocean762", limit=60):
        snr = random.uniform(-5, 25)
        rows.append(
            {
                "audio": noisy(utterance.audio.load(16000)[8000:32000], snr, random),
                "speaker": utterance.speaker,
                "mos": 1 + (snr + 5) / 7.5,
            }
        )
    frame = pd.DataFrame(rows).assign(sample_rate=16000)
    frame["split"] = np.where(frame["speaker"].isin(frame["speaker"].unique()[::3]), "test", "train")
    assert speechprobe.train_mos(frame, "wav2vec2").scores["srcc"].item() >= 0.9


def test_the_attention_head_hears_a_fine_layer_at_fifty_frames_a_second(rated, model, tmp_path, monkeypatch):
    lengths, forward = set(), AttentionHead.forward
    monkeypatch.setattr(
        AttentionHead, "forward", lambda head, clips: (lengths.update(map(len, clips)), forward(head, clips))[1]
    )
    corpus = speechprobe.read_corpus(rated)
    corpus = corpus.having(
        replace(u, split="test" if u.speaker == corpus.utterances[0].speaker else "train") for u in corpus
    )
    held_out = speechprobe.train_mos(corpus, model, out=tmp_path, layer="conv1", head="attention", epochs=1).predictions
    held_out = held_out[held_out["predictor"] == "small-wav2vec2"].set_index("id")["mos"]
    assert speechprobe.predict_mos(tmp_path, corpus).set_index("id")["mos"][held_out.index].tolist() == pytest.approx(
        held_out.tolist(), abs=1e-4
    )
    assert lengths == {math.ceil(len(u.audio.load(16000)) / 320) for u in corpus}


def test_train_predict_and_score_after_a_move(rated, model, cli, tmp_path):
    assert cli("mos", "train", rated, "--model", model, "--label", "mos", "--out", tmp_path / "a")[0] == 0
    scores = pd.read_csv(tmp_path / "a/scores.csv").set_index(["predictor", "level"])
    assert scores.at[("small-wav2vec2", "utterance"), "srcc"] > 0.85
    assert scores.at[("baseline:system mean", "system"), "srcc"] == pytest.approx(1)
    assert (pd.read_csv(tmp_path / "a/layers.csv")["model"] == "small-wav2vec2").sum() == 11
    assert "system mean" in json.loads((tmp_path / "a/run.json").read_text())["matched_by"]
    (tmp_path / "a").rename(tmp_path / "b")
    assert cli("mos", "predict", tmp_path / "b", rated, "--out", tmp_path / "p.csv")[0] == 0
    predicted = pd.read_csv(tmp_path / "p.csv")
    assert list(predicted) == ["id", "mos", "reason"]
    assert predicted["mos"].tolist() == pytest.approx(pd.read_csv(rated)["mos"].tolist(), abs=0.5)
    alone = speechprobe.predict_mos(tmp_path / "b", rated.with_name("7.wav"), cache=tmp_path / "cache")
    assert alone["mos"].item() == pytest.approx(predicted["mos"][7], abs=1e-5)
    status, _, errors = cli("mos", "score", tmp_path / "b", rated, "--label", "mos")
    assert (status, "Every clip" in errors) == (2, True)


def test_scores_leave_out_clips_that_were_trained_on_and_errors_on_another_scale(rated, model, tmp_path):
    clips = pd.read_csv(rated).assign(path=lambda table: [rated.parent / path for path in table["path"]])
    is_trained = clips["speaker"] <= clips["speaker"].median()
    speechprobe.train_mos(clips[is_trained], model, out=tmp_path / "p", layer="conv2", scale=(0, 10))
    copies = [
        write_audio(tmp_path / f"{n}.flac", soundfile.read(p, dtype="int16")[0]) for n, p in enumerate(clips["path"])
    ]
    scores = speechprobe.score_mos(tmp_path / "p", clips.assign(path=copies)).scores.iloc[0]
    predicted = speechprobe.predict_mos(tmp_path / "p", clips[~is_trained], models=model)["mos"]
    assert scores["n"] == (~is_trained).sum()
    assert scores["srcc"] == pytest.approx(stats.spearmanr(predicted, clips.loc[~is_trained, "mos"])[0])
    assert np.isnan(scores["mse"])


def test_the_page_draws_its_charts(rated, model, tmp_path, browse):
    speechprobe.train_mos(rated, model, out=tmp_path, head="ridge")
    assert browse(tmp_path / "report.html").locator(".js-plotly-plot").count() == 2


@pytest.mark.parametrize("family", FAMILIES)
def test_frozen_training_leaves_the_encoder_alone_and_fine_tuning_moves_it(
    family, checkpoint, rated, tmp_path, monkeypatch
):
    before = speechprobe.load_encoder(checkpoint(family), tuned=False).model.state_dict()
    used, run = {}, Encoder.run
    monkeypatch.setattr(Encoder, "run", lambda self, *arguments: used.update(model=self.model) or run(self, *arguments))
    monkeypatch.setattr("speechprobe.report.publishing.write_figures", lambda *_: None)
    for finetune in (False, True):
        out = tmp_path / "predictors" / str(finetune)
        options = {"protocol": "paper", "seeds": 1, "epochs": 1, "holdout": 5, "finetune": finetune, "cache": tmp_path}
        held_out = speechprobe.train_mos(rated, checkpoint(family), out=out, **options).predictions
        moved = [not torch.equal(weight, before[name]) for name, weight in used["model"].state_dict().items()]
        assert np.mean(moved) > 0.3 if finetune else not any(moved)
        assert (
            any(name.startswith("encoder0/") for name in safetensors.torch.load_file(out / "mos.safetensors"))
            == finetune
        )
        again = speechprobe.predict_mos(out, rated).set_index("id")["mos"]
        assert np.allclose(again[held_out["id"]], held_out["mos"], atol=1e-3)
    expected = {"wavlm": ["layer0", "layer1", "layer2"]}.get(
        family, ["layer2"] if family in FAMILIES[:5] else ["latent"]
    )
    assert json.loads((out / "mos.json").read_text())["layers"] == [expected]
    table = speechprobe.score_mos(tmp_path / "predictors", rated).tables()[1]
    assert (len(table.rows), table.header[2], table.header[-1]) == (1, "frozen MSE", "fine-tuned KTAU")


@pytest.mark.parametrize("protocol", ["default", "paper"])
def test_fine_tuning_resumes_to_the_same_result_and_logs_both_branches(
    protocol, checkpoint, rated, tmp_path, monkeypatch
):
    options = {
        "finetune": True,
        "epochs": 2,
        "seeds": 1,
        "layer": "latent",
        "log_gradients": 2,
        "protocol": protocol,
        "cache": tmp_path,
    }
    clean = speechprobe.train_mos(rated, checkpoint("xcodec-wavlm"), **options)
    steps, step = [], training.Trainer._step

    def interrupted(self, *arguments):
        steps.append(self.history.step)
        if len(steps) == 5:
            raise KeyboardInterrupt
        step(self, *arguments)

    monkeypatch.setattr(training.Trainer, "_step", interrupted)
    monkeypatch.setattr(training, "SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(KeyboardInterrupt):
        speechprobe.train_mos(rated, checkpoint("xcodec-wavlm"), **options)
    resumed = speechprobe.train_mos(rated, checkpoint("xcodec-wavlm"), out=tmp_path / "out", **options)
    assert steps[:7] == [0, 1, 2, 3, 4, 4, 5]
    assert np.allclose(resumed.predictions["mos"], clean.predictions["mos"], atol=1e-5)
    assert set(resumed.gradients["branch"]) == {"semantic", "acoustic"}
    assert np.allclose(resumed.gradients["gradient"], clean.gradients["gradient"], rtol=1e-3, atol=0)
    assert (resumed.gradients["gradient"] > 0).all()
    assert (tmp_path / "out/figures/gradients.pdf").exists()
    assert not speechprobe.cache_list(tmp_path)["name"].str.startswith("training").any()


@pytest.mark.parametrize("head", ["ridge", "attention"])
def test_a_learned_mix_of_one_encoder_joins_a_layer_of_another(head, model, checkpoint, rated, tmp_path):
    options = {"layer": ["mix", "latent"], "head": head, "epochs": 2, "holdout": 5}
    held_out = speechprobe.train_mos(rated, [model, checkpoint("encodec")], out=tmp_path, **options).predictions
    assert json.loads((tmp_path / "mos.json").read_text())["layers"] == [["layer0", "layer1", "layer2"], ["latent"]]
    assert np.allclose(
        speechprobe.predict_mos(tmp_path, rated).set_index("id")["mos"][held_out["id"]], held_out["mos"], atol=1e-3
    )


def test_the_paper_protocol_keeps_the_epoch_with_the_best_srcc_and_runs_three_seeds(model, rated, monkeypatch):
    assert training.SCHEDULES["paper"] == training.Schedule("sgd", 1e-4, 1e-4, 2, 30, 20, "srcc")
    monkeypatch.setitem(training.SCHEDULES, "paper", replace(training.SCHEDULES["paper"], patience=2, head_rate=3e-3))
    histories, train = [], training.Trainer.train
    monkeypatch.setattr(
        training.Trainer, "train", lambda *arguments: histories.append(train(*arguments)) or histories[-1]
    )
    choices = speechprobe.train_mos(rated, model, protocol="paper", holdout=5).choices
    assert choices["seed"].tolist() == [0, 1, 2]
    assert choices["validation_srcc"].tolist() == pytest.approx(
        [max(v["srcc"] for v in h.validation) for h in histories]
    )
    assert [len(history.validation) for history in histories] == (choices["epoch"] + 2).tolist()


def test_nothing_is_learned_from_the_test_ratings(model, rated):
    frame = pd.read_csv(rated).assign(path=lambda rows: [rated.parent / path for path in rows["path"]])
    frame["split"] = np.where(frame["speaker"] == 0, "test", "train")
    flipped = frame.assign(mos=np.where(frame["split"] == "test", 6 - frame["mos"], frame["mos"]))
    first, second = (speechprobe.train_mos(ratings, model) for ratings in (frame, flipped))
    assert first.predictions["mos"].equals(second.predictions["mos"])
    assert first.layers["validation_loss"].equals(second.layers["validation_loss"])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows.assign(mos=[45, *rows["mos"][1:]]), {}, r"outside the scale 1 to 5: 0 \(45\)"),
        (lambda rows: rows, {"scale": (2, 5)}, r"5 rating\(s\) in mos lie outside the scale 2 to 5"),
        (lambda rows: rows.assign(mos=3), {}, "constant"),
        (lambda rows: rows.assign(mos="good"), {}, "not a plain number"),
        (lambda rows: rows.assign(path=rows["path"].astype(str) + ".gone"), {}, "file not found"),
        (lambda rows: rows, {"layer": "layer9"}, "Unknown layer"),
    ],
)
def test_bad_ratings_get_clear_messages(change, options, message, rated, model):
    frame = pd.read_csv(rated).assign(path=lambda rows: [rated.parent / path for path in rows["path"]])
    with pytest.raises(InputError, match=message):
        speechprobe.train_mos(change(frame), model, **options)


def test_scoring_uses_the_test_split_and_minds_the_scale_and_the_training_clips(model, rated, tmp_path):
    frame = pd.read_csv(rated).assign(path=lambda rows: [rated.parent / path for path in rows["path"]])
    split = frame.assign(split=np.where(frame["speaker"] == 0, "test", "train"), mos=20 * frame["mos"])
    trained = speechprobe.train_mos(split, model, out=tmp_path, head="ridge")
    same, other = speechprobe.score_mos(tmp_path, split), speechprobe.score_mos(tmp_path, frame)
    assert (same.scores["mse"][0], same.run["notes"]) == (pytest.approx(trained.scores["mse"][0], rel=1e-3), [])
    assert other.scores["mse"].isna().all()
    assert "16 clips of corpus were used in training" in other.run["notes"][0]
    assert repr(speechprobe.load_results(tmp_path)) == repr(trained)


def test_three_speakers_who_read_the_same_sentences_are_enough(model):
    clips = [voice(0.2, 100 + 5 * n) for n in range(30)]
    frame = pd.DataFrame(
        {"audio": clips, "speaker": np.arange(30) % 3, "sentence": np.arange(30) // 3, "mos": np.linspace(1, 5, 30)}
    )
    assert len(speechprobe.train_mos(frame.assign(sample_rate=16000), model, head="ridge").predictions) == 30


def test_the_saved_default_is_ridge_on_all_layers_and_all_clips(model, rated, tmp_path):
    trained = speechprobe.train_mos(rated, model, out=tmp_path)
    assert set(trained.choices["head"]) == {"ridge"}
    new = speechprobe.read_corpus(
        [noisy(voice(0.4, 130), snr, np.random.default_rng(1)) for snr in (4, 12, 20)], sample_rate=16000
    )
    known, unknown = (np.hstack(list(speechprobe.embed(c, model, pooling="mean+std").values())) for c in (rated, new))
    table = pd.read_csv(rated)
    expected, _ = reference.tuned_ridge(known, table[["mos"]].to_numpy(), table["speaker"], unknown, PENALTIES)
    assert speechprobe.predict_mos(tmp_path, new)["mos"].tolist() == pytest.approx(expected[:, 0], abs=0.15)


def test_the_attention_head_competes_only_on_a_large_corpus(model, rated, monkeypatch):
    trained, train = [], training.Trainer.train
    monkeypatch.setattr(training.Trainer, "train", lambda *given: trained.append(1) or train(*given))
    speechprobe.train_mos(rated, model, holdout=5, epochs=1)
    assert not trained
    monkeypatch.setattr("speechprobe.quality.mos.settings.ENOUGH_FOR_ATTENTION", 15)
    assert speechprobe.train_mos(rated, model, holdout=5, epochs=1).choices["head"].item() == "ridge"
    assert trained == [1]


def test_with_very_many_clips_only_the_best_layers_are_joined(model, rated, tmp_path, monkeypatch):
    monkeypatch.setattr("speechprobe.quality.mos.fitting._LARGEST_PROBLEM", 19)
    sweep = speechprobe.train_mos(rated, model, out=tmp_path).layers.query("model == 'small-wav2vec2'")
    assert json.loads((tmp_path / "mos.json").read_text())["layers"] == [
        [sweep.set_index("layer")["validation_loss"].idxmin()]
    ]


@pytest.mark.parametrize(("family", "device"), [("encodec", "cpu"), ("speechtokenizer", "cpu"), ("waveform", "mps")])
def test_codecs_that_pad_by_reflection_are_not_fine_tuned_on_mps(family, device, tmp_path):
    with Job(tmp_path) as job:
        job.device = "mps"
        avoid_wrong_gradients(job, [family])
    assert job.device == device
