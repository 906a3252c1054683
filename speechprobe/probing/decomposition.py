"""One decomposition of the training rows, from which ridge fits follow for every penalty, holdout and target."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechprobe.compute import batches_on, linear
from speechprobe.probing.fitted import ROWS_AT_ONCE, Scaler
from speechprobe.probing.folds import Holdout

PENALTIES = np.logspace(-1, 7, 17)
_HOPELESS = 1e6
MOST_LEFT_OUT = 250  # to leave more rows out, a decomposition of the rest is cheaper than correcting the whole fit


class Gaps(NamedTuple):
    """A few missing values of each output, padded to one number.

    A fit without some rows equals the fit to all rows in which those have the values that it predicts. So gaps need no
    decomposition of their own: for each penalty, their values solve ``system``, I - H[m, m], for ``fitted``, (H y)[m].
    """

    missing: np.ndarray
    places: Tensor
    is_real: Tensor
    axes: Tensor
    system: Tensor
    fitted: Tensor


class Decomposition:
    """The principal axes of some standardised rows.

    ``basis`` is (width, axes) and orthonormal, ``strengths`` are the eigenvalues, weakest first, and ``centre`` is
    the rows' mean.
    """

    def __init__(self, vectors: Tensor, rows: np.ndarray, scaler: Scaler):
        self.vectors, self.rows, self.scaler = vectors, rows, scaler
        self._latest: Decomposition | None = None
        self._blocks = torch.from_numpy(rows).split(ROWS_AT_ONCE)
        self.centre = torch.stack([scaler(vectors[block]).sum(0) for block in self._blocks]).sum(0) / len(rows)
        few_rows = len(rows) < vectors.shape[1]
        if few_rows:  # the smaller of the two Gram matrices has the same eigenvalues
            centred = self.centred(torch.from_numpy(rows))
            gram = linear(centred, centred).cpu().double()
        else:
            transposed = (self.centred(block).T.contiguous() for block in self._blocks)
            gram = sum((linear(block, block).cpu().double() for block in transposed), torch.zeros(()))
        strengths, axes = (
            part.cpu()
            for part in torch.linalg.eigh(gram.to(vectors.device if batches_on(str(vectors.device)) else "cpu"))
        )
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

    def validate(self, wanted: Tensor, holdout: Holdout, gaps: Gaps | None = None) -> Tensor:
        """(penalties, outputs, validation rows): what a fit to the holdout's training rows adds to their mean."""
        left_out = np.setdiff1d(self.rows, holdout.train)
        if 0 < len(left_out) <= MOST_LEFT_OUT and np.isin(holdout.validation, left_out).all():
            return self._validate_without(left_out, wanted, holdout, gaps)
        fit = self._of_rows(holdout.train) if len(left_out) else self
        held = torch.cat(
            [linear(fit.centred(b), fit.basis.T) for b in torch.from_numpy(holdout.validation).split(ROWS_AT_ONCE)]
        )
        moments, shifts = fit._moments(wanted).expand(len(PENALTIES), -1, -1), torch.zeros_like(wanted[:, :1])
        if gaps:
            gaps = fit.gaps(wanted, gaps.missing)
            added = torch.einsum("pom,oma->poa", _solved(gaps.system, gaps.fitted), gaps.axes)
            moments = moments + (added[:, :, :-1] * fit._strengths.sqrt()).float().to(wanted.device)
            shifts = (added[:, :, -1:] / len(fit.rows) ** 0.5).float().to(wanted.device)
        outputs = [
            linear(own / (fit.strengths + penalty), held) for own, penalty in zip(moments, PENALTIES, strict=True)
        ]
        return torch.stack(outputs) + shifts

    def gaps(self, wanted: Tensor, missing: np.ndarray) -> Gaps:
        """For (outputs, all rows) values, which must be 0 where they are ``missing``."""
        axes, shares = self._hat
        among = torch.from_numpy(missing[:, self.rows])
        places = among.int().argsort(dim=1, descending=True, stable=True)[:, : max(1, int(among.sum(1).max()))]
        is_real = among.gather(1, places)
        own = axes[places] * is_real[:, :, None]
        if own.shape[0] * own.shape[1] ** 2 < len(axes) ** 2 / 8:
            hats = [(own * share) @ own.mT for share in shares]
        else:  # with so many gaps, the whole hat matrix is quicker
            are_real = is_real[:, None] & is_real[:, :, None]
            hats = [((axes * share) @ axes.T)[places[:, None], places[:, :, None]] * are_real for share in shares]
        system = torch.eye(own.shape[1]) - torch.stack(hats)
        fitted = (own * (wanted.cpu().double()[:, self.rows] @ axes)[:, None]) @ shares.T
        return Gaps(missing, places, is_real, own, system, fitted.permute(2, 0, 1))

    def filled(self, wanted: Tensor, gaps: Gaps, penalties: Tensor) -> Tensor:
        """The values, with each gap filled for the penalty that its output has, given by its place in `PENALTIES`."""
        own = penalties.cpu(), torch.arange(len(wanted))
        values = _solved(gaps.system[own], gaps.fitted[own]).float()
        return wanted.cpu().scatter_add(1, torch.from_numpy(self.rows)[gaps.places], values).to(wanted.device)

    def _of_rows(self, rows: np.ndarray) -> "Decomposition":
        """Kept for the next group of targets, which has the same holdout."""
        if self._latest is None or not np.array_equal(self._latest.rows, rows):
            self._latest = Decomposition(self.vectors, rows, self.scaler)
        return self._latest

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

    def _validate_without(self, left_out: np.ndarray, wanted: Tensor, holdout: Holdout, gaps: Gaps | None) -> Tensor:
        """Leaving out the rows m turns their residuals r into (I - H[m, m])⁻¹ r, so nothing is fitted again."""
        axes, shares = self._hat
        values = wanted.cpu().double()
        places = np.searchsorted(self.rows, left_out)
        part = axes[places]
        shrunk = part * shares[:, None]
        residuals = values[:, left_out].T - shrunk @ (values[:, self.rows] @ axes).T
        factors, failed = torch.linalg.cholesky_ex(torch.eye(len(part)) - shrunk @ part.T)
        errors = torch.cholesky_solve(residuals, factors).mT
        if gaps:  # the gaps among the remaining rows are filled as the fit without ``left_out`` would fill them
            remain = (gaps.is_real & ~torch.isin(gaps.places, torch.from_numpy(places))).double()
            hat = shrunk @ axes.T
            whitened = torch.linalg.solve_triangular(factors, hat, upper=False).mT.contiguous()
            among = gaps.places.expand(len(hat), -1, -1)
            of_gaps = (
                one[gaps.places] for one in whitened
            )  # a penalty at a time, to stay within the processor's cache
            system = gaps.system - torch.stack([own @ own.mT for own in of_gaps])
            system = system * (remain[:, None] * remain[:, :, None]) + torch.diag_embed(1 - remain)
            values_of_gaps = _solved(system, (gaps.fitted - (errors @ hat).gather(2, among)) * remain)
            spread = hat.new_zeros(*errors.shape[:2], len(axes)).scatter_add_(2, among, values_of_gaps)
            errors = errors - torch.cholesky_solve(hat @ spread.mT, factors).mT
        errors[failed > 0] = _HOPELESS  # a penalty so small that rounding decides the fit
        predictions = values[:, holdout.validation] - errors[:, :, np.searchsorted(left_out, holdout.validation)]
        return (predictions - values[:, holdout.train].mean(1, keepdim=True)).float().to(wanted.device)


def _solved(systems: Tensor, values: Tensor) -> Tensor:
    solutions, _ = torch.linalg.solve_ex(systems, values[..., None])
    return solutions[..., 0].nan_to_num(_HOPELESS, _HOPELESS, _HOPELESS)
