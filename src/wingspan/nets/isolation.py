"""These helpers use process-wide state without disturbing the caller or other threads' fits."""

import os
import re
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from joblib import cpu_count

from wingspan.errors import OptionError
from wingspan.launch import has_lost_openmp_threads

# Up to this many rows are predicted on the CPU. An export is checked on so few, and a GPU's TF32
# arithmetic would differ from the graph's by more than the check allows.
FEW_ROWS = 256

_generators, _settings = threading.RLock(), threading.RLock()
# A fork waits for the locks, so that its child finds them free.
if hasattr(os, "register_at_fork"):
    for lock in (_settings, _generators):
        free = lock.release
        os.register_at_fork(before=lock.acquire, after_in_parent=free, after_in_child=free)


class Randomness:
    """Inside `with`, this private random stream stands in for torch's global one.

    Initialisers, dropout and most augmentations take no generator, so the global one is borrowed
    for each call that may draw from it, and then put back.
    """

    def __init__(self, seed: int, device: torch.device | None = None) -> None:
        self._globals = [torch.default_generator]
        if device is not None and device.type == "cuda":
            torch.cuda.init()
            index = torch.cuda.current_device() if device.index is None else device.index
            self._globals.append(torch.cuda.default_generators[index])
        own = (torch.Generator(generator.device).manual_seed(seed) for generator in self._globals)
        self.states = [generator.get_state() for generator in own]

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
    """Use `n_jobs` threads in this thread. `None` keeps torch's setting; -1 means every core."""
    with _settings:
        before = torch.get_num_threads()
    wanted = before if n_jobs is None else n_jobs if n_jobs > 0 else cpu_count() + 1 + n_jobs
    wanted = 1 if has_lost_openmp_threads() else max(1, wanted)
    if wanted != before:
        _set_own_threads(wanted)
    try:
        yield
    finally:
        if wanted != before:
            _set_own_threads(before)


def _set_own_threads(count: int) -> None:
    """torch also makes the count the default for new threads, so a new thread puts that back."""
    with _settings, ThreadPoolExecutor(1) as other:
        default = other.submit(torch.get_num_threads).result()
        torch.set_num_threads(count)
        other.submit(torch.set_num_threads, default).result()


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"(cpu|cuda)(:(0|[1-9]\d?))?", str(name)):
        raise OptionError(f"device is auto, cpu, cuda or cuda:N, not {name!r}.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise OptionError(f"There is no CUDA device {name!r} here. Use device auto or cpu.")
    return device
