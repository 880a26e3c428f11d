"""Intervals for a score on later data, which must allow for how much periods differ."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from wingspan.arrays import Floats, Index
from wingspan.evaluation.dependence import time_blocks
from wingspan.evaluation.metrics import Scorer

_PERIODS = 5

Metrics = dict[str, dict[str, float]]


def widened_for_periods(
    metrics: Mapping[str, dict[str, float]],
    scorer: Scorer,
    outputs: Floats,
    decided: Index | None,
    times: Floats,
) -> Metrics:
    """Widen each interval to one for the score of the next period.

    This is the prediction interval of a random-effects model (Higgins, Thompson and Spiegelhalter,
    2009). Its variance is that of the mean of the periods' scores, plus the variance between
    periods that sampling noise does not explain. If the scores have a trend, the interval reaches
    further on the side to which it leads.
    """
    periods = time_blocks(times, _PERIODS)
    by_period = replace(scorer, bootstrap=scorer.bootstrap.one_by_one(periods))
    widened = dict(metrics)
    for name, statistic in by_period.statistics(outputs, decided, list(metrics)).items():
        scores = statistic.values[1:][np.isfinite(statistic.values[1:])]
        if name not in metrics or len(scores) < 3:
            continue
        own, count, variance = metrics[name], len(scores), scores.var(ddof=1)
        noise = count * ((own["high"] - own["low"]) / 4) ** 2
        margin = stdtrit(count - 1, 0.975) * np.sqrt(variance / count + max(0, variance - noise))
        margin = max(margin, (own["high"] - own["low"]) / 2)
        worse = 1 if name in scorer.task.losses else -1
        rise = worse * _next_rise(worse * scores)
        low, high = own["value"] + min(rise, 0) - margin, own["value"] + max(rise, 0) + margin
        if name in scorer.task.losses and own["value"] > 0:  # An error cannot fall to nothing.
            low = own["value"] * np.exp(low / own["value"] - 1)
        low, high = np.clip([low, high], statistic.low, statistic.high).tolist()
        widened[name] = own | {"low": min(low, own["low"]), "high": max(high, own["high"])}
    return widened


def _next_rise(scores: Floats) -> float:
    """Return how far above their mean the trend of some losses leads in the next two periods."""
    steps = np.arange(len(scores)) - (len(scores) - 1) / 2
    slope = steps @ scores / (steps @ steps)
    residuals = scores - scores.mean() - slope * steps
    noise = residuals @ residuals / (len(scores) - 2) / (steps @ steps)
    # A model is expected to age, so a rise counts in full, and a fall only beyond its noise.
    if slope < 0:
        slope = min(0, slope + noise**0.5)
    return float(slope * (steps[-1] + 1.5))
