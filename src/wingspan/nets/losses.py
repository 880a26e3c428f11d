"""Each objective here gives one loss for every label, and training takes their weighted mean.

Scores are (batch, outputs) or (batch, time, outputs). Class labels lack the last axis.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional

from wingspan.arrays import Index
from wingspan.errors import DataError
from wingspan.nets.inputs import RowReader

Loss = Callable[[Tensor, Tensor], Tensor]

_CALIBRATION_CELLS = 2_000_000  # These are ample for one factor, and bound the search's time.


def cross_entropy(scores: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Take softmax cross-entropy, or read a single score as the log odds of the second class."""
    if scores.shape[-1] == 1:
        soft = labels * (1.0 - smoothing) + smoothing / 2
        odds = scores[..., 0]
        return functional.binary_cross_entropy_with_logits(odds, soft.to(odds), reduction="none")
    scores = scores.movedim(-1, 1)
    return functional.cross_entropy(scores, labels, reduction="none", label_smoothing=smoothing)


def squared_error(scores: Tensor, values: Tensor) -> Tensor:
    return functional.mse_loss(scores, values.to(scores.dtype), reduction="none")


def pinball(scores: Tensor, values: Tensor, quantile: float) -> Tensor:
    errors = values.to(scores.dtype) - scores
    return torch.maximum(quantile * errors, (quantile - 1) * errors)


@dataclass(frozen=True)
class WeightedLabels:
    """These are the encoded labels. An unlabelled entry holds zero and has no weight."""

    y: Tensor
    weights: Tensor | None  # It has the shape of `y`, and is None where all weights are equal.

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray, train: Index) -> Self:
        """Weights are scaled to a mean of 1 in training, so that they leave the rate alone."""
        if not np.ptp(weights):
            return cls(torch.tensor(y), None)
        return cls(torch.tensor(y), torch.tensor(weights / weights[train].mean()).float())

    def batch_loss(self, loss: Loss, scores: Tensor, rows: Index) -> Tensor:
        index = torch.from_numpy(rows)
        losses = loss(scores, self.y.index_select(0, index).to(scores.device))
        if self.weights is not None:
            losses = losses * self.weights.index_select(0, index).to(scores.device)
        return losses.mean()

    def mean_loss(self, loss: Loss, scores: Tensor, rows: Index) -> float:
        mass = 1 if self.weights is None else float(self.weights[rows].mean())
        return float(self.batch_loss(loss, scores, rows)) / mass


@dataclass(frozen=True)
class TrainingData:
    """These are the examples and labels that a network learns from, and its objective."""

    x: RowReader
    labels: WeightedLabels
    train: Index
    valid: Index  # It is empty without early stopping.
    loss: Loss
    valid_loss: Loss  # It is `loss` without label smoothing.
    shapes: list[tuple[int, ...]]  # An example's scores may have these. Ours take the first.


def check_weights(sample_weight: object, labelled: np.ndarray) -> np.ndarray:
    """Spread the weight of each example or step over its labels. The unlabelled get none."""
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, dtype=np.float64)
    if weights.shape != labelled.shape[: weights.ndim]:
        raise DataError(f"sample_weight has shape {weights.shape}, but y has {labelled.shape}.")
    if not np.all(np.isfinite(weights) & (weights >= 0)):
        raise DataError("sample_weight must be finite and not negative.")
    if not weights.any():
        raise DataError("sample_weight is zero everywhere; at least one weight must be non-zero.")
    return np.where(labelled, np.expand_dims(weights, tuple(range(weights.ndim, labelled.ndim))), 0)


def best_inverse_temperature(labels: WeightedLabels, scores: Tensor, rows: Index) -> float:
    """Find the factor on held-out scores that gives the least log loss (temperature scaling)."""
    every = math.ceil(scores.numel() / _CALIBRATION_CELLS)
    scores, rows = scores[::every].double(), rows[::every]
    # The smoothing keeps a few rows that are all right from being taken for certainty.
    smoothed = partial(cross_entropy, smoothing=1 / (len(rows) + 2))

    def loss(factor: float) -> float:
        return labels.mean_loss(smoothed, float(factor) * scores, rows)

    return float(minimize_scalar(loss, bounds=(0.25, 4), options={"xatol": 1e-3}).x)
