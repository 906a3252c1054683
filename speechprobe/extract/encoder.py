"""`Encoder`: a model, its preprocessing, and the named places where its states are read."""

import math
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from speechprobe.compute import threads
from speechprobe.corpus.audio import downmix
from speechprobe.corpus.sources import Samples, as_array
from speechprobe.errors import InputError, SpeechprobeError, Unusable, check_known, listed
from speechprobe.extract.layers import Layer
from speechprobe.extract.padding import Padding, padded_as
from speechprobe.progress import stop_if_asked
from speechprobe.storage.digest import digest

WINDOW_SECONDS = 40  # above LibriSpeech's longest utterance, so that its utterances are heard whole
BATCH_SECONDS = 400
_TOKENS_AS_A_SECOND = 50
_MEASURING_STEP = 30720  # samples; a multiple of every usual hop

Signal = np.ndarray | str


class Tap(NamedTuple):
    """Where a layer is read. ``hop`` and ``first`` are in samples; without them they are measured."""

    name: str
    module: nn.Module
    at_input: bool = False
    channels_first: bool = False
    hop: float | None = None
    first: float = 0.0


class Window(NamedTuple):
    """One forward pass: a batch of one, where it starts in seconds, and how many frames are real if not all.

    The batch is a tensor, or a preprocessor's dict of them.
    """

    inputs: Any
    start: float = 0.0
    frames: int | None = None


@dataclass
class _Pass:
    """``receive`` takes a layer's name and its (rows, frames, width) states."""

    wanted: set[str]
    receive: Callable[[str, Tensor], None]
    rows: int
    calls: dict[Any, int] = field(default_factory=lambda: defaultdict(int))


class _Finished(Exception):
    """Ends a forward pass once the wanted layers are read."""


# Hooks find their pass here, so that threads can share one model.
_current_pass: ContextVar[_Pass | None] = ContextVar("current_pass", default=None)
_extras_lock = threading.RLock()


@contextmanager
def unobserved() -> Iterator[None]:
    """Within the block, the model may run without its layers being read."""
    token = _current_pass.set(None)
    try:
        yield
    finally:
        _current_pass.reset(token)


