"""Puts the live nodes and the window's pieces together as a program."""

from collections import Counter
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from wingspan.streaming.compiler.builder import Builder, Value
from wingspan.streaming.compiler.live import Live, Store
from wingspan.streaming.compiler.network import Node
from wingspan.streaming.compiler.schedule import Schedule
from wingspan.streaming.compiler.timeline import follow_streams
from wingspan.streaming.compiler.window import Window
from wingspan.streaming.plan import Plan
from wingspan.streaming.program import AGE, FRAMES, Answer, Buffer, Program, Read, Tensor

# Pieces that cost more than this are put behind a branch, to be skipped during warm-up.
_WORTH_SKIPPING = 4_000_000


def emit(
    schedule: Schedule,
    batch_axis: int | None,
    structure: Any,
    describe: Callable[[Counter[Node]], Plan],
) -> Program:
    """`describe` makes the plan, given the bytes of state that each node needs."""
    network = schedule.network
    batches, entangled = follow_streams(network, batch_axis)
    live = Live(schedule, batches)
    values = Window(schedule, live).answers(update=True)
    # Names are taken first, since taking one can still add an input to a store.
    for value in [*values, *(store.rows for store in live.stores)]:
        _flat_name(live.build, value)
    reads = tuple(
        Read(tensor, index, (store.depth - back) * _inner(store))
        for index, store in enumerate(live.stores)
        for tensor, back in store.reads
    )
    outputs = _Outputs(live.build, {FRAMES, AGE, *(read.target.name for read in reads)})
    buffers = tuple(_buffer(store, outputs) for store in live.stores)
    recomputed = [node for node, step in schedule.steps.items() if step.pieces]
    if sum(map(schedule.operations, recomputed)) > _WORTH_SKIPPING:
        values = _after_warmup(live, values, schedule.warmup)
    answers = tuple(
        Answer(outputs.add(value), value.shape, _lane(live, schedule, node))
        for node, value in zip(network.outputs, values, strict=True)
    )
    state: Counter[Node] = Counter()
    for store, buffer in zip(live.stores, buffers, strict=True):
        size = buffer.outer * buffer.depth * buffer.inner
        state[store.owner] += size * np.dtype(buffer.source.dtype).itemsize
    frame_shape = tuple(np.delete(network.source.shape, schedule.time_axis).tolist())
    return Program(
        graph=live.build.graph.model().SerializeToString(),
        plan=describe(state),
        frame=Tensor("frame", frame_shape, network.source.dtype.name),
        streams=live.streams,
        entangled=entangled,
        settled=live.settled,
        buffers=buffers,
        reads=reads,
        answers=answers,
        structure=structure,
    )


class _Outputs:
    """Declares outputs in whatever shape they have, since the host sees only their elements."""

    def __init__(self, build: Builder, taken: set[str]) -> None:
        self._build, self._taken = build, taken

    def add(self, value: Value) -> Tensor:
        source, name = self._build.settle(value), _flat_name(self._build, value)
        if name in self._taken or source.array is not None:
            name = self._build.graph.op("Identity", name)
        self._taken.add(name)
        self._build.graph.expose(name, source.dtype, source.shape)
        return Tensor(name, source.shape, source.dtype.name)


def _flat_name(build: Builder, value: Value | None) -> str:
    assert value
    source = build.settle(value)
    return source.name(source.shape)


def _inner(store: Store) -> int:
    assert store.rows
    return prod(store.rows.shape[store.axis + 1 :])


def _buffer(store: Store, outputs: _Outputs) -> Buffer:
    assert store.rows
    outer, advance = prod(store.rows.shape[: store.axis]), store.rows.shape[store.axis]
    source = outputs.add(store.rows)
    return Buffer(source, outer, store.depth, _inner(store), advance, store.lane, store.opens)


def _after_warmup(live: Live, values: list[Value], warmup: int) -> list[Value]:
    build, graph = live.build, live.build.graph
    due = graph.op("GreaterOrEqual", graph.op("ReduceMax", AGE), [warmup])
    names = [build.name(value) for value in values]
    blanks = [build.name(build.full(value.shape, 0, value.dtype)) for value in values]
    pairs = zip(graph.only_if(due, names, blanks), values, strict=True)
    return [build.named(name, value.shape, value.dtype) for name, value in pairs]


def _lane(live: Live, schedule: Schedule, node: Node) -> int:
    if node.array is not None:
        return 0
    if schedule.is_sequence(node):
        return live.lane_of_positions(node, len(schedule.shown(node)))
    return live.lane(node, node.shape)
