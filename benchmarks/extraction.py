"""Extraction through `embed`, with decoding and caching, against a loop over the publisher's model.

Both sides start with the model loaded and warm, on all cores.
"""

import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import transformers as hf

import speechprobe
from benchmarks.harness import command, compare, measure, python, with_empty_cache
from speechprobe.compute import has_bfloat16
from speechprobe.extract.checkpoint import find_model
from tests import builders, pretend_gpu, reference

WAV2VEC2 = "facebook/wav2vec2-base-960h"
PUBLISHED = (WAV2VEC2, "openai/whisper-tiny", "kyutai/mimi")
hf.logging.set_verbosity_error()
hf.logging.disable_progress_bar()


def ours(corpus, model, precision="exact"):
    checkpoint = find_model(model)
    with tempfile.TemporaryDirectory() as cache, patch("speechprobe.extract.step.release"):
        speechprobe.embed(corpus.sample(2), checkpoint, precision=precision, cache=cache)
        speechprobe.cache_remove("vectors,audio" if not checkpoint.reads_text else "vectors", cache)
        return measure(lambda: dict(speechprobe.embed(corpus, checkpoint, precision=precision, cache=cache)))


def loop(corpus, states, rate=16000):
    def one(utterance):
        return reference.means(states(utterance.audio.load(rate) if rate else utterance.text))

    one(corpus.utterances[0])
    return measure(lambda: [one(utterance) for utterance in corpus])


def worst_error(found, expected):
    errors = (
        reference.relative_error(found[layer][row], own[layer]) for row, own in enumerate(expected) for layer in own
    )
    return f"worst error {max(errors):.1e}"


def transformers_loop(data):
    speech = speechprobe.read_corpus(data / "LibriSpeech")
    seconds = speechprobe.read_corpus([u.audio.load(16000)[16000:32000] for u in speech.sample(64)], sample_rate=16000)
    both = ["exact", "fast"] if has_bfloat16() else ["exact"]
    for name, model, corpus, precisions in (
        ("wav2vec2, 20 utterances", WAV2VEC2, speech.sample(20), both),
        ("wav2vec2, 64 clips of 1 s", WAV2VEC2, seconds, ["exact"]),
        ("whisper-base, 16 utterances", "openai/whisper-base", speech.sample(16), both),
        ("BERT, 160 transcripts", "google-bert/bert-base-uncased", speech.sample(160), ["exact"]),
    ):
        baseline = loop(corpus, reference.publisher(model), None if "bert" in model else 16000)
        for precision in precisions:
            found = ours(corpus, model, precision)
            compare(f"{name}, {precision}", baseline, found, worst_error(found.value, baseline.value))


