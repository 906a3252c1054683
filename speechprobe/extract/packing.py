"""Many utterances in one pass on a GPU, with no padding effects.

Each window runs alone as far as the first block, since convolutions and their norms see neighbouring frames. The blocks
then take all the frames end to end: only attention looks along time, and it is kept within each window.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from speechprobe.errors import Unusable, UnusableNow
from speechprobe.extract import attention
from speechprobe.extract.encoder import Encoder, Window
from speechprobe.extract.pooling import Pool, Receiver
from speechprobe.progress import stop_if_asked

WINDOWS_A_PACK = 32
_PACKABLE = (
    "wav2vec2",
    "hubert",
    "data2vec-audio",
    "whisper",
    "bert",
    "roberta",
    "xlm-roberta",
    "distilbert",
    "electra",
)
_DEVICES = "cuda"
_START = "layer0"
_device = threading.Lock()  # one pack at a time; the other threads decode meanwhile
_Pass = tuple[Pool, Window, Receiver]


def packs_on(device: str) -> bool:
    """A CPU gains little, and without packs its vectors are the same to the last bit in any company."""
    return device.startswith(_DEVICES)


def allow_packs(encoder: Encoder) -> None:
    """For the kinds of model whose blocks look along time only through transformers' attention function."""
    config = getattr(encoder.model, "config", None)
    if getattr(config, "model_type", None) in _PACKABLE and not getattr(config, "is_decoder", False):
        attention.install(encoder.model)
        if getattr(config, "_attn_implementation", None) == attention.NAME:
            encoder.windows_a_pack = WINDOWS_A_PACK


def fill_together(encoder: Encoder, pools: Sequence[Pool]) -> None:
    """Where memory runs out, packs are halved from then on. An utterance that fails keeps the reason in its pool."""
    passes = _passes(pools)
    while pack := list(islice(passes, encoder.windows_a_pack)):
        with _device, torch.inference_mode():
            _run_or_halve(encoder, pack)


def _passes(pools: Sequence[Pool]) -> Iterator[_Pass]:
    for pool in pools:
        try:
            yield from ((pool, window, receive) for window, receive in pool.passes())
        except Unusable as error:
            pool.failure = error


def _run_or_halve(encoder: Encoder, pack: Sequence[_Pass]) -> None:
    with suppress(torch.OutOfMemoryError):  # leaving the block frees what the failed pass held
        return _run(encoder, pack)
    torch.cuda.empty_cache()
    if len(pack) == 1:
        pack[0][0].failure = UnusableNow("the device ran out of memory; try --device cpu")
        return None
    encoder.windows_a_pack = min(encoder.windows_a_pack, len(pack) // 2)
    waiting = iter(pack)
    while part := list(islice(waiting, encoder.windows_a_pack)):
        _run_or_halve(encoder, part)
    return None


def _run(encoder: Encoder, pack: Sequence[_Pass]) -> None:
    wanted, names = set(pack[0][0].layers), encoder.layer_names
    if len(pack) == 1 or wanted <= set(front := names[: names.index(_START) + 1]):
        for _, window, receive in pack:
            encoder.run(window, wanted, receive)
        return
    starts: list[Tensor] = []

    def deliver(number: int, name: str, states: Tensor) -> None:
        if name == _START:
            starts.append(states)
        if name in wanted:
            pack[number][2](name, states[: pack[number][1].frames])

    for number, (_, window, _) in enumerate(pack):
        encoder.run(window._replace(frames=None), wanted.intersection(front) | {_START}, partial(deliver, number))
    lengths, states = [len(start) for start in starts], torch.cat(starts)[None]
    with attention.apart(lengths, states.device):
        for tap in encoder.taps[len(front) : max(map(names.index, wanted)) + 1]:
            stop_if_asked()
            output = tap.module(states, attention_mask=None)
            states = output if isinstance(output, Tensor) else output[0]
            for number, frames in enumerate(states[0].split(lengths)):
                deliver(number, tap.name, frames)
