"""Online-code description length (Voita and Titov, 2020): how cheaply a layer lets the labels be sent."""

import numpy as np
import pandas as pd
import torch
from scipy.special import log_ndtr
from torch import Tensor

from speechprobe.probing.fitted import FittedProbes
from speechprobe.probing.folds import Fold, Split
from speechprobe.probing.labels import Labels
from speechprobe.probing.probes import ProbeSettings, trainable

_BLOCK_ENDS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2)
_RESOLUTION = 0.1  # numbers are sent to this many of their standard deviations
_SHARPNESS = np.logspace(-2, 2, 33)


def description_bits(vectors: Tensor | None, labels: Labels, split: Split, settings: ProbeSettings) -> np.ndarray:
    """Mean bits a label for each target. Without ``vectors``, every label is sent with the prior code."""
    bits = np.full((len(split.folds), len(labels.names)), np.nan)
    for number, fold in enumerate(split.folds):
        train, validation = fold.stopping
        # Whole speakers are sent in turn, so that each block is coded by a probe that has not heard it.
        rank = np.random.default_rng(settings.seed).permutation(split.units.max() + 1)[split.units[train]]
        rows, rank = train[np.argsort(rank, kind="stable")], np.sort(rank)
        ends = {int(np.searchsorted(rank, rank[int(len(rows) * share)], "right")) for share in _BLOCK_ENDS}
        cost = np.full((len(rows), len(labels.names)), np.nan)
        spreads = np.ones(len(labels.names))
        for column in trainable(labels, fold):
            values = labels.values[rows, column]
            spreads[column] = np.nanstd(values) or 1.0
            if labels.classes[column]:
                cost[:, column] = np.where(np.isnan(values), np.nan, np.log2(len(labels.classes[column])))
            else:
                cost[:, column] = _gaussian_bits(values - np.nanmean(values), spreads[column], spreads[column])
        for end in sorted(ends - {len(rows)}):
            if vectors is None:
                break
            for fitted in settings.fit(
                vectors, labels, Fold.with_validation_set(rows[:end], validation, fold.test), settings.seed
            ):
                cost[end:, fitted.columns] = _coded(fitted, vectors, labels, rows[end:], validation, spreads)
        bits[number] = _mean_of_known(cost)
    return _mean_of_known(bits)


def _mean_of_known(values: np.ndarray) -> np.ndarray:
    return pd.DataFrame(values).mean().to_numpy()


def _coded(
    fitted: FittedProbes, vectors: Tensor, labels: Labels, rows: np.ndarray, validation: np.ndarray, spreads: np.ndarray
) -> np.ndarray:
    """The code's width, or its sharpness for classes, is the one that suits the validation rows."""
    columns = list(fitted.columns)
    if labels.classes[columns[0]]:
        on_validation, on_rows = (
            _class_bits(fitted, vectors, labels.values[:, columns[0]], r) for r in (validation, rows)
        )
        return on_rows[np.nansum(on_validation, 1).argmin()][:, None]
    held, errors = (
        fitted.predict(vectors[torch.from_numpy(r)]) - labels.values[r][:, columns] for r in (validation, rows)
    )
    width = np.maximum(np.sqrt(np.nanmean(held**2, 0)), _RESOLUTION * spreads[columns] / 4)
    return _gaussian_bits(errors, width, spreads[columns])


def _gaussian_bits(errors: np.ndarray, width: np.ndarray, spread: np.ndarray) -> np.ndarray:
    near, far = (log_ndtr((side * _RESOLUTION * spread / 2 - np.abs(errors)) / width) for side in (1, -1))
    return -(near + np.log1p(-np.exp(far - near))) / np.log(2)


def _class_bits(fitted: FittedProbes, vectors: Tensor, classes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(sharpness, rows)."""
    outputs, truth = fitted.outputs(vectors[torch.from_numpy(rows)])[0].cpu(), classes[rows]
    picks = np.nan_to_num(truth).astype(int), np.arange(len(rows))
    nats = np.stack([-(outputs * sharpness).log_softmax(0).numpy()[picks] for sharpness in _SHARPNESS])
    return np.where(np.isnan(truth), np.nan, nats / np.log(2))
