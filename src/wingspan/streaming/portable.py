"""A program as one ONNX graph that any runtime can drive.

The inputs are `frame` (and `frame1` and so on for further inputs) and then the state, which starts
as zeros. The outputs are `ready`, the answers `y0`, `y1`, ..., and then the next state, in the
order of the inputs. The answers mean something only where `ready` is true.
"""

from collections.abc import Sequence
from math import prod

import numpy as np
import onnx

from wingspan.graph import Graph
from wingspan.streaming.program import AGE, Buffer, Program, frames_name

Form = tuple[str, tuple[int, ...]]


def portable_graph(program: Program) -> onnx.ModelProto:
    """Wrap the program's graph in the work that `Streamer.step` does on the host."""
    graph, plan = Graph(), program.plan
    frames = [
        graph.op("Unsqueeze", graph.input(numbered("frame", index), port.dtype, port.shape), [0])
        for index, port in enumerate(program.ports)
    ]
    state = declare_state(graph, program)
    names = [name for name in state if name.startswith("state")]

    seen = graph.op("Add", "seen", [1])
    due = graph.op("Equal", graph.op("Mod", seen, [plan.stride]), [plan.warmup % plan.stride])
    ready = graph.op("And", due, graph.op("GreaterOrEqual", seen, [plan.warmup]))
    if plan.limit:
        ready = graph.op("And", ready, graph.op("LessOrEqual", seen, [plan.limit]))
    graph.output("ready", graph.op("Squeeze", ready), bool, ())
    following = [seen]
    if plan.stride > 1:
        for index, frame in enumerate(frames):
            frames[index] = graph.op("Concat", numbered("pending", index), frame, axis=0)
            following.append(graph.op("Slice", frames[index], [1], [plan.stride]))
    results = add_tick(graph, program, onnx.load_from_string(program.graph), frames, seen, names)
    if plan.stride > 1:
        blanks = [graph.constant(np.zeros(a.shape, a.source.dtype)) for a in program.answers]
        results = graph.only_if(due, [*results], [*blanks, *names], keep=following)

    for index, answer in enumerate(program.answers):
        graph.output(f"y{index}", results[index], answer.source.dtype, answer.shape)
    following += results[len(program.answers) :]
    for value, (name, (dtype, shape)) in zip(following, state.items(), strict=True):
        graph.output(f"next_{name}", value, dtype, shape)
    return graph.model()


def numbered(name: str, index: int) -> str:
    return f"{name}{index}" if index else name


def declare_state(graph: Graph, program: Program) -> dict[str, Form]:
    """Add the inputs that hold the state: a count, each input's latest frames, and the buffers."""
    state: dict[str, Form] = {"seen": ("int64", (1,))}
    for index, port in enumerate(program.ports if program.plan.stride > 1 else ()):
        state[numbered("pending", index)] = port.dtype, (program.plan.stride - 1, *port.shape)
    for index, buffer in enumerate(program.buffers):
        state[f"state{index}"] = buffer.source.dtype, (buffer.outer, buffer.depth, buffer.inner)
    for name, (dtype, shape) in state.items():
        graph.input(name, dtype, shape)
    return state


def add_tick(
    graph: Graph,
    program: Program,
    step: onnx.ModelProto,
    frames: Sequence[str],
    seen: str,
    state: Sequence[str],
) -> list[str]:
    """Add one run of the program's graph, `step`. Give the answers and the next buffers."""
    feeds = {frames_name(index): name for index, name in enumerate(frames)}
    feeds[AGE] = graph.op("Expand", seen, [program.streams])
    for read in program.reads:
        flat = graph.op("Reshape", state[read.buffer], [-1])
        run = graph.op("Slice", flat, [read.start], [read.start + prod(read.target.shape)])
        feeds[read.target.name] = reshape(graph, run, read.target.shape)
    values = graph.inline(step, *(feeds.get(item.name, item.name) for item in step.graph.input))
    given = {item.name: value for item, value in zip(step.graph.output, values, strict=True)}
    answers = [reshape(graph, given[a.source.name], a.shape) for a in program.answers]
    return answers + [
        _advance(graph, buffer, history, given[buffer.source.name], seen)
        for buffer, history in zip(program.buffers, state, strict=True)
    ]


def _advance(graph: Graph, buffer: Buffer, history: str, rows: str, seen: str) -> str:
    rows = reshape(graph, rows, (buffer.outer, buffer.advance, buffer.inner))
    if buffer.opens:
        started = graph.op("GreaterOrEqual", seen, [buffer.opens])
        dtype = np.dtype(buffer.source.dtype)
        if dtype.kind == "f":
            rows = graph.op("Where", started, rows, np.zeros((), dtype))
        else:  # ONNX Runtime selects only some types of integer.
            rows = graph.cast(graph.op("Where", started, graph.cast(rows, np.int64), [0]), dtype)
    if buffer.depth == buffer.advance:
        return rows
    kept = graph.op("Slice", history, [buffer.advance], [buffer.depth], [1])
    return graph.op("Concat", kept, rows, axis=1)


def reshape(graph: Graph, value: str, shape: Sequence[int]) -> str:
    return graph.op("Reshape", value, np.array(shape, np.int64), allowzero=int(0 in shape) or None)
