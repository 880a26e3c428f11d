"""What a run says of itself: at its start, and in the model's summary."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from wingspan.data.table.cells import RECORDING
from wingspan.errors import counted, listing
from wingspan.evaluation.findings import Finding, finding, is_doubtful
from wingspan.model.wording import METRIC_NAMES
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Problem
from wingspan.workflow.search.trials import Trial, reason
from wingspan.workflow.select.leaderboard import Outcome

log = logging.getLogger(__name__)


def announce(problem: Problem, options: Options) -> None:
    task = problem.task
    ending = "." if options.stated_task else ". It was inferred; --task overrides it."
    log.info(f"Task: {task.name} of {listing(task.columns)}{task.describe()}{ending}")
    if not problem.has_matrix:
        log.info(f"Kind: {', '.join(problem.schema.describe()[0])}.")
    by_reason = defaultdict(list)
    for name, use in problem.schema.describe():
        if use.startswith("left out: "):
            by_reason[use.removeprefix("left out: ")].append(name)
    for why, names in by_reason.items():
        hint = (
            " --type COL=number, category, date or text keeps one." if "identifier" in why else ""
        )
        log.info(f"Left out {listing(names, 20)}: {why}.{hint}")
    log.info(f"Learning from {counted(len(problem.y), 'row')}, split {split_rule(problem)}.")
    for found in problem.findings:
        log.warning(found["message"])


def split_rule(problem: Problem) -> str:
    roles, dependence = problem.roles, problem.dependence
    rules = (
        ["by recording" if roles.group == RECORDING else f"by {roles.group!r}"]
        if roles.group
        else []
    )
    if dependence.times is not None:
        rules.append(
            f"in the order of {roles.time!r}" if roles.time else "in the order of the rows"
        )
    if rules:
        return " and ".join(rules)
    random = "at random within each class" if problem.task.class_names else "at random"
    return random + ("" if dependence.groups is None else ", with identical rows kept together")


def summarise(
    problem: Problem, outcome: Outcome, trials: Sequence[Trial], metric: str
) -> dict[str, Any]:
    winner, score = outcome.winner, outcome.metrics[metric]
    findings = [*problem.findings, *_no_signal(problem, outcome), *_overfit(problem, outcome)]
    weights = [] if winner.blend is None else winner.blend.weights.tolist()
    summary = {
        "task": problem.task.name,
        "kind": problem.kind.name,
        "model": winner.name,
        "metric": metric,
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
        "split": {"rule": split_rule(problem), "folds": outcome.folds, "rows": len(outcome.rows)},
        "metrics": outcome.metrics,
    }
    return summary | outcome.scorer.details(outcome.predicted, outcome.decided)


def _no_signal(problem: Problem, outcome: Outcome) -> list[Finding]:
    if outcome.has_signal:
        return []
    guess = {"constant": "a constant answer", "same as now": "repeating the present value"}
    message = (
        f"The model is not shown to beat {guess[problem.schema.baseline_rule]} for "
        f"{listing(problem.task.columns)}. Check that the labels belong to their rows, or add "
        "more telling inputs or more rows."
    )
    return [finding("no-signal", problem.task.columns, message)]


def _overfit(problem: Problem, outcome: Outcome) -> list[Finding]:
    """Find a lone learner that beats the baseline by much on its own rows, but not on others."""
    [trial, *others], task = outcome.winner.trials, problem.task
    own = trial.results[0].training_loss
    if others or own is None or trial.candidate.memorises:
        return []
    held_out, baseline = (
        problem.loss(outcome.rows, each) for each in (outcome.predicted, outcome.baseline)
    )
    if baseline - own < 0.6 * baseline or baseline - held_out > 0.25 * (baseline - own):
        return []
    name, power = (
        METRIC_NAMES.get(task.default_metric, "loss").replace("Log", "log"),
        task.loss_power,
    )
    message = (
        f"{trial.name} has learned its training rows by heart: its {name} is {own**power:.3g} on "
        f"them and {held_out**power:.3g} on held-out rows, against {baseline**power:.3g} for the "
        "baseline. Add rows, or choose a simpler model or a stronger penalty."
    )
    return [finding("overfit", problem.task.columns, message)]
