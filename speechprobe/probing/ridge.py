"""Ridge probes. One decomposition serves every penalty and every target that is known on the same rows."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from speechprobe.compute import linear
from speechprobe.probing.fitted import ROWS_AT_ONCE, EncodedTargets, FittedProbes, Scaler
from speechprobe.probing.labels import Labels
from speechprobe.probing.splits import Fold

PENALTIES = np.logspace(-1, 7, 17)


def fit_ridge(vectors: Tensor, labels: Labels, columns: list[int], fold: Fold) -> Iterator[FittedProbes]:
    """Each target takes the penalty with the least squared error on the validation rows. Classes are one-hot."""
    train, validation = torch.from_numpy(fold.train), torch.from_numpy(fold.validation)
    scaler = Scaler.fit(vectors, train)
    by_known_rows = defaultdict(list)
    for column in columns:
        by_known_rows[np.isnan(labels.values[fold.train, column]).tobytes()].append(column)
    for alike in by_known_rows.values():
        rows = train[~np.isnan(labels.values[fold.train, alike[0]])]
        basis, strengths, centre = principal_axes(vectors, rows, scaler)
        held_out = linear(scaler(vectors[validation]) - centre, basis.T)
        for group, classes in labels.by_shape(alike):
            encoded = EncodedTargets.of(labels.values, group, classes, fold.train, vectors.device)
            wanted = encoded.wanted.flatten(0, 1)
            intercept = wanted[:, rows].mean(1, keepdim=True)
            blocks = rows.split(ROWS_AT_ONCE)
            moments = torch.stack([linear(wanted[:, b] - intercept, (scaler(vectors[b]) - centre).T) for b in blocks])
            along_axes = linear(moments.sum(0), basis.T)
            residual = (wanted[:, validation] - intercept).unflatten(0, encoded.wanted.shape[:2])
            known = encoded.known[:, :, validation]
            errors = (linear(along_axes / (strengths + p), held_out).view_as(residual) - residual for p in PENALTIES)
            losses = torch.stack([(error.square() * known).sum((1, 2)) / known.sum((1, 2)) for error in errors])
            loss, best = losses.min(0)
            penalties = torch.from_numpy(PENALTIES).float().to(best.device)[best].repeat_interleave(max(classes, 1))
            weight = linear(along_axes / (strengths + penalties[:, None]), basis)
            bias = intercept - (weight * centre).sum(1, keepdim=True)
            yield encoded.fitted(
                scaler, [weight.unflatten(0, (len(group), -1))], [bias.unflatten(0, (len(group), -1))], loss
            )


def principal_axes(vectors: Tensor, rows: Tensor, scaler: Scaler) -> tuple[Tensor, Tensor, Tensor]:
    """The standardised rows' (width, axes) orthonormal basis, its eigenvalues, and the rows' mean."""
    blocks = rows.split(ROWS_AT_ONCE)
    centre = torch.stack([scaler(vectors[block]).sum(0) for block in blocks]).sum(0) / len(rows)
    few_rows = len(rows) < vectors.shape[1]
    if few_rows:  # the smaller of the two Gram matrices has the same eigenvalues
        centred = scaler(vectors[rows]) - centre
        gram = linear(centred, centred).cpu().double()
    else:
        transposed = ((scaler(vectors[block]) - centre).T.contiguous() for block in blocks)
        gram = sum((linear(block, block).cpu().double() for block in transposed), torch.zeros(()))
    strengths, axes = torch.linalg.eigh(gram)
    kept = strengths > 1e-7 * strengths[-1]  # the rest is rounding error
    kept[-1] = True
    strengths, axes = (
        strengths[kept].clamp(min=1e-12).float().to(vectors.device),
        axes[:, kept].float().to(vectors.device),
    )
    return linear(centred.T, axes.T) / strengths.sqrt() if few_rows else axes, strengths, centre
