"""What a paper asks next: which model is better, how subgroups differ, and which classes are confused."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from speechprobe.errors import InputError
from speechprobe.probing.intervals import difference_test
from speechprobe.probing.names import BEST
from speechprobe.probing.probes import HeldOutPredictions
from speechprobe.probing.scoreboard import Layers, Scoreboard, bounded
from speechprobe.probing.verdict import holm

_MOST_SUBGROUPS = 50


def model_comparisons(board: Scoreboard, chosen: Mapping[str, HeldOutPredictions]) -> list[pd.DataFrame]:
    """For each pair of models, ``model`` minus ``against``, where each fold uses the layer that it chose."""
    draws = {model: board.scores.score_draws(held_out) for model, held_out in chosen.items()}
    tables = []
    for first, second in combinations(draws, 2):
        columns = {
            "target": board.labels.names,
            "model": first,
            "against": second,
            "metric": board.scores.metrics,
            "score": draws[first][0],
            "score_against": draws[second][0],
            **difference_test(draws[first] - draws[second], board.scores.units),
        }
        tables.append(pd.DataFrame(columns)[board.flags == ""])
    return tables


def check_subgroups(values: pd.Series) -> None:
    if not 2 <= values.nunique() <= _MOST_SUBGROUPS:
        raise InputError(
            f"--by needs a column with 2 to {_MOST_SUBGROUPS} different values, and {values.name} has {values.nunique()}."
        )


def subgroup_scores(
    board: Scoreboard, model: str, layers: Layers, subgroups: pd.Series
) -> tuple[list[pd.DataFrame], list[pd.DataFrame]]:
    """Each layer's score within each subgroup; and for `BEST`, which must be among them, each pair's difference.

    ``subgroups`` has a value for each row, and is named after its column. The probes are the same for all subgroups.
    """
    of_test_rows = subgroups.iloc[board.split.test_rows]
    within = {
        name: board.scores_within((of_test_rows == name).to_numpy()) for name in sorted(of_test_rows.dropna().unique())
    }
    names = {"model": model, "target": board.labels.names, "metric": board.scores.metrics, "by": subgroups.name}
    scores, differences = [], []
    for subgroup, part in within.items():
        for layer, held_out in layers.items():
            bounds = bounded("score", np.where(part.is_scorable, part.score(held_out), np.nan))
            columns = {**names, "subgroup": subgroup, "layer": layer, **bounds, "n": part.rows, "units": part.units}
            scores.append(pd.DataFrame(columns)[board.flags == ""])
    draws = {subgroup: part.score_draws(layers[BEST]) for subgroup, part in within.items()}
    for first, second in combinations(within, 2):
        test = difference_test(draws[first] - draws[second], np.minimum(within[first].units, within[second].units))
        columns = {**names, "subgroup": first, "against": second, **test}
        differences.append(pd.DataFrame(columns)[within[first].is_scorable & within[second].is_scorable])
    return scores, differences


def confusions(board: Scoreboard, model: str, layers: Layers, names: list[str]) -> list[pd.DataFrame]:
    """For each class target at its layer in ``names``, a row for each true and predicted class that occur together."""
    tables = []
    for column in np.flatnonzero(board.labels.is_class & (board.flags == "")).tolist():
        counts = board.scores.confusion(layers[names[column]], column)
        classes, (true, predicted) = np.array(board.labels.classes[column]), np.nonzero(counts)
        columns = {"model": model, "target": board.labels.names[column], "layer": names[column]}
        cells = {"true": classes[true], "predicted": classes[predicted], "count": counts[true, predicted]}
        tables.append(pd.DataFrame(columns | cells))
    return tables


def corrected(tests: pd.DataFrame) -> pd.DataFrame:
    """With ``p`` corrected by Holm's method for all the rows, and the plain one in ``p_uncorrected``."""
    return tests.assign(p=holm(tests["p"].to_numpy()), p_uncorrected=tests["p"]) if len(tests) else tests
