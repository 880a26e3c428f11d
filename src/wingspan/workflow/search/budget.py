"""The time budget of a run, and Ctrl-C, which ends it early."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event

log = logging.getLogger(__name__)


class Clock:
    def __init__(self, seconds: float, started: float) -> None:
        self.stop = threading.Event()
        self._deadline, self._lock = started + seconds, threading.Lock()
        self._pauses, self._paused_at, self._is_abrupt = 0, 0.0, False

    @property
    def left(self) -> float:
        now = self._paused_at if self._pauses else time.monotonic()
        return -math.inf if self.stop.is_set() else self._deadline - now

    def limit(self, seconds: float) -> None:
        """Leave no more than this."""
        self._deadline -= max(0, self.left - seconds)

    def pause(self, change: int) -> None:
        """Begin a pause with 1, and end it with -1. Pauses may overlap."""
        with self._lock:
            now = time.monotonic()
            self._deadline += now - self._paused_at if self._pauses else 0
            self._paused_at, self._pauses = now, self._pauses + change

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For work outside the budget: downloads, and passes over a large table."""
        self.pause(1)
        try:
            yield
        finally:
            self.pause(-1)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Here a first Ctrl-C sets `stop`, and compiling on first use is outside the budget."""
        is_ours = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if is_ours:
            signal.signal(signal.SIGINT, self._interrupt)
        try:
            with event.install_listener("numba:compile", _Compiling(self)):
                yield
        except BaseException:
            self.stop.set()  # Fits in other threads must not outlive the run.
            raise
        finally:
            if is_ours:
                signal.signal(signal.SIGINT, signal.default_int_handler)

    @contextmanager
    def abruptly(self) -> Iterator[None]:
        """For work that is of no use unfinished, and so gets its `KeyboardInterrupt` at once."""
        self._is_abrupt = True
        try:
            yield
        finally:
            self._is_abrupt = False

    def _interrupt(self, *_: Any) -> None:
        is_second = self.stop.is_set()
        self.stop.set()
        if is_second or self._is_abrupt:
            raise KeyboardInterrupt
        log.warning("Stopping, to keep the best model so far. Ctrl-C again discards it.")


class _Compiling(event.Listener):
    def __init__(self, clock: Clock) -> None:
        self._clock = clock

    def on_start(self, _: Any) -> None:
        self._clock.pause(1)

    def on_end(self, _: Any) -> None:
        self._clock.pause(-1)
