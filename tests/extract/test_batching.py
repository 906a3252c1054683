"""The GPU's padded batches, on a pretend GPU, against the plain model on one utterance at a time."""

import pytest
import torch

import speechprobe
from speechprobe.extract.batching import read_together
from speechprobe.extract.checkpoint import find_model
from speechprobe.extract.loading import load
from speechprobe.extract.pooling import Pool, pool
from tests.builders import CHECKPOINTS, voice
from tests.extract.test_encoders import assert_close

pytestmark = pytest.mark.usefixtures("gpu")

NEVER_BATCHED = {"encodec-stereo", "speechtokenizer", "xcodec-hubert", "xcodec-wavlm"}
CLIPS = [voice(seconds, 100 + 30 * number) for number, seconds in enumerate((0.4013, 1.1, 0.03, 0.7707))]
TEXTS = ["a", "some more words here", "word " * 40, "two words"]


def filled(encoder, signals, spans=None, layers=None):
    pools = [Pool(encoder, signal, layers or encoder.layers, spans, True) for signal in signals]
    read_together(encoder, pools)
    return pools


def watched(encoder, most_frames):
    """Make the last block run out of memory past so many frames, and give the list of the sizes it is asked for."""
    sizes = []

    def check(module, arguments):
        sizes.append(tuple(arguments[0].shape[:2]))
        if arguments[0].shape[:2].numel() > most_frames:
            raise torch.OutOfMemoryError

    encoder.layers  # noqa: B018  # measured before the limit holds
    encoder.taps[-1].module.register_forward_pre_hook(check)
    return sizes


def test_the_pretend_gpu_refuses_what_a_real_one_would():
    there = torch.ones(2).to("cuda")
    assert ((there + 1).device.type, there.cpu().numpy().tolist()) == ("cuda", [1, 1])
    with pytest.raises(RuntimeError, match="both devices"):
        there * torch.ones(2)
    with pytest.raises(TypeError, match="read as an array"):
        there.numpy()


@pytest.mark.parametrize("family", CHECKPOINTS)
def test_a_batch_gives_each_utterance_its_own_vectors(family, checkpoint, monkeypatch):
    found = find_model(checkpoint(family))
    encoder, plain = load(found, "cuda"), load(found, tuned=False)
    signals, spans = (CLIPS, [(0, 0.02), (0.01, 0.025), (0.39, 0.39), (1.09, 1.1)]) if encoder.rate else (TEXTS, None)
    signals = [signal for signal in signals if len(signal) >= 2 * encoder.min_samples or not encoder.rate]
    sizes, run_batch = [], encoder.run_batch
    monkeypatch.setattr(
        encoder, "run_batch", lambda windows, *rest: sizes.append(len(windows)) or run_batch(windows, *rest)
    )
    for own_spans in (None, spans):
        for signal, own in zip(signals, filled(encoder, signals, own_spans), strict=True):
            assert_close(own.arrays(), pool(plain, signal, plain.layers, own_spans, True), 5e-5)
    assert not sizes if family in NEVER_BATCHED else min(sizes) >= 3


def test_batches_shrink_when_memory_runs_out_and_only_what_cannot_fit_fails(model):
    encoder = load(find_model(model), "cuda")
    expected = [pool(encoder, clip, encoder.layers, None, True) for clip in CLIPS]
    sizes = watched(encoder, 50)
    pools = filled(encoder, CLIPS)
    assert "out of memory" in str(pools[1].failure)
    for number in (0, 2, 3):
        assert_close(pools[number].arrays(), expected[number], 2e-5)
    assert [rows for rows, _ in sizes] == [4, 2, 1, 1, 1, 1]


def test_a_batch_stops_at_the_last_wanted_layer(model):
    encoder = load(find_model(model), "cuda")
    sizes = watched(encoder, 0)
    for layers in (encoder.layers[:2], encoder.layers[-2:-1]):
        expected = pool(encoder, CLIPS[1], layers, None, True)
        assert_close(filled(encoder, CLIPS, layers=layers)[1].arrays(), expected, 2e-5)
    assert not sizes


def test_batches_through_the_cache_keep_rows_and_failures_with_their_ids(model, tmp_path, caplog):
    clips = {f"u{number}": voice(0.2 + number / 20, 100 + 9 * number) for number in range(16)} | {"u5": voice(0.01)}
    corpus = speechprobe.read_corpus(clips, sample_rate=16000)
    alone = speechprobe.embed(corpus, model, cache=tmp_path / "alone", device="cpu")
    with caplog.at_level("INFO", "speechprobe"):
        batched = speechprobe.embed(corpus, model, cache=tmp_path / "batched")
    assert (batched.ids, batched.skipped["id"].tolist(), batched.run["device"]) == (alone.ids, ["u5"], "cuda")
    assert "Computing on cuda (1 GPU: pretend)." in caplog.messages
    assert_close(batched, alone, 2e-5)


def test_float16_stays_within_one_percent_with_published_weights_and_short_clips(data, tmp_path):
    clips = (utterance.audio.load(16000) for utterance in speechprobe.read_corpus(data / "LibriSpeech", limit=2))
    corpus = speechprobe.read_corpus([clip[8000 : 16000 + 4000 * n] for n, clip in enumerate(clips)], sample_rate=16000)
    exact = speechprobe.embed(corpus, "wav2vec2", device="cpu", cache=tmp_path)
    fast = speechprobe.embed(corpus, "wav2vec2", precision="fast", cache=tmp_path)
    assert_close(fast, exact, 1e-2)
    assert abs(fast["layer6"] - exact["layer6"]).max() > 1e-5
