"""Where jobs run: in this process, or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from wingspan.workflow.cluster import connect
from wingspan.workflow.jobs import Job, Result, Study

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
        with connect(study.options.scheduler) as client:
            yield _Cluster(client, study)
        return
    # Fits side by side would only be slowed by threads of their own.
    with threadpool_limits(1 if study.is_race else None, "blas"):
        yield _Local(study)


class _Local:
    is_local = True

    def __init__(self, study: Study) -> None:
        self.cores, self._study = study.options.cores, study
        self.slots = int(np.clip(_CELLS_AT_ONCE // study.problem.x.size, 1, self.cores))

    def run(self, job: Job) -> Result:
        return self._study.perform(job)


class _Cluster:
    is_local = False

    def __init__(self, client: Any, study: Study) -> None:
        self.slots = self.cores = sum(client.nthreads().values())
        self._client = client
        [self._study] = client.scatter([study.portable()], broadcast=True, hash=False)

    def run(self, job: Job) -> Result:
        future = self._client.submit(_perform, self._study, _Sealed(job), pure=False)
        result: Result = future.result()
        return result


class _Sealed:
    """Dask would take a dataclass apart to look for tasks in it."""

    def __init__(self, job: Job) -> None:
        self.job = job


def _perform(study: Study, sealed: _Sealed) -> Result:
    return study.perform(sealed.job)
