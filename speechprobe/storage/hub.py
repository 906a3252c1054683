"""Files from the Hugging Face hub, through its own client and cache."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from speechprobe.errors import InputError, first_line


def downloaded(repository: str, revision: str, file: str) -> Path | None:
    """The folder of an earlier download that holds ``file``."""
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(repository, file, revision=revision)
    return Path(found).parent if isinstance(found, str) else None


def snapshot(repository: str, patterns: Sequence[str], revision: str | None = None) -> Path:
    """The folder that holds the repository's matching files. Offline, an earlier download serves."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class Patient(tqdm):
        """Shows nothing for files that are already here."""

        def __init__(self, *arguments: Any, **options: Any):
            super().__init__(*arguments, **options | {"delay": 3})

    with _explaining(repository):
        return Path(snapshot_download(repository, revision=revision, allow_patterns=list(patterns), tqdm_class=Patient))


def file_names(repository: str, revision: str) -> list[str]:
    from huggingface_hub import model_info

    with _explaining(repository):
        return [file.rfilename for file in model_info(repository, revision=revision).siblings or []]


@contextmanager
def _explaining(repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # HTTP, file-system and validation errors share no base class
        raise InputError(
            f"Could not get {repository!r} from the Hugging Face hub ({first_line(error).rstrip('.')}). Check the name "
            "and the connection, run `hf auth login` for a gated model, or download it elsewhere and pass its folder."
        ) from error
