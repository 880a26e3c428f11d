"""Linear models as candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from wingspan import linear
from wingspan.errors import OptionError
from wingspan.features.design import Design
from wingspan.features.fourier import RandomFourier
from wingspan.features.pairs import MOST_PAIRS, PaddedPairs
from wingspan.tasks import Task
from wingspan.workflow.candidates.base import (
    Candidate,
    Context,
    Family,
    Pipeline,
    Racing,
    Refit,
    Settings,
    Setup,
    dense_width,
    has_pairs,
)
from wingspan.workflow.problem import Problem

_LOGISTIC = [1e3, 1e2, 10, 1, 0.1, 0.01]
_SQUARES = [1e4, 1e3, 300, 100, 30, 10, 1, 0.1, 1e-2, 1e-4, 1e-6]
_SHRINKAGE = [1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9]
_ON_WAVES = [1, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3]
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
    candidates: Sequence[float] = ()  # The values that are tried for the `tuned` setting.
    settings: Settings = field(default_factory=dict)
    tuned: str = "alpha"
    levels: int = 500  # The most levels of each category that get a column.
    bins: Settings | None = None  # Settings of `QuantileBins`, if numbers pass through it.
    pairs: bool = False  # Whether it also reads sums, differences and ratios of two numbers.
    waves: int = 0  # The number of random Fourier features, if it learns from those.

    @property
    def is_dense(self) -> bool:
        """Whether a column for every n-gram would be too many."""
        return self.learner not in _SPARSE or bool(self.waves)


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
        "additive": _Recipe(linear.LogisticClassifier, _LOGISTIC[1:-1], bins=_RAMPS),
        "polynomial": _Recipe(linear.BasisClassifier, _LOGISTIC[:-1], levels=12),
        "radial-basis": _Recipe(linear.BasisClassifier, [1, 0.1, 0.01, 1e-3], {"basis": "radial"}),
        "fourier": _Recipe(
            linear.LogisticClassifier, _ON_WAVES[::2], {"tol": 1e-3}, levels=12, waves=512
        ),
    },
    "regression": {
        "least-squares": _Recipe(linear.LeastSquaresRegressor, _SQUARES),
        "piecewise": _Recipe(linear.PiecewiseRegressor, [100, 10, 1, 0.1, 1e-3]),
        "additive": _Recipe(linear.LeastSquaresRegressor, _SQUARES, bins=_RAMPS),
        "polynomial": _Recipe(linear.BasisRegressor, _SQUARES, levels=12),
        "radial-basis": _Recipe(linear.BasisRegressor, _SQUARES[5:], {"basis": "radial"}),
        "fourier": _Recipe(
            linear.LeastSquaresRegressor, [10, 3, *_ON_WAVES, 1e-4, 1e-5], levels=12, waves=1536
        ),
    },
}
_CURVED = ("piecewise", "additive", "additive, pairs", "polynomial", "radial-basis", "fourier")
_WIDE = {"text", "embedding"}  # The types of feature that come by the hundred.
_MANY_CLASSES = 100
_MOST_SCALES = 400  # The most columns for which length scales are learned.
_MOST_WORK = 1e10  # Rows times the square of the weights, for a feature map to be worth trying.
_LITTLE_WORK = 1e8  # A feature map with less is tried early, since it takes next to no time.


def plan(context: Context) -> list[Candidate]:
    problem, options = context.problem, context.options
    if options.model == "auto":
        return [following(problem.task, each) for each in _portfolio(problem)]
    recipe = _recipes(problem.task).get(options.model)
    if recipe is None:
        return []
    if "probability" in recipe.settings and options.set.get("probability", True) is not True:
        raise OptionError("--set probability: a saved model always gives probabilities.")
    return [following(problem.task, _candidate(options.model, recipe, Racing()))]


def following(task: Task, candidate: Candidate) -> Candidate:
    """Adapt a linear candidate to a loss that its learner does not minimise by itself."""
    if task.loss in ("log", "squared"):
        return candidate
    wrap = partial(linear.PerTargetRegressor, loss=task.loss, quantile=task.quantile)
    return replace(candidate, wrap=wrap, refit=Refit(cost=1.5))


def _recipes(task: Task) -> dict[str, _Recipe]:
    """Each tag of a multi-label task gets a classifier of its own."""
    return _RECIPES["classification" if task.loss == "binary" else task.learned_as]


def _portfolio(problem: Problem) -> list[Candidate]:
    task, recipes = problem.task, _recipes(problem.task)
    plain = "logistic" if "logistic" in recipes else "least-squares"
    fits = {"log": 1, "squared": 1, "binary": task.outputs}.get(task.loss, 10 * task.outputs)
    found = [_candidate(plain, recipes[plain], Racing(1, stays=True))]
    rows, numbers = len(problem.y), problem.feature_types.count("number")
    width = dense_width(problem, 12)
    sets = problem.task.pick(problem.task.outputs - 1, 1)  # The sets of weights in one fit.
    centres = int(np.clip(rows // 4, 50, 400))
    radial = replace(recipes["radial-basis"], settings={"basis": "radial", "n_centres": centres})
    smooth, has_columns = recipes["fourier"], problem.kind.form == "matrix"
    smooth = replace(smooth, waves=smooth.waves if rows <= 3000 else min(smooth.waves, 768))
    for name, recipe, turn, features in [
        ("additive", recipes["additive"], 7, width + 12 * numbers if numbers else 0),
        (
            "additive, pairs",
            replace(recipes["additive"], pairs=True),
            7,
            width + 12 * (numbers + MOST_PAIRS) if has_pairs(problem) else 0,
        ),
        (
            "fourier",
            smooth,
            6 if rows >= 2000 and has_columns and task.class_names else 3,
            int(smooth.waves / sets**0.5) if numbers and width <= _MOST_SCALES else 0,
        ),
        ("radial-basis", replace(radial, bins={}), 9, centres),
        (
            "polynomial",
            replace(recipes["polynomial"], bins={}),
            13,
            width**2 // 2 if width <= 30 else 0,
        ),
    ]:
        if 0 < fits * rows * (features * sets) ** 2 <= _MOST_WORK:
            # The mean of the folds' fits evens out the chance in their random features.
            is_bagged = name in ("fourier", "radial-basis") and rows < 2000
            is_quick = fits * rows * features**2 * sets <= _LITTLE_WORK and has_columns
            racing = Racing(min(turn, 3) if is_quick else turn, bagged=is_bagged)
            found.append(_candidate(name, recipe, racing))
    if (
        task.class_names
        and problem.task.outputs * width**2 <= 2e6
        and "text" not in problem.feature_types
    ):
        gaussian = replace(recipes["gaussian"], settings={"covariance": "per-class"}, levels=12)
        found.append(replace(_candidate("gaussian", gaussian, Racing(11)), complexity=1))
    if len(problem.task.class_names) > _MANY_CLASSES and "text" not in problem.feature_types:
        shared = _candidate("gaussian, shared covariance", recipes["gaussian"], Racing(0))
        found.append(shared)  # It needs one pass, however many classes there are.
    return found


def _candidate(name: str, recipe: _Recipe, racing: Racing) -> Candidate:
    refit = Refit(partial(_chosen, recipe), _carry)
    return Candidate(
        name,
        partial(_build, recipe),
        refit=refit,
        racing=racing,
        complexity=int(name in _CURVED),
        paced=False,
    )


def _build(recipe: _Recipe, setup: Setup) -> Pipeline:
    learner = recipe.learner(**recipe.settings)
    known = learner.get_params()
    offered: dict[str, Any] = {"n_jobs": setup.jobs, "random_state": setup.options.seed}
    if recipe.learner is linear.LogisticClassifier and _WIDE & set(setup.problem.feature_types):
        offered["tol"] = 2e-3  # More digits change no score, and take thrice the time.
    if "cv" in known:
        offered["cv"] = folds = setup.folds
        if recipe.candidates:
            # Rows that cannot be split get the learner's own penalty, or a little shrinkage.
            offered[recipe.tuned] = list(recipe.candidates) if folds else known[recipe.tuned] or 0.1
    learner.set_params(**{name: value for name, value in offered.items() if name in known})
    steps, feature_types = (
        setup.text_steps() if recipe.is_dense else ([], list(setup.feature_types))
    )
    if recipe.pairs:
        steps.append(pairs := PaddedPairs(feature_types, setup.task, setup.seed))
        feature_types = pairs.feature_types_out
    if recipe.bins is not None:
        steps.append(bins := setup.quantile_bins(feature_types, **recipe.bins))
        feature_types = bins.feature_types_out
    steps.append(Design(feature_types, recipe.levels))
    if recipe.waves:
        steps.append(RandomFourier(setup.task, recipe.waves, setup.seed))
    return Pipeline(steps, learner)


def _chosen(recipe: _Recipe, learner: object) -> dict[str, float]:
    return {recipe.tuned: float(getattr(learner, f"{recipe.tuned}_"))} if recipe.candidates else {}


def _carry(chosen: Sequence[Settings]) -> dict[str, Any]:
    """Take the median of each choice."""
    return {
        name: sorted(each[name] for each in chosen)[(len(chosen) - 1) // 2] for name in chosen[0]
    }


FAMILY = Family(tuple(_RECIPES["classification"]), plan)
