"""A model as one ONNX file for other runtimes. See docs/deploying.md."""

import json
from typing import Any

import numpy as np
import onnx

from wingspan.data.draft import Draft
from wingspan.data.media.export import add_pixels
from wingspan.data.media.pixels import PixelSchema
from wingspan.data.table.export import add_table
from wingspan.data.table.schema import Schema
from wingspan.evaluation.findings import is_doubtful
from wingspan.graph import Shape
from wingspan.model.content import Content
from wingspan.model.export.recordings import add_recording, streaming_graph
from wingspan.tasks.labels import Classes

__all__ = ["streaming_graph", "whole_graph"]


def whole_graph(content: Content) -> tuple[bytes, list[str]]:
    """The graph from a user's data to the predictions, and notes on what it leaves to them."""
    draft, schema = Draft(), content.schema
    if isinstance(schema, Schema | PixelSchema):
        x = add_table(draft, schema) if isinstance(schema, Schema) else add_pixels(draft, schema)
        [y] = draft.graph.inline(onnx.load_from_string(content.graph), x)
    else:
        y = add_recording(draft, content)
    _add_answers(draft, content, draft.graph.cast(y, np.float64))

    summary, target = content.summary, content.target
    score = {key: summary[key] for key in ("metric", "score", "interval", "baseline")}
    score["doubtful"] = is_doubtful(summary["findings"])
    if score["doubtful"]:
        draft.notes.append("The model's score is doubtful: a leak is suspected. See `inspect`.")
    facts: dict[str, Any] = {
        "model": summary["model"],
        "task": target.task,
        "target": target.columns,
        "classes": target.labels if isinstance(target, Classes) else None,
        "costs": content.costs,
        "inputs": draft.inputs,
        "outputs": draft.outputs,
        "score": score,
        "notes": draft.notes,
    }
    model = draft.model()
    onnx.helper.set_model_props(model, {name: json.dumps(fact) for name, fact in facts.items()})
    return bytes(model.SerializeToString()), draft.notes


def _add_answers(draft: Draft, content: Content, y: str) -> None:
    graph, target, costs = draft.graph, content.target, content.costs
    if isinstance(target, Classes):
        if costs is None:
            code, rule = graph.op("ArgMax", y, axis=1, keepdims=0), "The likeliest class"
        else:
            expected = graph.op("MatMul", y, np.array(costs, np.float64))
            code = graph.op("ArgMin", expected, axis=1, keepdims=0)
            rule = "The class that the model's threshold or costs choose"
        labels = target.values
        draft.output("label", graph.op("Gather", labels, code), labels.dtype, ["batch"], rule)
        shape: Shape = ["batch", len(labels)]
        draft.output("probabilities", y, np.float64, shape, "In the order of `classes`")
        return
    shape = ["batch", len(target.columns)]
    margin = np.array(content.margin, np.float64)
    if len(target.columns) == 1:
        y, shape = graph.op("Squeeze", y, [1]), ["batch"]
    draft.output("prediction", y, np.float64, shape, "In the order of `target`")
    for name, shift in [("low", -margin), ("high", margin)]:
        meaning = f"The {name} end of a 90% prediction interval"
        draft.output(name, graph.op("Add", y, shift), np.float64, shape, meaning)
