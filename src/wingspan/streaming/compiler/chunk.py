"""Builds the chunk graph, which does the work of many ticks at once on the same buffers.

It runs only once every stream is *steady*, so it needs no padding before the start. It reads each
buffer whole, and gives each buffer's next content and every tick's answers, stacked.
"""

from math import prod
from typing import Any

import onnx

from wingspan.streaming.compiler.builder import Builder, FixedLengthError, Value
from wingspan.streaming.compiler.clock import Clocked
from wingspan.streaming.compiler.elastic import elastic_graph
from wingspan.streaming.compiler.live import GrowingBuffer, OneTick
from wingspan.streaming.compiler.network import Node, Shape, Track, Use
from wingspan.streaming.compiler.rules.scan import scan
from wingspan.streaming.compiler.schedule import Schedule
from wingspan.streaming.compiler.sharing import shared_weights
from wingspan.streaming.compiler.site import Keep, Supplier
from wingspan.streaming.compiler.timeline import overlap
from wingspan.streaming.compiler.window import Window

# With more elements than this in each answer and what it reads, copying them undoes the gain.
_MOST_GATHERED = 2**16
# Where each answer recomputes this many operations, a chunk saves nothing worth a second graph.
_MOST_RECOMPUTED = 2**21

_Request = tuple[Node, Use, range]


def chunk_graph(
    live: OneTick, batches: dict[Node, Track], shapes: list[Shape], step: onnx.ModelProto
) -> bytes:
    """The graph, without the weights that `step` has already; empty if a rule has no such form.

    `shapes` are those of one tick's answers.
    """
    schedule = live.schedule
    steps = schedule.steps
    recomputed = sum(schedule.operations(node) for node in steps if steps[node].pieces)
    if recomputed > _MOST_RECOMPUTED or any(step.updated for step in steps.values()):
        return b""
    shared = shared_weights(step)
    try:
        return elastic_graph(
            lambda ticks: _ManyTicks(Builder(shared), live, batches, ticks).model(shapes),
            schedule.stride,
        )
    except FixedLengthError:
        return b""


