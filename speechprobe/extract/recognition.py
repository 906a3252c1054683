"""Reading states through the model's own CTC head, or through Whisper's decoder."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModelForCTC, AutoTokenizer

from speechprobe.errors import InputError, first_line
from speechprobe.extract.checkpoint import Checkpoint
from speechprobe.extract.encoder import Encoder, Signal
from speechprobe.extract.families.whisper_decoder import greedy_tokens, load_whole
from speechprobe.extract.kernels import tune_if_possible
from speechprobe.extract.layers import Layer
from speechprobe.extract.reading import Part, Reading, check_finite
from speechprobe.extract.weights import adapted_by, load_transformers, quiet_transformers

# From several (frames, width) states of one window, of which the first is the model's own last layer if ``is_own``,
# with the window's seconds and its language, to a transcript for each.
Recogniser = Callable[[Sequence[Tensor], bool, float, str], list[str]]
_TOKENS_A_SECOND, _SPARE_TOKENS, _MOST_TOKENS = 10, 20, 440  # early layers send the decoder into loops


def is_whisper(checkpoint: Checkpoint) -> bool:
    return checkpoint.family.startswith("whisper")


def check_has_head(checkpoint: Checkpoint, advice: str = "") -> None:
    if is_whisper(checkpoint):
        return
    files = [
        folder / name
        for folder, name in ((checkpoint.path, "config.json"), (checkpoint.adapter, "adapter_config.json"))
        if folder
    ]
    settings = [json.loads(file.read_bytes()) for file in files if file.is_file()]
    classes = [
        name
        for one in settings
        for name in (*(one.get("architectures") or ()), *(one.get("auto_mapping") or {}).values())
    ]
    if not any(str(name).endswith("ForCTC") for name in classes):
        raise InputError(
            f"{checkpoint.name} has no CTC head and no Whisper decoder to transcribe with. {advice}".strip()
        )


def recogniser_of(checkpoint: Checkpoint, encoder: Encoder) -> Recogniser:
    return encoder.extra("recogniser", partial(_load, checkpoint, encoder.device))


def _load(checkpoint: Checkpoint, device: str) -> Recogniser:
    assert checkpoint.path is not None
    tokenizer = _tokenizer(checkpoint)
    with adapted_by(checkpoint.adapter):
        if is_whisper(checkpoint):
            whole = load_whole(checkpoint.path, True).eval()
            whole.model.encoder.layers = nn.ModuleList()  # the encoder that is read has its own
            tune_if_possible(whole.to(device), device)
            return partial(_decoded, whole, tokenizer)
        whole = load_transformers(checkpoint.path, True, ("lm_head.", "ctc_head."), AutoModelForCTC).eval()
    # Only with a stable layer norm does that norm follow the blocks. Otherwise it comes before the first.
    steps = [whole.base_model.encoder.layer_norm] if getattr(whole.config, "do_stable_layer_norm", False) else []
    steps += [adapter] if (adapter := getattr(whole.base_model, "adapter", None)) else []
    head = whole.lm_head if hasattr(whole, "lm_head") else whole.ctc_head
    return partial(_best_path, nn.Sequential(*steps, head).to(device), tokenizer)


def _tokenizer(checkpoint: Checkpoint) -> Any:
    """The adapter's own, or the model's, or that of the training run that the checkpoint lies in."""
    assert checkpoint.path is not None
    folders = filter(None, (checkpoint.adapter, checkpoint.path, checkpoint.path.parent))
    home = next((f for f in folders if (f / "vocab.json").exists() or (f / "tokenizer.json").exists()), None)
    if home is None:
        raise InputError(f"{checkpoint.name} has no tokenizer files, which turn its outputs into letters.")
    try:
        with quiet_transformers():
            return AutoTokenizer.from_pretrained(home, trust_remote_code=False)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"Could not load the tokenizer of {checkpoint.name}: {first_line(error)}") from error


def _best_path(
    head: nn.Module, tokenizer: Any, states: Sequence[Tensor], is_own: bool, seconds: float, language: str
) -> list[str]:
    """The tokenizer merges repeats and drops blanks. Other special tokens are no words."""
    texts = [tokenizer.decode(head(one[None].float())[0].argmax(1).tolist()) for one in states]
    for token in set(tokenizer.all_special_tokens) - {getattr(tokenizer, "word_delimiter_token", None)}:
        texts = [text.replace(token, "") for text in texts]
    return texts


def _decoded(
    whole: Any, tokenizer: Any, states: Sequence[Tensor], is_own: bool, seconds: float, language: str
) -> list[str]:
    """The model's own layer is decoded alone and without a limit, as the plain model does. The others share one batch."""
    heard = whole.model.encoder.layer_norm(torch.stack(list(states)))
    most = min(round(_SPARE_TOKENS + _TOKENS_A_SECOND * seconds), _MOST_TOKENS)
    batches = [(heard[:1], None), (heard[1:], most)] if is_own else [(heard, most)]
    rows = [row for batch, limit in batches if len(batch) for row in greedy_tokens(whole, batch, language, limit)]
    return [tokenizer.decode(row, skip_special_tokens=True, clean_up_tokenization_spaces=False).strip() for row in rows]


def seconds_of(part: Part) -> float:
    reading = part.reading
    assert reading.encoder.rate is not None
    return min(part.bounds[1], len(reading.signal) / reading.encoder.rate) - part.bounds[0]


def as_array(windows: Sequence[str]) -> np.ndarray:
    """A transcript, as the cache holds it."""
    return np.frombuffer(" ".join(filter(None, windows)).encode(), np.uint8)[:, None]


@dataclass(frozen=True)
class Transcribing:
    """Gives each layer's transcript. ``last`` is the model's last layer. An utterance's detail is its language."""

    checkpoint: Checkpoint
    last: str
    statistic = "transcripts 1"

    @property
    def in_batches(self) -> bool:
        return not is_whisper(self.checkpoint)

    def reading(self, encoder: Encoder, signal: Signal, layers: Sequence[Layer], spans: Any) -> Reading:
        return _Lens(encoder, signal, layers, self, spans)


class _Lens(Reading):
    def __init__(self, encoder: Encoder, signal: Signal, layers: Sequence[Layer], how: Transcribing, language: str):
        super().__init__(encoder, signal, layers)
        self._how, self._language = how, language
        self._states: dict[float, dict[str, Tensor]] = defaultdict(dict)
        self._texts: dict[float, dict[str, str]] = {}

    def parts(self) -> Iterator[Part]:
        """Whisper's decoder attends to the padding too."""
        for part in super().parts():
            yield part._replace(window=part.window._replace(frames=None)) if is_whisper(self._how.checkpoint) else part

    def receive(self, part: Part, name: str, states: Tensor) -> None:
        check_finite(name, states.sum().float().cpu().numpy())
        found = self._states[part.bounds[0]]
        found[name] = states.clone()
        if len(found) == len(self.layers):
            names = sorted(found, key=lambda layer: layer != self._how.last)
            recognise = recogniser_of(self._how.checkpoint, self.encoder)
            texts = recognise(
                [found.pop(n) for n in names], names[0] == self._how.last, seconds_of(part), self._language
            )
            self._texts[part.bounds[0]] = dict(zip(names, texts, strict=True))

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: as_array([self._texts[start][name] for start in sorted(self._texts)]) for name in self.layers}
