"""Scoring the candidates' out-of-fold predictions, and choosing the best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wingspan.data.labels import Classes
from wingspan.errors import DataError
from wingspan.evaluation.decisions import Costs
from wingspan.evaluation.intervals import Bootstrap, prediction_margin
from wingspan.evaluation.metrics import LOSSES, Scorer
from wingspan.evaluation.splits import Fold
from wingspan.workflow.deciding import Decider
from wingspan.workflow.search import Trial


@dataclass(frozen=True)
class Outcome:
    winner: Trial
    leaderboard: list[dict[str, Any]]
    scores: dict[str, Any]  # The winner's metrics and confusion matrix.
    folds: int
    margin: list[float]
    costs: Costs | None


def rank(trials: Sequence[Trial], folds: Sequence[Fold], metric: str, decider: Decider) -> Outcome:
    """Compare on the folds that all trials ran. Those that ran more go on, if the best is one."""
    outcome = _rank(trials, folds, metric, decider)
    further = [trial for trial in trials if len(trial.predictions) > outcome.folds]
    if not any(trial is outcome.winner for trial in further):
        return outcome
    final = rank(further, folds, metric, decider)
    names = {entry["model"] for entry in final.leaderboard}
    beaten = [entry for entry in outcome.leaderboard if entry["model"] not in names]
    return replace(final, leaderboard=final.leaderboard + beaten)


def _rank(trials: Sequence[Trial], folds: Sequence[Fold], metric: str, decider: Decider) -> Outcome:
    problem, target = decider.problem, decider.problem.target
    folds = folds[: min(len(trial.predictions) for trial in trials)]
    rows = np.concatenate([valid for _, valid in folds])
    weights = None if problem.weights is None else problem.weights[rows]
    positive = target.positive if isinstance(target, Classes) else None
    bootstrap = Bootstrap(problem.dependence.take(rows).units(), weights)
    scorer = Scorer(problem.y[rows], bootstrap, positive, decider.costs)
    constant = np.vstack([problem.baseline(train, valid) for train, valid in folds])

    scored = []
    for trial in trials:
        predicted = np.vstack(trial.predictions[: len(folds)])
        said = decider.out_of_fold(folds, predicted)
        metrics = scorer.report(predicted, constant, said)
        if metric not in metrics:
            raise DataError(
                f"{metric} is undefined, because every validation row has the same answer. "
                "Choose another --metric."
            )
        scored.append((metrics, trial, predicted, said))
    # Sorting is stable, so a tie goes to the cheaper candidate.
    scored.sort(key=lambda entry: entry[0][metric]["value"] * (1 if metric in LOSSES else -1))
    leaderboard = [
        {
            "model": trial.trainer.candidate.name,
            "score": metrics[metric]["value"],
            "interval": [metrics[metric]["low"], metrics[metric]["high"]],
            "folds": len(folds),
            "seconds": round(trial.seconds, 2),
        }
        for metrics, trial, *_ in scored
    ]
    metrics, winner, predicted, said = scored[0]
    if not isinstance(target, Classes):
        margin = prediction_margin(predicted - scorer.y).tolist()
        return Outcome(winner, leaderboard, {"metrics": metrics}, len(folds), margin, None)
    scores = {"metrics": metrics, "confusion": scorer.confusion(predicted, target.labels, said)}
    return Outcome(winner, leaderboard, scores, len(folds), [], decider.learn(rows, predicted))
