"""Carrying out a job: which rows it learns from and stops by, and what it predicts."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.data.series.timeline import Timeline
from wingspan.errors import WingspanError
from wingspan.evaluation.metrics import row_losses
from wingspan.evaluation.splits import Fold, make_folds
from wingspan.tasks.labels import Classes
from wingspan.workflow.candidates.base import Candidate, Setup
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Problem
from wingspan.workflow.search.jobs import Job, Result
from wingspan.workflow.search.training import Fitted, Trainer

_PILOT_ROWS = 15_000
_ROWS_TO_WATCH = 400  # With fewer, half of them say too little about when to stop.


@dataclass(frozen=True)
class Study:
    """What all jobs share. A worker is sent it once."""

    problem: Problem
    options: Options
    folds: Sequence[Fold]
    _trainers: dict[str, Trainer] = field(default_factory=dict, repr=False)

    def portable(self) -> "Study":
        return Study(
            replace(self.problem, table=None), replace(self.options, test=None), self.folds
        )

    def trainer(self, candidate: Candidate) -> Trainer:
        return self._trainers.setdefault(
            candidate.name, Trainer(self.problem, candidate, self.options)
        )

    @property
    def is_race(self) -> bool:
        return self.options.model == "auto" and self.problem.kind == "table"

    def bags(self, candidate: Candidate) -> bool:
        """In time order, no fold has learned from the latest rows, so a final fit is needed."""
        return self.is_race and candidate.bagged and self.problem.dependence.times is None

    def train(self, job: Job) -> tuple[Fitted | None, Fold, list[Index]]:
        """The learner, its rows, and the halves that it watched. One class teaches nothing."""
        problem, candidate, (train, valid) = self.problem, job.candidate, self._rows(job)
        if isinstance(problem.target, Classes) and not np.ptp(problem.y[train]):
            return None, (train, valid), []
        if candidate.most_rows and len(train) > candidate.most_rows:
            rng = np.random.default_rng([self.options.seed, job.fold or 0])
            train = np.sort(rng.choice(train, candidate.most_rows, replace=False))
        setup = Setup(problem, self.options, train, job.seconds, job.cores, job.checkpoint)
        setup = replace(setup, monitored=valid) if job.fold == 0 and job.share == 1 else setup
        setup = replace(setup, kinds=problem.kinds) if problem.kind == "table" else setup
        trainer = self.trainer(candidate)
        if not candidate.paced:
            setup = _affordable(trainer, setup, job.carried)
        halves = self._halves(candidate, valid)
        fitted = trainer.fit(setup, job.carried, [valid[half] for half in halves])
        return fitted, (setup.rows, valid), halves

    def perform(self, job: Job) -> Result:
        start, problem, candidate = time.monotonic(), self.problem, job.candidate
        fitted, (train, valid), halves = self.train(job)
        if fitted is None:
            constant = problem.baseline(train, valid)
            return Result(constant, constant[:0], len(train), 0)
        before = time.monotonic()
        predicted = _predict(fitted, valid, halves)
        row_seconds = (time.monotonic() - before) / max(len(valid), 1)
        if not np.isfinite(predicted).all():
            raise WingspanError(f"{candidate.name} gave predictions that are not finite.")
        is_table = problem.kind == "table"
        return Result(
            predicted=predicted,
            probed=fitted.predict(problem.probe) if is_table else predicted[:0],
            rows=len(train),
            row_seconds=row_seconds,
            training_loss=_training_loss(fitted, train, len(valid)) if job.fold == 0 else None,
            chosen=candidate.chosen(fitted.learner),
            history=getattr(fitted.learner, "history_", ()),
            graph=fitted.graph() if is_table else b"",
            fitted=None if is_table else fitted,
            seconds=time.monotonic() - start,
        )

    def _rows(self, job: Job) -> Fold:
        if job.fold is None:
            return np.arange(len(self.problem.y)), np.arange(0)
        train, valid = self.folds[job.fold]
        if job.share < 1:  # Fewer groups teach less than fewer rows of each.
            units = self.problem.dependence.take(train).units()
            train = train[units < job.share * (units.max() + 1)]
        return train, valid

    def _halves(self, candidate: Candidate, valid: Index) -> list[Index]:
        """Places in `valid`. Each half is predicted by the model that the other would stop at.

        That spares the training rows an inner split. In time order, one half would look ahead.
        """
        dependence = self.problem.dependence.take(valid)
        if not candidate.watches or len(valid) < _ROWS_TO_WATCH or dependence.times is not None:
            return []
        folds = make_folds(dependence, self.problem.strata(valid), 2, self.options.seed)
        halves = [half for _, half in folds]
        return halves if halves and min(map(len, halves)) >= _ROWS_TO_WATCH // 4 else []


def _predict(fitted: Fitted, valid: Index, halves: Sequence[Index]) -> Floats:
    predicted = np.empty((len(valid), fitted.trainer.problem.outputs))
    if halves and fitted.learner.early_stopping:
        for own, half in enumerate(halves):
            steps = [*fitted.steps[:-1], fitted.learner.stopped_by(1 - own)]
            predicted[half] = replace(fitted, steps=steps).predict(valid[half])
        return predicted
    return fitted.predict(valid) if len(valid) else predicted


def _affordable(trainer: Trainer, setup: Setup, carried: Mapping[str, Any]) -> Setup:
    """A learner that cannot stop midway gets as many rows as a small trial says it has time for."""
    if len(setup.rows) < 3 * _PILOT_ROWS or trainer.problem.kind != "table":
        return setup
    end, order = time.monotonic() + setup.seconds, np.random.default_rng(0).permutation(setup.rows)
    for _ in range(2):  # The first may have been slowed by loading code.
        start = time.monotonic()
        trainer.fit(replace(setup, rows=np.sort(order[:_PILOT_ROWS])), carried)
        now = time.monotonic()
        count = int(_PILOT_ROWS * max(1, (end - now) / (now - start)))
        if count >= len(order):
            return setup
    return replace(setup, rows=np.sort(order[:count]))


def _training_loss(fitted: Fitted, train: Index, validated: int) -> float:
    problem = fitted.trainer.problem
    count = 500 if problem.kind == "table" else int(np.clip(validated // 4, 8, 500))
    # A sample needs all those before it to be run.
    is_run = isinstance(problem.x, Timeline) and not problem.x.has_clips
    rows = train[:validated] if is_run else train[:: -(-len(train) // count)]
    weights = problem.weights_of(rows)
    return float(np.average(row_losses(problem.y[rows], fitted.predict(rows)), weights=weights))
