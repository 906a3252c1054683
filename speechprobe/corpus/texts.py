"""The texts that systems were asked to say, by name."""

import re
from collections import Counter
from pathlib import Path

from speechprobe.corpus.audio import AUDIO_SUFFIXES
from speechprobe.corpus.folder import Folder, read_lines, read_transcript
from speechprobe.corpus.layouts.ljspeech import speaker_column, split_at_bars
from speechprobe.corpus.manifest import HEADERS
from speechprobe.corpus.tables import find_header, header_name, read_delimited
from speechprobe.errors import InputError, listed

_NAME_HEADERS = ("sentence", "id", *HEADERS["path"])


def read_texts(path: Path) -> dict[str, str]:
    """From a folder of .txt files, a table with a text column, or lines of a name, a space or ``|``, and the text."""
    if path.is_dir():
        files = Folder(path).named(r".*\.(txt|lab)")
        return {file.relative_to(path).with_suffix("").as_posix(): read_transcript(file) or "" for file in files}
    lines = list(read_lines(path))
    has_header = find_header("\n".join(lines[:1]), HEADERS["text"]) is not None
    if not has_header and sum("|" in line for line in lines) > len(lines) / 2:
        fields = [cells for cells in split_at_bars(lines) if len(cells) > 1]
        ends_with_speaker = speaker_column(fields) == 1  # otherwise, as in LJSpeech, the last cell is the spoken form
        pairs = [(cells[0], cells[1 if ends_with_speaker else -1]) for cells in fields]
    elif has_header or path.suffix.lower() in (".csv", ".tsv"):
        rows = [
            {header_name(name).lower(): cell for name, cell in row.cells.items()}
            for row in read_delimited(path, HEADERS["text"])
        ]
        if not any(name in row for row in rows for name in _NAME_HEADERS):
            raise InputError(f"{path} needs an id, sentence or path column beside its texts.")
        pairs = [(_first(row, _NAME_HEADERS), _first(row, HEADERS["text"])) for row in rows]
    else:
        pairs = [(line.split()[0], " ".join(line.split()[1:])) for line in lines]
    pairs = [(_without_suffix(name.strip()), text.strip()) for name, text in pairs if name.strip()]
    if repeated := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
        raise InputError(f"{path} has duplicate ids: {listed(repeated)}.")
    stems = Counter(name.rpartition("/")[2] for name, _ in pairs)
    return {stem: text for name, text in pairs if stems[stem := name.rpartition("/")[2]] == 1} | dict(pairs)


def _first(row: dict[str, str], headers: tuple[str, ...]) -> str:
    return next((row[name] for name in headers if row.get(name)), "")


def _without_suffix(name: str) -> str:
    name = name.replace("\\", "/")
    return re.sub(r"\.\w+$", "", name) if Path(name).suffix.lower() in AUDIO_SUFFIXES else name
