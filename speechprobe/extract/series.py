"""A training run's checkpoints, such as ``run/checkpoint-500`` and ``run/checkpoint-1000``."""

import glob
import os
import re
from pathlib import Path
from typing import Any

from speechprobe.errors import InputError

_STEP = re.compile(r"(?i)(.*(?:checkpoint|ckpt|step|epoch|iter)[-_=]?)(\d+)(k?)")
_PREPROCESSORS = ("preprocessor_config.json", "processor_config.json")


def step_of(name: str) -> tuple[str, int] | None:
    """What the series's names have in common, and this one's step."""
    match = _STEP.fullmatch(name)
    return (match[1], int(match[2]) * (1000 if match[3] else 1)) if match else None


def expanded(model: Any) -> list[Any]:
    """A pattern such as ``run/checkpoint-*``, or a folder of nothing but checkpoints, stands for them in order of step."""
    if not isinstance(model, str | os.PathLike):
        return [model]
    path = Path(model).expanduser()
    if "*" in str(path) and not path.exists():
        found = [Path(name) for name in glob.glob(str(path)) if os.path.isdir(name)]
        if not found:
            raise InputError(f"No folder fits {model}.")
    elif path.is_dir() and not any((path / name).exists() for name in ("config.json", "adapter_config.json")):
        found = [child for child in path.iterdir() if child.is_dir() and step_of(child.name)]
    else:
        found = []
    return sorted(found, key=lambda folder: step_of(str(folder)) or (str(folder), 0)) or [model]


def settings_file(folder: Path, name: str) -> Path:
    """transformers' trainer often saves the preprocessor only in the folder above its checkpoints."""
    lacks_one = name in _PREPROCESSORS and not any((folder / file).exists() for file in _PREPROCESSORS)
    return (
        folder.parent / name
        if lacks_one and step_of(folder.name) and (folder.parent / name).exists()
        else folder / name
    )


def preprocessor_folder(folder: Path) -> Path | None:
    return next((file.parent for name in _PREPROCESSORS if (file := settings_file(folder, name)).exists()), None)


def has_preprocessor(folder: Path) -> bool:
    """Of audio, rather than of images."""
    files = (settings_file(folder, name) for name in _PREPROCESSORS)
    return any(b"sampling_rate" in file.read_bytes() for file in files if file.exists())
