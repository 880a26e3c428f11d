"""Fits of a linear learner that go on from a sample to all rows of its table."""

import logging
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import count
from typing import Any, TypeVar

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.features.design import Design
from wingspan.linear import chunks
from wingspan.workflow.candidates.base import Candidate, Setup, Steps
from wingspan.workflow.chunked.passes import Passes, StoppedError
from wingspan.workflow.chunked.scales import Census, WholeDesign
from wingspan.workflow.chunked.store import Block, Encoder, Store
from wingspan.workflow.search.fold_runner import Study
from wingspan.workflow.search.jobs import Job, Result
from wingspan.workflow.search.scheduler import Lab, Progress
from wingspan.workflow.search.training import Fitted, Trainer
from wingspan.workflow.search.trials import Trial

log = logging.getLogger(__name__)

T = TypeVar("T")


class _TooWideError(Exception):
    """The sums would be too large."""


class Summing:
    """As `Workers`: one fit at a time, whose passes have all the workers."""

    slots = cores = 1
    is_local = False

    def __init__(
        self, lab: Lab, trial: Trial, passes: Passes[Store], encoder: Encoder, progress: Progress
    ) -> None:
        self._lab, self._trial, self._passes, self._progress = lab, trial, passes, progress
        self._pieces, self._numbers = encoder.source.pieces, count(1)
        self._census = Census.of(encoder.schema, lab.study.problem.x)
        # Only a budget that was given binds here. Half of it is left for other candidates.
        spare = max(0, lab.clock.left / 2) * lab.study.is_race
        self._spare = spare if lab.study.options.budget else -np.inf

    def run(self, job: Job) -> Result:
        study, fit = self._lab.study, -1 if job.fold is None else job.fold
        job = replace(job, cores=study.options.cores)
        try:
            tally, everything = self._tallies[fit], self._tallies[-1]
            rows = _Rows(self._total, int(tally[0]), fit, everything[0] / everything[1])
            build = partial(_build, job.candidate.build, self._census, tally)
            own = _Trainer(study.problem, replace(job.candidate, build=build), study.options, rows)
            result = _Study(study.problem, study.options, study.folds, own=own).perform(job)
        except StoppedError:
            return self._short_of_all(job, "The budget")
        except _TooWideError:
            return self._short_of_all(job, "With over 4,096 features, memory")
        return replace(result, rows=rows.count)

    def _short_of_all(self, job: Job, cause: str) -> Result:
        """The model that is saved must have learned from no fewer rows than the one scored."""
        study = self._lab.study
        scored = [result for result in self._trial.fits if result.rows > len(study.problem.y)]
        result = scored[0] if job.fold is None and scored else study.perform(job)
        if job.fold is None and not self._lab.clock.stop.is_set():
            log.warning(
                f"{cause} let {self._trial.name} learn from only {result.rows:,} of the rows."
            )
        return result

    @cached_property
    def _tallies(self) -> Floats:
        return self._total(self._census.tally)

    def _total(self, statistic: Callable[[Block], T]) -> T:
        step, clock = f"{self._trial.name}, pass {next(self._numbers)}", self._lab.clock

        def tick(share: float) -> None:
            if clock.stop.is_set() or clock.left < self._spare:
                raise StoppedError
            self._progress(0.95 * share, step)

        total: T = _sum(self._passes.run(partial(_total_of, statistic), self._pieces, tick))
        return total


def _total_of(statistic: Callable[[Block], Any], store: Store, piece: range) -> Any:
    return _sum(map(statistic, store.blocks(piece)))


def _sum(parts: Iterable[Any]) -> Any:
    """None stands for no rows."""
    present = (part for part in parts if part is not None)
    return None if (first := next(present, None)) is None else reduce(operator.add, present, first)


def _build(build: Callable[[Setup], Steps], census: Census, tally: Floats, setup: Setup) -> Steps:
    first, *rest = build(setup)
    if isinstance(first, Design):
        first = WholeDesign(first.kinds, first.max_levels, census, tally)
    return [first, *rest]


@dataclass(frozen=True)
class _Rows:
    """The training rows of one fit, as its learner takes them."""

    add_up: Callable[[Callable[[Block], Any]], Any]
    count: int
    fit: int
    unit: float  # Scales the weights to a mean of one.
    transformers: Sequence[Any] = ()

    def total(self, statistic: Callable[[chunks.Chunk], T]) -> T:
        total: T = self.add_up(partial(_apply, statistic, self.transformers, self.fit, self.unit))
        return total


def _apply(
    statistic: Callable[[chunks.Chunk], T],
    transformers: Sequence[Any],
    fit: int,
    unit: float,
    block: Block,
) -> T | None:
    weight = block.weight * (unit * block.trains[fit])
    if not weight.any():
        return None
    return statistic(chunks.Chunk(_transformed(block.x, transformers), block.y, weight))


def _transformed(x: Floats, transformers: Sequence[Any]) -> Any:
    return reduce(lambda x, step: step.transform(x), transformers, x)


@dataclass(frozen=True)
class _Trainer(Trainer):
    rows: _Rows

    def fit(
        self, setup: Setup, carried: Mapping[str, Any], watched: Sequence[Index] = ()
    ) -> Fitted:
        fitted, problem, own = super().fit(setup, carried, watched), self.problem, setup.rows
        if chunks.is_too_wide(fitted.learner):
            raise _TooWideError
        transformers = fitted.steps[:-1]
        weight = np.ones(len(own)) if problem.weights is None else problem.weights[own]
        sample = chunks.Chunk(_transformed(problem.x[own], transformers), problem.y[own], weight)
        chunks.refit(fitted.learner, sample, replace(self.rows, transformers=transformers))
        return fitted


@dataclass(frozen=True)
class _Study(Study):
    own: Trainer = field(kw_only=True)

    def trainer(self, candidate: Candidate) -> Trainer:
        return self.own
