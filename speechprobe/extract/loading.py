"""From a checkpoint to an encoder that is ready to run."""

import copy
import importlib
from collections.abc import Mapping
from dataclasses import replace

import torch

from speechprobe.compute import batches_on, full_float32
from speechprobe.errors import InputError, SpeechprobeError, first_line
from speechprobe.extract.catalogue import FAMILIES
from speechprobe.extract.checkpoint import Checkpoint, find_model
from speechprobe.extract.encoder import Encoder
from speechprobe.extract.kernels import tune_if_possible
from speechprobe.extract.precision import lower
from speechprobe.extract.weights import adapted_by
from speechprobe.resident import resident


def load(
    checkpoint: Checkpoint,
    device: str = "cpu",
    tuned: bool = True,
    private_copy: bool = False,
    weights: Mapping[str, torch.Tensor] | None = None,
) -> Encoder:
    """Without ``tuned``, the model is the publisher's plain one, which can be fine-tuned.

    An encoder that was built in memory is shared, unless it is a ``private_copy`` or is given other ``weights``.
    """
    encoder = checkpoint.built or _build(checkpoint)
    if checkpoint.built and (private_copy or weights):
        encoder = copy.deepcopy(encoder)
    if weights:
        encoder.model.load_state_dict(weights)
    if device.startswith("cuda"):
        full_float32()
    encoder.to(device)
    if tuned and encoder.tunable and checkpoint.built is None:
        tune_if_possible(encoder.model, device)
        if batches_on(device):
            encoder.allow_batches()
    return encoder


def shared(checkpoint: Checkpoint, device: str, fast: bool = False) -> Encoder:
    """The encoder as the one model that is loaded on its device. ``fast`` lowers its precision."""

    def load_as_asked() -> Encoder:
        encoder = load(checkpoint, device, private_copy=":" in device)  # each of several GPUs needs its own
        if fast:
            lower(encoder)
        return encoder

    return resident((checkpoint, fast), device, load_as_asked)


def _build(checkpoint: Checkpoint) -> Encoder:
    if checkpoint.revision and checkpoint.path and not checkpoint.path.exists():  # on another machine of a cluster
        found = find_model(f"{checkpoint.spec}@{checkpoint.revision}")
        checkpoint = replace(checkpoint, path=found.path, adapter=found.adapter)
    module, function = FAMILIES[checkpoint.family].loader.split(":")
    loader = getattr(importlib.import_module(f"speechprobe.extract.families.{module}"), function)
    try:
        with torch.random.fork_rng(devices=[]), adapted_by(checkpoint.adapter):
            torch.default_generator.manual_seed(checkpoint.untrained_seed or 0)
            return loader(checkpoint.path, checkpoint.untrained_seed is None)
    except (SpeechprobeError, MemoryError):
        raise
    except Exception as error:  # damaged files fail in many ways inside transformers and safetensors
        raise InputError(f"Could not load {checkpoint.name} from {checkpoint.path}: {first_line(error)}") from error
