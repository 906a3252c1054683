"""MLP probes: as the probing paper trains them, and as speechprobe does by default."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from speechprobe.compute import batches_on, in_shrinking_batches, linear
from speechprobe.probing.feeds import Feed, Inputs, JointFeed, Training
from speechprobe.probing.fitted import ROWS_AT_ONCE, EncodedTargets, FittedProbes, Scaler, run_stack
from speechprobe.probing.folds import Fold, Holdout
from speechprobe.probing.labels import Labels
from speechprobe.probing.networks import Stack, train, train_for
from speechprobe.probing.ridge import Ridge, RidgeFit, stacked

_QUIET_INPUT = 0.3  # slows the wide first layer, so that the output layer can take a higher learning rate
_MOST_AXES = 128
_LIGHT_STACK = 4  # probes, on those axes
_TINY_ROWS = 128
_SHARES = torch.linspace(0, 1, 11)
_ROWS_AS_ONE = 4  # rows of one speaker are alike, so this many are taken as one independent piece of evidence

# Tiny lessons take turns. Side by side, their steps would spend more time waiting for the interpreter than working.
_tiny_lessons = threading.Lock()


class Case(NamedTuple):
    """One layer's vectors in one fold, and the targets that can be trained there."""

    number: int
    vectors: Tensor
    fold: Fold
    columns: list[int]


class _Lesson(NamedTuple):
    """What one stack of networks learns. With a ``shortcut``, its inputs come through ``projection`` if there is one."""

    case: Case
    encoded: EncodedTargets
    scaler: Scaler
    inputs: Inputs
    width: int
    shortcut: RidgeFit | None = None
    projection: Tensor | None = None


def fit_as_in_paper(
    cases: Sequence[Case], labels: Labels, training: Training, seed: int
) -> Iterator[tuple[int, FittedProbes]]:
    """A plain network, with the weights that it had at its least validation loss."""

    def lessons_of(case: Case) -> Iterator[_Lesson]:
        scaler, width = (
            Scaler.fit(case.vectors, torch.from_numpy(case.fold.train), limited=False),
            case.vectors.shape[1],
        )
        inputs = partial(_standardised, case.vectors, scaler)
        for group in labels.by_shape(case.columns, _stack_size(training, width)):
            encoded = EncodedTargets.of(labels, group, case.fold.train, case.vectors.device, weighted=False)
            yield _Lesson(case, encoded, scaler, inputs, width)

    def learn(lessons: Sequence[_Lesson]) -> list[tuple[int, FittedProbes]]:
        stopped, fits = train(*_started(lessons, training, seed)), []
        for lesson, (*parameters, loss) in zip(
            lessons, _apart(lessons, *stopped.parameters, stopped.loss), strict=True
        ):
            score = lesson.encoded.score(*_validated(lesson, parameters))
            fits.append((lesson.case.number, lesson.encoded.fitted(lesson.scaler, parameters, loss, score)))
        return fits

    return _taught(cases, lessons_of, learn)


def fit_with_shortcut(
    cases: Sequence[Case], labels: Labels, training: Training, seed: int
) -> Iterator[tuple[int, FittedProbes]]:
    """A network beside a linear shortcut from its inputs to its outputs, both learned from all the training rows.

    On a few hundred rows, gradient descent does not find even the linear part of a target as well as ridge regression
    does, so the shortcut is the ridge probe. Validation rows decide how long the network trains and how the two share
    the output. The network is then trained again for that long on all the rows.
    """

    def lessons_of(case: Case) -> Iterator[_Lesson]:
        ridge = Ridge(case.vectors, labels, case.fold)
        shortcuts = ridge.fit(case.columns)
        inputs, projection = _network_inputs(ridge)
        width = case.vectors.shape[1] if projection is None else projection.shape[1]
        for group in labels.by_shape(case.columns, _stack_size(training, width)):
            shortcut = stacked([shortcuts[column] for column in group])
            yield _Lesson(case, ridge.encode(group), ridge.scaler, inputs, width, shortcut, projection)

    def learn(lessons: Sequence[_Lesson]) -> list[tuple[int, FittedProbes]]:
        stopped = train(*_started(lessons, training, seed))
        trained = train_for(stopped.steps, *_started(lessons, training, seed, on_all_rows=True))
        parts = zip(lessons, _apart(lessons, *stopped.parameters), _apart(lessons, *trained), strict=True)
        return [(lesson.case.number, _blended(lesson, validated, final)) for lesson, validated, final in parts]

    return _taught(cases, lessons_of, learn)


def _taught(
    cases: Sequence[Case],
    lessons_of: Callable[[Case], Iterator[_Lesson]],
    learn: Callable[[Sequence[_Lesson]], list[tuple[int, FittedProbes]]],
) -> Iterator[tuple[int, FittedProbes]]:
    """A GPU takes all the lessons of one shape at once, or as many as fit in its memory.

    A CPU takes them in turn, except for those so light that a step would be mostly Python's overhead.
    """
    by_shape = defaultdict(list)
    for lesson in (lesson for case in cases for lesson in lessons_of(case)):
        is_light = (lesson.projection is not None or _is_tiny(lesson)) and len(lesson.encoded.columns) <= _LIGHT_STACK
        if is_light or batches_on(str(lesson.case.vectors.device)):
            by_shape[max(lesson.width, _MOST_AXES), lesson.encoded.wanted.shape[1]].append(lesson)
        else:
            yield from learn([lesson])
    for alike in by_shape.values():
        device = str(alike[0].case.vectors.device)
        with _tiny_lessons if _is_tiny(alike[0]) and not batches_on(device) else nullcontext():
            fits = in_shrinking_batches(learn, alike, device)
        yield from fits


