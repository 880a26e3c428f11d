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
    periods that sampling noise does not explain.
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
        # An error cannot fall to nothing, and it rises further than it falls.
        low = own["value"] - margin
        if name in scorer.task.losses and own["value"] > 0:
            low = own["value"] * np.exp(-margin / own["value"])
        low, high = np.clip([low, own["value"] + margin], statistic.low, statistic.high).tolist()
        widened[name] = own | {"low": min(low, own["low"]), "high": max(high, own["high"])}
    return widened
