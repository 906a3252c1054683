"""Speech language models, Whisper's decoder, the generic family and adapters, against their publishers' own passes."""

import math
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers

import speechprobe
from speechprobe import InputError
from speechprobe.extract import checkpoint as checkpoints
from tests import reference
from tests.builders import BLOCKS, WAVEFORM, stirred, voice
from tests.extract.test_encoders import assert_close

CLIP = voice(1.37)
TEXT = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "vocab_size": 40,
}
SPECIAL = ["<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>", "<|audio|>"]


def vectors_of(folder, **options):
    found = speechprobe.embed([CLIP], folder, sample_rate=16000, **options)
    return {layer: rows[0] for layer, rows in found.items()}


def means(states, prefix="", positions=slice(None)):
    return {
        f"{prefix}layer{number}": state[0, positions].float().mean(0).numpy() for number, state in enumerate(states)
    }


def tokenizer():
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["?", "user", "say", "2025", *SPECIAL])}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    template = "{{ strftime_now('%Y') }} user {{ messages[0]['content'] }}"
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=words, extra_special_tokens=SPECIAL, pad_token="?", chat_template=template
    )


def qwen(folder):
    audio = {
        "d_model": 32,
        "encoder_layers": 2,
        "encoder_attention_heads": 2,
        "encoder_ffn_dim": 48,
        "num_mel_bins": 80,
    }
    model = hf.Qwen2AudioForConditionalGeneration(
        hf.Qwen2AudioConfig(audio_config=audio, text_config=dict(TEXT), audio_token_index=4)
    )
    (processor := hf.Qwen2AudioProcessor(hf.WhisperFeatureExtractor(), tokenizer())).save_pretrained(folder)
    text = processor.apply_chat_template(
        [{"role": "user", "content": [{"type": "audio", "audio": ""}]}], tokenize=False
    )
    return model, processor(text=[f"{text} say"], audio=[CLIP], sampling_rate=16000, return_tensors="pt"), 69, None


def voxtral(folder):
    audio = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "num_mel_bins": 80,
    }
    model = hf.VoxtralForConditionalGeneration(
        hf.VoxtralConfig(audio_config=audio, text_config=TEXT | {"head_dim": 16}, audio_token_id=24)
    )
    (preprocessor := hf.WhisperFeatureExtractor()).save_pretrained(folder)
    inputs = dict(preprocessor(CLIP, sampling_rate=16000, return_tensors="pt"))
    return model, inputs | {"input_ids": torch.tensor([[1, 3, 25, *[24] * 375, 4]])}, 69, 18


def granite(folder):
    audio = {"num_layers": 2, "hidden_dim": 32, "num_heads": 2, "dim_head": 16, "output_dim": 8}
    projector = {
        "hidden_size": 32,
        "encoder_hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 48,
    }
    config = hf.GraniteSpeechConfig(
        text_config=dict(TEXT),
        encoder_config=audio,
        projector_config=projector,
        audio_token_index=7,
        has_lora_adapter=False,
    )
    (processor := hf.GraniteSpeechProcessor(hf.GraniteSpeechFeatureExtractor(), tokenizer())).save_pretrained(folder)
    processor.tokenizer.save_pretrained(folder)
    return (
        hf.GraniteSpeechForConditionalGeneration(config),
        processor(text=["2025 user <|audio|> say"], audio=torch.from_numpy(CLIP)[None], return_tensors="pt"),
        69,
        None,
    )


