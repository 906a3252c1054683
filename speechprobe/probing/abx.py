"""ABX phone discrimination (Schatz et al., 2013), with the conventions of fastabx and ZeroSpeech.

The error is how often X is nearer to B than to A, where A and X are the same phone and B is another. A and B share a
speaker and a context. Within speakers X has that speaker too, and across speakers it has another.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numba
import numpy as np
import pandas as pd

from speechprobe.extract.layers import frames_in
from speechprobe.progress import stop_if_asked

ITEMS = ("triphone", "phone", "any")
CONDITIONS = ("within", "across")
_TOUCHING = 1e-3  # seconds; a smaller gap between two phones is not a pause


class Limits(NamedTuple):
    """The first two are ZeroSpeech's. The others bound the states that are kept, however large the corpus."""

    group: int = 10  # items of one speaker, phone and context
    x_speakers: int = 5  # for each A and B
    speakers: int = 20
    items: int = 10_000


def abx_items(phones: pd.DataFrame, kind: str) -> pd.DataFrame:
    """From the ``id``, ``start``, ``end``, ``label`` and ``speaker`` of phones in order, items with a ``context`` too.

    A "triphone" item takes in its two neighbours. A "phone" item does not. With "any", they need not be the same.
    """
    if kind == "any":
        return phones.assign(context="")
    before, after = phones.shift(1), phones.shift(-1)
    has_before = (before["id"] == phones["id"]) & (phones["start"] - before["end"] < _TOUCHING)
    items = phones.assign(context=before["label"] + " " + after["label"])
    if kind == "triphone":
        items = items.assign(start=before["start"], end=after["end"])
    return items[has_before & has_before.shift(-1, fill_value=False)]


class AbxTask:
    """The items that take part, in the order given, and the cells of triplets that they form."""

    def __init__(self, items: pd.DataFrame, seed: int = 0, limits: Limits = Limits()):
        self._random, self._limits = np.random.default_rng(seed), limits
        self.items = self._sampled(items.reset_index(drop=True)).sort_index().reset_index(drop=True)

    def errors(self, frames: np.ndarray, ranges: np.ndarray) -> dict[str, pd.DataFrame]:
        """For each condition, the ``error`` for each ``speaker`` of A and B and each ordered ``pair`` of phones.

        ``frames`` is (frames, width) states, or (frames,) units. ``ranges`` has each item's first frame and the one
        after its last. The mean over the speakers and then over the pairs is the ABX error.
        """
        cells, batches = self._plan
        distances_of = (
            _angles(frames) if frames.ndim == 2 else lambda x, y: np.float32(1) * (frames[x, None] != frames[y])
        )
        errors, lengths = np.empty(len(cells)), ranges[:, 1] - ranges[:, 0]
        for numbers, x_items, other_items, places in batches:
            stop_if_asked()
            x_frames, other_frames = (frames_in(ranges[items]) for items in (x_items, other_items))
            x_edges, other_edges = (np.append(0, lengths[items].cumsum()) for items in (x_items, other_items))
            errors[numbers] = _cell_errors(distances_of(x_frames, other_frames), x_edges, other_edges, places)
        # Contexts and X's speakers are averaged first.
        table = cells.assign(error=errors).groupby(["is_across", "speaker", "pair"], as_index=False)["error"].mean()
        return {name: table[table["is_across"] == (name == "across")] for name in CONDITIONS}

    def _sampled(self, items: pd.DataFrame) -> pd.DataFrame:
        limits, random = self._limits, self._random
        items = items[items["speaker"].isin(random.permutation(sorted(set(items["speaker"])))[: limits.speakers])]
        items = items.sample(frac=1, random_state=random).groupby(["context", "speaker", "label"]).head(limits.group)
        # An item is of use if its speaker has another phone in that context, or if some speaker with its phone has.
        has_rival = items.groupby(["context", "speaker"])["label"].transform("nunique") > 1
        is_a = has_rival & (items.groupby(["context", "label"])["label"].transform("size") > 1)
        is_x, is_b = (is_a.groupby([items["context"], items[key]]).transform("any") for key in ("label", "speaker"))
        items = items[(is_x | is_b).astype(bool)]
        sizes = items["context"].value_counts().sort_index().sample(frac=1, random_state=random)
        return items[items["context"].isin(sizes.index[sizes.cumsum() - sizes < limits.items])]

    @cached_property
    def _plan(self) -> tuple[pd.DataFrame, list[Any]]:
        """The cells, and batches of cells whose distances come from one product."""
        grouped = self.items.groupby(["context", "speaker", "label"])
        members = [np.asarray(rows) for _, rows in sorted(grouped.indices.items())]
        groups = grouped.size().reset_index(name="size").rename_axis("a").reset_index()
        triples = groups.merge(groups.rename(columns={"a": "x", "speaker": "x_speaker"}), on=["context", "label"])
        triples = triples[(triples["a"] != triples["x"]) | (triples["size_x"] > 1)]
        rivals = groups.rename(columns={"a": "b", "label": "b_label"}).drop(columns="size")
        cells = triples.merge(rivals, on=["context", "speaker"]).query("a != b")
        cells = cells.assign(is_across=cells["a"] != cells["x"], pair=cells["label"] + " " + cells["b_label"])
        cells = (
            cells.sample(frac=1, random_state=self._random)
            .groupby(["is_across", "a", "b"])
            .head(self._limits.x_speakers)
        )
        cells, batches = cells.reset_index(drop=True), []
        numbers_of_groups = cells[["x", "a", "b"]].to_numpy(int)
        for numbers in cells.groupby(["context", "x_speaker"]).indices.values():
            x_items, x_places = _laid_out(members, numbers_of_groups[numbers, :1])
            other_items, other_places = _laid_out(members, numbers_of_groups[numbers, 1:])
            is_within = numbers_of_groups[numbers, :1] == numbers_of_groups[numbers, 1:2]
            batches.append((numbers, x_items, other_items, np.concatenate([x_places, other_places, is_within], 1)))
        return cells[["is_across", "speaker", "pair"]], batches


