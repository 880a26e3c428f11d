"""Temporal models for other runtimes: a whole recording at once, or one step of a stream."""

import json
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


def streaming_graph(content: Content, program: Program) -> bytes:
    """Return the portable step, whose metadata says what the caller must do around it."""
    schema, task, graph = content.schema, content.task, portable_graph(program)
    assert isinstance(schema, TemporalSchema)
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
    """Add an answer for each frame, as `Runner` gives them."""
    step, body, plan = portable_graph(program), Graph(), program.plan
    zeros, state = [], []
    for item in step.graph.input[1:]:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(item.type.tensor_type.elem_type)
        shape = [side.dim_value for side in item.type.tensor_type.shape.dim]
        zeros.append(graph.op("ConstantOfShape", shape, value=np.zeros(1, dtype)))
        state.append((body.input(item.name, dtype, shape), dtype, shape))
    frame = schema.add_frame(body)
    _, answer, *following = body.inline(step, frame, *(name for name, _, _ in state))
    for value, (name, dtype, shape) in zip(following, state, strict=True):
        body.output(f"next_{name}", value, dtype, shape)
    body.output(
        "answer", body.cast(body.op("Squeeze", answer, [0]), np.float64), np.float64, [None]
    )
    inner = body.model().graph
    add_prefix(inner, "step/")

    fed = graph.op("Gather", frames, graph.op("Max", graph.positions(frames, 1 - plan.warmup), 0))
    *_, answers = graph.multi_op("Scan", len(zeros) + 1, *zeros, fed, body=inner, num_scan_inputs=1)
    places = graph.positions(frames)
    held = graph.op("Sub", places, graph.op("Mod", places, plan.stride))
    return graph.op("Gather", answers, graph.op("Add", held, plan.warmup - 1))
