"""The limits on a fit: deadlines that a stop brings forward, and the size of its model.

A loop that is cheap to leave asks `has_passed`. A solver whose loops are nested deeply calls
`checkpoint` in them, and keeps its best answer outside an `interruptible` block.
"""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from threading import Event
from types import SimpleNamespace
from typing import TypeVar

from wingspan.errors import OptionError

T = TypeVar("T")

MAX_GRAPH_BYTES = 2**31  # Protocol Buffers cannot write a larger ONNX graph.

# A limit allows this much work, however short it is, so that a small problem is always solved.
_LEAST_WORK_SECONDS = 0.25
_STOP_GRACE_SECONDS = 0.15


class _InterruptedError(Exception):
    """Carries control from a checkpoint to the end of its `interruptible` block."""


@dataclass
class _TimeLimit:
    deadline: float
    share: float  # Its share of the least work, and of the grace after a stop.
    began: float
    stop_seen: float = math.inf

    def is_spent(self) -> bool:
        now = _now()
        if is_stopped():
            self.stop_seen = min(self.stop_seen, now)
        end = max(self.deadline, self.began + self.share * _LEAST_WORK_SECONDS)
        return now >= min(end, self.stop_seen + self.share * _STOP_GRACE_SECONDS)


_waits = SimpleNamespace(seconds=0.0)
_stops: ContextVar[tuple[Event, ...]] = ContextVar("stops", default=())
_limit: ContextVar[_TimeLimit | None] = ContextVar("limit", default=None)
_is_interruptible: ContextVar[bool] = ContextVar("is_interruptible", default=False)


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def stopped_by(stop: Event) -> AbstractContextManager[None]:
    """Within this block and thread, every deadline passes once `stop` or an outer stop is set."""
    return _setting(_stops, (*_stops.get(), stop))


def time_limit(seconds: float | None, share: float = 1) -> AbstractContextManager[None]:
    """Give the fits within this block and thread a deadline. An earlier outer one still holds."""
    now, seconds = _now(), min(math.inf if seconds is None else seconds, _left())
    return _setting(_limit, _TimeLimit(now + seconds, share, now))


def time_share(share: float) -> AbstractContextManager[None]:
    """Give this block that share of the time that is left."""
    return time_limit(share * _left(), share)


def without_time_limit() -> AbstractContextManager[None]:
    """Let the solvers within this block finish, where the caller has its own way to end them."""
    return _setting(_limit, None)


def discount(seconds: float) -> None:
    """Count a wait of the whole process, such as for a compiler, against no time limit."""
    _waits.seconds += seconds


def discounted() -> float:
    """Return the seconds of all such waits so far, to be taken off a clock."""
    return float(_waits.seconds)


def _now() -> float:
    return time.monotonic() - discounted()


def _left() -> float:
    limit = _limit.get()
    return math.inf if limit is None else limit.deadline - _now()


def seconds_left() -> float:
    """The time until the limit in force: infinite without one, and zero after a stop."""
    return 0.0 if is_stopped() else max(_left(), 0.0)


def is_stopped() -> bool:
    return any(stop.is_set() for stop in _stops.get())


def has_passed(deadline: float) -> bool:
    """Whether `deadline`, or that of the limit in force, has come, or a stop was asked for."""
    return time.monotonic() >= deadline or seconds_left() == 0


def is_out_of_time() -> bool:
    """Whether the limit in force is spent. Unlike `has_passed`, it allows a little work first."""
    limit = _limit.get()
    return limit is not None and limit.is_spent()


@contextmanager
def interruptible() -> Iterator[None]:
    """End this block at the first `checkpoint` after time has run out, and go on below it.

    A generator must not yield from within the block.
    """
    with _setting(_is_interruptible, True), suppress(_InterruptedError):
        yield


def checkpoint() -> None:
    """Leave the innermost `interruptible` block if time has run out. Outside one, do nothing."""
    if _is_interruptible.get() and is_out_of_time():
        raise _InterruptedError


def check_graph_size(size: float, remedy: str) -> None:
    """Refuse, before it is trained, a model whose graph would take `size` bytes, if too many."""
    if size >= MAX_GRAPH_BYTES:
        raise OptionError(
            f"This model would take {size / 2**30:,.1f} GiB, and ONNX can hold 2 GiB. {remedy}"
        )


class Pace:
    """Spreads what is left of the schedule over the steps that are left.

    Those are the planned steps, or fewer if the speed so far says that they would pass the
    deadline. So a run with time to spare is repeatable, and one without still ends annealed.
    """

    def __init__(self, steps: float, deadline: float, closing_steps: float = 0) -> None:
        self.reached, self.taken = 0.0, 0  # Where a later run would go on from.
        self.is_stopped = False
        self._planned, self.closing = steps, closing_steps
        self._deadline = min(deadline, time.monotonic() + _left())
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
            left = min(left, (self._deadline - now) / self._step_seconds - self.closing)
        self._last, self._timed = now, self._timed + 1
        ends = left < 1 or now >= self._deadline
        self.reached = 1.0 if ends else self.reached + (1 - self.reached) / (left + 1)
        self.is_stopped = is_stopped() and not ends
