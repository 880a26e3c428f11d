"""Boosted trees and forests as candidates."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wingspan.errors import WingspanError
from wingspan.features.pairs import Pairs
from wingspan.trees import (
    ForestClassifier,
    ForestRegressor,
    TreesClassifier,
    TreesRegressor,
    boosting,
)
from wingspan.workflow.candidates.base import (
    Candidate,
    Context,
    Family,
    Pipeline,
    Racing,
    Refit,
    Settings,
    Setup,
    Transformer,
    dense_width,
    has_pairs,
)
from wingspan.workflow.candidates.smaller import fewer_rounds, sparser_forest
from wingspan.workflow.problem import Problem

log = logging.getLogger(__name__)

_PAIRS = "pairs"  # A setting of the candidate, not of its learner.
_SHORT = {
    "num_leaves": "leaves",
    "min_child_samples": "leaf size",
    "colsample_bytree": "columns",
    "learning_rate": "rate",
}


def plan(context: Context) -> list[Candidate]:
    problem, asked = context.problem, context.options.model
    if asked == "forest":
        build = partial(_build_forest, {"n_estimators": 300, "max_leaves": 600_000})
        refit = Refit(_chosen_forest, growth=1.25)
        return [
            Candidate(
                "forest", build, refit=refit, complexity=2, memorises=True, smaller=sparser_forest
            )
        ]
    if asked != "auto":
        return [_boosted("trees", {}, Racing())] if asked == "trees" else []
    portfolio = [_boosted("trees", {}, Racing(2, stays=True)), _forest("forest", {}, Racing(3))]
    if len(problem.y) >= 100:  # Fewer rows cannot tell settings apart.
        portfolio += [
            _boosted(f"trees, {name}", settings, Racing(6 + 2 * i, after="trees"))
            for i, (name, settings) in enumerate(_other_settings(problem).items())
        ]
    if has_pairs(problem):
        portfolio.append(_boosted("trees, pairs", {_PAIRS: True}, Racing(5)))
        portfolio.append(_forest("forest, pairs", {_PAIRS: True}, Racing(5, after="forest")))
    if problem.task.quantile:  # A forest gives means.
        portfolio = [each for each in portfolio if each.watches]
    return portfolio if _can_boost(context) else [each for each in portfolio if not each.watches]


def _can_boost(context: Context) -> bool:
    try:
        boosting.require_lightgbm()
    except WingspanError as error:
        log.warning(f"The search goes on without boosted trees. {error}")
        return False
    problem = context.problem
    classes = len(problem.task.class_names)
    seconds = boosting.round_seconds(len(problem.y) * dense_width(problem, 1), classes, 1)
    budget = context.options.budget or problem.kind.budget
    return not boosting.are_rounds_too_slow(seconds, classes, budget / 10)


def _other_settings(problem: Problem) -> dict[str, dict[str, Any]]:
    leaves = int(np.clip(len(problem.y) // 40, 16, 128))
    others: dict[str, dict[str, Any]] = {
        "shallow": {
            "max_depth": 5,
            "num_leaves": min(leaves // 2, 32),
            "colsample_bytree": 0.4,
            "max_cat_to_onehot": 100,
        },
        "random splits": {"extra_trees": True, "colsample_bytree": 1, "num_leaves": leaves // 2},
        "deep": {"num_leaves": leaves, "subsample": 0.7, "colsample_bytree": 0.8},
    }
    is_amount = problem.task.loss == "squared" and problem.y.min() >= 0
    return {"log link": {"log_link": True}, **others} if is_amount else others


def _forest(name: str, settings: Settings, racing: Racing) -> Candidate:
    """It leans on the nearest rows, so one forest of all rows beats the mean of the folds'."""
    build, refit = (
        partial(_build_forest, settings),
        Refit(_chosen_forest, _carry_forest, cost=3, growth=2.5),
    )
    return Candidate(
        name,
        build,
        refit=refit,
        racing=racing,
        complexity=2,
        memorises=True,
        smaller=sparser_forest,
    )


def _boosted(name: str, settings: Settings, racing: Racing) -> Candidate:
    variants = partial(_variants, name.partition(" (")[0], settings)
    return Candidate(
        name,
        partial(_build, settings),
        refit=Refit(_chosen, _carry_rounds, growth=1.2, joins_bag=True),
        racing=replace(racing, bagged=True, variants=variants),
        complexity=2,
        watches=True,
        smaller=fewer_rounds,
    )


