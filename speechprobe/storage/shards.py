"""The cache's file format: many entries in one checksummed safetensors file (docs/formats.md)."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from speechprobe.errors import SpeechprobeError
from speechprobe.storage.atomic import replacing
from speechprobe.storage.digest import digest

SUFFIX = ".safetensors"


@dataclass(frozen=True)
class Entry:
    """What one task gave: a JSON record and named 2-D arrays, or the reason why it gave nothing.

    ``device`` is where it was computed, for tasks that can run on a GPU.
    """

    record: Any = None
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    failure: str | None = None
    device: str | None = None


class DamagedShard(SpeechprobeError):
    """A shard is gone, cut short or altered."""


def write_shard(folder: Path, entries: Mapping[str, Entry]) -> Path:
    index = [[key, entry.record, entry.failure] for key, entry in entries.items()]
    tensors = {"index": _as_tensor(index)}
    if any(entry.device for entry in entries.values()):
        tensors["devices"] = _as_tensor([entry.device for entry in entries.values()])
    for name in {name for entry in entries.values() for name in entry.arrays}:
        parts = [entry.arrays.get(name) for entry in entries.values()]
        tensors[f"values/{name}"] = np.ascontiguousarray(np.concatenate([part for part in parts if part is not None]))
        tensors[f"offsets/{name}"] = np.cumsum([0, *(0 if part is None else len(part) for part in parts)])
    checksums = json.dumps({name: digest(tensor) for name, tensor in tensors.items()}, sort_keys=True)
    path = folder / (digest(checksums) + SUFFIX)
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(tensors, {"checksums": checksums}))
    return path


def read_tensors(path: Path, names: Iterable[str] | None = None, optional: Iterable[str] = ()) -> list[np.ndarray]:
    """The named tensors, or all, and then those of ``optional`` that the shard has.

    Each is checked against its checksum, and the file's name vouches for the list of checksums.
    """
    try:
        with safe_open(path, framework="numpy") as shard:
            listing = shard.metadata()["checksums"]
            checksums = json.loads(listing)
            wanted = [*(checksums if names is None else names), *(name for name in optional if name in checksums)]
            tensors = {name: shard.get_tensor(name) for name in wanted}
        intact = digest(listing) == path.stem and all(digest(t) == checksums[name] for name, t in tensors.items())
    except FileNotFoundError as error:
        # safetensors raises this for every failure to open. Python's own attempt tells the true cause.
        with suppress(FileNotFoundError), path.open("rb"):
            raise SpeechprobeError(f"Could not open {path}. Try again.") from error
        intact = False
    except (SafetensorError, KeyError, TypeError, ValueError):
        intact = False
    if not intact:
        raise DamagedShard(f"{path} is damaged")
    return list(tensors.values())


def read_index(path: Path) -> list[list[Any]]:
    """A ``[key, record, failure, device]`` for each entry."""
    index, *rest = (json.loads(tensor.tobytes()) for tensor in read_tensors(path, ["index"], optional=["devices"]))
    devices = rest[0] if rest else [None] * len(index)
    return [[*entry, device] for entry, device in zip(index, devices, strict=True)]


def _as_tensor(value: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)
