"""The learners that `fit` can try. Each family has a module with `NAMES` and `plan`."""

from wingspan.errors import OptionError, unknown
from wingspan.workflow.candidates import dense, linear, networks, temporal, trees
from wingspan.workflow.candidates.base import Candidate, Context
from wingspan.workflow.candidates.screened import screened

_FAMILIES = (linear, trees, dense, networks, temporal)


def choose_candidates(context: Context) -> list[Candidate]:
    name, problem = context.options.model, context.problem
    candidates = [candidate for family in _FAMILIES for candidate in family.plan(context)]
    if name == "auto" and problem.kind == "table":
        candidates += screened(problem, candidates)
    if candidates:
        return sorted(candidates, key=lambda candidate: candidate.turn)
    names = ["auto", *dict.fromkeys(name for family in _FAMILIES for name in family.NAMES)]
    if name not in names:
        raise unknown("--model", name, names)
    raise OptionError(
        f"--model {name} does not do {problem.target.task} on {problem.kind} data. "
        "Choose another, or check --task and --kind."
    )
