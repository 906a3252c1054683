"""One contract for every family: small models with random weights, against their publishers' own code."""

import functools

import numpy as np
import pandas as pd
import pytest
import soxr
import torch

import speechprobe
from speechprobe.compute import has_bfloat16
from speechprobe.extract import attention
from tests import reference
from tests.builders import CHECKPOINTS, voice, write_audio

TEXT = ["bert", "roberta", "xlm-roberta", "distilbert", "albert", "electra", "modernbert"]
AUDIO = [name for name in CHECKPOINTS if name not in TEXT]
publisher = functools.cache(reference.publisher)


def assert_close(found, expected, tolerance=1e-4):
    assert list(found) == list(expected)
    for layer, vector in expected.items():
        assert np.shape(found[layer])[-1] == vector.shape[-1], layer
        assert reference.relative_error(np.asarray(found[layer]), np.asarray(vector)) < tolerance, layer


@pytest.fixture(scope="module", params=AUDIO)
def audio_model(request, checkpoint):
    path = checkpoint(request.param)
    return path, speechprobe.load_encoder(path, device="cpu")


def test_vectors_and_frames_match_the_publisher(audio_model):
    path, encoder = audio_model
    samples = voice(6.31, rate=encoder.rate)
    expected = publisher(path)(samples)
    found = speechprobe.embed(speechprobe.read_corpus([samples], sample_rate=encoder.rate), path)
    assert_close(found, reference.means(expected))
    assert_close(encoder.frames(samples), expected)
    for layer in found.layers:
        assert layer.width == expected[layer.name].shape[1]
        assert abs(len(expected[layer.name]) * layer.hop - 6.31) < 0.1, layer


@pytest.mark.slow
def test_a_vector_depends_on_its_utterance_alone(audio_model, tmp_path):
    path, encoder = audio_model
    clips = {f"u{n}": voice(seconds, 100 + 40 * n, encoder.rate) for n, seconds in enumerate((0.5, 1.7, 0.9))}
    runs = [(list(clips), 2), (list(clips)[::-1], 1), (["u1"], 2)]
    vectors = []
    for number, (names, jobs) in enumerate(runs):
        corpus = speechprobe.read_corpus({name: clips[name] for name in names}, sample_rate=encoder.rate)
        found = speechprobe.embed(corpus, path, cache=tmp_path / str(number), jobs=jobs)
        vectors.append({layer: found[layer][found.ids.index("u1")] for layer in found})
    assert_close(vectors[1], vectors[0], 1e-6)
    assert_close(vectors[2], vectors[0], 1e-6)


def test_the_shortest_input_works_and_a_shorter_one_is_named(audio_model):
    path, encoder = audio_model
    shortest = max(encoder.min_samples, 2)  # one sample alone is silence
    noise = np.random.default_rng(0).normal(0, 0.1, shortest).astype(np.float32)
    clips = {"shortest": noise} | ({"shorter": noise[1:]} if shortest > 2 else {})
    found = speechprobe.embed(speechprobe.read_corpus(clips, sample_rate=encoder.rate), path)
    assert found.ids == ["shortest"]
    assert all(np.isfinite(vectors).all() for vectors in found.values())
    if shortest > 2:
        assert f"too short: {shortest - 1} samples" in found.skipped["reason"].item()


