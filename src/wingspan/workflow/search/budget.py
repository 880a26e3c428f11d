"""The time budget of a run, and Ctrl-C, which ends it early."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event

log = logging.getLogger(__name__)


class Budget:
    """The seconds that a run has left. An interrupt sets `stop`, and then none are."""

    def __init__(self, seconds: float, started: float) -> None:
        self.stop = threading.Event()
        self._deadline, self._lock = started + seconds, threading.Lock()
        self._pauses, self._paused_at, self._is_abrupt = 0, 0.0, False
        self.reserved = self._paused_for = 0.0

    @property
    def now(self) -> float:
        """The time on a clock that stands still during pauses."""
        return (self._paused_at if self._pauses else time.monotonic()) - self._paused_for

    @property
    def left(self) -> float:
        return -math.inf if self.stop.is_set() else self._deadline - self.now - self.reserved

    def set_aside(self, seconds: float) -> None:
        """Keep some time out of the search's reach, for the work that follows it."""
        self.reserved += seconds

    def limit(self, seconds: float) -> None:
        """Leave no more than these seconds."""
        self._deadline -= max(0, self.left - seconds)

    def pause(self, change: int) -> None:
        """Begin a pause with 1, and end it with -1. Pauses may overlap."""
        with self._lock:
            now = time.monotonic()
            self._paused_for += now - self._paused_at if self._pauses else 0
            self._paused_at, self._pauses = now, self._pauses + change

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock, for downloads and for passes over a large table."""
        self.pause(1)
        try:
            yield
        finally:
            self.pause(-1)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Within this block a first interrupt sets `stop`, and compiling is outside the budget.

        It takes over each signal that would raise `KeyboardInterrupt`, and leaves the others.
        """
        is_main = threading.current_thread() is threading.main_thread()
        numbers = signal.valid_signals() if is_main else ()
        ours = [each for each in numbers if signal.getsignal(each) is signal.default_int_handler]
        for number in ours:
            signal.signal(number, self._interrupt)
        try:
            with event.install_listener("numba:compile", _Compiling(self)):
                yield
        except BaseException:
            self.stop.set()  # Fits in other threads must not outlive the run.
            raise
        finally:
            for number in ours:
                signal.signal(number, signal.default_int_handler)

    @contextmanager
    def abruptly(self) -> Iterator[None]:
        """Let Ctrl-C raise at once, during work that is of no use unfinished."""
        self._is_abrupt = True
        try:
            yield
        finally:
            self._is_abrupt = False

    def _interrupt(self, *_: object) -> None:
        is_second = self.stop.is_set()
        self.stop.set()
        if is_second or self._is_abrupt:
            raise KeyboardInterrupt
        log.warning("Stopping, to keep the best model so far. Ctrl-C again discards it.")


class _Compiling(event.Listener):
    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    def on_start(self, _: object) -> None:
        self._budget.pause(1)

    def on_end(self, _: object) -> None:
        self._budget.pause(-1)
