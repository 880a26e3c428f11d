"""Works back from the outputs to decide which positions are cached and which are recomputed.

A *live* node computes only its new positions on each tick, and older ones come from a buffer. Any
other position that an answer needs is a *piece*, recomputed for that answer. A node may have both:
a padded convolution is live in the middle of the window and has a piece at each end.

Positions are counted in the window of answer 0. Answer j has the window `j * stride` frames later.
"""

from dataclasses import dataclass, field
from math import floor, lcm

import numpy as np

from wingspan.streaming.compiler.network import Array, Follow, Network, Node, Track, Use
from wingspan.streaming.compiler.rules.positions import Positional
from wingspan.streaming.compiler.timeline import Obstacle, Timing, time_nodes
from wingspan.streaming.compiler.tracking import follow_all, track_of
from wingspan.streaming.plan import Contract

# Caching a smaller part than this of a layer does not pay for splitting it into three.
_LEAST_SHARE = 0.25


@dataclass
class Step:
    """The decision for one node."""

    follow: Follow | None
    timing: Timing | Obstacle
    needed: Array
    """The positions that pieces and answers read; one flag for a tensor without a time axis."""
    live: bool = False
    pieces: list[range] = field(default_factory=list)
    updated: bool = False
    """Whether its one piece, the whole window, comes from correcting the last."""