@pytest.mark.slow
def test_long_audio_is_windowed_and_pooled_by_frame_count(audio_model):
    path, encoder = audio_model
    rate = encoder.rate
    samples = np.concatenate([voice(31, 110, rate), voice(10, 250, rate)])
    if path.endswith(".ckpt"):  # s3prl cuts its own chunks
        windows = [samples]
    else:
        windows = np.split(samples, [30 * rate if "whisper" in path else len(samples) // 2])
    parts = [publisher(path)(window) for window in windows]
    expected = {layer: torch.cat([part[layer] for part in parts]).double() for layer in parts[0]}
    found = speechprobe.embed(speechprobe.read_corpus([samples], sample_rate=rate), path, pooling="mean+std")
    assert_close(found, {name: torch.cat([s.mean(0), s.std(0, correction=0)]) for name, s in expected.items()})


@pytest.mark.slow
def test_stereo_at_another_rate_is_downmixed_and_resampled(audio_model, tmp_path):
    path, encoder = audio_model
    channels = np.stack([voice(1, 120, 44100), voice(1, 210, 44100, seed=1)], 1)
    file = write_audio(tmp_path / "stereo.wav", channels, 44100, subtype="FLOAT")
    expected = publisher(path)(soxr.resample(channels.mean(1), 44100, encoder.rate))
    assert_close(speechprobe.embed(file, path), reference.means(expected))


@pytest.mark.parametrize("name", TEXT)
def test_text_models_match_the_publisher_and_window_long_text(name, checkpoint):
    path = checkpoint(name)
    limit = speechprobe.load_encoder(path).most_tokens - 2
    assert limit == (61 if "roberta" in name else 62)
    first, rest = "a " * limit, "b c d"
    texts = ["the quick brown fox", "THE QUICK BROWN FOX", "a", first + rest]
    found = speechprobe.embed(pd.DataFrame({"path": [f"{n}.wav" for n in range(4)], "text": texts}), path)
    parts = [publisher(path)(text) for text in (first, rest)]
    windowed = {layer: torch.cat([part[layer] for part in parts]) for layer in parts[0]}
    for row, states in enumerate([publisher(path)(texts[0])] * 2 + [publisher(path)("a"), windowed]):
        assert_close({layer: vectors[row] for layer, vectors in found.items()}, reference.means(states))


@pytest.mark.parametrize(
    "name", ["facebook/wav2vec2-base-960h", "openai/whisper-tiny", "google-bert/bert-base-uncased", "kyutai/mimi"]
)
def test_published_weights_match_plain_transformers_on_real_speech(name, data):
    corpus = speechprobe.read_corpus(data / "LibriSpeech", limit=2)
    found, states = speechprobe.embed(corpus, name, device="cpu"), reference.publisher(name)
    for row, utterance in enumerate(corpus):
        expected = states(
            utterance.text if "bert" in name else utterance.audio.load(24000 if "mimi" in name else 16000)
        )
        assert_close({layer: vectors[row] for layer, vectors in found.items()}, reference.means(expected))


def test_the_last_layer_is_taken_before_the_final_norm(checkpoint):
    encoder = speechprobe.load_encoder(checkpoint("xls-r"), device="cpu", tuned=False)
    samples = voice(1)
    last = encoder.frames(samples)["layer2"]
    normed = encoder.model(encoder.prepare(samples)).last_hidden_state[0]
    assert torch.allclose(encoder.model.encoder.layer_norm(last), normed, atol=1e-5)
    assert not torch.allclose(last, normed, atol=1e-2)


def test_the_encoder_runs_no_further_than_the_layers_asked_for(model):
    encoder = speechprobe.load_encoder(model)
    reached = []
    for number, block in enumerate(encoder.model.encoder.layers, 1):
        block.register_forward_pre_hook(lambda *_, number=number: reached.append(number))
    assert list(encoder.frames(voice(), ["conv3", "layer1"])) == ["conv3", "layer1"]
    assert reached == [1]


@pytest.mark.slow
def test_the_plain_model_gives_gradients(audio_model):
    encoder = speechprobe.load_encoder(audio_model[0], device="cpu", tuned=False)
    last = encoder.layer_names[-1]
    encoder.frames(voice(0.5, rate=encoder.rate), [last], grad=True)[last].square().mean().backward()
    moved = [parameter.grad is not None for parameter in encoder.model.parameters()]
    assert sum(moved) > 0.8 * len(moved)


@pytest.mark.skipif(not has_bfloat16(), reason="this processor has no bfloat16")
def test_fast_precision_stays_within_one_percent_and_has_its_own_cache_entries(data):
    clips = (u.audio.load(16000) for u in speechprobe.read_corpus(data / "LibriSpeech", limit=6))
    corpus = speechprobe.read_corpus([clip[: 48000 + 8000 * n] for n, clip in enumerate(clips)], sample_rate=16000)
    exact, fast = (speechprobe.embed(corpus, "wav2vec2", precision=p, device="cpu") for p in ("exact", "fast"))
    errors = [reference.relative_error(fast[layer][row], exact[layer][row]) for layer in exact for row in range(6)]
    assert 1e-4 < max(errors) < 1e-2


@pytest.mark.parametrize("with_bias", [False, True])
def test_the_attention_for_other_makers_processors_is_pytorchs(with_bias, monkeypatch):
    monkeypatch.setattr(attention, "has_slow_mkl", lambda: True)
    query, key, value = torch.randn(3, 2, 801, 16, generator=torch.Generator().manual_seed(0))
    bias = query @ value.mT / 9 if with_bias else None
    expected = torch.nn.functional.scaled_dot_product_attention(query, key, value, bias, scale=0.3)
    assert torch.allclose(attention.attend(query, key, value, 0.3, bias), expected.transpose(0, 1), atol=1e-5)
