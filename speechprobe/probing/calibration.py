"""From a ridge probe's outputs for one-hot classes to logits."""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

_ABSENT = 1e-9  # the share of a class that no training row has
_MOST_LOG_SCALE = 5


def calibrate(outputs: Tensor, truth: Tensor, weight: Tensor, class_mass: Tensor) -> tuple[Tensor, Tensor]:
    """A (classes, 1) scale and bias that turn (classes, rows) held-out outputs into logits.

    This is Platt scaling for each class, and is what lets a rare class win although ridge shrinks its output most.
    Scales are positive, so that no chance pattern among the held-out rows can turn the probe round. Each class's scale
    is drawn towards the common one, and its bias towards its share of ``class_mass``, the training rows' weight.
    """
    values, wanted, weights, mass = (part.cpu().double().numpy() for part in (outputs, truth, weight, class_mass))
    classes, rows = values.shape
    weights = weights * rows / weights.sum()
    shares = np.maximum(mass / mass.sum(), _ABSENT)[:, None]
    spread = np.sqrt(np.mean(values**2, 1, keepdims=True))
    unit = 1 / np.maximum(spread, 0.1 * spread.mean() + 1e-20)
    values = values * unit
    # As in Platt's method, the truth is softened by one row's worth, so that classes that separate keep a finite scale.
    wanted = (rows * wanted + shares) / (rows + 1)

    def unpack(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scale_offsets, bias_offsets = parameters[1:].reshape(2, classes, 1)
        return np.exp(parameters[0] + scale_offsets), np.log(shares) + bias_offsets

    stiffness = np.concatenate([[0], np.full(classes, 10.0), np.full(classes, 1.0)])

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scale, bias = unpack(parameters)
        log_probabilities = log_softmax(scale * values + bias, 0)
        errors = (np.exp(log_probabilities) - wanted) * weights
        by_scale = (errors * values).sum(1) * scale[:, 0]
        gradient = np.concatenate([[by_scale.sum()], by_scale, errors.sum(1)]) + stiffness * parameters
        loss = -np.sum(wanted * log_probabilities * weights) + stiffness @ parameters**2 / 2
        return loss / rows, gradient / rows

    bounds = [(-_MOST_LOG_SCALE, _MOST_LOG_SCALE)] * (1 + classes) + [(None, None)] * classes
    found = minimize(loss_and_gradient, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6)
    scale, bias = unpack(found.x)
    return torch.from_numpy(scale * unit).float().to(outputs.device), torch.from_numpy(bias).float().to(outputs.device)
