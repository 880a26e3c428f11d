"""Where jobs run: in this process, or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Protocol

import numpy as np

from wingspan.data.kinds import Kind
from wingspan.errors import OptionError
from wingspan.model import Model
from wingspan.process_state import single_threaded_blas
from wingspan.workflow.candidates.base import Candidate
from wingspan.workflow.problem import Problem
from wingspan.workflow.search.cluster import Cluster, connect, join
from wingspan.workflow.search.fold_runner import FoldRunner
from wingspan.workflow.search.jobs import Job, Result

_CELLS_AT_ONCE = 20_000_000  # Each fit copies its rows, and a large one keeps all cores busy.

Remember = Callable[[str, Callable[[], float]], float]


class Workers(Protocol):
    slots: int  # How many jobs run at a time.
    cores: int
    is_local: bool  # Whether jobs can write checkpoints to this machine's disk.
    is_threaded: bool  # Whether cheap jobs are started in threads, and so can be given up.

    def run(self, job: Job) -> Result:
        """Carry out a job. Several threads may call this at once."""


class Processes:
    """The processes that share a run. By default there is only this one."""

    @contextmanager
    def leading(self, problem: Problem, test_rows: int) -> Iterator[None]:
        yield

    def agreeing(self, remember: Remember) -> Remember:
        """Make every process plan with the figures that this one measures."""
        return remember

    @contextmanager
    def workers(self, runner: FoldRunner, candidates: Sequence[Candidate]) -> Iterator[Workers]:
        local = _Local(runner)
        if address := runner.options.scheduler:
            check_cluster(None, runner.problem.kind)
            with join(address, runner.portable(), local.slots) as cluster:
                yield _Remote(cluster)
            return
        # Fits side by side would only be slowed by threads of their own.
        is_race = len(candidates) > 1 and all(each.is_cheap for each in candidates)
        with single_threaded_blas() if is_race else nullcontext():
            yield local

    def hand_out(self, model: Model) -> None:
        """Give the finished model to the other processes."""


def check_cluster(address: str | None, kind: Kind) -> None:
    """Only tables have many cheap fits to spread. A given address must answer."""
    if kind.form != "matrix":
        raise OptionError(
            f"--scheduler spreads fits on tables, and this is {kind.name} data. Leave it out or, "
            "to train a network on several machines, start `torchrun -m wingspan fit ...` on each. "
            "If a folder holds the parts of one table, pass --kind table."
        )
    with connect(address) if address else nullcontext():
        pass


class _Local:
    is_local = is_threaded = True

    def __init__(self, runner: FoldRunner) -> None:
        problem, self.cores, self._runner = runner.problem, runner.options.cores, runner
        cells = (problem.matrix if problem.has_matrix else problem.x).size
        if problem.has_matrix and "text" in problem.feature_types:
            cells //= 4  # Fits on text are many and small, and so gain little from threads.
        cells = max(cells, len(problem.y) * problem.task.outputs // 4)
        self.slots = int(np.clip(_CELLS_AT_ONCE // cells, 1, self.cores))

    def run(self, job: Job) -> Result:
        return self._runner.perform(job)


class _Remote:
    is_local, is_threaded = False, True

    def __init__(self, cluster: Cluster[FoldRunner]) -> None:
        self.slots = self.cores = cluster.slots
        self._cluster = cluster

    def run(self, job: Job) -> Result:
        return self._cluster.run(FoldRunner.perform, job)
