"""Frozen MOS training on states computed once, against plain PyTorch that runs the encoder in every epoch."""

import tempfile

import numpy as np
import pandas as pd
import soundfile
import torch
from scipy.stats import spearmanr
from torch import nn

import speechprobe
from benchmarks.extraction import WAV2VEC2
from benchmarks.harness import command, compare, measure, with_empty_cache
from speechprobe.quality.mos.heads import AttentionHead
from tests import reference

LAYER, EPOCHS = "layer12", 10


def frozen(data):
    """Speech with known noise levels. Both sides load the model and use the paper's recipe, seed and batches."""
    random, rows = np.random.default_rng(3), []
    for number, utterance in enumerate(speechprobe.read_corpus(data / "LibriSpeech", limit=30)):
        samples, snr = utterance.audio.load(16000)[:64000], random.uniform(-10, 20)
        noisy = (samples + random.normal(0, samples.std() * 10 ** (-snr / 20), len(samples))).astype(np.float32)
        rows.append(
            {
                "audio": noisy,
                "mos": 1 + (snr + 10) / 7.5,
                "split": "train" if number < 18 else "dev" if number < 28 else "test",
            }
        )
    frame = pd.DataFrame(rows).assign(sample_rate=16000)

    def plain():
        states, best = reference.publisher(WAV2VEC2), -1
        torch.manual_seed(0)
        head = AttentionHead(768, (1, 5))
        for module in filter(lambda module: isinstance(module, nn.Linear), head.modules()):
            module.__class__ = nn.Linear
        optimiser = torch.optim.SGD(head.parameters(), 1e-4, momentum=0.9)

        def rate(chosen):
            return head([states(frame["audio"][row])[LAYER].clone() for row in chosen])

        for epoch in range(EPOCHS):
            head.train()
            for step, batch in enumerate(np.random.default_rng([0, epoch]).permutation(18).reshape(-1, 2)):
                torch.manual_seed(9 * epoch + step)
                optimiser.zero_grad()
                nn.functional.mse_loss(rate(batch), torch.tensor(frame["mos"][batch].tolist())).backward()
                optimiser.step()
            head.eval()
            with torch.no_grad():
                best = max(best, spearmanr(rate(range(18, 28)), frame["mos"][18:28])[0])
        return best

    baseline = measure(plain)
    options = {"protocol": "paper", "seeds": 1, "epochs": EPOCHS, "group": "none"}
    ours = with_empty_cache(lambda cache: speechprobe.train_mos(frame, WAV2VEC2, cache=cache, **options))
    srcc = f"validation SRCC {baseline.value:.3f} -> {ours.value.choices['validation_srcc'].item():.3f}"
    compare(f"frozen MOS, 30 clips, {EPOCHS} epochs", baseline, ours, srcc)


def default(data):
    """Clips of 4 s with known noise levels, as whole processes."""
    random, rows = np.random.default_rng(3), []
    with tempfile.TemporaryDirectory() as folder:
        for utterance in speechprobe.read_corpus(data / "LibriSpeech", limit=300):
            samples, snr = utterance.audio.load(16000)[:64000], random.uniform(0, 30)
            noisy = samples + random.normal(0, samples.std() * 10 ** (-snr / 20), len(samples))
            soundfile.write(path := f"{folder}/{utterance.id}.wav", noisy, 16000)
            rows.append({"path": path, "speaker": utterance.speaker, "mos": 1 + snr / 7.5})
        pd.DataFrame(rows).to_csv(manifest := f"{folder}/ratings.csv", index=False)
        extracted = command("extract", manifest, "--model", WAV2VEC2, "--cache", f"{folder}/a").seconds
        trained = command(
            "mos", "train", manifest, "--model", WAV2VEC2, "--cache", f"{folder}/b", "--out", f"{folder}/out"
        )
    print(
        f"default mos train, 300 clips: {trained.seconds:.0f} s, {trained.seconds / extracted:.1f} times one extraction"
    )
