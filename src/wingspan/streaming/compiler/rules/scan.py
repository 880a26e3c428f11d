"""State that is carried from each position to the next: running sums, and loops with any body."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from wingspan.graph import add_prefix
from wingspan.streaming.compiler.builder import Builder, Value
from wingspan.streaming.compiler.network import (
    Array,
    AxisMap,
    Follow,
    Input,
    Network,
    Node,
    Op,
    Track,
    Use,
    resized,
)
from wingspan.streaming.compiler.rules.layout import all_but, time_on
from wingspan.streaming.compiler.site import Site, Whole
from wingspan.streaming.compiler.tracking import Tracker, keeps_apart

# A longer run goes through ONNX's Scan, which costs more for each turn but needs one body only.
_MOST_UNROLLED = 16


@dataclass(frozen=True)
class RunningSum(Op):
    """`cumsum`. A stream keeps its total in double precision, so that small terms still count."""

    axis: int

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return all_but(node, self.axis)

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        if track := time_on(self.axis, tracks[0]):
            return Follow(track, (Use(track),), carries=True)
        return super().follow(node, tracks)

    def cost(self, node: Node) -> int:
        return prod(node.shape)

    def emit(self, at: Site) -> Value:
        build, x, count = at.build, at.input(), at.shape[self.axis]
        wide = np.dtype(np.float64) if x.dtype.kind == "f" else x.dtype
        row = resized(at.shape, self.axis, 1)
        carry = at.reader.carry(at.node, row, dtype=wide) if at.time_axis == self.axis else None
        if carry and at.reader.starts_between_ticks(at.node):
            started = at.reader.started(at.node, at.span)
            assert started
            x = build.map("Where", started, x, np.zeros((), x.dtype))
        total = build.cast(x, wide)
        if count > 1:
            total = build.op("CumSum", total, np.array(self.axis), shape=at.shape)
        if carry:
            total = build.map("Add", total, carry[0])
            carry[1](build.slice(total, self.axis, range(count - 1, count)))
        return build.cast(total, x.dtype)


@dataclass(frozen=True, eq=False)
class Loop:
    """One turn of a loop over time.

    `body` takes a position of each sequence and then the states. It gives the next states, and then
    a position of each result. All of these have a first axis of size 1, which is time.
    """

    body: Network
    initial: tuple[Array, ...]
    """The states before the first turn."""
    first: Network | None = None
    """The first turn, if it differs from the others. It takes no states."""

    @property
    def states(self) -> tuple[Node, ...]:
        return self.body.sources[len(self.body.sources) - len(self.initial) :]

    def across(self, tracks: Sequence[Track | None]) -> Sequence[Track | None] | None:
        """Where an axis other than time lies in the body's outputs; None if the body mixes it."""
        seeds = {
            node: track for node, track in zip(self.body.sources, tracks, strict=False) if track
        }
        for _ in self.states:  # Each round finds the axis in at least one more state.
            tracker = Tracker(seeds)
            following = zip(self.states, map(tracker, self.body.outputs), strict=False)
            seeds |= {state: track for state, track in following if track}
        tracker = Tracker(seeds)
        variables = [node for node in self.body.nodes if node.array is None]
        if not all(keeps_apart(node, tracker) for node in variables):
            return None
        return [tracker(node) for node in self.body.outputs]


