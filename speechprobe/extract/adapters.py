"""Merging a LoRA adapter into its model, with peft. An adapter that does not fit is an error, never a plain model."""

import warnings
from pathlib import Path
from typing import Any

import peft
import safetensors.torch
import torch
import transformers

from speechprobe.errors import InputError, listed

_WRAPPING = "base_model.model."  # what peft puts before each weight's name


def load_merged(folder: Path, adapter: Path, loader: Any, dtype: torch.dtype) -> tuple[Any, list[str]]:
    """The model as ``loader`` would give it, or without a head if that is None; and the weights that it lacks."""
    settings = peft.PeftConfig.from_pretrained(str(adapter))
    state = peft.load_peft_weights(str(adapter), device="cpu")
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if (head := state.get(f"{_WRAPPING}lm_head.weight")) is not None:
        config.vocab_size = len(head)
    headless: Any = transformers.MODEL_MAPPING[type(config)]
    model, report = _trained_class(settings, config, headless, state).from_pretrained(
        **_plain_weights(folder),
        config=config,
        dtype=dtype,
        output_loading_info=True,
        ignore_mismatched_sizes=head is not None,
    )
    settings.task_type = None  # peft's classes for tasks expect models of text
    with warnings.catch_warnings(action="ignore"):
        wrapped = peft.get_peft_model(model, settings)
        outcome: Any = peft.set_peft_model_state_dict(wrapped, state, ignore_mismatched_sizes=True)
    strays = [name for name in (*outcome.unexpected_keys, *outcome.missing_keys) if "lora_" in name]
    if strays:
        raise InputError(f"The adapter in {adapter} does not fit its model, in {listed(sorted(strays), 2)}.")
    merged = wrapped.merge_and_unload(safe_merge=True).eval()
    mismatched = (name for name, *_ in report["mismatched_keys"])
    lacking = [name for name in (*report["missing_keys"], *mismatched) if _WRAPPING + name not in state]
    if loader is not None or isinstance(merged, headless):
        return merged, lacking
    prefix = f"{merged.base_model_prefix}."
    return merged.base_model, [name.removeprefix(prefix) for name in lacking if name.startswith(prefix)]


def _trained_class(settings: Any, config: Any, headless: Any, state: dict[str, torch.Tensor]) -> Any:
    """The adapter's weights are named after the class that it was trained in."""
    if found := getattr(transformers, (settings.auto_mapping or {}).get("base_model_class", "none"), None):
        return found
    has_head = any(name.startswith(f"{_WRAPPING}{headless.base_model_prefix}.") for name in state)
    return getattr(transformers, (config.architectures or [""])[0], headless) if has_head else headless


def _plain_weights(folder: Path) -> dict[str, Any]:
    """Given a folder that also holds an adapter, transformers would load that in its own way."""
    if not (folder / "adapter_config.json").exists():
        return {"pretrained_model_name_or_path": folder, "weights_only": True}
    files = sorted(folder.glob("model*.safetensors"))
    state = {name: tensor for file in files for name, tensor in safetensors.torch.load_file(file).items()}
    return {"pretrained_model_name_or_path": None, "state_dict": state}
