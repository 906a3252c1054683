"""The two heads. Each takes a list of clips' (frames, width) inputs, and gives a rating for each."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechprobe.compute import TrainableLinear
from speechprobe.probing.fitted import FittedProbes, Scaler
from speechprobe.quality.mos.scale import Scale

_HIDDEN, ATTENTION_HEADS, _DEPTH = 4096, 8, 4


class AttentionHead(nn.Module):
    """The predictor of Lan et al. Clips are joined end to end and attend only to themselves, so nothing is padded."""

    def __init__(self, width: int, scale: Scale):
        super().__init__()
        self.scale = scale
        inner = -(-width // ATTENTION_HEADS) * ATTENTION_HEADS
        self.feed_forward = nn.Sequential(
            TrainableLinear(width, _HIDDEN), nn.ReLU(), nn.Dropout(0.1), TrainableLinear(_HIDDEN, inner)
        )
        self.attention = nn.ModuleList(_SelfAttention(inner) for _ in range(_DEPTH))
        self.output = nn.Linear(2 * inner, 1)

    def forward(self, clips: Sequence[Tensor]) -> Tensor:
        lengths = [len(clip) for clip in clips]
        attended = fed = self.feed_forward(torch.cat(list(clips)))
        for layer in self.attention:
            attended = layer(attended, lengths)
        pooled = [
            torch.cat([a.mean(0), f.amax(0)]) for a, f in zip(attended.split(lengths), fed.split(lengths), strict=True)
        ]
        low, high = self.scale
        return low + (high - low) * self.output(torch.stack(pooled))[:, 0].sigmoid()


class _SelfAttention(nn.Module):
    """`nn.MultiheadAttention`, with its start values, on unpadded clips."""

    def __init__(self, width: int):
        super().__init__()
        self.in_proj, self.out_proj = TrainableLinear(width, 3 * width), TrainableLinear(width, width)
        nn.init.xavier_uniform_(self.in_proj.weight)
        for projection in (self.in_proj, self.out_proj):
            nn.init.zeros_(projection.bias)

    def forward(self, states: Tensor, lengths: list[int]) -> Tensor:
        attended = []
        for clip in self.in_proj(states).split(lengths):
            query, key, value = clip.view(1, len(clip), 3, ATTENTION_HEADS, -1).permute(2, 0, 3, 1, 4)
            heads = functional.scaled_dot_product_attention(query, key, value, dropout_p=0.2 if self.training else 0.0)
            attended.append(heads[0].transpose(0, 1).flatten(1))
        return self.out_proj(torch.cat(attended))


class RidgeHead(nn.Module):
    """A linear map of each clip's one row: the mean and deviation of its frames."""

    mean: Tensor
    gain: Tensor
    limit: Tensor

    def __init__(self, width: int, scale: Scale):
        super().__init__()
        self.scale = scale
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("gain", torch.ones(width))
        self.register_buffer("limit", torch.full((width,), torch.inf))
        self.output = nn.Linear(width, 1)

    @classmethod
    def of(cls, fitted: FittedProbes, scale: Scale) -> "RidgeHead":
        head = cls(len(fitted.scaler.mean), scale)
        output = {"output.weight": fitted.weights[0][0], "output.bias": fitted.biases[0][0, 0]}
        head.load_state_dict(head.state_dict() | fitted.scaler.tensors() | output)
        return head.to(fitted.scaler.mean.device)

    def forward(self, clips: Sequence[Tensor]) -> Tensor:
        return self.output(Scaler(self.mean, self.gain, self.limit)(torch.cat(list(clips))))[:, 0].clamp(*self.scale)


HEADS = {"ridge": RidgeHead, "attention": AttentionHead}
