"""The weights of a blend of forecasts."""

from collections.abc import Callable

import numpy as np

from wingspan.arrays import Floats

_ROUNDS = 20


def blend_weights(
    forecasts: Floats, loss: Callable[[Floats], float], prior: Floats, trust: float
) -> Floats:
    """Select members greedily, with replacement (Caruana and others 2004).

    `forecasts` has a row for each member. The result is that share `trust` of the way from `prior`
    to what was selected, because a few backtests hardly tell two good members apart.
    """
    counts, total = np.zeros(len(forecasts)), np.zeros(forecasts.shape[1])
    for done in range(1, _ROUNDS + 1):
        best = int(np.argmin([loss((total + each) / done) for each in forecasts]))
        counts[best] += 1
        total += forecasts[best]
    return trust * counts / _ROUNDS + (1 - trust) * prior
