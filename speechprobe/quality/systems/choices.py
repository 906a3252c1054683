"""What an evaluation resamples, and which system the others are set against."""

from collections.abc import Sequence

import pandas as pd

from speechprobe.corpus.systems import Systems
from speechprobe.errors import InputError, unknown

_FEWEST_SPEAKERS = 8


def resampled_units(systems: Systems, clips: pd.DataFrame, group: str | None) -> tuple[pd.Series, str]:
    """What intervals resample: the speakers, if each sentence is one speaker's and they are many, or else sentences."""
    groups = clips["speaker"]
    if group:
        groups = pd.Series(systems.corpus.column(group), systems.corpus.ids, dtype="str").reindex(clips.index)
    by_sentence = groups.groupby(clips["sentence"])
    nested = (by_sentence.nunique() == 1).all()
    if group and not nested:
        raise InputError(f"--group {group} needs one value for each sentence, the same in every system.")
    if nested and (group or groups.nunique() >= _FEWEST_SPEAKERS):
        return by_sentence.transform("first"), group or "speaker"
    return clips["sentence"], "sentence"


def baseline_system(named: str | None, names: Sequence[str], natural: str | None) -> str | None:
    """The system that the others are set against: by default the noisy input, or the first of two."""
    if named is not None and named not in names:
        raise unknown("system", named, names)
    tested = [name for name in names if name != natural]
    noisy = (name for name in tested if name.casefold() in ("noisy", "input", "degraded", "baseline"))
    return named or next(noisy, tested[0] if len(tested) == 2 else None)
