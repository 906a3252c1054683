"""A loaded predictor, against plain transformers cut at the same layer."""

import tempfile

import numpy as np
import psutil
import torch
import transformers as hf

import speechprobe
from benchmarks.extraction import WAV2VEC2
from benchmarks.harness import compare, measure

REQUESTS = 10_000


def _predictor(data, layer):
    corpus = speechprobe.read_corpus(data / "EmoDB.csv", limit=60)
    with tempfile.TemporaryDirectory() as folder:
        speechprobe.select_layer(corpus, WAV2VEC2, "emotion", f"{folder}/out", layers=layer, folds=2, cache=folder)
        return speechprobe.load_predictor(f"{folder}/out")


def one_clip(data):
    """Clips of 3 s, one at a time. The baseline is spared the head."""
    clips = [u.audio.load(16000)[:48000] for u in speechprobe.read_corpus(data / "LibriSpeech", limit=40)]
    prepare = hf.AutoFeatureExtractor.from_pretrained(WAV2VEC2)
    for depth in (3, 7, 12):
        model = hf.AutoModel.from_pretrained(WAV2VEC2, num_hidden_layers=depth)

        @torch.inference_mode()
        def plain(clip, model=model):
            return model(**prepare(clip, sampling_rate=16000, return_tensors="pt")).last_hidden_state.mean(1)

        sides = plain, _predictor(data, f"layer{depth}")
        for answer in sides:
            answer(clips[0])
        baseline, ours = (measure(lambda answer=answer: list(map(answer, clips))) for answer in sides)
        compare(
            f"layer{depth}, {len(clips)} requests", baseline, ours, f"{1000 * ours.seconds / len(clips):.0f} ms each"
        )


def memory(data):
    """Every request has another length, from 0.3 to 1.5 s."""
    predictor, random = _predictor(data, "layer1"), np.random.default_rng(0)
    noise = random.normal(0, 0.1, 24_000).astype(np.float32)
    for number, length in enumerate(random.permutation(np.arange(4_800, len(noise)))[:REQUESTS], 1):
        predictor(noise[:length])
        if number in (100, 1_000, 5_000, REQUESTS):
            print(f"after {number} requests: {psutil.Process().memory_info().rss / 1e9:.2f} GB", flush=True)
