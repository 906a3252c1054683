"""LJSpeech, and the many TTS corpora in its form: ``metadata.csv`` with ``id|text|spelled-out text``, and ``wavs/``."""

from collections.abc import Iterable
from pathlib import Path

from speechprobe.corpus.audio import AUDIO_SUFFIXES, Audio
from speechprobe.corpus.folder import Folder, default_ids, locate, read_lines
from speechprobe.corpus.manifest import HEADERS
from speechprobe.corpus.records import Utterance
from speechprobe.corpus.tables import find_header


def read(folder: Folder) -> list[Utterance]:
    return [utterance for file in folder.named(r"metadata\.(csv|txt)") for utterance in read_list(file, folder)]


def read_list(metadata: Path, folder: Folder) -> list[Utterance]:
    """Each line starts with a clip's name in ``wavs/``, or with its path. A list with a header is a manifest."""
    home = metadata.parent
    with metadata.open(encoding="utf-8-sig", errors="replace") as file:  # reading it in earnest is strict
        start = file.read(20_000)
    if "|" not in start.lstrip().partition("\n")[0] or find_header(start, HEADERS["path"]):
        return []
    rows = split_at_bars(read_lines(metadata))
    by_name = {file.stem: file for file in folder.audio if file.parent == home / "wavs"}

    def audio_of(written: str) -> Path:
        if Path(written).suffix.lower() in AUDIO_SUFFIXES:
            return locate(written, [home, home / "wavs"])
        return by_name.get(written, home / "wavs" / f"{written}.wav")

    files = [audio_of(row[0]) for row in rows]
    if not any(file.is_file() for file in files):
        return []
    column, utterances = speaker_column(rows), []
    names = (name if name in by_name else stem for (name, *_), stem in zip(rows, default_ids(files), strict=True))
    for name, audio, (_, *cells) in zip(names, files, rows, strict=True):
        speaker = cells.pop(column) if column is not None and len(cells) == 2 else home.absolute().name
        utterances.append(Utterance(name, Audio(audio), speaker, next(filter(None, reversed(cells)), None)))
    return utterances


def split_at_bars(lines: Iterable[str]) -> list[list[str]]:
    """The cells of each line that has a name and a bar. Others are titles."""
    rows = ([cell.strip() for cell in line.rstrip("| ").split("|")] for line in lines if "|" in line)
    return [row for row in rows if row[0]]


def speaker_column(rows: list[list[str]]) -> int | None:
    """Multi-speaker corpora put a name before or after the text, where LJSpeech has its text a second time."""
    count, rows = len(rows), [row for row in rows if len(row) == 3]
    if len(rows) <= count / 2 or sum(row[1] == row[2] for row in rows) > len(rows) / 2:
        return None
    is_name = [all(len(row[column].split()) == 1 for row in rows) for column in (1, 2)]
    if all(is_name):  # isolated words: there are fewer speakers than words
        is_name = [len({row[column] for row in rows}) < len({row[3 - column] for row in rows}) for column in (1, 2)]
    return is_name.index(True) if any(is_name) else None
