"""Training networks: one independent network for each target, trained side by side as stacked products.

All the networks of a stack start from the same weights and see the same batches and dropout masks, so each ends as it
would have alone. Each stops on its own, and leaves the stack.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from speechprobe.compute import linear
from speechprobe.probing.fitted import ROWS_AT_ONCE, EncodedTargets, run_stack
from speechprobe.probing.folds import Holdout
from speechprobe.progress import stop_if_asked

Inputs = Callable[[Tensor], Tensor]  # from row numbers to the network's input


@dataclass(frozen=True)
class Training:
    """Validation runs after each epoch or ``steps_between_checks`` steps; ``patience`` counts those checks."""

    learning_rate: float
    batch: int
    patience: int
    hidden: tuple[int, ...] = (128,)
    dropout: float = 0.1
    least_gain: float = 0.0  # fall in validation loss, in units of the target's variance, that renews patience
    steps_between_checks: int | None = None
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

    def step(self, inputs: Tensor, wanted: Tensor, row_weights: Tensor, mask: Tensor) -> None:
        """One Adam step. ``mask`` is the last hidden layer's dropout."""
        weights, biases = self.parameters[::2], self.parameters[1::2]
        states = [run_stack(inputs, weights[:1], biases[:1]).relu_()]
        for weight, bias in zip(weights[1:-1], biases[1:-1], strict=True):
            states.append(torch.baddbmm(bias, weight, states[-1]).relu_())
        kept = 1 - self.training.dropout
        outputs = torch.baddbmm(biases[-1], weights[-1], states[-1].mul_(mask), alpha=1 / kept)
        grad_output = 2 * (outputs - wanted) if outputs.shape[1] == 1 else outputs.softmax(1) - wanted
        grad_output *= row_weights / row_weights.sum(2, keepdim=True).clamp(min=1)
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

    def loss(self, inputs: Inputs, rows: Tensor, wanted: Tensor, row_weights: Tensor) -> Tensor:
        """Each probe's mean squared error or cross-entropy."""
        total = torch.zeros(len(wanted), device=wanted.device)
        for block in rows.split(ROWS_AT_ONCE // 4):
            outputs, truth = run_stack(inputs(block), self.parameters[::2], self.parameters[1::2]), wanted[:, :, block]
            losses = (outputs - truth).square() if outputs.shape[1] == 1 else -outputs.log_softmax(1) * truth
            total += (losses * row_weights[:, :, block]).sum((1, 2))
        return total / row_weights[:, :, rows].sum((1, 2))

    def copy_into(self, kept: Sequence[Tensor], probes: Tensor, places: Tensor) -> None:
        for store, parameter in zip(kept, self.parameters, strict=True):
            store.index_copy_(0, places, parameter.index_select(0, probes))

    def keep(self, probes: Tensor) -> None:
        for tensors in (self.parameters, *self._moments):
            tensors[:] = [tensor[probes] for tensor in tensors]


def batches(holdout: Holdout, training: Training, random: torch.Generator) -> Iterator[tuple[Tensor, Tensor, bool]]:
    """Without end: a batch's rows, its dropout mask, and whether validation is due after it."""
    step, rows = 0, torch.from_numpy(holdout.train)
    per_epoch = math.ceil(len(rows) / training.batch)
    # Validation should not take longer than the training between two checks.
    fewest_steps = max(training.steps_between_checks or per_epoch, 2 * len(holdout.validation) // training.batch)
    between_checks = min(per_epoch, fewest_steps)
    while True:
        for batch in rows[torch.randperm(len(rows), generator=random)].tensor_split(per_epoch):
            stop_if_asked()
            step += 1
            mask = torch.rand(training.hidden[-1], len(batch), generator=random) >= training.dropout
            yield batch, mask.float(), step % between_checks == 0


class Stopped(NamedTuple):
    """Each probe's parameters at its least validation loss, that loss, and the steps that it took to get there."""

    parameters: list[Tensor]
    loss: Tensor
    steps: Tensor


def train(stack: Stack, inputs: Inputs, encoded: EncodedTargets, holdout: Holdout, random: torch.Generator) -> Stopped:
    """Train each probe until its validation loss stops falling."""
    training, validation = stack.training, torch.from_numpy(holdout.validation)
    wanted, row_weights = encoded.wanted, encoded.weight
    best = [parameter.clone() for parameter in stack.parameters]
    least = stack.loss(inputs, validation, wanted, row_weights)
    active = torch.arange(len(least), device=least.device)
    to_beat, waited, steps, checks = least.clone(), torch.zeros_like(active), torch.zeros_like(active), 0
    for step, (batch, mask, check) in enumerate(batches(holdout, training, random), 1):
        stack.step(inputs(batch), wanted[:, :, batch], row_weights[:, :, batch], mask.to(least.device))
        if not check:
            continue
        checks += 1
        loss = stack.loss(inputs, validation, wanted, row_weights)
        better = (loss < least[active]).nonzero()[:, 0]
        least[active[better]], steps[active[better]] = loss[better], step
        stack.copy_into(best, better, active[better])
        gained = loss < to_beat - training.least_gain
        to_beat = torch.where(gained, loss, to_beat)
        waited = torch.where(gained, 0, waited + 1)
        going = waited < training.patience
        if not going.any() or checks == training.most_checks:
            break
        if not going.all():
            stack.keep(going)
            active, to_beat, waited = active[going], to_beat[going], waited[going]
            wanted, row_weights = wanted[going], row_weights[going]
    return Stopped(best, least, steps)


def train_for(
    steps: Tensor, stack: Stack, inputs: Inputs, encoded: EncodedTargets, rows: np.ndarray, random: torch.Generator
) -> list[Tensor]:
    """Each probe's parameters after its own number of steps on ``rows``, with no validation."""
    wanted, row_weights = encoded.wanted, encoded.weight
    trained = [parameter.clone() for parameter in stack.parameters]
    active, ends = torch.arange(len(steps), device=steps.device), {0, *steps.tolist()}
    for done, (batch, mask, _) in enumerate(batches(Holdout(rows, rows[:0]), stack.training, random)):
        if done in ends:
            going = steps[active] > done
            finished = (~going).nonzero()[:, 0]
            stack.copy_into(trained, finished, active[finished])
            if not going.any():
                break
            stack.keep(going)
            active, wanted, row_weights = active[going], wanted[going], row_weights[going]
        stack.step(inputs(batch), wanted[:, :, batch], row_weights[:, :, batch], mask.to(steps.device))
    return trained
