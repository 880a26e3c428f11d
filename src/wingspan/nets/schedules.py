"""The learning rate as a function of progress."""

import math
from collections.abc import Callable

Schedule = Callable[[float], float]  # From the share of training done to a share of the rate.

_WARM_UP = 0.05


def _warmed(decay: Schedule) -> Schedule:
    return lambda done: min(0.05 + done / _WARM_UP, decay(done))


SCHEDULES: dict[str, Schedule] = {
    "linear": _warmed(lambda done: min(1, (1 - done) / (1 - _WARM_UP))),
    "cosine": _warmed(lambda done: (1 + math.cos(math.pi * done)) / 2),
    "exponential": lambda done: 0.01**done,
    "inverse": lambda done: 1 / (1 + 19 * done),
    "step": lambda done: 1 if done < 0.5 else 0.1 if done < 0.75 else 0.01,
    "constant": lambda done: 1,
}
