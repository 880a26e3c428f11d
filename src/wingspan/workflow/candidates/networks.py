"""Neural networks as candidates."""

from wingspan.workflow.candidates.base import Candidate, Context

NAMES: tuple[str, ...] = ()


def plan(context: Context) -> list[Candidate]:
    return []
