"""A model as a file for other runtimes."""

import json

from onnx.helper import set_model_props

from wingspan.data.labels import Classes
from wingspan.data.series import SeriesSchema
from wingspan.model.content import Content
from wingspan.streaming import Program
from wingspan.streaming.portable import portable_graph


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
