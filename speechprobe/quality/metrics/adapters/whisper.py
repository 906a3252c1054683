"""Greedy transcripts. Past 30 s, Whisper's own long-form decoding hears the rest."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from speechprobe.errors import Unusable
from speechprobe.extract.kernels import tune_if_possible
from speechprobe.extract.weights import quiet_transformers


def load(files: Mapping[str, Path], device: str) -> Callable[[np.ndarray, int, str], str]:
    folder = files["config.json"].parent
    with quiet_transformers():
        processor = WhisperProcessor.from_pretrained(folder)
        model = WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32).eval().to(device)
    # Whisper's own generate sets off this warning, which no user can act on.
    logging.getLogger("transformers.generation.utils").addFilter(
        lambda record: "`generation_config` together" not in record.getMessage()
    )
    tune_if_possible(model, device)
    languages = getattr(model.generation_config, "lang_to_id", None)

    @torch.inference_mode()
    def transcribe(samples: np.ndarray, rate: int, language: str) -> str:
        if f"<|{language}|>" not in (languages or ["<|en|>"]):
            raise Unusable(f"this Whisper does not know the language {language!r}")
        long = len(samples) > processor.feature_extractor.n_samples
        inputs = processor(
            samples,
            sampling_rate=rate,
            truncation=False,
            padding=long or "max_length",
            return_attention_mask=True,
            return_tensors="pt",
        )
        task = {"language": language, "task": "transcribe"} if languages else {}
        tokens = model.generate(**inputs.to(device), return_timestamps=long, **task)
        return processor.batch_decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)[0].strip()

    return transcribe