@pytest.mark.parametrize("build", [qwen, voxtral, granite])
def test_a_speech_language_model_is_pooled_over_its_real_audio_positions(build, tmp_path):
    torch.manual_seed(0)
    model, inputs, frames, tokens = build(tmp_path)
    stirred(model).save_pretrained(tmp_path)
    tower, projector = (
        (model.model.encoder, model.model.projector)
        if build is granite
        else (model.model.audio_tower, model.model.multi_modal_projector)
    )
    seen = []
    tower.layers[0].register_forward_pre_hook(lambda module, given: seen.append(given[0].clone()))
    for module in (*tower.layers, projector):
        module.register_forward_hook(lambda module, given, output: seen.append(output.clone()))
    with torch.no_grad():
        hidden = model(**inputs, output_hidden_states=True, tie_last_hidden_states=False).hidden_states
    positions = (inputs["input_ids"][0] == model.config.audio_token_id).nonzero()[:tokens, 0]
    expected = means(seen[:-1], positions=slice(frames)) | means(hidden, "language_", positions)
    expected["projector"] = seen[-1].flatten(0, -2)[: len(positions)].mean(0).numpy()
    found = vectors_of(tmp_path)
    assert_close(found, {layer: expected[layer] for layer in found}, 1e-4)
    assert found.keys() == expected.keys()


def test_a_large_model_keeps_its_own_precision_and_says_so(tmp_path, monkeypatch):
    stirred(voxtral(tmp_path)[0]).bfloat16().save_pretrained(tmp_path)
    assert speechprobe.load_encoder(tmp_path).model.dtype == torch.float32
    monkeypatch.setattr(checkpoints, "_LARGE", 1000)
    assert speechprobe.load_encoder(tmp_path).model.dtype == torch.bfloat16
    assert (
        speechprobe.embed([CLIP], tmp_path, sample_rate=16000).run["notes"][0].endswith("its own precision, bfloat16.")
    )


def test_whispers_decoder_is_read_at_the_tokens_of_its_own_transcript(data):
    clip = speechprobe.read_corpus(data / "LJSpeech-1.1").utterances[1].audio.load(16000)
    found = speechprobe.embed([clip], "whisper-tiny", sample_rate=16000, layers="decoder*")
    model, processor = (
        kind.from_pretrained("openai/whisper-tiny")
        for kind in (hf.WhisperForConditionalGeneration, hf.WhisperProcessor)
    )
    features = processor(clip, sampling_rate=16000, return_tensors="pt").input_features
    prompt = processor.tokenizer.convert_tokens_to_ids(
        ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    )
    tokens = torch.cat([torch.tensor([prompt]), model.generate(features, language="en", task="transcribe")], 1)
    with torch.no_grad():
        hidden = model(
            features, decoder_input_ids=tokens, output_hidden_states=True, tie_last_hidden_states=False
        ).decoder_hidden_states
    assert_close({layer: rows[0] for layer, rows in found.items()}, means(hidden, "decoder_", slice(3, None)), 1e-4)


GENERIC = {
    "parakeet": lambda: (
        hf.ParakeetForCTC(
            hf.ParakeetCTCConfig(encoder_config=BLOCKS | {"subsampling_conv_channels": 8}, vocab_size=9, pad_token_id=8)
        ),
        hf.ParakeetFeatureExtractor(),
        0.08,
        0,
    ),
    "moonshine": lambda: (
        hf.MoonshineForConditionalGeneration(
            hf.MoonshineConfig(
                hidden_size=64,
                intermediate_size=96,
                encoder_num_hidden_layers=2,
                decoder_num_hidden_layers=1,
                vocab_size=9,
            )
        ),
        hf.Wav2Vec2FeatureExtractor(do_normalize=False),
        0.024,
        0.028,
    ),
    "conformer": lambda: (
        hf.Wav2Vec2ConformerModel(hf.Wav2Vec2ConformerConfig(**WAVEFORM)),
        hf.Wav2Vec2FeatureExtractor(),
        0.02,
        0.0125,
    ),
    "ast": lambda: (
        hf.ASTForAudioClassification(hf.ASTConfig(**BLOCKS, max_length=400)),
        hf.ASTFeatureExtractor(max_length=400),
        0.1,
        0.0875,
    ),
}


