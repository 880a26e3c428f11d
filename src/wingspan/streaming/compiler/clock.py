"""What each stream's age says about the positions that a run of the graph works on."""

from abc import abstractmethod
from collections import defaultdict

import numpy as np

from wingspan.streaming.compiler.builder import Builder, Value
from wingspan.streaming.compiler.network import Node, Track, Use, frame_shape, resized
from wingspan.streaming.compiler.rules.arithmetic import Affine, affine_together
from wingspan.streaming.compiler.rules.positions import Positional
from wingspan.streaming.compiler.schedule import Schedule
from wingspan.streaming.compiler.site import Site, Supplier, build_site
from wingspan.streaming.compiler.window import constant_positions
from wingspan.streaming.program import AGE, frames_name


class Clocked(Supplier):
    """The stream as one run of a graph sees it. `batches` says where each tensor has its streams.

    A run calls positions by the numbers that they have on the tick of answer 0.
    """

    def __init__(
        self, build: Builder, schedule: Schedule, batches: dict[Node, Track], ticks: int
    ) -> None:
        self.build, self.schedule, self._batches, self.ticks = build, schedule, batches, ticks
        self.settled = schedule.warmup
        """The age from which no position is missing."""
        self.counts_positions = False
        """Whether the age matters even after that."""
        self.new: dict[Node, Value] = {}
        """The positions that each live node gains."""
        for index, (source, track) in enumerate(schedule.network.time.items()):
            shape = (ticks * schedule.stride, *frame_shape(source, track))
            frames = build.input(frames_name(index), shape, source.dtype).move(0, track.axis)
            self.new[source] = build.reshape(frames, track.resize(source.shape, shape[0]))
        self.streams = next(iter(batches.values())).length if batches else 1
        self.age = build.input(AGE, (self.streams,), np.int64)

    def compute(self) -> None:
        """Build the new positions of every live node."""
        ranks: dict[Node, int] = {}  # In the module's order, calls of one layer lie side by side.
        sharers: dict[int, list[Node]] = defaultdict(list)
        for node in self.schedule.live:
            earlier = (ranks.get(item, 0) for item in node.inputs)
            ranks[node] = max([node.origin.order if node.origin else 0, *earlier])
            if isinstance(node.op, Affine):
                sharers[id(node.op)].append(node)
        for node in sorted(ranks, key=ranks.__getitem__):
            if node not in self.new:
                self.working_on = node
                ready = [
                    n for n in sharers[id(node.op)] if n not in self.new and n.inputs[0] in self.new
                ]
                if len(ready) > 1:
                    self.new |= zip(ready, affine_together([*map(self._site, ready)]), strict=True)
                else:
                    self.new[node] = build_site(self._site(node))

    def _site(self, node: Node) -> Site:
        return Site(self, node, self.schedule.steps[node].follow, self.newest(node))

    def newest(self, node: Node) -> range:
        start = self.schedule.newest(node).start
        return range(start, start + self.ticks * self.schedule.advance(node))

    @abstractmethod
    def stored(self, node: Node, use: Use, positions: range, layout: int) -> list[Value]:
        """`parts`, for a live node."""

    def whole(self, node: Node) -> Value:
        assert node.array is not None
        return self.build.constant(node.array)

    def parts(self, node: Node, use: Use, positions: range, layout: int = 0) -> list[Value]:
        if isinstance(node.op, Positional):
            return [self._continued(node, node.op, use.track, positions)]
        if node.array is not None:
            return [constant_positions(self.build, node, use.track, positions)]
        return self.stored(node, use, positions, layout)

    def batch(self, node: Node) -> Track | None:
        return self._batches.get(node)

    def started(self, node: Node, positions: range) -> Value | None:
        if self.schedule.contract == "window":
            return None
        self.settled = max(self.settled, self.schedule.age_at(node, positions.start))
        build, stride = self.build, self.schedule.timing(node).stride

        def compare() -> Value:
            """`age >= age_at(position)`, with both sides multiplied to whole numbers."""
            first = (self.schedule.last_frame + 1) * stride.denominator
            step = -stride.numerator
            needed = range(first + step * positions.start, first + step * positions.stop, step)
            ages = build.index(
                "Mul", build.reshape(self.age, (self.streams, 1)), stride.denominator
            )
            return build.map("GreaterOrEqual", ages, build.arange(needed), dtype=bool)

        return self.spread(node, build.once((self, "started", stride, positions), compare))

    def elapsed(self) -> Value:
        """For each stream, the ticks since that of answer 0, in a column."""

        def count() -> Value:
            frames = self.build.index("Sub", self.age, self.schedule.last_frame + 1)
            return self.build.index("Div", frames, self.schedule.stride)

        return self.build.reshape(self.build.once((self, "elapsed"), count), (self.streams, 1))

    def spread(self, node: Node, table: Value) -> Value:
        """Lay out a table of shape (streams, positions) so that it broadcasts over `node`."""
        track, batch, ones = self.schedule.track(node), self.batch(node), (1,) * node.rank
        assert track
        shape = resized(ones, track.axis, table.shape[1])
        if batch is None:
            return self.build.reshape(table, shape)
        return self._by_stream(node, batch, self.build.reshape(table, (self.streams, *shape)))

    def _by_stream(self, node: Node, batch: Track, value: Value) -> Value:
        """Move the streams from an extra first axis to the axis on which `node` has them."""
        if batch.folded:
            value = self.build.gather(value, 0, batch.owners(node.shape).ravel())
        order = list(range(len(value.shape)))
        order[0], order[batch.axis + 1] = batch.axis + 1, 0
        value = value.transpose(order)
        return self.build.reshape(value, value.shape[1:])

    def _continued(self, node: Node, op: Positional, track: Track, positions: range) -> Value:
        """The rows of a position-dependent constant, at each stream's own positions."""
        build, reader = self.build, self.working_on
        advance, self.counts_positions = self.schedule.advance(reader), True

        def absolute() -> Value:
            shift = build.index("Mul", self.elapsed(), advance)
            places = build.index("Max", build.index("Add", shift, build.arange(positions)), 0)
            return build.reshape(places, (places.size,))

        rows = op.rows(build, build.once((self, "absolute", advance, positions), absolute))
        if (batch := self.batch(reader)) is None:
            return rows
        shape = track.resize(node.shape, len(positions))
        rows = build.reshape(rows, (*shape[: track.axis], self.streams, *shape[track.axis :]))
        ranked = (self.streams, *(1,) * (reader.rank - node.rank), *shape)
        rows = build.reshape(rows.move(track.axis, 0), ranked)
        return self._by_stream(reader, batch, build.slice(rows, batch.axis + 1, range(1)))
