import json
import shutil
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import speechprobe
from speechprobe import InputError
from speechprobe.extract.layers import Layer, frame_ranges, matching
from tests import reference
from tests.builders import voice, write_audio, write_grid, write_text

CLIPS = speechprobe.read_corpus([voice(0.8), voice(0.6, 200)], sample_rate=16000)


@pytest.fixture
def copied(model, tmp_path):
    return shutil.copytree(model, tmp_path / "copy")


def rewrite(folder, change):
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    change(weights)
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})


def test_missing_encoder_weights_are_an_error(copied):
    rewrite(copied, lambda weights: weights.pop("wav2vec2.encoder.layers.1.attention.q_proj.weight"))
    with pytest.raises(InputError, match=r"lacks 1 of the encoder's weights: encoder.layers.1.attention.q_proj"):
        speechprobe.embed(CLIPS, copied)


def test_missing_mockingjay_weights_are_an_error(checkpoint, tmp_path):
    content = torch.load(checkpoint("mockingjay"), weights_only=False)
    del content["Transformer"]["encoder.layer.0.output.dense.bias"]
    torch.save(content, tmp_path / "broken.ckpt")
    with pytest.raises(InputError, match="lacks 1"):
        speechprobe.embed(CLIPS, tmp_path / "broken.ckpt")


def _of_images(folder):
    write_text(folder / "config.json", '{"model_type": "vit"}')
    write_text(folder / "preprocessor_config.json", '{"size": 224}')


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.safetensors").write_bytes(b"short"), "Could not load copy"),
        (lambda folder: (folder / "model.safetensors").unlink(), "has no weights"),
        (lambda folder: (folder / "config.json").unlink(), "no readable config.json"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "no preprocessor_config.json"),
        (_of_images, "'vit' model.*TorchEncoder"),
    ],
)
def test_a_broken_or_unsupported_model_is_named(copied, damage, message):
    damage(copied)
    with pytest.raises(InputError, match=message):
        speechprobe.embed(CLIPS, copied)


def test_a_model_that_cannot_be_downloaded_is_named_with_the_way_forward(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"'nobody/no-such-model'.*pass its folder"):
        speechprobe.embed(CLIPS, "nobody/no-such-model")


def test_objects_in_a_checkpoint_are_never_run(checkpoint, tmp_path):
    class Trace:
        def __reduce__(self):
            return shutil.copyfile, (__file__, str(tmp_path / "ran"))

    torch.save(torch.load(checkpoint("mockingjay"), weights_only=False) | {"Scheduler": Trace()}, tmp_path / "a.ckpt")
    assert list(speechprobe.embed(CLIPS, tmp_path / "a.ckpt")) == ["layer0", "layer1", "layer2"]
    assert list(speechprobe.embed(CLIPS, f"s3prl:mockingjay_local={tmp_path / 'a.ckpt'}"))
    assert not (tmp_path / "ran").exists()


