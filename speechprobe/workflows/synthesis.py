"""`synthesize`: a corpus of synthetic speech from sentences, with Piper voices."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile

from speechprobe.corpus.audio import resample
from speechprobe.corpus.folder import read_lines
from speechprobe.errors import InputError
from speechprobe.progress import bar
from speechprobe.storage.hub import snapshot
from speechprobe.storage.output import OutputFolder
from speechprobe.storage.sheets import write_csv
from speechprobe.workflows.job import PathLike, as_list

VOICES = tuple(f"en_US-{name}-medium" for name in ("ljspeech", "john", "kristin", "bryce", "norman"))
MANIFEST = "manifest.csv"
_REPOSITORY = "rhasspy/piper-voices"
SYNTHESIS_RATE = 16000
_SEMITONES, _TEMPO = 3.0, (0.75, 1.3)


def synthesize(
    sentences: PathLike | Sequence[str],
    out: PathLike,
    *,
    voices: str | Sequence[str] | None = None,
    vary: bool = True,
    every_voice: bool = False,
    seed: int = 0,
) -> Path:
    """Speak sentences, from a list or a file with one on each line, into ``out``, and give its manifest's path.

    Voices are Piper names or .onnx files. They take turns, or with ``every_voice`` each speaks every sentence. With
    ``vary``, each clip gets its own tempo and pitch shift, which the manifest records.
    """
    lines = read_lines(Path(sentences)) if isinstance(sentences, str | os.PathLike) else sentences
    texts = [line.strip() for line in lines]
    if not texts or not all(any(map(str.isalnum, text)) for text in texts):
        raise InputError("Give at least one sentence, and words in each.")
    files = {Path(voice).name.removesuffix(".onnx"): voice_file(voice) for voice in as_list(voices) or VOICES}
    pairs = (
        itertools.product(files, enumerate(texts, 1))
        if every_voice
        else zip(itertools.cycle(files), enumerate(texts, 1))
    )
    clips = pd.DataFrame(
        [(f"{voice}/{number:04d}", voice, text) for voice, (number, text) in pairs], columns=["id", "speaker", "text"]
    )
    random = np.random.default_rng(seed)
    clips.insert(1, "path", clips["id"] + ".flac")
    clips["tempo"] = random.uniform(*_TEMPO, len(clips)).round(2) if vary else 1.0
    clips["pitch_shift"] = random.uniform(-_SEMITONES, _SEMITONES, len(clips)).round(1) if vary else 0.0
    folder = OutputFolder(out)
    folder.check([MANIFEST, *clips["path"]], "synthesize")
    with folder.publishing("synthesize") as target, bar("Synthesising", len(clips)) as progress:
        for name, own in clips.groupby("speaker", sort=False):
            (target / name).mkdir()
            voice = load_voice(files[name], seed)
            for clip in own.itertuples():
                soundfile.write(
                    target / clip.path, speak(voice, clip.text, clip.tempo, clip.pitch_shift), SYNTHESIS_RATE
                )
                progress.update()
        write_csv(clips.assign(system=clips["speaker"], synthetic="yes"), target / MANIFEST)
    return folder.path / MANIFEST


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