def abx_error(errors: pd.DataFrame) -> float:
    """From one condition of `AbxTask.errors`. NaN if it has no triplets."""
    return errors.groupby("pair")["error"].mean().mean()


def _laid_out(members: list[np.ndarray], groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The items of some groups end to end, and for each of ``groups`` where its own start and end among them."""
    distinct, positions = np.unique(groups, return_inverse=True)
    edges = np.cumsum([0, *(len(members[group]) for group in distinct)])
    places = np.stack([edges[positions], edges[positions + 1]], -1)
    return np.concatenate([members[group] for group in distinct]), places.reshape(len(groups), -1)


def _angles(states: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The angle between frames, as a share of π."""
    directions = states / np.maximum(np.linalg.norm(states, axis=1, keepdims=True), np.float32(1e-30))

    def between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        cosines = directions[first] @ directions[second].T
        return np.arccos(cosines.clip(-1, 1, out=cosines), out=cosines) / np.float32(np.pi)

    return between


@numba.njit(nogil=True)
def _warped(distances: np.ndarray, costs: np.ndarray, steps: np.ndarray) -> float:
    """The mean distance along the cheapest path, where ties go to the diagonal. The last two are room for one row."""
    rows, columns = distances.shape
    costs[:columns] = np.inf
    for row in range(rows):
        diagonal, diagonal_steps = np.float32(np.inf if row else 0), 0
        left, left_steps = np.float32(np.inf), 0
        for column in range(columns):
            up, up_steps = costs[column], steps[column]
            if diagonal <= left and diagonal <= up:
                left, left_steps = diagonal, diagonal_steps
            elif up < left:
                left, left_steps = up, up_steps
            left, left_steps = left + distances[row, column], left_steps + 1
            costs[column], steps[column] = left, left_steps
            diagonal, diagonal_steps = up, up_steps
    return costs[columns - 1] / np.float32(steps[columns - 1])


@numba.njit(nogil=True)
def _cell_errors(distances: np.ndarray, x_edges: np.ndarray, edges: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """``cells`` has the first and the after-last item of X, of A and of B, and whether X and A are the same items."""
    between = np.full((len(x_edges) - 1, len(edges) - 1), np.float32(-1))
    costs, steps = np.empty(distances.shape[1], np.float32), np.zeros(distances.shape[1], np.int64)
    errors = np.empty(len(cells))
    for number in range(len(cells)):
        x_first, x_after, a_first, a_after, b_first, b_after, is_within = cells[number]
        wrong, triplets = 0.0, 0
        for x in range(x_first, x_after):
            itself = a_first + x - x_first if is_within else -1
            for first, after in ((a_first, a_after), (b_first, b_after)):
                for other in range(first, after):
                    if between[x, other] < 0:
                        block = distances[x_edges[x] : x_edges[x + 1], edges[other] : edges[other + 1]]
                        between[x, other] = _warped(block, costs, steps)
            for a in range(a_first, a_after):
                if a != itself:
                    for b in range(b_first, b_after):
                        wrong += (between[x, b] < between[x, a]) + 0.5 * (between[x, b] == between[x, a])
                        triplets += 1
        errors[number] = wrong / triplets
    return errors
