"""Attention on oneDNN's products, a head and a block of queries at a time so that the scores stay in cache."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from speechprobe.compute import has_slow_mkl, linear

NAME = "speechprobe"
_FEWEST_FRAMES = 200  # below this PyTorch's own kernel is faster
_SCORES_AT_ONCE = 1 << 19


class _Runs(NamedTuple):
    """In a (runs, longest) grid: which cells are real, each cell's frame, and each frame's cell."""

    real: Tensor
    sources: Tensor
    places: Tensor


_runs: ContextVar[_Runs | None] = ContextVar("runs", default=None)


def install(module: Any) -> None:
    if getattr(getattr(module, "config", None), "_attn_implementation", None) == "sdpa":
        module.config._attn_implementation = NAME


@contextmanager
def apart(lengths: Sequence[int], device: torch.device) -> Iterator[None]:
    """Within the block, a sequence is runs of these lengths, and a frame attends to its own run alone."""
    real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    sources = real.flatten().cumsum(0).view_as(real) - 1
    token = _runs.set(
        _Runs(*(part.to(device) for part in (real[:, None, None], sources, real.flatten().nonzero()[:, 0])))
    )
    try:
        yield
    finally:
        _runs.reset(token)


def _attend_apart(query: Tensor, key: Tensor, value: Tensor, scale: float, runs: _Runs) -> Tensor:
    """As `attend`. The runs stand side by side for this one step, and what fills the shorter ones is masked."""
    query, key, value = (part.transpose(0, 1)[runs.sources].transpose(1, 2) for part in (query, key, value))
    output = functional.scaled_dot_product_attention(query, key, value, runs.real, scale=scale)
    return output.transpose(1, 2).flatten(0, 1)[runs.places]


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float, bias: Tensor | None = None) -> Tensor:
    """From (heads, frames, size) each, to (frames, heads, size). ``bias`` is added to the scores."""
    heads, frames, _ = query.shape
    if frames < _FEWEST_FRAMES or not (query.is_cpu and has_slow_mkl()):
        return functional.scaled_dot_product_attention(query[None], key[None], value[None], bias, scale=scale)[
            0
        ].transpose(0, 1)
    output = query.new_empty(frames, heads, value.shape[2])
    blocks = -(-frames * key.shape[1] // _SCORES_AT_ONCE)
    step = -(-frames // blocks)
    for head in range(heads):
        queries, keys, values = query[head] * scale, key[head].contiguous(), value[head].contiguous().T
        for start in range(0, frames, step):
            scores = linear(queries[start : start + step], keys)
            if bias is not None:
                scores += bias[head, start : start + step]
            output[start : start + step, head] = linear(torch.softmax(scores, -1, out=scores), values)
    return output


def _transformers_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    plain = attention_mask is None and options.get("position_bias") is None and not getattr(module, "is_causal", True)
    if not plain or len(query) != 1 or key.shape != query.shape:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    parts = query[0], key[0], value[0], options.get("scaling") or query.shape[-1] ** -0.5
    return (_attend_apart(*parts, runs) if (runs := _runs.get()) else attend(*parts))[None], None


def wavlm_attention(module: Any, states: Tensor, mask: None, position_bias: Tensor) -> tuple[Tensor, None]:
    """WavLM reads its projections' weights directly, which would bypass the tuned products."""
    projections = module.q_proj, module.k_proj, module.v_proj
    query, key, value = (part(states[0]).unflatten(1, (module.num_heads, -1)).transpose(0, 1) for part in projections)
    return module.out_proj(attend(query, key, value, module.scaling, position_bias).flatten(1))[None], None


AttentionInterface.register(NAME, _transformers_attention)
AttentionMaskInterface.register(NAME, sdpa_mask)
