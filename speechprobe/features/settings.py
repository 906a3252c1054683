"""The thresholds that targets depend on."""

from dataclasses import dataclass

from speechprobe.errors import InputError


@dataclass(frozen=True)
class Thresholds:
    """Pitch range and highest formant in Hz, and the seconds that a silence and a long silence must exceed."""

    pitch_floor: float = 75.0
    pitch_ceiling: float = 600.0
    silence: float = 0.145
    long_silence: float = 0.5
    formant_ceiling: float = 5500.0

    def __post_init__(self) -> None:
        if not 0 < self.pitch_floor < self.pitch_ceiling:
            raise InputError("The pitch floor must be above 0 Hz and below the ceiling.")
        if not 0 <= self.silence <= self.long_silence:
            raise InputError("The silence threshold must lie between 0 s and the long-silence threshold.")
        if not 2000 <= self.formant_ceiling <= 8000:
            raise InputError("The formant ceiling must lie between 2000 and 8000 Hz.")
