"""This module tells how the process was started, by `torchrun` or a fork, without loading torch."""

import multiprocessing
import os
import sys
from typing import NamedTuple


class Place(NamedTuple):
    """A process has this place among those that `torchrun` started."""

    rank: int = 0
    ranks: int = 1
    ranks_here: int = 1  # This many run on the same machine.


def place() -> Place:
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return Place()
    return Place(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")))


def has_lost_openmp_threads() -> bool:
    """Tell whether this process is a fork of one that may have started OpenMP's threads.

    A fork does not copy threads, so a parallel region would wait for them for ever.
    """
    return _has_lost_threads


def _note_fork() -> None:
    global _has_lost_threads
    _has_lost_threads = not sys.modules.keys().isdisjoint(["torch", "lightgbm"])


_has_lost_threads = False
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
if multiprocessing.parent_process() and multiprocessing.get_start_method(True) == "fork":
    _note_fork()  # The fork came before this module was imported.
