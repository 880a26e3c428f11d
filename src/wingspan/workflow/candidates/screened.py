"""For very wide tables: learners on only the numbers that follow the target most closely."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from wingspan.features.screening import Screen
from wingspan.workflow.candidates.base import Candidate, Pipeline, Setup
from wingspan.workflow.problem import Problem

_WIDE = 300


def screened(problem: Problem, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Copy each candidate that always stays. The copy is much quicker, and is tried first."""
    if problem.feature_types.count("number") <= _WIDE or "text" in problem.feature_types:
        return []
    return [
        replace(
            each,
            name=f"{each.name}, screened",
            build=partial(_build, each.build),
            racing=replace(each.racing, turn=0, variants=None),
        )
        for each in candidates
        if each.racing.stays
    ]


def _build(build: Callable[[Setup], Pipeline], setup: Setup) -> Pipeline:
    screen = Screen(setup.feature_types, setup.task)
    transformers, learner = build(replace(setup, feature_types=screen.feature_types_out))
    return Pipeline([screen, *transformers], learner)
