"""Ridge probes. One decomposition serves every penalty, every inner holdout and every target known on the same rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechprobe.compute import linear
from speechprobe.probing.calibration import calibrate
from speechprobe.probing.fitted import ROWS_AT_ONCE, EncodedTargets, FittedProbes, Scaler
from speechprobe.probing.folds import Fold, Holdout
from speechprobe.probing.labels import Labels
from speechprobe.progress import stop_if_asked

PENALTIES = np.logspace(-1, 7, 17)
_HOPELESS = 1e6
_MOST_LEFT_OUT = 250  # to leave more rows out, a decomposition of the rest is cheaper than correcting the whole fit


class Decomposition:
    """The principal axes of some standardised rows.

    ``basis`` is (width, axes) and orthonormal, ``strengths`` are the eigenvalues, weakest first, and ``centre`` is
    the rows' mean.
    """

    def __init__(self, vectors: Tensor, rows: np.ndarray, scaler: Scaler):
        self.vectors, self.rows, self.scaler = vectors, rows, scaler
        self._blocks = torch.from_numpy(rows).split(ROWS_AT_ONCE)
        self.centre = torch.stack([scaler(vectors[block]).sum(0) for block in self._blocks]).sum(0) / len(rows)
        few_rows = len(rows) < vectors.shape[1]
        if few_rows:  # the smaller of the two Gram matrices has the same eigenvalues
            centred = self.centred(torch.from_numpy(rows))
            gram = linear(centred, centred).cpu().double()
        else:
            transposed = (self.centred(block).T.contiguous() for block in self._blocks)
            gram = sum((linear(block, block).cpu().double() for block in transposed), torch.zeros(()))
        strengths, axes = torch.linalg.eigh(gram)
        kept = strengths > 1e-7 * strengths[-1]  # the rest is rounding error
        kept[-1] = True
        self._strengths, axes = strengths[kept].clamp(min=1e-12), axes[:, kept]
        self.strengths = self._strengths.float().to(vectors.device)
        self.basis = axes.float().to(vectors.device)
        self._row_axes = axes if few_rows else None
        if few_rows:
            self.basis = linear(centred.T, self.basis.T) / self.strengths.sqrt()

    def centred(self, rows: Tensor) -> Tensor:
        return self.scaler(self.vectors[rows]) - self.centre

    def solve(self, wanted: Tensor, penalties: Tensor) -> Tensor:
        """(outputs, width) weights for (outputs, all rows) values, with a penalty for each output."""
        return linear(self._moments(wanted) / (self.strengths + penalties[:, None]), self.basis)

    def validate(self, wanted: Tensor, holdout: Holdout) -> Tensor:
        """(penalties, outputs, validation rows): what a fit to the holdout's training rows adds to their mean."""
        left_out = np.setdiff1d(self.rows, holdout.train)
        if 0 < len(left_out) <= _MOST_LEFT_OUT and np.isin(holdout.validation, left_out).all():
            return self._validate_without(left_out, wanted, holdout)
        fit = Decomposition(self.vectors, holdout.train, self.scaler) if len(left_out) else self
        held = torch.cat(
            [linear(fit.centred(b), fit.basis.T) for b in torch.from_numpy(holdout.validation).split(ROWS_AT_ONCE)]
        )
        moments = fit._moments(wanted)
        return torch.stack([linear(moments / (fit.strengths + penalty), held) for penalty in PENALTIES])

    def _moments(self, wanted: Tensor) -> Tensor:
        """(outputs, axes): the centred values' products with the rows' coordinates."""
        mean = wanted[:, self.rows].mean(1, keepdim=True)
        products = torch.stack([linear(wanted[:, block] - mean, self.centred(block).T) for block in self._blocks])
        return linear(products.sum(0), self.basis.T)

    @cached_property
    def _hat(self) -> tuple[Tensor, Tensor]:
        """The hat matrix of each penalty is ``axes @ diag(shares) @ axes.T``. The last axis is the intercept's."""
        axes = self._row_axes
        if axes is None:
            coordinates = torch.cat([linear(self.centred(block), self.basis.T) for block in self._blocks])
            axes = coordinates.cpu().double() / self._strengths.sqrt()
        shares = self._strengths / (self._strengths + torch.from_numpy(PENALTIES)[:, None])
        constant = torch.full((len(axes), 1), len(axes) ** -0.5, dtype=torch.float64)
        return torch.cat([axes - axes.mean(0), constant], 1), torch.nn.functional.pad(shares, (0, 1), value=1)

    def _validate_without(self, left_out: np.ndarray, wanted: Tensor, holdout: Holdout) -> Tensor:
        """Leaving out the rows m turns their residuals r into (I - H[m, m])⁻¹ r, so nothing is fitted again."""
        axes, shares = self._hat
        values = wanted.cpu().double()
        part = axes[np.searchsorted(self.rows, left_out)]
        shrunk = part * shares[:, None]
        residuals = values[:, left_out].T - shrunk @ (values[:, self.rows] @ axes).T
        factors, failed = torch.linalg.cholesky_ex(torch.eye(len(part)) - shrunk @ part.T)
        errors = torch.cholesky_solve(residuals, factors).mT
        errors[failed > 0] = _HOPELESS  # a penalty so small that rounding decides the fit
        predictions = values[:, holdout.validation] - errors[:, :, np.searchsorted(left_out, holdout.validation)]
        return (predictions - values[:, holdout.train].mean(1, keepdim=True)).float().to(wanted.device)


