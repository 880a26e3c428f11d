"""A Dask cluster, as a set of workers that each hold a copy of one shared value.

Each copy is sent when its worker is first used, and tasks are placed by hand. Left to itself, Dask
would drop the copies that no task needs at the moment, and could not restore the last one.
"""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
from typing import Any, Generic, TypeVar, cast

from wingspan.errors import MissingExtraError, OptionError, WingspanError

log = logging.getLogger(__name__)

S = TypeVar("S")
T = TypeVar("T")
R = TypeVar("R")

PATIENCE = 5.0  # Seconds, for the scheduler to answer and for a worker to appear.
_ATTEMPTS = 3


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """Give a client of the scheduler at `address`, which has at least one worker."""
    try:
        from distributed import Client
    except ImportError as error:
        raise MissingExtraError("--scheduler", "dask") from error
    try:
        client = Client(address, timeout=PATIENCE, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise OptionError(
            f"--scheduler: no Dask scheduler answers at {address!r}. Start one with "
            "`dask scheduler`, and pass the address that it prints, such as tcp://host:8786."
        ) from error
    try:
        try:
            client.wait_for_workers(1, timeout=PATIENCE)
        except TimeoutError as error:
            raise OptionError(
                f"--scheduler: {address} has no workers. Start some with `dask worker {address}`."
            ) from error
        yield client
    finally:
        with suppress(OSError):  # The scheduler may be gone.
            client.close()


class _Sealed:
    """Dask would take a tuple or a dataclass apart to look for tasks in it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _call(shared: _Sealed, task: _Sealed) -> _Sealed:
    """The task's own failure comes back as a value, so any that is raised is the cluster's."""
    function, item = task.value
    try:
        return _Sealed((function(shared.value, item), None))
    except Exception as error:  # noqa: BLE001  The client raises it.
        return _Sealed((None, error))


class Cluster(Generic[S]):
    """If the scheduler or all workers are lost, `slots_here` threads of this process go on."""

    def __init__(self, client: Any, shared: S, slots_here: int) -> None:
        self._client, self._shared = client, shared
        self.slots: int = sum(self._workers().values()) or 1
        self._copies: dict[str, Any] = {}
        self._sending: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._homes: dict[Hashable, str] = {}
        self._busy: Counter[str] = Counter()
        self._lock, self._here = threading.Lock(), threading.Semaphore(slots_here)
        self._is_lost = self._is_closed = False

    def close(self) -> None:
        """Tasks that are still waiting give up."""
        self._is_closed = True

    def run(self, function: Callable[[S, T], R], item: T, place: Hashable = None) -> R:
        """Call `function(shared, item)` on a worker. Tasks with one `place` keep to one worker."""
        faults: list[Exception] = []
        while worker := self._choose(place):
            try:
                result, failure = self._run_on(worker, _Sealed((function, item))).value
            except Exception as error:  # A loss shows as one of many types, by where it strikes.
                faults.append(error)
                if len(faults) == _ATTEMPTS:
                    raise WingspanError(
                        f"--scheduler: a task failed {_ATTEMPTS} times ({type(error).__name__}: "
                        f"{error}). The scheduler and the workers need this version of Wingspan, "
                        "and workers need enough memory. See their logs."
                    ) from error
                time.sleep(0.2)  # For the scheduler to learn of the loss.
                continue
            finally:
                with self._lock:
                    self._busy[worker] -= 1
            if failure:
                raise failure
            return cast(R, result)
        with self._here:
            return function(self._shared, item)

    def _workers(self) -> dict[str, int]:
        """Return the threads of each worker that takes tasks. One short of memory pauses."""
        try:
            is_up = self._client.status == "running"
            workers = self._client.scheduler_info(n_workers=-1)["workers"] if is_up else {}
            return {name: w["nthreads"] for name, w in workers.items() if w["status"] == "running"}
        except (OSError, RuntimeError, AttributeError, KeyError, CancelledError):
            return {}

    def _choose(self, place: Hashable) -> str | None:
        with self._lock:
            end = time.monotonic() + PATIENCE
            while not (self._is_lost or self._is_closed) and not (threads := self._workers()):
                time.sleep(0.1)  # A worker that died may be starting again.
                if time.monotonic() > end:
                    self._is_lost = True
                    log.warning("The cluster is lost, so this machine does the rest of the work.")
            if self._is_closed:
                raise WingspanError("The run has ended.")
            if self._is_lost:
                return None
            worker = self._homes.get(place, "")
            if worker not in threads:
                worker = min(threads, key=lambda each: (self._busy[each] + 1) / threads[each])
            if place is not None:
                self._homes[place] = worker
            self._busy[worker] += 1
            return worker

    def _run_on(self, worker: str, task: _Sealed) -> Any:
        with self._sending[worker]:
            if worker not in self._copies or self._copies[worker].status != "finished":
                sent = self._client.scatter(_Sealed(self._shared), [worker], hash=False)
                self._copies[worker] = sent
        future = self._client.submit(
            _call, self._copies[worker], task, workers=[worker], pure=False
        )
        ended = threading.Event()
        future.add_done_callback(lambda _: ended.set())
        # Dask would wait for ever for a worker that has left, or that stays paused.
        last_seen = time.monotonic()
        while not ended.wait(0.5):
            last_seen = time.monotonic() if worker in self._workers() else last_seen
            if self._is_closed or time.monotonic() > last_seen + PATIENCE / 2:
                with suppress(OSError, RuntimeError, CancelledError):
                    future.cancel()
                raise ConnectionError(f"the worker {worker} has left or is paused")
        return future.result()


@contextmanager
def join(address: str, shared: S, slots_here: int) -> Iterator[Cluster[S]]:
    """Workers forget their copies when the block ends, or when this process dies."""
    with connect(address) as client, closing(Cluster(client, shared, slots_here)) as cluster:
        yield cluster
