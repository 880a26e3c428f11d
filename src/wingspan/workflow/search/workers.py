"""Where jobs run: in this process, or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from wingspan.errors import OptionError
from wingspan.workflow.search.cluster import Cluster, join
from wingspan.workflow.search.fold_runner import Study
from wingspan.workflow.search.jobs import Job, Result

_CELLS_AT_ONCE = 20_000_000  # Each fit copies its rows, and a large one keeps all cores busy.


class Workers(Protocol):
    slots: int  # Jobs at a time.
    cores: int
    is_local: bool

    def run(self, job: Job) -> Result:
        """Called from several threads at once."""


@contextmanager
def start_workers(study: Study) -> Iterator[Workers]:
    if study.options.scheduler:
        require_table(study.problem.kind)
        with join(study.options.scheduler, study.portable(), _Local(study).slots) as cluster:
            yield _Remote(cluster)
        return
    # Fits side by side would only be slowed by threads of their own.
    with threadpool_limits(1 if study.is_race else None, "blas"):
        yield _Local(study)


def require_table(kind: str) -> None:
    """Other kinds have one costly fit, rather than many that could run side by side."""
    if kind != "table":
        raise OptionError(
            f"--scheduler spreads fits on tables, and this is {kind} data. Leave it out or, to "
            "train a network on several machines, start `torchrun -m wingspan fit ...` on each. "
            "If a folder holds the parts of one table, pass --kind table."
        )


class _Local:
    is_local = True

    def __init__(self, study: Study) -> None:
        self.cores, self._study = study.options.cores, study
        self.slots = int(np.clip(_CELLS_AT_ONCE // study.problem.x.size, 1, self.cores))

    def run(self, job: Job) -> Result:
        return self._study.perform(job)


class _Remote:
    is_local = False

    def __init__(self, cluster: Cluster[Study]) -> None:
        self.slots = self.cores = cluster.slots
        self._cluster = cluster

    def run(self, job: Job) -> Result:
        return self._cluster.run(Study.perform, job)