def test_code_in_a_model_folder_is_never_run(copied, tmp_path):
    config = json.loads((copied / "config.json").read_text()) | {"auto_map": {"AutoModel": "own.Model"}}
    write_text(copied / "config.json", json.dumps(config))
    write_text(copied / "own.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert len(speechprobe.embed(CLIPS, copied)) == 11
    assert not (tmp_path / "ran").exists()


def test_non_finite_states_are_named_and_never_cached(copied, tmp_path):
    rewrite(copied, lambda weights: weights["wav2vec2.encoder.layers.1.final_layer_norm.bias"].fill_(np.nan))
    with pytest.raises(InputError, match="NaN or infinite values in layer2"):
        speechprobe.embed(CLIPS, copied, cache=tmp_path / "cache")
    assert not speechprobe.cache_list(tmp_path / "cache")["name"].str.startswith("vectors").any()


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Conv1d(1, 12, 400, 160)
        self.drop = nn.Dropout(0.5)
        self.recurrent = nn.GRU(12, 7, batch_first=True)

    def forward(self, waveform):
        return self.recurrent(self.drop(self.front(waveform[:, None])).transpose(1, 2))


def test_a_users_module_is_tapped_in_eval_mode_and_left_as_it_was():
    module = Own()
    found = speechprobe.embed(CLIPS, speechprobe.TorchEncoder(module, {"early": "front", "late": "recurrent"}))
    assert module.training
    assert found.layers == [Layer("early", 12, 0.01, 0.005), Layer("late", 7, 0.01, 0.005)]
    expected = module.eval()(torch.tensor(voice(0.8))[None])[0][0].mean(0).detach().numpy()
    assert reference.relative_error(found["late"][0], expected) < 1e-5


def test_a_users_changed_preprocessing_is_not_served_stale():
    module = Own()
    plain, doubled = (
        speechprobe.embed(CLIPS, speechprobe.TorchEncoder(module, ["front"], preprocess=lambda x, gain=gain: gain * x))
        for gain in (1, 2)
    )
    assert not np.allclose(plain["front"], doubled["front"])


@pytest.mark.parametrize(
    ("layers", "message"), [(["drop"], "Check channels_first"), (["frnt"], "Did you mean 'front'")]
)
def test_a_wrong_tap_is_refused(layers, message):
    with pytest.raises(InputError, match=message):
        speechprobe.TorchEncoder(Own(), layers)


def test_an_s3prl_upstream_gives_what_the_built_in_loader_does(checkpoint):
    theirs, ours = (
        speechprobe.embed(CLIPS, f"{prefix}{checkpoint('mockingjay')}") for prefix in ("s3prl:mockingjay_local=", "")
    )
    assert list(theirs) == list(ours)
    assert max(reference.relative_error(theirs[layer], ours[layer]) for layer in ours) < 1e-4
    assert speechprobe.embed(CLIPS, "s3prl:fbank")["layer0"].shape == (2, 240)


def test_a_plug_in_is_found_by_its_entry_point(tmp_path, monkeypatch):
    write_text(tmp_path / "own-1.dist-info/METADATA", "Name: own\nVersion: 1\n")
    write_text(tmp_path / "own-1.dist-info/entry_points.txt", "[speechprobe.encoders]\nmine = own_plugin:build\n")
    source = f"import speechprobe, {__name__} as t\nbuild = lambda: speechprobe.TorchEncoder(t.Own(), ['front'])"
    write_text(tmp_path / "own_plugin.py", source)
    monkeypatch.syspath_prepend(tmp_path)
    assert speechprobe.embed(CLIPS, "mine")["front"].shape == (2, 12)
    assert "mine" in speechprobe.list_models()["name"].tolist()
    del sys.modules["own_plugin"]


def test_layers_are_chosen_by_name_pattern_or_range():
    names = ["conv1", "conv2", "projection", "layer0", "layer1", "layer10"]
    assert matching(["layer1", "conv*"], names) == ["conv1", "conv2", "layer1"]
    assert matching(["projection..layer1"], names) == ["projection", "layer0", "layer1"]


@pytest.mark.parametrize(
    ("span", "window", "frames"),
    [
        ((0.10, 0.20), (0, np.inf), range(5, 10)),  # centres at 0.1125 ... 0.1925
        ((0.1125, 0.1525), (0, np.inf), range(5, 7)),  # the start is inside, the end is not
        ((0.115, 0.121), (0, np.inf), range(5, 6)),  # holds no centre, so takes the nearest
        ((0.995, 1.0), (0, np.inf), range(48, 49)),  # past the last centre
        ((0.90, 1.06), (1, np.inf), range(3)),  # its share of the second window
        ((0.2, 0.3), (1, np.inf), range(0)),
    ],
)
def test_which_frames_belong_to_a_span(span, window, frames):
    (found,) = frame_ranges(np.array([span]), Layer("layer1", 8, hop=0.02, first=0.0125), window, 49)
    assert range(*found) == frames


def test_phones_and_words_are_pooled_from_their_own_frames(model, tmp_path):
    samples = voice(1)
    write_audio(tmp_path / "a.wav", samples, subtype="FLOAT")
    write_grid(tmp_path / "a.TextGrid", 1, words=[(0.1, 0.5, "see")], phones=[(0.1, 0.2, "S"), (0.2, 0.5, "IY1")])
    states = reference.publisher(model)(samples)
    phones, words = (speechprobe.embed(tmp_path, model, pooling=pooling) for pooling in ("phone", "word+std"))
    assert phones.spans["label"].tolist() == ["S", "IY1"]
    assert np.allclose(phones["layer2"], [states["layer2"][5:10].mean(0), states["layer2"][10:25].mean(0)], atol=1e-4)
    assert np.allclose(phones["conv1"][0], states["conv1"][319:639].mean(0), atol=1e-4)  # centres at 5 + 5i samples
    assert np.allclose(words["layer1"][0, 64:], states["layer1"][5:25].std(0, correction=0), atol=1e-4)


def test_a_named_weights_file_is_not_swapped_for_the_one_beside_it(copied):
    with pytest.raises(InputError, match=r"would load model\.safetensors, not epoch9"):
        speechprobe.embed(CLIPS, shutil.copy(copied / "model.safetensors", copied / "epoch9.safetensors"))
