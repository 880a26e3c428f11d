"""Linear models as candidates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from wingspan import linear
from wingspan.data.design import Design
from wingspan.errors import OptionError
from wingspan.workflow.candidates.base import Candidate, Context, Setup, Steps

_LOGISTIC = [1e3, 1e2, 10, 1, 0.1, 0.01]
_SQUARES = [1e4, 1e3, 300, 100, 30, 10, 1, 0.1, 1e-2, 1e-4, 1e-6]
_SHRINKAGE = [1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9]
_CALIBRATED = {"probability": True}  # A saved model gives probabilities.


@dataclass(frozen=True)
class _Recipe:
    learner: type
    candidates: Sequence[float] = ()  # Of the setting that is chosen on folds.
    settings: Mapping[str, Any] = field(default_factory=dict)
    tuned: str = "alpha"
    levels: int = 500  # Of each category.


_RECIPES = {
    "classification": {
        "logistic": _Recipe(linear.LogisticClassifier, _LOGISTIC),
        "least-squares": _Recipe(linear.LeastSquaresClassifier, _SQUARES, _CALIBRATED),
        "margin": _Recipe(linear.MarginClassifier, [100, 10, 1, 0.1], _CALIBRATED),
        "perceptron": _Recipe(
            linear.Perceptron, (), {"keep": "average", "max_iter": 100, **_CALIBRATED}
        ),
        "gaussian": _Recipe(linear.GaussianClassifier, _SHRINKAGE, tuned="shrinkage"),
        "threshold": _Recipe(linear.ThresholdClassifier),
        "piecewise": _Recipe(linear.PiecewiseClassifier, [100, 10, 1, 0.1]),
        "polynomial": _Recipe(linear.BasisClassifier, _LOGISTIC[:-1], levels=12),
        "radial-basis": _Recipe(linear.BasisClassifier, [1, 0.1, 0.01, 1e-3], {"basis": "radial"}),
    },
    "regression": {
        "least-squares": _Recipe(linear.LeastSquaresRegressor, _SQUARES),
        "piecewise": _Recipe(linear.PiecewiseRegressor, [100, 10, 1, 0.1, 1e-3]),
        "polynomial": _Recipe(linear.BasisRegressor, _SQUARES, levels=12),
        "radial-basis": _Recipe(linear.BasisRegressor, _SQUARES[5:], {"basis": "radial"}),
    },
}
_AUTO = {"classification": "logistic", "regression": "least-squares"}

NAMES = tuple(_RECIPES["classification"])


def plan(context: Context) -> list[Candidate]:
    problem, options = context.problem, context.options
    name = _AUTO[problem.target.task] if options.model == "auto" else options.model
    recipe = _RECIPES[problem.target.task].get(name)
    if problem.kind != "table" or recipe is None:
        return []
    if "probability" in recipe.settings and options.set.get("probability", True) is not True:
        raise OptionError("--set probability: a saved model always gives probabilities.")
    return [Candidate(name, partial(_build, recipe), partial(_carry, recipe))]


def _build(recipe: _Recipe, setup: Setup) -> Steps:
    learner = recipe.learner(**recipe.settings)
    known = learner.get_params()
    offered: dict[str, Any] = {"n_jobs": setup.jobs, "random_state": setup.options.seed}
    if "cv" in known:
        offered["cv"] = folds = setup.folds
        if recipe.candidates:
            # Rows that cannot be split get the learner's own penalty, or a little shrinkage.
            offered[recipe.tuned] = list(recipe.candidates) if folds else known[recipe.tuned] or 0.1
    learner.set_params(**{name: value for name, value in offered.items() if name in known})
    return [Design(setup.problem.kinds, recipe.levels), learner]


def _carry(recipe: _Recipe, learners: Sequence[Any]) -> dict[str, Any]:
    if not recipe.candidates:
        return {}
    chosen = sorted(getattr(learner, f"{recipe.tuned}_") for learner in learners)
    return {recipe.tuned: chosen[(len(chosen) - 1) // 2]}
