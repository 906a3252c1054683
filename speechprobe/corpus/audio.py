"""The one audio loader: it decodes, cuts, downmixes and resamples for everything else."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

from speechprobe.corpus.sources import Source
from speechprobe.errors import Unusable, UnusableNow
from speechprobe.storage.digest import digest, file_digest

DECODABLE = {".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph", ".aif", ".aiff", ".au", ".caf", ".w64"}
NEEDS_CONVERSION = {".m4a", ".aac", ".wma", ".webm", ".amr"}
AUDIO_SUFFIXES = DECODABLE | NEEDS_CONVERSION
LONGEST_SECONDS = 4 * 3600
SILENT_RANGE = 1e-4  # peak to peak: three steps of 16-bit audio, so that dither counts as silence
END_TOLERANCE = 0.1  # seconds by which a segment may overshoot its file; times in manifests are rounded
_SYSTEM_ERROR = 2  # libsndfile's code
_BLOCK_FRAMES = 1 << 20
_UNKNOWN_SIZE = 0x7FFF0000  # programs that stream a WAV put a size near 2 or 4 GB in its header


@dataclass(frozen=True)
class Audio:
    """A recording, or the part of it from ``start`` to ``end`` seconds. Without ``channel``, the mean of all."""

    source: Source
    start: float = 0.0
    end: float | None = None
    channel: int | None = None

    def load(self, rate: int) -> np.ndarray:
        """Mono float32 samples at ``rate``."""
        return self.decode(rate)[0]

    def decode(self, rate: int | None = None) -> tuple[np.ndarray, int]:
        """Mono float32 samples and their rate, which by default is the file's own."""
        with _opened(self.source) as file:
            rate, pieces = rate or file.samplerate, self._blocks(file)
            if rate == file.samplerate:
                return np.concatenate(list(pieces)), rate
            resampler = soxr.ResampleStream(file.samplerate, rate, 1)
            resampled = [resampler.resample_chunk(piece) for piece in pieces]
            return np.concatenate([*resampled, resampler.resample_chunk(np.zeros(0, np.float32), last=True)]), rate

    def inspect(self) -> dict[str, float]:
        """Decode it all, and give its lengths and rate. Raises `Unusable` if it is corrupt, empty or silent."""
        with _opened(self.source) as file:
            facts = facts_of(self._blocks(file), file.samplerate)
            is_segment = self.start or self.end is not None
            return facts | {"recording_seconds": file.frames / file.samplerate} if is_segment else facts

    def _blocks(self, file: soundfile.SoundFile) -> Iterator[np.ndarray]:
        wanted = self._seek(file)
        # libsndfile's MP3 decoder clicks at each new read, so an MP3 is read in one piece.
        step = wanted if file.format == "MP3" else _BLOCK_FRAMES
        for done in range(0, wanted, step):
            block = file.read(min(step, wanted - done), "float32", always_2d=True)
            yield _downmix(block) if self.channel is None else np.ascontiguousarray(block[:, self.channel])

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
            raise Unusable(f"too long: the limit is {LONGEST_SECONDS // 3600} hours; cut it with start and end")
        if first:
            file.seek(first)
        return last - first


def facts_of(blocks: Iterable[np.ndarray], rate: int) -> dict[str, float]:
    extents = np.array([(len(block), block.min(), block.max()) for block in blocks if len(block)])
    if not len(extents):
        raise Unusable("empty: the file holds no samples")
    if not np.isfinite(extents).all():
        raise Unusable("corrupt: the audio holds NaN or infinite samples")
    if np.ptp(extents[:, 1:]) < SILENT_RANGE:
        raise Unusable("silent: the audio holds no signal")
    return dict.fromkeys(("seconds", "recording_seconds"), extents[:, 0].sum() / rate) | {"rate": rate}


def resample(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    return samples if rate == new_rate else soxr.resample(samples, rate, new_rate)


def source_digest(source: Source) -> str:
    with _reading(source):
        return file_digest(source) if isinstance(source, Path) else digest(source.read_bytes())


def _downmix(block: np.ndarray) -> np.ndarray:
    return sum(block.T[1:], block.T[0]) / np.float32(block.shape[1])


@contextmanager
def _reading(source: Source) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise UnusableNow(f"file not found: {error.filename}") from error
    except OSError as error:
        raise UnusableNow(f"cannot read {error.filename or source}: {error.strerror or error}") from error


@contextmanager
def _opened(source: Source) -> Iterator[soundfile.SoundFile]:
    with _reading(source), source.open("rb") if isinstance(source, Path) else io.BytesIO(source.read_bytes()) as stream:
        head, size = stream.read(1024), stream.seek(0, io.SEEK_END)
        stream.seek(0)
        try:
            with soundfile.SoundFile(source if isinstance(source, Path) else stream) as file:
                if _is_cut_short(file, head, size):
                    raise Unusable("corrupt: the file is cut short")
                yield file
        except soundfile.LibsndfileError as error:
            if error.code == _SYSTEM_ERROR:
                raise UnusableNow(f"cannot read the file: {error.error_string}") from error
            raise Unusable(_why_undecodable(source, head, error.error_string)) from error


def _is_cut_short(file: soundfile.SoundFile, head: bytes, size: int) -> bool:
    """libsndfile reads what there is without complaint, so the length that the header states is checked here."""
    if sizes := re.search(r"^\s*(?:data|SSND) : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE):
        return int(sizes[2]) + 8 < int(sizes[1]) < _UNKNOWN_SIZE
    if file.format == "MP3":
        stated = re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)", head, re.DOTALL)
        return stated is not None and int.from_bytes(stated[1]) > 1.02 * size
    count = re.search(rb"sample_count -i (\d+)", head) if file.format == "NIST" else None
    return count is not None and int(count[1]) > file.frames * file.channels


def _why_undecodable(source: Source, head: bytes, complaint: str) -> str:
    if not head:
        return "empty: the file has no bytes"
    if head.startswith(b"NIST_1A") and b"shorten" in head:
        return "shorten-compressed SPHERE is not supported: convert it with `sph2pipe -f wav`"
    if head[4:8] == b"ftyp" or (isinstance(source, Path) and source.suffix.lower() in NEEDS_CONVERSION):
        return "this codec is not supported: convert the file with `ffmpeg -i FILE FILE.flac`"
    return f"corrupt, or not audio: {complaint}"
