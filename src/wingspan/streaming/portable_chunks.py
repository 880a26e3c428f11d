"""A program as one ONNX graph that takes chunks of any length, as `Streamer.feed` does.

The inputs are `chunk` (and `chunk1` and so on), with the time axis in place, and then the same
state as in `portable`. The outputs are `y0`, `y1`, ..., as `feed` gives them, and then the next
state. Ticks run one by one until the stream is steady, and all further ones together.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from wingspan.errors import OptionError
from wingspan.graph import Graph, add_prefix
from wingspan.streaming.portable import Form, add_tick, declare_state, numbered, reshape
from wingspan.streaming.program import AGE, SHARED, Answer, Port, Program, frames_name

_END = [np.iinfo(np.int64).max]


def portable_chunk_graph(program: Program) -> onnx.ModelProto:
    if not program.inputs:
        raise OptionError(
            "This streamer's file does not record its time axes. Convert the module again."
        )
    graph = Graph()
    frames = [_frames(graph, port, index) for index, port in enumerate(program.ports)]

    def add_answer(name: str, stack: str, answer: Answer, age: str) -> None:
        stride, limit = program.plan.stride, program.plan.limit
        first = _ticks_before(graph, age, program.opens(answer), stride)
        stop = _ticks_before(graph, age, limit + 1, stride) if limit else _END
        _add_answer(graph, name, graph.op("Slice", stack, first, stop), answer)

    return _completed(graph, program, frames, add_answer)


def tick_stack_graph(program: Program) -> onnx.ModelProto:
    """Return such a graph with time on the first axis, and an answer for every tick.

    The answers of the ticks before the warm-up has ended mean nothing.
    """
    graph = Graph()
    frames = [
        graph.input(numbered("chunk", index), port.dtype, [None, *port.shape])
        for index, port in enumerate(program.ports)
    ]

    def add_answer(name: str, stack: str, answer: Answer, _: str) -> None:
        graph.output(name, stack, answer.source.dtype, [None, *answer.shape])

    return _completed(graph, program, frames, add_answer)


def _completed(
    graph: Graph,
    program: Program,
    frames: list[str],
    add_answer: Callable[[str, str, Answer, str], None],
) -> onnx.ModelProto:
    """Add the state and the ticks. `add_answer` gets each stack, and the age before its first."""
    op, stride, state = graph.op, program.plan.stride, declare_state(graph, program)
    seen = op("Add", "seen", op("Shape", frames[0], end=1))
    waiting = op("Mod", op("Add", "seen", [-program.plan.warmup % stride]), [stride])
    following = [seen]
    for index, new in enumerate(frames if stride > 1 else []):
        known = op("Concat", numbered("pending", index), new, axis=0)
        following.append(op("Slice", known, [1 - stride], _END))
        frames[index] = op("Slice", known, op("Sub", [stride - 1], waiting), _END)
    age = op("Sub", "seen", waiting)  # At the tick before this chunk's first.
    ticks = op("Div", op("Sub", seen, age), [stride])
    singly = ticks
    if program.chunk_graph:
        singly = op("Min", _ticks_before(graph, age, program.steady, stride), ticks)

    step = onnx.load_from_string(program.graph)
    weights = _lift_weights(step)
    buffers = [name for name in state if name.startswith("state")]
    results = _one_by_one(graph, program, step, _Work(frames, age, singly, buffers), state)
    if program.chunk_graph:
        done = op("Mul", singly, [stride])
        rest = [op("Slice", x, done, op("Mul", ticks, [stride])) for x in frames]
        work = _Work(
            rest, op("Add", age, done), op("Sub", ticks, singly), results[len(program.answers) :]
        )
        results = _together(graph, program, work, results[: len(program.answers)], state)

    for index, answer in enumerate(program.answers):
        add_answer(f"y{index}", results[index], answer, age)
    following += results[len(program.answers) :]
    for value, (name, (dtype, shape)) in zip(following, state.items(), strict=True):
        graph.output(f"next_{name}", value, dtype, shape)
    model = graph.model()
    model.graph.initializer.extend(weights)
    return model


@dataclass(frozen=True)
class _Work:
    """The names of the values that some ticks start from."""

    frames: Sequence[str]
    age: str
    ticks: str
    buffers: Sequence[str]


def _frames(graph: Graph, port: Port, index: int) -> str:
    """Declare a chunk, and give its frames with time first."""
    axis, shape = port.time_axis or 0, port.clip_shape(1)
    value = graph.input(
        numbered("chunk", index), port.dtype, [*shape[:axis], None, *shape[axis + 1 :]]
    )
    if port.rate > 1:
        value = reshape(graph, value, (*port.shape[:axis], -1, *port.shape[axis:]))
    order = [axis, *range(axis), *range(axis + 1, len(port.shape) + 1)]
    return graph.op("Transpose", value, perm=order)


def _ticks_before(graph: Graph, age: str, wanted: int, stride: int) -> str:
    """The number of the coming ticks whose age is below `wanted`."""
    return graph.op("Div", graph.op("Max", graph.op("Sub", [wanted - 1], age), [0]), [stride])


def _lift_weights(step: onnx.ModelProto) -> list[onnx.TensorProto]:
    """Turn the weights into inputs, so that both ways of running can share one copy."""
    graph = step.graph
    weights = [weight for weight in graph.initializer if weight.data_type != onnx.TensorProto.INT64]
    names = {weight.name: SHARED + weight.name for weight in weights}
    kept = {item.name: item.name for item in [*graph.input, *graph.output]}
    add_prefix(graph, "tick/", kept | names)
    lifted = [deepcopy(weight) for weight in weights]
    for weight in weights:
        graph.input.append(helper.make_empty_tensor_value_info(weight.name))
        graph.initializer.remove(weight)
    return lifted


def _one_by_one(
    graph: Graph, program: Program, step: onnx.ModelProto, work: _Work, state: dict[str, Form]
) -> list[str]:
    """A loop over ticks. Give the stacked answers, and the buffers after it."""
    body, stride = Graph(), program.plan.stride
    forms = [form for name, form in state.items() if name.startswith("state")]
    start = body.op("Mul", body.input("turn", np.int64, ()), [stride])
    body.output("go_on", body.input("going", bool, ()), bool, ())
    held = [body.input(f"held{index}", *form) for index, form in enumerate(forms)]
    stop = body.op("Add", start, [stride])
    frames = [
        reshape(body, body.op("Slice", f"outer/{x}", start, stop), (stride, *port.shape))
        for x, port in zip(work.frames, program.ports, strict=True)
    ]
    results = add_tick(body, program, step, frames, body.op("Add", f"outer/{work.age}", stop), held)
    count = len(program.answers)
    forms += [(answer.source.dtype, answer.shape) for answer in program.answers]
    for index, (value, form) in enumerate(
        zip(results[count:] + results[:count], forms, strict=True)
    ):
        body.output(f"out{index}", value, *form)
    inner = _enclosed(body, "loop/", [*work.frames, work.age])
    turns = graph.op("Squeeze", work.ticks)
    outputs = graph.multi_op("Loop", len(forms), turns, "", *work.buffers, body=inner)
    stacks = [
        graph.op(
            "Reshape",
            stack,
            graph.op("Concat", work.ticks, np.array(answer.shape, np.int64), axis=0),
            allowzero=1,
        )
        for stack, answer in zip(outputs[len(held) :], program.answers, strict=True)
    ]
    return stacks + outputs[: len(held)]


def _together(
    graph: Graph, program: Program, work: _Work, stacks: Sequence[str], state: dict[str, Form]
) -> list[str]:
    """Run any ticks that are left. Give `stacks` with their answers added, and the buffers."""
    body, chunk = Graph(), onnx.load_from_string(program.chunk_graph)
    shared = sorted(
        {name for node in chunk.graph.node for name in node.input if name.startswith(SHARED)}
    )
    age = body.op("Add", f"outer/{work.age}", [program.plan.stride])
    feeds = {frames_name(index): f"outer/{name}" for index, name in enumerate(work.frames)}
    feeds[AGE] = body.op("Expand", age, [program.streams])
    held = [item for item in chunk.graph.input if item.name not in feeds]
    for item, name in zip(held, work.buffers, strict=True):
        sizes = [size.dim_value for size in item.type.tensor_type.shape.dim]
        feeds[item.name] = reshape(body, f"outer/{name}", sizes)
    chunk.graph.input.extend(map(helper.make_empty_tensor_value_info, shared))
    results = body.inline(chunk, *(feeds.get(item.name, item.name) for item in chunk.graph.input))
    forms: list[tuple[str, Any]] = [
        (answer.source.dtype, (None, *answer.shape)) for answer in program.answers
    ]
    forms += [form for name, form in state.items() if name.startswith("state")]
    idle, before = Graph(), [*stacks, *work.buffers]
    for index, (value, earlier, (dtype, shape)) in enumerate(
        zip(results, before, forms, strict=True)
    ):
        if index < len(stacks):
            value = body.op("Concat", f"outer/{earlier}", value, axis=0)
        else:
            value = reshape(body, value, shape)
        body.output(f"out{index}", value, dtype, shape)
        idle.output(f"out{index}", f"outer/{earlier}", dtype, shape)
    return graph.multi_op(
        "If",
        len(forms),
        graph.op("Greater", work.ticks, [0]),
        then_branch=_enclosed(body, "chunk/", [*work.frames, work.age, *before]),
        else_branch=_enclosed(idle, "idle/", before),
    )


def _enclosed(body: Graph, prefix: str, outer: Sequence[str]) -> onnx.GraphProto:
    """A subgraph with names of its own, which reads the weights, and `outer/NAME`, from outside."""
    graph = body.model().graph
    weights = {name: name for node in graph.node for name in node.input if name.startswith(SHARED)}
    add_prefix(graph, prefix, {f"outer/{name}": name for name in outer} | weights)
    return graph


def _add_answer(graph: Graph, name: str, stack: str, answer: Answer) -> None:
    shape: list[Any] = list(answer.joined_shape(1))
    axis = answer.run.time_axis if answer.run else 0
    length = graph.op("Mul", graph.op("Shape", stack, end=1), [shape[axis]])
    sides = (np.array(sizes, np.int64) for sizes in (shape[:axis], shape[axis + 1 :]))
    sizes = graph.op("Concat", next(sides), length, next(sides), axis=0)
    value = graph.op(
        "Reshape", graph.op("Transpose", stack, perm=answer.joined_order), sizes, allowzero=1
    )
    shape[axis] = None
    graph.output(name, value, answer.source.dtype, shape)
