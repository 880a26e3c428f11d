"""Builds the live nodes' new positions, and lays out the buffers that hold their old ones."""

from dataclasses import dataclass, field, replace
from functools import cache
from math import prod

import numpy as np

from wingspan.streaming.compiler.builder import Builder, Source, Value
from wingspan.streaming.compiler.network import Node, Shape, Track, Use, resized
from wingspan.streaming.compiler.schedule import Schedule
from wingspan.streaming.compiler.site import Keep, Reader, Site
from wingspan.streaming.compiler.timeline import overlap
from wingspan.streaming.compiler.window import build_site, constant_positions
from wingspan.streaming.program import AGE, FRAMES, Tensor


@dataclass(eq=False)
class Store:
    """A buffer in the making. It deepens as older positions are asked for."""

    rows: Value | None
    """The new rows, in the buffer's layout."""
    axis: int
    depth: int
    lane: int
    opens: int
    owner: Node
    """The reader that needs it this deep."""
    reads: list[tuple[Tensor, int]] = field(default_factory=list)
    """Each input, and how many rows before the buffer's end it starts."""


class Live(Reader):
    """The stream as one tick sees it. `batches` says where the streams lie in each tensor."""

    def __init__(self, schedule: Schedule, batches: dict[Node, Track]) -> None:
        self.build, self._schedule, self._batches = Builder(), schedule, batches
        self.stores: list[Store] = []
        self.settled = schedule.warmup
        source, graph = schedule.network.source, self.build.graph
        shape = (schedule.stride, *np.delete(source.shape, schedule.time_axis).tolist())
        frames = self.build.named(graph.input(FRAMES, source.dtype, shape), shape, source.dtype)
        self.streams = batches[source].length if batches else 1
        shape = (self.streams,)
        self.age = self.build.named(graph.input(AGE, np.int64, shape), shape, np.int64)
        self._new = {source: frames.move(0, schedule.time_axis)}
        for node in schedule.live[1:]:
            self.working_on = node
            at = Site(self, node, schedule.steps[node].follow, schedule.newest(node))
            self._new[node] = build_site(at)

    def whole(self, node: Node) -> Value:
        assert node.array is not None
        return self.build.constant(node.array)

    def parts(self, node: Node, use: Use, positions: range, layout: int = 0) -> list[Value]:
        if node.array is not None:
            return [constant_positions(self.build, node, use.track, positions)]
        newest, parts = self._schedule.newest(node), []
        assert positions.stop <= newest.stop
        if old := range(positions.start, min(positions.stop, newest.start)):
            # Only a buffer with time first can be read in part.
            layout = layout if len(old) >= len(newest) and old.stop == newest.start else 0
            key = (self, node, old, layout)
            parts.append(self.build.once(key, lambda: self._past(node, use.track, old, layout)))
        if new := overlap(positions, newest):
            places = range(new.start - newest.start, new.stop - newest.start)
            parts.append(self.build.take(self._new[node], use.track, places))
        # The host zeroes whole ticks from before the start, which is all that most padding needs.
        straddles = self.starts_between_ticks(node)
        special = use.fill not in (0, None) or straddles
        if self._schedule.contract == "stream" and use.first < 0 and special:
            # Even positions that the rule leaves out are filled: a weight of 0 does not stop NaN.
            use = replace(use, fill=use.fill or 0.0)
            return [self._padded(node, use, positions, self.build.join(parts, use.track))]
        return parts

    def started(self, node: Node, positions: range) -> Value | None:
        if self._schedule.contract == "window":
            return None
        track, ones = self._schedule.track(node), (1,) * node.rank
        assert track
        ages = np.array([self._age_at(node, position) for position in positions])
        age = self.build.reshape(self.age, ones) if self.streams == 1 else self._ages_along(node)
        needed = ages.reshape(resized(ones, track.axis, -1))
        return self.build.map("GreaterOrEqual", age, needed, dtype=bool)

    def starts_between_ticks(self, node: Node) -> bool:
        return self._schedule.newest(node).start % self._schedule.advance(node) != 0

    def carry(self, node: Node, shape: Shape) -> tuple[Value, Keep]:
        opens = self._opens(node) if self._schedule.steps[node].live else 0
        store = Store(None, 0, 1, self.lane(node, shape), opens, self.working_on)
        self.stores.append(store)

        def keep(value: Value) -> None:
            store.rows = self.build.reshape(value, (1, *shape))

        return self._read(store, 1, shape, node), keep

    def lane(self, node: Node, shape: Shape) -> int:
        """How many elements in a row belong to one stream, for `node` resized to `shape`."""
        return self._batches[node].around(shape)[1] if self._batches else prod(shape)

    def lane_of_positions(self, node: Node, count: int) -> int:
        """`lane`, for `count` positions of `node`."""
        track, lane = self._schedule.track(node), self.lane(node, node.shape)
        assert track
        holds_time = not self._batches or track.around(node.shape)[1] < lane
        return lane // track.length * count if holds_time else lane

    def _past(self, node: Node, track: Track, positions: range, layout: int) -> Value:
        new, axis = self.build.unfold(self._new[node], track)
        place, newest = layout % len(new.shape), self._schedule.newest(node)
        back = newest.start - positions.start

        def open_store() -> Store:
            lane = self.lane_of_positions(node, back if place else 1)
            store = Store(new.move(axis, place), place, len(newest), lane, self._opens(node), node)
            self.stores.append(store)
            return store

        store = self.build.once((self, node, place, back if place else None), open_store)
        if back >= store.depth:
            store.depth, store.owner = back, self.working_on
        shape = resized(new.move(axis, place).shape, place, len(positions))
        past = self._read(store, back, shape, node).move(place, axis)
        return self.build.reshape(past, track.resize(node.shape, len(positions)))

    def _read(self, store: Store, back: int, shape: Shape, node: Node) -> Value:
        @cache
        def declare(wanted: Shape) -> str:  # An input can have any shape, so it needs no Reshape.
            name = f"past{self.stores.index(store)}_{len(store.reads)}"
            store.reads.append((Tensor(name, wanted, node.dtype.name), back))
            return self.build.graph.input(name, node.dtype, wanted)

        return Value.of(Source(shape, node.dtype, declare))

    def _padded(self, node: Node, use: Use, positions: range, value: Value) -> Value:
        """`value`, with the fill in place of what came before the stream's start."""
        started = self.started(node, positions)
        assert started
        if use.fill == "edge":
            fill = self.build.once((self, node, "first"), lambda: self._first_row(node, use.track))
        else:
            fill = self.build.constant(np.array(use.fill, node.dtype))
        return self.build.map("Where", started, value, fill)

    def _first_row(self, node: Node, track: Track) -> Value:
        """Position 0 of the stream, remembered once it has come."""
        row, keep = self.carry(node, track.resize(node.shape, 1))
        for place, position in enumerate(self._schedule.newest(node)):
            known = self.started(node, range(position - 1, position))
            assert known
            candidate = self.build.take(self._new[node], track, range(place, place + 1))
            row = self.build.map("Where", known, row, candidate)
        keep(row)
        return row

    def _ages_along(self, node: Node) -> Value:
        batch = self._batches[node]
        streams = np.arange(node.shape[batch.axis]) // batch.inner % batch.length
        index = streams.reshape(resized((1,) * node.rank, batch.axis, -1))
        return self.build.op("Gather", self.age, index, shape=index.shape)

    def _age_at(self, node: Node, position: int) -> int:
        """The age from which what this tick calls `position` is a real position of the stream."""
        age = self._schedule.last_frame + 1 - self._schedule.timing(node).stride * position
        self.settled = max(self.settled, age)
        return age

    def _opens(self, node: Node) -> int:
        if self._schedule.contract == "window":
            return 0  # No position that a window takes from the stream depends on padding.
        return self._age_at(node, self._schedule.newest(node)[-1])
