"""Linear models as candidates."""

from collections.abc import Callable, Sequence
from typing import Any

from wingspan.data.design import Design
from wingspan.linear import LeastSquaresRegressor, LogisticClassifier
from wingspan.workflow.candidates.base import Candidate, Context, Setup, Steps

NAMES = ("logistic", "least-squares")


def plan(context: Context) -> list[Candidate]:
    problem, asked = context.problem, context.options.model
    if problem.target.task == "classification":
        name, build = "logistic", _penalised(LogisticClassifier, [1e3, 1e2, 10, 1, 0.1, 0.01])
    else:
        penalties = [1e4, 1e3, 300, 100, 30, 10, 1, 0.1, 1e-2, 1e-4, 1e-6]
        name, build = "least-squares", _penalised(LeastSquaresRegressor, penalties)
    wanted = problem.kind == "table" and asked in ("auto", name)
    return [Candidate(name, build, _carry_penalty)] if wanted else []


def _penalised(learner: type, penalties: Sequence[float]) -> Callable[[Setup], Steps]:
    def build(setup: Setup) -> Steps:
        folds = setup.folds
        choice = {"alpha": list(penalties), "cv": folds} if folds else {"alpha": 1.0}
        return [Design(setup.problem.kinds), learner(**choice, n_jobs=setup.jobs)]

    return build


def _carry_penalty(learners: Sequence[Any]) -> dict[str, Any]:
    return {"alpha": sorted(learner.alpha_ for learner in learners)[(len(learners) - 1) // 2]}