@dataclass(frozen=True, eq=False)
class Scan(Op):
    """One result of a loop. The inputs and the result have time on their first axis."""

    loop: Loop
    result: int

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        if track := time_on(0, tracks[0]):
            uses = tuple(Use(Track(0, item.shape[0])) for item in node.inputs)
            return Follow(track, uses, carries=True)
        found = self.loop.across(tracks)
        out = found and found[len(self.loop.initial) + self.result]
        if not out:
            return "mixes it within a loop"
        return Follow(out, tuple(Use(track) if track else None for track in tracks))

    def cost(self, node: Node) -> int:
        shared = len(self.loop.body.outputs) - len(self.loop.initial)
        return node.shape[0] * sum(item.op.cost(item) for item in self.loop.body.nodes) // shared

    def emit(self, at: Site) -> Value:
        results = at.build.once((self.loop, at.reader, at.span), lambda: self._run(at))
        return results[self.result]

    def _run(self, at: Site) -> list[Value]:
        build, loop, reader, count = at.build, self.loop, at.reader, at.shape[0]
        batches = (
            loop.across([reader.batch(item) for item in at.node.inputs])
            if at.time_axis == 0
            else None
        )
        places = batches or [None] * len(loop.body.outputs)
        carries = [
            reader.carry(at.node, state.shape, place, state.dtype) if at.time_axis == 0 else None
            for state, place in zip(loop.states, places, strict=False)
        ]
        states = [
            carry[0] if carry else build.constant(initial)
            for carry, initial in zip(carries, loop.initial, strict=True)
        ]
        sequences = [*at.inputs(), *self._later_turns(at, count, carried=any(carries))]
        if count > _MOST_UNROLLED:
            states, results = _scanned(build, _Turn(loop, places), states, sequences)
        else:
            states, results = _unrolled(build, _Turn(loop, places), states, sequences)
        for carry, state in zip(filter(None, carries), states, strict=False):
            carry[1](state)
        return results

    def _later_turns(self, at: Site, count: int, *, carried: bool) -> list[Value]:
        """Flags, of shape (turns, streams), that are False for a first turn; none if not needed."""
        special = self.loop.first or any(initial.any() for initial in self.loop.initial)
        if not carried:
            return [at.build.constant(np.arange(count)[:, None] > 0)] if self.loop.first else []
        if not (special or at.reader.starts_between_ticks(at.node)):
            return []
        flags = at.reader.follows_start(at.node, at.span)
        if flags is None:
            return []
        flags = at.build.reshape(flags, (count, flags.size // count))
        if batch := at.reader.batch(at.node):
            flags = at.build.slice(flags, 1, range(0, batch.length * batch.inner, batch.inner))
        return [flags]


@dataclass(frozen=True)
class Running(Op):
    """The running result of `combine(result so far, row)` along the first axis."""

    combine: Callable[[Node, Node], Node]

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return all_but(node, 0)

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        if track := time_on(0, tracks[0]):
            return Follow(track, (Use(track),), carries=True)
        return super().follow(node, tracks)

    def cost(self, node: Node) -> int:
        return prod(node.shape)

    def emit(self, at: Site) -> Value:
        row, state = (Node(Input(), (), resized(at.shape, 0, 1), at.node.dtype) for _ in range(2))
        total, blank = self.combine(state, row), np.zeros(row.shape, row.dtype)
        body, first = Network((row, state), (total, total)), Network((row,), (row, row))
        return Scan(Loop(body, (blank,), first), 0).emit(at)


@dataclass(frozen=True)
class _Turn:
    """Builds one turn. `batches` says where the streams lie in each of its outputs."""

    loop: Loop
    batches: Sequence[Track | None]

    def __call__(self, build: Builder, rows: list[Value], states: list[Value]) -> list[Value]:
        loop, count = self.loop, len(self.loop.body.sources) - len(states)
        rows, later = rows[:count], next(iter(rows[count:]), None)
        if later and not loop.first:
            states = [
                _choose(build, later, batch, state, build.constant(initial))
                for state, initial, batch in zip(states, loop.initial, self.batches, strict=False)
            ]
        outputs = _run(build, loop.body, [*rows, *states])
        if later and loop.first:
            pairs = zip(outputs, _run(build, loop.first, rows), self.batches, strict=True)
            outputs = [_choose(build, later, batch, a, b) for a, b, batch in pairs]
        return outputs


def _run(build: Builder, network: Network, inputs: list[Value]) -> list[Value]:
    reader = Whole(build, dict(zip(network.sources, inputs, strict=True)))
    return [reader.whole(node) for node in network.outputs]


def _choose(build: Builder, flags: Value, batch: Track | None, yes: Value, no: Value) -> Value:
    flags = build.reshape(flags, (flags.size,))
    if batch:
        flags = build.gather(flags, 0, batch.owners(yes.shape))
    return build.map("Where", flags, yes, no)


def _unrolled(
    build: Builder, turn: _Turn, states: list[Value], sequences: list[Value]
) -> tuple[list[Value], list[Value]]:
    turns = []
    for index in range(sequences[0].shape[0]):
        rows = [build.slice(sequence, 0, range(index, index + 1)) for sequence in sequences]
        outputs = turn(build, rows, states)
        states = outputs[: len(states)]
        turns.append(outputs[len(states) :])
    return states, [build.concat(rows, 0) for rows in zip(*turns, strict=True)]


def _scanned(
    build: Builder, turn: _Turn, states: list[Value], sequences: list[Value]
) -> tuple[list[Value], list[Value]]:
    def body(inner: Builder, before: list[Value], rows: list[Value]) -> list[Value]:
        return turn(inner, [inner.reshape(row, (1, *row.shape)) for row in rows], before)

    outputs = scan(build, body, states, sequences)
    results = [build.reshape(x, (x.shape[0], *x.shape[2:])) for x in outputs[len(states) :]]
    return outputs[: len(states)], results


def scan(
    build: Builder,
    body: Callable[[Builder, list[Value], list[Value]], list[Value]],
    states: list[Value],
    sequences: list[Value],
) -> list[Value]:
    """ONNX's Scan. `body` maps the states and a row of each sequence to next states and results."""
    inner, count = Builder(), sequences[0].shape[0]
    before = [inner.input(f"state{i}", x.shape, x.dtype) for i, x in enumerate(states)]
    rows = [inner.input(f"row{i}", x.shape[1:], x.dtype) for i, x in enumerate(sequences)]
    outputs = body(inner, before, rows)
    for index, value in enumerate(outputs):
        inner.graph.output(f"out{index}", inner.name(value), value.dtype, value.shape)
    graph, given = inner.graph.model().graph, [build.name(x) for x in (*states, *sequences)]
    add_prefix(graph, build.fresh_prefix())
    names = build.graph.multi_op(
        "Scan", len(outputs), *given, body=graph, num_scan_inputs=len(sequences)
    )
    return [
        build.named(name, x.shape if index < len(states) else (count, *x.shape), x.dtype)
        for index, (name, x) in enumerate(zip(names, outputs, strict=True))
    ]
