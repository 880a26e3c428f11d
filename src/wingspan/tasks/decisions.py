"""From probabilities to classes: the likeliest, or the one of least expected cost."""

from collections.abc import Sequence

import numpy as np

from wingspan.arrays import Floats, Index

Costs = Sequence[Sequence[float]]  # True classes down, predicted ones across.


def decide(proba: Floats, costs: Costs | None) -> Index:
    if costs is None:
        return np.asarray(proba.argmax(axis=1))
    return np.asarray((proba[:, : len(costs)] @ np.array(costs)).argmin(axis=1))


def threshold_costs(threshold: float, positive: int) -> Costs:
    """Return costs that pick the positive class when its probability passes `threshold`."""
    costs = [[0.0, 0.0], [0.0, 0.0]]
    costs[1 - positive][positive], costs[positive][1 - positive] = threshold, 1 - threshold
    return costs


def best_threshold(proba: Floats, is_positive: np.ndarray, weights: Floats, metric: str) -> float:
    """Find the cut on the positive class's probability that gives the best value of `metric`."""
    levels, rank = np.unique(-proba, return_inverse=True)
    hits, alarms = (
        np.cumsum(np.bincount(rank, weights * side)) for side in (is_positive, ~is_positive)
    )
    if len(levels) < 2 or not hits[-1] or not alarms[-1]:
        return 0.5
    misses, passes = hits[-1] - hits, alarms[-1] - alarms
    spread = np.sqrt(np.maximum((hits + alarms) * (misses + passes), 1e-300))
    gain = {
        "mcc": (hits * passes - alarms * misses) / spread,
        "f1": hits / (hits + alarms + hits[-1]),
        "balanced_accuracy": hits / hits[-1] - alarms / alarms[-1],
        "accuracy": hits - alarms,
    }[metric]
    best = int(gain[:-1].argmax())
    return float(-(levels[best] + levels[best + 1]) / 2)