def _variants(stem: str, settings: Settings, chosen: Settings) -> list[Candidate]:
    leaves = chosen["num_leaves"]
    changes = [
        {"learning_rate": round(chosen["learning_rate"] / 2.5, 4)},
        {"num_leaves": max(3, leaves // 2)},
        {"num_leaves": min(2 ** settings.get("max_depth", 9), leaves * 2)},
        {"colsample_bytree": 0.3 if settings.get("colsample_bytree", 1) > 0.3 else 0.9},
        {"min_child_samples": 40 if settings.get("min_child_samples", 0) < 40 else 5},
    ]
    found = []
    for change in changes:
        merged = {**settings, **change}
        shown = ", ".join(
            f"{short} {merged[key]}" for key, short in _SHORT.items() if key in merged
        )
        if merged != settings:
            found.append(_boosted(f"{stem} ({shown})", merged, Racing()))
    return found


def _build(settings: Settings, setup: Setup) -> Pipeline:
    problem, folds, (steps, feature_types, own) = (
        setup.problem,
        setup.folds,
        _first_steps(settings, setup),
    )
    learner = setup.task.pick(TreesClassifier, TreesRegressor)
    trees = learner(
        categorical=[i for i, kind in enumerate(feature_types) if kind == "category"],
        cv=folds[
            : 3 if len(setup.rows) * len(feature_types) < 500_000 else 1
        ],  # Each is binned anew.
        # The rows held out for stopping matter where rows are few, or where they are the latest.
        refit=len(problem.y) < 10_000 or problem.dependence.times is not None,
        max_seconds=0.8 * setup.seconds,  # The rest is for predicting, and for the graph.
        n_jobs=setup.jobs,
        random_state=setup.seed,
        **own,
        **setup.loss_settings,
    )
    if setup.task.loss in ("poisson", "binary"):
        trees.set_params(loss=setup.task.loss)
    return Pipeline(
        steps, trees if folds else trees.set_params(early_stopping=False, n_estimators=100)
    )


def _build_forest(settings: Settings, setup: Setup) -> Pipeline:
    steps, _, own = _first_steps(settings, setup)
    learner = setup.task.pick(ForestClassifier, ForestRegressor)
    return Pipeline(steps, learner(max_seconds=setup.seconds, random_state=setup.seed, **own))


def _first_steps(settings: Settings, setup: Setup) -> tuple[list[Transformer], list[str], Settings]:
    """Return the steps, the feature types before any pairs, and the learner's own settings."""
    (steps, feature_types), own = setup.text_steps(), dict(settings)
    if own.pop(_PAIRS, False):
        steps.append(Pairs(feature_types, setup.task, setup.seed))
    return steps, feature_types, own


def _chosen_forest(forest: ForestClassifier | ForestRegressor) -> dict[str, Any]:
    smoothing = {"smoothing": forest.smoothing_} if hasattr(forest, "smoothing_") else {}
    return {"n_estimators": len(forest.trees_), **smoothing}


def _carry_forest(chosen: Sequence[Settings]) -> dict[str, Any]:
    """Grow twice the trees, with the smoothing under which its share of the blend was set."""
    return {**chosen[0], "n_estimators": 2 * chosen[0]["n_estimators"], "max_leaves": 300_000}


def _chosen(trees: TreesClassifier | TreesRegressor) -> dict[str, Any]:
    kept = {name: trees.params_[name] for name in ("learning_rate", "num_leaves")}
    return kept | {"rounds": trees.n_estimators_, "softening": trees.softening_}


def _carry_rounds(chosen: Sequence[Settings]) -> dict[str, Any]:
    rounds = np.mean([each["rounds"] for each in chosen])
    return {
        "early_stopping": False,
        "n_estimators": round(1.15 * rounds),  # More rows support more rounds.
        "softening": float(np.mean([each["softening"] for each in chosen])),
        "learning_rate": chosen[0]["learning_rate"],
        "num_leaves": chosen[0]["num_leaves"],
    }


FAMILY = Family(("trees", "forest"), plan)
