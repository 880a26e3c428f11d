"""Probabilities from scores: one slope, and an offset for each class, under a softmax.

With two classes this is the method of Platt (1999), "Probabilistic outputs for support vector
machines". The slope is an inverse temperature.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from wingspan.linear._base import NEVER
from wingspan.linear._types import Floats, Ints
from wingspan.pacing import checkpoint, interruptible, time_share

HeldOut = Sequence[tuple[Floats, Ints]]  # Each fold's validation scores, and their rows.

_MOST_SCORES = 2**21  # Calibration looks at a sample of the rows where they have more scores.


class ScoreCalibration(NamedTuple):
    """Log probabilities are `slope · scores + offsets`, but for a constant."""

    slope: float
    offsets: Floats


def sample(rows: Ints, width: int) -> Ints:
    """Return evenly spaced `rows`, few enough that `width` scores for each are quick to handle."""
    return rows[:: 1 + len(rows) * width // _MOST_SCORES]


def calibrate(held_out: HeldOut, labels: Ints, weight: Floats) -> ScoreCalibration:
    """Fit to pairs of validation scores and their rows. `-inf` marks a class that was not met."""
    absent = np.where(np.bincount(labels, weight) == 0, -NEVER, 0.0)
    rows = np.concatenate([labels[:0], *(rows for _, rows in held_out)])
    if not len(rows):
        return ScoreCalibration(1.0, absent)
    scores = np.concatenate([scores for scores, _ in held_out])
    labels, weight, met = labels[rows], weight[rows] / weight[rows].mean(), np.isfinite(scores)
    scores = np.where(met, scores, 0.0)
    # Each class is given one more wrong row, so that a perfect fold does not give certainty.
    doubt = 1 / (np.bincount(labels)[labels] + 2.0)
    targets = np.where(met, (doubt / (met.sum(axis=1) - 1))[:, None], 0.0)
    targets[np.arange(len(labels)), labels] = 1 - doubt

    def loss(values: Floats) -> tuple[float, Floats]:
        checkpoint()
        logs = special.log_softmax(np.where(met, values[0] * scores + values[1:], -np.inf), axis=1)
        errors = (np.exp(logs) - targets) * weight[:, None]
        # A weak prior holds the offset of a class that has few validation rows, or none.
        value = values[1:] @ values[1:] / 8 - weight @ (targets * np.where(met, logs, 0)).sum(1)
        return value, np.append(np.vdot(errors, scores), errors.sum(axis=0) + values[1:] / 4)

    # A positive slope keeps each class's ranking of the rows, however poor it looks.
    bounds = [(1e-3, None)] + [(None, None)] * len(absent)
    path = [np.append(1.0, np.zeros(len(absent)))]
    with time_share(1), interruptible():
        optimize.minimize(loss, path[0], jac=True, bounds=bounds, callback=lambda x: path.append(x))
    return ScoreCalibration(float(path[-1][0]), path[-1][1:] + absent)
