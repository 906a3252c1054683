"""What it costs to run a model as far as each of its layers: parameters, operations and time."""

import math
import platform
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from speechprobe.compute import describe_device, threads
from speechprobe.engine.job import Job
from speechprobe.engine.stage import cached_fact
from speechprobe.extract.encoder import Encoder, Signal
from speechprobe.extract.loading import load, shared
from speechprobe.extract.models import Model
from speechprobe.resident import release
from speechprobe.storage.digest import digest

_TIMED_PASSES = 5
_SENTENCE = "The quick recording of a short sentence is enough to show what each layer costs."


def layer_costs(job: Job, model: Model, seconds: float) -> dict[str, dict[str, Any]]:
    """For one clip of this length, or for a text model one sentence. Times are kept for each machine."""
    checkpoint, names = model.checkpoint, [layer.name for layer in model.wanted]

    def measure() -> dict[str, dict[str, Any]]:
        plain = load(checkpoint, tuned=False, private_copy=True)
        signal = _SENTENCE if plain.rate is None else _noise(max(round(seconds * plain.rate), plain.min_samples))
        parameters, operations = _counted(plain, signal, names)
        del plain
        with threads(job.workers.jobs):
            times = _timed(shared(checkpoint, job.device, bool(model.lowered)), signal, names)
        release()
        clip = {"clip_seconds": None if checkpoint.reads_text else seconds}
        return {
            n: {"parameters": parameters[n], "gflops": operations[n] / 1e9, "milliseconds": times[n], **clip}
            for n in names
        }

    machine = [platform.node(), describe_device(job.device), job.workers.jobs, model.lowered]
    return cached_fact(job, "Layer costs", digest(checkpoint.identity(), names, seconds, machine), measure)


def _noise(samples: int) -> np.ndarray:
    return np.random.default_rng(0).normal(0, 0.1, samples).astype(np.float32)


def _read_at_each_layer(
    encoder: Encoder, signal: Signal, names: list[str], meter: Callable[[], float]
) -> dict[str, float]:
    """How far the meter moves from a window's start to each layer, summed over the windows."""
    totals: dict[str, float] = defaultdict(float)
    start = meter()

    def note(name: str, states: Tensor) -> None:
        totals[name] += meter() - start

    with torch.no_grad():
        for window in encoder.checked_windows(signal):
            encoder.run(window, names, note)
            start = meter()
    return totals


class _ParameterCounter(TorchFunctionMode):
    """Counts the parameters that are computed with, also where a module reads another's."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[int, int] = {}

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if getattr(function, "__name__", "") != "__get__":  # asking for a weight's type or device is not using it
            self.sizes |= {id(p): p.numel() for p in tree_leaves((arguments, keywords)) if isinstance(p, nn.Parameter)}
        return function(*arguments, **keywords or {})


def _counted(encoder: Encoder, signal: Signal, names: list[str]) -> tuple[dict[str, float], dict[str, float]]:
    """Parameters, and the multiplications and additions in products, convolutions and attention."""
    with _ParameterCounter() as used:
        parameters = _read_at_each_layer(encoder, encoder.sample_signal(), names, lambda: sum(used.sizes.values()))
    aten: Any = torch.ops.aten
    of_the_cpu = {
        aten._scaled_dot_product_flash_attention_for_cpu: _attention_operations,
        aten.mkldnn_rnn_layer: _lstm_operations,
    }
    with FlopCounterMode(display=False, custom_mapping=of_the_cpu) as counter:
        return parameters, _read_at_each_layer(encoder, signal, names, counter.get_total_flops)


def _attention_operations(query: Any, key: Any, value: Any, *others: Any, **keywords: Any) -> int:
    """These take shapes."""
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _lstm_operations(inputs: Any, of_input: Any, of_state: Any, *others: Any, **keywords: Any) -> int:
    return 2 * math.prod(inputs[:-1]) * (math.prod(of_input) + math.prod(of_state))


def _timed(encoder: Encoder, signal: Signal, names: list[str]) -> dict[str, float]:
    """In milliseconds, with the preprocessing: the median of a few passes, after one that warms the kernels up."""

    def now() -> float:
        if encoder.device != "cpu":
            torch.ones(1, device=encoder.device).cpu()  # waits for the device's queue
        return 1000 * time.perf_counter()

    _, *passes = (_read_at_each_layer(encoder, signal, names, now) for _ in range(1 + _TIMED_PASSES))
    return {name: float(np.median([times[name] for times in passes])) for name in names}
