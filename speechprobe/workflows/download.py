"""`download`: LibriSpeech's parts, or a model, ahead of a run."""

import tarfile
import tempfile
from pathlib import Path

from speechprobe.engine.job import PathLike
from speechprobe.errors import InputError, listed
from speechprobe.extract.checkpoint import find_model
from speechprobe.progress import log
from speechprobe.storage import downloads
from speechprobe.storage.cache import cache_root
from speechprobe.storage.output import check_writable

OPENSLR = "https://www.openslr.org/resources"
# Each part's resource number and checksum. The last two are Mini LibriSpeech.
LIBRISPEECH = {
    "dev-clean": (12, "sha256:76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3"),
    "dev-other": (12, "sha256:12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365"),
    "test-clean": (12, "sha256:39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23"),
    "test-other": (12, "sha256:d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29"),
    "train-clean-100": (12, "sha256:d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2"),
    "train-clean-360": (12, "sha256:146a56496217e96c14334a160df97fffedd6e0a04e66b9c5af0d40be3c792ecf"),
    "train-other-500": (12, "sha256:ddb22f27f96ec163645d53215559df6aa36515f26e01dd70798188350adcb6d2"),
    "dev-clean-2": (31, "md5:6d7ab67ac6a1d2c993d050e16d61080d"),
    "train-clean-5": (31, "md5:5df7d4e78065366204ca6845bb08f490"),
}


def download(name: str, out: PathLike = ".", *, mirror: str = OPENSLR, cache: PathLike | None = None) -> Path:
    """Get a part of LibriSpeech, a model or spaCy's parser ahead of a run. An interrupted download resumes.

    Parameters
    ----------
    name : str
        A part such as "test-clean", a model, or "spacy".
    out : path
        Where ``LibriSpeech/`` goes. Models and the parser go into their caches.
    mirror : str
        Another OpenSLR ``resources`` address.
    cache : path, optional
        The cache's folder. By default ``SPEECHPROBE_CACHE``, or your user cache folder.

    Returns
    -------
    Path
        The folder that holds what was asked for.

    Examples
    --------
    >>> (speechprobe.download("wav2vec2") / "config.json").exists()
    True
    """
    if name == "spacy":
        from speechprobe.features.text import find_parser

        return find_parser(cache_root(cache))
    part = name.lower().removeprefix("librispeech").lstrip("-/:")
    if part in LIBRISPEECH:
        return _librispeech(part, Path(out), mirror)
    try:
        return find_model(name).path or Path()
    except InputError as error:
        raise InputError(f"{error} LibriSpeech's parts are {listed(LIBRISPEECH, 9)}.") from error


def _librispeech(part: str, out: Path, mirror: str) -> Path:
    folder = out / "LibriSpeech" / part
    if folder.exists():
        log.warning("%s is already there, and is left as it is.", folder)
        return folder
    check_writable(folder)
    resource, checksum = LIBRISPEECH[part]
    archive = out / f"{part}.tar.gz"
    was_there = archive.exists()
    downloads.download(f"{mirror.rstrip('/')}/{resource}/{archive.name}", archive, checksum)
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".unpacking-") as scratch, tarfile.open(archive) as tar:
        # Python before 3.11.4 has no filters. The archive is the published one, since its checksum was right.
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(scratch)
        # The part itself goes last: once it is there, all is.
        for item in sorted(Path(scratch, "LibriSpeech").iterdir(), key=lambda item: item.name == part):
            if not (folder.parent / item.name).exists():
                item.rename(folder.parent / item.name)
    if not was_there:
        archive.unlink()
    return folder
