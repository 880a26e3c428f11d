"""Fits of boosted trees that go on from a sample to all rows of its table."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.data.memory import memory_limit
from wingspan.tasks import Task
from wingspan.trees import TreesClassifier, TreesRegressor
from wingspan.trees.boosting import WeightedRows
from wingspan.trees.chunks import Regrowth
from wingspan.workflow.candidates.base import Setup, Transformer
from wingspan.workflow.chunked.all_rows import OnAllRows, transformed
from wingspan.workflow.chunked.store import BlockReader, RowBlock, Store
from wingspan.workflow.search.cluster import connect
from wingspan.workflow.search.fold_runner import FoldRunner
from wingspan.workflow.search.jobs import Job, Result
from wingspan.workflow.search.training import Fitted

log = logging.getLogger(__name__)

_NEARLY_ALL = 0.95  # A fold that learned from this share of the rows is kept as the model.
_SAMPLE_SECONDS = 30.0


class Growing(OnAllRows):
    _rows, _lack = 0, ""  # How many rows the last fit learned from, and what held it back.

    @cached_property
    def _counts(self) -> np.ndarray:
        """The rows of each piece, for each fold and for the final fit."""
        return np.array(list(self._pass(partial(_count, len(self._scheduler.runner.folds) + 1))))

    def _run(self, job: Job) -> Result:
        runner, fit = self._scheduler.runner, -1 if job.fold is None else job.fold
        counts = self._counts.sum(axis=0)
        is_one_enough = (
            counts[0] >= _NEARLY_ALL * counts[-1] and runner.problem.dependence.times is None
        )
        if job.fold is None and is_one_enough and self._trial.fits:
            result = self._trial.fits[0]
        else:
            fits = 1 if job.fold is None else len(runner.folds) - job.fold + (not is_one_enough)
            seconds = max((self._scheduler.budget.left - self._spare) / fits, 1)
            regrow = partial(self._regrow, fit, time.monotonic() + 0.9 * seconds)
            job = replace(job, seconds=min(seconds / 4, _SAMPLE_SECONDS), carried={})
            growing = _GrowingRunner(runner.problem, runner.options, runner.folds, regrow)
            result = replace(growing.perform(job), rows=self._rows)
        if job.fold is None and self._lack:
            self._warn(self._lack, result.rows)
        return result

    def _regrow(self, fit: int, deadline: float, fitted: Fitted, sample: Index) -> None:
        """Learn from every row, or from every so many where memory or time is short."""
        (steps, learner), options = fitted.pipeline, self._scheduler.runner.options
        assert isinstance(learner, TreesClassifier | TreesRegressor)
        x = transformed(fitted.problem.matrix[sample], steps)
        whole = Regrowth(learner, x, int(self._counts[:, fit].sum()))
        needs = {
            "Memory": 0 if options.scheduler else whole.bytes / (memory_limit() / 2),
            "The budget": whole.seconds(options.cores) / max(deadline - time.monotonic(), 1e-3),
        }
        stride = max(1, math.ceil(max(needs.values())))
        self._rows, self._lack = (
            len(sample),
            max(needs, key=needs.__getitem__) if stride > 1 else "",
        )
        if whole.rows / stride <= len(sample):
            return
        taken, regrowth = (
            _GrowingRows(fitted.problem.task, fit, stride, steps),
            replace(whole, rows=whole.rows // stride),
        )
        if not (options.scheduler and self._grow_on_cluster(options.scheduler, regrowth, taken)):
            labels = chain.from_iterable(self._pass(taken.labels))
            y, weights = map(np.concatenate, zip(*labels, strict=True))
            pieces = self._reader.source.pieces
            blocks = (x for piece in pieces for x, _, _ in taken.blocks(self._passes.shared, piece))
            regrowth.grow(y, weights, blocks, deadline)
        self._rows = regrowth.rows

    def _grow_on_cluster(self, address: str, regrowth: Regrowth, taken: "_GrowingRows") -> bool:
        pieces = zip(self._reader.source.pieces, self._counts[:, taken.fit], strict=True)
        readers = [partial(taken.read, self._reader, piece) for piece, rows in pieces if rows]
        try:
            with connect(address) as client, self._scheduler.budget.abruptly():
                regrowth.grow_on_cluster(client, readers)
        except Exception as error:  # noqa: BLE001  A lost worker shows as one of many types.
            log.warning(f"The cluster could not grow the trees ({error}), so this machine does.")
            return False
        return True


def _count(fits: int, store: Store, piece: range) -> np.ndarray:
    return sum((block.trains.sum(axis=1) for block in store.blocks(piece)), np.zeros(fits, int))


@dataclass(frozen=True)
class _GrowingRows:
    """The training rows of one fit, as its learner takes them."""

    task: Task
    fit: int
    stride: int
    steps: Sequence[Transformer]

    def blocks(self, source: Store | BlockReader, piece: range) -> Iterator[WeightedRows]:
        for block in source.blocks(piece):
            if len(rows := self._taken(block)):
                yield transformed(block.x[rows], self.steps), *self._labels(block, rows)

    def read(self, reader: BlockReader, piece: range) -> WeightedRows:
        x, y, weights = map(np.concatenate, zip(*self.blocks(reader, piece), strict=True))
        return x, y, weights

    def labels(self, store: Store, piece: range) -> list[tuple[np.ndarray, Floats]]:
        return [self._labels(block, self._taken(block)) for block in store.blocks(piece)]

    def _taken(self, block: RowBlock) -> Index:
        return np.flatnonzero(block.trains[self.fit])[:: self.stride]

    def _labels(self, block: RowBlock, rows: Index) -> tuple[np.ndarray, Floats]:
        y, weights = self.task.learner_targets(block.y[rows], block.weight[rows])
        return y, np.asarray(weights)


@dataclass(frozen=True)
class _GrowingRunner(FoldRunner):
    regrow: Callable[[Fitted, Index], None]

    def fit(self, job: Job, setup: Setup, watched: Sequence[Index] = ()) -> Fitted:
        fitted = super().fit(job, setup, watched)
        self.regrow(fitted, setup.rows)
        return fitted
