"""A learned weighted sum of layers."""

from collections.abc import Sequence

import torch
from torch import Tensor

from speechprobe.compute import trainable_linear
from speechprobe.probing.feeds import batches
from speechprobe.probing.fitted import ROWS_AT_ONCE, EncodedTargets, Mix, Scaler
from speechprobe.probing.folds import Fold
from speechprobe.probing.labels import Labels
from speechprobe.probing.probes import QUICK, trainable

_RATE_OF_WEIGHTS, _RATE_OF_HEAD = 0.1, 3e-4  # the weights must settle before the head has memorised a small corpus


def learn_mix(layers: Sequence[Tensor], labels: Labels, fold: Fold, seed: int, as_in_paper: bool = False) -> Mix:
    """Softmax weights for one target, trained with an MLP on the training rows and stopped on the validation rows."""
    device, classes = layers[0].device, len(labels.classes[0])
    scalers = [Scaler.fit(layer, torch.from_numpy(fold.train), limited=not as_in_paper) for layer in layers]
    logits = torch.zeros(len(layers), device=device, requires_grad=True)
    best = logits.detach().softmax(0)
    if not trainable(labels, fold):
        return Mix(scalers, best)
    encoded = EncodedTargets.of(labels, [0], fold.train, device, weighted=not as_in_paper)
    random = torch.Generator().manual_seed(seed)
    width, units = layers[0].shape[1], QUICK.hidden[0]
    starts = (
        torch.randn(units, width, generator=random) / (3 * width) ** 0.5,
        torch.randn(classes or 1, units, generator=random) / units,
    )
    first, second = (start.to(device).requires_grad_() for start in starts)
    biases = [torch.zeros(len(weight), device=device, requires_grad=True) for weight in (first, second)]
    groups = [{"params": [logits], "lr": _RATE_OF_WEIGHTS}, {"params": [first, second, *biases], "lr": _RATE_OF_HEAD}]
    optimiser = torch.optim.Adam(groups, fused=True)
    standardised = torch.empty(len(layers[0]), len(layers), width, device=device)
    for number, (scaler, layer) in enumerate(zip(scalers, layers, strict=True)):
        standardised[:, number] = scaler(layer)

    def summed_loss(rows: Tensor, mask: Tensor | float = 1.0) -> Tensor:
        mixed = (logits.softmax(0).expand(len(rows), 1, -1) @ standardised[rows])[:, 0]
        outputs = trainable_linear(trainable_linear(mixed, first, biases[0]).relu() * mask, second, biases[1]).T
        wanted = encoded.wanted[0][:, rows]
        return (
            (-outputs.log_softmax(0) * wanted if classes else (outputs - wanted).square()) * encoded.weight[0][:, rows]
        ).sum()

    least, waited = torch.inf, 0
    for rows, mask, check in batches(fold.stopping, QUICK, random):
        optimiser.zero_grad()
        (summed_loss(rows, mask.T.to(device) / (1 - QUICK.dropout)) / len(rows)).backward()
        optimiser.step()
        if check:
            with torch.no_grad():
                loss = sum(
                    float(summed_loss(block))
                    for block in torch.from_numpy(fold.stopping.validation).split(ROWS_AT_ONCE)
                )
            waited += 1
            if loss < least - QUICK.least_gain * len(fold.stopping.validation):
                least, waited, best = loss, 0, logits.detach().softmax(0)
            if waited == QUICK.patience:
                break
    return Mix(scalers, best)
