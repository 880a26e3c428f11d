"""Linear models as candidates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from wingspan import linear
from wingspan.errors import OptionError
from wingspan.features.design import Design
from wingspan.workflow.candidates.base import Candidate, Context, Setup, Steps, dense_width
from wingspan.workflow.problem import Problem

_LOGISTIC = [1e3, 1e2, 10, 1, 0.1, 0.01]
_SQUARES = [1e4, 1e3, 300, 100, 30, 10, 1, 0.1, 1e-2, 1e-4, 1e-6]
_SHRINKAGE = [1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9]
_RAMPS = {"pieces": 12, "append": True}
_SPARSE = (
    linear.LeastSquaresClassifier,
    linear.LeastSquaresRegressor,
    linear.LogisticClassifier,
    linear.MarginClassifier,
    linear.Perceptron,
)
_CALIBRATED = {"probability": True}  # A saved model gives probabilities.


@dataclass(frozen=True)
class _Recipe:
    learner: type
    candidates: Sequence[float] = ()  # Of the setting that is chosen on folds.
    settings: Mapping[str, Any] = field(default_factory=dict)
    tuned: str = "alpha"
    levels: int = 500  # Of each category.
    ranks: Mapping[str, Any] | None = None  # Settings of `Ranks`, if numbers pass through it.

    @property
    def is_dense(self) -> bool:
        """Whether a column for every n-gram would be too many."""
        return self.learner not in _SPARSE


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
        "additive": _Recipe(linear.LogisticClassifier, _LOGISTIC[1:-1], ranks=_RAMPS),
        "polynomial": _Recipe(linear.BasisClassifier, _LOGISTIC[:-1], levels=12),
        "radial-basis": _Recipe(linear.BasisClassifier, [1, 0.1, 0.01, 1e-3], {"basis": "radial"}),
    },
    "regression": {
        "least-squares": _Recipe(linear.LeastSquaresRegressor, _SQUARES),
        "piecewise": _Recipe(linear.PiecewiseRegressor, [100, 10, 1, 0.1, 1e-3]),
        "additive": _Recipe(linear.LeastSquaresRegressor, _SQUARES, ranks=_RAMPS),
        "polynomial": _Recipe(linear.BasisRegressor, _SQUARES, levels=12),
        "radial-basis": _Recipe(linear.BasisRegressor, _SQUARES[5:], {"basis": "radial"}),
    },
}
_PLAIN = {"classification": "logistic", "regression": "least-squares"}
_CURVED = ("piecewise", "additive", "polynomial", "radial-basis")
_MOST_WORK = 1e10  # Rows times the square of the weights, for a feature map to be worth trying.

NAMES = tuple(_RECIPES["classification"])


def plan(context: Context) -> list[Candidate]:
    problem, options = context.problem, context.options
    if problem.kind != "table":
        return []
    if options.model == "auto":
        return _portfolio(problem)
    recipe = _RECIPES[problem.target.task].get(options.model)
    if recipe is None:
        return []
    if "probability" in recipe.settings and options.set.get("probability", True) is not True:
        raise OptionError("--set probability: a saved model always gives probabilities.")
    return [_candidate(options.model, recipe)]


def _portfolio(problem: Problem) -> list[Candidate]:
    recipes, plain = _RECIPES[problem.target.task], _PLAIN[problem.target.task]
    found = [_candidate(plain, recipes[plain], turn=1, stays=True)]
    rows, numbers = len(problem.y), problem.kinds.count("number")
    width = dense_width(problem, 12)
    sets = 1 if problem.y.ndim > 1 else problem.outputs - 1  # Of weights, fitted together.
    centres = int(np.clip(rows // 4, 50, 400))
    radial = replace(recipes["radial-basis"], settings={"basis": "radial", "n_centres": centres})
    for name, recipe, turn, features in [
        ("additive", recipes["additive"], 7, (width + 12 * numbers) * bool(numbers)),
        ("radial-basis", replace(radial, ranks={}), 9, centres),
        ("polynomial", replace(recipes["polynomial"], ranks={}), 13, width**2 // 2 * (width <= 30)),
    ]:
        if 0 < rows * (features * sets) ** 2 <= _MOST_WORK:
            found.append(_candidate(name, recipe, turn=turn))
    if problem.y.ndim == 1 and problem.outputs * width**2 <= 2e6 and "text" not in problem.kinds:
        gaussian = replace(recipes["gaussian"], settings={"covariance": "per-class"}, levels=12)
        found.append(replace(_candidate("gaussian", gaussian, turn=11), complexity=1))
    return found


def _candidate(name: str, recipe: _Recipe, **more: Any) -> Candidate:
    build, chosen = partial(_build, recipe), partial(_chosen, recipe)
    return Candidate(
        name, build, _carry, chosen, complexity=int(name in _CURVED), paced=False, **more
    )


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
    steps, kinds = setup.digested() if recipe.is_dense else ([], list(setup.kinds))
    if recipe.ranks is not None:
        steps.append(setup.ranks(kinds, **recipe.ranks))
        kinds = steps[-1].kinds_out
    return [*steps, Design(kinds, recipe.levels), learner]


def _chosen(recipe: _Recipe, learner: Any) -> dict[str, float]:
    return {recipe.tuned: float(getattr(learner, f"{recipe.tuned}_"))} if recipe.candidates else {}


def _carry(chosen: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The median of each choice."""
    return {
        name: sorted(each[name] for each in chosen)[(len(chosen) - 1) // 2] for name in chosen[0]
    }
