"""Choosing how to spend the budget, by what the candidates cost."""

from collections.abc import Sequence

from wingspan.workflow.candidates.base import Candidate
from wingspan.workflow.search.in_turn import in_turn
from wingspan.workflow.search.race import Race
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.search.trials import raced

_SHARE_BESIDE_COSTLY = 0.3
_SHARE_BESIDE_HELPERS = 0.7  # Where the costly ones mostly add to the blend of the cheap ones.


def search(scheduler: Scheduler, candidates: Sequence[Candidate], test_rows: int) -> None:
    """Race the cheap candidates against each other, and then give each costly one its turn."""
    trials = [scheduler.enrol(candidate) for candidate in candidates]
    cheap = raced(trials)
    costly = [trial for trial in trials if trial not in cheap]
    if cheap:
        are_helpers = all(trial.candidate.blends for trial in costly)
        share = _SHARE_BESIDE_HELPERS if are_helpers else _SHARE_BESIDE_COSTLY
        Race(scheduler, test_rows, share if costly else 1).run(cheap)
    if costly:
        in_turn(scheduler, costly)
