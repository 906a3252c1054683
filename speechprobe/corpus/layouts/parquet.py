"""Parquet files: Hugging Face data sets with embedded audio, or plain manifests."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from speechprobe.corpus.folder import Folder
from speechprobe.corpus.manifest import HEADERS, as_text, from_rows
from speechprobe.corpus.records import MOST_UTTERANCES, Utterance, too_many
from speechprobe.corpus.sources import ParquetCell
from speechprobe.corpus.tables import Row
from speechprobe.errors import InputError, first_line


def read(folder: Folder) -> list[Utterance]:
    files = [file for file in folder.named(r".*\.parquet") if _audio_column(_open(file))]
    utterances = [replace(u, split=u.split or folder.split_of(file)) for file in files for u in read_file(file)]
    uses = Counter(utterance.id for utterance in utterances)
    return [_by_position(u, folder.root) if uses[u.id] > 1 else u for u in utterances]


def read_file(path: Path) -> list[Utterance]:
    table = _open(path)
    if table.metadata.num_rows > MOST_UTTERANCES:
        raise too_many(path)
    column = _audio_column(table)
    records = table.read([name for name in table.schema_arrow.names if name != column]).to_pylist()
    features = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features")
    for name, feature in (features or {}).items():
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            for record in records:
                record[name] = dict(enumerate(feature["names"])).get(record[name])
    rows = [Row(f"{path}, row {number}", record) for number, record in enumerate(records)]
    if not column:
        return from_rows(rows, [path.parent])
    sizes = [table.metadata.row_group(group).num_rows for group in range(table.num_row_groups)]
    cells = [ParquetCell(path, column, group, row) for group, size in enumerate(sizes) for row in range(size)]
    has_paths = "path" in [part.name for part in table.schema_arrow.field(column).type]
    paths = table.read([f"{column}.path"])[column].to_pylist() if has_paths else [None] * len(cells)
    stems = [Path(cell["path"]).stem if cell and cell["path"] else None for cell in paths]
    distinct = all(stems) and len(set(stems)) == len(stems)
    ids = [name for record in records if (name := as_text(record.get("id")))]
    ids_recur = len(set(ids)) < len(ids)
    for number, (record, cell) in enumerate(zip(records, cells, strict=True)):
        record[column] = cell
        if ids_recur:  # as in FLEURS, where the id names the sentence
            record.setdefault("sentence_id", record.pop("id"))
        record["id"] = as_text(record.get("id")) or (stems[number] if distinct else f"{path.stem}/{number}")
    return from_rows(
        rows, [path.parent], {**HEADERS, "path": (column.lower(),), "text": (*HEADERS["text"], "sentence")}
    )


def _by_position(utterance: Utterance, root: Path) -> Utterance:
    """An id for an utterance whose own recurs in another file."""
    cell = utterance.audio.source
    assert isinstance(cell, ParquetCell)
    return replace(utterance, id=f"{cell.path.relative_to(root).with_suffix('').as_posix()}/{utterance.id}")


def _open(path: Path) -> Any:
    try:
        return pyarrow.parquet.ParquetFile(path)
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path} is not a readable Parquet file: {first_line(error)}") from error


def _audio_column(table: Any) -> str | None:
    structs = [field for field in table.schema_arrow if pyarrow.types.is_struct(field.type)]
    parts = {field.name: {part.name for part in field.type} for field in structs}
    names = [name for name in parts if {"bytes", "path"} <= parts[name] or {"array", "sampling_rate"} <= parts[name]]
    return "audio" if "audio" in names else next(iter(names), None)
