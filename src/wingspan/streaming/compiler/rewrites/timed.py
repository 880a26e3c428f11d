"""Rewrites that depend on where time lies, and let more of a network follow it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from wingspan.streaming.compiler.network import Follow, Network, Node, Track, in_order
from wingspan.streaming.compiler.rewrites import pooling, shifts
from wingspan.streaming.compiler.rules.arithmetic import Map, Reduce, apply, cast, ones_like
from wingspan.streaming.compiler.rules.attention import Attention
from wingspan.streaming.compiler.rules.layout import (
    Concat,
    Reshape,
    Slice,
    Subdivide,
    move,
    pad,
    reshape,
    time_on,
)
from wingspan.streaming.compiler.rules.positions import Formulas, Positional
from wingspan.streaming.compiler.rules.sliding import Sweep, patches
from wingspan.streaming.compiler.rules.upsampling import TransposedConv, polyphase
from wingspan.streaming.compiler.tracking import Tracker, is_uniform
from wingspan.streaming.plan import Contract


class ByTime:
    """Rewrites each node, knowing where time lies in its inputs as they are once rewritten."""

    def __init__(self, network: Network, contract: Contract) -> None:
        self.time, self._endless = Tracker(network.time), contract == "stream"
        self._finer: dict[Node, Node] = {}

    def __call__(self, node: Node, old: Node, readers: Mapping[Node, int]) -> Node | None:
        op, tracks = node.op, [self.time(item) for item in node.inputs]
        made = None
        if isinstance(op, TransposedConv) and tracks[0] and tracks[0].axis >= 2:
            made = polyphase(node)
        elif isinstance(op, Reduce) and tracks[0]:
            made = pooling.space_before_time(node, tracks[0])
        elif isinstance(op, Concat):
            made = self._as_frames(node, op)
            if not made and any(time_on(op.axis, track) for track in tracks):
                finer = tuple(map(self._subdivide, node.inputs))
                node = node if finer == node.inputs else replace(node, inputs=finer)
                made = shifts.as_shifts(node) or self._as_own_start(node, op)
        return self._subdivided(made or node, known=node.inputs)

    def _subdivided(self, top: Node, known: tuple[Node, ...]) -> Node:
        """Count time more finely wherever a new node works along an axis that it is folded in."""
        new = {item: item for item in known}
        for old in in_order([top], new):
            inputs = tuple(new[item] for item in old.inputs)
            new[old] = node = old if inputs == old.inputs else replace(old, inputs=inputs)
            if inputs and (not self.time.agrees(node) or self._counts_samples(node)):
                finer = tuple(map(self._subdivide, inputs))
                if finer != inputs and self.time.agrees(trial := replace(node, inputs=finer)):
                    new[old] = trial
        return new[top]

    def _counts_samples(self, node: Node) -> bool:
        """Whether the node reads a constant that changes along time, whose rows must be counted."""
        return self._endless and any(_changing_constants(node, self.time))

    def _subdivide(self, x: Node) -> Node:
        track = self.time(x)
        if not track or track.inner == 1:
            return x
        return self._finer.setdefault(x, Node(Subdivide(track), (x,), x.shape, x.dtype, x.origin))

    def _as_frames(self, node: Node, join: Concat) -> Node | None:
        """Runs of one tensor, evenly spaced in time and joined or stacked, are a sliding window."""
        runs = [part.inputs[0] if isinstance(part.op, Reshape) else part for part in node.inputs]
        cuts = [
            run.op for run in runs if isinstance(run.op, Slice) and run.inputs == runs[0].inputs
        ]
        if len(cuts) < len(runs) or len({part.shape for part in node.inputs}) > 1:
            return None
        (x,), first = runs[0].inputs, cuts[0]
        hop = cuts[1].places.start - first.places.start
        if not time_on(first.axis, self.time(x)) or hop <= 0 or first.places.step > 1:
            return None
        size, start = len(first.places), first.places.start
        even = [
            Slice(first.axis, range(n, n + size))
            for n in range(start, start + hop * len(cuts), hop)
        ]
        # A last run that is moved back to fit is an effect of the end, which a stream never
        # reaches.
        ragged = self._endless and len(cuts) > 2 and cuts[-1].places.stop == x.shape[first.axis]
        if cuts != even and not (
            ragged and cuts[:-1] == even[:-1] and cuts[-1].places.start < even[-1].places.start
        ):
            return None
        # A few long runs side by side are shifted copies of the tensor, which stream as they are.
        if self.time.agrees(node) and size >= len(cuts) * hop:
            return None
        x = pad(x, first.axis, -start, even[-1].places.stop - x.shape[first.axis], 0.0)
        frames = move(patches(x, first.axis, Sweep(size, hop)), first.axis, 0)
        frames = reshape(move(frames, -1, first.axis + 1), (len(cuts), *node.inputs[0].shape))
        return reshape(move(frames, 0, join.axis), node.shape)

    def _as_own_start(self, node: Node, join: Concat) -> Node | None:
        """Stream `cat([x[:k], y])`, which is x at the first k positions and y later."""
        head, axis = node.inputs[0], join.axis
        if len(node.inputs) != 2 or head.op != Slice(axis, range(head.shape[axis])):
            return None
        (x,), rest = head.inputs, node.inputs[1]
        if x.shape != node.shape or not (pace := self.time.pace(x)) or pace != self.time.pace(rest):
            return None
        is_later = cast(
            pad(ones_like(cast(rest, np.float32)), axis, head.shape[axis], 0, 0.0), bool
        )
        return apply("Where", is_later, pad(rest, axis, head.shape[axis], 0, 0.0), x)


def _changing_constants(node: Node, time: Tracker) -> Iterator[tuple[Node, Track]]:
    """The constants that an elementwise node or a join reads and that differ along time."""
    if isinstance(node.op, Map | Concat) and isinstance(follow := time.follow(node), Follow):
        for item, use in zip(node.inputs, follow.uses, strict=True):
            if use and item.array is not None and not is_uniform(item.array, use.track):
                yield item, use.track


def continue_positions(network: Network) -> Network:
    """Give each constant that depends on the position the formula by which it goes on."""
    time, formulas = Tracker(network.time), Formulas()
    wanted = dict.fromkeys(
        pair for node in network.nodes for pair in _changing_constants(node, time)
    )
    for item, track in wanted:  # This first round learns the frequencies in all tables of sines.
        formulas.of(item, track)
    decodes = any(isinstance(node.op, Attention) and node.inputs[3:] for node in network.nodes)
    formulas, continued = Formulas(formulas.rates), {}
    for item, track in wanted:
        formula = formulas.of(item, track)
        # A table that ends with the window still suits a decoder, whose texts are no longer.
        least = track.length if decodes else track.length + 1
        if formula and not track.folded and (formula.limit is None or formula.limit >= least):
            assert item.array is not None
            continued[item, track] = replace(item, op=Positional(item.array, formula=formula))

    def rule(node: Node, old: Node, readers: Mapping[Node, int]) -> Node | None:
        follow = time.follow(old)
        if not (isinstance(node.op, Map | Concat) and isinstance(follow, Follow)):
            return None
        pairs = zip(node.inputs, follow.uses, strict=True)
        inputs = tuple(
            continued.get((item, use.track), item) if use else item for item, use in pairs
        )
        return None if inputs == node.inputs else replace(node, inputs=inputs)

    return network.rewrite(rule) if continued else network
