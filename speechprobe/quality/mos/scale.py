"""The range that ratings lie in."""

import pandas as pd

from speechprobe.errors import InputError, listed

Scale = tuple[float, float]
OPINION: Scale = (1.0, 5.0)
_USUAL: tuple[Scale, ...] = (OPINION, (0.0, 1.0), (0.0, 5.0), (1.0, 7.0), (-3.0, 3.0), (0.0, 10.0), (0.0, 100.0))
_NEARLY_ALL = 0.9


def usual_scale(ratings: pd.Series) -> Scale:
    fitting = (scale for scale in _USUAL if ratings.between(*scale).mean() >= _NEARLY_ALL)
    return next(fitting, (ratings.min(), ratings.max()))


def is_on_scale(ratings: pd.Series, scale: Scale) -> bool:
    """Not if they lie outside it, nor if they all fit a usual scale that is narrower."""
    narrower = (usual for usual in _USUAL if usual[1] - usual[0] < scale[1] - scale[0])
    return bool(ratings.between(*scale).all()) and not any(ratings.between(*usual).all() for usual in narrower)


def find_scale(ratings: pd.Series, given: Scale | None = None) -> Scale:
    """``given``; or else the first usual scale that nearly all ratings fit, so that the few others show as slips."""
    known = ratings.dropna()
    if known.nunique() < 2:
        raise InputError(f"The ratings in {ratings.name} are constant or missing, so there is nothing to predict.")
    if given and not given[0] < given[1]:
        raise InputError("--scale takes the lowest rating and then the highest.")
    low, high = given or usual_scale(known)
    if len(outside := known[~known.between(low, high)]):
        raise InputError(
            f"{len(outside)} rating(s) in {ratings.name} lie outside the scale {low:g} to {high:g}: "
            f"{listed(f'{name} ({value:g})' for name, value in outside.items())}. Correct them, or give --scale LOW HIGH."
        )
    return float(low), float(high)