class RidgeFit(NamedTuple):
    """For one target, in standardised units or logits: (outputs, width) weights and (outputs, 1) biases.

    ``held_out`` is (outputs, all rows): what each validation row gets from the inner fit that left it out.
    """

    weight: Tensor
    bias: Tensor
    held_out: Tensor
    validation_loss: Tensor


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
            weight, bias, _, loss = stacked([fits[column] for column in group])
            yield self.encode(group).fitted(self.scaler, [weight, bias], loss)

    def encode(self, columns: list[int]) -> EncodedTargets:
        return EncodedTargets.of(self.labels, columns, self.fold.train, self.vectors.device)

    def fit(self, columns: list[int]) -> dict[int, RidgeFit]:
        """Each target takes the penalty that does best on the inner holdouts."""
        known = np.isfinite(self.labels.values)
        by_known_rows = defaultdict(list)
        for column in columns:
            by_known_rows[known[self.fold.seen, column].tobytes()].append(column)
        fits: dict[int, RidgeFit] = {}
        for alike in by_known_rows.values():
            is_known = known[:, alike[0]]
            rows = self.fold.train[is_known[self.fold.train]]
            axes = self.axes if len(rows) == len(self.fold.train) else Decomposition(self.vectors, rows, self.scaler)
            holdouts = [Holdout(*(part[is_known[part]] for part in holdout)) for holdout in self.fold.inner]
            holdouts = [holdout for holdout in holdouts if all(map(len, holdout))]
            for group in self.labels.by_shape(alike):
                stop_if_asked()
                parts = _fit_group(axes, holdouts, self.encode(group))
                fits |= {column: RidgeFit(*(part[n] for part in parts)) for n, column in enumerate(group)}
        return fits


def stacked(fits: Sequence[RidgeFit]) -> RidgeFit:
    """Several targets' fits, with a leading axis for the targets."""
    return RidgeFit(*map(torch.stack, zip(*fits, strict=True)))


def _fit_group(axes: Decomposition, holdouts: Sequence[Holdout], encoded: EncodedTargets) -> RidgeFit:
    shape, wanted = encoded.wanted.shape[:2], encoded.wanted.flatten(0, 1)
    rows = torch.from_numpy(np.concatenate([holdout.validation for holdout in holdouts]))
    # (penalties, probes, outputs, rows), without the training mean
    outputs = torch.cat([axes.validate(wanted, holdout) for holdout in holdouts], 2).unflatten(1, shape)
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
        scale, bias = torch.ones_like(wanted[:, :1]), wanted[:, axes.rows].mean(1, keepdim=True)
        held_out = outputs[best, torch.arange(len(best))]
    penalties = torch.from_numpy(PENALTIES).float().to(best.device)[best].repeat_interleave(shape[1])
    weights = scale * axes.solve(wanted, penalties)
    biases = bias - (weights * axes.centre).sum(1, keepdim=True)
    on_all_rows = torch.zeros_like(encoded.wanted)
    on_all_rows[:, :, rows] = held_out
    return RidgeFit(
        weights.unflatten(0, shape), biases.unflatten(0, shape), on_all_rows, encoded.mean_loss(held_out, rows)
    )


def _correlations(outputs: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
    """For each penalty, the mean over the classes of the weighted correlation between output and truth."""
    weight = weight / weight.sum()
    outputs, truth = (values - (values * weight).sum(-1, keepdim=True) for values in (outputs, truth))
    spreads = (outputs.square() @ weight) * (truth.square() @ weight)
    return ((outputs * truth) @ weight / spreads.sqrt().clamp(min=1e-20)).mean(1)
