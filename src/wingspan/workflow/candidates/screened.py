"""For very wide tables: learners on only the numbers that follow the target most closely."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from wingspan.features.screening import Screen
from wingspan.workflow.candidates.base import Build, Candidate, Pipeline, Setup, behind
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


def _build(build: Build, setup: Setup) -> Pipeline:
    return behind(Screen(setup.feature_types, setup.task), build, setup)
