"""The learning rate as a function of progress, and progress as a function of steps and time."""

import math
import time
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


class Pace:
    """Spreads what is left of the schedule over the steps that are left.

    Those are the planned steps, or fewer if the speed so far says that they would pass the
    deadline. So a run with time to spare is repeatable, and one without still ends annealed.
    """

    def __init__(self, steps: float, deadline: float, closing_steps: float = 0) -> None:
        self.done = 0.0
        self._planned, self._deadline, self._closing = steps, deadline, closing_steps
        self._taken, self._last, self._step_seconds = 0, 0.0, 0.0

    @property
    def finished(self) -> bool:
        return self.done >= 1

    def advance(self) -> None:
        now = time.monotonic()
        self._taken += 1
        left = self._planned - self._taken
        # The first step prepares kernels, and says little about the rest.
        if self._taken > 1 and self._deadline < math.inf:
            # The mean looks back less far as the end nears, to follow a change of speed in time.
            window = max(1, (self._taken - 1) * (1 - self.done) / 2)
            self._step_seconds += (max(now - self._last, 1e-9) - self._step_seconds) / window
            left = min(left, (self._deadline - now) / self._step_seconds - self._closing)
        self._last = now
        ends = left < 1 or now >= self._deadline
        self.done = 1.0 if ends else self.done + (1 - self.done) / (left + 1)
