"""From an encoder and a saved predictor to the standalone module, and from that to its files."""

import inspect
import json
import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from speechprobe.errors import InputError
from speechprobe.exporting import standalone
from speechprobe.extract.checkpoint import Checkpoint
from speechprobe.extract.layers import FINEST_HOP
from speechprobe.probing.fitted import Mix
from speechprobe.probing.predictor import Predictor, probability_columns
from speechprobe.quality.mos.heads import ATTENTION_HEADS
from speechprobe.quality.mos.predictor import MosPredictor
from speechprobe.storage.atomic import write_json

FAMILIES = ("waveform", "whisper")


class Heads(NamedTuple):
    """All that follows the encoder: its part of model.json, and its weights by their names in the standalone module."""

    settings: dict[str, Any]
    tensors: dict[str, Tensor]


def check_exportable(checkpoints: Sequence[Checkpoint]) -> None:
    if len(checkpoints) > 1:
        raise InputError("A predictor that joins several encoders cannot be exported. Use speechprobe.load_predictor.")
    if checkpoints[0].family not in FAMILIES:
        raise InputError(
            f"{checkpoints[0].name} cannot be exported: only wav2vec2, HuBERT, WavLM, data2vec and Whisper's padded encoder "
            "can. Use speechprobe.load_predictor."
        )


def heads_of_probe(predictor: Predictor, deviation: bool) -> Heads:
    columns = [
        name for head in predictor.heads for name in probability_columns(head.label, head.classes) or [head.label]
    ]
    probes = [_probe(number, head.tensors()) for number, head in enumerate(predictor.heads)]
    about = {"layers": list(predictor.layers), "columns": columns, "deviation": deviation, "reads_frames": False}
    return _with_mix(about, probes, predictor.mix)


def heads_of_mos(predictor: MosPredictor) -> Heads:
    ((layers, mix),), state, scale = predictor.layer_mixes, predictor.head.state_dict(), list(predictor.scale)
    if predictor.kind == "ridge":
        head = _probe(0, {**state, "weight.0": state["output.weight"], "bias.0": state["output.bias"]}, scale)
    else:
        (hidden, width), inner = state["feed_forward.0.weight"].shape, len(state["feed_forward.3.weight"])
        depth = sum(name.endswith("in_proj.weight") for name in state)
        shape = {"sizes": [width, hidden, inner], "depth": depth, "heads": ATTENTION_HEADS, "scale": scale}
        head = Heads(shape, {f"heads.0.{name}": tensor for name, tensor in state.items()})
    about = {"layers": list(layers), "columns": [predictor.about["label"]], "deviation": True}
    return _with_mix(about | {"reads_frames": predictor.kind != "ridge"}, [head], mix)


def build(encoder: Any, heads: Heads) -> tuple[standalone.Predictor, dict[str, Any]]:
    """The module and its settings, from a plain encoder of one of `FAMILIES`."""
    model, preprocessor, layers = encoder.model, encoder.preprocessor, heads.settings["layers"]
    if heads.settings["reads_frames"] and any(
        layer.hop < FINEST_HOP for layer in encoder.layers if layer.name in layers
    ):
        raise InputError(
            "An attention head on the first convolutions cannot be exported. Use speechprobe.load_predictor."
        )
    settings = heads.settings | {"sample_rate": encoder.rate, "window": round(encoder.window_seconds * encoder.rate)}
    settings["config"] = {name: value for name, value in model.config.to_dict().items() if not name.startswith("_")}
    if model.config.model_type == "whisper":
        settings |= {"hop": preprocessor.hop_length, "fft": preprocessor.n_fft}
        parts = {"conv1": model.conv1, "conv2": model.conv2, "positions": model.embed_positions, "blocks": model.layers}
    else:
        settings |= {"normalize": preprocessor.do_normalize, "shortest": encoder.min_samples}
        parts = {"convolutions": model.feature_extractor.conv_layers, "projection": model.feature_projection}
        parts |= {
            "positions": model.encoder.pos_conv_embed,
            "norm": model.encoder.layer_norm,
            "blocks": model.encoder.layers,
        }
    offered = {
        f"encoder.{name}.{key}": tensor for name, part in parts.items() for key, tensor in part.state_dict().items()
    }
    module = standalone.Predictor(settings)
    # Predictors of format 1 have no limits, and the module's own are infinite.
    limits = {name: tensor for name, tensor in module.state_dict().items() if name.endswith(".limit")}
    offered |= limits | heads.tensors
    module.load_state_dict({name: offered[name] for name in module.state_dict()})
    return module.eval(), settings


def write_torch(module: standalone.Predictor, settings: Mapping[str, Any], folder: Path) -> None:
    (folder / "model.py").write_text(inspect.getsource(standalone), "utf-8")
    write_json(folder / "model.json", settings)
    (folder / "model.safetensors").write_bytes(
        safetensors.torch.save({n: t.contiguous() for n, t in module.state_dict().items()})
    )


def write_onnx(module: standalone.Predictor, settings: Mapping[str, Any], folder: Path) -> None:
    # An example of several windows keeps their number open in the graph.
    example, samples = torch.zeros(1, int(2.5 * settings["window"])), torch.export.Dim.DYNAMIC
    logs = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [log.level for log in logs]
    for log in logs:
        log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            names: dict[str, Any] = {"input_names": ["audio"], "output_names": ["features", "prediction"]}
            program: Any = torch.onnx.export(module, (example,), dynamic_shapes=({1: samples},), verbose=False, **names)
    finally:
        for log, level in zip(logs, levels, strict=True):
            log.setLevel(level)
    program.model.metadata_props.update(
        sample_rate=str(settings["sample_rate"]), columns=json.dumps(settings["columns"])
    )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they name the files of this machine
    program.save(folder / "model.onnx")


def _probe(number: int, tensors: Mapping[str, Tensor], scale: list[float] | None = None) -> Heads:
    """From the tensors of a `Head`."""
    depth = range(sum(name.startswith("weight.") for name in tensors))
    named = {f"scaler.{name}": tensors[name] for name in ("mean", "gain", "limit") if name in tensors}
    named |= {f"layers.{n}.{part}": tensors[f"{part}.{n}"] for n in depth for part in ("weight", "bias")}
    named |= {"shortcut.weight": tensors["shortcut"]} if "shortcut" in tensors else {}
    sizes = [len(tensors["mean"]), *(len(tensors[f"weight.{n}"]) for n in depth)]
    shape = {"sizes": sizes, "has_shortcut": "shortcut" in tensors, "scale": scale}
    return Heads(shape, {f"heads.{number}.{name}": tensor for name, tensor in named.items()})


def _with_mix(about: dict[str, Any], heads: Sequence[Heads], mix: Mix | None) -> Heads:
    tensors = {name: tensor for head in heads for name, tensor in head.tensors.items()}
    for name, tensor in mix.tensors().items() if mix else ():
        tensors[name if name == "mix.weights" else name.replace("mix.", "mix.scaler.")] = tensor
    shape = list(tensors["mix.scaler.mean"].shape) if mix else None
    return Heads(about | {"mix": shape, "heads": [head.settings for head in heads]}, tensors)
