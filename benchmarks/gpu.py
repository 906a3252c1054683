"""Extraction and probes on a GPU. Weights are random at the base models' sizes and audio is made, so nothing downloads.

The baseline is transformers, one clip at a time, fed by eight loader workers. Both sides start loaded and warm.
"""

import string
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import torch
import transformers as hf

import speechprobe
from benchmarks.extraction import ours, worst_error
from benchmarks.harness import compare, measure
from benchmarks.probes import simulated
from speechprobe.compute import full_float32
from speechprobe.resident import release

CLIPS, WORKERS = 2400, 8


def everything(data, device="cuda"):
    if device == "cuda" and not torch.cuda.is_available():
        print("There is no GPU here.")
        return
    print(torch.cuda.get_device_name() if device == "cuda" else device, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        corpus = _made_corpus(Path(folder))
        for name, (config, preprocessor, share) in _models().items():
            hf.AutoModel.from_config(config).save_pretrained(path := Path(folder, name))
            preprocessor.save_pretrained(path)
            _extraction(corpus.sample(max(2, round(share * CLIPS))), path, preprocessor, device)
    layers, values, groups, _ = simulated(CLIPS + 300, 48, 4, 30)
    probe = partial(speechprobe.probe, layers, pd.DataFrame(values), groups=groups, controls=False)
    on_cores, on_device = measure(partial(probe, device="cpu")), measure(partial(probe, device=device))
    scores = "mean R² {:.3f} -> {:.3f}".format(*(found.value.table["r2"].mean() for found in (on_cores, on_device)))
    compare("MLP probes, against ours on all the cores", on_cores, on_device, scores)


def _models():
    """Each one's configuration, its preprocessor, and the share of the clips that it gets."""
    waveform, codec = hf.Wav2Vec2FeatureExtractor(), hf.EncodecFeatureExtractor(sampling_rate=24000)
    small = {"d_model": 768, "encoder_layers": 12, "encoder_attention_heads": 12, "encoder_ffn_dim": 3072}
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    return {
        "wav2vec2": (hf.Wav2Vec2Config(), waveform, 1),
        "hubert": (hf.HubertConfig(), waveform, 1),
        "wavlm": (hf.WavLMConfig(), waveform, 1),
        "whisper-small": (hf.WhisperConfig(decoder_layers=1, **small), hf.WhisperFeatureExtractor(), 1 / 4),
        "bert": (hf.BertConfig(), hf.BertTokenizer(vocab={piece: n for n, piece in enumerate(pieces)}), 1),
        "encodec": (hf.EncodecConfig(), codec, 1 / 4),
        "mimi": (hf.MimiConfig(), codec, 1 / 4),
    }


def _made_corpus(folder):
    """FLAC clips of 2 to 14 s, with three one-letter words a second."""
    random, rows = np.random.default_rng(0), []
    for number, seconds in enumerate(random.uniform(2, 14, CLIPS)):
        time = np.arange(round(seconds * 16000)) / 16000
        tone = np.sin(2 * np.pi * random.uniform(90, 300) * time) * np.sin(2 * np.pi * random.uniform(2, 5) * time)
        soundfile.write(path := folder / f"{number}.flac", 0.2 * tone + random.normal(0, 0.02, len(time)), 16000)
        rows.append(
            {"path": str(path), "text": " ".join(random.choice(list(string.ascii_lowercase), round(3 * seconds)))}
        )
    return speechprobe.read_corpus(pd.DataFrame(rows))


def _prepared(preprocessor, utterance):
    """The model's input, and how many of its frames are real if not all."""
    if isinstance(preprocessor, hf.BertTokenizer):
        return preprocessor(utterance.text, return_tensors="pt").input_ids, None
    samples = utterance.audio.load(preprocessor.sampling_rate)
    inputs = preprocessor(samples, sampling_rate=preprocessor.sampling_rate, return_tensors="pt")
    if "input_features" in inputs:
        return inputs.input_features, -(-len(samples) // 320)
    return inputs.input_values, None


def _extraction(corpus, path, preprocessor, device):
    model = hf.AutoModel.from_pretrained(path).to(device).eval()

    @torch.inference_mode()
    def means(inputs, frames):
        if path.name in ("encodec", "mimi"):
            output = model.encoder(inputs.to(device))
            return {"latent": getattr(output, "latents", output)[0].mean(1).cpu().numpy()}
        encoder = model.encoder if path.name.startswith("whisper") else model
        hidden = encoder(inputs.to(device), output_hidden_states=True, tie_last_hidden_states=False).hidden_states
        pooled = torch.stack([states[0, :frames].mean(0) for states in hidden]).cpu().numpy()
        return {f"layer{number}": vector for number, vector in enumerate(pooled)}

    def loop(utterances):
        prepare = partial(_prepared, preprocessor)
        loader = torch.utils.data.DataLoader(list(utterances), batch_size=None, collate_fn=prepare, num_workers=WORKERS)
        return [means(*prepared) for prepared in loader]

    # The baseline keeps PyTorch's default, cuDNN's TF32. Errors are set against a few clips without it.
    torch.backends.cudnn.allow_tf32 = True
    means(*_prepared(preprocessor, corpus.utterances[0]))
    baseline = measure(partial(loop, corpus))
    full_float32()
    expected = loop(corpus.utterances[:20])
    for precision in ("exact", "fast"):
        found = ours(corpus, str(path), precision)
        compare(f"{path.name}, {len(corpus)} clips, {precision}", baseline, found, worst_error(found.value, expected))
        release()
