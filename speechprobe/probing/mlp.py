"""MLP probes: as the probing paper trains them, and as speechprobe does by default."""

from collections.abc import Iterator

import torch
from torch import Tensor

from speechprobe.compute import linear
from speechprobe.probing.fitted import ROWS_AT_ONCE, EncodedTargets, FittedProbes, Scaler, run_stack
from speechprobe.probing.folds import Fold
from speechprobe.probing.labels import Labels
from speechprobe.probing.networks import Inputs, Stack, Training, train, train_for
from speechprobe.probing.ridge import Ridge, stacked

_QUIET_INPUT = 0.3  # slows the wide first layer, so that the output layer can take a higher learning rate
_MOST_AXES = 128
_SHARES = torch.linspace(0, 1, 11)
_ROWS_AS_ONE = 4  # rows of one speaker are alike, so this many are taken as one independent piece of evidence


def fit_as_in_paper(
    vectors: Tensor, labels: Labels, columns: list[int], fold: Fold, training: Training, seed: int
) -> Iterator[FittedProbes]:
    """A plain network, with the weights that it had at its least validation loss."""
    scaler = Scaler.fit(vectors, torch.from_numpy(fold.train), limited=False)
    width = vectors.shape[1]
    for group in labels.by_shape(columns, _stack_size(training, width)):
        encoded = EncodedTargets.of(labels, group, fold.train, vectors.device, weighted=False)
        stack, random = _new_stack(width, encoded, training, seed)
        stopped = train(stack, lambda rows: scaler(vectors[rows]), encoded, fold.stopping, random)
        yield encoded.fitted(scaler, stopped.parameters, stopped.loss)


def fit_with_shortcut(
    vectors: Tensor, labels: Labels, columns: list[int], fold: Fold, training: Training, seed: int
) -> Iterator[FittedProbes]:
    """A network beside a linear shortcut from its inputs to its outputs, both learned from all the training rows.

    On a few hundred rows, gradient descent does not find even the linear part of a target as well as ridge regression
    does, so the shortcut is the ridge probe. Validation rows decide how long the network trains and how the two share
    the output. The network is then trained again for that long on all the rows.
    """
    ridge = Ridge(vectors, labels, fold)
    shortcuts = ridge.fit(columns)
    inputs, projection = _network_inputs(ridge)
    width = vectors.shape[1] if projection is None else projection.shape[1]
    validation = torch.from_numpy(fold.stopping.validation)
    for group in labels.by_shape(columns, _stack_size(training, width)):
        encoded, shortcut = ridge.encode(group), stacked([shortcuts[column] for column in group])
        stack, random = _stack_at_the_mean(width, encoded, fold, training, seed)
        stopped = train(stack, inputs, encoded, fold.stopping, random)
        weights, biases = stopped.parameters[::2], stopped.parameters[1::2]
        outputs = torch.cat([run_stack(inputs(rows), weights, biases) for rows in validation.split(ROWS_AT_ONCE)], 2)
        linear_outputs = shortcut.held_out[:, :, validation]
        share = _network_share(outputs, linear_outputs, encoded, validation)
        gain = _clear_gain(torch.lerp(linear_outputs, outputs, share), linear_outputs, encoded, validation)
        stack, random = _stack_at_the_mean(width, encoded, fold, training, seed)
        parameters = train_for(stopped.steps, stack, inputs, encoded, fold.train, random)
        parameters[0] = parameters[0] * _QUIET_INPUT if projection is None else linear(parameters[0], projection)
        parameters[-2] = share * parameters[-2]
        parameters[-1] = share * parameters[-1] + (1 - share) * shortcut.bias
        # The shortcut was validated on more rows than the network was, so its loss is the steadier starting point.
        loss = shortcut.validation_loss * (1 - gain)
        yield encoded.fitted(ridge.scaler, parameters, loss, (1 - share) * shortcut.weight)


def _network_inputs(ridge: Ridge) -> tuple[Inputs, Tensor | None]:
    """The inputs by row, and the (width, axes) projection that gives them, if there is one.

    With fewer rows than dimensions, the network gets their strongest principal components. It could learn little of
    the others from so few rows, and the shortcut still sees them all.
    """
    vectors, scaler = ridge.vectors, ridge.scaler
    if len(ridge.fold.train) >= vectors.shape[1]:
        return lambda rows: scaler(vectors[rows]).mul_(_QUIET_INPUT), None
    basis, strengths = ridge.axes.basis[:, -_MOST_AXES:], ridge.axes.strengths[-_MOST_AXES:]
    # Adam moves every weight at one pace, and would overfit the weak axes first unless they are made weaker still.
    projection = _QUIET_INPUT * basis * (strengths * strengths.sum() / strengths.square().sum().clamp(min=1e-20)).sqrt()
    projected = torch.cat([linear(scaler(block), projection.T) for block in vectors.split(ROWS_AT_ONCE)])
    return projected.__getitem__, projection


def _network_share(network: Tensor, shortcut: Tensor, encoded: EncodedTargets, rows: Tensor) -> Tensor:
    """The network's (probes, 1, 1) share of the output.

    Each share from 0 to 1 is weighted by how well it fits the validation rows. So few rows leave it near a half, and
    many rows let the better part take over.
    """
    shares = _SHARES.to(network.device)
    losses = torch.stack([encoded.mean_loss(torch.lerp(shortcut, network, share), rows) for share in shares])
    evidence = (encoded.weight[:, 0, rows] > 0).sum(1) / _ROWS_AS_ONE
    return (shares @ (-evidence / 2 * losses.clamp(min=1e-12).log()).softmax(0))[:, None, None]


def _clear_gain(blend: Tensor, shortcut: Tensor, encoded: EncodedTargets, rows: Tensor) -> Tensor:
    """The part of the shortcut's loss that the blend saves, counted only as far as it stands out from its own noise."""
    of_blend, of_shortcut = (encoded.row_losses(outputs, rows) for outputs in (blend, shortcut))
    saved = of_shortcut - of_blend
    noise = (saved - saved.mean(1, keepdim=True)).square().sum(1) * _ROWS_AS_ONE**2
    clear = (1 - noise / saved.sum(1).square().clamp(min=1e-20)).clamp(min=0)
    return clear * saved.sum(1) / of_shortcut.sum(1).clamp(min=1e-12)


def _stack_size(training: Training, width: int) -> int:
    """Narrow inputs make a step so cheap that Python's overhead rules, and larger stacks share it."""
    return 3 * training.stack if width <= 128 else training.stack


def _new_stack(width: int, encoded: EncodedTargets, training: Training, seed: int) -> tuple[Stack, torch.Generator]:
    random = torch.Generator().manual_seed(seed)
    probes, outputs, _ = encoded.wanted.shape
    return Stack([width, *training.hidden, outputs], probes, training, random, encoded.wanted.device), random


def _stack_at_the_mean(
    width: int, encoded: EncodedTargets, fold: Fold, training: Training, seed: int
) -> tuple[Stack, torch.Generator]:
    """Networks that start by predicting the training mean, or the classes' shares."""
    stack, random = _new_stack(width, encoded, training, seed)
    stack.parameters[-2].zero_()
    stack.parameters[-1].zero_()
    if encoded.is_class:
        mass = (encoded.wanted * encoded.weight)[:, :, fold.train].sum(2, keepdim=True)
        stack.parameters[-1] += (mass + 0.5).log()
    return stack, random
