"""What a run says of itself: at its start, and in the model's summary."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from wingspan.data.schema import Schema
from wingspan.errors import counted, listing
from wingspan.evaluation.findings import is_doubtful
from wingspan.evaluation.gain import gain_and_decision
from wingspan.evaluation.periods import widened_for_periods
from wingspan.workflow.diagnosis import no_signal, overfit
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Problem
from wingspan.workflow.search.trials import Trial, reason
from wingspan.workflow.select.leaderboard import Outcome
from wingspan.workflow.splitting import describe_split, split_rule

log = logging.getLogger(__name__)


def announce(problem: Problem, options: Options) -> None:
    task = problem.task
    ending = "." if options.stated_task else ". It was inferred; --task overrides it."
    log.info(f"Task: {task.name} of {listing(task.columns)}{task.describe()}{ending}")
    if not problem.has_matrix:
        log.info(f"Kind: {', '.join(problem.schema.describe()[0])}.")
    announce_left_out(problem.schema)
    log.info(f"Learning from {counted(len(problem.y), 'row')}, split {split_rule(problem)}.")
    if problem.inferred_split:
        log.info(
            f"A random split would flatter the model, because {problem.inferred_split.reason}. "
            "If new rows will be mixed in among these, pass --split random."
        )
    for found in problem.findings:
        log.warning(found["message"])


def announce_left_out(schema: Schema) -> None:
    by_reason = defaultdict(list)
    for name, use in schema.describe():
        if use.startswith("left out: "):
            by_reason[use.removeprefix("left out: ")].append(name)
    for why, names in by_reason.items():
        hint = (
            " --type COL=number, category, date or text keeps one." if "identifier" in why else ""
        )
        log.info(f"Left out {listing(names, 20)}: {why}.{hint}")


def summarise(
    problem: Problem, options: Options, outcome: Outcome, trials: Sequence[Trial], metric: str
) -> dict[str, Any]:
    """Return the summary, but for the parts that need the finished model."""
    winner, metrics, times = outcome.winner, outcome.metrics, problem.dependence.times
    answers = outcome.scorer, outcome.predicted, outcome.decided
    if times is not None:
        metrics = widened_for_periods(metrics, *answers, times[outcome.rows])
    score = metrics[metric]
    findings = [
        *problem.findings,
        *no_signal(problem, outcome, options),
        *overfit(problem, outcome),
    ]
    weights = [] if winner.blend is None else winner.blend.weights.tolist()
    summary = {
        "task": problem.task.name,
        "kind": problem.kind.name,
        "model": winner.name,
        "metric": metric,
        "loss": problem.task.loss_metric,
        "score": score["value"],
        "interval": [score["low"], score["high"]],
        "baseline": score["baseline"],
        "baseline_rule": problem.schema.baseline_rule,
        "rows": len(problem.y),
        "seconds": 0.0,
        "leaderboard": outcome.leaderboard,
        "findings": findings,
        "doubtful": is_doubtful(findings),
        "members": {trial.name: w for trial, w in zip(winner.trials, weights, strict=False)},
        "simpler": outcome.simpler and outcome.simpler["model"],
        "failures": {trial.name: reason(trial.failure) for trial in trials if trial.failure},
        "split": describe_split(problem) | {"folds": outcome.folds, "rows": len(outcome.rows)},
        "metrics": metrics,
    }
    scored = None if times is None else times[outcome.rows]
    summary |= gain_and_decision(*answers, outcome.baseline, summary, bool(options.cost), scored)
    return summary | outcome.scorer.details(outcome.predicted, outcome.decided)
