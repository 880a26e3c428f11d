"""Traces one axis of the inputs, time or the batch, through every tensor that depends on it."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from wingspan.streaming.compiler.network import Follow, Network, Node, Track, in_order


class Tracker:
    """Follows an axis on demand, so it also serves for nodes that a rewrite has just made."""

    def __init__(self, seeds: Mapping[Node, Track]) -> None:
        self._found: dict[Node, Follow | str] = {
            node: Follow(track, ()) for node, track in seeds.items()
        }
        self._paces = dict.fromkeys(seeds, Fraction(1))

    def follow(self, node: Node) -> Follow | str:
        """How the axis passes through `node`, or why it ends there. It may have ended earlier."""
        for item in in_order([node], self._found):
            tracks = [track_of(self._found[source]) for source in item.inputs]
            self._found[item] = follow = item.op.follow(item, tracks) if any(tracks) else ""
            for source, use in zip(item.inputs, getattr(follow, "uses", ()), strict=False):
                if use and source in self._paces:
                    self._paces[item] = self._paces[source] * use.stride / use.block
        return self._found[node]

    def __call__(self, node: Node) -> Track | None:
        return track_of(self.follow(node))

    def pace(self, node: Node) -> Fraction | None:
        """The number of frames for each position of `node`, if they advance evenly."""
        self.follow(node)
        return self._paces.get(node)

    def agrees(self, node: Node) -> bool:
        """Whether `node` has the axis, and reads it in each input just where that input has it."""
        follow = self.follow(node)
        return isinstance(follow, Follow) and all(
            item.array is not None or (use and use.track) == self(item)
            for item, use in zip(node.inputs, follow.uses, strict=True)
        )


def follow_all(network: Network, seeds: Mapping[Node, Track]) -> dict[Node, Follow | str]:
    """The fate of an axis in each node that is not constant."""
    tracker = Tracker(seeds)
    return {node: tracker.follow(node) for node in network.nodes if node.array is None}


def track_of(follow: Follow | str | None) -> Track | None:
    return follow.track if isinstance(follow, Follow) else None


def is_uniform(array: Any, track: Track) -> bool:
    """Whether a constant is the same at every position."""
    by_position = array.reshape(track.around(array.shape)[0], track.length, -1)
    return bool((by_position == by_position[:, :1]).all())


def keeps_apart(node: Node, tracker: Tracker) -> bool:
    """Whether each entry of the node along the tracked axis comes from that entry alone."""
    follow = tracker.follow(node)
    if isinstance(follow, str) or follow.why or follow.carries or not tracker.agrees(node):
        return False
    reads = [use for use in follow.uses if use]
    return all(use.is_aligned and use.track.length == follow.track.length for use in reads)


def follow_streams(network: Network) -> tuple[dict[Node, Track], str]:
    """Where the batch lies in each tensor, or else the layer that may mix its entries."""
    seeds = {
        source: Track(op.batch_axis, source.shape[op.batch_axis])
        for source, op in network.inputs.items()
        if op.batch_axis is not None
    }
    sizes = {track.length for track in seeds.values()}
    if sizes <= {1}:
        return {}, ""
    if len(sizes) > 1 or len(seeds) < len(network.sources):
        return {}, "a model whose inputs differ in batch size"
    tracker, tracks = Tracker(seeds), dict[Node, Track]()
    for node in network.nodes:
        if node.array is None:
            if not (keeps_apart(node, tracker) and (track := tracker(node))):
                return {}, str(node.origin)
            tracks[node] = track
    return tracks, ""
