"""The score that a random split would have claimed, where `auto` took a stricter one."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import monotonic

import numpy as np

from wingspan import pacing
from wingspan.arrays import Floats
from wingspan.errors import WingspanError
from wingspan.evaluation.intervals import Bootstrap
from wingspan.evaluation.metrics import Scorer
from wingspan.workflow.dataset import outer_folds
from wingspan.workflow.problem import Problem
from wingspan.workflow.search.budget import Budget
from wingspan.workflow.search.fold_runner import FoldRunner
from wingspan.workflow.search.jobs import Job
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.search.trials import Trial
from wingspan.workflow.select.leaderboard import Contender

log = logging.getLogger(__name__)

_MOST_RIVALS = 4


def reserve_for_random_score(problem: Problem, budget: Budget) -> float:
    """Keep some seconds from the search, and return them. One fold of a network costs more."""
    if problem.inferred_split is None:
        return 0
    seconds = max(0, budget.left) * (0.1 if problem.has_matrix else 0.2)
    budget.set_aside(seconds)
    return seconds


def random_score(
    scheduler: Scheduler, winner: Contender, metric: str, seconds: float
) -> dict[str, float]:
    """Return the summary's `random_score`, if it needs one and the run was not interrupted.

    The likeliest winners of a random split are run on one fold, and the best of them on more.
    """
    problem, options = scheduler.runner.problem, scheduler.runner.options
    if problem.inferred_split is None or scheduler.budget.stop.is_set():
        return {}
    problem = replace(problem, dependence=problem.inferred_split.replaced, inferred_split=None)
    runner = FoldRunner(problem, options, outer_folds(problem, options.seed))
    seconds += max(0, scheduler.budget.left)
    end = monotonic() + seconds

    def predict(trial: Trial, fold: int, limit: float) -> Floats:
        job = Job(trial.candidate, fold, max(limit, 0.5), options.cores)
        with pacing.stopped_by(scheduler.budget.stop):
            return runner.perform(job).predicted

    try:
        outputs = _best_outputs(runner, _rivals(scheduler, winner), predict, end)
    except WingspanError as error:
        log.info(f"The score of a random split could not be measured. {error}")
        return {}
    if scheduler.budget.stop.is_set():
        return {}
    valid = [rows for _, rows in runner.folds[: len(outputs)]]
    rows, folds = np.concatenate(valid), np.repeat(np.arange(len(valid)), list(map(len, valid)))
    y, predicted, weights = problem.y[rows], np.vstack(outputs), problem.weights_of(rows)
    task = problem.task.calibrated(y, predicted, weights)
    scorer = Scorer(task, y, Bootstrap(folds, weights), folds)
    found = scorer.statistics(predicted, names=[metric]).get(metric)
    value = found.values[0] if found else np.nan
    return {"random_score": float(value)} if np.isfinite(value) else {}


def _rivals(scheduler: Scheduler, winner: Contender) -> list[Trial]:
    """Return the heaviest member of the winner, and the best trial of some other learners.

    The learners that gain most from a random split are those that remember rows, and they have
    often lost under the stricter one.
    """
    weights = [1.0] if winner.blend is None else winner.blend.weights
    leader, runner = winner.trials[int(np.argmax(weights))], scheduler.runner
    trials = [t for t in scheduler.trials.values() if t.depth and t.candidate.is_cheap]
    trials.sort(key=lambda t: runner.problem.loss(runner.folds[0][1], t.results[0].predicted))
    best_of_learner: dict[str, Trial] = {}
    for trial in [leader, *trials]:
        best_of_learner.setdefault(trial.name.split()[0], trial)
    others = sorted(list(best_of_learner.values())[1:], key=lambda t: not t.candidate.paced)
    return [leader, *others][:_MOST_RIVALS]


def _best_outputs(
    runner: FoldRunner,
    rivals: Sequence[Trial],
    predict: Callable[[Trial, int, float], Floats],
    end: float,
) -> list[Floats]:
    """Return the best rival's outputs for as many folds as there is time for, and at least one."""
    tried: list[tuple[float, float, Trial, Floats]] = []
    for done, trial in enumerate(rivals):
        start = monotonic()
        if tried and start > end:
            break
        outputs = predict(trial, 0, (end - start) / (len(rivals) - done))
        loss = runner.problem.loss(runner.folds[0][1], outputs)
        tried.append((loss, monotonic() - start, trial, outputs))
    _, cost, best, first = min(tried, key=lambda each: each[0])
    found = [first]
    while len(found) < best.candidate.timing.folds and len(found) < len(runner.folds):
        if monotonic() + cost > end:
            break
        found.append(predict(best, len(found), end - monotonic()))
    return found
