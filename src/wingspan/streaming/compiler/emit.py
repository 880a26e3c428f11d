"""Puts the live nodes and the window's pieces together as a program."""

from collections import Counter
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import onnx

from wingspan.streaming.compiler.builder import Builder, Value
from wingspan.streaming.compiler.chunk import chunk_graph
from wingspan.streaming.compiler.live import GrowingBuffer, OneTick
from wingspan.streaming.compiler.network import Network, Node, Shape, Track, frame_shape
from wingspan.streaming.compiler.rules.arithmetic import Lookup
from wingspan.streaming.compiler.rules.layout import Reshape, Transpose
from wingspan.streaming.compiler.rules.positions import Positional
from wingspan.streaming.compiler.schedule import Schedule
from wingspan.streaming.compiler.tracking import follow_streams
from wingspan.streaming.compiler.window import Window
from wingspan.streaming.plan import Plan
from wingspan.streaming.program import (
    AGE,
    Answer,
    Buffer,
    Port,
    Program,
    Read,
    Run,
    Tensor,
    frames_name,
)

# Pieces that cost more than this are put behind a branch, to be skipped during warm-up.
_WORTH_SKIPPING = 4_000_000


def emit(
    schedule: Schedule,
    structure: Any,
    describe: Callable[[Counter[Node]], Plan],
) -> Program:
    """`describe` makes the plan, given the bytes of state that each node needs."""
    network = schedule.network
    batches, entangled = _streams(schedule)
    live = OneTick(schedule, batches)
    values = Window(schedule, live).answers(update=True)
    # Names are taken first, since taking one can still add an input to a store.
    for value in [*values, *(store.rows for store in live.stores)]:
        _flat_name(live.build, value)
    reads = tuple(
        Read(tensor, index, (store.depth - back) * _inner(store))
        for index, store in enumerate(live.stores)
        for tensor, back in store.reads
    )
    given = map(frames_name, range(len(network.sources)))
    outputs = _Outputs(live.build, {AGE, *given, *(read.target.name for read in reads)})
    buffers = tuple(_buffer(store, outputs) for store in live.stores)
    recomputed = [node for node, step in schedule.steps.items() if step.pieces]
    if sum(map(schedule.operations, recomputed)) > _WORTH_SKIPPING:
        values = _after_warmup(live, values)
    answers = tuple(
        _answer(live, node, outputs.add(value), value.shape)
        for node, value in zip(network.outputs, values, strict=True)
    )
    state: Counter[Node] = Counter()
    for store, buffer in zip(live.stores, buffers, strict=True):
        size = buffer.outer * buffer.depth * buffer.inner
        state[store.owner] += size * np.dtype(buffer.source.dtype).itemsize
    ports, step = _ports(network), live.build.graph.model()
    _sink_weights(step.graph)
    return Program(
        graph=step.SerializeToString(),
        plan=describe(state),
        frame=Tensor("frame", ports[0].shape, ports[0].dtype),
        streams=live.streams,
        entangled=entangled,
        settled=live.settled,
        buffers=buffers,
        reads=reads,
        answers=answers,
        structure=structure,
        inputs=ports,
        counts_positions=live.counts_positions,
        steady=live.steady,
        chunk_graph=chunk_graph(live, batches, [answer.shape for answer in answers], step),
    )


def _sink_weights(graph: onnx.GraphProto) -> None:
    """Move weights into the branch that alone reads them, where ONNX Runtime can pack them."""
    branches = [
        item.g for node in graph.node for item in node.attribute if item.name == "then_branch"
    ]
    outside = {name for node in graph.node for name in node.input}
    for branch in branches:
        own = {name for node in branch.node for name in node.input} - outside
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name in own:
                branch.initializer.append(graph.initializer.pop(index))


def _streams(schedule: Schedule) -> tuple[dict[Node, Track], str]:
    """As `follow_streams`, but streams are also one where they cannot each have their own age."""
    batches, entangled = follow_streams(schedule.network)
    for node in schedule.live if batches else []:
        batch, track = batches[node], schedule.track(node)
        for item in node.inputs:
            if isinstance(item.op, Positional) and track:
                rows = item.op.array.reshape((1,) * (node.rank - item.rank) + item.shape)
                if batch.axis == track.axis or (rows != rows.take([0], batch.axis)).any():
                    return {}, str(node.origin)
    return batches, entangled


def _ports(network: Network) -> tuple[Port, ...]:
    sizes: dict[Node, int] = {}  # The rows of the smallest table that a node's values look up.
    for node in reversed(network.nodes):
        size = len(node.op.table) if isinstance(node.op, Lookup) else None
        if isinstance(node.op, Reshape | Transpose):
            size = sizes.get(node)
        if size:
            sizes[node.inputs[0]] = min(size, sizes.get(node.inputs[0], size))
    return tuple(
        Port(
            name=op.name,
            shape=frame_shape(source, op.track),
            dtype=source.dtype.name,
            time_axis=op.track.axis,
            rate=op.track.inner,
            batch_axis=op.batch_axis,
            vocabulary=sizes.get(source),
        )
        for source, op in network.inputs.items()
        if op.track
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


def _inner(store: GrowingBuffer) -> int:
    assert store.rows
    return prod(store.rows.shape[store.axis + 1 :])


def _buffer(store: GrowingBuffer, outputs: _Outputs) -> Buffer:
    assert store.rows
    outer, advance = prod(store.rows.shape[: store.axis]), store.rows.shape[store.axis]
    source = outputs.add(store.rows)
    return Buffer(source, outer, store.depth, _inner(store), advance, store.lane, store.opens)


def _after_warmup(live: OneTick, values: list[Value]) -> list[Value]:
    """Compute the outputs that sum up a window only once some stream has one."""
    build, graph, schedule = live.build, live.build.graph, live.schedule
    late = [i for i, node in enumerate(schedule.network.outputs) if not schedule.is_sequence(node)]
    early = [_flat_name(build, value) for index, value in enumerate(values) if index not in late]
    due = graph.op("GreaterOrEqual", graph.op("ReduceMax", AGE), [schedule.warmup])
    names = [build.name(values[index]) for index in late]
    blanks = [build.name(build.full(values[i].shape, 0, values[i].dtype)) for i in late]
    values = list(values)
    for index, name in zip(late, graph.only_if(due, names, blanks, keep=early), strict=True):
        values[index] = build.named(name, values[index].shape, values[index].dtype)
    return values


def _answer(live: OneTick, node: Node, source: Tensor, shape: Shape) -> Answer:
    schedule, batch = live.schedule, live.batch(node)
    if node.array is not None:
        return Answer(source, shape, 0)
    batch_axis, track = batch.axis if batch else None, schedule.track(node)
    if not (track and schedule.is_sequence(node)):
        return Answer(source, shape, live.lane(node, node.shape), batch_axis=batch_axis)
    shown = schedule.shown(node)
    lane, squeezed = live.lane_of_positions(node, len(shown)), len(shape) < node.rank
    if batch_axis and squeezed and batch_axis > track.axis:
        batch_axis -= 1
    if track.outer > 1:  # The runs of other entries lie between one position and the next.
        return Answer(source, shape, lane, batch_axis=batch_axis)
    opens = schedule.age_at(node, shown.start)
    return Answer(source, shape, lane, batch_axis, Run(track.axis, squeezed, opens))
