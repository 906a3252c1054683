"""Finding a metric's weights: in the user's folder, in a package, or by download."""

import functools
import importlib.util
import os
from pathlib import Path

from speechprobe.errors import InputError, SpeechprobeError, listed
from speechprobe.quality.metrics.definition import Weights
from speechprobe.storage import hub
from speechprobe.storage.digest import file_digest
from speechprobe.storage.downloads import download


def weights_folder(folder: str | os.PathLike[str] | None) -> Path | None:
    """Where the user keeps metrics' weights."""
    named = folder or os.environ.get("SPEECHPROBE_WEIGHTS")
    if not named:
        return None
    path = Path(named).expanduser().absolute()
    if not path.is_dir():
        raise InputError(f"The weights folder {named} does not exist.")
    return path


def present(weights: Weights, supplied: Path | None, cache: Path) -> Path | None:
    """The folder on this machine that holds all the files, if there is one."""
    folder = _folder(weights, supplied, cache)
    return folder if folder and all((folder / name).is_file() for name in weights.files) else None


def fetch(weights: Weights, supplied: Path | None, cache: Path) -> dict[str, tuple[Path, str]]:
    """Each file's path and SHA-256. Any but the published ones would be a stand-in, and are refused."""
    folder = present(weights, supplied, cache) or _download(weights, supplied, cache)
    found = {name: (folder / name, _sha256(folder / name)) for name in weights.files}
    for name, (path, checksum) in found.items():
        if weights.files[name] not in (None, checksum):
            raise InputError(f"{path} is not the published file: its SHA-256 should be {weights.files[name]}.")
    return found


def _folder(weights: Weights, supplied: Path | None, cache: Path) -> Path | None:
    scheme, _, place = weights.source.partition(":")
    if scheme == "folder":
        return Path(place)
    if supplied and (supplied / weights.name).is_dir():
        return supplied / weights.name
    if scheme == "package":
        package, _, inside = place.partition("/")
        spec = importlib.util.find_spec(package)
        return Path(spec.origin).parent / inside if spec and spec.origin else None
    if scheme == "hub":
        repository, revision = place.split("@")
        return hub.downloaded(repository, revision, next(iter(weights.files)))
    return cache / "downloads" / weights.name


def _download(weights: Weights, supplied: Path | None, cache: Path) -> Path:
    scheme, _, place = weights.source.partition(":")
    folder = _folder(weights, supplied, cache)
    try:
        if supplied and folder == supplied / weights.name:
            raise InputError(f"{folder} is incomplete.")
        if scheme == "hub":
            repository, revision = place.split("@")
            folder = hub.snapshot(repository, list(weights.files), revision)
        elif folder and scheme.startswith("http"):
            for name, checksum in weights.files.items():
                download(f"{weights.source}/{name}", folder / name, checksum and f"sha256:{checksum}")
        if not folder or not all((folder / name).is_file() for name in weights.files):
            raise InputError(f"{weights.source} lacks its files.")
    except SpeechprobeError as error:
        raise InputError(
            f"{str(error).partition('. Check')[0].rstrip('.')}. To supply them yourself, put {listed(weights.files)} "
            f"from {weights.source} into DIR/{weights.name}/ and pass --weights DIR."
        ) from error
    return folder


def _sha256(path: Path) -> str:
    status = path.stat()
    return _cached_sha256(path.resolve(), status.st_size, status.st_ctime_ns)


@functools.cache
def _cached_sha256(path: Path, size: int, changed: int) -> str:
    return file_digest(path, "sha256")
