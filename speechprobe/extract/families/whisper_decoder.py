"""Whisper with its decoder, whose layers are read at the tokens of its own transcript."""

import logging
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForSpeechSeq2Seq, GenerationConfig
from transformers.modeling_outputs import BaseModelOutput

from speechprobe.errors import Unusable
from speechprobe.extract.encoder import Encoder, Window, block_taps, unobserved
from speechprobe.extract.families.whisper import WhisperEncoder
from speechprobe.extract.weights import load_preprocessor, load_transformers


class WhisperWithDecoder(WhisperEncoder):
    """The decoder's layers have no time axis. Their positions run from the prompt's last token to the transcript's."""

    def __init__(self, whole: Any, preprocessor: Any):
        self._prompt = 4 if is_multilingual(whole) else 2
        taps = [tap._replace(hop=0) for tap in block_taps(whole.model.decoder.layers, prefix="decoder_")]
        super().__init__(whole.model.encoder, preprocessor, taps)
        self.model = whole.eval()

    def allow_batches(self) -> None:
        """Transcripts differ in length."""

    def forward(self, inputs: Tensor) -> object:
        whole: Any = self.model
        heard = whole.model.encoder(inputs).last_hidden_state
        with unobserved():
            (tokens,) = greedy_tokens(whole, heard, None)
        spoken = tokens[: self._prompt + int((tokens[self._prompt :] != whole.generation_config.eos_token_id).sum())]
        return whole.model.decoder(input_ids=spoken[None], encoder_hidden_states=heard, use_cache=False)

    def real(self, layer: str, states: Tensor, window: Window) -> Tensor:
        return states[self._prompt - 1 :] if layer.startswith("decoder_") else super().real(layer, states, window)


def is_multilingual(whole: Any) -> bool:
    return bool(getattr(whole.generation_config, "lang_to_id", None))


def greedy_tokens(whole: Any, heard: Tensor, language: str | None, most: int | None = None) -> Tensor:
    """For each row of the encoder's final states, the prompt and the transcript. Without a language, Whisper finds it."""
    known = getattr(whole.generation_config, "lang_to_id", None) or ["<|en|>"]
    if language and f"<|{language}|>" not in known:
        raise Unusable(f"this Whisper does not know the language {language!r}")
    options: dict[str, Any] = {"language": language, "task": "transcribe"} if is_multilingual(whole) else {}
    options |= {"max_new_tokens": most} if most else {}
    with torch.no_grad():
        return whole.generate(
            encoder_outputs=BaseModelOutput(heard),
            force_unique_generate_call=True,
            num_beams=1,
            do_sample=False,
            **options,
        )


def load_whole(path: Path, pretrained: bool) -> Any:
    whole = load_transformers(path, pretrained, ("model.",), AutoModelForSpeechSeq2Seq)
    if (path / "generation_config.json").exists():
        whole.generation_config = GenerationConfig.from_pretrained(path)
    # Whisper's own generate sets off warnings about its settings, which no user can act on.
    for name in ("generation.utils", "models.whisper.generation_whisper"):
        logging.getLogger(f"transformers.{name}").setLevel(logging.ERROR)
    return whole


def load(path: Path, pretrained: bool) -> Encoder:
    return WhisperWithDecoder(load_whole(path, pretrained), load_preprocessor(path))
