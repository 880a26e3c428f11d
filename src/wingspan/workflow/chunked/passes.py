"""Running a function on each piece of a table, in threads or on a cluster."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any, Generic, TypeVar

from wingspan import pacing
from wingspan.workflow.options import Options
from wingspan.workflow.search.cluster import Cluster, join

S = TypeVar("S")
R = TypeVar("R")

_MOST_THREADS = 8  # Each holds a few chunks, and more than these would only wait for the disk.


class StoppedError(Exception):
    """The budget or Ctrl-C has ended a pass."""


def check_stop() -> None:
    """Between chunks, so that a long piece does not outlive its run."""
    if pacing.is_stopped():
        raise StoppedError


class Passes(Generic[S]):
    def __init__(self, shared: S, cluster: Cluster[S] | None, threads: int) -> None:
        self.shared, self._cluster, self._stop = shared, cluster, threading.Event()
        # A worker should have its next piece waiting.
        self._width = 2 * cluster.slots if cluster else threads
        self._pool = ThreadPoolExecutor(self._width, "wingspan-pass")

    def run(
        self, work: Callable[[S, Any], R], pieces: Sequence[range], tick: Callable[[float], None]
    ) -> Iterator[R]:
        """Results in order, so that their sum is the same wherever they ran; few wait at a time.

        `tick` is called often with the share that is done, and may raise.
        """
        tick(0)
        submitted = (self._pool.submit(self._one, work, piece) for piece in pieces)
        waiting: deque[Future[R]] = deque(islice(submitted, 2 * self._width))
        for done in range(len(pieces)):
            tick(done / len(pieces))
            while not wait([waiting[0]], 0.1).done:
                tick(done / len(pieces))
            waiting.extend(islice(submitted, 1))
            yield waiting.popleft().result()

    def close(self) -> None:
        self._stop.set()
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _one(self, work: Callable[[S, Any], R], piece: range) -> R:
        with pacing.stopped_by(self._stop):
            if self._cluster:
                return self._cluster.run(work, piece, place=piece)
            return work(self.shared, piece)


@contextmanager
def start_passes(shared: S, options: Options) -> Iterator[Passes[S]]:
    threads, address = min(options.cores, _MOST_THREADS), options.scheduler
    with ExitStack() as stack:
        cluster = stack.enter_context(join(address, shared, threads)) if address else None
        passes = Passes(shared, cluster, threads)
        stack.callback(passes.close)
        yield passes