class Encoder:
    """A family overrides `prepare`, `forward` or `windows` where it differs from a model of raw waveforms.

    ``rate`` is None for text. ``model`` is the publisher's own module, which can be fine-tuned unless it was tuned.
    """

    window_seconds: float = WINDOW_SECONDS
    shareable = True  # threads may run the model at the same time
    tunable = True
    editable = True  # a layer's first positions are its frames, in order
    batch_seconds = 0.0  # of padded input in one pass. With 0, each window runs alone
    batch_margin = 0  # the spare input that each row of a batch needs after it. A shorter window runs alone
    time_axis = -1  # of the model's input
    origin: tuple[Any, str] | None = None  # the checkpoint that `load_encoder` read, and its weights' digest in memory
    # For a codec: loads, on the CPU, the function from (1, width, frames) of its layer "latent" to (codebooks, frames) codes.
    load_quantiser: Callable[[], Callable[[Tensor], Tensor]] | None = None

    def __init__(self, model: nn.Module, taps: Sequence[Tap], rate: int | None, min_samples: int = 1):
        self.model = model.eval()  # in training mode, layerdrop would skip layers
        self.taps, self.rate, self.min_samples = list(taps), rate, min_samples
        self.device, self._extras = "cpu", dict[str, Any]()
        self.branches = {"encoder": model}  # the parts whose gradients are logged apart in fine-tuning
        places = defaultdict(list)  # a module with shared weights is tapped once for each call
        for tap in taps:
            places[tap.module, tap.at_input].append(tap)
        for (module, at_input), in_order in places.items():
            if at_input:
                module.register_forward_pre_hook(partial(_read_input, in_order), with_kwargs=True)
            else:
                module.register_forward_hook(partial(_read_output, in_order))

    def prepare(self, samples: np.ndarray) -> Any:
        """The model's input for one window."""
        return torch.from_numpy(samples)[None]

    def forward(self, inputs: Any) -> object:
        return self.model(inputs)

    def real(self, layer: str, states: Tensor, window: Window) -> Tensor:
        """Of a layer's (positions, width) states, the frames that stand for the audio, in order of time."""
        return states[: window.frames]

    def allow_batches(self) -> None:
        """A family that can mask its padding does so here, and sets ``batch_seconds``. See `padding`."""

    def seconds_of(self, length: int) -> float:
        """How much an input of this length counts towards ``batch_seconds``."""
        return length / (self.rate or _TOKENS_AS_A_SECOND)

    def windows(self, signal: Any) -> Iterator[Window]:
        """Equal parts no longer than ``window_seconds``, so that none is a sliver."""
        assert self.rate is not None
        count = math.ceil(len(signal) / (self.window_seconds * self.rate))
        for start, end in pairwise(np.linspace(0, len(signal), count + 1).round().astype(int)):
            yield Window(self.prepare(signal[start:end]), start / self.rate)

    def to(self, device: str) -> "Encoder":
        self.model.to(device)
        self.device = device
        return self

    @property
    def layer_names(self) -> list[str]:
        return [tap.name for tap in self.taps]

    @property
    def blocks(self) -> list[nn.Module]:
        """The transformer or conformer blocks, in order."""
        return [tap.module for tap in self.taps if re.search(r"layer[1-9]\d*$", tap.name)]

    def extra(self, name: str, load: Callable[[], Any]) -> Any:
        """Something that few jobs need beside the encoder, such as its head. It is loaded once, by the first thread."""
        with _extras_lock:
            if name not in self._extras:
                self._extras[name] = load()
            return self._extras[name]

    @property
    def has_short_windows(self) -> bool:
        """Whether a window is too short for the signals on which frame times are usually measured."""
        return self.rate is not None and self.window_seconds * self.rate < len(self.sample_signal(_MEASURING_STEP))

    @cached_property
    def layers(self) -> list[Layer]:
        """Each layer's name, width and frame times, found by running the model."""
        if self.rate is None:
            return [Layer(name, shape[1]) for name, shape in self._shapes(0).items()]
        # Both signals must fit in one window, since frames are lost where two windows meet.
        window, step = int(self.window_seconds * self.rate), _MEASURING_STEP
        usual = len(self.sample_signal())
        length = min(usual, max(window // 2, self.min_samples))
        while length + step > window and step % 2 == 0:
            step //= 2
        short = self._shapes(length - usual)
        longer = self._shapes(length + step - usual) if any(tap.hop is None for tap in self.taps) else short
        layers = []
        for tap in self.taps:
            frames, width = short[tap.name]
            more_frames = longer[tap.name][0] - frames
            hop = tap.hop or (step / more_frames if more_frames else 0)
            first = tap.first if tap.hop else hop / 2
            layers.append(Layer(tap.name, width, hop / self.rate or None, first / self.rate))
        return layers

    def checked_windows(self, signal: Signal) -> Iterator[Window]:
        if self.rate is not None and len(signal) < self.min_samples:
            raise Unusable(
                f"too short: {len(signal)} samples at {self.rate} Hz, and the model needs {self.min_samples}"
            )
        return self.windows(signal)

    def run(self, window: Window, layers: Iterable[str], receive: Callable[[str, Tensor], None]) -> None:
        """Hand each wanted layer's (frames, width) states to ``receive`` as it is computed, and go no further."""
        self._run(window.inputs, 1, layers, lambda name, states: receive(name, self.real(name, states[0], window)))

    def run_batch(
        self, windows: Sequence[Window], layers: Iterable[str], receive: Callable[[str, Tensor, np.ndarray], None]
    ) -> None:
        """As `run`, with (windows, frames, width) states and the number of each window's frames that are real."""
        rows = [window.inputs[0].movedim(self.time_axis - (self.time_axis > 0), 0) for window in windows]
        lengths = list(map(len, rows))
        inputs = rows[0].new_zeros(len(rows), max(lengths) + self.batch_margin, *rows[0].shape[1:])
        for padded, row in zip(inputs, rows, strict=True):
            padded[: len(row)] = row
        padding = Padding(lengths, inputs.shape[1], self.device)
        given = None if windows[0].frames is None else np.array([window.frames for window in windows])

        def with_lengths(name: str, states: Tensor) -> None:
            receive(name, states, padding.lengths[states.shape[1]] if given is None else given)

        with padded_as(padding):
            self._run(inputs.movedim(1, self.time_axis), len(rows), layers, with_lengths)

    def _run(self, inputs: Any, rows: int, layers: Iterable[str], receive: Callable[[str, Tensor], None]) -> None:
        this_pass = _Pass(set(layers), receive, rows)
        token = _current_pass.set(this_pass)
        try:
            with suppress(_Finished):
                self.forward(inputs.to(self.device))
        finally:
            _current_pass.reset(token)
        if this_pass.wanted:
            raise SpeechprobeError(f"The model's forward pass never reached {listed(sorted(this_pass.wanted))}.")

    def frames(self, signal: Signal, layers: Sequence[str] | None = None, *, grad: bool = False) -> dict[str, Tensor]:
        """Each layer's (frames, width) states for samples at ``rate``, or for a text. Channels are averaged."""
        if self.rate is not None:
            samples = Samples(as_array(signal), self.rate).channels_last()
            signal = downmix(samples) if samples.ndim == 2 else samples
        parts: dict[str, list[Tensor]] = {name: [] for name in layers or self.layer_names}
        check_known("layer", parts, self.layer_names)
        with torch.set_grad_enabled(grad):
            for window in self.checked_windows(signal):
                self.run(window, parts, lambda name, states: parts[name].append(states.clone()))
            return {name: torch.cat(states) for name, states in parts.items()}

    def sample_signal(self, more_samples: int = 0) -> Signal:
        """A fixed input for finding out what the model does."""
        if self.rate is None:
            return "A short sentence."
        length = max(self.rate, self.min_samples) + more_samples
        return np.random.default_rng(0).normal(0, 0.1, length).astype(np.float32)

    def _shapes(self, more_samples: int) -> dict[str, torch.Size]:
        return {name: states.shape for name, states in self.frames(self.sample_signal(more_samples)).items()}


def fingerprint(encoder: Encoder) -> tuple[str, str]:
    """A digest that includes what the encoder does to a fixed input, and so covers its code; and one of its weights."""
    if not isinstance(encoder, Encoder):
        raise InputError(f"A {type(encoder).__name__} is not a model. Wrap a module in speechprobe.TorchEncoder.")
    with threads(1):
        states = encoder.frames(encoder.sample_signal())
    of_weights, of_states = weights_digest(encoder), _digest_of(states)
    settings = [list(states), encoder.rate, encoder.window_seconds, encoder.min_samples]
    return digest(of_weights, of_states, settings), of_weights


def weights_digest(encoder: Encoder) -> str:
    return _digest_of(encoder.model.state_dict())


def _digest_of(tensors: Mapping[str, Any]) -> str:
    return digest([digest(t.detach().cpu().float().numpy()) for t in tensors.values() if isinstance(t, Tensor)])


def block_taps(
    blocks: Sequence[nn.Module], hop: float | None = None, first: float = 0.0, prefix: str = ""
) -> list[Tap]:
    """``layer0`` is the input of the first block, and ``layerN`` is block N's own output, before any final norm."""
    outputs = (Tap(f"{prefix}layer{n}", block, hop=hop, first=first) for n, block in enumerate(blocks, 1))
    return [Tap(f"{prefix}layer0", blocks[0], at_input=True, hop=hop, first=first), *outputs]


def _read_input(taps: Sequence[Tap], module: nn.Module, arguments: tuple, keywords: dict[str, Any]) -> None:
    _read(taps, arguments or tuple(keywords.values()))


def _read_output(taps: Sequence[Tap], module: nn.Module, arguments: tuple, output: Any) -> None:
    _read(taps, output)


def _read(taps: Sequence[Tap], value: Any) -> None:
    this_pass = _current_pass.get()
    if this_pass is None:
        return
    stop_if_asked()
    call = this_pass.calls[taps[0].name]
    this_pass.calls[taps[0].name] += 1
    if call >= len(taps) or taps[call].name not in this_pass.wanted:
        return
    tap = taps[call]
    states = value if isinstance(value, Tensor) else next(iter(value.values() if isinstance(value, dict) else value))
    if states.ndim == 3 and states.shape[1] == this_pass.rows == 1 and not tap.channels_first:
        states = states.transpose(0, 1)  # time came first, as in PyTorch's own LSTM
    if states.ndim not in (2, 3) or len(states) != this_pass.rows:
        raise InputError(f"Layer {tap.name} has shape {tuple(states.shape)}, not (1, frames, width) or (1, width).")
    this_pass.receive(tap.name, states[:, None] if states.ndim == 2 else states.mT if tap.channels_first else states)
    this_pass.wanted.remove(tap.name)
    if not this_pass.wanted:
        raise _Finished
