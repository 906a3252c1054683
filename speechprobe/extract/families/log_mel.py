"""The log-mel baseline: what a probe can read with no learned model at all."""

from pathlib import Path

from speechprobe.extract.encoder import Encoder, Tap
from speechprobe.extract.mel import RATE, LogMel


def load(path: Path | None, pretrained: bool) -> Encoder:
    model = LogMel()
    encoder = Encoder(model, [Tap("log_mel", model, hop=model.hop)], RATE, min_samples=model.fft // 2 + 1)
    encoder.tunable = False
    return encoder
