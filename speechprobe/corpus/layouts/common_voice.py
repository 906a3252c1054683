"""Common Voice: ``clips/`` and a TSV file for each split."""

from dataclasses import replace
from pathlib import Path

from speechprobe.corpus.folder import Folder
from speechprobe.corpus.manifest import HEADERS, from_rows
from speechprobe.corpus.records import Utterance
from speechprobe.corpus.tables import Row, read_delimited


def read(folder: Folder) -> list[Utterance]:
    utterances = []
    for names in (r"(train|dev|test)\.tsv", r"validated\.tsv"):  # delta releases have no splits
        for table in folder.named(names):
            rows = read_delimited(table, HEADERS["path"]) if (table.parent / "clips").is_dir() else []
            if is_common_voice(rows):
                utterances += [replace(u, split=folder.split_of(table)) for u in from_table(rows, table)]
        if utterances:
            break
    return utterances


def read_spontaneous(folder: Folder) -> list[Utterance]:
    """``audios/``, and one TSV file with a column for the split."""
    utterances = []
    for table in folder.named(r"ss-corpus.*\.tsv"):
        rows = read_delimited(table, HEADERS["path"])
        utterances += from_spontaneous_table(rows, table) if is_spontaneous(rows) else []
    return utterances


def is_spontaneous(rows: list[Row]) -> bool:
    return bool(rows) and {"client_id", "audio_file", "transcription"} <= rows[0].cells.keys()


def from_spontaneous_table(rows: list[Row], table: Path) -> list[Utterance]:
    for row in rows:
        row.cells["question"] = row.cells.pop("prompt", None)  # here no voice to imitate
        if row.cells.get("split") == "unassigned":
            del row.cells["split"]
    return from_rows(rows, [table.parent / "audios", table.parent])


def is_common_voice(rows: list[Row]) -> bool:
    return bool(rows) and {"client_id", "path", "sentence"} <= rows[0].cells.keys()


def from_table(rows: list[Row], table: Path) -> list[Utterance]:
    for row in rows:
        if row.cells.get("path") and "." not in row.cells["path"]:  # the first release leaves out the suffix
            row.cells["path"] += ".mp3"
    return from_rows(rows, [table.parent / "clips", table.parent], {**HEADERS, "text": ("sentence",)})
