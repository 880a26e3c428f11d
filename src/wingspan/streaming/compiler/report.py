"""Turns a schedule into the plan that the user reads."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from wingspan.streaming.compiler.network import Network, Node, Origin
from wingspan.streaming.compiler.schedule import Schedule, Step
from wingspan.streaming.compiler.timeline import Obstacle
from wingspan.streaming.plan import Layer, Plan


def describe(
    original: Network, schedule: Schedule, other: Schedule, state: Mapping[Node, int]
) -> Plan:
    """`original` is the network that recomputing would run; `other` has the other contract."""
    before: Counter[Origin | None] = Counter()
    for node in original.nodes:
        before[node.origin] += node.op.cost(node)
    groups: dict[Origin, list[Node]] = defaultdict(list)
    for node in schedule.steps:
        if node.origin:
            groups[node.origin].append(node)
    layers = []
    for origin in sorted({*groups, *filter(None, before)}):
        nodes = groups[origin]
        size = sum(state.get(node, 0) for node in nodes)
        if before[origin] or size or any(_is_obstacle(schedule.steps[n], origin) for n in nodes):
            layers.append(_layer(schedule, origin, nodes, before[origin], size))
    fields = [schedule.timing(node).field for node in schedule.live]
    return Plan(
        contract=schedule.contract,
        window=schedule.window,
        stride=schedule.stride,
        delay=schedule.delay,
        warmup=schedule.warmup,
        receptive_field=max(filter(None, fields)) if all(fields) else None,
        layers=tuple(layers),
        other_operations=sum(map(other.operations, other.steps)) // other.stride,
    )


def _is_obstacle(step: Step, origin: Origin) -> bool:
    return isinstance(step.timing, Obstacle) and step.timing.origin == origin


def _layer(schedule: Schedule, origin: Origin, nodes: list[Node], before: int, size: int) -> Layer:
    name, after = origin.layer or "(top)", sum(map(schedule.operations, nodes))
    if not nodes:
        return Layer(name, origin.operation, "recomputed", "folded into attention", before, 0, 0)
    # Of a call's nodes, the one that starts trouble, or else the dearest, speaks for it.
    steps = schedule.steps
    step = steps[max(nodes, key=lambda n: (_is_obstacle(steps[n], origin), n.op.cost(n)))]
    if step.updated:
        why = "running sums correct every position; one that drifts is recomputed"
        return Layer(name, origin.operation, "updated", why, before, after, size)
    if not step.pieces:
        note = step.follow.note if step.follow and schedule.contract == "stream" else ""
        return Layer(name, origin.operation, "cached", note, before, after, size)
    count, length = sum(map(len, step.pieces)), len(step.needed)
    if step.live:
        why = f"{count} of {length} positions reach the window's edge or padding"
        return Layer(name, origin.operation, "partly cached", why, before, after, size)
    why = _reason(step, origin) + (f" ({count} of {length} positions)" if count < length else "")
    return Layer(name, origin.operation, "recomputed", why, before, after, size)


def _reason(step: Step, origin: Origin) -> str:
    if not isinstance(step.timing, Obstacle):
        whole = len(step.timing.clean) == len(step.needed)
        return "selects cached positions" if whole else "reaches the window's edge or padding"
    return step.timing.why if step.timing.origin == origin else f"follows {step.timing.origin}"
