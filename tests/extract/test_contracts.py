"""Models and inputs that would otherwise give another model's states, or none."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import speechprobe
from speechprobe import InputError
from speechprobe.extract.checkpoint import find_model, same_model
from tests.builders import voice, write_audio


def test_frames_takes_samples_as_predict_does(model):
    encoder, samples = speechprobe.load_encoder(model), (voice(1) * 32768).astype(np.int16)
    right = encoder.frames((samples / 32768).astype(np.float32))["layer1"]
    for form in (samples, samples[None], np.stack([samples] * 2, 1), torch.tensor(samples / 32768)):
        assert torch.equal(encoder.frames(form)["layer1"], right)


def test_an_adapter_is_not_ignored(model, tmp_path):
    (shutil.copytree(model, tmp_path / "m") / "adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match="not a LoRA adapter"):
        find_model(tmp_path / "m")


def test_a_predictors_model_may_be_saved_again_but_not_hear_otherwise(model, tmp_path):
    found = find_model(shutil.copytree(model, tmp_path / "m"))
    recorded = {
        "name": "m",
        "source": found.spec,
        "revision": None,
        "weights": found.weights,
        "settings": found.settings(),
    }
    file = tmp_path / "m/preprocessor_config.json"
    settings = json.loads(file.read_text())
    file.write_text(json.dumps(settings | {"transformers_version": "9"}))
    assert same_model(recorded, None).weights == found.weights
    file.write_text(json.dumps(settings | {"do_normalize": not settings["do_normalize"]}))
    with pytest.raises(InputError, match=r"preprocessor_config\.json of m changed"):
        same_model(recorded, None)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_module_with_the_older_weight_norm_and_time_first():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.filters, self.lstm = nn.utils.weight_norm(nn.Conv1d(1, 4, 400, 320)), nn.LSTM(4, 3)

        def forward(self, samples):
            return self.lstm(self.filters(samples[:, None]).permute(2, 0, 1))[0]

    module, samples = Recurrent(), voice(1).astype(np.float32)
    states = speechprobe.TorchEncoder(module, ["lstm"], min_samples=400).frames(samples)["lstm"]
    assert torch.allclose(states, module(torch.from_numpy(samples)[None])[:, 0], atol=1e-6)


def test_a_recogniser_without_its_tokenizer_is_refused(checkpoint, tmp_path):
    write_audio(tmp_path / "system/a.wav").with_suffix(".txt").write_text("we left")
    with pytest.raises(InputError, match="no tokenizer"):
        speechprobe.evaluate(tmp_path, "wer", asr=checkpoint("whisper"))
