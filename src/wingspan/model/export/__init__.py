"""A model as one ONNX file for other runtimes. See docs/deploying.md."""

import json
from typing import Any

import numpy as np
import onnx

from wingspan.data.draft import Draft
from wingspan.evaluation.findings import is_doubtful
from wingspan.model.content import Content
from wingspan.model.export.recordings import add_recording


def whole_graph(content: Content) -> tuple[bytes, Draft]:
    """Return the graph from a user's data to the predictions, and the draft with its notes."""
    draft, summary, task = Draft(), content.summary, content.task
    inputs = content.schema.add_inputs(draft)
    if content.program:
        y = add_recording(draft, content.schema, content.program, inputs)
    else:
        inner = onnx.load_from_string(content.graph)
        [y] = draft.graph.inline(inner, *(inputs[each.name] for each in inner.graph.input))
    task.add_decoding(draft, draft.graph.cast(y, np.float64))

    score = {key: summary[key] for key in ("metric", "score", "interval", "baseline")}
    score["doubtful"] = is_doubtful(summary["findings"])
    if score["doubtful"]:
        draft.notes.append("The model's score is doubtful: a leak is suspected. See `inspect`.")
    facts: dict[str, Any] = {
        "model": summary["model"],
        "task": task.name,
        **task.facts(),
        "pretrained": content.pretrained,
        "inputs": draft.inputs,
        "outputs": draft.outputs,
        "score": score,
        "notes": draft.notes,
    }
    model = draft.model()
    onnx.helper.set_model_props(model, {name: json.dumps(fact) for name, fact in facts.items()})
    return bytes(model.SerializeToString()), draft
