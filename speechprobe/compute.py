"""Devices, threads and oneDNN's products, shared by the encoders and the probes.

PyTorch sends float32 products to MKL, which runs at under half of oneDNN's speed on AMD processors. oneDNN is reached
through private operators, so this file is the only one that names them, and each use has a plain fallback.
"""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from speechprobe.errors import InputError, first_line


def choose_device(name: str | None = None) -> str:
    """``name`` if it works here; by default CUDA, then MPS, then the CPU."""
    if name in (None, "auto"):
        return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        torch.zeros(1, device=name).cpu()
    except Exception as error:  # the type differs by backend and build
        raise InputError(f"Device {name!r} is not available here ({first_line(error)}). Try --device cpu.") from error
    return str(name)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Set the calling thread's share of the cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def full_float32() -> None:
    """Turn off TF32, which cuDNN uses by default and which keeps only ten bits of each factor."""
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False


@functools.cache
def has_onednn() -> bool:
    """Whether this build has the private operators, and they give the plain result."""
    # Each new length of audio compiles new kernels. The 1,024 that are kept by default pin gigabytes of freed memory.
    for setting in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(setting, "48")
    rows, weight = torch.arange(24.0).view(6, 4) / 24, torch.arange(8.0).view(2, 4) / 8
    try:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, 6)
        linear_result = torch.ops.mkldnn._linear_pointwise(rows, packed, None, "gelu", [], "none")
        convolved = PackedConvolution(weight[:, :, None], None, 1, 0, 1, 1)(rows.T[None], gelu=True)
    except (AttributeError, NotImplementedError, RuntimeError):
        return False
    expected = functional.gelu(rows @ weight.T)
    return all(torch.allclose(result, expected, atol=1e-5) for result in (linear_result, convolved[0].T))


@functools.cache
def has_slow_mkl() -> bool:
    """Whether PyTorch's own products run well below oneDNN's, as they do on x86 processors that are not Intel's."""
    return torch.backends.mkl.is_available() and "intel" not in torch.cpu.get_capabilities().get("cpu_name", "").lower()


def has_bfloat16(device: str) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is slower than float32."""
    if device == "cpu":
        return has_onednn() and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
    return device.startswith("cuda") and torch.cuda.is_bf16_supported(including_emulation=False)


def pack(weight: Tensor) -> Tensor:
    """A fixed weight in the layout that `linear` reads fastest."""
    if weight.is_cpu and has_onednn():
        return torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), 256)
    return weight.detach()


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    """``rows @ weight.T + bias``, then "gelu", "relu" or "none". Records no gradient."""
    if rows.is_cpu and has_onednn():
        algorithm = "none" if activation == "gelu" else ""  # "none" is the exact GELU
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, activation, [], algorithm)
    result = functional.linear(rows, weight, bias)
    return result if activation == "none" else getattr(functional, activation)(result)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(rows, weight)
        return linear(rows, weight, bias)

    @staticmethod
    def backward(context: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        (rows, weight), (grad_output,) = context.saved_tensors, grad_outputs
        grad_rows = linear(grad_output, weight.T) if context.needs_input_grad[0] else None
        return grad_rows, linear(grad_output.T, rows.T), grad_output.sum(0)


class TrainableLinear(torch.nn.Linear):
    """`nn.Linear` for (rows, width) inputs, with all three of its products through `linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return _Product.apply(input, self.weight, self.bias)


class PackedConvolution:
    """A 1-D convolution on oneDNN. It takes and gives (batch, channels, time), with channels adjacent in memory."""

    def __init__(self, weight: Tensor, bias: Tensor | None, stride: int, padding: int, dilation: int, groups: int):
        self.padding = padding
        self.geometry = ([0, 0], [1, stride], [1, dilation], groups)
        typical_input = [1, weight.shape[1] * groups, 1, 4096]
        flat_image_weight = weight.detach()[:, :, None].contiguous()
        self.weight = torch.ops.mkldnn._reorder_convolution_weight(flat_image_weight, *self.geometry, typical_input)
        self.bias = bias

    def __call__(self, signal: Tensor, gelu: bool = False) -> Tensor:
        frames = signal.transpose(1, 2)
        if self.padding:  # given padding wider than the signal, oneDNN may fall back to a kernel a hundred times slower
            frames = functional.pad(frames, (0, 0, self.padding, self.padding))
        image = frames.contiguous()[:, None].permute(0, 3, 1, 2)
        after: tuple = ("gelu", [], "none") if gelu else ("none", [], "")
        return torch.ops.mkldnn._convolution_pointwise(image, self.weight, self.bias, *self.geometry, *after)[:, :, 0]
