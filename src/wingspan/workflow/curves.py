"""How the loss falls with more rounds and with more rows, for the report."""

from typing import Any

import numpy as np

from wingspan.evaluation.metrics import row_losses
from wingspan.workflow.search.jobs import Job, Result
from wingspan.workflow.search.scheduler import Lab
from wingspan.workflow.search.trials import Trial
from wingspan.workflow.select.leaderboard import Contender

_SHARES = (0.5, 0.25)
_MOST_POINTS = 200


def training_curve(winner: Contender) -> dict[str, Any] | None:
    """Of its heaviest member that learns step by step, on the first fold."""
    for i in [0] if winner.blend is None else np.argsort(-winner.blend.weights):
        trial = winner.trials[i]
        if trial.fits and len(history := trial.fits[0].history) > 1:
            kept = ("round", "epoch", "loss", "validation_loss")
            points = history[:: 1 + len(history) // _MOST_POINTS]
            points = [{k: p[k] for k in kept if np.isfinite(p.get(k, np.nan))} for p in points]
            return {"model": trial.name, "points": points}
    return None


def _subject(lab: Lab, seconds: float) -> Trial | None:
    """The best candidate that can be fitted on fewer rows in time, unless it is far from the best.

    A much weaker one would gain little from rows that a strong one can use.
    """
    trials = [trial for trial in lab.trials.values() if trial.depth and trial.results[0].seconds]
    losses = {trial: _validation_loss(lab, trial.results[0]) for trial in trials}
    near = [trial for trial in trials if losses[trial] <= 1.3 * min(losses.values())]
    return min((t for t in near if _cost(lab, t) < seconds), key=losses.__getitem__, default=None)


def _cost(lab: Lab, trial: Trial) -> float:
    is_parallel = trial.candidate.parallel and lab.workers.slots > 1
    return trial.results[0].seconds * (max(_SHARES) if is_parallel else sum(_SHARES))


def learning_curve(lab: Lab, seconds: float) -> dict[str, Any] | None:
    """Log loss or RMSE on the first fold, by the number of training rows."""
    trial = _subject(lab, seconds)
    if trial is None or len(lab.study.folds[0][0]) < 40:
        return None
    cores = max(1, lab.workers.cores // (1 + trial.candidate.parallel))
    jobs = [Job(trial.candidate, 0, max(seconds, 0.1), cores, share) for share in _SHARES]
    lab.run(jobs)
    results = [*(lab.result(job.key) for job in reversed(jobs)), trial.results[0]]
    power = 1 if lab.study.problem.y.ndim == 1 else 0.5
    points = [
        {
            "rows": result.rows,
            "loss": result.training_loss**power,
            "validation_loss": _validation_loss(lab, result) ** power,
        }
        for result in results
        if result and result.training_loss is not None
    ]
    return {"model": trial.name, "points": points} if len(points) > 1 else None


def _validation_loss(lab: Lab, result: Result) -> float:
    problem, rows = lab.study.problem, lab.study.folds[0][1]
    weights = problem.weights_of(rows)
    return float(np.average(row_losses(problem.y[rows], result.predicted), weights=weights))
