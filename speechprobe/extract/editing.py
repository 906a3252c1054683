"""Passes in which one layer's states are changed. An edit belongs to a pass: other threads see the model as it is.

A plain pass is recorded first. In an edited one, the layers up to the edit give what they gave then, and do not run.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from speechprobe.errors import InputError
from speechprobe.extract.encoder import Encoder, Tap

Edit = Callable[[Tensor], Tensor]  # of (frames, width) states


@dataclass
class _Plan:
    """Without a ``layer`` to edit, the pass is recorded, and the ``editable`` layers' outputs are copied."""

    outputs: dict[str, Any] = field(default_factory=dict)
    editable: Collection[str] = ()
    layer: str | None = None
    edit: Edit | None = None
    below: Collection[str] = ()


_plan: ContextVar[_Plan | None] = ContextVar("plan", default=None)


class Replay:
    """The passes over one window. Only its first ``frames`` are edited, if the others are padding."""

    def __init__(self, encoder: Encoder, editable: Collection[str], frames: int | None):
        encoder.extra("replays", partial(_allow_replays, encoder))
        self._names, self._frames, self._recording = encoder.layer_names, frames, _Plan(editable=editable)

    def recording(self) -> Any:
        return _following(self._recording)

    def editing(self, layer: str, edit: Edit) -> Any:
        def of_real_frames(states: Tensor) -> Tensor:
            real = states[: self._frames]
            return torch.cat([edit(real.float()).to(states.dtype), states[len(real) :]])

        below = self._names[: self._names.index(layer) + 1]
        return _following(_Plan(self._recording.outputs, (), layer, of_real_frames, below))


@contextmanager
def _following(plan: _Plan) -> Iterator[None]:
    token = _plan.set(plan)
    try:
        yield
    finally:
        _plan.reset(token)


def _allow_replays(encoder: Encoder) -> None:
    if not encoder.editable:
        raise InputError("This model's positions are patches of a spectrogram, so its frames cannot be edited.")
    if max(Counter((tap.module, tap.at_input) for tap in encoder.taps).values()) > 1:
        raise InputError("This model's layers share their weights, so one of them cannot be edited alone.")
    for tap in sorted(encoder.taps, key=lambda tap: tap.at_input):
        tap.module.forward = partial(_with_input_edited if tap.at_input else _replayed, tap, tap.module.forward)


def _with_input_edited(tap: Tap, forward: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    if (plan := _plan.get()) and plan.edit and plan.layer == tap.name:
        if not arguments:
            name = next(iter(keywords))
            return forward(**keywords | {name: _changed(keywords[name], tap, plan.edit)})
        arguments = _changed(arguments, tap, plan.edit)
    return forward(*arguments, **keywords)


def _replayed(tap: Tap, forward: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    plan = _plan.get()
    if plan and plan.edit and tap.name in plan.below:
        return _changed(plan.outputs[tap.name], tap, plan.edit) if tap.name == plan.layer else plan.outputs[tap.name]
    output = forward(*arguments, **keywords)
    if plan and not plan.edit:  # a model may go on to change a layer's output in place
        plan.outputs[tap.name] = _changed(output, tap, torch.clone) if tap.name in plan.editable else output
    return output


def _changed(value: Any, tap: Tap, edit: Edit) -> Any:
    """A module's states, or a tuple that starts with them."""
    if not isinstance(value, Tensor):
        return _changed(value[0], tap, edit), *value[1:]
    return edit(value[0].T).T[None] if tap.channels_first else edit(value[0])[None]
