"""Checks that the sizes in a saved program agree with its graph, before any memory is set aside."""

from math import prod
from typing import Any

import numpy as np
import onnx

from wingspan.graph import tensor_type
from wingspan.streaming.program import AGE, Answer, Buffer, Port, Program, Tensor, frames_name

# A dilated layer keeps rows that it does not read on this tick, so the graph cannot vouch for them.
_MOST_UNREAD_BYTES = 2**29
_DEEPEST_NESTING = 32


def check_sizes(program: Program) -> None:
    """Raise ValueError unless every size in the description is one that the graph calls for."""
    try:
        graph = onnx.load_from_string(program.graph).graph
        chunk = onnx.load_from_string(program.chunk_graph).graph
    except Exception as error:  # The parser's own error belongs to a library of ONNX's.
        raise ValueError("its graph cannot be read") from error
    plan, ports = program.plan, program.ports
    frames = [
        Tensor(frames_name(index), (plan.stride, *port.shape), port.dtype)
        for index, port in enumerate(ports)
    ]
    reads = [read.target for read in program.reads]
    given = [*frames, Tensor(AGE, (program.streams,), "int64"), *reads]
    made = [item.source for item in program.answers] + [item.source for item in program.buffers]
    _require(_forms(given) == _declared(graph.input), "its inputs differ from its graph's")
    _require(_forms(made) == _declared(graph.output), "its outputs differ from its graph's")
    _require(
        (program.frame.shape, program.frame.dtype) == (ports[0].shape, ports[0].dtype),
        "its frame differs from its graph's",
    )
    _require(all(map(_has_its_axes, ports)), "an input lacks one of its axes")
    _require(
        all(_fills(answer, program.streams) for answer in program.answers),
        "an answer has the wrong size",
    )
    _require(
        all(_holds(buffer, program.streams) for buffer in program.buffers),
        "a buffer has the wrong size",
    )
    counts = len(ports) + 1 + len(program.buffers), len(made)
    _require(
        not program.chunk_graph or (len(chunk.input), len(chunk.output)) == counts,
        "its two graphs do not belong together",
    )
    for read in program.reads:
        size = program.buffers[read.buffer].size if read.buffer < len(program.buffers) else 0
        _require(read.start + prod(read.target.shape) <= size, "a read lies outside its buffer")
    state = sum(buffer.size * np.dtype(buffer.source.dtype).itemsize for buffer in program.buffers)
    accounted = sum(prod(item.shape) * np.dtype(item.dtype).itemsize for item in (*reads, *made))
    _require(
        state <= min(plan.state_bytes, accounted + _MOST_UNREAD_BYTES),
        "its state is larger than its plan and graph call for",
    )
    _require(plan.warmup <= program.settled, "its warm-up is too long")
    _require(
        _names_answers(program.structure, len(program.answers), 0), "its outputs are nested wrongly"
    )


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _forms(tensors: list[Tensor]) -> list[tuple[str, tuple[int, ...], int]]:
    return sorted((item.name, item.shape, tensor_type(item.dtype)) for item in tensors)


def _declared(items: Any) -> list[tuple[str, tuple[int, ...], int]]:
    kinds = [(item.name, item.type.tensor_type) for item in items]
    return sorted((name, tuple(n.dim_value for n in t.shape.dim), t.elem_type) for name, t in kinds)


def _has_its_axes(port: Port) -> bool:
    rank, time = len(port.clip_shape(1)), port.time_axis or 0
    fits = port.rate == 1 or port.shape[time : time + 1] == (port.rate,)
    return fits and max(time, port.batch_axis or 0) < rank


def _fills(answer: Answer, streams: int) -> bool:
    size, rank, run = prod(answer.shape), len(answer.shape), answer.run
    if size != prod(answer.source.shape) or (answer.lane and size % (streams * answer.lane)):
        return False
    has_batch = answer.batch_axis is None or answer.batch_axis < rank
    return has_batch and (run is None or run.time_axis < rank + run.squeezed)


def _holds(buffer: Buffer, streams: int) -> bool:
    rows = buffer.outer * buffer.advance * buffer.inner
    fits = rows == prod(buffer.source.shape) and buffer.advance <= buffer.depth
    return fits and buffer.size % (streams * buffer.lane) == 0


def _names_answers(structure: Any, count: int, depth: int) -> bool:
    if isinstance(structure, dict | list | tuple):
        items = structure.values() if isinstance(structure, dict) else structure
        return depth < _DEEPEST_NESTING and all(
            _names_answers(item, count, depth + 1) for item in items
        )
    return structure is None or (isinstance(structure, int) and 0 <= structure < count)
