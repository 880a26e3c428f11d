"""Fits of a linear learner that go on from a sample to all rows of its table."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, TypeVar

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.features.design import Design
from wingspan.linear import chunks
from wingspan.linear._base import LinearEstimator
from wingspan.workflow.candidates.base import Pipeline, Setup, Transformer
from wingspan.workflow.chunked.all_rows import OnAllRows, ShortOfAllError, transformed
from wingspan.workflow.chunked.scales import Census, WholeDesign
from wingspan.workflow.chunked.store import RowBlock, Store
from wingspan.workflow.search.fold_runner import FoldRunner
from wingspan.workflow.search.jobs import Job, Result
from wingspan.workflow.search.training import Fitted

T = TypeVar("T")


class Summing(OnAllRows):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self._census = Census.of(self._reader.schema, self._scheduler.runner.problem.matrix)

    def _run(self, job: Job) -> Result:
        runner, fit = self._scheduler.runner, -1 if job.fold is None else job.fold
        tally, everything = self._tallies[fit], self._tallies[-1]
        rows = _TrainingRows(self._total, int(tally[0]), fit, everything[0] / everything[1])
        build = partial(_build, job.candidate.build, self._census, tally)
        summed = replace(job, candidate=replace(job.candidate, build=build))
        result = _SummingRunner(runner.problem, runner.options, runner.folds, rows).perform(summed)
        return replace(result, rows=rows.count)

    @cached_property
    def _tallies(self) -> Floats:
        return self._total(self._census.tally)

    def _total(self, statistic: Callable[[RowBlock], T]) -> T:
        total: T = _sum(self._pass(partial(_total_of, statistic)))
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
    return statistic(chunks.Chunk(transformed(block.x, transformers), block.y, weight))


@dataclass(frozen=True)
class _SummingRunner(FoldRunner):
    rows: _TrainingRows

    def fit(self, job: Job, setup: Setup, watched: Sequence[Index] = ()) -> Fitted:
        fitted, problem, own = super().fit(job, setup, watched), self.problem, setup.rows
        transformers, learner = fitted.pipeline
        assert isinstance(learner, LinearEstimator)
        if chunks.is_too_wide(learner):
            raise ShortOfAllError("With over 4,096 features, memory")
        weight = np.ones(len(own)) if problem.weights is None else problem.weights[own]
        x = transformed(problem.matrix[own], transformers)
        chunks.refit(
            learner,
            chunks.Chunk(x, problem.y[own], weight),
            replace(self.rows, transformers=transformers),
        )
        return fitted
