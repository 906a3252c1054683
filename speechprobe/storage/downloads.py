"""Downloads that are checked against a known hash."""

import asyncio
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

from speechprobe.errors import SpeechprobeError, first_line
from speechprobe.progress import bar
from speechprobe.storage.atomic import naming_full_disk
from speechprobe.storage.digest import file_digest
from speechprobe.storage.locks import lock

ATTEMPTS, STALL_SECONDS = 5, 60


def download(url: str, path: Path, checksum: str | None) -> Path:
    """Fetch ``url`` to ``path``, resuming an earlier try. ``checksum`` reads ``"sha256:..."`` or ``"md5:..."``."""

    def is_wrong(file: Path) -> bool:
        return checksum is not None and file_digest(file, checksum.partition(":")[0]) != checksum.partition(":")[2]

    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".part")
    with naming_full_disk(path.parent), lock(path.with_name(f".{path.name}.lock")):
        if path.exists():
            if is_wrong(path):
                raise SpeechprobeError(f"{path} does not have the published checksum. Move it away and try again.")
            return path
        for attempt in range(1, ATTEMPTS + 1):
            try:
                _continue_download(url, partial)
                break
            except requests.RequestException as error:
                cut_short = isinstance(error, requests.exceptions.ChunkedEncodingError | requests.ReadTimeout)
                if attempt == ATTEMPTS or not cut_short:
                    raise SpeechprobeError(f"Could not download {url}: {first_line(error)}") from error
        if is_wrong(partial):
            partial.unlink()
            raise SpeechprobeError(f"What {url} sent does not have the published checksum; it was discarded.")
        return partial.replace(path)


def _continue_download(url: str, partial: Path) -> None:
    done = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={done}-"} if done else {})
    with requests.get(url, headers=headers, stream=True, timeout=STALL_SECONDS) as response:
        if response.status_code == requests.codes.range_not_satisfiable:
            return
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:
            done = 0
        total = done + int(response.headers.get("Content-Length", 0))
        with (
            partial.open("ab" if done else "wb") as file,
            bar(partial.stem, total or None, "B", initial=done, unit_scale=True) as progress,
        ):
            try:
                for block in response.iter_content(1 << 16):
                    progress.update(file.write(block))
            except requests.ConnectionError as error:  # which is how requests reports a stall during the body
                raise requests.ReadTimeout(first_line(error)) from error


def conda_package(name: str, version: str, sha256: str, root: Path) -> Path:
    """The unpacked folder of a conda-forge data package, found by name on first use."""
    folder = root / "downloads" / f"{name}-{version}"
    if folder.exists():
        return folder
    import rattler
    from rattler.package_streaming import extract

    async def find() -> str:
        spec = f"{name} =={version}"
        found = await rattler.Gateway().query(["conda-forge"], ["noarch"], [spec], recursive=False)
        return [str(r.url) for records in found for r in records if r.sha256 and r.sha256.hex() == sha256][0]  # noqa: RUF015

    try:
        with ThreadPoolExecutor(1) as thread:  # a notebook's own thread already runs an event loop
            url = thread.submit(asyncio.run, find()).result()
    except Exception as error:  # rattler's errors share no base class
        raise SpeechprobeError(f"Could not find {name} {version} on conda-forge: {first_line(error)}") from error
    archive = download(url, folder.with_name(folder.name + ".conda"), f"sha256:{sha256}")
    with lock(folder.with_name(f".{folder.name}.lock")), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        if not folder.exists():
            extract(archive, Path(scratch, "package"))
            Path(scratch, "package").rename(folder)
    return folder
