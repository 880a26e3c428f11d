"""Deadlines that can be brought forward, so that Ctrl-C ends a fit with what it has learned."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

_stop: ContextVar[Event | None] = ContextVar("stop", default=None)


def is_stopped() -> bool:
    stop = _stop.get()
    return stop is not None and stop.is_set()


def has_passed(deadline: float) -> bool:
    return time.monotonic() >= deadline or is_stopped()


@contextmanager
def stopped_by(stop: Event) -> Iterator[None]:
    """Within this block and thread, every deadline passes once `stop` is set."""
    token = _stop.set(stop)
    try:
        yield
    finally:
        _stop.reset(token)


class Pace:
    """Spreads what is left of the schedule over the steps that are left.

    Those are the planned steps, or fewer if the speed so far says that they would pass the
    deadline. So a run with time to spare is repeatable, and one without still ends annealed.
    """

    def __init__(self, steps: float, deadline: float, closing_steps: float = 0) -> None:
        self.reached, self.taken = 0.0, 0  # Where a later run would go on from.
        self.is_stopped = False
        self._planned, self._deadline, self._closing = steps, deadline, closing_steps
        self._timed, self._last, self._step_seconds = 0, 0.0, 0.0

    @property
    def done(self) -> float:
        return 1.0 if self.is_stopped else self.reached

    @property
    def finished(self) -> bool:
        return self.done >= 1

    def advance(self) -> None:
        now = time.monotonic()
        self.taken += 1
        left = self._planned - self.taken
        # The first step prepares kernels, and says little about the rest.
        if self._timed and self._deadline < math.inf:
            # The mean looks back less far as the end nears, to follow a change of speed in time.
            window = max(1, self._timed * (1 - self.done) / 2)
            self._step_seconds += (max(now - self._last, 1e-9) - self._step_seconds) / window
            left = min(left, (self._deadline - now) / self._step_seconds - self._closing)
        self._last, self._timed = now, self._timed + 1
        ends = left < 1 or now >= self._deadline
        self.reached = 1.0 if ends else self.reached + (1 - self.reached) / (left + 1)
        self.is_stopped = is_stopped() and not ends
