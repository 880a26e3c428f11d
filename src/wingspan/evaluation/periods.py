"""Intervals for a score on later data, which must allow for how much periods differ."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from wingspan.arrays import Floats, Index
from wingspan.evaluation.dependence import time_blocks
from wingspan.evaluation.intervals import Bootstrap
from wingspan.evaluation.metrics import Scorer
from wingspan.tasks import is_loss
from wingspan.tasks.base import Statistic

_PERIODS = 5


def widened_for_periods(
    metrics: Mapping[str, dict[str, float]],
    scorer: Scorer,
    outputs: Floats,
    decided: Index | None,
    times: Floats,
) -> dict[str, dict[str, float]]:
    """Widen each interval to one for the score over the next two periods.

    This is the prediction interval of a random-effects model. Its variance is that of the mean of
    the periods' scores, plus the variance between periods that sampling noise does not explain. It
    reaches further where the scores have a trend, or get worse within each period.
    """
    widened, answers = dict(metrics), (scorer, outputs, decided, list(metrics))
    periods, halves = (_by_block(*answers, time_blocks(times, k * _PERIODS)) for k in (1, 2))
    for name, statistics in periods.items():
        scores = _values(statistics)
        if name not in metrics or len(scores) < 3:
            continue
        own = metrics[name]
        value, margin = own["value"], _margin(scores, (own["high"] - own["low"]) / 2)
        worse = 1 if is_loss(name) else -1
        trend, ageing = _trend(worse * scores), _ageing(worse * _values(halves[name]))
        best = value - worse * (margin - min(trend, 0))
        worst = value + worse * (margin + max(trend, 0) + ageing)
        if is_loss(name) and value > 0:  # An error cannot fall to nothing.
            best = value * np.exp(best / value - 1)
        low, high = np.clip(sorted([best, worst]), statistics[0].low, statistics[0].high).tolist()
        widened[name] = own | {"low": min(low, own["low"]), "high": max(high, own["high"])}
    return widened


def _by_block(
    scorer: Scorer, outputs: Floats, decided: Index | None, names: list[str], blocks: Index
) -> dict[str, list[Statistic]]:
    found, weights = defaultdict(list), scorer.bootstrap.weights
    for block in np.unique(blocks):
        rows = np.flatnonzero(blocks == block)
        unresampled = Bootstrap(np.zeros_like(rows), weights[rows], resamples=1)
        own = replace(scorer, y=scorer.y[rows], bootstrap=unresampled, folds=None)
        said = None if decided is None else decided[rows]
        for name, statistic in own.statistics(outputs[rows], said, names).items():
            found[name].append(statistic)
    return found


def _values(statistics: list[Statistic]) -> Floats:
    values = np.array([each.values[0] for each in statistics])
    return np.asarray(values[np.isfinite(values)])


def _margin(scores: Floats, own: float) -> float:
    """Return half of the interval's width. `own` is the same for the mean score alone."""
    count, variance = len(scores), scores.var(ddof=1)
    between = max(0, variance - count * (own / 2) ** 2)
    return max(own, float(stdtrit(count - 1, 0.975) * np.sqrt(variance / count + between)))


def _trend(losses: Floats) -> float:
    """Return how far above their mean the trend of some losses leads in the next two periods."""
    steps = np.arange(len(losses)) - (len(losses) - 1) / 2
    slope = float(steps @ losses / (steps @ steps))
    residuals = losses - losses.mean() - slope * steps
    noise = float(residuals @ residuals / (len(losses) - 2) / (steps @ steps))
    # A model is expected to age, so a rise counts in full, and a fall only beyond its noise.
    if slope < 0:
        slope = np.minimum(0, slope + noise**0.5)
    return float(slope * (steps[-1] + 1.5))


def _ageing(halves: Floats) -> float:
    """Return how much a loss rises from the first half of a period to the second.

    Each fold looks one period ahead. Looking two ahead adds half a period to the model's mean age.
    """
    if len(halves) != 2 * _PERIODS:
        return 0
    return max(0, float(np.mean(halves[1::2] - halves[::2])))
