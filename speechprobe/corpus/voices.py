"""Speech from Piper voices."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from speechprobe.corpus.audio import resample
from speechprobe.errors import InputError
from speechprobe.storage.hub import snapshot

VOICES = tuple(f"en_US-{name}-medium" for name in ("ljspeech", "john", "kristin", "bryce", "norman"))
SYNTHESIS_RATE = 16000
_REPOSITORY = "rhasspy/piper-voices"


def voice_file(voice: str) -> Path:
    path = Path(voice)
    if path.suffix != ".onnx" and voice.count("-") == 2:
        locale, name, quality = voice.split("-")
        inside = f"{locale.partition('_')[0]}/{locale}/{name}/{quality}/{voice}.onnx"
        path = snapshot(_REPOSITORY, [inside, f"{inside}.json"]) / inside
    if not path.is_file():
        raise InputError(f"There is no Piper voice {voice!r}. Give a name such as {VOICES[0]}, or an .onnx file.")
    return path


def load_voice(file: Path, seed: int) -> Any:
    import onnxruntime
    from piper import PiperVoice

    onnxruntime.set_seed(seed)  # the voices draw noise, and the same call should give the same audio
    return PiperVoice.load(file)


def speak(voice: Any, text: str, tempo: float, semitones: float) -> np.ndarray:
    """Playing audio faster raises its pitch, so it is spoken that much slower first."""
    from piper import SynthesisConfig

    factor = 2 ** (semitones / 12)
    settings = replace(SynthesisConfig(), length_scale=voice.config.length_scale * factor / tempo, volume=0.8)
    pause = np.zeros(round(0.25 * voice.config.sample_rate * factor / tempo), np.float32)
    parts = [part for sentence in voice.synthesize(text, settings) for part in (pause, sentence.audio_float_array)]
    return resample(np.concatenate(parts[1:]), round(voice.config.sample_rate * factor), SYNTHESIS_RATE).clip(-1, 1)
