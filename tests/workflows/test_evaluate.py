"""`evaluate` from end to end."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

import speechprobe
from speechprobe import InputError
from speechprobe.corpus import audio, audio_cache
from speechprobe.quality.error_rates import normalised
from speechprobe.quality.metrics.scorer import Scorer
from speechprobe.resident import _loaded
from tests import makers
from tests.builders import voice, write_audio, write_text

pytestmark = pytest.mark.slow

HOSTILE = "=<b>A_$1%"
TEXTS = ["Short one.", "A sentence of middling length, which runs on past fifty characters.", "It is long. " * 15]


@pytest.fixture(scope="module")
def systems(tmp_path_factory):
    """``loud`` is the natural speech 6 dB up. The other system's files are noisy, and three of its outputs failed."""
    root = tmp_path_factory.mktemp("systems")
    for number in range(9):
        natural = voice(6 if number > 5 else 1, 110 + 10 * number, seed=number) * (0.3 + number / 20)
        write_audio(root / f"gold/s{number}.wav", natural, subtype="FLOAT")
        write_text(root / f"gold/s{number}.txt", TEXTS[number // 3])
        write_audio(root / f"loud/wavs/s{number}.flac", natural * 2)
        noisy = natural + np.random.default_rng(number).normal(0, 0.02, len(natural))
        if number:
            write_audio(
                root / f"{HOSTILE}/s{number}.wav", [noisy * 1e-3, noisy[:800]][number - 1] if number < 3 else noisy
            )
    return root


@pytest.fixture(scope="module")
def evaluated(systems, model, tmp_path_factory):
    out = tmp_path_factory.mktemp("evaluation")
    return speechprobe.evaluate(systems, "lufs,sibilance,distillmos", out, models=model), out


def test_folders_are_matched_by_name_and_failures_are_shown_but_not_scored(evaluated):
    results, out = evaluated
    table = results.systems.set_index("system")
    assert table[["clips", "failures", "natural"]].to_numpy().tolist() == [[9, 3, False], [9, 0, False], [9, 0, True]]
    failed = results.utterances.dropna(subset="failure").set_index("sentence")
    assert failed["failure"].str.partition(":")[0].to_dict() == {"s1": "silent", "s2": "too short", "s0": "missing"}
    assert failed[["lufs", "distillmos"]].isna().all(axis=None)
    assert f"{HOSTILE} failed on 3 of 9" in repr(results)
    louder = results.comparisons.query("metric == 'lufs' and system == 'loud' and against == 'gold'").iloc[0]
    assert louder[["difference", "low", "high"]].tolist() == pytest.approx([6.02] * 3, abs=0.01)
    assert results.winners["metric"].tolist() == ["distillmos"]  # the other two have no direction
    assert results.lengths.query("metric == 'lufs' and system == 'loud'")["n"].tolist() == [3, 3, 3]
    assert results.distances.groupby("system")["frechet"].mean().idxmin() == "loud"
    followed = results.drift.set_index(["system", "statistic"])["mean"]
    assert followed["loud", "offset"] == pytest.approx(followed["loud", "mean"] - followed["gold", "mean"])
    assert followed["loud", "natural_slope"] == pytest.approx(followed["gold", "slope"])
    assert pd.read_csv(out / "systems.csv")["system"][0] == "'" + HOSTILE
    assert len(json.loads((out / "run.json").read_text())["metrics"]["distillmos"]["sha256"]["distill_mos_v7.pt"]) == 64
    assert {f.stem for f in out.glob("figures/*_1col.pdf")} == {
        f"{n}_1col" for n in ("systems", "lengths", "drift", "distances")
    }


def test_the_page_keeps_names_as_text(evaluated, browse):
    page = browse(evaluated[1] / "report.html")
    assert page.locator("th", has_text=HOSTILE).count() == 2
    assert page.locator(".js-plotly-plot").count() == 3
    assert page.locator(".legendtext").all_text_contents().count(HOSTILE) == 2
    assert "no winner" in page.locator("dt:text-is('lufs') + dd").inner_text()
    page.click("text=worst clips by distillmos")
    seconds = page.evaluate(
        "async () => { const clip = document.querySelector('audio'); await clip.play(); return clip.duration }"
    )
    assert seconds > 0.5


def test_the_latex_compiles(evaluated, pdflatex):
    assert pdflatex(evaluated[1] / "tables") == len(evaluated[0].tables()) + 1  # the page's list of worst clips


def test_a_saved_evaluation_reads_back_and_redraws(evaluated, tmp_path):
    results, out = evaluated
    assert repr(speechprobe.make_report(out, tmp_path)) == repr(results)
    assert (tmp_path / "tables/systems.md").read_text() == (out / "tables/systems.md").read_text()
    with pytest.raises(InputError, match="can be merged"):
        speechprobe.load_results(out, out)


def test_audio_is_decoded_once_one_model_is_held_and_order_does_not_matter(tmp_path, monkeypatch):
    for number in range(3):
        write_audio(tmp_path / f"a/{number}.wav", voice(1, 100 + 30 * number, 24000), 24000)
    calls, held = Counter(), []

    def counted(module, name, before=lambda: None):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: (calls.update([name]), before(), original(*given))[-1])

    counted(audio, "opened")
    counted(audio_cache, "resample")
    counted(Scorer, "_load", lambda: held.append(len(_loaded)))
    metrics = ["distillmos", "lufs", "dnsmos"]
    first = speechprobe.evaluate(tmp_path / "a", metrics, cache=tmp_path / "one").utterances
    assert (calls["opened"], calls["resample"], set(held)) == (3, 3, {0})
    calls.clear()
    assert speechprobe.evaluate(tmp_path / "a", metrics, cache=tmp_path / "one").utterances.equals(first)
    assert not calls
    alone = speechprobe.evaluate(tmp_path / "a/1.wav", metrics[::-1], cache=tmp_path / "two").utterances
    columns = ["distillmos", "lufs", "dnsmos_ovrl"]
    assert alone[columns].to_numpy() == pytest.approx(first[columns][1:2].to_numpy(), abs=1e-5)
    write_audio(tmp_path / "a/1.wav", voice(1, 130, 24000) / 2, 24000)
    again = speechprobe.evaluate(tmp_path / "a", "lufs", cache=tmp_path / "one").utterances
    assert (first["lufs"] - again["lufs"]).round(1).tolist() == [0, 6, 0]


def test_a_voice_swapped_midway_shows_as_drift(data, tmp_path):
    corpus = speechprobe.read_corpus(data / "LibriSpeech")
    one, other = (
        [u.audio.load(16000) for u in corpus if u.speaker == speaker] for speaker in corpus.column("speaker")[::200]
    )
    steady = np.concatenate(one[1:4])[:192000]
    write_audio(tmp_path / "systems/steady/a.wav", steady)
    write_audio(tmp_path / "systems/swapped/a.wav", np.concatenate([steady[:96000], np.concatenate(other[:2])[:96000]]))
    results = speechprobe.evaluate(
        tmp_path / "systems", "resemblyzer", prompt=write_audio(tmp_path / "prompt.wav", one[0])
    )
    found = results.drift.pivot(index="system", columns="statistic", values="mean")
    assert found.loc["swapped", ["slope", "first_to_last"]].max() < -0.2 < -0.1 < found.loc["steady", "slope"]
    embed = makers.load("resemblyzer")
    assert results.utterances["resemblyzer"][0] == pytest.approx(embed(steady, 16000) @ embed(one[0], 16000), abs=1e-3)


def test_wer_is_total_errors_over_total_words_and_hears_past_30_seconds(data):
    clips = speechprobe.read_corpus(data / "LJSpeech-1.1").utterances
    long, short = clips[:5], clips[7]
    rows = [
        {"audio": np.concatenate([u.audio.load(16000) for u in long]), "text": " ".join(u.text for u in long)},
        {"audio": short.audio.load(16000), "text": "Quite different."},
    ]
    assert len(rows[0]["audio"]) > 34 * 16000
    results = speechprobe.evaluate(pd.DataFrame(rows).assign(sample_rate=16000), "wer,cer", asr="openai/whisper-tiny")
    rates, words = results.utterances["wer"], [len(normalised(row["text"], "en").split()) for row in rows]
    assert results.utterances["transcript"][0].lower().rstrip(".").endswith("art of printing")
    assert rates[0] < 0.15 < 1 < rates[1]
    assert results.systems["wer"].item() == pytest.approx(np.average(rates, weights=words))
    assert results.utterances["transcript"][1] == makers.load("transcript", "openai/whisper-tiny")(
        rows[1]["audio"], 16000
    )


def test_sibilance_is_compared_at_a_common_rate(tmp_path):
    hiss = np.random.default_rng(0).normal(0, 0.1, 48000).astype(np.float32)
    for rate in (8000, 16000, 48000):
        write_audio(tmp_path / f"at{rate}/a.wav", audio.resample(hiss, 48000, rate), rate)
    found = speechprobe.evaluate(tmp_path, "sibilance").systems.set_index("system")["sibilance"]
    assert found["at48000"] == pytest.approx(found["at16000"], rel=1e-3)
    assert np.isnan(found["at8000"])
    assert speechprobe.evaluate(tmp_path / "at48000", "sibilance").systems["sibilance"].item() == pytest.approx(
        6000 / 3700, rel=0.05
    )


def test_a_manifest_with_references_languages_and_scores_made_elsewhere(cli, tmp_path):
    lines = ["path;system;reference;language;elapsed;Errors;mos"]
    for number in range(12):
        write_audio(tmp_path / f"clean/{number}.wav", voice(seed=number))
        for system, gain in (("noisy", 0), ("restored", 2 * (number % 2))):
            write_audio(tmp_path / f"{system}{number}.wav", voice(1 + number / 4, seed=number) / 2)
            errors = 5 + number / 10 - gain * (1 + number / 100)
            lines.append(
                f"{system}{number}.wav;{system};clean\\{number}.wav;{['en', 'tr'][number % 2]};0,5;{errors};{9 - errors}"
            )
    manifest = write_text(tmp_path / "m.csv", "\r\n".join(lines), "utf-8-sig")
    status, output, _ = cli(
        "evaluate", manifest, "--metrics", "errors:lower,rtf,lufs", "--label", "mos", "--out", tmp_path / "out"
    )
    assert (status, "Errors: best is restored" in output) == (0, True)
    table = pd.read_csv(tmp_path / "out/systems.csv").set_index("system")
    assert table["rtf"].tolist() == pytest.approx([6 / 28.5, 6 / 28.5, np.nan], nan_ok=True)
    assert table["mos"].diff()["restored"] == pytest.approx(1.06)
    assert output.splitlines()[1].startswith("mos (the listeners' ratings): best is restored")
    assert list(table.index) == ["noisy", "restored", "natural"]
    difference = pd.read_csv(tmp_path / "out/tables/difference_restored.csv").query("metric == 'Errors'")
    assert difference.set_index("language")["difference"].to_dict() == pytest.approx(
        {"all": -1.06, "en": 0, "tr": -2.12}
    )
    assert pd.read_csv(tmp_path / "out/listeners.csv").query("metric == 'Errors'")["srcc"].tolist() == pytest.approx(
        [-1, -1]
    )
    assert len(speechprobe.evaluate(manifest, "lufs", limit=5).utterances) == 15


def test_a_system_that_is_rated_above_natural_speech_is_marked():
    random = np.random.default_rng(0)
    rows = [
        {"audio": voice(0.3), "system": system, "sentence": number, "score": number + shift + random.normal(0, 0.1)}
        for number in range(10)
        for system, shift in (("human", 0), ("better", 0.5), ("same", 0), ("worse", -0.5))
    ]
    results = speechprobe.evaluate(pd.DataFrame(rows).assign(sample_rate=16000), "score")
    assert results.systems.query("score_beats_natural")["system"].tolist() == ["better"]
    assert "†" in results.tables()[0].markdown().splitlines()[-1]


def test_a_metric_of_whole_sets_scores_each_system_against_natural_speech(systems, tmp_path, monkeypatch):
    def share_of_clips(system, natural, multilingual):
        return 100 * len(list(Path(system).glob("*.wav"))) / len(list(Path(natural).glob("*.wav")))

    monkeypatch.setattr(Scorer, "_load", lambda scorer, device: share_of_clips)
    results = speechprobe.evaluate(systems, "ttsds2", tmp_path / "out", cache=tmp_path / "cache")
    assert results.systems["ttsds2"].tolist() == pytest.approx([100 * 6 / 9, 100, np.nan], nan_ok=True)
    assert results.winners.empty  # one score for each system gives nothing to test


def test_a_callable_is_timed_and_its_errors_are_failures(monkeypatch):
    clock = [0.0]

    def system(text):
        clock[0] += 0.25
        return voice(1 / (text != "bad")), 16000

    monkeypatch.setattr(
        "speechprobe.quality.systems.timing.time", type("Clock", (), {"perf_counter": lambda: clock[0]})
    )
    results = speechprobe.evaluate(speechprobe.time_system(system, {"a": "one", "b": "bad", "c": "two"}, "ours"), "rtf")
    assert results.systems[["system", "rtf", "failures"]].to_numpy().tolist() == [["ours", 0.25, 1]]


def test_systems_that_say_different_things_are_compared_unpaired(tmp_path):
    for number in range(6):
        write_audio(tmp_path / f"{'ab'[number % 2]}/{number}.wav", voice(seed=number) / (1 + number % 2))
    results = speechprobe.evaluate(tmp_path, "lufs")
    assert (results.run["unpaired"], results.systems["failures"].sum()) == (["b"], 0)
    assert results.comparisons["difference"].item() == pytest.approx(6.02, abs=0.05)


def test_unusable_prompts_and_clashing_columns_spoil_nothing_else():
    rows = pd.DataFrame({"audio": [voice(), voice(2)], "prompt": "absent.wav", "f0": [1, 2], "f0_low": [7, 9]})
    results = speechprobe.evaluate(rows.assign(sample_rate=16000), "resemblyzer,f0,f0_low")
    assert results.systems[["resemblyzer_n", "f0", "column_f0_low"]].to_numpy().tolist() == [[0, 1.5, 8]]
    assert results.systems["f0_low"].item() < 1.5
    assert "resemblyzer has no value for some clips (corpus: 2)" in repr(results)


def test_only_natural_speech_is_not_matched_with_itself(data, tmp_path):
    for system in ("natural", "untouched"):
        write_audio(tmp_path / system / "a.wav", *soundfile.read(data / "LJSpeech-1.1/wavs/LJ001-0002.wav"))
    found = speechprobe.evaluate(tmp_path, "resemblyzer").systems["resemblyzer"]
    assert found.tolist() == pytest.approx([1, np.nan], nan_ok=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "dnsmoss"}, "Did you mean 'dnsmos'"),
        ({"metrics": "rtf"}, "needs a column of elapsed"),
        ({"metrics": "lufs", "natural": "golden"}, "Did you mean 'gold'"),
        ({"metrics": "lufs", "baseline": "quiet"}, "Unknown system"),
        ({"metrics": "lufs", "drift": "dnsmos"}, "--drift takes"),
        ({"metrics": "lufs", "prompt": "absent.wav"}, "not a file"),
        ({"metrics": "lufs,scoreq"}, "scoreq cannot load"),
    ],
)
def test_a_mistake_shows_before_the_long_work(options, message, systems, tmp_path, monkeypatch):
    monkeypatch.setattr("speechprobe.workflows.evaluate.check_audio", None)
    write_text(tmp_path / "scoreq/adapt_nr_synthetic.onnx", "damaged")
    with pytest.raises(InputError, match=message):
        speechprobe.evaluate(systems, weights=tmp_path, **options)


