"""Qwen2-Audio, Voxtral and Granite Speech: an audio tower, a projector, and a language model's layers at the audio.

Attention in the language model is causal, so only the prompt before the audio matters, and nothing follows the audio.
"""

import math
import re
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoProcessor, AutoTokenizer, BatchFeature

from speechprobe.errors import InputError
from speechprobe.extract.checkpoint import stored_precision
from speechprobe.extract.encoder import Encoder, Tap, Window, block_taps
from speechprobe.extract.weights import load_preprocessor, load_transformers, quiet_transformers

_DAY = date(2025, 1, 1)  # some chat templates name today's date, which would change the states from day to day
_TODAY = re.compile(r"""strftime_now\((["'])(.*?)\1\)""")
_VOXTRAL_PROMPT = [1, 3, 25]  # <s>, [INST] and [BEGIN_AUDIO]; its tokenizer would need another library


class _SpeechLanguageModel(Encoder):
    """``frames_a_token`` of the tower make one of the language model's positions."""

    tunable = False
    frames_a_token: int
    first_frame = 0.0

    def __init__(self, model: Any, preprocessor: Any, prompt: list[int], tower: Any, projector: Any, hop: int):
        self.preprocessor, self.prompt, self.hop = preprocessor, prompt, hop
        step, first = hop * self.frames_a_token, self.first_frame + hop * (self.frames_a_token - 1) / 2
        taps = [
            *block_taps(tower.layers, hop, self.first_frame),
            Tap("projector", projector, hop=step, first=first),
            *block_taps(model.language_model.layers, step, first, "language_"),
        ]
        super().__init__(model, taps, preprocessor.sampling_rate, step)

    def windows(self, signal: np.ndarray) -> Iterator[Window]:
        for window in super().windows(signal):
            yield window._replace(frames=int(window.inputs["frames"]))

    def audio_tokens(self, inputs: Any) -> Tensor:
        """(1, tokens, width), from the tower and the projector."""
        raise NotImplementedError

    def token_count(self, frames: int) -> int:
        """Of those that stand for audio rather than padding."""
        return math.ceil(frames / self.frames_a_token)

    def forward(self, inputs: Any) -> object:
        language: Any = self.model.language_model
        audio = self.audio_tokens(inputs)[:, : self.token_count(int(inputs["frames"]))]
        prompt = language.get_input_embeddings()(torch.tensor([self.prompt], dtype=torch.long).to(audio.device))
        return language(inputs_embeds=torch.cat([prompt, audio.to(prompt.dtype)], 1), use_cache=False)

    def real(self, layer: str, states: Tensor, window: Window) -> Tensor:
        if layer.startswith("language_"):
            return states[len(self.prompt) :]
        assert window.frames is not None
        return states[: self.token_count(window.frames) if layer == "projector" else window.frames]


class _WithWhispersTower(_SpeechLanguageModel):
    def __init__(self, model: Any, preprocessor: Any, prompt: list[int]):
        self.window_seconds = preprocessor.chunk_length
        super().__init__(
            model, preprocessor, prompt, model.audio_tower, model.multi_modal_projector, 2 * preprocessor.hop_length
        )

    def prepare(self, samples: np.ndarray) -> Any:
        features = self.preprocessor(samples, sampling_rate=self.rate, return_tensors="pt").input_features
        return BatchFeature({"features": features, "frames": torch.tensor(math.ceil(len(samples) / self.hop))})


class _Qwen2Audio(_WithWhispersTower):
    frames_a_token = 2

    def token_count(self, frames: int) -> int:
        return max(1, frames // 2)

    def audio_tokens(self, inputs: Any) -> Tensor:
        """Unlike Whisper's, its tower does not attend to the padding."""
        model: Any = self.model
        positions = torch.arange(model.audio_tower.config.max_source_positions, device=inputs["frames"].device)
        blocked = (positions >= inputs["frames"]).to(model.dtype) * torch.finfo(model.dtype).min
        heard = model.audio_tower(inputs["features"], attention_mask=blocked.expand(1, 1, len(positions), -1))
        return model.multi_modal_projector(heard.last_hidden_state)


class _Voxtral(_WithWhispersTower):
    def __init__(self, model: Any, preprocessor: Any, prompt: list[int]):
        self.frames_a_token = model.config.audio_config.intermediate_size // model.config.audio_config.hidden_size
        super().__init__(model, preprocessor, prompt)

    def audio_tokens(self, inputs: Any) -> Tensor:
        model: Any = self.model
        heard = model.audio_tower(inputs["features"]).last_hidden_state
        return model.multi_modal_projector(heard.reshape(1, -1, model.config.audio_config.intermediate_size))


class _GraniteSpeech(_SpeechLanguageModel):
    """Each 300 ms give three tokens, which have no times of their own. They are taken to follow each other evenly."""

    def __init__(self, model: Any, preprocessor: Any, prompt: list[int]):
        self.frames_a_token, self._window = model.config.downsample_rate, model.config.window_size
        mel_hop = preprocessor.melspec_kwargs["hop_length"]
        self.first_frame = mel_hop / 2
        super().__init__(model, preprocessor, prompt, model.encoder, model.projector, 2 * mel_hop)

    def prepare(self, samples: np.ndarray) -> Any:
        features = self.preprocessor(samples)["input_features"]
        return BatchFeature({"features": features, "frames": torch.tensor(features.shape[1])})

    def token_count(self, frames: int) -> int:
        return math.ceil(frames / self._window) * self._window // self.frames_a_token

    def audio_tokens(self, inputs: Any) -> Tensor:
        model: Any = self.model
        return model.projector(model.encoder(inputs["features"].to(model.dtype)).last_hidden_state)


def load(path: Path, pretrained: bool) -> Encoder:
    model = load_transformers(path, pretrained, precision=stored_precision(path))
    if getattr(model.config, "has_lora_adapter", False) and not (path / "adapter_config.json").exists():
        raise InputError(f"{path} needs its LoRA adapter to hear speech, and has no adapter_config.json.")
    kinds: dict[str, Any] = {"qwen2_audio": _Qwen2Audio, "voxtral": _Voxtral, "granite_speech": _GraniteSpeech}
    return kinds[model.config.model_type](model, load_preprocessor(path), _prompt(path, model.config))


def _prompt(path: Path, config: Any) -> list[int]:
    """The tokens before the audio, when a user's first message starts with it, by the model's own chat template."""
    if config.model_type == "voxtral":
        return _VOXTRAL_PROMPT
    with quiet_transformers():
        tokenizer: Any = AutoTokenizer.from_pretrained(path, trust_remote_code=False)
        content: Any = tokenizer.convert_ids_to_tokens(config.audio_token_id)
        writer = tokenizer
        if config.model_type == "qwen2_audio":
            writer, content = (
                AutoProcessor.from_pretrained(path, trust_remote_code=False),
                [{"type": "audio", "audio": ""}],
            )
        text = content
        if writer.chat_template:
            template = _TODAY.sub(lambda call: repr(_DAY.strftime(call[2])), writer.chat_template)
            text = writer.apply_chat_template(
                [{"role": "user", "content": content}], chat_template=template, tokenize=False
            )
    tokens = tokenizer(text).input_ids
    return tokens[: tokens.index(config.audio_token_id)]
