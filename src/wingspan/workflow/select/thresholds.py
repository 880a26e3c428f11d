"""The rule by which a model turns probabilities into classes, as the options ask for it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.errors import OptionError, listing
from wingspan.evaluation.splits import Fold
from wingspan.tasks.decisions import Costs, best_threshold, decide, threshold_costs
from wingspan.tasks.labels import Classes
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Problem

_TUNABLE = ("f1", "balanced_accuracy", "accuracy")


@dataclass(frozen=True)
class Decider:
    problem: Problem
    costs: Costs | None = None
    tuned_for: str | None = None  # The metric for which a threshold is to be chosen.
    positive: int = 1

    def learn(self, rows: Index, proba: Floats) -> Costs | None:
        """The rule, given out-of-fold probabilities for `rows`."""
        if self.tuned_for is None:
            return self.costs
        problem = self.problem
        weights = np.ones(len(rows)) if problem.weights is None else problem.weights[rows]
        is_positive = problem.y[rows] == self.positive
        cut = best_threshold(proba[:, self.positive], is_positive, weights, self.tuned_for)
        return threshold_costs(cut, self.positive)

    def out_of_fold(self, folds: Sequence[Fold], proba: Floats) -> Index:
        """Each validation row's class, by a rule learned from its fold's training rows alone."""
        rows = np.concatenate([valid for _, valid in folds])
        said = decide(proba, self.costs)
        for train, valid in folds if self.tuned_for else ():
            known, judged = np.isin(rows, train), np.isin(rows, valid)
            said[judged] = decide(proba[judged], self.learn(rows[known], proba[known]))
        return said


def make_decider(problem: Problem, options: Options) -> Decider:
    classes, threshold = problem.target, options.threshold
    if threshold is None and not options.cost:
        return Decider(problem)
    if not isinstance(classes, Classes) or (threshold is not None and options.cost):
        raise OptionError("Pass one of --cost and --threshold, and only for classification.")
    if threshold is None:
        return Decider(problem, _cost_matrix(classes, options))
    if classes.positive is None:
        raise OptionError("--threshold needs exactly two classes. With more, pass --cost.")
    if threshold == "auto":
        metric = options.metric if options.metric in _TUNABLE else "f1"
        return Decider(problem, None, metric, classes.positive)
    if isinstance(threshold, str) or not 0 < threshold < 1:
        raise OptionError(f"--threshold is `auto`, or between 0 and 1, not {threshold!r}.")
    return Decider(problem, threshold_costs(threshold, classes.positive))


def _cost_matrix(classes: Classes, options: Options) -> Costs:
    """A mistake that is not listed costs 1, and a right answer 0."""
    costs = 1 - np.eye(len(classes.labels))
    for pair, cost in options.cost.items():
        ways = [pair]
        if isinstance(pair, str):  # A label may itself hold a colon.
            ways = [(pair[:i], pair[i + 1 :]) for i, mark in enumerate(pair) if mark == ":"]
        codes = [[classes.code(str(label)) for label in way] for way in ways]
        cell = next((tuple(pair) for pair in codes if len(pair) == 2 and None not in pair), None)
        if cell is None or isinstance(cost, str) or not np.isfinite(cost):
            raise OptionError(
                f"--cost {pair}={cost}: write TRUE:PREDICTED=NUMBER, with classes from "
                f"{listing(classes.labels)}."
            )
        costs[cell] = cost
    return list(costs.tolist())
