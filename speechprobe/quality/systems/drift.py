"""Long-form consistency: how a measure changes over the chunks of a clip (Ozkose et al.)."""

import numpy as np
import pandas as pd

STATISTICS = ("mean", "deviation", "slope", "first_to_last")


def summarise(followed: pd.DataFrame) -> pd.DataFrame:
    """From rows of ``id``, ``position`` (0 to 1) and ``value`` in order, to `STATISTICS` by id.

    The slope is the least-squares change over the whole clip.
    """
    rows = {
        name: (
            chunks["value"].mean(),
            chunks["value"].std(ddof=0),
            np.polyfit(chunks["position"], chunks["value"], 1)[0],
            np.diff(chunks["value"].iloc[[0, -1]]).item(),
        )
        for name, chunks in followed.dropna(subset="value").groupby("id", sort=False)
        if len(chunks) > 1
    }
    return pd.DataFrame.from_dict(rows, orient="index", columns=list(STATISTICS), dtype=float)
