"""Follows time forwards through a network: where it lies in each tensor, and at what pace."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wingspan.streaming.compiler.network import Follow, Network, Node, Origin, Track, Use
from wingspan.streaming.plan import Contract


@dataclass(frozen=True)
class Timing:
    """The timing of a tensor whose positions keep their values as the window slides."""

    stride: int
    delay: int
    """Position p is known at frame `stride * p + delay`."""
    field: int | None
    """How many frames lie behind a position; None if unbounded."""
    clean: range
    """The positions that can be taken from the stream, since they touch no padding of a window."""


@dataclass(frozen=True)
class Obstacle:
    """Why a tensor does not stream, and the layer at which the trouble starts."""

    why: str
    origin: Origin | None


def follow_axis(network: Network, axis: int) -> dict[Node, Follow | str]:
    """Trace an axis of the source through every tensor that depends on it."""
    found: dict[Node, Follow | str] = {
        network.source: Follow(Track(axis, network.source.shape[axis]), ())
    }
    for node in network.nodes[1:]:
        if node.array is None:
            tracks = [track_of(found.get(item)) for item in node.inputs]
            found[node] = node.op.follow(node, tracks) if any(tracks) else ""
    return found


def track_of(follow: Follow | str | None) -> Track | None:
    return follow.track if isinstance(follow, Follow) else None


def time_nodes(
    network: Network, follows: dict[Node, Follow | str], contract: Contract
) -> dict[Node, Timing | Obstacle]:
    window = track_of(follows[network.source])
    assert window
    timings: dict[Node, Timing | Obstacle] = {network.source: Timing(1, 0, 1, range(window.length))}
    for node, follow in list(follows.items())[1:]:
        inputs = [timings[item] for item in node.inputs if item in timings]
        earlier = next((item for item in inputs if isinstance(item, Obstacle)), None)
        why = follow if isinstance(follow, str) else _objection(node, follow, follows, contract)
        if earlier and (not why or why == _MISALIGNED or _is_head(follow)):
            timings[node] = earlier
        elif why:
            timings[node] = Obstacle(why, node.origin)
        else:
            assert isinstance(follow, Follow)
            timings[node] = _advance(node, follow, timings, contract)
    return timings


_MISALIGNED = "combines positions that do not move together"


def _is_head(follow: Follow | str) -> bool:
    """Whether the node merely sums up the window, which is no news after an earlier obstacle."""
    return isinstance(follow, str) or follow.track.length == 1


def _objection(
    node: Node, follow: Follow, follows: dict[Node, Follow | str], contract: Contract
) -> str:
    if follow.why:
        return follow.why
    if follow.carries and contract == "window":
        return "its state starts afresh in each window"
    for item, use in zip(node.inputs, follow.uses, strict=True):
        if item.array is None and (use is None or use.track != track_of(follows[item])):
            return _MISALIGNED
        if item.array is not None and use and not is_uniform(item.array, use.track):
            return "depends on the position within the window"
    return ""


def is_uniform(array: Any, track: Track) -> bool:
    """Whether a constant is the same at every position."""
    by_position = array.reshape(track.around(array.shape)[0], track.length, -1)
    return bool((by_position == by_position[:, :1]).all())


def _advance(
    node: Node, follow: Follow, timings: dict[Node, Timing | Obstacle], contract: Contract
) -> Timing | Obstacle:
    pairs = zip((timings.get(item) for item in node.inputs), follow.uses, strict=True)
    reads = [(timing, use) for timing, use in pairs if isinstance(timing, Timing) and use]
    strides = {timing.stride * use.stride for timing, use in reads}
    if len(strides) > 1:
        return Obstacle(_MISALIGNED, node.origin)
    # A stream has no ticks before its first frame on which to make positions of pure padding.
    soonest = 0 if contract == "stream" else -np.inf
    delays = [timing.delay + timing.stride * int(max(use.last, soonest)) for timing, use in reads]
    field = None
    if not follow.carries and all(timing.field for timing, _ in reads):
        starts = [t.delay + t.stride * use.first - (t.field or 0) for t, use in reads]
        field = max(delays) - min(starts)
    clean = range(follow.track.length)
    if contract == "window":
        for timing, use in reads:
            clean = overlap(clean, _inside(timing.clean, use))
    return Timing(strides.pop(), max(delays), field, clean)


def _inside(positions: range, use: Use) -> range:
    """The output positions that read nothing outside `positions`."""
    if not positions:
        return positions
    first = -((use.first - positions.start) // use.stride)
    return range(first, (positions.stop - 1 - use.last) // use.stride + 1)


def overlap(left: range, right: range) -> range:
    return range(max(left.start, right.start), min(left.stop, right.stop))


def follow_streams(network: Network, axis: int | None) -> tuple[dict[Node, Track], str]:
    """Where the batch lies in each tensor, or else the layer that may mix its entries."""
    if axis is None or network.source.shape[axis] == 1:
        return {}, ""
    follows, tracks = follow_axis(network, axis), dict[Node, Track]()
    for node, follow in follows.items():
        if isinstance(follow, str) or follow.why or follow.carries:
            return {}, str(node.origin)
        for item, use in zip(node.inputs, follow.uses, strict=True):
            if item in follows and (use is None or use != Use(tracks[item], fill=use.fill)):
                return {}, str(node.origin)
        if follow.track.length != network.source.shape[axis]:
            return {}, str(node.origin)
        tracks[node] = follow.track
    return tracks, ""
