"""Ridge probes, with each target's penalty chosen on the inner holdouts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechprobe.probing.calibration import calibrate
from speechprobe.probing.decomposition import MOST_LEFT_OUT, PENALTIES, Decomposition
from speechprobe.probing.fitted import EncodedTargets, FittedProbes, Scaler
from speechprobe.probing.folds import Fold, Holdout
from speechprobe.probing.labels import Labels
from speechprobe.progress import stop_if_asked

_GAPS_AT_ONCE = 8000  # missing values, over the targets of one group
_MOST_MISSING = 0.1  # the share of its rows that a target may lack and still share the others' decomposition


class RidgeFit(NamedTuple):
    """For one target, in standardised units or logits: (outputs, width) weights and (outputs, 1) biases.

    ``held_out`` is (outputs, all rows): what each validation row gets from the inner fit that left it out.
    """

    weight: Tensor
    bias: Tensor
    held_out: Tensor
    validation_loss: Tensor
    validation_score: Tensor


class Ridge:
    """The ridge probes of one fold."""

    def __init__(self, vectors: Tensor, labels: Labels, fold: Fold, limited: bool = True):
        self.vectors, self.labels, self.fold = vectors, labels, fold
        self.scaler = Scaler.fit(vectors, torch.from_numpy(fold.train), limited)

    @cached_property
    def axes(self) -> Decomposition:
        """Of all the training rows."""
        return Decomposition(self.vectors, self.fold.train, self.scaler)

    def probes(self, columns: list[int]) -> Iterator[FittedProbes]:
        fits = self.fit(columns)
        for group in self.labels.by_shape(columns):
            weight, bias, _, loss, score = stacked([fits[column] for column in group])
            yield self.encode(group).fitted(self.scaler, [weight, bias], loss, score)

    def encode(self, columns: list[int]) -> EncodedTargets:
        return EncodedTargets.of(self.labels, columns, self.fold.train, self.vectors.device)

    def fit(self, columns: list[int]) -> dict[int, RidgeFit]:
        """Each target takes the penalty that does best on the inner holdouts."""
        known = np.isfinite(self.labels.values)
        by_known_rows, with_gaps = defaultdict(list), []
        lacking = (~known[self.fold.train]).sum(0)
        for column in columns:
            if not self.labels.classes[column] and 0 < lacking[column] <= min(
                MOST_LEFT_OUT, _MOST_MISSING * len(self.fold.train)
            ):
                with_gaps.append(column)
            else:
                by_known_rows[known[self.fold.seen, column].tobytes()].append(column)
        fits: dict[int, RidgeFit] = {}
        for group in self.labels.by_shape(with_gaps, _GAPS_AT_ONCE // lacking[with_gaps].max(initial=1)):
            fits |= _fit_group(self.axes, self.fold.inner, self.encode(group), ~known[:, group].T)
        for alike in by_known_rows.values():
            is_known = known[:, alike[0]]
            rows = self.fold.train[is_known[self.fold.train]]
            axes = self.axes if len(rows) == len(self.fold.train) else Decomposition(self.vectors, rows, self.scaler)
            holdouts = [Holdout(*(part[is_known[part]] for part in holdout)) for holdout in self.fold.inner]
            holdouts = [holdout for holdout in holdouts if all(map(len, holdout))]
            for group in self.labels.by_shape(alike):
                fits |= _fit_group(axes, holdouts, self.encode(group))
        return fits


def stacked(fits: Sequence[RidgeFit]) -> RidgeFit:
    """Several targets' fits, with a leading axis for the targets."""
    return RidgeFit(*map(torch.stack, zip(*fits, strict=True)))


def _fit_group(
    axes: Decomposition, holdouts: Sequence[Holdout], encoded: EncodedTargets, missing: np.ndarray | None = None
) -> dict[int, RidgeFit]:
    stop_if_asked()
    shape, wanted = encoded.wanted.shape[:2], encoded.wanted.flatten(0, 1)
    rows = torch.from_numpy(np.concatenate([holdout.validation for holdout in holdouts]))
    gaps = None if missing is None else axes.gaps(wanted, missing)
    # (penalties, probes, outputs, rows), without the training mean
    outputs = torch.cat([axes.validate(wanted, holdout, gaps) for holdout in holdouts], 2).unflatten(1, shape)
    if encoded.is_class:
        # Calibration will set the scale and the thresholds, so a penalty is judged by how it orders the rows.
        truth, weight = encoded.wanted[0][:, rows], encoded.weight[0, 0, rows]
        best = _correlations(outputs[:, 0], truth, weight).argmax()[None]
        scale, bias = calibrate(
            outputs[best[0], 0], truth, weight, encoded.wanted[0][:, axes.rows] @ encoded.weight[0, 0, axes.rows]
        )
        held_out = scale * outputs[best[0]] + bias
    else:
        means = [wanted[:, h.train].mean(1, keepdim=True).expand(-1, len(h.validation)) for h in holdouts]
        outputs += torch.cat(means, 1)[:, None]
        best = encoded.mean_loss(outputs, rows).argmin(0)
        wanted = axes.filled(wanted, gaps, best) if gaps else wanted
        scale, bias = torch.ones_like(wanted[:, :1]), wanted[:, axes.rows].mean(1, keepdim=True)
        held_out = outputs[best, torch.arange(len(best), device=best.device)]
    penalties = torch.from_numpy(PENALTIES).float().to(best.device)[best].repeat_interleave(shape[1])
    weights = scale * axes.solve(wanted, penalties)
    biases = bias - (weights * axes.centre).sum(1, keepdim=True)
    on_all_rows = torch.zeros_like(encoded.wanted)
    on_all_rows[:, :, rows] = held_out
    validation = encoded.mean_loss(held_out, rows), encoded.score(held_out, rows)
    parts = zip(weights.unflatten(0, shape), biases.unflatten(0, shape), on_all_rows, *validation, strict=True)
    return {column: RidgeFit(*own) for column, own in zip(encoded.columns, parts, strict=True)}


def _correlations(outputs: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
    """For each penalty, the mean over the classes of the weighted correlation between output and truth."""
    weight = weight / weight.sum()
    outputs, truth = (values - (values * weight).sum(-1, keepdim=True) for values in (outputs, truth))
    spreads = (outputs.square() @ weight) * (truth.square() @ weight)
    return ((outputs * truth) @ weight / spreads.sqrt().clamp(min=1e-20)).mean(1)
