"""Rows of a manifest, from a file or a DataFrame, as utterances."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speechprobe.corpus.audio import Audio
from speechprobe.corpus.folder import default_ids, locate, split_named_in
from speechprobe.corpus.labels import read_numbers
from speechprobe.corpus.records import SplitName, Utterance
from speechprobe.corpus.sources import Encoded, Samples, Source, as_array
from speechprobe.corpus.tables import Row, header_name
from speechprobe.errors import InputError

# For each field, the headers that other tools give it. The first one present wins.
HEADERS = {
    "path": ("path", "audio_filepath", "audio_filename", "file_name", "audio_file", "audio"),
    "id": ("id",),
    "speaker": ("speaker", "speaker_id", "client_id"),
    "text": ("text", "transcription", "transcript", "normalized_text"),
    "language": ("language", "locale", "lang"),
    "split": ("split",),
    "start": ("start", "offset"),
    "end": ("end",),
    "rate": ("sample_rate", "sampling_rate"),
}
# Other names of the speaker's column, in order of preference, without case or punctuation.
_SPEAKER_HEADERS = [
    re.compile(rf"({names})(id|ids|name|code|number|num|no|nr|label|key){suffix}")
    for names, suffix in (
        ("speakers?|spkr?", "?"),
        ("talker|actor|reader|informant|participant|subject|subj|singer", "?"),
        ("client|patient|child|person|user|learner|student|voice", ""),  # alone, these are as often a label
    )
]
KNOWN_LABELS = ("system", "reference", "prompt", "elapsed", "duration", "sentence")


def from_rows(
    rows: Sequence[Row], bases: Sequence[Path], headers: Mapping[str, Sequence[str]] = HEADERS
) -> list[Utterance]:
    """``bases`` are the folders that relative paths may start from."""
    names = {header_name(name).lower(): name for row in rows for name in row.cells}
    field = {ours: next((names[n] for n in theirs if n in names), "") for ours, theirs in headers.items()}
    labels = {
        lower if lower in KNOWN_LABELS else header_name(name): name
        for lower, name in names.items()
        if name not in field.values()
    }
    field["speaker"] = field["speaker"] or _speaker_header(names.values())  # which also stays a column of its own name
    places = [row.place for row in rows]

    def texts(column: str) -> list[str | None]:
        return [as_text(row.cells.get(column)) for row in rows] if column else [None] * len(rows)

    starts, ends = (read_numbers(texts(field[name]), name, places) for name in ("start", "end"))
    if field["start"] and not field["end"] and "duration" in labels:
        ends = starts + read_numbers(texts(labels["duration"]), "duration", places)
    audio = [
        segment(_source(row, field, bases), start, end, row.place)
        for row, start, end in zip(rows, starts.tolist(), ends.tolist(), strict=True)
    ]
    ids = texts(field["id"])
    if not all(ids):
        ids = [given or default for given, default in zip(ids, name_by_audio(audio), strict=True)]
    columns = zip(*(texts(field[name]) for name in ("speaker", "text", "split", "language")), strict=True)
    return [
        Utterance(
            str(name),
            sound,
            speaker,
            text,
            _split(split, row.place),
            language,
            labels={label: cell for label, key in labels.items() if (cell := as_text(row.cells.get(key)))},
        )
        for row, name, sound, (speaker, text, split, language) in zip(rows, ids, audio, columns, strict=True)
    ]


def _speaker_header(headers: Collection[str]) -> str:
    bare = {header: re.sub(r"[\W_]", "", header.lower()) for header in headers}
    found = (header for pattern in _SPEAKER_HEADERS for header in headers if pattern.fullmatch(bare[header]))
    return next(found, "")


def frame_rows(frame: pd.DataFrame, name: str = "the DataFrame") -> list[Row]:
    frame = frame.reset_index() if frame.index.name == "id" and "id" not in frame else frame
    records = frame.rename(columns=str).to_dict("records")
    return [Row(f"{name}, row {number}", cells) for number, cells in enumerate(records)]


def as_text(value: Any) -> str | None:
    """A scalar as text; None for anything missing or nested."""
    if not isinstance(value, str):
        if not pd.api.types.is_scalar(value) or isinstance(value, bytes) or pd.isna(value):
            return None
        value = int(value) if isinstance(value, float) and value.is_integer() else value
    return str(value).replace("\N{NO-BREAK SPACE}", " ").strip() or None


def segment(source: Source, start: float, end: float, place: str, channel: int | None = None) -> Audio:
    """NaN stands for the recording's own start or end."""
    start = 0.0 if math.isnan(start) else start
    if start < 0 or end <= start:
        raise InputError(f"{place}: a segment needs 0 <= start < end in seconds, not {start:g} and {end:g}.")
    return Audio(source, float(start), None if math.isnan(end) else float(end), channel)


def _source(row: Row, field: Mapping[str, str], bases: Sequence[Path]) -> Source:
    value: Any = row.cells.get(field["path"])
    rate: Any = row.cells.get(field["rate"])
    if hasattr(value, "get_all_samples"):  # a decoder from Hugging Face datasets
        decoded = value.get_all_samples()
        rate, value = decoded.sample_rate, decoded.data
    if isinstance(value, dict):  # one of its audio cells, decoded or not
        rate = value.get("sampling_rate", rate)
        value = next((value[key] for key in ("array", "bytes", "path") if value.get(key) is not None), None)
    if isinstance(value, bytes):
        return Encoded(value)
    if isinstance(value, Path):
        value = str(value)
    if isinstance(value, Source):
        return value
    if isinstance(value, list) and value and isinstance(value[0], float):  # as Parquet and JSON keep an array
        value = np.array(value)
    if getattr(value, "ndim", 0):
        if not as_text(rate):
            raise InputError(f"{row.place}: audio given as an array needs a sample_rate.")
        return Samples(as_array(value), int(rate))
    written = value if isinstance(value, str) and value.strip() else as_text(value)
    if written is None:
        raise InputError(f"{row.place}: the row has no path.")
    return locate(written, bases)


def name_by_audio(audio: Sequence[Audio]) -> list[str]:
    stems = iter(default_ids([sound.source for sound in audio if isinstance(sound.source, Path)]))
    ids = [next(stems) if isinstance(sound.source, Path) else str(row) for row, sound in enumerate(audio)]
    uses = Counter(ids)
    return [
        f"{name}_{sound.start:.3f}" if uses[name] > 1 and (sound.start or sound.end) else name
        for name, sound in zip(ids, audio, strict=True)
    ]


def _split(written: str | None, place: str) -> SplitName | None:
    """A value may go on after the split's name, as ``test-clean`` does."""
    split = split_named_in([written or ""])
    if written and (not split or split != split_named_in(re.findall(r"^[A-Za-z]+", written))):
        raise InputError(f"{place}: split is {written!r}, not train, validation (or dev) or test.")
    return split
