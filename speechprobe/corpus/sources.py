"""Where audio bytes come from, and how to tell that they have changed."""

import functools
import io
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from speechprobe.errors import InputError, Unusable, UnusableNow
from speechprobe.storage.digest import digest, file_digest

MOST_CHANNELS = 64


@dataclass(frozen=True, eq=False)
class Samples:
    """Audio in memory: (samples,), (samples, channels) or (channels, samples). Integers are full-scale PCM."""

    array: np.ndarray
    rate: int

    def __post_init__(self) -> None:
        if self.array.ndim not in (1, 2) or (self.array.ndim == 2 and min(self.array.shape) > MOST_CHANNELS):
            raise InputError(f"An array of shape {self.array.shape} is not one recording.")
        if self.array.dtype.kind != "f" and self.array.dtype not in (np.int16, np.int32):
            raise InputError(f"Audio arrays hold floats, int16 or int32, not {self.array.dtype}.")

    def channels_last(self) -> np.ndarray:
        """As float32, and with two axes only if it came with two."""
        samples = self.array.T if self.array.ndim == 2 and self.array.shape[0] < self.array.shape[1] else self.array
        scale = np.iinfo(samples.dtype).max + 1 if samples.dtype.kind == "i" else 1
        return (samples / scale).astype(np.float32)

    def read_bytes(self) -> bytes:
        file = io.BytesIO()
        # AU, since a float WAV is stamped with the time and would never have the same digest twice.
        soundfile.write(file, self.channels_last(), self.rate, "FLOAT", format="AU")
        return file.getvalue()


@dataclass(frozen=True)
class ParquetCell:
    """Encoded audio, or an array of samples, in a Hugging Face Parquet file."""

    path: Path
    column: str
    row_group: int
    row: int

    def read_bytes(self) -> bytes:
        cell = _row_group(self.path, self.path.stat().st_mtime_ns, self.column, self.row_group)[self.row]
        if cell and cell.get("bytes") is not None:
            return cell["bytes"]
        if cell and cell.get("array") is not None:
            return Samples(np.array(cell["array"], np.float32), cell["sampling_rate"]).read_bytes()
        if cell and cell.get("path"):
            return (self.path.parent / cell["path"]).read_bytes()
        raise Unusable("the row holds no audio")


@functools.lru_cache(maxsize=4)
def _row_group(path: Path, modified: int, column: str, row_group: int) -> list[dict | None]:
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(path).read_row_group(row_group, [column])[column].to_pylist()


@dataclass(frozen=True, eq=False)
class Encoded:
    """An audio file's contents in memory: bytes, or an Arrow scalar, which reads them only when they are wanted."""

    data: Any

    def read_bytes(self) -> bytes:
        return self.data if isinstance(self.data, bytes) else self.data.as_py()


@dataclass(frozen=True)
class Command:
    """A shell command that prints an audio file. Readers make one only when the user has allowed commands."""

    line: str
    folder: Path

    @classmethod
    def if_allowed(cls, line: str, folder: Path, allowed: bool, found_in: Path) -> "Command":
        if not allowed:
            raise InputError(
                f"{found_in} holds shell commands, such as {line[:80]!r}. "
                "If you trust the file, pass --allow-commands to run them."
            )
        return cls(line, folder)

    def read_bytes(self) -> bytes:
        run = subprocess.run(self.line, shell=True, cwd=self.folder, stdin=subprocess.DEVNULL, capture_output=True)
        if run.returncode:
            complaint = run.stderr.decode(errors="replace").strip()[-200:]
            raise UnusableNow(f"its command ended with status {run.returncode}: {complaint}")
        return run.stdout


Source = Path | Samples | ParquetCell | Encoded | Command


def as_array(values: Any) -> np.ndarray:
    """Also for a tensor that is on a GPU, has a gradient, or is of a type that NumPy lacks."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.element_size() < 4 else values
    return np.asarray(values)


class Contents(NamedTuple):
    """The digest of a source's bytes, and its file's `stamp` at that time."""

    digest: str
    stamp: Any


def contents_of(source: Source) -> Contents:
    with reading(source):
        before = stamp(source)
        return Contents(file_digest(source) if isinstance(source, Path) else digest(source.read_bytes()), before)


def stamp(source: Source) -> tuple[int, int, int] | None:
    """Changes whenever the source's file does."""
    path = source.path if isinstance(source, ParquetCell) else source
    if not isinstance(path, Path):
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def reading(source: Source, expected: Contents | None = None) -> Iterator[None]:
    """Results are cached by content, so one that came from other contents than ``expected`` must not be kept."""

    def check_unchanged() -> None:
        if (
            expected is not None
            and stamp(source) != expected.stamp
            and contents_of(source) != (expected.digest, before)
        ):
            raise UnusableNow("the file changed while speechprobe was working on it")

    try:
        before = stamp(source)
        try:
            yield
        except Unusable:
            check_unchanged()
            raise
        check_unchanged()
    except FileNotFoundError as error:
        raise UnusableNow(f"file not found: {error.filename}") from error
    except OSError as error:
        raise UnusableNow(f"cannot read {error.filename or source}: {error.strerror or error}") from error
