"""Targets of single frames: Praat's pitch, intensity and formants, read at each frame's time."""

import math
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from speechprobe.errors import Unusable, first_line
from speechprobe.features.acoustic import RATE
from speechprobe.features.settings import Thresholds
from speechprobe.features.target import Family
from speechprobe.storage.shards import Entry

TRACKS, FORMANTS = ("f0", "intensity"), ("f1", "f2", "f3")
_REFERENCE_HZ = 100
_DIGITAL_SILENCE = -100  # dB; Praat gives -300 where the samples are zero, which would decide R² by itself


def read_tracks(samples: np.ndarray, times: Sequence[float], thresholds: Thresholds, with_formants: bool) -> Entry:
    """A row for each time and a column for each track. The record has the sum and count of all of `TRACKS`' frames."""
    import parselmouth  # GPL, so imported only by the work that needs it

    sound = parselmouth.Sound(samples.astype(np.float64), RATE)
    try:
        pitch = sound.to_pitch(None, thresholds.pitch_floor, thresholds.pitch_ceiling)
        intensity = sound.to_intensity()
        formants = sound.to_formant_burg(maximum_formant=thresholds.formant_ceiling) if with_formants else None
    except parselmouth.PraatError as error:
        raise Unusable(f"Praat cannot track it: {first_line(error)}") from error
    hertz, levels = pitch.selected_array["frequency"], intensity.values[0]
    decibels = np.array([intensity.get_value(time) for time in times])
    columns = [
        _semitones(np.array([pitch.get_value_at_time(time) for time in times])),
        np.where(decibels > _DIGITAL_SILENCE, decibels, math.nan),
    ]
    if formants:
        columns += [np.array([formants.get_value_at_time(number, time) for time in times]) for number in (1, 2, 3)]
    whole = _semitones(hertz[hertz > 0]), levels[levels > _DIGITAL_SILENCE]
    return Entry([[float(track.sum()), len(track)] for track in whole], {"tracks": np.stack(columns, 1)})


def _semitones(hertz: np.ndarray) -> np.ndarray:
    return 12 * np.log2(hertz / _REFERENCE_HZ)


FRAME = Family(
    "frame", 1, "frame", read_tracks, ("pitch_floor", "pitch_ceiling", "formant_ceiling"), ("praat-parselmouth",)
)
for _name, _unit, _description in (
    ("f0", "semitones re 100 Hz", "pitch, on voiced frames"),
    ("f0_centred", "semitones", "pitch less the speaker's mean, on voiced frames"),
    ("intensity", "dB", "Praat's intensity"),
    ("intensity_centred", "dB", "intensity less the speaker's mean"),
    ("f1", "Hz", "first formant, on voiced frames of vowels"),
    ("f2", "Hz", "second formant, on voiced frames of vowels"),
    ("f3", "Hz", "third formant, on voiced frames of vowels"),
):
    FRAME.add(_name, _unit, _description, itemgetter(_name))
