"""`synthesize`: a corpus of synthetic speech from sentences, with Piper voices."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from speechprobe.corpus.folder import read_lines
from speechprobe.corpus.voices import SYNTHESIS_RATE, VOICES, load_voice, speak, voice_file
from speechprobe.engine.job import PathLike
from speechprobe.errors import InputError
from speechprobe.progress import bar
from speechprobe.report.base import write_record
from speechprobe.storage.sheets import write_csv
from speechprobe.workflows.arguments import as_list
from speechprobe.workflows.request import Request

MANIFEST = "manifest.csv"
_SEMITONES, _TEMPO = 3.0, (0.75, 1.3)


def synthesize(
    sentences: PathLike | Sequence[str],
    out: PathLike,
    *,
    voices: str | Sequence[str] | None = None,
    vary: bool = True,
    every_voice: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> Path:
    """Speak sentences with Piper voices, into a corpus.

    Parameters
    ----------
    sentences : list or path
        The sentences, or a file with one on each line.
    out : path
        The folder for the audio and its manifest.
    voices : str or list, optional
        Piper names or .onnx files. By default five English voices.
    vary : bool
        Give each clip its own tempo and pitch shift, which the manifest records.
    every_voice : bool
        Each voice speaks every sentence. Otherwise they take turns.
    seed : int
        For the tempos, the pitch shifts and the voices' own noise.
    overwrite : bool
        Replace the results of another study in ``out``.

    Returns
    -------
    Path
        The manifest.

    Examples
    --------
    >>> manifest = speechprobe.synthesize(["Good morning.", "Good night."], "speech", voices="en_US-john-medium")
    >>> speechprobe.read_corpus(manifest).ids
    ['en_US-john-medium/0001', 'en_US-john-medium/0002']
    """
    request = Request("synthesize", locals())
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
    folder = request.output_folder(out, [MANIFEST, "run.json", *clips["path"]], with_report=False)
    assert folder is not None
    with folder.publishing() as target, bar("Synthesising", len(clips)) as progress:
        for name, spoken in clips.groupby("speaker", sort=False):
            (target / name).mkdir()
            voice = load_voice(files[name], seed)
            for clip in spoken.itertuples():
                soundfile.write(
                    target / clip.path, speak(voice, clip.text, clip.tempo, clip.pitch_shift), SYNTHESIS_RATE
                )
                progress.update()
        write_csv(clips.assign(system=clips["speaker"], synthetic="yes"), target / MANIFEST)
        write_record(request.record(None, utterances=len(clips), sentences=len(texts), voices=list(files)), target)
    return folder.path / MANIFEST
