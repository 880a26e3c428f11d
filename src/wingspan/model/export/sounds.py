"""A causal network for sound as one step of a stream, for other runtimes."""

import json

from onnx.helper import set_model_props

from wingspan.data.sound.schema import SoundSchema
from wingspan.errors import OptionError
from wingspan.features.sound_step import sound_step
from wingspan.model.content import Content


def sound_step_graph(content: Content) -> bytes:
    """Return the step, whose metadata says what the caller must do around it."""
    schema = content.schema
    assert isinstance(schema, SoundSchema)
    step, task = sound_step(content.graph, schema.rate, schema.window), content.task
    if step is None:
        raise OptionError(
            f"This model, {content.summary['model']}, keeps no state from one answer to the next. "
            f"Run its plain export on the latest {schema.window:g} s, or fit with --model cnn."
        )
    facts = {
        "chunk": f"One channel from -1 to 1, in a multiple of {step.stride} samples",
        "rate": schema.rate,
        "stride": step.stride,
        "window_seconds": schema.window,
        "y0": task.facts()["classes"] or task.columns,
        "costs": task.facts()["costs"],
    }
    set_model_props(step.graph, {name: json.dumps(fact) for name, fact in facts.items()})
    return bytes(step.graph.SerializeToString())