def _is_tiny(lesson: _Lesson) -> bool:
    return len(lesson.case.vectors) <= _TINY_ROWS and lesson.width <= _MOST_AXES


def _started(
    lessons: Sequence[_Lesson], training: Training, seed: int, on_all_rows: bool = False
) -> tuple[Stack, Feed | JointFeed]:
    """New networks for the lessons, and their batches: of the rows that stop them, or of all the training rows."""
    stacks, feeds = [], []
    for lesson in lessons:
        random, encoded, fold = torch.Generator().manual_seed(seed), lesson.encoded, lesson.case.fold
        probes, outputs, _ = encoded.wanted.shape
        stacks.append(Stack([lesson.width, *training.hidden, outputs], probes, training, random, encoded.wanted.device))
        if lesson.shortcut is not None:
            _start_at_the_mean(stacks[-1], encoded, fold)
        feeds.append(
            Feed(lesson.inputs, encoded, Holdout(fold.train, fold.train[:0]) if on_all_rows else fold.stopping, random)
        )
    return (stacks[0], feeds[0]) if len(lessons) == 1 else (Stack.joined(stacks), JointFeed(feeds))


def _apart(lessons: Sequence[_Lesson], first_weights: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Each lesson's own probes, from tensors that have all the lessons' along their first axis."""
    sizes = [len(lesson.encoded.columns) for lesson in lessons]
    parts = zip(lessons, first_weights.split(sizes), strict=True)
    unpadded = (weights[:, :, : lesson.width].contiguous() for lesson, weights in parts)
    return zip(unpadded, *(tensor.split(sizes) for tensor in others), strict=True)


def _validated(lesson: _Lesson, parameters: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The networks' outputs on the rows that stopped them, and those rows."""
    rows = torch.from_numpy(lesson.case.fold.stopping.validation)
    blocks = [run_stack(lesson.inputs(block), parameters[::2], parameters[1::2]) for block in rows.split(ROWS_AT_ONCE)]
    return torch.cat(blocks, 2), rows


def _blended(lesson: _Lesson, validated: Sequence[Tensor], final: Sequence[Tensor]) -> FittedProbes:
    """The ``final`` networks with their shortcuts, in the shares that suit the ``validated`` ones."""
    encoded, shortcut, parameters = lesson.encoded, lesson.shortcut, list(final)
    assert shortcut is not None
    outputs, rows = _validated(lesson, validated)
    linear_outputs = shortcut.held_out[:, :, rows]
    share = _network_share(outputs, linear_outputs, encoded, rows)
    blend = torch.lerp(linear_outputs, outputs, share)
    clarity, gain = _gain(blend, linear_outputs, encoded, rows)
    parameters[0] = (
        parameters[0] * _QUIET_INPUT if lesson.projection is None else linear(parameters[0], lesson.projection)
    )
    parameters[-2] = share * parameters[-2]
    parameters[-1] = share * parameters[-1] + (1 - share) * shortcut.bias
    # The shortcut was validated on more rows than the network was, so its figures are the steadier starting point.
    loss = shortcut.validation_loss * (1 - clarity * gain)
    score = shortcut.validation_score + clarity * (encoded.score(blend, rows) - encoded.score(linear_outputs, rows))
    return encoded.fitted(lesson.scaler, parameters, loss, score, (1 - share) * shortcut.weight)


def _standardised(vectors: Tensor, scaler: Scaler, rows: Tensor) -> Tensor:
    return scaler(vectors[rows])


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
    return lambda rows: projected[rows], projection


def _network_share(network: Tensor, shortcut: Tensor, encoded: EncodedTargets, rows: Tensor) -> Tensor:
    """The network's (probes, 1, 1) share of the output.

    Each share from 0 to 1 is weighted by how well it fits the validation rows. So few rows leave it near a half, and
    many rows let the better part take over.
    """
    shares = _SHARES.to(network.device)
    losses = torch.stack([encoded.mean_loss(torch.lerp(shortcut, network, share), rows) for share in shares])
    evidence = (encoded.weight[:, 0, rows] > 0).sum(1) / _ROWS_AS_ONE
    return (shares @ (-evidence / 2 * losses.clamp(min=1e-12).log()).softmax(0))[:, None, None]


def _gain(blend: Tensor, shortcut: Tensor, encoded: EncodedTargets, rows: Tensor) -> tuple[Tensor, Tensor]:
    """How far the blend's saving stands out from its own noise, from 0 to 1; and the part of the shortcut's loss saved."""
    of_blend, of_shortcut = (encoded.row_losses(outputs, rows) for outputs in (blend, shortcut))
    saved = of_shortcut - of_blend
    noise = (saved - saved.mean(1, keepdim=True)).square().sum(1) * _ROWS_AS_ONE**2
    clear = (1 - noise / saved.sum(1).square().clamp(min=1e-20)).clamp(min=0)
    return clear, saved.sum(1) / of_shortcut.sum(1).clamp(min=1e-12)


def _stack_size(training: Training, width: int) -> int:
    """Narrow inputs make a step so cheap that Python's overhead rules, and larger stacks share it."""
    return 3 * training.stack if width <= 128 else training.stack


def _start_at_the_mean(stack: Stack, encoded: EncodedTargets, fold: Fold) -> None:
    """The networks start by predicting the training mean, or the classes' shares."""
    stack.parameters[-2].zero_()
    stack.parameters[-1].zero_()
    if encoded.is_class:
        mass = (encoded.wanted * encoded.weight)[:, :, fold.train].sum(2, keepdim=True)
        stack.parameters[-1] += (mass + 0.5).log()
