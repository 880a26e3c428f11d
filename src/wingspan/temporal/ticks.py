"""Writing a streaming program by hand, for learners that are no network."""

from dataclasses import replace

import numpy as np

from wingspan.graph import Graph
from wingspan.streaming import Layer, Plan, Program
from wingspan.streaming.program import AGE, FRAMES, Answer, Buffer, Read, Tensor


class Tick:
    """The graph that runs once every `stride` frames. `frames` names those frames, time first.

    Histories start as zeros, so an answer must depend on nothing before the latest `window` frames.
    """

    def __init__(self, frame: tuple[int, ...], window: int, stride: int) -> None:
        self.graph, self.frame, self.window, self.stride = Graph(), frame, window, stride
        given = self.graph.input(FRAMES, np.float32, [stride, 1, *frame])
        self.frames = self.graph.op("Reshape", given, [stride, *frame])
        self.graph.input(AGE, np.int64, [1])
        self._buffers: list[Buffer] = []
        self._reads: list[Read] = []

    def with_past(self, new: str, shape: tuple[int, int], total: int) -> str:
        """Return the latest `total` rows of a value that has the rows of `shape` at each tick."""
        graph, (count, inner), number = self.graph, shape, len(self._buffers)
        new, kept = graph.op("Reshape", new, shape), total - count
        if not kept:
            return new
        past = Tensor(f"past{number}", (kept, inner), "float32")
        rows, depth = Tensor(f"rows{number}", shape, "float32"), max(kept, count)
        graph.output(rows.name, new, np.float32, shape)
        self._buffers.append(Buffer(rows, 1, depth, inner, advance=count, lane=inner, opens=0))
        self._reads.append(Read(past, buffer=number, start=(depth - kept) * inner))
        return graph.op("Concat", graph.input(past.name, np.float32, past.shape), new, axis=0)

    def program(self, answer: str, outputs: int, layer: Layer) -> Program:
        """Finish with an answer of float64. The layer is given its state's size."""
        self.graph.output("y", answer, np.float64, [1, outputs])
        state, window = sum(4 * buffer.size for buffer in self._buffers), self.window
        layers, operations = (replace(layer, state_bytes=state),), layer.operations_after
        return Program(
            graph=self.graph.model().SerializeToString(),
            plan=Plan("window", window, self.stride, 0, window, window, layers, operations),
            frame=Tensor(FRAMES, (1, *self.frame), "float32"),
            streams=1,
            entangled="",
            settled=window,
            buffers=tuple(self._buffers),
            reads=tuple(self._reads),
            answers=(Answer(Tensor("y", (1, outputs), "float64"), (1, outputs), lane=outputs),),
            structure=0,
        )
