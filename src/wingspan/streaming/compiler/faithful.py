"""Decides whether a schedule under the "stream" contract computes the function that it promises.

Three things look less far back than the module would on a longer input, and are allowed as
*bounds*: pooling over all time, gating by such pooling, and causal attention with no band. Anything
else that would have to be recomputed on the window is another function, and is refused.
"""

from wingspan.streaming.compiler.network import Follow, Node, Origin
from wingspan.streaming.compiler.rules.arithmetic import Affine, Along, MatMul, Reduce, Stretching
from wingspan.streaming.compiler.rules.attention import Attention
from wingspan.streaming.compiler.rules.layout import PICKS, Reshape, Slice
from wingspan.streaming.compiler.rules.sliding import Conv, Pooling
from wingspan.streaming.compiler.schedule import Schedule
from wingspan.streaming.compiler.timeline import Obstacle, Timing
from wingspan.streaming.errors import ConversionError

_WEIGHS = ("Softmax", "LogSoftmax", "ArgMax", "ArgMin")


class Reach:
    """For each node of a schedule, the ways in which it falls short of the whole stream."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self.bounds: dict[Origin | None, str] = {}
        """What each bounded layer does."""
        self.fault: Obstacle | None = None
        """The first layer that cannot be carried."""
        self.windowed: set[Node] = set()
        """The nodes that follow pooling, gating or a layer that cannot be carried."""
        self.banded: set[Node] = set()
        """The nodes that follow bounded attention. They are exact for the first window."""
        self.bands: list[int | None] = []
        """For each bounded attention, the positions that it sees; None if it works in blocks."""
        for node in schedule.steps:
            self._visit(node)
        for node in schedule.network.outputs:
            track = schedule.track(node) if node in self.windowed else None
            if (
                track
                and track.length > 1
                and isinstance(end := schedule.steps[node].timing, Obstacle)
            ):
                self.fault = self.fault or end

    def _visit(self, node: Node) -> None:
        step, inputs = self._schedule.steps[node], set(node.inputs)
        for affected in (self.windowed, self.banded):
            if inputs & affected:
                affected.add(node)
        if isinstance(step.timing, Timing):
            if step.follow and step.follow.bound:
                self.bounds[node.origin] = step.follow.bound
                (self.windowed if isinstance(node.op, Pooling) else self.banded).add(node)
                if not isinstance(node.op, Pooling):
                    self.bands.append(node.shape[-2] if isinstance(node.op, Attention) else None)
            return
        tracks = [self._schedule.track(item) for item in node.inputs]
        length = max((track.length for track in tracks if track), default=1)
        if length == 1 or _is_recent_pick(node, step.follow, length):
            return
        self.windowed.add(node)
        if _sums_up(node, step.follow):
            self.bounds[node.origin] = f"pools over the last {length} positions only"
        elif not _within_positions(step.follow, self._schedule, node):
            why = (
                "picks a position by its distance from the start"
                if step.timing.why == PICKS
                else ""
            )
            self.fault = self.fault or Obstacle(why or step.timing.why, step.timing.origin)


def _is_recent_pick(node: Node, follow: Follow | None, length: int) -> bool:
    """Whether the node takes one position from near the end, as a last-step head does."""
    if not (isinstance(node.op, Slice) and follow and follow.why == PICKS):
        return False
    return 2 * node.op.places.start >= length - 1


def _sums_up(node: Node, follow: Follow | None) -> bool:
    """Whether the node pools its window: by a reduction, a learned weighting or attention."""
    if isinstance(node.op, Along):
        return node.op.kind in _WEIGHS and (follow is None or bool(follow.why))
    ends_time = (follow is None or follow.track.length == 1) and not isinstance(node.op, Stretching)
    return ends_time and isinstance(
        node.op, Affine | Attention | Conv | MatMul | Pooling | Reduce | Reshape
    )


def _within_positions(follow: Follow | None, schedule: Schedule, node: Node) -> bool:
    """Whether the node treats each position alone, as the steps on the way to a variance do."""
    if follow is None or follow.why or follow.carries:
        return False
    steps = [schedule.steps[item] for item in node.inputs if item in schedule.steps]
    follows_pooling = any(isinstance(step.timing, Obstacle) for step in steps)
    return follows_pooling and all(use is None or use.is_aligned for use in follow.uses)


def refusal(fault: Obstacle) -> ConversionError:
    return ConversionError(
        f'{fault.origin} {fault.why}, so contract="stream" cannot carry it: make it '
        'causal, or pass recompute=True to rerun it on the latest window, or use contract="window".'
    )
