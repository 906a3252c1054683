"""LJSpeech, and the many TTS corpora in its form: ``metadata.csv`` with ``id|text|spelled-out text``, and ``wavs/``."""

from speechprobe.corpus.audio import Audio
from speechprobe.corpus.folder import Folder, read_lines
from speechprobe.corpus.records import Utterance


def read(folder: Folder) -> list[Utterance]:
    utterances = []
    for metadata in folder.named(r"metadata\.csv"):
        home = metadata.parent
        rows = [line.split("|") for line in read_lines(metadata)] if (home / "wavs").is_dir() else []
        audio = {file.stem: file for file in folder.audio if file.parent == home / "wavs"}
        if rows and len(rows[0]) > 1 and any(row[0] in audio for row in rows):
            for name, *texts in rows:
                sound = Audio(audio.get(name, home / "wavs" / f"{name}.wav"))
                text = next(filter(None, reversed(texts)), None)
                utterances.append(Utterance(name, sound, home.absolute().name, text))
    return utterances
