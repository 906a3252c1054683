"""Faster kernels for inference on a CPU. They replace modules' forward methods, so one piece of code serves all families."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import GELUActivation

from speechprobe.compute import PackedConvolution, has_onednn, linear, pack, threads
from speechprobe.extract import attention

# A product and the activation that directly follows it, as transformers' modules name them.
_FUSABLE = (
    ("intermediate_dense", "intermediate_act_fn"),
    ("dense", "intermediate_act_fn"),
    ("fc1", "activation_fn"),
    ("lin1", "activation"),
)
_NARROWEST_CONVOLUTION = 128  # input channels; below this, changing the memory layout costs more than it saves
_SMALLEST_PACKED = 64  # outputs; below this, calling oneDNN costs more than it saves


def tune_if_possible(model: nn.Module, device: str) -> None:
    """Speed up ``model`` in place. It can then no longer be trained or moved to another device."""
    if device == "cpu" and has_onednn():
        with threads(1):  # weight norms are sums, whose last bit would depend on the number of threads
            _tune(model)


def _tune(model: nn.Module) -> None:
    model.requires_grad_(False)
    for module in list(model.modules()):
        attention.install(module)
        if hasattr(module, "torch_multi_head_self_attention"):
            module.torch_multi_head_self_attention = partial(attention.wavlm_attention, module)  # type: ignore[assignment]
        if _is_group_norm_stem(module):
            _replace_forward(module, _GroupNormStem(module))
        for product, activation in _fusable_pairs(module):
            if _accelerate(product, gelu=True):
                _replace_forward(activation, lambda states: states)
        _accelerate(module, gelu=False)


def _replace_forward(module: nn.Module, forward: Callable[..., Tensor]) -> None:
    module.forward = forward  # type: ignore[method-assign]


def _accelerate(module: Any, gelu: bool) -> bool:
    if "forward" in vars(module) or not is_product(module):
        return False
    module.fused_gelu = gelu
    _replace_forward(module, kernel(module, torch.float32))
    return True


def is_product(module: nn.Module) -> bool:
    """Whether `kernel` serves the module."""
    if isinstance(module, nn.Conv1d):
        plainly_padded = module.padding_mode == "zeros" and not isinstance(module.padding, str)
        return plainly_padded and module.in_channels >= _NARROWEST_CONVOLUTION and module.weight.is_cpu
    return type(module) is nn.Linear and module.out_features >= _SMALLEST_PACKED


def kernel(module: Any, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    """A linear or convolutional module's forward method, computed in ``dtype`` from float32 to float32."""
    weight, bias = module.weight.to(dtype), None if module.bias is None else module.bias.to(dtype)
    gelu = getattr(module, "fused_gelu", False)
    if isinstance(module, nn.Linear):
        product = partial(linear, weight=pack(weight), bias=bias, activation="gelu" if gelu else "none")
    else:
        geometry: Any = module.stride[0], module.padding[0], module.dilation[0], module.groups
        product = partial(PackedConvolution(weight, bias, *geometry), gelu=gelu)
    return product if dtype == torch.float32 else lambda states: product(states.to(dtype)).float()


def _fusable_pairs(module: nn.Module) -> list[tuple[nn.Module, nn.Module]]:
    children = dict(module.named_children())
    names = [("conv", "activation")] if list(children) == ["conv", "activation"] else _FUSABLE
    return [(children[a], children[b]) for a, b in names if a in children and _is_gelu(children.get(b))]


def _is_gelu(module: nn.Module | None) -> bool:
    return type(module) is GELUActivation


def _is_group_norm_stem(module: Any) -> bool:
    norm = getattr(module, "layer_norm", None)
    return (
        isinstance(norm, nn.GroupNorm)
        and norm.num_groups == norm.num_channels
        and module.conv.in_channels == 1
        and _is_gelu(module.activation)
    )


class _GroupNormStem:
    """wav2vec2's first convolution, its norm over time and its GELU, as one product.

    Each channel is linear in a patch of ten samples, so its mean and variance follow from the patches' covariance.
    They need float64: in float32 the error reaches 2e-3.
    """

    def __init__(self, layer: Any):
        self.filters = layer.conv.weight[:, 0].double()
        self.stride = layer.conv.stride[0]
        self.norm = layer.layer_norm

    def __call__(self, waveforms: Tensor) -> Tensor:
        (waveform,) = waveforms
        patches = waveform[0].unfold(0, self.filters.shape[1], self.stride).double()
        patches = patches - patches.mean(0)
        variances = ((self.filters @ (patches.T @ patches / len(patches))) * self.filters).sum(1)
        scaled = self.filters * (self.norm.weight / (variances + self.norm.eps).sqrt())[:, None]
        return linear(patches.float().contiguous(), scaled.float(), self.norm.bias, "gelu").T[None]