def test_a_clip_that_a_metric_fails_on_costs_only_its_own_value(tmp_path):
    for name, seconds in (("a", 1), ("b", 0.3)):
        write_audio(tmp_path / f"{name}.wav", voice(seconds))
    results = speechprobe.evaluate(tmp_path, "lufs,sibilance")
    assert results.utterances[["lufs", "sibilance"]].isna().to_numpy().tolist() == [[False, False], [True, False]]
    assert results.skipped[["id", "stage"]].to_numpy().tolist() == [["b", "lufs"]]


def test_metrics_and_mos_predictors_are_targets_and_metrics(manifest, model, tmp_path):
    results = speechprobe.run(manifest, model, targets="lufs", probe="ridge", layers="conv2")
    assert results.table.query("layer == 'conv2'")[["target", "family", "n_test"]].to_numpy().tolist() == [
        ["lufs", "quality", 48]
    ]
    speechprobe.train_mos(manifest, model, "height", tmp_path / "own", head="ridge", layer="conv7", scale=(0, 300))
    expected = speechprobe.predict_mos(tmp_path / "own", manifest)["mos"].tolist()
    assert speechprobe.evaluate(manifest, f"mos:{tmp_path / 'own'}").utterances["mos_own"].tolist() == expected
    features = speechprobe.compute_features(manifest, ["lufs", f"mos:{tmp_path / 'own'}"])
    assert features["mos_own"].tolist() == expected
    assert features["lufs"][0] == pytest.approx(makers.load("lufs")(*soundfile.read(manifest.parent / "u0.wav")))


