"""Runs the graph of a tick as one call of machine code.

A tick is a few hundred small operations, and ONNX Runtime spends longer dispatching them than
computing them. Here the same graph is lowered, over views of the same memory, to a `tape` of calls
to `kernels`. A graph with an operator that `lowering` lacks stays with ONNX Runtime.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np
import onnx

from wingspan.lowering.tape import UnsuitedError, View
from wingspan.lowering.tracing import Tracer, is_known, weights_of
from wingspan.streaming.memory import Memory, aligned_zeros
from wingspan.streaming.native.kernels import driver
from wingspan.streaming.native.tape import MachineTape
from wingspan.streaming.program import AGE, SHARED, Array, Program, frames_name

# An attribute that no rule here knows, shapes that do not fit, or a system on which LLVM makes no
# code. ONNX Runtime then has the last word.
_MISFITS = (
    UnsuitedError,
    AttributeError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)

# Each program's weights, and their packed forms. With a copy for each of hundreds of streams, every
# step would fetch its weights from main memory.
_IN_MEMORY: dict[int, tuple[dict[str, View], dict[Hashable, tuple[View, View]]]] = {}

Play = Callable[[], object]
"""Runs a tape, which leaves its results in place. It raises IndexError for a bad index."""


class NativeCode:
    """The tapes of one program on one memory. They share one packed copy of its weights."""

    def __init__(self, program: Program, memory: Memory) -> None:
        self._program, self._memory = program, memory
        self._weights, packed = _IN_MEMORY.get(id(program), ({}, {}))
        self._derived = dict(packed)
        graph = onnx.load_from_string(program.graph).graph
        arrays = [(phase.inputs, phase.targets) for phase in memory.phases]
        self.ticks = self._tapes(graph, arrays, shared=True)
        """For each phase, a function that runs one tick; empty if the graph does not suit."""
        if id(program) not in _IN_MEMORY:
            _IN_MEMORY[id(program)] = self._weights, dict(self._derived)
            weakref.finalize(program, _IN_MEMORY.pop, id(program), None)

    def chunk(self, ticks: int) -> tuple[list[Play], list[Array], list[Array]]:
        """The same for many ticks, with the arrays of their frames and age, and of the answers."""
        memory, graph = self._memory, onnx.load_from_string(self._program.chunk_graph).graph
        given = [aligned_zeros((ticks * len(x), *x.shape[1:]), x.dtype.name) for x in memory.frames]
        answers = [aligned_zeros((ticks, *x.shape), x.dtype.name) for x in memory.answers]
        inputs = {frames_name(index): x for index, x in enumerate(given)} | {AGE: memory.age.copy()}
        shapes = {
            item.name: [size.dim_value for size in item.type.tensor_type.shape.dim]
            for item in graph.input
            if item.name not in inputs
        }
        arrays = []
        for phase in range(len(memory.phases)):
            pairs = zip(memory.rings, shapes.values(), strict=True)
            state = [ring.history(phase).reshape(shape) for ring, shape in pairs]
            targets = zip((item.name for item in graph.output), [*answers, *state], strict=True)
            arrays.append((inputs | dict(zip(shapes, state, strict=True)), dict(targets)))
        return self._tapes(graph, arrays, shared=False), list(inputs.values()), answers

    def _tapes(
        self,
        graph: onnx.GraphProto,
        arrays: Sequence[tuple[dict[str, Array], dict[str, Array]]],
        *,
        shared: bool,
    ) -> list[Play]:
        """Trace a graph on the first of `arrays`, and give a function to play it on each."""
        if not is_known(graph):
            return []
        inputs, targets = arrays[0]
        bases = [*inputs.values(), *targets.values()]
        tape, views = (
            MachineTape(bases, self._derived),
            [View(x, base) for base, x in enumerate(bases, 1)],
        )
        try:
            if shared and not self._weights:
                self._weights = {SHARED + name: view for name, view in weights_of(graph).items()}
            own = {name.removeprefix(SHARED): view for name, view in self._weights.items()}
            weights = own if shared else weights_of(graph)
            placed = dict(zip(targets, views[len(inputs) :], strict=True))
            Tracer(tape, weights | self._weights).trace(
                graph, dict(zip(inputs, views, strict=False)), placed
            )
        except _MISFITS:
            return []
        numbers, plays = np.array([*tape.numbers, 0], np.int64), list[Play]()
        for given, filled in arrays:
            bound = [*given.values(), *filled.values()]
            addresses = np.array([0, *(array.ctypes.data for array in bound)], np.int64)
            held = (tape.held, numbers, addresses, bound)
            plays.append(partial(_play, driver(), numbers.ctypes.data, addresses.ctypes.data, held))
        return plays


def _play(run: Callable[[int, int], int], tape: int, bases: int, held: object) -> None:
    """`held` keeps alive the arrays whose addresses the others hold."""
    if run(tape, bases):
        raise IndexError("An index lies outside its table.")
