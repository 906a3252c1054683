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
            speaker_column = _speaker_column(rows)
            for name, *cells in rows:
                speaker = cells.pop(speaker_column) if speaker_column is not None else home.absolute().name
                sound = Audio(audio.get(name, home / "wavs" / f"{name}.wav"))
                utterances.append(Utterance(name, sound, speaker, next(filter(None, reversed(cells)), None)))
    return utterances


def _speaker_column(rows: list[list[str]]) -> int | None:
    """Multi-speaker corpora put a name before or after the text, where LJSpeech has its text a second time."""
    if any(len(row) != 3 for row in rows) or sum(row[1] == row[2] for row in rows) > len(rows) / 2:
        return None
    is_name = [all(len(row[column].split()) == 1 for row in rows) for column in (1, 2)]
    if all(is_name):  # isolated words: there are fewer speakers than words
        is_name = [len({row[column] for row in rows}) < len({row[3 - column] for row in rows}) for column in (1, 2)]
    return is_name.index(True) if any(is_name) else None
