"""Small audio, corpora and checkpoints for the tests."""

import argparse
import json
import string

import numpy as np
import pandas as pd
import soundfile
import torch
import transformers as hf
from praatio import textgrid


def voice(seconds=1.0, pitch=140.0, rate=16000, seed=0):
    """A buzz that swells and fades like syllables, with a little noise."""
    random = np.random.default_rng(seed)
    time = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * np.cumsum(pitch * (1 + 0.03 * np.sin(2 * np.pi * 2 * time + seed))) / rate
    buzz = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 12))
    swell = np.clip(np.sin(2 * np.pi * 2.5 * time) + 0.6, 0, 1)
    return (0.2 * buzz * swell + random.normal(0, 0.002, len(time))).astype(np.float32)


def write_audio(path, samples=None, rate=16000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, voice(0.4, rate=rate) if samples is None else samples, rate, **options)
    return path


def write_text(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def write_grid(path, seconds, form="long_textgrid", **tiers):
    grid = textgrid.Textgrid(0, seconds)
    for name, entries in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, entries, 0, seconds))
    path.parent.mkdir(parents=True, exist_ok=True)
    grid.save(str(path), form, True)
    return path


def voiced_corpus(folder, speakers=8, each=6):
    """A manifest of buzzes. ``height`` is the pitch, and ``register`` says whether it is high."""
    random = np.random.default_rng(1)
    rows = []
    for number in range(speakers * each):
        pitch = random.uniform(100, 260)
        write_audio(folder / f"u{number}.wav", voice(random.uniform(0.5, 0.9), pitch, seed=number))
        speaker, register = f"{number % speakers:04d}", "high" if pitch > 180 else "low"
        rows.append({"path": f"u{number}.wav", "speaker": speaker, "height": round(pitch, 2), "register": register})
    pd.DataFrame(rows).to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"


BLOCKS = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 96}
WAVEFORM = BLOCKS | {
    "conv_dim": [24, 24, 24, 128, 128, 128, 128],
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 4,
}
DAC = {
    "encoder_hidden_size": 4,
    "decoder_hidden_size": 32,
    "n_codebooks": 2,
    "codebook_size": 16,
    "sampling_rate": 16000,
}
SEANET = {"num_filters": 4, "codebook_size": 16}


