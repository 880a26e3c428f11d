"""What the learners share that go on from a sample to all rows of its table."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import count
from typing import Any, TypeVar

import numpy as np

from wingspan.arrays import Batch
from wingspan.workflow.candidates.base import Transformer
from wingspan.workflow.chunked.passes import Passes, StoppedError
from wingspan.workflow.chunked.store import BlockReader, Store
from wingspan.workflow.search.jobs import Job, Result
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.search.trials import Trial

log = logging.getLogger(__name__)

T = TypeVar("T")


class ShortOfAllError(Exception):
    """A fit cannot go on to all rows. Its text names what is lacking."""


class OnAllRows(ABC):
    """Workers that run one fit at a time, and give each of its passes all the cores."""

    slots = cores = 1
    is_local = is_threaded = False

    def __init__(
        self,
        scheduler: Scheduler,
        trial: Trial,
        passes: Passes[Store],
        reader: BlockReader,
        share: float,
    ) -> None:
        """The fits may take that `share` of a budget that was given. The default does not bind."""
        self._scheduler, self._trial, self._passes, self._reader = scheduler, trial, passes, reader
        spare, self._numbers = max(0, (1 - share) * scheduler.budget.left), count(1)
        self._spare = spare if scheduler.runner.options.budget else -np.inf

    def run(self, job: Job) -> Result:
        job = replace(job, cores=self._scheduler.runner.options.cores)
        try:
            return self._run(job)
        except StoppedError:
            return self._short_of_all(job, "The budget")
        except ShortOfAllError as error:
            return self._short_of_all(job, str(error))

    @abstractmethod
    def _run(self, job: Job) -> Result: ...

    def _short_of_all(self, job: Job, cause: str) -> Result:
        """The model that is saved must have learned from no fewer rows than the one scored."""
        runner = self._scheduler.runner
        scored = [result for result in self._trial.fits if result.rows > len(runner.problem.y)]
        result = scored[0] if job.fold is None and scored else runner.perform(job)
        if job.fold is None:
            self._warn(cause, result.rows)
        return result

    def _warn(self, cause: str, rows: int) -> None:
        if not self._scheduler.budget.stop.is_set():
            log.warning(f"{cause} let {self._trial.name} learn from only {rows:,} of the rows.")

    def _pass(self, work: Callable[[Store, range], T]) -> Iterator[T]:
        """Yield what `work` makes of each piece of the table."""
        step, budget = f"{self._trial.name}, pass {next(self._numbers)}", self._scheduler.budget

        def tick(share: float) -> None:
            if budget.stop.is_set() or budget.left < self._spare:
                raise StoppedError
            self._scheduler.progress(0.95 * share, step)

        return self._passes.run(work, self._reader.source.pieces, tick)


def transformed(x: Batch, transformers: Sequence[Transformer]) -> Any:
    return reduce(lambda x, step: step.transform(x), transformers, x)
