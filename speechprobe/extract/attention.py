"""Attention on oneDNN's products, a head and a block of queries at a time so that the scores stay in cache."""

from typing import Any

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


def install(module: Any) -> None:
    if getattr(getattr(module, "config", None), "_attn_implementation", None) == "sdpa":
        module.config._attn_implementation = NAME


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
    return attend(query[0], key[0], value[0], options.get("scaling") or query.shape[-1] ** -0.5)[None], None


def wavlm_attention(module: Any, states: Tensor, mask: Tensor | None, position_bias: Tensor) -> tuple[Tensor, None]:
    """WavLM's own reads its projections' weights directly, which bypasses the tuned products, and keeps all its scores."""
    projections = module.q_proj, module.k_proj, module.v_proj
    query, key, value = (part(states).unflatten(2, (module.num_heads, -1)).transpose(1, 2) for part in projections)
    if mask is None and len(states) == 1:
        output = attend(query[0], key[0], value[0], module.scaling, position_bias)[None]
    else:
        bias = position_bias.unflatten(0, query.shape[:2])
        bias = bias if mask is None else bias.masked_fill_(mask[:, None, None] == 0, -torch.inf)
        output = functional.scaled_dot_product_attention(query, key, value, bias, scale=module.scaling).transpose(1, 2)
    return module.out_proj(output.flatten(2)), None


AttentionInterface.register(NAME, _transformers_attention)
AttentionMaskInterface.register(NAME, sdpa_mask)
