"""Our own threads over single-threaded BLAS.

A pass over the data alternates small products with compiled loops. Giving each thread its own
rows keeps them in that core's cache, and BLAS's threads would only compete with ours.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from numbers import Integral
from typing import TypeVar

from joblib import cpu_count

from wingspan.errors import OptionError
from wingspan.linear._types import Floats
from wingspan.pacing import stopped_by
from wingspan.process_state import single_threaded_blas

T = TypeVar("T")
U = TypeVar("U")

_MIN_SHARE = 250_000  # A thread must be given this many multiply-adds to repay waking it.
_cores = cache(cpu_count)  # Unlike `os.cpu_count`, this respects a container's quota.


class Threads:
    """Share one fit's work among threads. `cost` is a whole job's rough count of multiply-adds."""

    def __init__(self, count: int = 1) -> None:
        self.pool, self._count = ThreadPoolExecutor(count, thread_name_prefix="wingspan"), count

    def map(self, work: Callable[[T], U], items: Iterable[T], cost: float) -> list[U]:
        """Call `work` on each item, in order. It must not itself use the threads."""
        if self._count == 1 or cost < 2 * _MIN_SHARE:
            return [work(item) for item in items]
        return [each.result() for each in [self._submit(work, item) for item in items]]

    def split(self, work: Callable[[int, int], U], n_rows: int, cost: float) -> list[U]:
        """Call `work(start, stop)` on fixed shares of the rows, so that sums are reproducible."""
        shares = max(1, min(self._count, n_rows, int(cost // _MIN_SHARE)))
        edges = [n_rows * share // shares for share in range(shares + 1)]
        others = [self._submit(work, edges[i], edges[i + 1]) for i in range(1, shares)]
        return [work(0, edges[1]), *(other.result() for other in others)]

    def each(self, work: Callable[[T, "Threads"], U], items: Sequence[T], cost: float) -> list[U]:
        """Call `work` on each item, side by side if `cost` is given and they fill the threads."""
        together = len(items) - len(items) % self._count if cost else 0
        results = self.map(lambda item: work(item, Threads()), items[:together], cost)
        return results + [work(item, self) for item in items[together:]]

    def _submit(self, work: Callable[..., U], *arguments: object) -> Future[U]:
        return self.pool.submit(copy_context().run, work, *arguments)  # It keeps our deadlines.


def total(parts: list[Floats]) -> Floats:
    """Add up the threads' results, in the first one's memory."""
    for part in parts[1:]:
        parts[0] += part
    return parts[0]


@contextmanager
def start_threads(n_jobs: int | None) -> Iterator[Threads]:
    """Start a fit's threads. `None` and -1 mean every core, -2 all but one, and so on."""
    given: object = n_jobs
    if given is not None and (not isinstance(given, Integral) or n_jobs == 0):
        raise OptionError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
    count = n_jobs if n_jobs and n_jobs > 0 else max(1, _cores() + 1 + (n_jobs or -1))
    threads, ended = Threads(count), threading.Event()
    with single_threaded_blas(), stopped_by(ended):
        try:
            yield threads
        finally:  # After Ctrl-C, the other threads must not finish their work first.
            ended.set()
            threads.pool.shutdown(cancel_futures=True)
