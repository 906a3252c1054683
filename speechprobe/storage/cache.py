"""The cache: a folder of shards for each recipe, where an entry's key is the digest of its input."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from platformdirs import user_cache_path

from speechprobe.progress import log
from speechprobe.storage.atomic import PARTIAL_SUFFIX, write_json
from speechprobe.storage.digest import digest
from speechprobe.storage.shards import SUFFIX, DamagedShard, Entry, read_index, read_tensors, write_shard

FORMAT_VERSION = 1
_DIGEST = "[0-9a-f]{32}"


def cache_root(folder: str | os.PathLike[str] | None = None) -> Path:
    return Path(folder or os.environ.get("SPEECHPROBE_CACHE") or user_cache_path("speechprobe")).expanduser()


class _Place(NamedTuple):
    shard: Path
    position: int
    record: Any
    failure: str | None
    device: str | None


class Store:
    """The entries made by one recipe. Shards never change, so any number of jobs may share a store without locks."""

    def __init__(self, folder: Path, description: Mapping[str, Any] | None = None):
        self.folder = folder
        self._description = description
        self._places: dict[str, _Place] = {}
        self._seen: set[Path] = set()

    @classmethod
    def at(cls, root: Path, kind: str, recipe: Mapping[str, Any], label: str = "") -> "Store":
        """``recipe`` holds everything but the input that an entry depends on. ``label`` is for listings."""
        folder = root / f"v{FORMAT_VERSION}" / f"{kind}-{digest(kind, recipe)}"
        return cls(folder, {"format": FORMAT_VERSION, "kind": kind, "label": label, "recipe": recipe})

    @classmethod
    def open(cls, root: Path, kind: str, recipe: Mapping[str, Any], label: str = "") -> "Store":
        """The store `at` that recipe, with its shards' indexes read."""
        return cls.at(root, kind, recipe, label).refresh()

    @classmethod
    def all(cls, root: Path) -> Iterator["Store"]:
        for folder in sorted((root / f"v{FORMAT_VERSION}").glob("*")):
            if re.fullmatch(f"[a-z]+-{_DIGEST}", folder.name):
                yield cls(folder)

    def shards(self) -> list[Path]:
        return sorted(path for path in self.folder.glob(f"*{SUFFIX}") if re.fullmatch(_DIGEST, path.stem))

    def refresh(self) -> "Store":
        """Take in shards written since, by this job or another."""
        for shard in self.shards():
            if shard not in self._seen:
                try:
                    self._take_in(shard)
                except DamagedShard:
                    self._discard(shard)
                except PermissionError:  # another user's, in a shared cache
                    log.warning("Passed over the cache file %s, which you may not read.", shard)
        return self

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def record(self, key: str) -> Any:
        return self._places[key].record

    def failure(self, key: str) -> str | None:
        return self._places[key].failure

    def device(self, key: str) -> str | None:
        return self._places[key].device

    def label(self) -> str:
        with suppress(OSError, ValueError, KeyError):
            return json.loads((self.folder / "recipe.json").read_bytes())["label"]
        return ""

    def describe(self) -> None:
        if not (self.folder / "recipe.json").exists():
            write_json(self.folder / "recipe.json", self._description)

    def add(self, entries: Mapping[str, Entry]) -> None:
        self.describe()
        self._take_in(write_shard(self.folder, entries))

    def read(self, keys: Sequence[str], name: str) -> list[np.ndarray]:
        """Each key's array ``name``. Damaged shards are dropped, so after `DamagedShard` their keys are missing."""
        wanted = defaultdict(list)
        for order, key in enumerate(keys):
            wanted[self._places[key].shard].append((order, self._places[key].position))
        parts: list[Any] = [None] * len(keys)
        damage = None
        for shard, members in wanted.items():
            try:
                values, offsets = read_tensors(shard, [f"values/{name}", f"offsets/{name}"])
            except DamagedShard as error:
                damage = error
                self._discard(shard)
                continue
            whole_shard = len(members) == len(offsets) - 1
            for order, position in members:
                part = values[offsets[position] : offsets[position + 1]]
                parts[order] = part if whole_shard else part.copy()  # a view would keep all of the shard in memory
        if damage:
            raise damage
        return parts

    def verify(self) -> list[Path]:
        """Check every byte; remove and return the damaged shards."""
        damaged = []
        for shard in self.shards():
            try:
                read_tensors(shard)
            except DamagedShard:
                damaged.append(shard)
                self._discard(shard)
        return damaged

    def remove(self) -> None:
        for path in (*self.shards(), *self.folder.glob(f".*{PARTIAL_SUFFIX}"), self.folder / "recipe.json"):
            path.unlink(missing_ok=True)
        with suppress(OSError):  # a file that is not ours keeps the folder
            self.folder.rmdir()

    def _take_in(self, shard: Path) -> None:
        for position, (key, *details) in enumerate(read_index(shard)):
            self._places[key] = _Place(shard, position, *details)
        self._seen.add(shard)

    def _discard(self, shard: Path) -> None:
        log.warning("Dropped the damaged cache file %s; its entries will be computed again.", shard)
        shard.unlink(missing_ok=True)
        if shard in self._seen:
            self._seen.remove(shard)
            self._places = {key: place for key, place in self._places.items() if place.shard != shard}
