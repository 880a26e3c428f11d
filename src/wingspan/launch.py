"""This process's place among those that `torchrun` started, known without importing torch."""

import os
from typing import NamedTuple


class Place(NamedTuple):
    rank: int = 0
    ranks: int = 1
    ranks_here: int = 1  # On this machine.


def place() -> Place:
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return Place()
    return Place(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")))
