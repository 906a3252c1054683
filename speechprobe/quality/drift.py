"""Long-form consistency: a measure followed through a clip in chunks of 2 s, a second apart (Ozkose et al.)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

CHUNK_SECONDS, HOP_SECONDS = 2, 1
SHORTEST_SECONDS = 5
STATISTICS = ("mean", "deviation", "slope", "first_to_last")


def chunks(length: int, rate: int) -> Iterator[slice]:
    """The last one is moved back to end with the clip, since a shorter chunk would score lower and look like drift."""
    size = CHUNK_SECONDS * rate
    for start in [*range(0, length - size, HOP_SECONDS * rate), length - size]:
        yield slice(start, start + size)


def summarise(followed: pd.DataFrame) -> pd.DataFrame:
    """From rows of ``id``, ``position`` (0 to 1) and ``value`` in order, to `STATISTICS` by id.

    The slope is the least-squares change over the whole clip.
    """
    rows = {
        name: (
            own["value"].mean(),
            own["value"].std(ddof=0),
            np.polyfit(own["position"], own["value"], 1)[0],
            np.diff(own["value"].iloc[[0, -1]]).item(),
        )
        for name, own in followed.dropna(subset="value").groupby("id", sort=False)
        if len(own) > 1
    }
    return pd.DataFrame.from_dict(rows, orient="index", columns=list(STATISTICS), dtype=float)
