"""Builds one tick's new positions, and lays out the buffers that hold the old ones."""

from dataclasses import dataclass, field, replace
from functools import cache
from math import prod
from typing import Any

import numpy as np

from wingspan.streaming.compiler.builder import Builder, ElementRun, Value
from wingspan.streaming.compiler.clock import Clocked
from wingspan.streaming.compiler.network import Node, Shape, Track, Use, resized
from wingspan.streaming.compiler.schedule import Schedule
from wingspan.streaming.compiler.site import Keep
from wingspan.streaming.compiler.timeline import overlap
from wingspan.streaming.program import Tensor


@dataclass(eq=False)
class GrowingBuffer:
    """A buffer in the making. It deepens as older positions are asked for."""

    node: Node
    rows: Value | None
    """The new rows, in the buffer's layout."""
    axis: int
    depth: int
    lane: int
    opens: int
    owner: Node
    """The reader that needs it this deep."""
    carried: bool = False
    """Whether it holds a state of the node's rule, and not the node's own positions."""
    reads: list[tuple[Tensor, int]] = field(default_factory=list)
    """Each input, and how many rows before the buffer's end it starts."""

    @property
    def shape(self) -> Shape:
        assert self.rows
        return resized(self.rows.shape, self.axis, self.depth)


class OneTick(Clocked):
    """The stream as one tick sees it."""

    def __init__(self, schedule: Schedule, batches: dict[Node, Track]) -> None:
        super().__init__(Builder(), schedule, batches, ticks=1)
        self.stores: list[GrowingBuffer] = []
        self.first_rows: list[GrowingBuffer] = []
        """The stores that remember a position 0, for padding that repeats it."""
        self.steady = 0
        """The age from which only attention's mask still depends on the stream's start."""
        self.compute()

    def stored(self, node: Node, use: Use, positions: range, layout: int) -> list[Value]:
        # The host zeroes whole ticks from before the start, which is all that most padding needs.
        special = use.fill not in (0, None) or self.starts_between_ticks(node)
        if self.schedule.contract == "window" or use.first >= 0 or not special:
            return self._runs(node, use.track, positions, layout)
        if use.fill == "reflect":
            return [self._mirrored(node, use.track, positions, layout)]
        # Even positions that the rule leaves out are filled: a weight of 0 does not stop NaN.
        run = self.build.join(self._runs(node, use.track, positions, layout), use.track)
        return [self._padded(node, replace(use, fill=use.fill or 0.0), positions, run)]

    def starts_between_ticks(self, node: Node) -> bool:
        return self.schedule.newest(node).start % self.schedule.advance(node) != 0

    def follows_start(self, node: Node, positions: range) -> Value | None:
        self._note_start(node, positions.start - 1)
        return super().follows_start(node, positions)

    def carry(
        self, node: Node, shape: Shape, batch: Track | None = None, dtype: Any = None
    ) -> tuple[Value, Keep]:
        opens = self._opens(node) if self.schedule.steps[node].live else 0
        lane = batch.around(shape)[1] if batch else self.lane(node, shape)
        store = GrowingBuffer(node, None, 0, 1, lane, opens, self.working_on, carried=True)
        self.stores.append(store)
        if opens:
            self._note_start(node, self.schedule.newest(node).start)

        def keep(value: Value) -> None:
            store.rows = self.build.reshape(value, (1, *shape))

        return self._read(store, 1, shape, np.dtype(dtype or node.dtype)), keep

    def lane(self, node: Node, shape: Shape) -> int:
        """How many elements in a row belong to one stream, for `node` resized to `shape`."""
        batch = self.batch(node)
        return batch.around(shape)[1] if batch else prod(shape)

    def lane_of_positions(self, node: Node, count: int) -> int:
        """`lane`, for `count` positions of `node`."""
        track, lane = self.schedule.track(node), self.lane(node, node.shape)
        assert track
        holds_time = not self.batch(node) or track.around(node.shape)[1] < lane
        return lane // track.length * count if holds_time else lane

    def _runs(self, node: Node, track: Track, positions: range, layout: int) -> list[Value]:
        """The part of `positions` that is in a buffer, and the part that is new."""
        newest, parts = self.newest(node), []
        assert positions.stop <= newest.stop
        if old := range(positions.start, min(positions.stop, newest.start)):
            # Only a buffer with time first can be read in part.
            layout = layout if len(old) >= len(newest) and old.stop == newest.start else 0
            key = (self, node, old, layout)
            parts.append(self.build.once(key, lambda: self._past(node, track, old, layout)))
        if new := overlap(positions, newest):
            places = range(new.start - newest.start, new.stop - newest.start)
            parts.append(self.build.take(self.new[node], track, places))
        return parts

    def _past(self, node: Node, track: Track, positions: range, layout: int) -> Value:
        new, axis = self.build.unfold(self.new[node], track)
        place, newest = layout % len(new.shape), self.newest(node)
        back = newest.start - positions.start

        def open_store() -> GrowingBuffer:
            lane, rows = self.lane_of_positions(node, back if place else 1), new.move(axis, place)
            self.stores.append(
                GrowingBuffer(node, rows, place, len(newest), lane, self._opens(node), node)
            )
            return self.stores[-1]

        store = self.build.once((self, node, place, back if place else None), open_store)
        if back >= store.depth:
            store.depth, store.owner = back, self.working_on
        shape = resized(new.move(axis, place).shape, place, len(positions))
        past = self._read(store, back, shape, node.dtype).move(place, axis)
        return self.build.reshape(past, track.resize(node.shape, len(positions)))

    def _read(self, store: GrowingBuffer, back: int, shape: Shape, dtype: np.dtype[Any]) -> Value:
        @cache
        def declare(wanted: Shape) -> str:  # An input can have any shape, so it needs no Reshape.
            name = f"past{self.stores.index(store)}_{len(store.reads)}"
            store.reads.append((Tensor(name, wanted, dtype.name), back))
            return self.build.graph.input(name, dtype, wanted)

        return Value.of(ElementRun(shape, dtype, declare))

    def _padded(self, node: Node, use: Use, positions: range, value: Value) -> Value:
        """`value`, with the fill in place of what came before the stream's start."""
        self._note_start(node, positions.start)
        started = self.started(node, positions)
        assert started
        if use.fill == "edge":
            fill = self.build.once((self, node, "first"), lambda: self._first_row(node, use.track))
        else:
            fill = self.build.constant(np.array(use.fill, node.dtype))
        return self.build.map("Where", started, value, fill)

    def _first_row(self, node: Node, track: Track) -> Value:
        """Position 0 of the stream, remembered once it has come."""
        build, newest = self.build, self.newest(node)
        row, keep = self.carry(node, track.resize(node.shape, 1))
        self.first_rows.append(self.stores[-1])
        known = self.follows_start(node, newest[:1])
        assert known
        first = self.new[node]
        if len(newest) > 1:
            place = -newest.start % len(newest)
            first = build.take(first, track, range(place, place + 1))
        row = build.map("Where", known, row, first)
        keep(row)
        return row

    def _mirrored(self, node: Node, track: Track, positions: range, layout: int) -> Value:
        """Read `positions`, taking each that lies before the start from as far after it."""
        self._note_start(node, positions.start)
        build, known = self.build, range(positions.start, self.newest(node).stop)
        run = build.join(self._runs(node, track, known, layout), track)
        places = np.arange(len(positions))
        shift = build.index("Mul", self.elapsed(), 2 * self.schedule.advance(node))
        images = build.map("Sub", -places - 2 * positions.start, shift)
        index = build.index("Min", build.map("Max", images, places), len(known) - 1)
        if self.batch(node) is None:
            return build.gather(run, track.axis, build.reshape(index, (len(positions),)))
        index = build.expand(self.spread(node, index), track.resize(node.shape, len(positions)))
        return build.op("GatherElements", run, index, shape=index.shape, axis=track.axis)

    def _note_start(self, node: Node, position: int) -> None:
        """Record that the graph treats `position` specially until it is a real one."""
        self.steady = max(self.steady, self.schedule.age_at(node, position))
        self.settled = max(self.settled, self.steady)

    def _opens(self, node: Node) -> int:
        if self.schedule.contract == "window":
            return 0  # No position that a window takes from the stream depends on padding.
        self._note_start(node, self.newest(node)[-1])
        return self.schedule.age_at(node, self.newest(node)[-1])