def stirred(model):
    """Fresh norms and biases are ones and zeros, which would hide a kernel that ignored them."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim == 1 or "layer_scale" in name:
                parameter.add_(0.1 * torch.randn_like(parameter))
            elif parameter.ndim == 2:
                parameter.normal_(0, parameter.shape[1] ** -0.5)
    return model.eval()


def _saved(folder, model, *others):
    for part in (stirred(model), *others):
        part.save_pretrained(folder)
    return folder


def _waveform(model_class, normalize=True, **settings):
    def build(folder):
        model = model_class(model_class.config_class(**WAVEFORM | settings))
        return _saved(folder, model, hf.Wav2Vec2FeatureExtractor(do_normalize=normalize))

    return build


def _text(model_class, **settings):
    def build(folder):
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
        pieces += [f"##{letter}" for letter in string.ascii_lowercase]
        tokenizer = hf.BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)})
        sizes = {"vocab_size": len(pieces), "max_position_embeddings": 64, "pad_token_id": 0}
        return _saved(folder, model_class(model_class.config_class(**BLOCKS | sizes | settings)), tokenizer)

    return build


def _whisper(folder):
    sizes = {"d_model": 64, "encoder_layers": 2, "decoder_layers": 1, "encoder_ffn_dim": 96, "decoder_ffn_dim": 8}
    config = hf.WhisperConfig(encoder_attention_heads=2, decoder_attention_heads=2, **sizes)
    return _saved(folder, hf.WhisperForConditionalGeneration(config), hf.WhisperFeatureExtractor())


def _w2v_bert(folder):
    return _saved(folder, hf.Wav2Vec2BertModel(hf.Wav2Vec2BertConfig(**BLOCKS)), hf.SeamlessM4TFeatureExtractor())


def _encodec(**settings):
    return lambda folder: _saved(folder, hf.EncodecModel(hf.EncodecConfig(hidden_size=16, **SEANET, **settings)))


def _dac(folder):
    return _saved(folder, hf.DacModel(hf.DacConfig(downsampling_ratios=[2, 4, 5, 8], **DAC)))


def _mimi(folder):
    quantiser = {"codebook_dim": 8, "vector_quantization_hidden_dimension": 8, "num_quantizers": 2}
    config = hf.MimiConfig(num_key_value_heads=2, upsample_groups=64, **BLOCKS, **SEANET, **quantiser)
    return _saved(folder, hf.MimiModel(config))


def _xcodec(semantic_class):
    def build(folder):
        acoustic = hf.DacConfig(downsampling_ratios=[8, 5, 4, 2], upsampling_ratios=[8, 5, 4, 2], hidden_size=16, **DAC)
        config = hf.XcodecConfig(
            acoustic_model_config=acoustic, semantic_model_config=semantic_class(**WAVEFORM), codebook_size=16
        )
        return _saved(folder, hf.XcodecModel(config))

    return build


def _speech_tokenizer(folder, **sizes):
    from speechtokenizer import SpeechTokenizer

    config = {"n_filters": 4, "dimension": 32, "semantic_dimension": 16, "strides": [8, 5, 4, 2], "lstm_layers": 2}
    config |= {"bidirectional": True, "dilation_base": 2, "residual_kernel_size": 3, "n_residual_layers": 1}
    config |= {"activation": "ELU", "sample_rate": 16000, "n_q": 2, "codebook_size": 16} | sizes
    write_text(folder / "config.json", json.dumps(config))
    torch.save(stirred(SpeechTokenizer(config)).state_dict(), folder / "SpeechTokenizer.pt")
    return folder


def _s3prl(share_layer=False, delta=0, sequence_length=500, old_form=False):
    def build(folder):
        from s3prl.upstream.mockingjay.model import TransformerConfig, TransformerModel

        transformer = BLOCKS | {"hidden_act": "gelu", "hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}
        transformer |= {"initializer_range": 0.02, "layer_norm_eps": "1e-12"}
        transformer |= {"share_layer": share_layer, "pre_layer_norm": False}
        features = {"feat_type": "mel", "channel": 0, "log": True, "delta": delta, "cmvn": True}
        audio = {"target_level": -25, "win_ms": 25, "hop_ms": 10, "n_freq": 201, "n_mels": 80, "input": features}
        settings = {"transformer": transformer, "task": {"sequence_length": sequence_length}, "audio": audio}
        state = stirred(TransformerModel(TransformerConfig(transformer), 80 * (1 + delta))).state_dict()
        if old_form:
            state = {
                k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v for k, v in state.items()
            }
        content = {"Config": settings if old_form else {}, "Upstream_Config": settings, "Transformer": state}
        folder.mkdir(parents=True, exist_ok=True)
        torch.save(
            content | {"Args": argparse.Namespace(seed=1)},
            folder / "states.ckpt",
            _use_new_zipfile_serialization=not old_form,
        )
        return folder / "states.ckpt"

    return build


CHECKPOINTS = {
    "wav2vec2": _waveform(hf.Wav2Vec2ForCTC),
    "xls-r": _waveform(hf.Wav2Vec2ForPreTraining, feat_extract_norm="layer", do_stable_layer_norm=True, conv_bias=True),
    "mms": _waveform(hf.Wav2Vec2ForCTC, feat_extract_norm="layer", do_stable_layer_norm=True, adapter_attn_dim=8),
    "hubert": _waveform(hf.HubertModel),
    "wavlm": _waveform(hf.WavLMModel, normalize=False),
    "wavlm-large": _waveform(hf.WavLMModel, feat_extract_norm="layer", do_stable_layer_norm=True),
    "data2vec": _waveform(hf.Data2VecAudioModel, num_conv_pos_embeddings=5),
    "w2v-bert": _w2v_bert,
    "whisper": _whisper,
    "mockingjay": _s3prl(),
    "tera": _s3prl(delta=1, sequence_length=120, old_form=True),
    "audio-albert": _s3prl(share_layer=True),
    "encodec": _encodec(),
    "encodec-stereo": _encodec(audio_channels=2, normalize=True, norm_type="time_group_norm", use_causal_conv=False),
    "dac": _dac,
    "mimi": _mimi,
    "xcodec-hubert": _xcodec(hf.HubertConfig),
    "xcodec-wavlm": _xcodec(hf.WavLMConfig),
    "speechtokenizer": _speech_tokenizer,
    "bert": _text(hf.BertForMaskedLM),
    "roberta": _text(hf.RobertaModel),
    "xlm-roberta": _text(hf.XLMRobertaModel),
    "distilbert": _text(hf.DistilBertModel),
    "albert": _text(hf.AlbertModel),
    "electra": _text(hf.ElectraModel),
    "modernbert": _text(
        hf.ModernBertModel, bos_token_id=2, eos_token_id=3, cls_token_id=2, sep_token_id=3, local_attention=8
    ),
}


SOUNDS = {"AA1": 700, "IY0": 2400, "UW1": 350, "M": 250, "S": 6000, "SH": 3200}  # each phone's strongest frequency


def phone_corpus(folder, speakers=4, each=4, phones=12):
    """Folders of speakers, whose phones of 0.1 s are resonances on a buzz, with TextGrids that have two more tiers."""
    from scipy.signal import iirpeak, lfilter

    random, seconds = np.random.default_rng(0), phones / 10 + 0.2
    for number in range(speakers * each):
        labels = random.choice(list(SOUNDS), phones)
        pitch = random.uniform(90, 140) * (1 + 0.2 * (number % speakers))
        phase = np.cumsum(np.full(round(seconds * 16000), pitch) * np.linspace(0.8, 1.25, round(seconds * 16000)))
        buzz, samples = phase / 16000 % 1 - 0.5, random.normal(0, 1e-3, len(phase))
        for place, label in enumerate(labels, 1):
            part = slice(place * 1600, (place + 1) * 1600)
            source = random.normal(size=1600) if label.startswith("S") else buzz[part]
            sound = lfilter(*iirpeak(SOUNDS[label], 4, 16000), source)
            samples[part] += 0.1 * sound / sound.std()
        path = write_audio(folder / f"s{number % speakers}/u{number}.wav", samples.astype(np.float32))
        spans = [(place / 10, (place + 1) / 10, str(label)) for place, label in enumerate(labels, 1)]
        noise = [(start, end, "hiss" if label.startswith("S") else "buzz") for start, end, label in spans[::2]]
        grid = textgrid.Textgrid(0, seconds)
        words = [(start, end, label.lower()[:2]) for start, end, label in spans]
        for name, entries in {"words": words, "phones": spans, "Source": noise}.items():
            grid.addTier(textgrid.IntervalTier(name, entries, 0, seconds))
        grid.addTier(textgrid.PointTier("peaks", [(start + 0.05, label) for start, _, label in noise], 0, seconds))
        grid.save(str(path.with_suffix(".TextGrid")), "long_textgrid", True)
    return folder


def ctc_model(folder, model_class=hf.Wav2Vec2ForCTC, **settings):
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", *string.ascii_uppercase, "'"]
    _waveform(model_class, **settings)(folder)
    write_text(folder / "vocab.json", json.dumps({letter: number for number, letter in enumerate(letters)}))
    hf.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    return folder
