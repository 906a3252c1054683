"""The one audio loader: it decodes, cuts, downmixes and resamples for everything else."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import soundfile
import soxr
import xxhash

from speechprobe.corpus.decoders import LONGEST_SECONDS, TOO_LONG, opened
from speechprobe.corpus.sources import Contents, Source, reading
from speechprobe.errors import Unusable

# These are often kept beside the WAV or FLAC file that was made from them.
ORIGINAL_SUFFIXES = set(".m4a .m4b .aac .wma .amr .3gp .webm .mp4 .mov .mkv .mka .avi".split())
AUDIO_SUFFIXES = ORIGINAL_SUFFIXES | set(
    ".wav .flac .mp3 .ogg .oga .opus .sph .aif .aiff .aifc .au .caf .w64 .wv".split()
)
SILENT_RANGE = 1e-4  # peak to peak: three steps of 16-bit audio, so that dither counts as silence
HIGHEST_PEAK = 32  # 30 dB over full scale; floats beyond it are integers that were never scaled
END_TOLERANCE = 0.1  # seconds by which a segment may overshoot its file; times in manifests are rounded
_BLOCK_FRAMES = 1 << 20


@dataclass(frozen=True)
class Audio:
    """A recording, or the part of it from ``start`` to ``end`` seconds. Without ``channel``, the mean of all.

    With ``contents``, it refuses to be read if its source is no longer the same.
    """

    source: Source
    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    contents: Contents | None = field(default=None, compare=False, repr=False)

    @property
    def identity(self) -> tuple:
        """The same for any kind of `Audio` that stands for the same samples."""
        return self.source, self.start, self.end, self.channel

    def load(self, rate: int) -> np.ndarray:
        """Mono float32 samples at ``rate``."""
        return self.decode(rate)[0]

    def decode(self, rate: int | None = None) -> tuple[np.ndarray, int]:
        """Mono float32 samples and their rate, which by default is the file's own."""
        with self._opened() as (file, _):
            rate, pieces = rate or file.samplerate, map(downmix, self._blocks(file))
            if rate == file.samplerate:
                return np.concatenate(list(pieces)), rate
            resampler = soxr.ResampleStream(file.samplerate, rate, 1)
            resampled = [resampler.resample_chunk(piece) for piece in pieces]
            return np.concatenate([*resampled, resampler.resample_chunk(np.zeros(0, np.float32), last=True)]), rate

    def inspect(self, pieces: list[np.ndarray] | None = None) -> dict[str, Any]:
        """Decode it all, and give its lengths, its rate and the digest of its samples.

        Raises `Unusable` with the cause. The mono samples are added to ``pieces``, if it is given.
        """
        with self._opened() as (file, by_ffmpeg):
            samples, measures = xxhash.xxh3_128(), []
            for block in self._blocks(file):
                mono = downmix(block) + np.float32(0)  # adding zero makes -0 and 0 the same bytes
                samples.update(mono.data)
                if pieces is not None:
                    pieces.append(mono)
                powers = (block.var(0).mean(), mono.var()) if block.shape[1] > 1 else (0, 0)
                measures.append((len(mono), mono.min(), mono.max(), *powers))
            _check_signal(np.array(measures, float), file.channels)
            return {
                "seconds": sum(measure[0] for measure in measures) / file.samplerate,
                "recording_seconds": file.frames / file.samplerate,
                "rate": file.samplerate,
                "samples": samples.hexdigest(),
                "by_ffmpeg": by_ffmpeg,
            }

    def channel_powers(self) -> np.ndarray:
        with self._opened() as (file, _):
            return np.mean([block.var(0) for block in self._blocks(file)], 0)

    @contextmanager
    def _opened(self) -> Iterator[tuple[soundfile.SoundFile, bool]]:
        is_segment = bool(self.start) or self.end is not None
        with reading(self.source, self.contents), opened(self.source, is_segment) as found, np.errstate(all="ignore"):
            yield found

    def _blocks(self, file: soundfile.SoundFile) -> Iterator[np.ndarray]:
        """(frames, channels) pieces."""
        wanted = self._seek(file)
        for done in range(0, wanted, _BLOCK_FRAMES):
            count = min(_BLOCK_FRAMES, wanted - done)
            block = file.read(count, "float32", always_2d=True)
            if len(block) < count:
                raise Unusable("corrupt: the file is cut short")
            yield block if self.channel is None else block[:, [self.channel]]

    def _seek(self, file: soundfile.SoundFile) -> int:
        """Go to the start and give the number of frames to read."""
        length = file.frames / file.samplerate
        if not file.frames:
            raise Unusable("empty: the file holds no samples")
        if self.channel is not None and not 0 <= self.channel < file.channels:
            raise Unusable(f"channel {self.channel} is wanted, but the file has {file.channels}")
        if self.start >= length or (self.end or 0) > length + END_TOLERANCE:
            raise Unusable(f"the segment from {self.start:g} s runs past the file's end at {length:.2f} s")
        first = round(self.start * file.samplerate)
        last = file.frames if self.end is None else min(file.frames, round(self.end * file.samplerate))
        if last <= first:
            raise Unusable("empty: the segment holds no samples")
        if (last - first) / file.samplerate > LONGEST_SECONDS:
            raise Unusable(TOO_LONG)
        if first:
            file.seek(first)
        return last - first


def resample(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    return samples if rate == new_rate else soxr.resample(samples, rate, new_rate)


def downmix(block: np.ndarray) -> np.ndarray:
    """The mean of (frames, channels) samples."""
    return sum(block.T[1:], block.T[0]) / np.float32(block.shape[1])


def _check_signal(measures: np.ndarray, channels: int) -> None:
    """Each row has a block's length, its lowest and highest sample, its channels' mean power, and their mean's power."""
    lengths, extremes = measures[:, 0], measures[:, 1:3]
    if not np.isfinite(extremes).all():
        raise Unusable("corrupt: the audio holds NaN or infinite samples")
    if np.abs(extremes).max() > HIGHEST_PEAK:
        raise Unusable(
            f"its samples reach {np.abs(extremes).max():.0f}, and floats must lie within -1 to 1; scale them"
        )
    of_channels, of_mean = np.average(measures[:, 3:], 0, lengths)
    # Even unrelated channels keep 1 / channels of their power in the mean.
    if of_mean < of_channels / channels / 5 and of_channels > SILENT_RANGE**2:
        raise Unusable("its channels cancel each other, as when one is inverted; keep just one of them")
    if np.ptp(extremes) < SILENT_RANGE:
        raise Unusable("silent: the audio holds no signal")
