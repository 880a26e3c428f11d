"""Applies the rewrites in order, and schedules the result."""

from collections.abc import Mapping

from wingspan.streaming.compiler.network import Network, Node
from wingspan.streaming.compiler.rewrites import (
    attention,
    constants,
    folding,
    loops,
    pooling,
    shifts,
)
from wingspan.streaming.compiler.rules.arithmetic import Reduce
from wingspan.streaming.compiler.rules.attention import Attention
from wingspan.streaming.compiler.rules.layout import Concat, time_on
from wingspan.streaming.compiler.schedule import Schedule
from wingspan.streaming.compiler.timeline import Timing, follow_axis, track_of
from wingspan.streaming.plan import Contract


def simplify(network: Network, time_axis: int) -> Network:
    """The rewrites that suit both contracts."""
    for rule in (constants.evaluate, attention.recognise, folding.fold):
        network = network.rewrite(rule)
    network = loops.roll(network, time_axis)
    follows = follow_axis(network, time_axis)

    def by_time(node: Node, old: Node, readers: Mapping[Node, int]) -> Node | None:
        tracks = [track_of(follows.get(item)) for item in old.inputs]
        if isinstance(node.op, Reduce) and tracks[0]:
            return pooling.space_before_time(node, tracks[0])
        if isinstance(node.op, Concat) and any(time_on(node.op.axis, track) for track in tracks):
            return shifts.as_shifts(node)
        if isinstance(node.op, Attention) and time_on(node.rank - 2, tracks[1]):
            return attention.separate_projections(node)
        return None

    return network.rewrite(by_time)


def plan_for(network: Network, time_axis: int, contract: Contract) -> Schedule:
    """Schedule a simplified network, with the rewrites that depend on what is cached."""
    draft = Schedule(network, time_axis, contract)
    while contract == "stream" and (slid := _slide_gates(draft)):  # Each frees the next.
        draft = Schedule(slid, time_axis, contract)

    def for_few_queries(node: Node, old: Node, readers: Mapping[Node, int]) -> Node | None:
        if isinstance(node.op, Attention) and _has_few_queries(draft, old):
            return attention.project_queries_instead(node)
        return None

    return Schedule(draft.network.rewrite(for_few_queries), time_axis, contract)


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
