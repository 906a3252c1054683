"""Faster kernels for inference. They replace modules' forward methods, so one piece of code serves all families."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import GELUActivation

from speechprobe.compute import PackedConvolution, batches_on, has_onednn, linear, pack, threads
from speechprobe.extract import attention
from speechprobe.extract.padding import real_positions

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
    on_onednn = not batches_on(device) and device == "cpu" and has_onednn()
    if not on_onednn and not batches_on(device):
        return
    model.requires_grad_(False)
    with threads(1):  # weight norms are sums, whose last bit would depend on the number of threads
        for module in list(model.modules()):
            if hasattr(module, "torch_multi_head_self_attention"):
                module.torch_multi_head_self_attention = partial(attention.wavlm_attention, module)  # type: ignore[assignment]
            if _is_group_norm_stem(module):
                _replace_forward(module, _GroupNormStem(module))
            if on_onednn:
                _use_onednn(module)
            elif _is_plain_convolution(module):
                _replace_forward(module, device_kernel(module, torch.float32))


def _use_onednn(module: nn.Module) -> None:
    attention.install(module)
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
    _replace_forward(module, onednn_kernel(module, torch.float32))
    return True


def is_product(module: nn.Module) -> bool:
    """Whether the kernels below serve the module."""
    if isinstance(module, nn.Conv1d):
        plainly_padded = module.padding_mode == "zeros" and not isinstance(module.padding, str)
        return plainly_padded and module.in_channels >= _NARROWEST_CONVOLUTION
    return type(module) is nn.Linear and module.out_features >= _SMALLEST_PACKED


def onednn_kernel(module: Any, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    """A linear or convolutional module's forward method, computed in ``dtype`` from float32 to float32."""
    weight, bias = module.weight.to(dtype), None if module.bias is None else module.bias.to(dtype)
    gelu = getattr(module, "fused_gelu", False)
    if isinstance(module, nn.Linear):
        return _in(dtype, partial(linear, weight=pack(weight), bias=bias, activation="gelu" if gelu else "none"))
    geometry: Any = module.stride[0], module.padding[0], module.dilation[0], module.groups
    return _in(dtype, partial(PackedConvolution(weight, bias, *geometry), gelu=gelu))


def device_kernel(module: Any, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    """The same on a GPU. A plain convolution becomes one product, since cuDNN would plan again for each new length."""
    weight, bias = module.weight.to(dtype), None if module.bias is None else module.bias.to(dtype)
    if isinstance(module, nn.Linear):
        return _in(dtype, partial(functional.linear, weight=weight, bias=bias))
    if not _is_plain_convolution(module):
        return _in(dtype, partial(module._conv_forward, weight=weight, bias=bias))
    flat_weight = weight.transpose(1, 2).flatten(1)

    def convolve(signal: Tensor) -> Tensor:
        patches = signal.mT.unfold(1, module.kernel_size[0], module.stride[0]).mT.flatten(2)
        return functional.linear(patches, flat_weight, bias).mT

    return _in(dtype, convolve)


def _in(dtype: torch.dtype, product: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return product if dtype == torch.float32 else lambda states: product(states.to(dtype)).float()


def _is_plain_convolution(module: Any) -> bool:
    is_convolution = isinstance(module, nn.Conv1d) and is_product(module)
    return is_convolution and (module.padding, module.dilation, module.groups) == ((0,), (1,), 1)


def _fusable_pairs(module: nn.Module) -> list[tuple[nn.Module, nn.Module]]:
    children = dict(module.named_children())
    names = [("conv", "activation")] if list(children) == ["conv", "activation"] else _FUSABLE
    return [(children[a], children[b]) for a, b in names if a in children and _is_gelu(children.get(b))]


def _is_gelu(module: nn.Module | None) -> bool:
    return type(module) is GELUActivation


def is_unmasked_group_norm(module: Any) -> bool:
    """Whether a convolution's norm would take its statistics over the padding of a batch too."""
    has_group_norm = isinstance(getattr(module, "layer_norm", None), nn.GroupNorm)
    return has_group_norm and not isinstance(module.forward, _GroupNormStem)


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
        patches = waveforms[:, 0].unfold(1, self.filters.shape[1], self.stride).double()
        real = real_positions(waveforms.shape[2])
        # A patch is real if its last sample is.
        counted = (
            torch.ones_like(patches[:, :, 0]) if real is None else real[:, self.filters.shape[1] - 1 :: self.stride]
        )
        shares = (counted.double() / counted.sum(1, keepdim=True))[:, :, None]
        patches = patches - (patches * shares).sum(1, keepdim=True)
        variances = ((self.filters @ (patches.mT @ (patches * shares))) * self.filters).sum(2)
        scaled = (self.filters * (self.norm.weight / (variances + self.norm.eps).sqrt())[:, :, None]).float()
        if len(scaled) == 1:
            return linear(patches[0].float().contiguous(), scaled[0], self.norm.bias, "gelu").T[None]
        return functional.gelu(torch.baddbmm(self.norm.bias, patches.float(), scaled.mT)).mT
