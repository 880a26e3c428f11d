"""The findings that need a fitted model: no signal, and overfitting."""

import numpy as np

from wingspan.arrays import Index
from wingspan.errors import counted, listing
from wingspan.evaluation.findings import Finding, finding
from wingspan.model.wording import metric_words, new_data_words
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Problem
from wingspan.workflow.select.leaderboard import Outcome
from wingspan.workflow.splitting import describe_split

_FEW_ROWS, _FEW_OF_A_CLASS, _FEW_UNITS = 100, 20, 15


def no_signal(problem: Problem, outcome: Outcome, options: Options) -> list[Finding]:
    if outcome.has_signal:
        return []
    guess = {"constant": "a constant answer", "same as now": "repeating the present value"}
    message = (
        f"The model is not shown to beat {guess[problem.schema.baseline_rule]} for "
        f"{listing(problem.task.columns)}. {_likely_cause(problem, outcome, options)}"
    )
    return [finding("no-signal", problem.task.columns, message)]


def _likely_cause(problem: Problem, outcome: Outcome, options: Options) -> str:
    split, rows, noun = describe_split(problem), len(problem.y), problem.schema.noun
    classes, groups = problem.strata(slice(None)), problem.dependence.groups
    if rows < _FEW_ROWS:
        return f"With {counted(rows, noun)}, only a strong effect could show. Add more."
    if classes is not None and (others := rows - _commonest(classes)) < _FEW_OF_A_CLASS:
        return f"Only {counted(others, noun)} lie outside the commonest class. Add more of those."
    if split["by"] == "group" and groups is not None and groups.max() + 1 < _FEW_UNITS:
        count = counted(int(groups.max()) + 1, "group")
        longer = (
            ", or raise --budget" if outcome.winner.trials[0].candidate.timing.is_network else ""
        )
        return f"With {count}, only a strong effect could show. Add data from more groups{longer}."
    if problem.schema.baseline_rule != "constant":
        return (
            "The series may change at random, and then no forecast can do better. Add inputs that "
            "move before the target does, or try another --horizon."
        )
    if split["by"] != "random":
        remedy = "from more groups" if split["by"] == "group" else "from recent times alone"
        return (
            f"Whatever it learns does not carry over to {new_data_words(split)}. Add inputs that "
            f"explain how those differ, or learn {remedy}."
        )
    return _cause_in_the_model(problem, outcome, options)


def _cause_in_the_model(problem: Problem, outcome: Outcome, options: Options) -> str:
    rows, inputs = len(problem.y), len(problem.schema.input_columns)
    if inputs > rows / 2:
        return (
            f"Among {counted(inputs, 'column')} and only {counted(rows, 'row')}, an effect is hard "
            "to tell from chance. Keep the columns that are likely to matter, or add rows."
        )
    if not outcome.winner.trials[0].candidate.is_cheap:
        return "A network may need longer to learn. Raise --budget, or try a pretrained model."
    if options.model != "auto":
        return f"{options.model} may not suit this data. Leave out --model, to try other learners."
    uses = problem.schema.describe()
    if unused := [name for name, use in uses if use.startswith("left out: ") and "text" in use]:
        return f"The signal may lie in a column that was left out: {listing(unused)}. See --type."
    return (
        "No learner found a link, so the inputs may say nothing about the target. Add more "
        "telling inputs, and check that the labels still belong to their rows."
    )


def _commonest(classes: Index) -> int:
    return int(np.bincount(classes).max())


def overfit(problem: Problem, outcome: Outcome) -> list[Finding]:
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
    name, power = metric_words(task.loss_metric), task.loss_power
    message = (
        f"{trial.name} has learned its training rows by heart: its {name} is {own**power:.3g} on "
        f"them and {held_out**power:.3g} on held-out rows, against {baseline**power:.3g} for the "
        "baseline. Add rows, or choose a simpler model or a stronger penalty."
    )
    return [finding("overfit", problem.task.columns, message)]
