"""Temporal models for other runtimes: a whole recording at once, or one step of a stream."""

import json
import math
from collections.abc import Mapping

import numpy as np
import onnx
from onnx.helper import set_model_props

from wingspan.data.draft import Draft
from wingspan.data.schema import Schema
from wingspan.data.series.temporal import TemporalSchema
from wingspan.graph import Graph, add_prefix
from wingspan.model.content import Content
from wingspan.streaming import Program
from wingspan.streaming.portable import portable_graph
from wingspan.streaming.portable_chunks import tick_stack_graph

_BLOCK_CELLS = 16_384  # Sensors go through in blocks of ticks, and video one tick at a time.


def streaming_graph(content: Content) -> bytes:
    """Return the portable step, whose metadata says what the caller must do around it."""
    schema, task, program = content.schema, content.task, content.program
    assert isinstance(schema, TemporalSchema)
    assert program is not None
    graph = portable_graph(program)
    facts = {
        "frame": schema.frame_description,
        "input": schema.describe()[0][1],
        "y0": task.facts()["classes"] or task.columns,
        "costs": task.facts()["costs"],
        "first_frame_repeats": program.plan.warmup,
        "stride": program.plan.stride,
        "uncounted_frames": program.uncounted,
    }
    set_model_props(graph, {name: json.dumps(fact) for name, fact in facts.items()})
    return bytes(graph.SerializeToString())


def add_recording(draft: Draft, schema: Schema, program: Program, inputs: Mapping[str, str]) -> str:
    """Add one recording's outputs: a row for each sample, or one row if it has one label."""
    assert isinstance(schema, TemporalSchema)
    graph, answers = draft.graph, _add_scan(draft.graph, program, inputs["x"], schema)
    shown = inputs.get("shown") or graph.positions(answers)
    if program.uncounted:
        first = graph.op("Min", graph.op("ReduceMax", shown), program.uncounted)
        shown = graph.op("Compress", shown, graph.op("GreaterOrEqual", shown, first))
    answers = graph.op("Gather", answers, shown)
    draft.notes.append(
        "Each call starts afresh. For frames as they arrive, use `wingspan export --streaming`."
    )
    return answers if schema.labels_each_sample else graph.op("ReduceMean", answers, [0])


def _add_scan(graph: Graph, program: Program, frames: str, schema: TemporalSchema) -> str:
    """Add an answer for each frame, as `Runner` gives them, by a scan over blocks of frames."""
    step, body, plan = tick_stack_graph(program), Graph(), program.plan
    zeros, state = [], []
    for item in step.graph.input[1:]:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(item.type.tensor_type.elem_type)
        shape = [side.dim_value for side in item.type.tensor_type.shape.dim]
        zeros.append(graph.op("ConstantOfShape", shape, value=np.zeros(1, dtype)))
        state.append((body.input(item.name, dtype, shape), dtype, shape))
    block = body.op("Unsqueeze", schema.add_frames(body), [1])
    stack, *following = body.inline(step, block, *(name for name, _, _ in state))
    for value, (name, dtype, shape) in zip(following, state, strict=True):
        body.output(f"next_{name}", value, dtype, shape)
    stack = body.cast(body.op("Squeeze", stack, [1]), np.float64)
    body.output("answers", stack, np.float64, [None, None])
    inner = body.model().graph
    add_prefix(inner, "step/")

    fed = graph.op("Gather", frames, _add_blocks(graph, program, frames))
    *_, stacks = graph.multi_op("Scan", len(zeros) + 1, *zeros, fed, body=inner, num_scan_inputs=1)
    ticks = graph.op("Div", graph.positions(frames), plan.stride)
    ticks = graph.op("Add", ticks, (plan.warmup - 1) // plan.stride)
    return graph.op("Gather", graph.op("Flatten", stacks, axis=2), ticks)


def _add_blocks(graph: Graph, program: Program, frames: str) -> str:
    """Add the frames' positions in blocks of equal length, with the first and last repeated."""
    op, plan = graph.op, program.plan

    def divided_up(count: str, by: str | int) -> str:
        return op("Add", op("Div", op("Sub", count, 1), by), 1)

    cells = plan.stride * math.prod(program.frame.shape)
    last = op("Sub", op("Squeeze", op("Shape", frames, end=1)), 1)
    ticks = divided_up(op("Add", last, plan.warmup), plan.stride)
    blocks = divided_up(ticks, min(program.most_ticks, 1 + _BLOCK_CELLS // cells))
    length = op("Mul", divided_up(ticks, blocks), plan.stride)
    starts = op("Sub", op("Mul", op("Range", 0, blocks, 1), length), plan.warmup - 1)
    places = op("Add", op("Unsqueeze", starts, [1]), op("Range", 0, length, 1))
    return op("Min", op("Max", places, 0), last)
