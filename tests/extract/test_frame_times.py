"""A click at a known time must show in the frame that is read at that time."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import speechprobe
from speechprobe.extract.checkpoint import MFCC, find_model
from speechprobe.extract.layers import Layer
from speechprobe.extract.loading import load
from speechprobe.extract.pooling import pool
from speechprobe.extract.tokenising import Tokenising
from tests.builders import CHECKPOINTS, voice

TEXT = {"bert", "roberta", "xlm-roberta", "distilbert", "albert", "electra", "modernbert"}
CLICK = 1.013


@pytest.mark.parametrize("family", [*sorted(CHECKPOINTS.keys() - TEXT), "mfcc"])
def test_a_click_shows_in_the_frames_of_its_time(family, checkpoint):
    encoder = load(MFCC if family == "mfcc" else find_model(checkpoint(family)))
    quiet = np.random.default_rng(0).normal(0, 0.05, 2 * encoder.rate).astype(np.float32)
    clicked, times = quiet.copy(), np.arange(0.6, 1.4, 0.002)
    clicked[round(CLICK * encoder.rate)] = 0.9
    # Attention and recurrence spread a click over all later layers, which have the times of the first of their rate.
    first_of_rate = {
        (layer.hop, layer.name.partition("_")[0] == "semantic"): layer for layer in reversed(encoder.layers)
    }
    layers = [layer for layer in first_of_rate.values() if layer.name != "latent" or family == "mimi"]
    before, after = (pool(encoder, signal, layers, np.stack([times, times], 1)) for signal in (quiet, clicked))
    for layer in layers:
        change = np.square(after[layer.name] - before[layer.name]).sum(1)
        strong = times[change >= change.max() / 2]
        # A causal codec's frame sees only the past, so the click may show in the next frames instead.
        lateness = 3 * layer.hop if family.startswith(("encodec", "mimi")) else 0
        assert strong.min() - lateness - layer.hop - 0.012 <= CLICK <= strong.max() + layer.hop + 0.012, layer.name


def test_frames_are_drawn_by_the_seed_at_the_same_times_in_every_model(model, checkpoint):
    clips = speechprobe.read_corpus([voice(1.5), voice(2, 200)], sample_rate=16000)
    first, other_model, other_seed = (
        speechprobe.embed(clips, name, pooling="frame", frames=7, layers="layer1", seed=seed)
        for name, seed in ((model, 0), (checkpoint("whisper"), 0), (model, 1))
    )
    pd.testing.assert_frame_equal(first.spans, other_model.spans)
    assert (len(first.spans), first.spans["start"].equals(other_seed.spans["start"])) == (14, False)
    whole = speechprobe.load_encoder(model).frames(voice(1.5), ["layer1"])["layer1"].numpy()
    nearest = ((first.spans["start"][:7] - 0.0125) / 0.02).round().astype(int).clip(upper=len(whole) - 1)
    np.testing.assert_allclose(first["layer1"][:7], whole[nearest], atol=1e-5)


@pytest.mark.parametrize("family", ["mimi", "encodec", "dac", "xcodec-hubert", "speechtokenizer"])
def test_a_codecs_own_codes_are_its_publishers(family, checkpoint, tmp_path):
    import transformers

    folder, samples = checkpoint(family), torch.from_numpy(voice(0.96))[None, None]
    with torch.no_grad():
        if family == "speechtokenizer":
            from speechtokenizer import SpeechTokenizer

            codec = SpeechTokenizer.load_from_checkpoint(f"{folder}/config.json", f"{folder}/SpeechTokenizer.pt").eval()
            for layer in codec.quantizer.vq.layers:
                layer._codebook.embed.normal_(0, 0.1), layer._codebook.inited.fill_(1)
            torch.save(codec.state_dict(), tmp_path / "SpeechTokenizer.pt")
            (tmp_path / "config.json").write_text(Path(folder, "config.json").read_text())
            expected = codec.encode(samples)[:, 0]
        else:
            codec = transformers.AutoModel.from_pretrained(folder).eval()
            for name, buffer in codec.quantizer.named_buffers():
                buffer.normal_(0, 0.1) if "embed" in name else None  # codebooks start as zeros
            codec.save_pretrained(tmp_path)
            widest = {"bandwidth": codec.config.target_bandwidths[-1]} if family == "encodec" else {}
            expected = codec.encode(samples, **widest).audio_codes.flatten(0, -3)[0]
    encoder = load(find_model(tmp_path))
    (latent,) = (layer for layer in encoder.layers if layer.name == "latent")
    reader = Tokenising({"latent": np.eye(2, latent.width, dtype=np.float32)}, with_codes=True)
    found = reader.reading(encoder, samples[0, 0].numpy(), [latent], None).alone()["latent"]
    assert found[:, 1:].T.tolist() == expected.tolist()
    assert expected.max() > 0


def test_vectors_that_were_cached_with_other_frame_times_are_not_used(tmp_path):
    def short_windows():
        torch.manual_seed(0)
        module = torch.nn.Sequential(torch.nn.Unflatten(1, (1, -1)), torch.nn.Conv1d(1, 8, 400, stride=320))
        return speechprobe.TorchEncoder(module, {"filters": "1"}, min_samples=400, window_seconds=1)

    clips = speechprobe.read_corpus([voice(1)], sample_rate=16000)
    spans = pd.DataFrame({"id": [utterance.id for utterance in clips], "start": 0.8, "end": 0.895})
    earlier, encoder = short_windows(), short_windows()
    earlier.layers = [Layer("filters", 8, 0.0202, 0.0101)]  # as version 0.1 measured them, across two windows
    stale, found = (speechprobe.embed(clips, e, spans=spans, cache=tmp_path)["filters"] for e in (earlier, encoder))
    expected = encoder.frames(voice(1))["filters"][40:45].mean(0, keepdim=True)
    assert not np.allclose(stale, expected, atol=1e-5)
    np.testing.assert_allclose(found, expected, atol=1e-5)
