"""The time budget of a run."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    def __init__(self, budget: float, started: float) -> None:
        self._deadline = started + 0.95 * budget

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For downloads, which fall outside the budget."""
        start = time.monotonic()
        try:
            yield
        finally:
            self._deadline += time.monotonic() - start
