"""The GPU's packs, run on the CPU, against one utterance at a time."""

import pytest
import torch

import speechprobe
from speechprobe.engine.workers import Needs
from speechprobe.extract import packing
from speechprobe.extract.checkpoint import find_model
from speechprobe.extract.loading import load
from speechprobe.extract.pooling import Pool, pool
from tests.builders import voice
from tests.extract.test_encoders import assert_close

PACKED = "wav2vec2 xls-r mms hubert data2vec whisper bert roberta xlm-roberta distilbert electra".split()
CLIPS = [voice(seconds, 100 + 30 * number) for number, seconds in enumerate((0.3, 2.1, 0.03, 1.2))]
TEXTS = ["a", "some more words here", "word " * 40, "two words"]


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(packing, "_DEVICES", "cpu")
    monkeypatch.setattr("speechprobe.extract.loading.tune_if_possible", lambda model, device: None)


def filled(encoder, signals, spans=None, layers=None):
    pools = [Pool(encoder, signal, layers or encoder.layers, spans, True) for signal in signals]
    packing.fill_together(encoder, pools)
    return pools


def limited(encoder, frames):
    """Make the last block run out of memory past so many frames, and give the list of the sizes it is asked for."""
    sizes = []

    def check(module, arguments):
        sizes.append(arguments[0].shape[1])
        if sizes[-1] > frames:
            raise torch.OutOfMemoryError

    encoder.layers  # noqa: B018  # measured before the limit holds
    encoder.taps[-1].module.register_forward_pre_hook(check)
    return sizes


@pytest.mark.parametrize("family", [*PACKED, "wavlm", "albert", "encodec"])
def test_a_pack_gives_each_utterance_its_own_vectors(family, checkpoint):
    encoder, plain = (load(find_model(checkpoint(family)), tuned=tuned) for tuned in (True, False))
    signals, spans = (CLIPS, [(0, 0.02), (0.01, 0.025)]) if encoder.rate else (TEXTS, None)
    blocks = [tap.module for tap in encoder.taps if tap.name == "layer2"] or [encoder.model]
    encoder.layers  # noqa: B018  # measured before the passes are counted
    passes = []
    blocks[0].register_forward_pre_hook(lambda *_: passes.append(1))
    for own_spans in (None, spans):
        for signal, own in zip(signals, filled(encoder, signals, own_spans), strict=True):
            assert_close(own.rows(), pool(plain, signal, plain.layers, own_spans, True), 2e-5)
    if family in PACKED:
        assert (encoder.windows_a_pack, len(passes)) == (32, 2)
    else:
        assert encoder.windows_a_pack == 1
        assert len(passes) >= 2 * len(signals)


def test_packs_shrink_when_memory_runs_out_and_only_what_cannot_fit_fails(model):
    encoder = load(find_model(model))
    expected = [pool(encoder, clip, encoder.layers, None, True) for clip in CLIPS]
    sizes = limited(encoder, 100)
    pools = filled(encoder, CLIPS)
    assert "out of memory" in str(pools[1].failure)
    for number in (0, 2, 3):
        assert_close(pools[number].rows(), expected[number], 2e-5)
    assert (sizes[:2], encoder.windows_a_pack) == ([178, 118], 1)


def test_a_pack_stops_at_the_last_wanted_layer(model):
    encoder = load(find_model(model))
    sizes = limited(encoder, 0)
    for layers in (encoder.layers[:2], encoder.layers[-2:-1]):
        assert_close(filled(encoder, CLIPS, layers=layers)[1].rows(), pool(encoder, CLIPS[1], layers, None, True), 2e-5)
    assert not sizes


def test_packs_through_the_cache_keep_rows_and_failures_with_their_ids(model, tmp_path, monkeypatch):
    clips = {f"u{number}": voice(0.2 + number / 20, 100 + 9 * number) for number in range(16)} | {"u5": voice(0.01)}
    corpus = speechprobe.read_corpus(clips, sample_rate=16000)
    alone = speechprobe.embed(corpus, model, cache=tmp_path / "alone")
    monkeypatch.setattr("speechprobe.extract.step.model_needs", lambda *given: Needs(torch=True, batch=32))
    packed = speechprobe.embed(corpus, model, cache=tmp_path / "packed", jobs=1)
    assert (packed.ids, packed.skipped["id"].tolist()) == (alone.ids, ["u5"])
    assert_close(packed, alone, 2e-5)


@pytest.mark.parametrize("devices", ["cpu", "cuda"])
def test_fast_precision_leaves_short_clips_exact_in_a_pack_or_alone(devices, model, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "_DEVICES", devices)
    monkeypatch.setattr("speechprobe.extract.models._lowerable", lambda *given: ("encoder.layers.0.attention.v_proj",))
    monkeypatch.setattr("speechprobe.extract.precision.kernel", lambda module, dtype: torch.zeros_like)
    monkeypatch.setattr("speechprobe.extract.step.model_needs", lambda *given: Needs(torch=True, batch=32))
    corpus = speechprobe.read_corpus(
        [voice(4.9 + number % 2 / 5, seed=number) for number in range(8)], sample_rate=16000
    )
    exact, fast = (
        speechprobe.embed(corpus, model, precision=p, cache=tmp_path, jobs=1)["layer2"] for p in ("exact", "fast")
    )
    assert (abs(fast - exact).max(1) > 1e-4).tolist() == [False, True] * 4
