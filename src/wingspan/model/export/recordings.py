"""Temporal models for other runtimes: a whole recording at once, or one step of a stream."""

import json

import numpy as np
import onnx
from onnx.helper import set_model_props

from wingspan.data.draft import Draft
from wingspan.data.media.export import add_resized
from wingspan.data.media.video import VideoSchema
from wingspan.data.series.schema import SeriesSchema
from wingspan.data.table.export import add_columns
from wingspan.graph import Graph, Shape, add_prefix
from wingspan.model.content import Content
from wingspan.streaming import Program
from wingspan.streaming.portable import portable_graph
from wingspan.tasks.labels import Classes


def streaming_graph(content: Content, program: Program) -> bytes:
    """The portable step, whose metadata says what the caller must do around it."""
    schema, target, graph = content.schema, content.target, portable_graph(program)
    facts = {
        "frame": schema.names if isinstance(schema, SeriesSchema) else "RGB from 0 to 255",
        "input": schema.describe()[0][1],
        "y0": target.labels if isinstance(target, Classes) else target.columns,
        "costs": content.costs,
        "first_frame_repeats": program.plan.warmup,
        "stride": program.plan.stride,
    }
    set_model_props(graph, {name: json.dumps(fact) for name, fact in facts.items()})
    return bytes(graph.SerializeToString())


def add_recording(draft: Draft, content: Content) -> str:
    """Add one recording's outputs: a row for each sample, or one row if it has one label."""
    graph, schema, program = draft.graph, content.schema, content.program
    assert program is not None
    if isinstance(schema, SeriesSchema):
        answers = _add_scan(graph, program, _add_samples(draft, schema), None)
    else:
        assert isinstance(schema, VideoSchema)
        frames, latest = _add_frames(draft, schema)
        answers = graph.op("Gather", _add_scan(graph, program, frames, schema), latest)
    draft.notes.append("Each call starts afresh. For frames as they arrive, use --streaming.")
    per_sample = isinstance(schema, SeriesSchema) and schema.per_sample
    return answers if per_sample else graph.op("ReduceMean", answers, [0])


def _add_samples(draft: Draft, schema: SeriesSchema) -> str:
    """The channels, in which a blank holds the last value."""
    graph, cells = draft.graph, add_columns(draft, schema.channels, "time")
    channels = []
    for name, fill in zip(schema.names, schema.fill, strict=True):
        known = graph.op("Not", graph.op("IsNaN", cells[name]))
        values = graph.op("Compress", cells[name], graph.op("Reshape", known, [-1]))
        latest = graph.op("CumSum", graph.cast(known, np.int64), 0)
        channels.append(
            graph.op("Gather", graph.op("Concat", [float(fill)], values, axis=0), latest)
        )
    rate = "at the training data's rate"
    if schema.sampling:
        rate = f"one sample every {schema.sampling.period:.4g} on the clock {schema.clock!r}"
    draft.notes.append(
        f"Time is not checked. Give one recording, in order and without a break, {rate}."
    )
    return graph.cast(graph.op("Concat", *channels, axis=1), np.float32)


def _add_frames(draft: Draft, schema: VideoSchema) -> tuple[str, str]:
    """The frames that `Resampler` would take and, for each one given, the latest of those."""
    graph, rate = draft.graph, f"{schema.source_rate:.4g} frames a second"
    shape: Shape = ["time", "height", "width", 3]
    frames = draft.input("frames", np.uint8, shape, f"One clip in RGB, at {rate}")
    draft.notes.append(f"Files are not decoded. Give one clip's frames, upright and at {rate}.")
    times = graph.op("Div", graph.cast(_count(graph, frames, 0), np.float64), schema.source_rate)
    due = graph.op("Floor", graph.op("Add", graph.op("Mul", times, schema.rate), 0.1))
    _, taken, latest = graph.multi_op("Unique", 3, graph.cast(due, np.int64))
    return graph.op("Gather", frames, taken), latest


def _add_scan(graph: Graph, program: Program, frames: str, video: VideoSchema | None) -> str:
    """An answer for each frame, as `Runner` gives them."""
    step, body, plan = portable_graph(program), Graph(), program.plan
    zeros, state = [], []
    for item in step.graph.input[1:]:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(item.type.tensor_type.elem_type)
        shape = [side.dim_value for side in item.type.tensor_type.shape.dim]
        zeros.append(graph.op("ConstantOfShape", shape, value=np.zeros(1, dtype)))
        state.append((body.input(item.name, dtype, shape), dtype, shape))
    given = body.input("frame", *((np.uint8, [None, None, 3]) if video else (np.float32, [None])))
    frame = body.op("Unsqueeze", given, [0])
    if video:  # One frame at a time, which bounds the memory.
        frame = body.cast(add_resized(body, frame, video.shape, "uint8"), np.float32)
    _, answer, *following = body.inline(step, frame, *(name for name, _, _ in state))
    for value, (name, dtype, shape) in zip(following, state, strict=True):
        body.output(f"next_{name}", value, dtype, shape)
    body.output(
        "answer", body.cast(body.op("Squeeze", answer, [0]), np.float64), np.float64, [None]
    )
    inner = body.model().graph
    add_prefix(inner, "step/")

    fed = graph.op("Gather", frames, graph.op("Max", _count(graph, frames, 1 - plan.warmup), 0))
    *_, answers = graph.multi_op("Scan", len(zeros) + 1, *zeros, fed, body=inner, num_scan_inputs=1)
    places = _count(graph, frames, 0)
    held = graph.op("Sub", places, graph.op("Mod", places, plan.stride))
    return graph.op("Gather", answers, graph.op("Add", held, plan.warmup - 1))


def _count(graph: Graph, frames: str, start: int) -> str:
    """Whole numbers from `start` to the position of the last frame."""
    return graph.op("Range", start, graph.op("Squeeze", graph.op("Shape", frames, end=1)), 1)
