"""`lens` and `erase`."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import jiwer
import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from sklearn.linear_model import LinearRegression

import speechprobe
from speechprobe import InputError
from speechprobe.extract.checkpoint import find_model
from speechprobe.extract.editing import Replay
from speechprobe.extract.loading import load
from speechprobe.probing.erasure import concept_of, fit_eraser, random_eraser
from speechprobe.quality.error_rates import normalised
from speechprobe.report.drawing import draw
from tests.builders import ctc_model, phone_corpus, voice

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture(scope="module")
def recogniser(tmp_path_factory):
    torch.manual_seed(0)
    return ctc_model(tmp_path_factory.mktemp("models") / "ctc")


@pytest.mark.parametrize("stable", [False, True])
def test_the_ctc_lens_reads_a_layer_as_the_model_cut_there_would(stable, spoken, tmp_path):
    torch.manual_seed(0)
    folder = ctc_model(tmp_path / "ctc", do_stable_layer_norm=stable)
    corpus = speechprobe.read_corpus(spoken, limit=4, language="en")
    results, processor = speechprobe.lens(corpus, folder), hf.Wav2Vec2Processor.from_pretrained(folder)
    assert results.table["layer"].tolist() == ["layer0", "layer1", "layer2"]
    for depth in (1, 2):
        cut, texts = hf.Wav2Vec2ForCTC.from_pretrained(folder, num_hidden_layers=depth), []
        for utterance in corpus:
            with torch.no_grad():
                logits = cut(**processor(utterance.audio.load(16000), sampling_rate=16000, return_tensors="pt")).logits
            texts.append(
                processor.decode(logits[0].argmax(1)).replace("<s>", "").replace("</s>", "").replace("<unk>", "")
            )
        assert results.transcripts.query(f"layer == 'layer{depth}'")["transcript"].tolist() == texts
        by_hand = jiwer.cer([normalised(u.text, "en") for u in corpus], [normalised(text, "en") for text in texts])
        assert results.table["cer"][depth] == pytest.approx(by_hand)


@pytest.mark.parametrize("name", ["facebook/wav2vec2-base-960h", "openai/whisper-tiny"])
def test_the_last_layer_gives_the_published_models_own_transcript(name, data, browse, tmp_path):
    corpus = speechprobe.read_corpus(data / "LJSpeech-1.1")
    corpus = corpus.having(sorted(corpus, key=lambda utterance: len(utterance.text))[:2])
    results, processor = speechprobe.lens(corpus, name, tmp_path), hf.AutoProcessor.from_pretrained(name)
    model = (hf.AutoModelForSpeechSeq2Seq if "whisper" in name else hf.AutoModelForCTC).from_pretrained(name)
    for utterance, found in zip(corpus, results.transcripts["transcript"][-2:], strict=True):
        inputs = processor(utterance.audio.load(16000), sampling_rate=16000, return_tensors="pt")
        with torch.no_grad():
            tokens = (
                model.generate(**inputs, language="en", task="transcribe")
                if "whisper" in name
                else model(**inputs).logits.argmax(2)
            )
        assert (
            found == processor.decode(tokens[0], **{"skip_special_tokens": True} if "whisper" in name else {}).strip()
        )
    assert results.table["wer"].iloc[0] > 0.9 > 0.4 > results.table["wer"].iloc[-1]
    assert browse(tmp_path / "report.html").locator(".js-plotly-plot").count() == 2


@pytest.mark.parametrize("kind", ["faint number", "many classes"])
def test_no_linear_trace_is_left_on_the_fitted_rows(kind):
    random = np.random.default_rng(0)
    values = pd.Series(
        random.normal(0, 0.001, 3000) if kind == "faint number" else pd.Categorical(random.integers(40, size=3000))
    )
    concept = concept_of(values)
    states = (0.05 * concept @ random.normal(size=(concept.shape[1], 60)) + random.normal(5, 1, (3000, 60))).astype(
        np.float32
    )
    eraser = fit_eraser(states, concept)
    for rows, (low, high) in (
        (states, (0.05, 1)),
        (eraser.apply(torch.from_numpy(states).double()).numpy(), (-1e-9, 1e-9)),
    ):
        assert low < LinearRegression(tol=1e-7).fit(rows, concept).score(rows, concept) < high
    assert (
        eraser.reading.shape[1] == random_eraser(eraser, [0]).reading.shape[1] == (8 if kind == "faint number" else 39)
    )


@pytest.mark.parametrize(
    ("family", "layer"),
    [("wav2vec2", "conv4"), ("wav2vec2", "layer0"), ("wavlm", "layer1"), ("whisper", "layer1"), ("mimi", "layer1")],
)
def test_an_edit_is_that_of_a_hook_skips_the_layers_below_and_leaves_the_model_alone(family, layer, checkpoint):
    encoder, hooked = (load(find_model(checkpoint(family)), tuned=tuned) for tuned in (True, False))
    clip, last = voice(0.9), encoder.layer_names[-1]
    tap = next(tap for tap in hooked.taps if tap.name == layer)
    if tap.at_input:
        tap.module.register_forward_pre_hook(lambda module, given: (given[0] * 0.5, *given[1:]))
    else:
        tap.module.register_forward_hook(
            lambda m, given, out: out * 0.5 if torch.is_tensor(out) else (out[0] * 0.5, *out[1:]), prepend=True
        )
    replay = Replay(encoder, [layer], None)
    with replay.recording():
        plain = encoder.frames(clip, [last])[last]
    below = next(
        tap.module for tap in reversed(encoder.taps[: encoder.layer_names.index(layer) + 1]) if not tap.at_input
    )
    calls = []
    for part in below.children():
        part.register_forward_hook(lambda *_: calls.append(1))
    with replay.editing(layer, lambda states: states * 0.5):
        edited = encoder.frames(clip, [last])[last]
    assert not calls
    torch.testing.assert_close(edited, hooked.frames(clip, [last])[last], atol=1e-4, rtol=1e-3)
    assert not torch.allclose(edited, plain, atol=1e-3)
    assert torch.equal(encoder.frames(clip, [last])[last], plain)


@pytest.mark.slow
def test_erasing_phones_hides_them_from_a_fresh_probe_and_is_cached_by_its_edit(recogniser, cli, browse, tmp_path):
    corpus = phone_corpus(tmp_path / "corpus", speakers=6, each=6)
    arguments = corpus, "--model", recogniser, "--layers", "conv7,layer2", "--randoms", 2, "--language", "en"
    status, output, _ = cli("erase", *arguments, "--label", "phone", "--out", tmp_path / "a")
    table, results = pd.read_csv(tmp_path / "a/erasure.csv"), speechprobe.load_results(tmp_path / "a")
    assert (status, table["layer"].tolist(), table["rank"].tolist()) == (0, ["conv7", "layer2"], [5, 5])
    above_guessing = table[["score_before", "score_after"]].sub(table["score_guessing"], axis=0)
    assert (above_guessing["score_after"] < 0.6 * above_guessing["score_before"]).all()
    assert results.recovery.query("erased == 'conv7'")["layer"].tolist() == [
        "conv7",
        "projection",
        "layer0",
        "layer1",
        "layer2",
    ]
    assert repr(results) in output
    unread = replace(results, table=results.table.assign(score_before_low=0))
    assert ["to begin with" in repr(one) for one in (results, unread)] == [False, True]
    uncertain = replace(results, table=results.table.assign(wer_after_high=50.0))
    assert draw(uncertain.pictures()["erasure"]).axes[0].get_ylim()[1] >= 50
    plain = results.transcripts.query("erasure == 'none'").set_index("id")["transcript"]
    through_lens = speechprobe.lens(corpus, recogniser, layers="layer2", language="en").transcripts.set_index("id")[
        "transcript"
    ]
    assert plain.tolist() == through_lens[plain.index].tolist()
    assert cli("erase", *arguments, "--label", "intensity", "--out", tmp_path / "b")[0] == 0
    # Guessing has an R² of 0, which is read back as an integer.
    again = speechprobe.make_report(tmp_path / "b", tmp_path / "again")
    assert again.table["score_guessing"].tolist() == [0, 0]
    other = again.transcripts
    assert (
        other.query("erasure == 'target'")["transcript"].tolist()
        != results.transcripts.query("erasure == 'target'")["transcript"].tolist()
    )
    assert browse(tmp_path / "a/report.html").locator(".js-plotly-plot").count() == 2


def test_what_is_lacking_gets_one_line(spoken, manifest, recogniser, checkpoint):
    for command in (
        speechprobe.lens,
        lambda corpus, model, **options: speechprobe.erase(corpus, model, "f0", **options),
    ):
        with pytest.raises(InputError, match="has no CTC head"):
            command(spoken, checkpoint("hubert"), language="en")
        with pytest.raises(InputError, match="has no transcripts"):
            command(manifest, recogniser)
    constant = pd.read_csv(manifest).assign(path=lambda table: f"{manifest.parent}/" + table["path"], mood="calm")
    with pytest.raises(InputError, match="mood is constant"):
        speechprobe.erase(constant, recogniser, "mood", wer=False)


def test_the_lens_takes_a_corpus_that_is_all_test_and_a_tokenizer_beside_the_checkpoint(spoken, recogniser, tmp_path):
    corpus = speechprobe.read_corpus(spoken, limit=3, language="en")
    corpus = corpus.having(replace(utterance, split="test") for utterance in corpus)
    folder = shutil.copytree(recogniser, tmp_path / "checkpoint-5")
    for name in ("vocab.json", "tokenizer_config.json"):
        (folder / name).rename(tmp_path / name)
    first = speechprobe.lens(corpus, folder, layers="layer2").transcripts["transcript"]
    (tmp_path / "vocab.json").write_text((tmp_path / "vocab.json").read_text().lower())
    assert (
        speechprobe.lens(corpus, folder, layers="layer2").transcripts["transcript"].tolist()
        == list(first.str.lower())
        != list(first)
    )


def test_a_head_is_held_to_the_whole_models_logits(spoken, tmp_path, monkeypatch):
    corpus = speechprobe.read_corpus(spoken, limit=2, language="en")
    torch.manual_seed(0)
    assert (
        len(
            speechprobe.lens(corpus, ctc_model(tmp_path / "conformer", hf.Wav2Vec2ConformerForCTC, vocab_size=32)).table
        )
        == 3
    )
    forward = hf.HubertForCTC.forward
    monkeypatch.setattr(
        hf.HubertForCTC, "forward", lambda *given: SimpleNamespace(logits=forward(*given).logits.flip(1) * 2)
    )
    with pytest.raises(InputError, match="does not read its last block directly"):
        speechprobe.lens(corpus, ctc_model(tmp_path / "odd", hf.HubertForCTC))


def test_a_sliver_after_whispers_window_adds_no_words(data):
    utterance = speechprobe.read_corpus(data / "LJSpeech-1.1").utterances[1]
    clips = [
        np.pad(samples := utterance.audio.load(16000), (0, length - len(samples))) for length in (480_000, 481_000)
    ]
    corpus = pd.DataFrame({"audio": clips, "text": utterance.text, "sample_rate": 16000, "language": "en"})
    assert speechprobe.lens(corpus, "whisper-tiny", layers="layer4").transcripts["transcript"].nunique() == 1


def test_too_few_tested_utterances_are_refused_before_any_pass(spoken, recogniser):
    with pytest.raises(InputError, match="Only 8 utterances are left to test on"):
        speechprobe.erase(spoken, recogniser, "f0", wer=False)
