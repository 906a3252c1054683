"""Devices, threads and oneDNN's products, shared by the encoders and the probes.

PyTorch sends float32 products to MKL, which runs at under half of oneDNN's speed on AMD processors. oneDNN is reached
through private operators, so this file is the only one that names them, and each use has a plain fallback.
"""

import functools
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from speechprobe.errors import InputError, first_line, is_out_of_memory, plural
from speechprobe.progress import log

Item = TypeVar("Item")
Result = TypeVar("Result")
_FIRST_SOUND_MACOS = (15, 1)  # before it, MPS refuses a convolution with over 65,536 output steps


def choose_device(name: str | None = None) -> str:
    """``name`` if it works here; by default CUDA, then MPS, then the CPU. Of several GPUs, the calling thread's."""
    device = _working_device(name)
    return f"cuda:{torch.cuda.current_device()}" if gpus_of(name) > 1 else device


def gpus_of(name: str | None) -> int:
    """How many CUDA devices a choice of device stands for."""
    device = _working_device(name)
    return torch.cuda.device_count() if device == "cuda" else int(device.startswith("cuda"))


def describe_device(name: str | None) -> str:
    """In words, for the user."""
    device = _working_device(name)
    if gpus := gpus_of(name):
        return f"{device} ({plural(gpus, 'GPU')}: {torch.cuda.get_device_name(device)})"
    return "the CPU" if device == "cpu" else device


def batches_on(device: str) -> bool:
    """A CPU gains little from batches, and without them its results are the same to the last bit in any company."""
    return device.startswith("cuda")


@functools.cache
def _working_device(name: str | None) -> str:
    if name not in (None, "auto"):
        if fault := _fault_of(name):
            raise InputError(f"Device {name!r} is not available here ({fault}). Try --device cpu.")
        return name
    macos = tuple(int(part) for part in platform.mac_ver()[0].split(".") if part)
    has_mps = torch.backends.mps.is_available() and macos >= _FIRST_SOUND_MACOS
    best = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    if fault := _fault_of(best):  # such as a card for which this build of PyTorch has no kernels
        log.warning("Note: %s is present but does not work (%s), so the CPU is used.", best, fault)
        return "cpu"
    return best


def _fault_of(device: str) -> str | None:
    try:
        (torch.ones(1, device=device) + 1).cpu()
    except Exception as error:  # the type differs by backend and build
        return first_line(error)
    return None


def free_device_memory(device: str) -> None:
    """Give back what the device's allocator holds. On MPS that includes a compiled graph for each length of input."""
    if device != "cpu":
        torch.get_device_module(device).empty_cache()


def in_shrinking_batches(
    work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], device: str
) -> list[Result]:
    """The results of ``work`` on all the items at once, or on halves of them wherever the device's memory runs out."""
    try:
        return work(items)
    except RuntimeError as error:
        if len(items) == 1 or not is_out_of_memory(error):
            raise
    free_device_memory(device)  # only here, outside the handler, has the failed attempt let go of its tensors
    halves = items[: len(items) // 2], items[len(items) // 2 :]
    return [result for half in halves for result in in_shrinking_batches(work, half, device)]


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
    # Those two leave convolutions and LSTMs to a global setting, which transformers' trainer changes.
    cudnn: Any = torch.backends.cudnn
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"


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


def has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. Emulated, it is slower than float32."""
    return has_onednn() and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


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


def trainable_linear(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`linear` with gradients, whose products go through `linear` too."""
    return _Product.apply(rows, weight, bias)


class TrainableLinear(torch.nn.Linear):
    """`nn.Linear` for (rows, width) inputs, with all three of its products through `linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return trainable_linear(input, self.weight, self.bias)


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
