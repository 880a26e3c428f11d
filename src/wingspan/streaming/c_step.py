"""A program as a step in C, which does the work of `Streamer.step`."""

from dataclasses import replace
from math import prod

import numpy as np
import onnx

from wingspan.embedded.library import StructField, header_for
from wingspan.embedded.operators import run
from wingspan.embedded.step import StepLibrary
from wingspan.embedded.weights import rounded
from wingspan.errors import NotPortableError
from wingspan.files import StrPath
from wingspan.lowering.tape import View
from wingspan.lowering.tracing import deliver
from wingspan.streaming.program import AGE, Program, frames_name

Copies = list[tuple[View, View]]
"""Pairs of a target and its value, which `deliver` takes."""


def trace_tick(program: Program) -> tuple[StepLibrary, list[View], Copies]:
    """Record a tick. Return its answers, and the copies that will put its new rows in the rings."""
    plan = program.plan
    library = StepLibrary(plan.stride, plan.warmup, plan.limit)
    if "float16" in (port.dtype for port in program.ports):
        raise NotPortableError("C99 has no numbers in half precision.")
    tape, inputs = library.tape, {AGE: library.age.expand((program.streams,))}
    for index, port in enumerate(program.ports):
        inputs[frames_name(index)] = library.add_frames(port.shape, port.dtype, port.vocabulary)
    rings = [
        library.add_history(each.outer, each.depth, each.inner, each.source.dtype, each.opens)
        for each in program.buffers
    ]
    for read in program.reads:
        rows = rings[read.buffer].past[read.start :][: prod(read.target.shape)]
        inputs[read.target.name] = tape.reshape(rows, read.target.shape)
    results = run(tape, onnx.load_from_string(program.graph), inputs)
    copies = [
        (ring.newest(buffer.advance * buffer.inner), results[buffer.source.name])
        for ring, buffer in zip(rings, program.buffers, strict=True)
    ]
    answers = [tape.reshape(results[each.source.name], each.shape) for each in program.answers]
    return library, answers, copies


def with_int8(program: Program) -> Program:
    """Round the weights. The chunk graph is dropped, since it would keep some as they were."""
    return replace(program, graph=rounded(program.graph), chunk_graph=b"")


def write_step(program: Program, path: StrPath, int8: bool) -> list[str]:
    """Write a converted module as C, and return what it needs of flash, RAM and arithmetic."""
    header_for(path)
    try:
        library, answers, copies = trace_tick(with_int8(program) if int8 else program)
    except NotPortableError as error:
        raise NotPortableError(f"{error} Export this streamer to a .onnx file instead.") from error
    for index, answer in enumerate(answers):
        meaning = f"It has the shape {answer.shape}."
        member = StructField(f"y{index}", np.dtype(np.float32), answer.array.size, meaning)
        copies += [library.add_answer(member, answer)] if answer.array.size else []
    deliver(library.tape, copies)
    library.shown = library.answer
    shapes = ", then ".join(f"{port.name} {port.shape}".strip() for port in program.ports)
    library.interface.about = [
        f"A frame holds the module's inputs in row-major order, in the shape {shapes}. `out` holds "
        f"its outputs likewise, one after another. They are {program.plan.delay} frames late."
    ]
    return library.write(path)
