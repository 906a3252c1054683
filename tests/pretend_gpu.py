"""A GPU that is only a mark on CPU tensors. It computes real values, and fails where a real one would: when tensors of
both devices meet, or when one of its own is read as an array."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from speechprobe import compute
from speechprobe.engine import stage

CUDA = torch.device("cuda")
_TAKE_INDICES_FROM_THE_HOST = {"__getitem__", "__setitem__"}
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "new_tensor"}


def on_gpu(value):
    return isinstance(value, torch.Tensor) and vars(value).get("on_gpu", False)


def _names_gpu(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def _names_host(value):
    return isinstance(value, str | torch.device) and str(value) == "cpu"


class PretendGpu(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, name = keywords or {}, getattr(function, "__name__", "")
        if name in ("__get__", "__set__"):
            return self._attribute(function, name, arguments)
        if name in ("_parse_to", "device"):
            return function(*arguments, **keywords)
        leaves = tree_leaves((arguments, keywords))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        marked = any(map(on_gpu, tensors))
        if name in _TAKE_INDICES_FROM_THE_HOST:
            if marked and not on_gpu(arguments[0]):
                raise RuntimeError("a tensor on the host is indexed or filled by one on the GPU")
        elif marked and name in ("numpy", "__array__"):
            raise TypeError("a tensor on the GPU is read as an array")
        elif marked and name not in _MAY_MIX and any(tensor.ndim and not on_gpu(tensor) for tensor in tensors):
            raise RuntimeError(f"{name} got tensors on both devices")
        goes_up, goes_down = any(map(_names_gpu, leaves)), name == "cpu" or any(map(_names_host, leaves))
        arguments, keywords = tree_map(lambda leaf: "cpu" if _names_gpu(leaf) else leaf, (arguments, keywords))
        result = function(*arguments, **keywords)
        if (goes_up or goes_down) and tensors and result is tensors[0] and on_gpu(result) != goes_up:
            result = result.clone()
        if name != "copy_":
            for tensor in tree_leaves(result):
                if isinstance(tensor, torch.Tensor) and (goes_up or (marked and not goes_down)):
                    tensor.on_gpu = True
        return result

    def _attribute(self, function, name, arguments):
        attribute, tensor = function.__self__.__name__, arguments[0]
        if name == "__set__":
            if attribute == "data":
                tensor.on_gpu = on_gpu(arguments[1])
            return function(*arguments)
        if on_gpu(tensor) and attribute in ("device", "is_cpu"):
            return CUDA if attribute == "device" else False
        result = function(*arguments)
        if on_gpu(tensor) and isinstance(result, torch.Tensor):
            result.on_gpu = True
        return result


def install(monkeypatch):
    """Make "cuda" the device of every job, in the worker threads too. Use the result as a context."""
    attempt = stage._attempt

    def attempt_on_gpu(*arguments):
        with PretendGpu():
            return attempt(*arguments)

    monkeypatch.setattr(stage, "_attempt", attempt_on_gpu)
    monkeypatch.setattr(compute, "_working_device", lambda name: "cpu" if name == "cpu" else "cuda")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "pretend")
    return PretendGpu()
