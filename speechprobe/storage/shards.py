"""The cache's file format: many entries in one checksummed safetensors file (docs/formats.md)."""

import json
from collections.abc import Iterable, Mapping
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
    """What one task gave: a JSON record and named 2-D arrays, or the reason why it gave nothing."""

    record: Any = None
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    failure: str | None = None


class DamagedShard(SpeechprobeError):
    """A shard is gone, cut short or altered."""


def write_shard(folder: Path, entries: Mapping[str, Entry]) -> Path:
    index = [[key, entry.record, entry.failure] for key, entry in entries.items()]
    tensors = {"index": np.frombuffer(json.dumps(index).encode(), np.uint8)}
    for name in {name for entry in entries.values() for name in entry.arrays}:
        parts = [entry.arrays.get(name) for entry in entries.values()]
        tensors[f"values/{name}"] = np.ascontiguousarray(np.concatenate([part for part in parts if part is not None]))
        tensors[f"offsets/{name}"] = np.cumsum([0, *(0 if part is None else len(part) for part in parts)])
    checksums = json.dumps({name: digest(tensor) for name, tensor in tensors.items()}, sort_keys=True)
    path = folder / (digest(checksums) + SUFFIX)
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(tensors, {"checksums": checksums}))
    return path


def read_tensors(path: Path, names: Iterable[str] | None = None) -> list[np.ndarray]:
    """The named tensors, or all, each checked. The file's name vouches for its list of checksums."""
    try:
        with safe_open(path, framework="numpy") as shard:
            listing = shard.metadata()["checksums"]
            checksums = json.loads(listing)
            tensors = {name: shard.get_tensor(name) for name in (checksums if names is None else names)}
        intact = digest(listing) == path.stem and all(digest(t) == checksums[name] for name, t in tensors.items())
    except (FileNotFoundError, SafetensorError, KeyError, TypeError, ValueError):
        intact = False
    if not intact:
        raise DamagedShard(f"{path} is damaged")
    return list(tensors.values())


def read_index(path: Path) -> list[list[Any]]:
    """A ``[key, record, failure]`` for each entry."""
    return json.loads(read_tensors(path, ["index"])[0].tobytes())