@pytest.mark.parametrize("gap", ["silent", "unscored"])
def test_a_system_gains_nothing_from_the_hard_sentences_that_it_lacks(gap):
    random, rows = np.random.default_rng(0), []
    for number in range(20):
        for system, shift in (("steady", 0.3), ("picky", 0)):
            row = {"audio": voice(0.3), "system": system, "sentence": number}
            row["score"] = 5 - number / 5 + shift + random.normal(0, 0.05)
            if system == "picky" and number >= 8:
                row |= {"audio": np.zeros(4800, np.float32)} if gap == "silent" else {"score": None}
            rows.append(row)
    results = speechprobe.evaluate(pd.DataFrame(rows).assign(sample_rate=16000), "score")
    assert results.systems.set_index("system")["score"].idxmax() == "picky"
    assert results.winners[["system", "tied_with"]].iloc[0].tolist() == ["steady", ""]
    assert "The mean of picky is better, but not" in repr(results)


def test_failures_cost_a_system_that_is_better_where_it_speaks():
    rows = [
        {"audio": voice(0.3) * (system == "steady" or number < 8), "system": system, "sentence": number, "score": score}
        for number in range(20)
        for system, score in (("steady", 3 + number % 5 / 4), ("picky", 3.1 + number % 5 / 4))
    ]
    assert (
        speechprobe.evaluate(pd.DataFrame(rows).assign(sample_rate=16000), "score").winners["system"].item() == "steady"
    )


def test_three_metrics_with_a_direction_get_a_radar_chart(manifest, tmp_path):
    clips = pd.read_csv(manifest)[:12]
    clips = clips.assign(path=f"{manifest.parent}/" + clips["path"], sentence=clips.index // 2, system=["a", "b"] * 6)
    clips = clips.assign(first=clips.index % 2, second=-clips["height"], third=clips["height"])
    speechprobe.evaluate(clips, "first,second,third:lower", tmp_path)
    assert (tmp_path / "figures/radar.pdf").exists()