class Schedule:
    """With `cache=False` only the frames are kept, and the network runs whole.

    `stride` is then the frames between answers.
    """

    def __init__(
        self, network: Network, contract: Contract, *, cache: bool = True, stride: int = 1
    ) -> None:
        self.network, self.contract, self.caches = network, contract, cache
        self.window = network.time[network.sources[0]].length
        self.steps: dict[Node, Step] = {}
        follows = follow_all(network, network.time)
        for node, timing in time_nodes(network, follows, contract).items():
            follow, track = follows[node], track_of(follows[node])
            needed = np.zeros(track.length if track else 1, bool)
            self.steps[node] = Step(follow if isinstance(follow, Follow) else None, timing, needed)
        for source in network.sources:
            self.steps[source].live = True
        for node in set(network.outputs) & set(self.steps):
            self.steps[node].needed[-1 if self.is_sequence(node) else slice(None)] = True
        for node in reversed(self.steps):
            self._decide(node, cache)

        self.live = [node for node, step in self.steps.items() if step.live]
        self.stride = lcm(stride, *(self.timing(node).period for node in self.live))
        # Answer 0 comes with frame `last_frame`. Under "stream" the first may be negative.
        self.last_frame, self.first_answer, self.delay = self._clock()
        for node, step in self.steps.items():
            step.updated = cache and self._can_update(node, step)

    @property
    def warmup(self) -> int:
        return self.last_frame + 1 + self.first_answer * self.stride

    @property
    def limit(self) -> int | None:
        """The number of frames that a stream can take before a table of positions runs out."""
        ends = [
            int(self.timing(node).frame(item.op.formula.limit))
            for node in self.live
            for item in node.inputs
            if isinstance(item.op, Positional) and item.op.formula.limit is not None
        ]
        return min(ends, default=None)

    def timing(self, node: Node) -> Timing:
        timing = self.steps[node].timing
        assert isinstance(timing, Timing)
        return timing

    def track(self, node: Node) -> Track | None:
        return track_of(self.steps[node].follow) if node in self.steps else None

    def advance(self, node: Node) -> int:
        """How many positions a live node gains on each tick."""
        return int(self.stride / self.timing(node).stride)

    def newest(self, node: Node) -> range:
        """The positions that a live node gains on the tick of answer 0."""
        stop = self.timing(node).count(self.last_frame)
        return range(stop - self.advance(node), stop)

    def is_sequence(self, node: Node) -> bool:
        """Whether an output is a stream of its own, of which an answer holds only what is new."""
        track = self.track(node)
        if self.contract == "window" or not track:
            return False
        return track.length > 1 and isinstance(self.steps[node].timing, Timing)

    def shown(self, node: Node) -> range:
        """The positions of such an output that answer 0 holds. Some earlier answer starts at 0."""
        advance = self.advance(node)
        start = max(len(self.steps[node].needed) // advance - 1, 0) * advance
        return range(start, start + advance)

    def age_at(self, node: Node, position: int) -> int:
        """The age from which what a tick calls `position` is a real position of the stream."""
        return self.last_frame + 1 - floor(self.timing(node).stride * position)

    def operations(self, node: Node) -> int:
        """What a node costs per answer."""
        step = self.steps[node]
        if step.updated:
            return node.op.update_cost(node) or 0
        if step.follow is None:
            return node.op.cost(node) * len(step.pieces)
        counts = [*map(len, step.pieces), *([self.advance(node)] if step.live else [])]
        return round(node.op.cost(node) * sum(node.op.share(step.follow, n) for n in counts))

    def _decide(self, node: Node, cache: bool) -> None:
        """Settle one node, all of whose readers are settled, and pass its needs to its inputs."""
        step, follow = self.steps[node], self.steps[node].follow
        step.needed |= not cache
        clean = np.zeros_like(step.needed)
        if isinstance(step.timing, Timing) and step.timing.clean:
            clean[step.timing.clean] = True
        step.live |= cache and self._worth_caching(node, step.needed & clean)
        if follow and (follow.carries or not any(follow.uses)) and not step.live:
            step.needed[:] = step.needed.any()  # It cannot compute some positions alone.
        step.pieces = _runs(step.needed & ~clean if step.live else step.needed)

        uses = follow.uses if follow else [None] * len(node.inputs)
        for item, use in zip(node.inputs, uses, strict=True):
            if source := self.steps.get(item):
                source.live |= step.live
                for piece in step.pieces:
                    if use and use.track == self.track(item):
                        source.needed[_real_positions(use, piece)] = True
                    else:
                        source.needed[:] = True

    def _worth_caching(self, node: Node, served: Array) -> bool:
        count, needed = served.sum(), self.steps[node].needed.sum()
        if count < needed:
            return node.op.worth_caching and bool(count >= max(2, _LEAST_SHARE * needed))
        selects = node.op.only_selects and self.track(node) != self.track(node.inputs[0])
        return bool(count) and (not selects or node in self.network.outputs)

    def _clock(self) -> tuple[int, int, int]:
        if self.contract == "window":
            return self.window - 1, 0, 0
        frames, firsts, delays = [], [], []
        for node in self.live:
            wanted = np.flatnonzero(self.steps[node].needed).tolist()
            if node in self.network.outputs and self.is_sequence(node):
                read_by_pieces = any(
                    step.pieces and node in reader.inputs for reader, step in self.steps.items()
                )
                wanted = [*self.shown(node), *(wanted if read_by_pieces else [])]
            if wanted:
                timing = self.timing(node)
                frames.append(int(timing.frame(max(wanted))))
                firsts.append(-(min(wanted) // self.advance(node)))
                delays.append(timing.delay)
        last_frame, first_answer = max(frames), max(firsts)
        if any(self.is_sequence(node) and self.advance(node) > 1 for node in self.network.outputs):
            delays.append(last_frame + first_answer * self.stride)
        return last_frame, first_answer, max(delays)

    def _can_update(self, node: Node, step: Step) -> bool:
        follow = step.follow
        if not (follow and all(follow.uses) and step.pieces == [range(follow.track.length)]):
            return False
        inputs = [self.steps.get(item) for item in node.inputs]
        return (
            all(source and source.live and not source.pieces for source in inputs)
            and all(self.advance(item) == 1 for item in node.inputs)
            and all(self.track(item) == follow.track for item in node.inputs)
            and node.op.update_cost(node) is not None
        )


def _real_positions(use: Use, piece: range) -> slice:
    """The positions of an input that a piece reads, itself or as the source of its padding."""
    wanted, end = use.positions(piece), use.track.length - 1
    first, last = wanted[0], wanted[-1]
    if use.fill == "reflect":
        first, last = min(first, 2 * end - last), max(last, -first)
    return slice(min(max(first, 0), end), max(min(last, end), 0) + 1)


def _runs(flags: Array) -> list[range]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return [range(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)]
