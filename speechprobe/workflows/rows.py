"""Matching the tables and columns that `probe` is given, so that no row gets another's speaker or label."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from speechprobe.corpus.sources import as_array
from speechprobe.errors import InputError, listed


class Rows:
    """``targets`` in the order of the vectors. ``ids`` names the vectors' rows, if they came from `embed`."""

    def __init__(self, targets: Any, ids: Sequence[str] | None):
        given = pd.DataFrame(as_array(targets) if hasattr(targets, "detach") else targets)
        named = given.set_index("id") if "id" in given else given
        self._order = np.arange(len(given)) if ids is None else _positions(named.index, ids)
        self._is_reordered = not np.array_equal(self._order, np.arange(len(given)))
        self.targets = named.iloc[self._order]
        self._given_indexes = [given.index, named.index]
        self._keys = [self.targets.index, given.index[self._order], *([] if ids is None else [pd.Index(ids)])]

    def column(self, name: str, values: Any) -> pd.Series | None:
        """A value for each row: by key for a Series or dict, and by position for a list or array."""
        if values is None:
            return None
        if isinstance(values, pd.DataFrame):
            values = values.set_index("id") if "id" in values and values.shape[1] > 1 else values
            if values.shape[1] != 1:
                raise InputError(f"{name} needs one column, not {values.shape[1]}.")
            values = values.iloc[:, 0]
        if isinstance(values, pd.Series | Mapping):
            return self._by_key(name, pd.Series(values))
        array = as_array(values)
        return self._by_position(name, pd.Series(array[:, 0] if array.shape[1:] == (1,) else list(array)))

    def _by_key(self, name: str, values: pd.Series) -> pd.Series:
        if any(values.index.equals(index) for index in self._given_indexes):
            return values.iloc[self._order].reset_index(drop=True)
        if values.index.is_unique:
            for keys in self._keys:
                # Row numbers that were merely counted from 0 are no keys into a table that has been filtered.
                is_subset_of_numbers = _is_counted(keys) and len(values) != len(keys)
                if keys.isin(values.index).all() and not is_subset_of_numbers:
                    return values.loc[keys].reset_index(drop=True)
        if _is_in_order(values.index) and not _is_shuffled(self._given_indexes[0]):
            return self._by_position(name, values)
        raise InputError(
            f"The index of {name} ({listed(values.index, 3)}) does not match the targets' ({listed(self._keys[0], 3)}). "
            f"Give both the same index, or pass {name} as a list if its rows are in the same order."
        )

    def _by_position(self, name: str, values: pd.Series) -> pd.Series:
        if self._is_reordered:
            raise InputError(f"The targets were matched with the vectors by id, so give {name} as a Series by id too.")
        if len(values) != len(self.targets):
            raise InputError(f"{name} has {len(values)} entries for {len(self.targets)} rows.")
        return values.reset_index(drop=True)


def _positions(index: pd.Index, ids: Sequence[str]) -> np.ndarray:
    """Where each of the vectors' rows is in the targets."""
    names = index.map(str)
    if list(names) == list(ids) or (index.name != "id" and _is_in_order(index) and not names.isin(ids).all()):
        return np.arange(len(index))
    if not names.is_unique or not pd.Index(ids).isin(names).all():
        raise InputError(
            f"The targets' ids ({listed(names, 3)}) differ from the embeddings' ({listed(ids, 3)}). "
            "Give each of the embeddings' ids one row, in the index or in a column `id`."
        )
    return names.get_indexer(pd.Index(ids))


def _is_in_order(index: pd.Index) -> bool:
    """Whether the index is only row numbers, perhaps of a table that was filtered or joined from several."""
    return pd.api.types.is_integer_dtype(index) and (index.is_monotonic_increasing or not index.is_unique)


def _is_shuffled(index: pd.Index) -> bool:
    return pd.api.types.is_integer_dtype(index) and not _is_in_order(index)


def _is_counted(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))
