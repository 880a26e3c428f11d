"""Follows time through a network: at what pace and how late each tensor's positions come."""

from dataclasses import dataclass
from fractions import Fraction
from math import lcm
from typing import Any

import numpy as np

from wingspan.streaming.compiler.network import Array, Follow, Network, Node, Origin, Use
from wingspan.streaming.compiler.rules.positions import Positional
from wingspan.streaming.compiler.tracking import is_uniform, track_of
from wingspan.streaming.plan import Contract

MISALIGNED = "combines positions that do not move together"


@dataclass(frozen=True, eq=False)
class Timing:
    """The timing of a tensor whose positions keep their values as the window slides.

    After upsampling, positions come several at a time, in a pattern that repeats.
    """

    period: int
    """The frames after which the pattern repeats."""
    known: Array
    """The frame that completes each position of the first period."""
    field: int | None
    """How many frames lie behind a position; None if unbounded."""
    clean: range
    """The positions that can be taken from the stream, since they touch no padding of a window."""

    @property
    def stride(self) -> Fraction:
        """Frames per position."""
        return Fraction(self.period, len(self.known))

    @property
    def delay(self) -> int:
        """Position p is known by frame `stride * p + delay`."""
        count = len(self.known)
        return int((self.known - np.arange(count) * self.period // count).max())

    def frame(self, positions: Any) -> Any:
        """The frame that completes each of `positions`."""
        periods, places = np.divmod(positions, len(self.known))
        return self.known[places] + periods * self.period

    def count(self, frame: int) -> int:
        """The number of positions that are known once `frame` has come."""
        return int(((frame - self.known) // self.period + 1).sum())


@dataclass(frozen=True)
class Obstacle:
    """Why a tensor does not stream, and the layer at which the trouble starts."""

    why: str
    origin: Origin | None


def time_nodes(
    network: Network, follows: dict[Node, Follow | str], contract: Contract
) -> dict[Node, Timing | Obstacle]:
    timings: dict[Node, Timing | Obstacle] = {
        source: Timing(1, np.zeros(1, np.int64), 1, range(track.length))
        for source, track in network.time.items()
    }
    for node, follow in list(follows.items())[len(timings) :]:
        inputs = [timings[item] for item in node.inputs if item in timings]
        earlier = next((item for item in inputs if isinstance(item, Obstacle)), None)
        why = follow if isinstance(follow, str) else _objection(node, follow, follows, contract)
        if earlier and (not why or why == MISALIGNED or _is_head(follow)):
            timings[node] = earlier
        elif why:
            timings[node] = Obstacle(why, node.origin)
        else:
            assert isinstance(follow, Follow)
            timings[node] = _advance(node, follow, timings, contract)
    return timings


def _is_head(follow: Follow | str) -> bool:
    """Whether the node merely sums up the window, which is no news after an earlier obstacle."""
    return isinstance(follow, str) or follow.track.length == 1


def _objection(
    node: Node, follow: Follow, follows: dict[Node, Follow | str], contract: Contract
) -> str:
    if follow.why:
        return follow.why
    if follow.carries and contract == "window":
        return "starts its state afresh in each window"
    for item, use in zip(node.inputs, follow.uses, strict=True):
        if item.array is None:
            if use is None or use.track != track_of(follows[item]):
                return MISALIGNED
        elif use and not isinstance(item.op, Positional) and not is_uniform(item.array, use.track):
            return "depends on the position within the window"
    return ""


def _advance(
    node: Node, follow: Follow, timings: dict[Node, Timing | Obstacle], contract: Contract
) -> Timing | Obstacle:
    pairs = zip((timings.get(item) for item in node.inputs), follow.uses, strict=True)
    reads = [(timing, use) for timing, use in pairs if isinstance(timing, Timing) and use]
    strides = {timing.stride * use.stride / use.block for timing, use in reads}
    if len(strides) > 1:
        return Obstacle(MISALIGNED, node.origin)
    period = lcm(*(lcm(t.period, (t.stride * use.stride).numerator) for t, use in reads))
    positions = np.arange(int(period / strides.pop()))
    known = np.max(
        [t.frame(use.stride * (positions // use.block) + _lead(use, contract)) for t, use in reads],
        axis=0,
    )
    field = None
    if not follow.carries and all(timing.field for timing, _ in reads):
        field = int(known[0] - min(t.frame(use.first) - (t.field or 0) for t, use in reads))
    clean = range(follow.track.length)
    if contract == "window":
        for timing, use in reads:
            clean = overlap(clean, _inside(timing.clean, use))
    return Timing(period, known, field, clean)


def _lead(use: Use, contract: Contract) -> int:
    """The input position for which output position 0 waits. Later ones keep the same distance."""
    if contract == "window":
        return use.last
    # A stream has no ticks before its first frame on which to make positions of pure padding.
    return max(use.last, -use.first if use.fill == "reflect" else 0, 0)


def _inside(positions: range, use: Use) -> range:
    """The output positions that read nothing outside `positions`."""
    if not positions:
        return positions
    first = -((use.first - positions.start) // use.stride)
    stop = (positions.stop - 1 - use.last) // use.stride + 1
    return range(first * use.block, stop * use.block)


def overlap(left: range, right: range) -> range:
    return range(max(left.start, right.start), min(left.stop, right.stop))
