"""Cross-validating the candidates within the budget, and ranking them."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from typing import Any

import numpy as np

from wingspan.data.labels import Classes
from wingspan.data.numbers import Floats
from wingspan.errors import DataError
from wingspan.evaluation.intervals import Bootstrap
from wingspan.evaluation.metrics import LOSSES, Scorer
from wingspan.evaluation.splits import Fold
from wingspan.workflow.problem import Problem
from wingspan.workflow.training import Trainer

log = logging.getLogger(__name__)

Progress = Callable[[float, str], None]  # The share that is done, and the present step.

_PARALLEL_CELLS = 2_000_000  # Beyond this, folds run in turn: one fit keeps every core busy.


@dataclass
class Trial:
    """One candidate's work on the first few folds."""

    trainer: Trainer
    predictions: list[Floats] = field(default_factory=list)  # For each fold's validation rows.
    learners: list[Any] = field(default_factory=list)
    seconds: float = 0
    fit_seconds: float = 0  # Of its slowest fold.

    def run_fold(self, fold: Fold, seconds: float, jobs: int) -> tuple[Floats, Any]:
        problem, (train, valid) = self.trainer.problem, fold
        if isinstance(problem.target, Classes) and not np.ptp(problem.y[train]):
            return np.tile(problem.constant(train), (len(valid), 1)), None
        fitted = self.trainer.fit(train, seconds, jobs)
        return fitted.predict(valid), fitted.learner


@dataclass(frozen=True)
class Outcome:
    winner: Trial
    leaderboard: list[dict[str, Any]]
    metrics: dict[str, dict[str, float]]  # The winner's.
    scorer: Scorer
    predicted: Floats  # The winner's, out of fold.
    folds: int


def search(
    trainers: Sequence[Trainer], folds: Sequence[Fold], deadline: float, progress: Progress
) -> list[Trial]:
    """The first candidate always gets a fold. Time for the winner's refit is left over."""
    trials: list[Trial] = []
    shares = np.array([trainer.candidate.share for trainer in trainers])
    for i, trainer in enumerate(trainers):
        now = time.monotonic()
        left = deadline - now - max((trial.fit_seconds for trial in trials), default=0)
        if trials and left <= 0:
            log.warning(f"The budget left no time for {trainer.candidate.name}.")
            continue
        trials.append(trial := Trial(trainer))
        # Folds that an earlier candidate had no time for could not be compared.
        usable = folds[: len(trials[0].predictions) or None]
        for done in _cross_validate(trial, usable, max(left, 1) * shares[i] / shares[i:].sum()):
            share = (shares[:i].sum() + shares[i] * done / len(usable)) / shares.sum()
            progress(0.9 * share, f"{trainer.candidate.name}, fold {done + 1} of {len(usable)}")
        trial.seconds = time.monotonic() - now
    return trials


def _cross_validate(trial: Trial, folds: Sequence[Fold], seconds: float) -> Iterator[int]:
    """Run as many folds as `seconds` allows, yielding the number done before each wave."""
    start, cores = time.monotonic(), trial.trainer.options.cores
    width = 1 if trial.trainer.problem.x.size > _PARALLEL_CELLS else min(cores, len(folds))
    with ThreadPool(width) as pool:
        for first in range(0, len(folds), width):
            now = time.monotonic()
            # Fewer folds only widen the interval, while a fit cut short makes a worse model.
            if first and now + 2.2 * trial.fit_seconds > start + seconds:
                return
            yield first
            wave = folds[first : first + width]
            tasks = [(fold, 0.4 * seconds, cores // len(wave)) for fold in wave]
            for predicted, learner in pool.starmap(trial.run_fold, tasks):
                trial.predictions.append(predicted)
                trial.learners += [] if learner is None else [learner]
            trial.fit_seconds = max(trial.fit_seconds, time.monotonic() - now)


def rank(problem: Problem, trials: Sequence[Trial], folds: Sequence[Fold], metric: str) -> Outcome:
    """Score every trial on the folds that all of them finished."""
    folds = folds[: min(len(trial.predictions) for trial in trials)]
    rows = np.concatenate([valid for _, valid in folds])
    weights = None if problem.weights is None else problem.weights[rows]
    positive = problem.target.positive if isinstance(problem.target, Classes) else None
    bootstrap = Bootstrap(problem.dependence.take(rows).units(), weights)
    scorer = Scorer(problem.y[rows], bootstrap, positive)
    constant = np.vstack([np.tile(problem.constant(train), (len(v), 1)) for train, v in folds])

    scored = []
    for trial in trials:
        predicted = np.vstack(trial.predictions[: len(folds)])
        scored.append((trial, predicted, scorer.report(predicted, constant)))
        if metric not in scored[-1][2]:
            raise DataError(
                f"{metric} is undefined, because every validation row has the same answer. "
                "Choose another --metric."
            )
    # Sorting is stable, so a tie goes to the cheaper candidate.
    scored.sort(key=lambda entry: entry[2][metric]["value"] * (1 if metric in LOSSES else -1))
    leaderboard = [
        {
            "model": trial.trainer.candidate.name,
            "score": metrics[metric]["value"],
            "interval": [metrics[metric]["low"], metrics[metric]["high"]],
            "seconds": round(trial.seconds, 2),
        }
        for trial, _, metrics in scored
    ]
    winner, predicted, metrics = scored[0]
    return Outcome(winner, leaderboard, metrics, scorer, predicted, len(folds))
