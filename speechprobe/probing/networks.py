"""Training networks: one independent network for each target, trained side by side as stacked products.

All the networks of a stack start from the same weights and see the same batches and dropout masks, so each ends as it
would have alone. Each stops on its own, and leaves the stack. The stacks of many layers and folds can be joined.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

from speechprobe.compute import linear
from speechprobe.probing.feeds import Feed, JointFeed, Rows, Training, equally_wide
from speechprobe.probing.fitted import run_stack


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

    @classmethod
    def joined(cls, stacks: Sequence["Stack"]) -> "Stack":
        """Stacks that have not trained yet, as one. They may differ only in the width of their inputs."""
        whole = stacks[0]
        whole.parameters = [
            torch.cat(equally_wide(parts)) for parts in zip(*(stack.parameters for stack in stacks), strict=True)
        ]
        whole._moments = [[torch.zeros_like(parameter) for parameter in whole.parameters] for _ in range(2)]
        return whole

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
        of_first = torch.bmm(grad_output, inputs) if inputs.ndim == 3 else linear(grad_output.flatten(0, 1), inputs.T)
        gradients += [grad_output.sum(2, keepdim=True), of_first.view_as(weights[0])]
        adam(
            self.parameters, gradients[::-1], self._moments[0], self._moments[1], [], self._steps,
            fused=True, amsgrad=False, maximize=False,
            lr=self.training.learning_rate, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.0,
        )  # fmt: skip

    def loss(self, blocks: Iterable[Rows]) -> Tensor:
        """Each probe's mean squared error or cross-entropy."""
        totals, masses = [], []
        for inputs, truth, row_weights in blocks:
            outputs = run_stack(inputs, self.parameters[::2], self.parameters[1::2])
            losses = (outputs - truth).square() if outputs.shape[1] == 1 else -outputs.log_softmax(1) * truth
            totals.append((losses * row_weights).sum((1, 2)))
            masses.append(row_weights.sum((1, 2)))
        return sum(totals[1:], totals[0]) / sum(masses[1:], masses[0])

    def copy_into(self, kept: Sequence[Tensor], probes: Tensor, places: Tensor) -> None:
        for store, parameter in zip(kept, self.parameters, strict=True):
            store.index_copy_(0, places, parameter.index_select(0, probes))

    def keep(self, probes: Tensor) -> None:
        for tensors in (self.parameters, *self._moments):
            tensors[:] = [tensor[probes] for tensor in tensors]


class Stopped(NamedTuple):
    """Each probe's parameters at its least validation loss, that loss, and the steps that it took to get there."""

    parameters: list[Tensor]
    loss: Tensor
    steps: Tensor


def train(stack: Stack, feed: Feed | JointFeed) -> Stopped:
    """Train each probe until its validation loss stops falling."""
    training = stack.training
    best = [parameter.clone() for parameter in stack.parameters]
    least = stack.loss(feed.validation())
    active = torch.arange(len(least), device=least.device)
    to_beat, waited, checks, steps = least.clone(), *(torch.zeros_like(active) for _ in range(3))
    for step, (rows, mask, due) in enumerate(feed.batches(training), 1):
        stack.step(*rows, mask)
        if due is None:
            continue
        loss = stack.loss(feed.validation()).where(due, torch.inf)
        better = (loss < least[active]).nonzero()[:, 0]
        least[active[better]], steps[active[better]] = loss[better], step
        stack.copy_into(best, better, active[better])
        gained = loss < to_beat - training.least_gain
        to_beat, waited, checks = torch.where(gained, loss, to_beat), torch.where(gained, 0, waited + due), checks + due
        going = (waited < training.patience) & (checks < training.most_checks)
        if not going.all():
            if not going.any():
                break
            stack.keep(going)
            feed.keep(going)
            active, to_beat, waited, checks = active[going], to_beat[going], waited[going], checks[going]
    return Stopped(best, least, steps)


def train_for(steps: Tensor, stack: Stack, feed: Feed | JointFeed) -> list[Tensor]:
    """Each probe's parameters after its own number of steps, with no validation."""
    trained = [parameter.clone() for parameter in stack.parameters]
    active, ends = torch.arange(len(steps), device=steps.device), {0, *steps.tolist()}
    batches = feed.batches(stack.training)
    for done in itertools.count():
        if done in ends:
            going = steps[active] > done
            finished = (~going).nonzero()[:, 0]
            stack.copy_into(trained, finished, active[finished])
            if not going.any():
                break
            stack.keep(going)
            feed.keep(going)
            active = active[going]
        rows, mask, _ = next(batches)
        stack.step(*rows, mask)
    return trained
