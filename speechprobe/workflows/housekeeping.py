"""Looking after the cache."""

from collections.abc import Sequence

import pandas as pd

from speechprobe.errors import InputError
from speechprobe.storage.cache import Store, cache_root
from speechprobe.workflows.job import PathLike, as_list


def cache_list(cache: PathLike | None = None) -> pd.DataFrame:
    """A row for each store: its name, what it holds, its entries and its size."""
    rows = [
        (
            store.folder.name,
            store.label(),
            len(store.refresh()),
            round(sum(s.stat().st_size for s in store.shards()) / 1e6, 1),
        )
        for store in Store.all(cache_root(cache))
    ]
    return pd.DataFrame(rows, columns=["name", "step", "entries", "megabytes"])


def cache_verify(cache: PathLike | None = None) -> pd.DataFrame:
    """Check every byte. Damaged shards are removed, so that the next run computes their entries again."""
    rows = [(store.folder.name, len(store.shards()), len(store.verify())) for store in Store.all(cache_root(cache))]
    return pd.DataFrame(rows, columns=["name", "shards", "damaged"])


def cache_remove(names: str | Sequence[str], cache: PathLike | None = None) -> list[str]:
    """Remove the stores whose name starts with one of ``names`` or whose step mentions it; "all" removes every one."""
    stores, chosen = list(Store.all(cache_root(cache))), dict[str, Store]()
    for name in as_list(names):
        matches = [s for s in stores if name == "all" or s.folder.name.startswith(name) or name in s.label().split()]
        if not matches and name != "all":
            raise InputError(f"Nothing in the cache is named {name!r}. `speechprobe cache list` shows what it holds.")
        chosen |= {store.folder.name: store for store in matches}
    for store in chosen.values():
        store.remove()
    return list(chosen)
