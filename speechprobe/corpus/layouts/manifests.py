"""A manifest file of any kind, and folders that are described by manifests."""

from dataclasses import replace
from pathlib import Path

from speechprobe.corpus.folder import Folder, recipe_bases
from speechprobe.corpus.layouts import common_voice, lhotse, ljspeech, parquet
from speechprobe.corpus.manifest import HEADERS, from_rows, name_by_audio
from speechprobe.corpus.records import Utterance
from speechprobe.corpus.tables import find_header, read_delimited, read_json
from speechprobe.errors import InputError, listed


def read_file(path: Path, allow_commands: bool = False) -> list[Utterance]:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save its sheet as CSV UTF-8 and pass that.")
    if path.suffix.lower() == ".parquet":
        return parquet.read_file(path)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson", ".gz"):
        rows = read_json(path)
        if lhotse.is_lhotse(rows):
            return lhotse.from_manifest(rows, path, allow_commands)
        is_nemo = bool(rows) and "audio_filepath" in rows[0].cells
        return from_rows(rows, recipe_bases(path.parent) if is_nemo else [path.parent])
    if path.suffix.lower() in (".txt", ".csv") and (listed_with_bars := ljspeech.read_list(path, Folder(path.parent))):
        return listed_with_bars
    rows = read_delimited(path, HEADERS["path"])
    if common_voice.is_spontaneous(rows):
        return common_voice.from_spontaneous_table(rows, path)
    return common_voice.from_table(rows, path) if common_voice.is_common_voice(rows) else from_rows(rows, [path.parent])


def read_audio_folder(folder: Folder) -> list[Utterance]:
    files = folder.named(r"metadata\.(csv|jsonl|parquet)")
    return _joined(folder, [file for file in files if file.suffix == ".parquet" or _names_audio(file)])


def read(folder: Folder) -> list[Utterance]:
    """The one manifest at the top of the folder, or one for each split, as NeMo has."""
    files = [
        file for file in folder.named(r".*\.(csv|tsv|jsonl?)") if file.parent == folder.root and _names_audio(file)
    ]
    if len(files) > 1 and not all(map(folder.split_of, files)):
        raise InputError(f"{folder.root} holds several manifests: {listed(f.name for f in files)}. Pass one of them.")
    return _joined(folder, files)


def _names_audio(file: Path) -> bool:
    with file.open(encoding="utf-8-sig", errors="replace") as opened:  # reading it in earnest is strict
        start = opened.read(20_000)
    if file.suffix.lower() in (".json", ".jsonl"):
        return any(f'"{header}"' in start.lstrip().partition("\n")[0] for header in HEADERS["path"])
    return find_header(start, HEADERS["path"]) is not None


def _joined(folder: Folder, files: list[Path]) -> list[Utterance]:
    parts = [(file, read_file(file, folder.allow_commands)) for file in files]
    utterances = [replace(u, split=u.split or folder.split_of(file)) for file, part in parts for u in part]
    paths = [u.audio.source for u in utterances if isinstance(u.audio.source, Path)]
    if len(files) > 1 and [u.id for u in utterances] == [path.stem for path in paths]:
        # Stems that were distinct within each file may collide between them.
        return [
            replace(u, id=name)
            for u, name in zip(utterances, name_by_audio([u.audio for u in utterances]), strict=True)
        ]
    return utterances
