"""Several programs as one, whose answer is made from theirs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import onnx

from wingspan.graph import Graph
from wingspan.streaming.program import AGE, FRAMES, Answer, Buffer, Program, Read, Tensor


def joined(
    programs: Sequence[Program], combine: Callable[[Graph, list[str]], str], width: int = 0
) -> Program:
    """Run the programs side by side. They take the same frames at one stride, for one stream.

    Each has one answer, a row, and `combine` adds to a graph the row of float64 that they make. A
    program with a shorter warm-up starts later, so that all give their first answers together.
    `width` is the length of the combined row, if it differs from that of the answers.
    """
    first, graph = programs[0], Graph()
    stride, warmup = first.plan.stride, max(each.plan.warmup for each in programs)
    frames = graph.input(FRAMES, first.frame.dtype, [stride, *first.frame.shape])
    age = graph.input(AGE, np.int64, [1])
    buffers, reads, answers = list[Buffer](), list[Read](), list[str]()
    for number, program in enumerate(programs):
        wait, step = warmup - program.plan.warmup, onnx.load_from_string(program.graph)
        youngest = (program.plan.warmup - 1) % stride + 1  # Its age at its own first tick.
        feeds = {FRAMES: frames, AGE: graph.op("Max", graph.op("Sub", age, [wait]), [youngest])}
        for read in program.reads:
            target = replace(read.target, name=f"{number}/{read.target.name}")
            feeds[read.target.name] = graph.input(target.name, target.dtype, target.shape)
            reads.append(replace(read, target=target, buffer=len(buffers) + read.buffer))
        values = graph.inline(step, *(feeds[item.name] for item in step.graph.input))
        made = {item.name: value for item, value in zip(step.graph.output, values, strict=True)}
        for buffer in program.buffers:
            source = replace(buffer.source, name=f"{number}/{buffer.source.name}")
            graph.output(source.name, made[buffer.source.name], source.dtype, source.shape)
            buffers.append(replace(buffer, source=source, opens=max(buffer.opens, 1) + wait))
        [answer] = program.answers
        answers.append(graph.cast(graph.op("Reshape", made[answer.source.name], [1, -1]), "f8"))
    shape = (1, width) if width else first.answers[0].shape
    graph.output("y", combine(graph, answers), np.float64, shape)

    plans = [each.plan for each in programs]
    fields = [plan.receptive_field for plan in plans]
    plan = replace(
        first.plan,
        contract="stream" if any(plan.contract == "stream" for plan in plans) else "window",
        window=max(plan.window for plan in plans),
        warmup=warmup,
        receptive_field=None if None in fields else max(filter(None, fields), default=0),
        layers=tuple(layer for plan in plans for layer in plan.layers),
        other_operations=sum(plan.other_operations for plan in plans),
        seconds=None,
    )
    return Program(
        graph=graph.model().SerializeToString(),
        plan=plan,
        frame=first.frame,
        streams=1,
        entangled="",
        settled=max(warmup + each.settled - each.plan.warmup for each in programs),
        buffers=tuple(buffers),
        reads=tuple(reads),
        answers=(Answer(Tensor("y", shape, "float64"), shape, lane=shape[1]),),
        structure=0,
        counts_positions=any(each.counts_positions for each in programs),
        native=all(each.native for each in programs),
        uncounted=first.uncounted,
    )
