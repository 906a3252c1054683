"""Audio that a Python program hands over: Hugging Face data sets, and single clips of any kind."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from speechprobe.corpus.audio import Audio
from speechprobe.corpus.folder import split_named_in
from speechprobe.corpus.manifest import HEADERS, from_rows
from speechprobe.corpus.records import Corpus
from speechprobe.corpus.sources import Encoded
from speechprobe.corpus.tables import Row
from speechprobe.errors import InputError

_MOST_CHANNELS = 8  # an array with more columns than this is not one clip with its channels last


def is_dataset(source: Any) -> bool:
    """Whether it is a `datasets.Dataset` or `DatasetDict`. That library is never imported."""
    return any(kind.__module__.startswith("datasets.") and "Dataset" in kind.__name__ for kind in type(source).__mro__)


def dataset_rows(source: Any) -> tuple[list[Row], list[str]]:
    """Its rows, with the audio under "audio" and still encoded; and the columns that hold classes."""
    if isinstance(source, Mapping):
        parts = {name: dataset_rows(part) for name, part in source.items()}
        rows = [
            Row(f"{name}, {place}", _in_split(cells, name)) for name, part in parts.items() for place, cells in part[0]
        ]
        return rows, [column for _, columns in parts.values() for column in columns]
    if not hasattr(source, "data"):
        raise InputError(
            "A streamed data set cannot be read twice. Make it a Dataset with Dataset.from_list(list(stream))."
        )
    table, features = source.with_format("arrow")[:], source.features
    audio = next((name for name, feature in features.items() if type(feature).__name__ == "Audio"), None)
    records = table.drop_columns([audio] if audio else []).to_pylist() or [{} for _ in range(len(table))]
    classes = [name for name, feature in features.items() if type(feature).__name__ == "ClassLabel"]
    for name in classes:
        for record in records:
            record[name] = dict(enumerate(features[name].names)).get(record[name])
    if audio:
        stems = [Path(cell["path"].as_py() or "").stem if cell.is_valid else "" for cell in table[audio]]
        are_distinct = all(stems) and len(set(stems)) == len(stems)
        for number, (record, cell) in enumerate(zip(records, table[audio], strict=True)):
            for name in [name for name in record if name.lower() in HEADERS["path"]]:
                del record[name]  # such a column names the file as it was on its maker's machine
            record["audio"] = (
                cell.is_valid and (Encoded(cell["bytes"]) if cell["bytes"].is_valid else cell["path"].as_py())
            ) or None
            record.setdefault("id", stems[number] if are_distinct else str(number))
    return [Row(f"the data set, row {number}", record) for number, record in enumerate(records)], classes


def clip_rows(clips: Any, sample_rate: int | None) -> list[Row]:
    """A row for each clip, in order, however they are given. A 2-D array is a batch of mono clips, one to a row."""
    if isinstance(clips, Corpus):
        clips = [{"audio": utterance.audio, "text": utterance.text} for utterance in clips]
    if is_dataset(clips):
        rows = dataset_rows(clips)[0]
    elif isinstance(clips, pd.DataFrame):
        rows = [
            Row(f"row {number}", cells) for number, cells in enumerate(clips.rename(columns=str).to_dict("records"))
        ]
    else:
        items = [clips] if _is_one_clip(clips) else list(clips)
        rows = [
            Row(f"clip {number}", dict(item) if _is_row(item) else {"audio": item}) for number, item in enumerate(items)
        ]
    return [
        Row(place, {"sample_rate": sample_rate} | cells) if "sampling_rate" not in cells else Row(place, cells)
        for place, cells in rows
    ]


def audio_of(row: Row) -> Audio:
    if isinstance(row.cells.get("audio"), Audio):
        return row.cells["audio"]
    kept = {header for field in ("path", "start", "end", "rate") for header in HEADERS[field]} | {"duration"}
    cells = {name: cell for name, cell in row.cells.items() if name.lower() in kept}
    return from_rows([Row(row.place, cells)], [Path.cwd()])[0].audio


def _in_split(cells: dict[str, Any], split: str) -> dict[str, Any]:
    named = {"id": f"{split}/{cells['id']}"} if "id" in cells else {}
    return {"split": split_named_in([split])} | cells | named


def _is_one_clip(clips: Any) -> bool:
    if isinstance(clips, str | bytes | os.PathLike | Mapping | Audio) or hasattr(clips, "get_all_samples"):
        return True
    if isinstance(clips, Sequence):
        return bool(clips) and isinstance(clips[0], float)
    shape = list(getattr(clips, "shape", ()))
    holds_samples = any(kind in str(getattr(clips, "dtype", "")) for kind in ("float", "int"))
    return holds_samples and (len(shape) == 1 or (len(shape) == 2 and shape[1] <= _MOST_CHANNELS < shape[0]))


def _is_row(item: Any) -> bool:
    """As against one audio cell of a data set."""
    return isinstance(item, Mapping) and not {"array", "bytes"} & item.keys()
