"""Loading weights: no remote code, no unrestricted pickle, and no encoder weight left at random."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from speechprobe.errors import InputError, first_line, listed
from speechprobe.extract.series import preprocessor_folder

_adapter: ContextVar[Path | None] = ContextVar("adapter", default=None)
_NEVER_USED = ("masked_spec_embed", "pooler.", "adapter.")
# What s3prl's training leaves beside the weights, for old files whose contents cannot be listed beforehand.
_TRAINING_LEFTOVERS = ["argparse.Namespace", "optimizers.WarmupLinearSchedule", "s3prl.optimizers.WarmupLinearSchedule"]


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Its load report lists every unused head. What matters in it is checked here and raised."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


@contextmanager
def adapted_by(adapter: Path | None) -> Iterator[None]:
    """Within the block, `load_transformers` merges this LoRA adapter into what it loads."""
    token = _adapter.set(adapter)
    try:
        yield
    finally:
        _adapter.reset(token)


def load_transformers(
    folder: Path, pretrained: bool, used: tuple[str, ...] = ("",), loader: Any = None, precision: str = "float32"
) -> Any:
    """The model in ``folder``. Every weight whose name starts with one of ``used`` must be in the checkpoint."""
    from transformers import AutoConfig, AutoModel

    options = {"dtype": getattr(torch, precision), "trust_remote_code": False}
    with quiet_transformers():
        if not pretrained:
            return (loader or AutoModel).from_config(
                AutoConfig.from_pretrained(folder, trust_remote_code=False), **options
            )
        if adapter := _adapter.get():
            from speechprobe.extract.adapters import load_merged

            model, lacking = load_merged(folder, adapter, loader, options["dtype"])
        else:
            model, report = (loader or AutoModel).from_pretrained(
                folder, weights_only=True, output_loading_info=True, **options
            )
            lacking = report["missing_keys"]
    _refuse_missing(
        [name for name in lacking if name.startswith(used) and not any(n in name for n in _NEVER_USED)], folder
    )
    return model


def load_preprocessor(folder: Path) -> Any:
    from transformers import AutoFeatureExtractor

    if (home := preprocessor_folder(folder)) is None:
        raise InputError(
            f"{folder} has no preprocessor_config.json, which says how its audio is prepared. "
            "Copy it from the model that this one was trained from."
        )
    return AutoFeatureExtractor.from_pretrained(home, trust_remote_code=False)


def load_state(module: nn.Module, state: Mapping[str, Tensor], origin: Path) -> None:
    _refuse_missing(module.load_state_dict(state, strict=False).missing_keys, origin)


class _Ignored:
    """Takes the place of any class that a pickle names, so that none of its code runs."""

    def __init__(self, *arguments: object):
        pass

    def __setstate__(self, state: object) -> None:
        pass


@contextmanager
def ignoring_objects(path: Path | None = None) -> Iterator[None]:
    listable = path and zipfile.is_zipfile(path)
    named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if path and listable else []
    with torch.serialization.safe_globals([(_Ignored, name) for name in {*named, *_TRAINING_LEFTOVERS}]):
        yield


def read_torch_file(path: Path) -> Any:
    """The tensors and plain data in a ``torch.save`` file."""
    try:
        with ignoring_objects(path):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} is not a checkpoint of plain data, and nothing else is unpickled.") from error
    except (RuntimeError, EOFError, ValueError, IndexError) as error:
        raise InputError(f"{path} is not a readable checkpoint: {first_line(error)}") from error


def _refuse_missing(names: list[str], origin: Path) -> None:
    if names:
        raise InputError(f"{origin} lacks {len(names)} of the encoder's weights: {listed(sorted(names), 3)}.")
