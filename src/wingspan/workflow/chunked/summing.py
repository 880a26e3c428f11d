"""Fits of a linear learner that go on from a sample to all rows of its table."""

import logging
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import count
from typing import Any, TypeVar

import numpy as np

from wingspan.arrays import Batch, Floats, Index
from wingspan.features.design import Design
from wingspan.linear import chunks
from wingspan.linear._base import LinearEstimator
from wingspan.workflow.candidates.base import Pipeline, Setup, Transformer
from wingspan.workflow.chunked.passes import Passes, StoppedError
from wingspan.workflow.chunked.scales import Census, WholeDesign
from wingspan.workflow.chunked.store import BlockReader, RowBlock, Store
from wingspan.workflow.search.fold_runner import FoldRunner
from wingspan.workflow.search.jobs import Job, Result
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.search.training import Fitted
from wingspan.workflow.search.trials import Trial

log = logging.getLogger(__name__)

T = TypeVar("T")


class _TooWideError(Exception):
    """The sums would be too large."""


class Summing:
    """Workers that run one fit at a time, and give each of its passes all the cores."""

    slots = cores = 1
    is_local = is_threaded = False

    def __init__(
        self,
        scheduler: Scheduler,
        trial: Trial,
        passes: Passes[Store],
        reader: BlockReader,
        is_search: bool,
    ) -> None:
        self._scheduler, self._trial, self._passes = scheduler, trial, passes
        self._pieces, self._numbers = reader.source.pieces, count(1)
        self._census = Census.of(reader.schema, scheduler.runner.problem.matrix)
        # Only a budget that was given binds here. Half of it is left for any other candidates.
        spare = max(0, scheduler.budget.left / 2) if is_search else 0
        self._spare = spare if scheduler.runner.options.budget else -np.inf

    def run(self, job: Job) -> Result:
        runner, fit = self._scheduler.runner, -1 if job.fold is None else job.fold
        job = replace(job, cores=runner.options.cores)
        try:
            tally, everything = self._tallies[fit], self._tallies[-1]
            rows = _TrainingRows(self._total, int(tally[0]), fit, everything[0] / everything[1])
            build = partial(_build, job.candidate.build, self._census, tally)
            summed = replace(job, candidate=replace(job.candidate, build=build))
            result = _SummingRunner(runner.problem, runner.options, runner.folds, rows).perform(
                summed
            )
        except StoppedError:
            return self._short_of_all(job, "The budget")
        except _TooWideError:
            return self._short_of_all(job, "With over 4,096 features, memory")
        return replace(result, rows=rows.count)

    def _short_of_all(self, job: Job, cause: str) -> Result:
        """The model that is saved must have learned from no fewer rows than the one scored."""
        runner = self._scheduler.runner
        scored = [result for result in self._trial.fits if result.rows > len(runner.problem.y)]
        result = scored[0] if job.fold is None and scored else runner.perform(job)
        if job.fold is None and not self._scheduler.budget.stop.is_set():
            log.warning(
                f"{cause} let {self._trial.name} learn from only {result.rows:,} of the rows."
            )
        return result

    @cached_property
    def _tallies(self) -> Floats:
        return self._total(self._census.tally)

    def _total(self, statistic: Callable[[RowBlock], T]) -> T:
        step, budget = f"{self._trial.name}, pass {next(self._numbers)}", self._scheduler.budget

        def tick(share: float) -> None:
            if budget.stop.is_set() or budget.left < self._spare:
                raise StoppedError
            self._scheduler.progress(0.95 * share, step)

        total: T = _sum(self._passes.run(partial(_total_of, statistic), self._pieces, tick))
        return total


def _total_of(statistic: Callable[[RowBlock], Any], store: Store, piece: range) -> Any:
    return _sum(map(statistic, store.blocks(piece)))


def _sum(parts: Iterable[Any]) -> Any:
    """None stands for no rows."""
    present = (part for part in parts if part is not None)
    return None if (first := next(present, None)) is None else reduce(operator.add, present, first)


def _build(
    build: Callable[[Setup], Pipeline], census: Census, tally: Floats, setup: Setup
) -> Pipeline:
    (first, *rest), learner = build(setup)
    if isinstance(first, Design):
        first = WholeDesign(first.feature_types, first.max_levels, census, tally)
    return Pipeline([first, *rest], learner)


@dataclass(frozen=True)
class _TrainingRows:
    """The training rows of one fit, as its learner takes them."""

    add_up: Callable[[Callable[[RowBlock], Any]], Any]
    count: int
    fit: int
    unit: float  # Scales the weights to a mean of one.
    transformers: Sequence[Transformer] = ()

    def total(self, statistic: Callable[[chunks.Chunk], T]) -> T:
        total: T = self.add_up(partial(_apply, statistic, self.transformers, self.fit, self.unit))
        return total


def _apply(
    statistic: Callable[[chunks.Chunk], T],
    transformers: Sequence[Transformer],
    fit: int,
    unit: float,
    block: RowBlock,
) -> T | None:
    weight = block.weight * (unit * block.trains[fit])
    if not weight.any():
        return None
    return statistic(chunks.Chunk(_transformed(block.x, transformers), block.y, weight))


def _transformed(x: Batch, transformers: Sequence[Transformer]) -> Any:
    return reduce(lambda x, step: step.transform(x), transformers, x)


@dataclass(frozen=True)
class _SummingRunner(FoldRunner):
    rows: _TrainingRows

    def fit(self, job: Job, setup: Setup, watched: Sequence[Index] = ()) -> Fitted:
        fitted, problem, own = super().fit(job, setup, watched), self.problem, setup.rows
        transformers, learner = fitted.pipeline
        assert isinstance(learner, LinearEstimator)
        if chunks.is_too_wide(learner):
            raise _TooWideError
        weight = np.ones(len(own)) if problem.weights is None else problem.weights[own]
        x = _transformed(problem.matrix[own], transformers)
        chunks.refit(
            learner,
            chunks.Chunk(x, problem.y[own], weight),
            replace(self.rows, transformers=transformers),
        )
        return fitted
