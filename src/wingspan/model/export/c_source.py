"""A model as one C99 source file and its header. See docs/microcontrollers.md."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

import numpy as np
import onnx
from numpy.typing import DTypeLike

from wingspan.data.draft import Draft
from wingspan.data.kinds import KINDS, Form
from wingspan.data.series.temporal import TemporalSchema
from wingspan.data.sound.schema import SoundSchema
from wingspan.embedded.library import Library, StructField
from wingspan.embedded.operators import run
from wingspan.embedded.row import RowLibrary
from wingspan.embedded.step import StepLibrary
from wingspan.embedded.weights import rounded
from wingspan.errors import NotPortableError
from wingspan.evaluation.findings import is_doubtful
from wingspan.features.sound_step import sound_step
from wingspan.lowering.tape import View
from wingspan.lowering.tracing import deliver
from wingspan.model.content import Content
from wingspan.model.scoring import Answers
from wingspan.streaming.c_step import Copies, trace_tick, with_int8

_SHOWN = ("probabilities", "prediction")  # The outputs that a step also copies to `out`.


def rounded_to_int8(content: Content) -> Content:
    """Return the model that C with int8 weights computes."""
    if content.program:
        return replace(content, program=with_int8(content.program))
    return replace(content, graph=rounded(content.graph))


def library_of(content: Content) -> Library:
    """Turn a model into C, or else say which options would give a model that can be."""
    summary, kind = content.summary, KINDS[content.schema.kind]
    refusal = f"This model, {summary['model']}, cannot be written as C."
    if kind.form not in _FORMS:
        raise NotPortableError(
            f"{refusal} C takes tables, recordings, video and sound, and it is for {kind.name} "
            "data. Export it to a .onnx file instead."
        )
    trace, remedy = _FORMS[kind.form]
    try:
        library = trace(content)
    except NotPortableError as error:
        raise NotPortableError(f"{refusal} {error} {error.remedy or remedy}") from error
    facts, interface = content.task.facts(), library.interface
    low, high = summary["interval"]
    interface.about.insert(
        0,
        f"The model is {summary['model']}, for {content.task.name} of "
        f"{', '.join(content.task.columns)}. Its {summary['metric']} was {summary['score']:.4g} "
        f"(95% interval {low:.4g} to {high:.4g})"
        + (
            ", which is doubtful: a leak is suspected." if is_doubtful(summary["findings"]) else "."
        ),
    )
    interface.about += (
        f"It holds {name}, under {terms}." for name, terms in content.pretrained.items()
    )
    if isinstance(classes := facts["classes"], list):
        interface.names["classes"], interface.constants["CLASSES"] = classes, len(classes)
    else:
        interface.names["targets"] = content.task.columns
    return library


def cost_of_int8(library: Library, content: Content, answers: Sequence[Answers]) -> str:
    """Say what rounding costs, given the answers for any test data before and after it."""
    if not library.tape.source.rounded_weights:
        return "The model has too few weights to gain from int8, so none was rounded."
    said = f"{library.tape.source.rounded_weights:,} weights are stored as int8."
    if not answers:
        return f"{said} What that costs was not measured: pass labelled data as --test."
    before, after = (
        each.scorer.metrics(np.pad(each.predicted, [(0, 0), (0, len(each.unseen))]))
        for each in answers
    )
    wanted = (content.summary["metric"], content.task.default_metric, "accuracy")
    changes = (
        f"{name} from {before[name]['value']:.5g} to {after[name]['value']:.5g}"
        for name in dict.fromkeys(wanted)
        if name in before
    )
    return f"{said} On {len(answers[0].predicted):,} test rows, that takes {' and '.join(changes)}."


def _trace_row(content: Content) -> Library:
    draft = Draft()
    x = content.schema.add_row(draft)
    [y] = draft.graph.inline(onnx.load_from_string(content.graph), x)
    draft.graph.expose(y, np.float64, [1, None])
    levels = {i: each["levels"] for i, each in enumerate(draft.inputs) if each.get("levels")}
    library = RowLibrary(len(draft.inputs), levels)
    library.interface.names["inputs"] = [each["name"] for each in draft.inputs]
    library.interface.about += draft.notes
    results = run(library.tape, draft.graph.model(), {"row": library.row})
    _decode(library, content, results[y], [], np.float64)
    return library


def _trace_recording(content: Content) -> Library:
    schema = content.schema
    if content.program is None:
        raise NotPortableError("It does not stream.", "Fit with --kind series for one that does.")
    assert isinstance(schema, TemporalSchema)
    library, [y], copies = trace_tick(content.program)
    library.holds, library.fill = True, list(np.array(schema.first_values, np.float32))
    frame = schema.frame_description
    if not isinstance(frame, str):
        library.interface.names["inputs"], frame = frame, "the raw channels in training order"
    library.interface.about += [
        f"A frame holds {frame}, in the shape {content.program.frame.shape[1:]}. The model takes "
        f"{schema.describe()[0][1]}. Time is not checked."
    ]
    return _stepping(library, content, y, copies)


def _trace_sound(content: Content) -> Library:
    schema = content.schema
    assert isinstance(schema, SoundSchema)
    if (step := sound_step(content.graph, schema.rate, schema.window)) is None:
        raise NotPortableError("It keeps no state from one answer to the next.")
    library = StepLibrary(step.stride, warmup=step.stride)
    inputs, rings = {"chunk": library.add_frames([1, 1], np.float32).move(0, 2)}, {}
    for name, zeros in step.state.items():  # In a ring, time is the first axis and not the third.
        rows = np.moveaxis(zeros, 2, 0).shape
        rings[name] = library.add_history(1, rows[0], prod(rows[1:]), np.float32)
        inputs[name] = library.tape.reshape(rings[name].past, rows).move(0, 2)
    del step.graph.graph.output[1:]  # A ring takes only what is new, and not the whole next state.
    step.graph.graph.output.extend(onnx.ValueInfoProto(name=x) for x in step.arrivals.values())
    results, copies = run(library.tape, step.graph, inputs), []
    for name, ring in rings.items():
        new = results[step.arrivals[name]].move(2, 0)[-step.state[name].shape[2] :]
        copies.append((ring.newest(new.array.size), new))
    library.interface.constants["RATE"] = schema.rate
    library.interface.about += [
        f"A frame is one sample of one channel, from -1 to 1, at {schema.rate} Hz. An answer is "
        f"for the latest {schema.window:g} s."
    ]
    return _stepping(library, content, results["y0"], copies)


def _stepping(library: StepLibrary, content: Content, y: View, copies: Copies) -> Library:
    _decode(library, content, y, copies, np.float32)
    library.shown = [member for member in library.answer if member.name in _SHOWN]
    return library


def _decode(library: Library, content: Content, y: View, copies: Copies, real: DTypeLike) -> None:
    """Put the task's outputs in the answer, and make the other copies along with them."""
    draft = Draft(labels_by_position=True)
    given = draft.graph.input("y", y.dtype, y.shape)
    content.task.add_decoding(draft, draft.graph.cast(given, np.float64))
    results = run(library.tape, draft.graph.model(), {"y": y}, [rows for _, rows in copies])
    for output, result in zip(draft.outputs, results.values(), strict=True):
        dtype = np.dtype(real if result.dtype.kind == "f" else np.int32)
        length = result.array.size if result.array.ndim > 1 else None
        member = StructField(output["name"], dtype, length, f"{output['meaning']}.")
        copies = [*copies, library.add_answer(member, result)]
    deliver(library.tape, copies)


# For each form of input, what writes it, and the options that give a model which it can write.
_FORMS: dict[Form, tuple[Callable[[Content], Library], str]] = {
    "matrix": (_trace_row, "Fit with --model trees, which gives one that can."),
    "timeline": (_trace_recording, "Fit with --no-pretrained, which gives one that can."),
    "waveform": (_trace_sound, "Fit with --model cnn, which gives one that can."),
}
