"""A learned weighted sum of layers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechprobe.probing.fitted import ROWS_AT_ONCE, EncodedTargets, Scaler
from speechprobe.probing.labels import Labels
from speechprobe.probing.mlp import batches
from speechprobe.probing.probes import QUICK, trainable
from speechprobe.probing.splits import Fold

_RATE_OF_WEIGHTS, _RATE_OF_HEAD = 0.1, 3e-4  # the weights must settle before the head has memorised a small corpus


class Mix(NamedTuple):
    """Layers are standardised first, or the one with the largest values would win whatever it knew."""

    scalers: Sequence[Scaler]
    weights: Tensor

    def __call__(self, layers: Sequence[Tensor]) -> Tensor:
        terms = (
            weight * scaler(layer) for weight, scaler, layer in zip(self.weights, self.scalers, layers, strict=True)
        )
        return sum(terms, torch.zeros((), device=self.weights.device))

    def tensors(self) -> dict[str, Tensor]:
        means, gains = map(torch.stack, zip(*self.scalers, strict=True))
        return {"mix.weights": self.weights, "mix.mean": means, "mix.gain": gains}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Mix":
        return cls(list(map(Scaler, tensors["mix.mean"], tensors["mix.gain"])), tensors["mix.weights"])


def learn_mix(layers: Sequence[Tensor], labels: Labels, fold: Fold, seed: int) -> Mix:
    """Softmax weights for one target, trained with an MLP on the training rows and stopped on the validation rows."""
    device, classes = layers[0].device, len(labels.classes[0])
    scalers = [Scaler.fit(layer, torch.from_numpy(fold.train)) for layer in layers]
    logits = nn.Parameter(torch.zeros(len(layers), device=device))
    best = logits.detach().softmax(0)
    if not trainable(labels, fold):
        return Mix(scalers, best)
    encoded = EncodedTargets.of(labels.values, [0], classes, fold.train, device)
    random = torch.Generator().manual_seed(seed)
    width, units = layers[0].shape[1], QUICK.hidden[0]
    starts = (
        torch.randn(units, width, generator=random) / (3 * width) ** 0.5,
        torch.randn(classes or 1, units, generator=random) / units,
    )
    first, second = (nn.Parameter(start.to(device)) for start in starts)
    biases = [nn.Parameter(torch.zeros(len(weight), device=device)) for weight in (first, second)]
    groups = [{"params": [logits], "lr": _RATE_OF_WEIGHTS}, {"params": [first, second, *biases], "lr": _RATE_OF_HEAD}]
    optimiser = torch.optim.Adam(groups)

    def summed_loss(rows: Tensor, mask: Tensor | float = 1.0) -> Tensor:
        mixed = Mix(scalers, logits.softmax(0))([layer[rows] for layer in layers])
        outputs = functional.linear(functional.linear(mixed, first, biases[0]).relu() * mask, second, biases[1]).T
        wanted = encoded.wanted[0][:, rows]
        return (
            (-outputs.log_softmax(0) * wanted if classes else (outputs - wanted).square()) * encoded.known[0][:, rows]
        ).sum()

    least, waited = torch.inf, 0
    for rows, mask, check in batches(fold, QUICK, random):
        optimiser.zero_grad()
        (summed_loss(rows, mask.T.to(device) / (1 - QUICK.dropout)) / len(rows)).backward()
        optimiser.step()
        if check:
            with torch.no_grad():
                loss = sum(float(summed_loss(block)) for block in torch.from_numpy(fold.validation).split(ROWS_AT_ONCE))
            waited += 1
            if loss < least - QUICK.least_gain * len(fold.validation):
                least, waited, best = loss, 0, logits.detach().softmax(0)
            if waited == QUICK.patience:
                break
    return Mix(scalers, best)
