"""How the loss falls with more rounds and with more rows, for the report."""

from typing import Any

import numpy as np

from wingspan.workflow.search.jobs import Job, Result
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.search.trials import Trial
from wingspan.workflow.select.leaderboard import Contender

_SHARES = (0.5, 0.25)
_MOST_POINTS = 200


def training_curve(winner: Contender) -> dict[str, Any] | None:
    """Return the first fold's losses of the heaviest member that learns step by step."""
    for i in [0] if winner.blend is None else np.argsort(-winner.blend.weights):
        trial = winner.trials[i]
        if trial.fits and len(history := trial.fits[0].history) > 1:
            kept = ("round", "epoch", "loss", "validation_loss")
            points = history[:: 1 + len(history) // _MOST_POINTS]
            points = [{k: p[k] for k in kept if np.isfinite(p.get(k, np.nan))} for p in points]
            return {"model": trial.name, "points": points}
    return None


def _subject(scheduler: Scheduler, seconds: float) -> Trial | None:
    """Pick the best candidate that can be refitted in time, unless it is far from the winner.

    A much weaker one would gain little from rows that a strong one can use.
    """
    trials = [
        trial for trial in scheduler.trials.values() if trial.depth and trial.results[0].seconds
    ]
    losses = {trial: _validation_loss(scheduler, trial.results[0]) for trial in trials}
    near = [trial for trial in trials if losses[trial] <= 1.3 * min(losses.values())]
    return min(
        (t for t in near if _cost(scheduler, t) < seconds), key=losses.__getitem__, default=None
    )


def _cost(scheduler: Scheduler, trial: Trial) -> float:
    is_parallel = trial.candidate.is_cheap and scheduler.workers.slots > 1
    return trial.results[0].seconds * (max(_SHARES) if is_parallel else sum(_SHARES))


def learning_curve(scheduler: Scheduler) -> dict[str, Any] | None:
    """Measure the loss on the first fold, by the number of training rows."""
    is_cheap = all(trial.candidate.is_cheap for trial in scheduler.trials.values())
    seconds = max(scheduler.budget.left, 0.03 * scheduler.seconds if is_cheap else 0)
    trial = _subject(scheduler, seconds)
    if trial is None or len(scheduler.runner.folds[0][0]) < 40:
        return None
    cores = max(1, scheduler.workers.cores // (2 if trial.candidate.is_cheap else 1))
    jobs = [Job(trial.candidate, 0, max(seconds, 0.1), cores, share) for share in _SHARES]
    scheduler.run(jobs)
    results = [*(scheduler.result(job.key) for job in reversed(jobs)), trial.results[0]]
    power = scheduler.runner.problem.task.loss_power
    points = [
        {
            "rows": result.rows,
            "loss": result.training_loss**power,
            "validation_loss": _validation_loss(scheduler, result) ** power,
        }
        for result in results
        if result and result.training_loss is not None
    ]
    return {"model": trial.name, "points": points} if len(points) > 1 else None


def _validation_loss(scheduler: Scheduler, result: Result) -> float:
    return scheduler.runner.problem.loss(scheduler.runner.folds[0][1], result.predicted)
