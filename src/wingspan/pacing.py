"""Deadlines that can be brought forward, so that Ctrl-C ends a fit with what it has learned."""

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
