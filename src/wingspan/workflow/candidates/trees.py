"""Boosted trees as a candidate."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wingspan.workflow.candidates.base import Candidate, Context, Setup, Steps

NAMES = ("trees",)


def plan(context: Context) -> list[Candidate]:
    wanted = context.problem.kind == "table" and context.options.model in ("auto", "trees")
    return [Candidate("trees", _build, _carry_rounds, share=4)] if wanted else []


def _build(setup: Setup) -> Steps:
    # Loaded only when it is used: on macOS, LightGBM and torch can crash in one process.
    from wingspan.trees import TreesClassifier, TreesRegressor

    problem, folds = setup.problem, setup.folds
    learner = TreesClassifier if problem.target.task == "classification" else TreesRegressor
    trees = learner(
        categorical=[i for i, kind in enumerate(problem.kinds) if kind == "category"],
        cv=folds,
        # The rows held out for stopping matter where rows are few, or where they are the latest.
        refit=len(problem.y) < 10_000 or problem.dependence.times is not None,
        max_seconds=setup.seconds,
        n_jobs=setup.jobs,
        random_state=setup.options.seed,
    )
    return [trees if folds else trees.set_params(early_stopping=False, n_estimators=100)]


def _carry_rounds(learners: Sequence[Any]) -> dict[str, Any]:
    first = learners[0]
    rounds = np.mean([learner.n_estimators_ for learner in learners])
    return {
        "early_stopping": False,
        "n_estimators": round(1.15 * rounds),  # More rows support more rounds.
        "learning_rate": first.params_["learning_rate"],
        "num_leaves": first.params_["num_leaves"],
    }
