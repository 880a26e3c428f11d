"""For columns of many levels, such as users and items: learners on the effects of those levels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from wingspan.evaluation import structure, suspects
from wingspan.evaluation.variables import Variable
from wingspan.features.level_effects import LevelEffects
from wingspan.workflow.candidates.base import Candidate, Pipeline, Setup
from wingspan.workflow.problem import Problem

_MANY_LEVELS, _MOST_COLUMNS, _LEAST_ROWS = 25, 12, 500
_SHARE = 0.3  # The most of a fit's time that the effects may take.


def with_level_effects(problem: Problem, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Copy each candidate that always stays, if the table has such columns."""
    found, start = {}, 0
    for column in problem.schema.input_columns if len(problem.y) >= _LEAST_ROWS else ():
        each = Variable(column.name, column.type, problem.matrix[:, start])
        if (levels := _levels(each)) >= _MANY_LEVELS:
            found[each.name] = each, start, levels
        start += len(column.feature_types)
    if not found:
        return []
    pair = [each.name for each in suspects.crossed([each for each, _, _ in found.values()])]
    names = sorted(found, key=lambda name: (name not in pair, -found[name][2]))[:_MOST_COLUMNS]
    is_crossed = len(names) > 1 and problem.task.outputs <= 2
    build = partial(_build, [found[name][1] for name in names], is_crossed)
    return [
        replace(
            each,
            name=f"{each.name}, level effects",
            build=partial(build, each.build),
            racing=replace(each.racing, turn=0 if pair else 3, stays=False, variants=None),
        )
        for each in candidates
        if each.racing.stays
    ]


def _levels(column: Variable) -> int:
    """Count the levels that recur, in a category or in whole numbers that name something."""
    is_name = structure.is_named(column) or structure.names_items(column)
    if column.type != "category" and not (column.type == "number" and is_name):
        return 0
    values, counts = np.unique(column.values[~np.isnan(column.values)], return_counts=True)
    return 0 if (values % 1).any() else int((counts >= 3).sum())


def _build(
    columns: Sequence[int], is_crossed: bool, build: Callable[[Setup], Pipeline], setup: Setup
) -> Pipeline:
    parts = np.zeros(len(setup.rows), np.intp)
    for number, (_, valid) in enumerate(setup.split(5), 1):
        parts[valid] = number
    seconds = _SHARE * setup.seconds
    step = LevelEffects(setup.feature_types, setup.task, columns, is_crossed, parts, seconds)
    rest = replace(setup, feature_types=step.feature_types_out, seconds=setup.seconds - seconds)
    transformers, learner = build(rest)
    return Pipeline([step, *transformers], learner)
