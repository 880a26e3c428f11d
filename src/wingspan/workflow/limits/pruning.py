"""Thinning an ensemble until its members meet the limits together."""

from collections.abc import Sequence

from wingspan.workflow.limits.cost import Gauge
from wingspan.workflow.search.fold_runner import FoldRunner
from wingspan.workflow.search.trials import Trial
from wingspan.workflow.select.ensemble import OutOfFold


def prune(runner: FoldRunner, trials: Sequence[Trial], gauge: Gauge) -> None:
    """Mark the trials that may be blended.

    Members leave one at a time, each time the one whose loss the blend feels least for the room
    that it frees. Any of those that left then comes back if there proves to be room for it.
    """
    members = [t for t in trials if t.depth and t.fits and not t.is_dropped]
    members = [t for t in members if t.candidate.is_cheap or t.candidate.blends]
    depth, left = min((trial.depth for trial in members), default=0), list[Trial]()

    def loss(some: Sequence[Trial]) -> float:
        seen = OutOfFold.of(runner, some, depth)
        return seen.mean(seen.losses(seen.learn().apply(seen.predictions)))

    def share(some: Sequence[Trial]) -> float:
        return gauge.estimate(some).share_of(gauge.limit)

    while len(members) > 1 and (taken := share(members)) > 1:
        before, prices = loss(members), {}
        for trial in members:
            others = [each for each in members if each is not trial]
            freed = max(taken - max(share(others), 1), 1e-9)
            prices[trial] = (max(loss(others) - before, 0) + 1e-6 * abs(before)) / freed
        left.append(min(prices, key=prices.__getitem__))
        members.remove(left[-1])
    for trial in reversed(left):
        if share([*members, trial]) <= 1:
            members.append(trial)
    for trial in trials:
        trial.may_blend = trial in members
