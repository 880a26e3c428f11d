"""Using torch's process-wide state without disturbing the caller, or fits in other threads."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from joblib import cpu_count

from wingspan.errors import OptionError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From malloc.h.

_generators = threading.RLock()
_settings = threading.Lock()
_thread_counts: list[int] = []  # The caller's count, once for each fit in progress.


class Randomness:
    """A private random stream, which stands in for torch's global one inside `with`.

    Initialisers, dropout and most augmentations take no generator, so the global one is borrowed
    for each call that may draw from it, and then put back.
    """

    def __init__(self, seed: int, device: torch.device | None = None) -> None:
        self._globals = [torch.default_generator]
        if device is not None and device.type == "cuda":
            torch.cuda.init()
            index = torch.cuda.current_device() if device.index is None else device.index
            self._globals.append(torch.cuda.default_generators[index])
        self.states = [
            torch.Generator(generator.device).manual_seed(seed).get_state()
            for generator in self._globals
        ]

    def __enter__(self) -> None:
        _generators.acquire()
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()
        _generators.release()

    def _swap(self) -> None:
        for i, generator in enumerate(self._globals):
            previous = generator.get_state()
            generator.set_state(self.states[i])
            self.states[i] = previous


@contextmanager
def threads(n_jobs: int | None) -> Iterator[None]:
    """Use `n_jobs` threads. `None` keeps torch's setting, and -1 means every core."""
    if n_jobs is None:
        yield
        return
    with _settings:
        # A new thread inherits the latest setting, which may be another fit's.
        current = torch.get_num_threads()
        _thread_counts.append(_thread_counts[0] if _thread_counts else current)
        torch.set_num_threads(n_jobs if n_jobs > 0 else max(1, cpu_count() + 1 + n_jobs))
    try:
        yield
    finally:
        with _settings:
            torch.set_num_threads(_thread_counts.pop())


@contextmanager
def kept_memory() -> Iterator[None]:
    """Have glibc keep freed memory for the next step, and hand it back afterwards.

    Otherwise each step faults its feature maps in anew, which takes up to a quarter of its time.
    The thresholds cannot be read, so they are left at the highest that glibc reaches by itself.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    problem = f"device is auto, cpu, cuda or cuda:N, not {name!r}."
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise OptionError(problem) from error
    if device.type not in ("cpu", "cuda"):
        raise OptionError(problem)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise OptionError(f"There is no CUDA device {name!r} here. Use device auto or cpu.")
    return device