def rivals(data):
    """They give the transformer's 13 states only; speechprobe also pools the 8 layers before."""
    import onnxruntime
    from s3prl.upstream.wav2vec2.wav2vec2_model import Wav2Vec2Config, Wav2Vec2Model

    corpus = speechprobe.read_corpus(data / "LibriSpeech", limit=16)
    found = ours(corpus, WAV2VEC2)
    theirs = Wav2Vec2Model(Wav2Vec2Config()).eval()  # s3prl's own code at the same size; random weights time the same

    @torch.inference_mode()
    def s3prl(samples):
        layers = theirs.extract_features(torch.tensor(samples)[None], None)["layer_results"]
        return reference.numbered(layer[0].transpose(0, 1) for layer in layers)

    compare("wav2vec2 against s3prl", loop(corpus, s3prl), found)

    class States(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = hf.AutoModel.from_pretrained(WAV2VEC2)

        def forward(self, audio):
            return self.model(audio, output_hidden_states=True).hidden_states

    with tempfile.TemporaryDirectory() as folder:
        path, example = f"{folder}/model.onnx", (torch.randn(1, 32000),)
        torch.onnx.export(
            States().eval(), example, path, input_names=["audio"], dynamic_axes={"audio": [1]}, dynamo=False
        )
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    baseline = loop(
        corpus, lambda samples: reference.numbered(map(torch.tensor, session.run(None, {"audio": samples[None]})))
    )
    compare("wav2vec2 against ONNX Runtime", baseline, found)


def codecs(data):
    """At the published sizes, with random weights."""
    corpus = speechprobe.read_corpus(data / "speechocean762", limit=8)
    dac = hf.DacConfig(downsampling_ratios=[2, 4, 5, 8])
    for config, rate in ((hf.EncodecConfig(), 24000), (dac, 16000), (hf.MimiConfig(), 24000)):
        model = hf.AutoModel.from_config(config).eval()

        @torch.inference_mode()
        def latent(samples, encoder=model.encoder):
            output = encoder(torch.tensor(samples)[None, None])
            return {"latent": getattr(output, "latents", output)[0].T}

        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            baseline, found = loop(corpus, latent, rate), ours(corpus, folder)
        compare(f"{config.model_type}, 8 utterances", baseline, found, worst_error(found.value, baseline.value))


def families(data):
    """At the base models' widths, with random weights and six blocks."""
    corpus = speechprobe.read_corpus(data / "speechocean762", limit=12)
    blocks = {"hidden_size": 768, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 3072}
    waveform = blocks | {"conv_dim": [512] * 7, "num_conv_pos_embeddings": 128, "num_conv_pos_embedding_groups": 16}
    with (
        patch.dict(builders.BLOCKS, blocks),
        patch.dict(builders.WAVEFORM, waveform),
        patch.dict(builders.DAC, encoder_hidden_size=64),
    ):
        for family in ("wavlm", "data2vec", "w2v-bert", "mockingjay", "xcodec-hubert", "speechtokenizer"):
            sizes = {"n_filters": 64, "dimension": 1024} if family == "speechtokenizer" else {}
            with tempfile.TemporaryDirectory() as folder:
                path = str(builders.CHECKPOINTS[family](Path(folder), **sizes))
                baseline, found = loop(corpus, reference.publisher(path)), ours(corpus, path)
            compare(f"{family}, 12 utterances", baseline, found, worst_error(found.value, baseline.value))


def whole_process(data):
    """Half an hour of speech, with start-up, imports and loading on both sides."""
    corpus = speechprobe.read_corpus(data / "LibriSpeech", limit=140)
    script = (
        "import sys, soundfile; from tests import reference; states = reference.publisher(sys.argv[1]); "
        "[reference.means(states(soundfile.read(path, dtype='float32')[0])) for path in sys.argv[2:]]"
    )
    baseline = python("-c", script, WAV2VEC2, *(utterance.audio.source for utterance in corpus))
    for precision in ["exact", "fast"] if has_bfloat16() else ["exact"]:
        with tempfile.TemporaryDirectory() as cache:
            options = "--limit", 140, "--model", WAV2VEC2, "--precision", precision, "--cache", cache
            compare(f"half an hour, {precision}", baseline, command("extract", data / "LibriSpeech", *options))


def fast_errors(data):
    """The worst layer of any clip, on published weights. The short clips are the shortest that are lowered."""
    speech = speechprobe.read_corpus(data / "LibriSpeech", limit=6, seed=1)
    corpora = {
        "13 s": speech,
        "3 s": speechprobe.read_corpus([u.audio.load(16000)[-48000:] for u in speech], sample_rate=16000),
        "learners": speechprobe.read_corpus(data / "speechocean762", limit=12),
        "emotions": speechprobe.read_corpus(data / "EmoDB.csv", limit=20),
    }
    for model in PUBLISHED:
        for name, corpus in corpora.items():
            exact, fast = (ours(corpus, model, precision) for precision in ("exact", "fast"))
            compare(f"{model}, {name}: exact, fast", exact, fast, _error_of_fast(fast, exact))


def float16_errors(data):
    """The rounding of `fast` on CUDA, emulated on the CPU. Short clips have the fewest frames to average it away."""
    speech = [u.audio.load(16000) for u in speechprobe.read_corpus(data / "LibriSpeech", limit=12, seed=1)]
    for model in PUBLISHED:
        for seconds in (0.5, 3):
            clips = [samples[16000 : 16000 + round(16000 * seconds)] for samples in speech]
            corpus = speechprobe.read_corpus(clips, sample_rate=16000)
            exact = ours(corpus, model)
            with pytest.MonkeyPatch.context() as monkeypatch, pretend_gpu.install(monkeypatch):
                fast = ours(corpus, model, "fast")
            print(f"{model}, {seconds} s: {_error_of_fast(fast, exact)}", flush=True)


def _error_of_fast(fast, exact):
    rows = pd.DataFrame({layer: list(vectors) for layer, vectors in exact.value.items()}).to_dict("records")
    return worst_error(fast.value, rows)


def long_file(data):
    clip = np.concatenate([u.audio.load(44100) for u in speechprobe.read_corpus(data / "LibriSpeech", limit=6)])[
        : 60 * 44100
    ]
    with tempfile.TemporaryDirectory() as folder:
        speechprobe.embed(speechprobe.read_corpus([clip[:44100]], sample_rate=44100), WAV2VEC2, cache=folder)
        for minutes in (10, 60):
            with soundfile.SoundFile(path := Path(folder, "long.wav"), "w", 44100, 2) as file:
                for _ in range(minutes):
                    file.write(np.stack([clip, clip], 1))
            found = with_empty_cache(lambda cache, path=path: speechprobe.embed(path, WAV2VEC2, cache=cache))
            print(
                f"wav2vec2, one stereo file of {minutes} min: {found.seconds:.0f} s, peak {found.gigabytes:.1f} GB",
                flush=True,
            )
