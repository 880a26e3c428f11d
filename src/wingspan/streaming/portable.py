"""A program as one ONNX graph that any runtime can drive.

The inputs are `frame` and then the state, which starts as zeros. The outputs are `ready`, the
answers `y0`, `y1`, ..., and then the next state, in the order of the inputs. The answers mean
something only where `ready` is true.
"""

from math import prod

import numpy as np
import onnx

from wingspan.graph import Graph
from wingspan.streaming.program import AGE, FRAMES, Buffer, Program


def portable_graph(program: Program) -> onnx.ModelProto:
    """Wrap the program's graph in the work that `Streamer` does on the host."""
    graph, plan, frame = Graph(), program.plan, program.frame
    state: dict[str, tuple[str, tuple[int, ...]]] = {"seen": ("int64", (1,))}
    if plan.stride > 1:
        state["pending"] = frame.dtype, (plan.stride - 1, *frame.shape)
    names = [f"state{index}" for index in range(len(program.buffers))]
    for name, buffer in zip(names, program.buffers, strict=True):
        state[name] = buffer.source.dtype, (buffer.outer, buffer.depth, buffer.inner)
    frames = graph.op("Unsqueeze", graph.input("frame", frame.dtype, frame.shape), [0])
    for name, (dtype, shape) in state.items():
        graph.input(name, dtype, shape)

    seen = graph.op("Add", "seen", [1])
    due = graph.op("Equal", graph.op("Mod", seen, [plan.stride]), [plan.warmup % plan.stride])
    ready = graph.op("And", due, graph.op("GreaterOrEqual", seen, [plan.warmup]))
    graph.output("ready", graph.op("Squeeze", ready), bool, ())
    following = [seen]
    if plan.stride > 1:
        frames = graph.op("Concat", "pending", frames, axis=0)
        following.append(graph.op("Slice", frames, [1], [plan.stride]))
    results = _tick(graph, program, frames, seen, names)
    if plan.stride > 1:
        blanks = [graph.constant(np.zeros(a.shape, a.source.dtype)) for a in program.answers]
        results = graph.only_if(due, [*results], [*blanks, *names], keep=following)

    for index, answer in enumerate(program.answers):
        graph.output(f"y{index}", results[index], answer.source.dtype, answer.shape)
    following += results[len(program.answers) :]
    for value, (name, (dtype, shape)) in zip(following, state.items(), strict=True):
        graph.output(f"next_{name}", value, dtype, shape)
    return graph.model()


def _tick(graph: Graph, program: Program, frames: str, seen: str, state: list[str]) -> list[str]:
    """The answers, and then each buffer's next content."""
    feeds = {FRAMES: frames, AGE: graph.op("Expand", seen, [program.streams])}
    for read in program.reads:
        flat = graph.op("Reshape", state[read.buffer], [-1])
        run = graph.op("Slice", flat, [read.start], [read.start + prod(read.target.shape)])
        feeds[read.target.name] = _reshape(graph, run, read.target.shape)
    step = onnx.load_from_string(program.graph)
    values = graph.inline(step, *(feeds[item.name] for item in step.graph.input))
    given = {item.name: value for item, value in zip(step.graph.output, values, strict=True)}
    answers = [_reshape(graph, given[a.source.name], a.shape) for a in program.answers]
    return answers + [
        _advance(graph, buffer, history, given[buffer.source.name], seen)
        for buffer, history in zip(program.buffers, state, strict=True)
    ]


def _advance(graph: Graph, buffer: Buffer, history: str, rows: str, seen: str) -> str:
    rows = _reshape(graph, rows, (buffer.outer, buffer.advance, buffer.inner))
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


def _reshape(graph: Graph, value: str, shape: tuple[int, ...]) -> str:
    return graph.op("Reshape", value, np.array(shape, np.int64))
