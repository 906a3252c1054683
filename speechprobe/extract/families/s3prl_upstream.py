"""Any s3prl upstream, through s3prl's own code: ``s3prl:NAME`` or ``s3prl:NAME_local=FILE``."""

import importlib
import importlib.util
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from speechprobe.errors import InputError, first_line
from speechprobe.extract.encoder import Encoder, Tap
from speechprobe.extract.weights import ignoring_objects

_RATE, _FRAME = 16000, 400


class _Upstream(nn.Module):
    """Passes each of the upstream's hidden states through a module that can be tapped."""

    def __init__(self, upstream: Any):
        super().__init__()
        self.upstream = upstream.eval()
        with torch.no_grad():
            states = upstream([torch.linspace(0, 1000, _RATE).sin()])["hidden_states"]
        self.outlets = nn.ModuleList(nn.Identity() for _ in states)

    def forward(self, waveform: Tensor) -> None:
        for outlet, states in zip(self.outlets, self.upstream(list(waveform))["hidden_states"], strict=True):
            outlet(states)


def load(spec: str) -> Encoder:
    name, _, checkpoint = spec.partition("=")
    package = importlib.util.find_spec("s3prl")
    if package is None or package.origin is None:
        raise InputError(f"s3prl:{name} needs the s3prl extra: pip install '.[s3prl]' in speechprobe's folder.")
    # s3prl.hub imports every upstream, and fails if one does. Only the file that defines this one is imported.
    files = Path(package.origin).parent.glob("upstream/*/hubconf.py")
    home = next((file.parent.name for file in files if f"\ndef {name}(" in file.read_text("utf-8")), None)
    if home is None:
        raise InputError(f"s3prl has no upstream named {name!r}. Its documentation lists them.")
    try:
        with (
            patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"),  # s3prl asks for unrestricted pickle
            ignoring_objects(Path(checkpoint) if checkpoint else None),
            redirect_stdout(sys.stderr),
        ):
            build = getattr(importlib.import_module(f"s3prl.upstream.{home}.hubconf"), name)
            model = _Upstream(build(checkpoint) if checkpoint else build())
    except Exception as error:  # whatever s3prl or its downloads hit
        raise InputError(f"s3prl could not load {name}: {first_line(error)}") from error
    encoder = Encoder(model, [Tap(f"layer{n}", outlet) for n, outlet in enumerate(model.outlets)], _RATE, _FRAME)
    encoder.shareable = encoder.tunable = False
    return encoder
