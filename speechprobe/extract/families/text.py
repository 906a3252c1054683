"""BERT and its relatives, on the transcript. The special tokens count as frames."""

import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoTokenizer

from speechprobe.errors import InputError
from speechprobe.extract.encoder import BATCH_SECONDS, Encoder, Window, block_taps
from speechprobe.extract.padding import real_positions
from speechprobe.extract.weights import load_transformers, quiet_transformers

_tokenizer_lock = threading.Lock()


class TextEncoder(Encoder):
    def __init__(self, model: Any, tokenizer: Any):
        self.tokenizer = tokenizer
        # RoBERTa numbers its positions from just past the padding index.
        reserved = getattr(getattr(model.embeddings, "position_embeddings", None), "padding_idx", None)
        positions = model.config.max_position_embeddings - (0 if reserved is None else reserved + 1)
        self.most_tokens = min(tokenizer.model_max_length, positions)
        super().__init__(model, block_taps(_blocks(model)), rate=None)

    def forward(self, inputs: Tensor) -> object:
        return self.model(inputs, attention_mask=real_positions(inputs.shape[1]))

    def allow_batches(self) -> None:
        self.batch_seconds = BATCH_SECONDS

    def windows(self, signal: str) -> Iterator[Window]:
        text = signal.lower() if signal.isupper() else signal  # a cased model would see shouting
        with _tokenizer_lock:
            parts = self.tokenizer(text, truncation=True, max_length=self.most_tokens, return_overflowing_tokens=True)
        return (Window(torch.tensor([tokens])) for tokens in parts.input_ids)


def _blocks(model: Any) -> list[nn.Module]:
    depth = model.config.num_hidden_layers
    if groups := getattr(getattr(model, "encoder", None), "albert_layer_groups", None):
        return [groups[layer * len(groups) // depth] for layer in range(depth)]
    return list(next(m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) == depth))


def load(path: Path, pretrained: bool) -> Encoder:
    with quiet_transformers():
        tokenizer = AutoTokenizer.from_pretrained(path, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # without its files, transformers makes an empty tokenizer
        raise InputError(f"{path} has no tokenizer files. Save the tokenizer beside the model.")
    return TextEncoder(load_transformers(path, pretrained), tokenizer)
