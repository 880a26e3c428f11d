"""Applies the rewrites in order, and schedules the result."""

from collections.abc import Mapping

from wingspan.streaming.compiler.network import Network, Node
from wingspan.streaming.compiler.rewrites import (
    attention,
    constants,
    folding,
    loops,
    pooling,
    scans,
)
from wingspan.streaming.compiler.rewrites.segments import Segments
from wingspan.streaming.compiler.rewrites.timed import ByTime, continue_positions
from wingspan.streaming.compiler.rules.attention import Attention
from wingspan.streaming.compiler.rules.layout import time_on
from wingspan.streaming.compiler.schedule import Schedule
from wingspan.streaming.compiler.timeline import Timing
from wingspan.streaming.compiler.tracking import Tracker
from wingspan.streaming.plan import Contract


def simplify(network: Network) -> Network:
    """The rewrites that have nothing to do with time. The result is what recomputing would run."""
    for rule in (constants.evaluate, attention.recognise, attention.group_heads, folding.fold):
        network = network.rewrite(rule)
    return network


def plan_for(network: Network, contract: Contract, *, count_positions: bool = True) -> Schedule:
    """Schedule a simplified network, with the rewrites that let more of it be cached.

    Without `count_positions`, whatever depends on a position counts it from the window's start.
    """
    network = _follow_time(network, contract)
    if contract == "stream":
        while rolled := scans.roll(network):  # What follows a loop has a time axis only after this.
            network = _follow_time(rolled, contract)
        network = network.rewrite(Segments(Tracker(network.time)))
        network = continue_positions(network) if count_positions else network
    time = Tracker(network.time)

    def separate(node: Node, old: Node, readers: Mapping[Node, int]) -> Node | None:
        if isinstance(node.op, Attention) and time_on(node.rank - 2, time(old.inputs[1])):
            return attention.separate_projections(node)
        return None

    draft = Schedule(network.rewrite(separate), contract)
    while contract == "stream" and (slid := _slide_gates(draft)):  # Each frees the next.
        draft = Schedule(slid, contract)

    def for_few_queries(node: Node, old: Node, readers: Mapping[Node, int]) -> Node | None:
        if isinstance(node.op, Attention) and _has_few_queries(draft, old):
            return attention.project_queries_instead(node)
        return None

    return Schedule(draft.network.rewrite(for_few_queries), contract)


def _follow_time(network: Network, contract: Contract) -> Network:
    network = network.rewrite(ByTime(network, contract))
    if (rolled := loops.roll(network)) is not network:
        network = rolled.rewrite(ByTime(rolled, contract))
    return network.rewrite(folding.fold)


def _slide_gates(draft: Schedule) -> Network | None:
    streamed = {
        node: step.follow.track
        for node, step in draft.steps.items()
        if step.follow and isinstance(step.timing, Timing)
    }
    rule = pooling.SlideGates(streamed)
    network = draft.network.rewrite(rule)
    return network if rule.changed else None


def _has_few_queries(draft: Schedule, node: Node) -> bool:
    """Whether the keys and values would be recomputed for the sake of a few queries."""
    step, key = draft.steps[node], node.inputs[1]
    if step.live or not time_on(node.rank - 2, draft.track(key)) or draft.steps[key].live:
        return False
    by_time = time_on(node.rank - 2, draft.track(node))
    queries = sum(map(len, step.pieces)) if by_time else node.shape[-2]
    return 2 * queries <= min(key.shape[-2:])
