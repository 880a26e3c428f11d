"""The learners that `fit` can try, and how each is set up for a problem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wingspan.data.design import Design
from wingspan.errors import OptionError
from wingspan.evaluation.splits import Fold
from wingspan.linear import LeastSquaresRegressor, LogisticClassifier
from wingspan.trees import TreesClassifier, TreesRegressor
from wingspan.workflow.options import Options, unknown
from wingspan.workflow.problem import Problem

Steps = list[Any]  # Transformers, then a learner. Each has `to_onnx`.


@dataclass(frozen=True)
class Setup:
    """What one fit is given."""

    problem: Problem
    folds: list[Fold]  # Within its training rows, for early stopping and penalties.
    seconds: float
    jobs: int
    seed: int


@dataclass(frozen=True)
class Candidate:
    name: str
    tasks: tuple[str, ...]
    build: Callable[[Setup], Steps]
    # The settings that the folds' learners chose, so that the final fit need not choose again.
    carry: Callable[[Sequence[Any]], dict[str, Any]]
    share: float = 1  # Its claim on the budget.


def _linear(learner: type, penalties: Sequence[float]) -> Callable[[Setup], Steps]:
    def build(setup: Setup) -> Steps:
        choice = {"alpha": list(penalties), "cv": setup.folds} if setup.folds else {"alpha": 1.0}
        return [Design(setup.problem.schema.kinds), learner(**choice, n_jobs=setup.jobs)]

    return build


def _carry_penalty(learners: Sequence[Any]) -> dict[str, Any]:
    return {"alpha": sorted(learner.alpha_ for learner in learners)[(len(learners) - 1) // 2]}


def _trees(setup: Setup) -> Steps:
    problem = setup.problem
    learner = TreesClassifier if problem.target.task == "classification" else TreesRegressor
    trees = learner(
        categorical=[i for i, kind in enumerate(problem.schema.kinds) if kind == "category"],
        cv=setup.folds,
        # The rows held out for stopping matter where rows are few, or where they are the latest.
        refit=len(problem.y) < 10_000 or problem.dependence.times is not None,
        max_seconds=setup.seconds,
        n_jobs=setup.jobs,
        random_state=setup.seed,
    )
    return [trees if setup.folds else trees.set_params(early_stopping=False, n_estimators=100)]


def _carry_rounds(learners: Sequence[Any]) -> dict[str, Any]:
    first = learners[0]
    rounds = np.mean([learner.n_estimators_ for learner in learners])
    return {
        "early_stopping": False,
        "n_estimators": round(1.15 * rounds),  # More rows support more rounds.
        "learning_rate": first.params_["learning_rate"],
        "num_leaves": first.params_["num_leaves"],
    }


_BOTH = ("classification", "regression")
CANDIDATES = [
    Candidate(
        "logistic",
        ("classification",),
        _linear(LogisticClassifier, [1e3, 1e2, 10, 1, 0.1, 0.01]),
        _carry_penalty,
    ),
    Candidate(
        "least-squares",
        ("regression",),
        _linear(LeastSquaresRegressor, [1e4, 1e3, 300, 100, 30, 10, 1, 0.1, 1e-2, 1e-4, 1e-6]),
        _carry_penalty,
    ),
    Candidate("trees", _BOTH, _trees, _carry_rounds, share=4),
]


def choose_candidates(problem: Problem, options: Options) -> list[Candidate]:
    """Cheapest first."""
    task = problem.target.task
    suited = [candidate for candidate in CANDIDATES if task in candidate.tasks]
    if options.model == "auto":
        return suited
    if options.model not in (names := [candidate.name for candidate in CANDIDATES]):
        raise unknown("--model", options.model, ["auto", *names])
    named = [candidate for candidate in suited if candidate.name == options.model]
    if not named:
        raise OptionError(
            f"--model {options.model} does not do {task}. Choose from "
            f"{', '.join(candidate.name for candidate in suited)}, or pass another --task."
        )
    return named
