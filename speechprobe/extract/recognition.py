"""Reading states through the model's own CTC head, or through Whisper's decoder."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextvars import Context
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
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
from speechprobe.extract.series import step_of
from speechprobe.extract.weights import adapted_by, load_transformers, quiet_transformers
from speechprobe.storage.digest import digest, file_digest

# From several (frames, width) states of one window, of which the first is the model's own last layer if ``is_own``,
# with the window's seconds and its language, to a transcript for each.
Recogniser = Callable[[Sequence[Tensor], bool, float, str], list[str]]
_TOKENS_A_SECOND, _SPARE_TOKENS, _MOST_TOKENS = 10, 20, 440  # early layers send the decoder into loops
_SHORTEST_TAIL = 0.5  # seconds; in a shorter last window, Whisper would invent words
_HEAD_TOLERANCE = 0.05  # allows for an encoder that runs in sixteen bits
_TOKENIZER_FILES = ("vocab.json", "tokenizer.json", "tokenizer_config.json", "added_tokens.json")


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


def transcripts(checkpoint: Checkpoint, part: Part, states: Sequence[Tensor], is_own: bool, language: str) -> list[str]:
    """One for each of a window's states. ``is_own`` says that the first is the model's own last layer."""
    encoder, (start, end) = part.reading.encoder, part.bounds
    assert encoder.rate is not None
    seconds = min(end, len(part.reading.signal) / encoder.rate) - start
    if start and seconds < _SHORTEST_TAIL:
        return [""] * len(states)
    # Loading runs the encoder, which must not take over the masks or edits of a pass that is under way.
    recognise = encoder.extra("recogniser", partial(Context().run, _load, checkpoint, encoder))
    return recognise(states, is_own, seconds, language)


def tokenizer_digest(checkpoint: Checkpoint) -> str:
    """For cache keys: the tokenizer may lie outside the model's own folder."""
    home = _tokenizer_folder(checkpoint)
    return digest([file_digest(home / name) for name in _TOKENIZER_FILES if (home / name).exists()])


def _load(checkpoint: Checkpoint, encoder: Encoder) -> Recogniser:
    assert checkpoint.path is not None
    try:
        with quiet_transformers():
            tokenizer = AutoTokenizer.from_pretrained(_tokenizer_folder(checkpoint), trust_remote_code=False)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"Could not load the tokenizer of {checkpoint.name}: {first_line(error)}") from error
    with adapted_by(checkpoint.adapter):
        if is_whisper(checkpoint):
            whole = load_whole(checkpoint.path, True).eval()
        else:
            whole = load_transformers(checkpoint.path, True, ("lm_head.", "ctc_head."), AutoModelForCTC).eval()
    if not any(hasattr(whole, head) for head in ("lm_head", "ctc_head", "proj_out")):
        raise InputError(
            f"{checkpoint.name} was trained as a {type(whole).__name__}, which has no head to transcribe with."
        )
    if not is_whisper(checkpoint):
        return partial(_best_path, _ctc_head(checkpoint, whole, encoder).to(encoder.device), tokenizer)
    whole.model.encoder.layers = nn.ModuleList()  # the encoder that is read has its own
    tune_if_possible(whole.to(encoder.device), encoder.device)
    return partial(_decoded, whole, tokenizer)


@torch.no_grad()
def _ctc_head(checkpoint: Checkpoint, whole: Any, encoder: Encoder) -> nn.Module:
    """All that follows the last block. It must give the whole model's own logits."""
    # In the other models, the encoder's norm comes before the first block.
    norm_comes_last = (
        getattr(whole.config, "do_stable_layer_norm", False) or whole.config.model_type == "wav2vec2-conformer"
    )
    steps = [whole.base_model.encoder.layer_norm] if norm_comes_last else []
    steps += [adapter] if (adapter := getattr(whole.base_model, "adapter", None)) else []
    head = nn.Sequential(*steps, whole.lm_head if hasattr(whole, "lm_head") else whole.ctc_head)
    signal, last = encoder.sample_signal(), encoder.layer_names[-1]
    inputs = next(encoder.checked_windows(signal)).inputs
    expected = (whole(inputs) if isinstance(inputs, Tensor) else whole(**inputs.to(whole.dtype))).logits
    found = head(encoder.frames(signal, [last])[last][None].float().cpu())
    if found.shape != expected.shape or (found - expected).norm() > _HEAD_TOLERANCE * expected.norm():
        raise InputError(
            f"The head of {checkpoint.name} does not read its last block directly, so it cannot read the others."
        )
    return head


def _tokenizer_folder(checkpoint: Checkpoint) -> Path:
    """The adapter's own, or the model's, or that of the training run that the checkpoint lies in."""
    own = [folder for folder in (checkpoint.adapter, checkpoint.path) if folder]
    for folder in (*own, *(folder.parent for folder in own if step_of(folder.name))):
        if any((folder / name).exists() for name in _TOKENIZER_FILES[:2]):
            return folder
    raise InputError(f"{checkpoint.name} has no tokenizer files, which turn its outputs into letters.")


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
    rows = list(greedy_tokens(whole, heard[:1], language)) if is_own else []
    # Some languages need many tokens a second. The limit must not cut off what the plain model says.
    most = max([_SPARE_TOKENS + _TOKENS_A_SECOND * seconds, *(1.5 * len(row) for row in rows)])
    if len(others := heard[len(rows) :]):
        rows += list(greedy_tokens(whole, others, language, min(round(most), _MOST_TOKENS)))
    return [tokenizer.decode(row, skip_special_tokens=True, clean_up_tokenization_spaces=False).strip() for row in rows]


def as_array(windows: Sequence[str]) -> np.ndarray:
    """A transcript, as the cache holds it."""
    return np.frombuffer(" ".join(filter(None, windows)).encode(), np.uint8)[:, None]


@dataclass(frozen=True)
class Transcribing:
    """Gives each layer's transcript. ``last`` is the model's last layer. An utterance's detail is its language."""

    checkpoint: Checkpoint
    last: str

    @cached_property
    def statistic(self) -> str:
        return f"transcripts 1 {tokenizer_digest(self.checkpoint)}"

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
            is_own = names[0] == self._how.last
            texts = transcripts(self._how.checkpoint, part, [found.pop(n) for n in names], is_own, self._language)
            self._texts[part.bounds[0]] = dict(zip(names, texts, strict=True))

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: as_array([self._texts[start][name] for start in sorted(self._texts)]) for name in self.layers}
