"""Resemblyzer's voice vector, after its own levelling and trimming of silence."""

import importlib
import sys
import warnings
from collections.abc import Callable, Mapping
from importlib.metadata import distribution
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from speechprobe.errors import Unusable


def package() -> Any:
    """Its webrtcvad reads its own version through pkg_resources, which setuptools no longer has."""
    substitute: Any = SimpleNamespace(get_distribution=distribution)
    sys.modules.setdefault("pkg_resources", substitute)
    try:
        with warnings.catch_warnings(action="ignore"):
            return importlib.import_module("resemblyzer")
    finally:
        if sys.modules["pkg_resources"] is substitute:
            del sys.modules["pkg_resources"]


def load(files: Mapping[str, Path], device: str) -> Callable[[np.ndarray, int], np.ndarray]:
    makers = package()
    encoder = makers.VoiceEncoder(device, verbose=False, weights_fpath=files["pretrained.pt"])

    def embed(samples: np.ndarray, rate: int) -> np.ndarray:
        if not len(speech := makers.preprocess_wav(samples.clip(-1, 1))):
            raise Unusable("no speech was found in it")
        return encoder.embed_utterance(speech)

    return embed