class _ManyTicks(Clocked):
    def __init__(
        self, build: Builder, live: OneTick, batches: dict[Node, Track], ticks: int
    ) -> None:
        super().__init__(build, live.schedule, batches, ticks)
        self._stores = live.stores
        self._unclaimed = [s for s in live.stores if s.carried and s not in live.first_rows]
        self._held = {
            store: self.build.input(f"state{index}", store.shape, store.rows.dtype)
            for index, store in enumerate(live.stores)
            if store.rows
        }
        self._next: dict[GrowingBuffer, Value] = {}

    def model(self, shapes: list[Shape]) -> onnx.ModelProto:
        self.compute()
        outputs = {
            f"y{index}": self.build.reshape(value, (self.ticks, *shape))
            for index, (value, shape) in enumerate(zip(self._answers(), shapes, strict=True))
        }
        for index, store in enumerate(self._stores):
            outputs[f"next{index}"] = self._following(store)
        for name, value in outputs.items():
            self.build.graph.output(name, self.build.name(value), value.dtype, value.shape)
        return self.build.graph.model()

    def stored(self, node: Node, use: Use, positions: range, layout: int) -> list[Value]:
        newest, run = self.newest(node), self.new[node]
        start = newest.start
        if positions.start < start:
            run, start = self.build.once((self, node), lambda: self._with_past(node, use.track))
        if overlap(positions, range(start, newest.stop)) != positions:
            raise FixedLengthError
        return [
            self.build.take(run, use.track, range(positions.start - start, positions.stop - start))
        ]

    def follows_start(self, node: Node, positions: range) -> None:
        return None

    def carry(
        self, node: Node, shape: Shape, batch: Track | None = None, dtype: Any = None
    ) -> tuple[Value, Keep]:
        store = next(store for store in self._unclaimed if store.node is node)
        self._unclaimed.remove(store)

        def keep(value: Value) -> None:
            self._next[store] = self.build.reshape(value, store.shape)

        return self.build.reshape(self._held[store], shape), keep

    def _with_past(self, node: Node, track: Track) -> tuple[Value, int]:
        """All known positions of a node, and the first of them."""
        own = [store for store in self._stores if store.node is node and not store.carried]
        if not own:
            raise FixedLengthError
        store = max(own, key=lambda store: store.depth)
        past = self._held[store].move(store.axis, self.build.unfold(self.new[node], track)[1])
        past = self.build.reshape(past, track.resize(node.shape, store.depth))
        return self.build.join([past, self.new[node]], track), self.newest(node).start - store.depth

    def _following(self, store: GrowingBuffer) -> Value:
        if store.carried:
            return self._next.get(store, self._held[store])
        track, stop = self.schedule.track(store.node), self.newest(store.node).stop
        assert track
        run, start = self.build.once((self, store.node), lambda: self._with_past(store.node, track))
        kept = self.build.take(run, track, range(stop - store.depth - start, stop - start))
        kept, axis = self.build.unfold(kept, track)
        return kept.move(axis, store.axis)

    def _answers(self) -> list[Value]:
        """Each output for every tick. Those that sum up a window are computed in a loop."""
        schedule, found = self.schedule, dict[Node, Value]()
        for node in schedule.network.outputs:
            if node.array is not None:
                found[node] = self.build.expand(self.whole(node), (self.ticks, *node.shape))
            elif (track := schedule.track(node)) and schedule.is_sequence(node):
                found[node] = self._by_tick((node, Use(track), schedule.shown(node)))
        if heads := [node for node in schedule.network.outputs if node not in found]:
            requests = _Heads(schedule, Builder(), None).requests(heads)
            sequences = [self._by_tick(request) for request in requests]
            sizes = [*(value.shape[1:] for value in sequences), *(node.shape for node in heads)]
            if sum(map(prod, sizes)) > _MOST_GATHERED:
                raise FixedLengthError

            def body(inner: Builder, states: list[Value], rows: list[Value]) -> list[Value]:
                return _Heads(schedule, inner, dict(zip(requests, rows, strict=True))).of(heads)

            found |= zip(heads, scan(self.build, body, [], sequences), strict=True)
        return [found[node] for node in schedule.network.outputs]

    def _by_tick(self, request: _Request) -> Value:
        """The positions that each tick would read, with the ticks on a new first axis."""
        node, use, positions = request
        advance, build = self.schedule.advance(node), self.build
        every = range(positions.start, positions.stop + (self.ticks - 1) * advance)
        run, axis = build.unfold(self.stored(node, use, every, 0)[0], use.track)
        runs = build.windows(run, axis, self.ticks, len(positions), advance).move(axis, 0)
        return build.reshape(runs, (self.ticks, *use.track.resize(node.shape, len(positions))))


class _Heads(Supplier):
    """Gives one tick's window the `given` runs. With none, it only notes which are asked for."""

    def __init__(
        self, schedule: Schedule, build: Builder, given: dict[_Request, Value] | None
    ) -> None:
        self.build, self._schedule, self._given = build, schedule, given
        self._asked: dict[_Request, None] = {}

    def of(self, outputs: list[Node]) -> list[Value]:
        return Window(self._schedule, self).answers(update=False, outputs=outputs)

    def requests(self, outputs: list[Node]) -> list[_Request]:
        self.of(outputs)
        return list(self._asked)

    def whole(self, node: Node) -> Value:
        raise AssertionError("A window reads the stream by position.")

    def parts(self, node: Node, use: Use, positions: range, layout: int = 0) -> list[Value]:
        self._asked[node, use, positions] = None
        if self._given is not None:
            return [self._given[node, use, positions]]
        return [self.build.full(use.track.resize(node.shape, len(positions)), 0, node.dtype)]
