"""Turns a schedule into the plan that the user reads."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter

from wingspan.streaming.compiler.faithful import Reach
from wingspan.streaming.compiler.network import Network, Node, Origin
from wingspan.streaming.compiler.schedule import Schedule, Step
from wingspan.streaming.compiler.timeline import Obstacle, Timing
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
    layers, reach = [], Reach(schedule) if schedule.contract == "stream" else None
    bounds = reach.bounds if reach else {}
    before = _reassigned(before, sorted(groups))
    for origin, nodes in sorted(groups.items()):
        size = sum(state.get(node, 0) for node in nodes)
        blocks = any(_is_obstacle(schedule.steps[node], origin) for node in nodes)
        if before[origin] or size or blocks or origin in bounds:
            layer = _layer(schedule, origin, nodes, before[origin], size)
            layers.append(replace(layer, why=bounds[origin]) if origin in bounds else layer)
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
        blocker=_blocker(schedule, reach),
        bounds=_grouped(bounds),
        limit=schedule.limit,
    )


def _reassigned(costs: Counter[Origin | None], kept: list[Origin]) -> Counter[Origin | None]:
    """Give the cost of each call that a rewrite absorbed to a like call, or to the next."""
    like = {(origin.layer, origin.operation): origin for origin in kept}
    moved: Counter[Origin | None] = Counter()
    for origin, cost in costs.items():
        if origin:
            heir = kept[min(bisect_left(kept, origin), len(kept) - 1)]
            moved[heir if heir == origin else like.get((origin.layer, origin.operation), heir)] += (
                cost
            )
    return moved


def _blocker(schedule: Schedule, reach: Reach | None) -> str:
    """The first layer that keeps a sequence from being cached, in a sentence."""
    if reach:
        return f"{reach.fault.origin} {reach.fault.why}" if reach.fault else ""
    found = []
    for node, step in schedule.steps.items():
        if node.origin and step.pieces and not step.updated:
            if isinstance(step.timing, Timing):
                if len(step.timing.clean) < len(step.needed) and node.op.cost(node):
                    found.append((node.origin, "reaches the window's edge or padding"))
            elif step.timing.origin and sum(map(len, step.pieces)) > 1:
                found.append((step.timing.origin, step.timing.why))
    return "{} {}".format(*min(found, key=itemgetter(0))) if found else ""


def _grouped(bounds: Mapping[Origin | None, str]) -> tuple[str, ...]:
    """One sentence for each kind of bound, which names the first layer that has it."""
    layers: dict[str, list[Origin]] = defaultdict(list)
    for origin in sorted(filter(None, bounds)):
        layers[bounds[origin]].append(origin)
    return tuple(
        f"{first} {bound}" + (f", as do {len(rest)} more" if rest else "")
        for bound, (first, *rest) in layers.items()
    )


def _is_obstacle(step: Step, origin: Origin) -> bool:
    return isinstance(step.timing, Obstacle) and step.timing.origin == origin


def _layer(schedule: Schedule, origin: Origin, nodes: list[Node], before: int, size: int) -> Layer:
    name, after = origin.layer or "(top)", sum(map(schedule.operations, nodes))
    # Of a call's nodes, the one that starts trouble, or else the costliest, speaks for it.
    steps = schedule.steps
    step = steps[max(nodes, key=lambda n: (_is_obstacle(steps[n], origin), n.op.cost(n)))]
    if step.updated:
        why = "running sums correct every position; one that drifts is recomputed"
        return Layer(name, origin.operation, "updated", why, before, after, size)
    if not step.pieces:
        return Layer(name, origin.operation, "cached", "", before, after, size)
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
