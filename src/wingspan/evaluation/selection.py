"""The score of a winner, corrected for having been picked from many.

This is the bootstrap bias correction of Tsamardinos, Greasidou and Borboudakis (2018): each
resample picks its own winner, which is then scored on the units that the resample left out.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.evaluation.metrics import Scorer
from wingspan.tasks import is_loss
from wingspan.tasks.base import Statistic

Predictions = tuple[Floats, Index | None]  # A model's outputs, and its predicted classes if any.


def losses(scorer: Scorer, predictions: Predictions, metric: str) -> Floats:
    """Return the metric on the data and on each resample, signed so that less is better."""
    found = scorer.statistics(*predictions, names=[metric])
    values = found[metric].values if metric in found else np.full(2, np.nan)
    return values if is_loss(metric) else -values


def corrected(
    scorer: Scorer, contender: Callable[[int], Predictions], resampled: Floats
) -> dict[str, Statistic]:
    """Compute every metric of the first contender. `resampled` holds the `losses` of each."""
    picks = np.nan_to_num(resampled, nan=np.inf).argmin(axis=0)
    picks[0] = 0
    unseen = replace(scorer, bootstrap=scorer.bootstrap.left_out())
    picked = {int(i): unseen.statistics(*contender(int(i))) for i in np.unique(picks)}
    statistics = {}
    for name, own in picked[picks[0]].items():
        values = own.values.copy()
        for i, other in picked.items():
            values[picks == i] = other[name].values[picks == i]
        # Paired with the winner's own, so that it is exactly zero where that always wins.
        shifts = (values - own.values)[1:]
        values[0] += np.mean(shifts[np.isfinite(shifts)]) if np.isfinite(shifts).any() else 0
        statistics[name] = own._replace(values=values)
    return statistics


def is_ahead(scorer: Scorer, loss: Floats, other: Floats) -> bool:
    """Whether `loss` is less than `other` beyond noise, both being over the same resamples."""
    gain = scorer.bootstrap.estimate(Statistic(other - loss, -np.inf))
    return gain is not None and gain["low"] > 0
