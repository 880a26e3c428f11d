"""Carrying out a job: which rows it learns from and stops by, and what it predicts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from wingspan import pacing
from wingspan.arrays import Floats, Index
from wingspan.data.series.timeline import Timeline
from wingspan.errors import WingspanError
from wingspan.evaluation.splits import Fold, make_folds
from wingspan.workflow.candidates.base import Candidate, Setup, WatchingLearner
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Problem
from wingspan.workflow.search.jobs import Job, Result
from wingspan.workflow.search.training import Fitted, fit_candidate

_PILOT_ROWS = 15_000
_ROWS_TO_WATCH = 400  # With fewer, half of them say too little about when to stop.
_TICK = 1e-6  # No duration is taken to be shorter, since a coarse clock may show none.


@dataclass(frozen=True)
class FoldRunner:
    """What all jobs share. A Dask worker is sent it once."""

    problem: Problem
    options: Options
    folds: Sequence[Fold]

    def portable(self) -> "FoldRunner":
        problem = replace(self.problem, table=None, custom_metric=None, encodings=())
        return FoldRunner(problem, replace(self.options, test=None, metric=None), self.folds)

    def bags(self, candidate: Candidate) -> bool:
        """Whether the folds' learners are averaged. In time order, none knows the latest rows."""
        return candidate.racing.bagged and self.problem.dependence.times is None

    def fit(self, job: Job, setup: Setup, watched: Sequence[Index] = ()) -> Fitted:
        with pacing.time_limit(None if job.candidate.paced else setup.seconds):
            return fit_candidate(job.candidate, setup, job.carried, watched)

    def train(self, job: Job) -> tuple[Fitted | None, Fold, list[Index]]:
        """Return the learner, if the rows can teach one, its rows, and the halves it watched."""
        problem, candidate, (given, valid) = self.problem, job.candidate, self._rows(job)
        if candidate.most_rows and len(given) > candidate.most_rows:
            rng = np.random.default_rng([self.options.seed, job.fold or 0])
            given = np.sort(rng.choice(given, candidate.most_rows, replace=False))
        train = given[problem.task.teachable(problem.y[given])]
        if not len(train):
            return None, (given, valid), []
        monitored = valid if job.fold == 0 and job.share == 1 else valid[:0]
        types = problem.feature_types if candidate.form == "matrix" else []
        setup = Setup(
            problem, self.options, train, job.seconds, job.cores, job.checkpoint, monitored, types
        )
        if not candidate.paced:
            setup = self._affordable(job, setup)
        halves = self._halves(candidate, valid)
        fitted = self.fit(job, setup, [valid[half] for half in halves])
        return fitted, (given if len(setup.rows) == len(train) else setup.rows, valid), halves

    def perform(self, job: Job) -> Result:
        start, candidate = _now(), job.candidate
        fitted, (train, valid), halves = self.train(job)
        if fitted is None:
            return Result(self.problem.baseline(train, valid), len(train), 0)
        before, learner = _now(), fitted.pipeline.learner
        predicted = _predict(fitted, valid, halves)
        row_seconds = max(_now() - before, _TICK) / max(len(valid), 1)
        if not np.isfinite(predicted).all():
            raise WingspanError(f"{candidate.name} gave predictions that are not finite.")
        return Result(
            predicted=predicted,
            rows=len(train),
            row_seconds=row_seconds,
            training_loss=_training_loss(fitted, train, len(valid)) if job.fold == 0 else None,
            chosen=candidate.refit.chosen(learner) if candidate.refit else {},
            history=getattr(learner, "history_", ()),
            export=fitted.export() if job.exports else None,
            pipeline=None if job.exports else fitted.pipeline,
            seconds=max(_now() - start, _TICK),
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
        """Halve `valid`, so that each half is predicted by the model that the other stops at.

        That spares the training rows an inner split. In time order, one half would look ahead.
        """
        dependence = self.problem.dependence.take(valid)
        if not candidate.watches or len(valid) < _ROWS_TO_WATCH or dependence.times is not None:
            return []
        folds = make_folds(dependence, self.problem.strata(valid), 2, self.options.seed)
        halves = [half for _, half in folds]
        return halves if halves and min(map(len, halves)) >= _ROWS_TO_WATCH // 4 else []

    def _affordable(self, job: Job, setup: Setup) -> Setup:
        """Give a learner that gains little from a fit cut short as many rows as it has time for."""
        if len(setup.rows) < 3 * _PILOT_ROWS:
            return setup
        end, order = (
            _now() + setup.seconds,
            np.random.default_rng(0).permutation(setup.rows),
        )
        for _ in range(2):  # The first pilot fit may be slowed by loading code.
            start = _now()
            self.fit(
                job, replace(setup, rows=np.sort(order[:_PILOT_ROWS]), seconds=setup.seconds / 4)
            )
            now = _now()
            count = int(_PILOT_ROWS * max(1, (end - now) / max(now - start, _TICK)))
            if count >= len(order):
                break
        return replace(
            setup, rows=np.sort(order[:count]), seconds=max(end - now, setup.seconds / 2)
        )


def _now() -> float:
    """A fit that waited for the compiler is no guide to the time of the next."""
    return perf_counter() - pacing.discounted()


def _predict(fitted: Fitted, valid: Index, halves: Sequence[Index]) -> Floats:
    predicted, learner = (
        np.empty((len(valid), fitted.problem.task.outputs)),
        fitted.pipeline.learner,
    )
    if halves and isinstance(learner, WatchingLearner) and learner.early_stopping:
        for own, half in enumerate(halves):
            pipeline = fitted.pipeline._replace(learner=learner.stopped_by(1 - own))
            predicted[half] = replace(fitted, pipeline=pipeline).predict(valid[half])
        return predicted
    return fitted.predict(valid) if len(valid) else predicted


def _training_loss(fitted: Fitted, train: Index, validated: int) -> float:
    problem = fitted.problem
    count = 500 if fitted.candidate.is_cheap else int(np.clip(validated // 4, 8, 500))
    # A sample needs all those before it to be run.
    is_run = isinstance(problem.x, Timeline) and not problem.x.has_clips
    rows = train[:validated] if is_run else train[:: -(-len(train) // count)]
    return problem.loss(rows, fitted.predict(rows))
