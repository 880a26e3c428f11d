"""Boosted trees and forests as candidates."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from wingspan.workflow.candidates.base import Candidate, Context, Setup, Steps
from wingspan.workflow.problem import Problem

NAMES = ("trees", "forest")

_PAIRS = "pairs"  # A setting of the candidate, not of its learner.
_SHORT = {
    "num_leaves": "leaves",
    "min_child_samples": "leaf size",
    "colsample_bytree": "columns",
    "learning_rate": "rate",
}


def plan(context: Context) -> list[Candidate]:
    problem, asked = context.problem, context.options.model
    if problem.kind != "table":
        return []
    if asked == "forest":
        build = partial(_build_forest, {"n_estimators": 300, "max_leaves": 600_000})
        return [Candidate("forest", build, complexity=2, memorises=True)]
    if asked != "auto":
        return [_boosted("trees", {})] * (asked == "trees")
    portfolio = [_boosted("trees", {}, turn=2, stays=True), _forest("forest", {}, turn=3)]
    if len(problem.y) >= 100:  # Fewer rows cannot tell settings apart.
        portfolio += [
            _boosted(f"trees, {name}", settings, turn=6 + 2 * i, after="trees")
            for i, (name, settings) in enumerate(_other_settings(problem).items())
        ]
    if _has_pairs(problem):
        portfolio.append(_boosted("trees, pairs", {_PAIRS: True}, turn=4))
        portfolio.append(_forest("forest, pairs", {_PAIRS: True}, turn=5, after="forest"))
    return portfolio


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
    is_amount = problem.y.ndim > 1 and problem.y.min() >= 0
    return {"log link": {"log_link": True}, **others} if is_amount else others


def _has_pairs(problem: Problem) -> bool:
    from wingspan.features.pairs import measurements

    is_telling = len(problem.y) >= 1000 and problem.outputs <= 30
    return is_telling and len(measurements(problem.x, problem.kinds)) >= 2


def _forest(name: str, settings: Mapping[str, Any], **more: Any) -> Candidate:
    """It leans on the nearest rows, so one forest of all rows beats the mean of the folds'."""
    return Candidate(
        name,
        partial(_build_forest, settings),
        _carry_forest,
        _chosen_forest,
        complexity=2,
        memorises=True,
        refit_cost=2.6,
        **more,
    )


def _boosted(name: str, settings: Mapping[str, Any], **more: Any) -> Candidate:
    return Candidate(
        name,
        partial(_build, settings),
        _carry_rounds,
        _chosen,
        complexity=2,
        watches=True,
        bagged=True,
        variants=partial(_variants, name.partition(" (")[0], settings),
        **more,
    )


def _variants(stem: str, settings: Mapping[str, Any], chosen: Mapping[str, Any]) -> list[Candidate]:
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
        found += [_boosted(f"{stem} ({shown})", merged)] * (merged != settings)
    return found


def _build(settings: Mapping[str, Any], setup: Setup) -> Steps:
    # Loaded only when it is used: on macOS, LightGBM and torch can crash in one process.
    from wingspan.trees import TreesClassifier, TreesRegressor

    problem, folds, (steps, kinds, own) = setup.problem, setup.folds, _first_steps(settings, setup)
    learner = TreesClassifier if problem.target.task == "classification" else TreesRegressor
    trees = learner(
        categorical=[i for i, kind in enumerate(kinds) if kind == "category"],
        cv=folds[: 3 if len(setup.rows) * len(kinds) < 500_000 else 1],  # Each is binned anew.
        # The rows held out for stopping matter where rows are few, or where they are the latest.
        refit=len(problem.y) < 10_000 or problem.dependence.times is not None,
        max_seconds=0.8 * setup.seconds,  # The rest is for predicting, and for the graph.
        n_jobs=setup.jobs,
        random_state=setup.seed,
        **own,
    )
    return [*steps, trees if folds else trees.set_params(early_stopping=False, n_estimators=100)]


def _build_forest(settings: Mapping[str, Any], setup: Setup) -> Steps:
    from wingspan.trees import ForestClassifier, ForestRegressor

    steps, _, own = _first_steps(settings, setup)
    learner = ForestClassifier if setup.problem.y.ndim == 1 else ForestRegressor
    return [*steps, learner(max_seconds=setup.seconds, random_state=setup.seed, **own)]


def _first_steps(settings: Mapping[str, Any], setup: Setup) -> tuple[Steps, list[str], Any]:
    """Also the kinds of the columns before any pairs, and the learner's own settings."""
    from wingspan.features.pairs import Pairs

    (steps, kinds), own = setup.digested(), dict(settings)
    return steps + [Pairs(kinds, setup.seed)] * own.pop(_PAIRS, False), kinds, own


def _chosen_forest(forest: Any) -> dict[str, Any]:
    smoothing = {"smoothing": forest.smoothing_} if hasattr(forest, "smoothing_") else {}
    return {"n_estimators": len(forest.trees_), **smoothing}


def _carry_forest(chosen: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Twice the trees, with the smoothing under which its weight in the ensemble was learned."""
    return {**chosen[0], "n_estimators": 2 * chosen[0]["n_estimators"], "max_leaves": 300_000}


def _chosen(trees: Any) -> dict[str, Any]:
    kept = {name: trees.params_[name] for name in ("learning_rate", "num_leaves")}
    return kept | {"rounds": trees.n_estimators_}


def _carry_rounds(chosen: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    rounds = np.mean([each["rounds"] for each in chosen])
    return {
        "early_stopping": False,
        "n_estimators": round(1.15 * rounds),  # More rows support more rounds.
        "learning_rate": chosen[0]["learning_rate"],
        "num_leaves": chosen[0]["num_leaves"],
    }