@pytest.mark.parametrize("name", GENERIC)
def test_the_generic_family_finds_the_blocks_and_their_times(name, tmp_path):
    torch.manual_seed(0)
    model, preprocessor, hop, first = GENERIC[name]()
    for part in (stirred(model), preprocessor):
        part.save_pretrained(tmp_path)
    layer = speechprobe.load_encoder(tmp_path).layers[-1]
    assert (layer.name, layer.hop, layer.first) == (
        "layer2",
        pytest.approx(hop),
        pytest.approx(first, abs=0.0051 if name == "parakeet" else 1e-4),
    )
    encoder = {"parakeet": lambda: model.encoder, "moonshine": model.get_encoder}.get(name, lambda: model)()
    with torch.no_grad():
        inputs = preprocessor(CLIP, sampling_rate=16000, return_tensors="pt")
        hidden = encoder(**inputs, output_hidden_states=True, tie_last_hidden_states=False).hidden_states
    positions = slice(math.ceil(137 / 8)) if name == "parakeet" else slice(None)
    if name == "ast":  # 12 bands by 39 times, of which 13 have their centres within the clip
        positions = 2 + torch.arange(12 * 39).view(12, 39)[:, :13].flatten()
    assert_close(vectors_of(tmp_path), means(hidden, positions=positions), 1e-4)


def test_the_generic_family_refuses_a_time_axis_that_it_cannot_verify(tmp_path, monkeypatch):
    model, preprocessor, *_ = GENERIC["moonshine"]()
    for part in (stirred(model), preprocessor):
        part.save_pretrained(tmp_path)
    forward = type(model.model.encoder).forward
    monkeypatch.setattr(
        type(model.model.encoder), "forward", lambda self, input_values: forward(self, input_values.flip(1))
    )
    with pytest.raises(InputError, match=r"cannot be sure.*does not show in the frames of that time"):
        speechprobe.load_encoder(tmp_path)


def adapted(base, folder, kind, seed=0, **settings):
    torch.manual_seed(seed)
    config = peft.LoraConfig(
        r=2, lora_alpha=6, target_modules=["q_proj", "v_proj"], init_lora_weights=False, **settings
    )
    wrapped = peft.get_peft_model(kind.from_pretrained(base), config)
    wrapped.save_pretrained(folder, save_embedding_layers=False)
    return wrapped


@pytest.mark.parametrize(
    ("family", "kind", "beside"),
    [
        ("wav2vec2", hf.Wav2Vec2ForCTC, False),
        ("wav2vec2", hf.Wav2Vec2Model, True),
        ("whisper", hf.WhisperForConditionalGeneration, False),
    ],
)
def test_an_adapter_is_merged_and_keyed_by_both_sets_of_weights(family, kind, beside, checkpoint, tmp_path):
    base, folder = checkpoint(family), tmp_path / "adapter"
    if beside:
        shutil.copytree(base, folder)
    for seed in range(2):  # the second is trained anew into the same folder
        merged = shutil.copytree(base, tmp_path / f"merged{seed}")
        adapted(base, folder, kind, seed, use_rslora=True).merge_and_unload().save_pretrained(merged)
        assert_close(vectors_of(folder), reference.means(reference.publisher(merged)(CLIP)), 1e-4)
    assert np.abs(vectors_of(folder)["layer2"] - vectors_of(base)["layer2"]).max() > 1e-3


def test_an_adapter_of_another_model_is_refused(checkpoint, model, tmp_path):
    adapted(checkpoint("whisper"), tmp_path, hf.WhisperModel)
    shutil.copytree(model, tmp_path, dirs_exist_ok=True)
    with pytest.raises(InputError, match=r"does not fit|Could not load"):
        vectors_of(tmp_path)


def test_a_series_of_checkpoints_gives_a_picture_of_steps_by_layers(manifest, model, tmp_path):
    for step in (1000, 50, 200):
        torch.manual_seed(step)
        stirred(hf.Wav2Vec2Model(hf.Wav2Vec2Config(**WAVEFORM))).save_pretrained(tmp_path / f"checkpoint-{step}")
    hf.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    results = speechprobe.run(manifest, tmp_path, targets="height", layers="conv3,layer1", probe="ridge")
    (shown,) = results.pictures()["series_height"].maps
    assert (shown.rows, shown.columns) == (["50", "200", "1000"], ["conv3", "layer1"])
    assert shown.values[1] == results.table.query("model == 'checkpoint-200'")["r2"].tolist()
    assert results.predictions.groupby("id")["fold"].nunique().max() == 1
