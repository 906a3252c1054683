"""Looking after the cache."""

from collections.abc import Sequence

import pandas as pd

from speechprobe.engine.job import PathLike
from speechprobe.errors import InputError
from speechprobe.extract.catalogue import SHORT_NAMES
from speechprobe.storage.cache import Store, cache_root
from speechprobe.workflows.arguments import as_list


def cache_list(cache: PathLike | None = None) -> pd.DataFrame:
    """Show what the cache holds.

    Parameters
    ----------
    cache : path, optional
        The cache's folder. By default ``SPEECHPROBE_CACHE``, or your user cache folder.

    Returns
    -------
    DataFrame
        For each store, its ``name``, the ``step`` that filled it, its ``entries`` and its ``megabytes``.

    Examples
    --------
    >>> _ = speechprobe.compute_features("new-audio", "mean_pitch", cache="my-cache")
    >>> speechprobe.cache_list("my-cache")[["step", "entries"]]
                   step  entries
    0    Checking audio        2
    1  Acoustic targets        2
    """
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
    """Check every byte of the cache. Damaged shards are removed, so that the next run computes their entries again.

    Parameters
    ----------
    cache : path, optional
        The cache's folder. By default ``SPEECHPROBE_CACHE``, or your user cache folder.

    Returns
    -------
    DataFrame
        For each store, its ``name``, its ``shards`` and how many were ``damaged``.

    Examples
    --------
    >>> _ = speechprobe.compute_features("new-audio", "mean_pitch", cache="my-cache")
    >>> speechprobe.cache_verify("my-cache")["damaged"].tolist()
    [0, 0]
    """
    rows = [(store.folder.name, len(store.shards()), len(store.verify())) for store in Store.all(cache_root(cache))]
    return pd.DataFrame(rows, columns=["name", "shards", "damaged"])


def cache_remove(names: str | Sequence[str], cache: PathLike | None = None) -> list[str]:
    """Remove stores from the cache.

    Parameters
    ----------
    names : str or list
        Names from `cache_list` or their starts, a model, or "all".
    cache : path, optional
        The cache's folder. By default ``SPEECHPROBE_CACHE``, or your user cache folder.

    Returns
    -------
    list
        The names of the stores that were removed.

    Examples
    --------
    >>> _ = speechprobe.compute_features("new-audio", "mean_pitch", cache="spare-cache")
    >>> len(speechprobe.cache_remove("targets", "spare-cache"))
    1
    """
    stores, chosen = list(Store.all(cache_root(cache))), dict[str, Store]()
    for name in as_list(names):
        matches = [s for s in stores if name == "all" or s.folder.name.startswith(name) or _is_of(name, s.label())]
        if not matches and name != "all":
            raise InputError(f"Nothing in the cache is named {name!r}. `speechprobe cache list` shows what it holds.")
        chosen |= {store.folder.name: store for store in matches}
    for store in chosen.values():
        store.remove()
    return list(chosen)


def _is_of(name: str, label: str) -> bool:
    """A model's short name and its hub id stand for each other."""
    full_names = [SHORT_NAMES[word].repository if word in SHORT_NAMES else word for word in (name, *label.split())]
    return full_names[0] in full_names[1:]
