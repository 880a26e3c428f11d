"""For columns of many levels, such as users and items: learners on the effects of those levels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from wingspan.arrays import Floats
from wingspan.evaluation import structure, suspects
from wingspan.evaluation.splits import parts_of
from wingspan.evaluation.variables import Variable, neighbours, placed, ranks
from wingspan.features.embeddings import EmbeddingView
from wingspan.features.level_effects import LevelEffects
from wingspan.privacy import FEWEST_ROWS
from wingspan.workflow.candidates.base import Build, Candidate, Pipeline, Setup, behind
from wingspan.workflow.problem import Problem

_MANY_LEVELS, _MOST_COLUMNS, _LEAST_ROWS = 25, 12, 500
_MANY_VALUES, _STANDARD_ERRORS, _ROWS_TO_JUDGE, _COLUMNS_TO_JUDGE = 100, 4, 20_000, 200
_TREES = 2  # This is their complexity.
_SHARE = 0.3  # The most of a fit's time that the effects may take.


def with_level_effects(problem: Problem, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Add a copy of each candidate that always stays, if the table has such columns.

    Only trees still read an id as a number. Other learners would extrapolate from a new one.
    """
    columns = problem.schema.input_columns if len(problem.y) >= _LEAST_ROWS else ()
    found = {
        each.name: (each, start, levels)
        for start, each in placed(columns, problem.matrix)
        if (levels := _levels(each)) >= _MANY_LEVELS
    }
    if not found:
        return list(candidates)
    pair = [each.name for each in suspects.crossed([each for each, _, _ in found.values()])]
    names = sorted(found, key=lambda name: (name not in pair, -found[name][2]))[:_MOST_COLUMNS]
    is_crossed = len(names) > 1 and problem.task.outputs <= 2
    build = partial(_build, [found[name][1] for name in names], is_crossed)
    copies = [
        replace(
            each,
            name=f"{each.name}, level effects",
            build=partial(build, each.complexity == _TREES, each.build),
            racing=replace(each.racing, turn=0 if pair else 3, stays=False, variants=None),
        )
        for each in candidates
        if each.racing.stays
    ]
    ids = [found[name][1] for name in names if found[name][0].type == "number"]
    has_others = len(ids) < len(problem.feature_types)
    return copies + [
        each if not ids or each.complexity == _TREES else _without(ids, each)
        for each in candidates
        if has_others or each.complexity == _TREES
    ]


def value_effects(problem: Problem, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Copy the default trees, with an effect for each value of the measurements that need one.

    Rows with just the same reading or price often share a day or a product that no column names.
    """
    if len(problem.y) < _LEAST_ROWS or problem.task.outputs > 2:
        return []
    rows = np.random.default_rng(0).permutation(len(problem.y))[:_ROWS_TO_JUDGE]
    target = ranks(problem.task.as_numbers(problem.y[rows], 1))[:, 0]
    columns = placed(problem.schema.input_columns[:_COLUMNS_TO_JUDGE], problem.matrix)
    found = [
        start
        for start, each in columns
        if each.type == "number" and _are_ties_alike(each.values[rows], target)
        if not _levels(each)
    ]
    return [
        replace(
            each,
            name=f"{each.name}, value effects",
            build=partial(_build, found[:_MOST_COLUMNS], False, True, each.build),
            racing=replace(each.racing, stays=False, variants=None),
        )
        for each in candidates
        if found and each.racing.stays and each.complexity == _TREES
    ]


def _are_ties_alike(values: Floats, target: Floats) -> bool:
    """Say whether rows of one value are closer in the target than those of adjacent values."""
    before, after = neighbours(values)
    gaps, is_tie = np.abs(target[before] - target[after]), values[before] == values[after]
    ties, steps = gaps[is_tie], gaps[~is_tie]
    if len(steps) < _MANY_VALUES or len(ties) < len(steps):
        return False
    error = np.sqrt(steps.var() / len(steps) + ties.var() / len(ties))
    return bool(steps.mean() - ties.mean() > _STANDARD_ERRORS * error)


def _without(ids: Sequence[int], candidate: Candidate) -> Candidate:
    build = partial(_build_without, ids, candidate.build)
    return replace(candidate, build=build, racing=replace(candidate.racing, variants=None))


def _build_without(ids: Sequence[int], build: Build, setup: Setup) -> Pipeline:
    others = np.setdiff1d(np.arange(len(setup.feature_types)), ids)
    return behind(EmbeddingView(setup.feature_types, others, [], "whole", setup.task), build, setup)


def _levels(column: Variable) -> int:
    """Count the levels that recur, in a category or in whole numbers that name something."""
    is_name = structure.is_named(column) or structure.names_items(column)
    if column.type != "category" and not (column.type == "number" and is_name):
        return 0
    values, counts = np.unique(column.values[~np.isnan(column.values)], return_counts=True)
    return 0 if (values % 1).any() else int((counts >= FEWEST_ROWS).sum())


def _build(
    columns: Sequence[int], is_crossed: bool, keeps_ids: bool, build: Build, setup: Setup
) -> Pipeline:
    parts, seconds = parts_of(setup.split(5), len(setup.rows)), _SHARE * setup.seconds
    step = LevelEffects(
        setup.feature_types, setup.task, columns, is_crossed, parts, seconds, keeps_ids
    )
    return behind(step, build, replace(setup, seconds=setup.seconds - seconds))
