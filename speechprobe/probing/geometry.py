"""How many dimensions a layer uses: its effective rank, and its intrinsic dimension."""

import numpy as np
import torch

from speechprobe.compute import linear

_DROPPED = 0.1  # the share of the largest ratios that TwoNN leaves out
_MOST_POINTS = 5000


def effective_rank(vectors: np.ndarray) -> float:
    """RankMe (Garrido et al., 2023): the exponential of the entropy of the singular values' shares. Nothing is centred."""
    data = torch.from_numpy(vectors).double()
    gram = data.T @ data if len(data) >= data.shape[1] else data @ data.T
    strengths = torch.linalg.eigvalsh(gram).clamp(min=0).sqrt()
    return float(torch.special.entr(strengths / strengths.sum()).sum().exp())


def intrinsic_dimension(vectors: np.ndarray) -> float:
    """TwoNN (Facco et al., 2017), from the ratio of each point's distances to its second and its first neighbour."""
    distinct = list({row.tobytes(): number for number, row in enumerate(vectors[:_MOST_POINTS])}.values())
    if len(distinct) < 1 / _DROPPED:
        return np.nan
    points = torch.from_numpy(vectors[distinct] - vectors.mean(0))
    # Products find a few neighbours quickly, and their distances are then measured exactly.
    nearness = linear(points, points, points.square().sum(1) / -2).fill_diagonal_(-torch.inf)
    neighbours = nearness.topk(4).indices
    distances = torch.stack([(points[column] - points).norm(dim=1) for column in neighbours.T], 1).sort().values
    logs = np.sort(np.log((distances[:, 1] / distances[:, 0].clamp(min=1e-30)).double().numpy()))
    logs = logs[: int(len(logs) * (1 - _DROPPED))]
    survival = -np.log(1 - np.arange(len(logs)) / len(points))
    return float(logs @ survival / (logs @ logs)) if logs.any() else np.nan
