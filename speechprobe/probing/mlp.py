"""MLP probes: one independent network for each target, trained side by side as stacked products.

All the networks of a stack start from the same weights and see the same batches and dropout masks, so each ends as it
would have alone. Each stops on its own, and leaves the stack.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.optim.adam import adam

from speechprobe.compute import linear
from speechprobe.probing.fitted import ROWS_AT_ONCE, EncodedTargets, FittedProbes, Scaler, run_stack
from speechprobe.probing.labels import Labels
from speechprobe.probing.ridge import principal_axes
from speechprobe.probing.splits import Fold
from speechprobe.progress import stop_if_asked

_QUIET_INPUT = 0.3  # slows the wide first layer, so that the output layer can take a higher learning rate
Inputs = Callable[[Tensor], Tensor]  # from row numbers to the network's input


@dataclass(frozen=True)
class Training:
    """Validation runs after each epoch or ``steps_between_checks`` steps; ``patience`` counts those checks.

    With ``quick_start``, networks begin at the training mean, and fewer rows than dimensions are first rotated onto
    their own span, which loses nothing of them and makes each step cheaper.
    """

    learning_rate: float
    batch: int
    patience: int
    hidden: tuple[int, ...] = (128,)
    dropout: float = 0.1
    least_gain: float = 0.0  # fall in validation loss, in units of the target's variance, that renews patience
    steps_between_checks: int | None = None
    quick_start: bool = False
    most_checks: int = 5000
    stack: int = 16


class Stack:
    """Weights are (probes, out, in) and states (probes, units, rows). Gradients are written out, for speed."""

    def __init__(
        self, sizes: Sequence[int], probes: int, training: Training, random: torch.Generator, device: torch.device
    ):
        self.training = training
        self.parameters = []
        for inputs, outputs in pairwise(sizes):  # as nn.Linear starts
            for shape in ((outputs, inputs), (outputs, 1)):
                start = (torch.rand(shape, generator=random) * 2 - 1) / math.sqrt(inputs)
                self.parameters.append(start.to(device).repeat(probes, 1, 1))
        self._moments = [[torch.zeros_like(parameter) for parameter in self.parameters] for _ in range(2)]
        self._steps = [torch.zeros((), device=device) for _ in self.parameters]

    def step(self, inputs: Tensor, wanted: Tensor, known: Tensor, mask: Tensor) -> None:
        """One Adam step. ``mask`` is the last hidden layer's dropout."""
        weights, biases = self.parameters[::2], self.parameters[1::2]
        states = [run_stack(inputs, weights[:1], biases[:1]).relu_()]
        for weight, bias in zip(weights[1:-1], biases[1:-1], strict=True):
            states.append(torch.baddbmm(bias, weight, states[-1]).relu_())
        kept = 1 - self.training.dropout
        outputs = torch.baddbmm(biases[-1], weights[-1], states[-1].mul_(mask), alpha=1 / kept)
        grad_output = 2 * (outputs - wanted) if outputs.shape[1] == 1 else outputs.softmax(1) - wanted
        grad_output *= known / known.sum(2, keepdim=True).clamp(min=1)
        gradients, scale = [], 1 / kept
        for weight, state in zip(weights[:0:-1], states[::-1], strict=True):
            gradients += [grad_output.sum(2, keepdim=True), torch.bmm(grad_output * scale, state.mT)]
            back = (
                weight.mT * (grad_output * scale)
                if grad_output.shape[1] == 1
                else torch.bmm(weight.mT, grad_output * scale)
            )
            grad_output, scale = torch.ops.aten.threshold_backward.grad_input(back, state, 0, grad_input=back), 1.0
        gradients += [grad_output.sum(2, keepdim=True), linear(grad_output.flatten(0, 1), inputs.T).view_as(weights[0])]
        adam(
            self.parameters, gradients[::-1], self._moments[0], self._moments[1], [], self._steps,
            fused=True, amsgrad=False, maximize=False,
            lr=self.training.learning_rate, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.0,
        )  # fmt: skip

    def loss(self, inputs: Inputs, rows: Tensor, wanted: Tensor, known: Tensor) -> Tensor:
        """Each probe's mean squared error or cross-entropy."""
        total = torch.zeros(len(wanted), device=wanted.device)
        for block in rows.split(ROWS_AT_ONCE // 4):
            outputs, encoded = (
                run_stack(inputs(block), self.parameters[::2], self.parameters[1::2]),
                wanted[:, :, block],
            )
            losses = (outputs - encoded).square() if outputs.shape[1] == 1 else -outputs.log_softmax(1) * encoded
            total += (losses * known[:, :, block]).sum((1, 2))
        return total / known[:, :, rows].sum((1, 2))

    def keep(self, probes: Tensor) -> None:
        for tensors in (self.parameters, *self._moments):
            tensors[:] = [tensor[probes] for tensor in tensors]


def batches(fold: Fold, training: Training, random: torch.Generator) -> Iterator[tuple[Tensor, Tensor, bool]]:
    """Without end: a batch's rows, its dropout mask, and whether validation is due after it."""
    step, rows = 0, torch.from_numpy(fold.train)
    per_epoch = math.ceil(len(rows) / training.batch)
    between_checks = min(
        per_epoch, max(training.steps_between_checks or per_epoch, 2 * len(fold.validation) // training.batch)
    )
    while True:
        for batch in rows[torch.randperm(len(rows), generator=random)].tensor_split(per_epoch):
            stop_if_asked()
            step += 1
            mask = torch.rand(training.hidden[-1], len(batch), generator=random) >= training.dropout
            yield batch, mask.float(), step % between_checks == 0


def train(
    stack: Stack, inputs: Inputs, encoded: EncodedTargets, fold: Fold, random: torch.Generator
) -> tuple[list[Tensor], Tensor]:
    """Each probe's parameters at its least validation loss, and that loss."""
    training, validation = stack.training, torch.from_numpy(fold.validation)
    wanted, known = encoded.wanted, encoded.known
    best = [parameter.clone() for parameter in stack.parameters]
    least = stack.loss(inputs, validation, wanted, known)
    active = torch.arange(len(least), device=least.device)
    to_beat, waited, checks = least.clone(), torch.zeros_like(active), 0
    for batch, mask, check in batches(fold, training, random):
        stack.step(inputs(batch), wanted[:, :, batch], known[:, :, batch], mask.to(least.device))
        if not check:
            continue
        loss = stack.loss(inputs, validation, wanted, known)
        better = (loss < least[active]).nonzero()[:, 0]
        least[active[better]] = loss[better]
        for kept, parameter in zip(best, stack.parameters, strict=True):
            kept.index_copy_(0, active[better], parameter.index_select(0, better))
        gained = loss < to_beat - training.least_gain
        to_beat, waited, checks = torch.where(gained, loss, to_beat), torch.where(gained, 0, waited + 1), checks + 1
        going = waited < training.patience
        if not going.any() or checks == training.most_checks:
            break
        if not going.all():
            stack.keep(going)
            active, to_beat, waited, wanted, known = (part[going] for part in (active, to_beat, waited, wanted, known))
    return best, least


def fit_mlp(
    vectors: Tensor, labels: Labels, columns: list[int], fold: Fold, training: Training, seed: int
) -> Iterator[FittedProbes]:
    rows = torch.from_numpy(fold.train)
    scaler = Scaler.fit(vectors, rows)
    basis, width = None, vectors.shape[1]
    if training.quick_start:
        scaler = Scaler(scaler.mean, scaler.gain * _QUIET_INPUT)
    inputs: Inputs = lambda batch: scaler(vectors[batch])  # noqa: E731
    if training.quick_start and len(rows) < width:
        basis, strengths, _ = principal_axes(vectors, rows, scaler)
        # Adam moves every weight at one pace, and would overfit the weak axes first unless they are made weaker still.
        basis = basis * (strengths * strengths.sum() / strengths.square().sum().clamp(min=1e-20)).sqrt()
        rotated = torch.cat([linear(scaler(block), basis.T) for block in vectors.split(ROWS_AT_ONCE)])
        inputs, width = rotated.__getitem__, basis.shape[1]
    # Narrow inputs make a step so cheap that Python's overhead rules, and larger stacks share it.
    for group, classes in labels.by_shape(columns, training.stack * (3 if width <= 128 else 1)):
        encoded = EncodedTargets.of(labels.values, group, classes, fold.train, vectors.device)
        random = torch.Generator().manual_seed(seed)
        stack = Stack([width, *training.hidden, classes or 1], len(group), training, random, vectors.device)
        if training.quick_start:
            stack.parameters[-2].zero_()
            stack.parameters[-1][:] = (encoded.wanted[:, :, rows].sum(2, keepdim=True) + 0.5).log() if classes else 0
        parameters, loss = train(stack, inputs, encoded, fold, random)
        if basis is not None:
            parameters[0] = linear(parameters[0], basis)
        yield encoded.fitted(scaler, parameters[::2], parameters[1::2], loss)
