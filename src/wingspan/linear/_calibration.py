"""Probabilities from scores: one slope, and an offset for each class, under a softmax.

With two classes this is Platt's method.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from wingspan.linear._base import NEVER
from wingspan.linear._types import Floats, Ints


class Calibration(NamedTuple):
    """Log probabilities are `slope · scores + offsets`, but for a constant."""

    slope: float
    offsets: Floats


def spread(scores: Floats, weight: Floats) -> float:
    """The typical size of the differences between a row's scores, which no outlier decides."""
    sizes = scores.std(axis=1)[weight > 0]
    return float(np.median(sizes) or sizes.mean() or 1.0)


def calibrate(held_out: Sequence[tuple[Floats, Ints]], labels: Ints, weight: Floats) -> Calibration:
    """Fit to pairs of validation scores and their rows. `-inf` marks a class that was not met."""
    absent = np.bincount(labels, weight) == 0
    rows = np.concatenate([labels[:0], *(rows for _, rows in held_out)])
    if not len(rows):
        return Calibration(1.0, -NEVER * absent)
    scores = np.concatenate([scores for scores, _ in held_out])
    labels, weight, met = labels[rows], weight[rows] / weight[rows].mean(), np.isfinite(scores)
    scores = np.where(met, scores, 0.0)
    # As if each class had one more wrong row, so that a perfect fold does not give certainty.
    doubt = 1 / (np.bincount(labels)[labels] + 2.0)
    targets = met * (doubt / (met.sum(axis=1) - 1))[:, None]
    targets[np.arange(len(labels)), labels] = 1 - doubt

    def objective(values: Floats) -> tuple[float, Floats]:
        logs = special.log_softmax(np.where(met, values[0] * scores + values[1:], -np.inf), axis=1)
        errors = (np.exp(logs) - targets) * weight[:, None]
        # A weak prior holds the offset of a class that has few validation rows, or none.
        value = (
            -weight @ (targets * np.where(met, logs, 0)).sum(axis=1) + values[1:] @ values[1:] / 8
        )
        return value, np.append(np.vdot(errors, scores), errors.sum(axis=0) + values[1:] / 4)

    # A positive slope keeps each class's ranking of the rows, however poor it looks.
    bounds = [(1e-3, None)] + [(None, None)] * len(absent)
    start = np.append(1.0, np.zeros(len(absent)))
    found = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return Calibration(float(found[0]), found[1:] - NEVER * absent)
