"""The log loss that a classifier would have if it were not overconfident.

Networks and boosted trees become overconfident long before they stop getting better at telling the
classes apart. Early stopping by this loss lets them go on, and the factor then repairs their
confidence. It is temperature scaling, with an inverse temperature of at most one.
"""

from typing import NamedTuple

import numpy as np

from wingspan.arrays import Index

_LEAST_FACTOR, _PRECISION, _MOST_STEPS = 0.01, 0.01, 12


class Softened(NamedTuple):
    loss: float
    factor: float = 1  # The scores are multiplied by it.


def soften(scores: np.ndarray, classes: Index, weights: np.ndarray | None) -> Softened:
    """Find the factor with the least log loss, by Newton's method. `scores` is (rows, classes).

    Scores of 10 to 1 that are right three times in four are softened to 3 to 1:

    >>> found = soften(np.log([[10.0, 1]] * 4), np.array([0, 0, 0, 1]), None)
    >>> round(10**found.factor, 1)
    3.0
    """
    gaps = np.array(scores.T, np.float64, order="C")
    gaps -= gaps.max(axis=0)
    mass = np.ones(len(classes)) if weights is None else weights
    mass = mass / (mass.sum() or 1)
    own, factor = gaps[classes, np.arange(len(classes))], 1.0
    for _ in range(_MOST_STEPS):
        odds = np.exp(factor * gaps)
        totals = odds.sum(axis=0)
        mean, square = (odds * gaps).sum(axis=0) / totals, (odds * gaps**2).sum(axis=0) / totals
        terms = [np.log(totals) - factor * own, mean - own, square - mean**2]
        loss, slope, curvature = (np.array(terms) @ mass).tolist()
        found, step = Softened(loss, factor), slope / max(curvature, 1e-12)
        factor = min(max(factor - step, 0.6 * factor, _LEAST_FACTOR), 1)
        if abs(factor - found.factor) < _PRECISION * factor:
            break
    return found
