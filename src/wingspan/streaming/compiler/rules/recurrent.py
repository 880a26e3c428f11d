"""One layer of an LSTM, GRU or plain RNN, over tensors of shape (steps, batch, features)."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from wingspan.streaming.compiler.builder import Builder, FixedLengthError, Value
from wingspan.streaming.compiler.network import Array, AxisMap, Follow, Node, Op, Track, Use
from wingspan.streaming.compiler.rules.layout import all_but, time_on
from wingspan.streaming.compiler.site import Site


@dataclass(frozen=True, eq=False)
class Recurrent(Op):
    """The inputs are the steps, and then the first hidden state and an LSTM's first cell."""

    kind: str
    weights: tuple[Array, Array, Array]
    """ONNX's W, R and B."""
    attributes: dict[str, Any]
    cells: bool = False
    """Give an LSTM's cell in place of its hidden state. Only the final one may then be read."""

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return all_but(node, 0, 2)

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        if not (track := time_on(0, tracks[0])):
            return super().follow(node, tracks)
        why = "also runs backwards from the window's end" if len(self.weights[0]) > 1 else ""
        return Follow(track, (Use(track), *[None] * (len(tracks) - 1)), why, carries=True)

    def cost(self, node: Node) -> int:
        return prod(node.shape[:2]) * (self.weights[0].size + self.weights[1].size)

    def emit(self, at: Site) -> Value:
        build, shapes = at.build, [item.shape for item in at.node.inputs[1:]]
        carries = [at.reader.carry(at.node, shape) for shape in shapes if at.time_axis == 0]
        if not any(carries):  # One run serves for both an LSTM's hidden states and its cell.
            key = (at.reader, id(self.weights), at.node.inputs, at.span)
            return self._output(build, *build.once(key, lambda: self._run(build, *at.inputs())))
        steps, *initial = at.inputs()
        states = [carry[0] for carry in carries if carry]
        uneven = at.reader.starts_between_ticks(at.node)
        size = 1 if uneven or self.cells else len(at.span)
        if build.elastic and size == 1:
            raise FixedLengthError
        special = uneven or any(x.array is None or x.array.any() for x in at.node.inputs[1:])
        outputs = []
        for start in range(0, len(at.span), size):
            if special and (later := at.reader.follows_start(at.node, at.span[start:][:1])):
                pairs = zip(states, initial, strict=True)
                states = [build.map("Where", later, state, first) for state, first in pairs]
            run = build.slice(steps, 0, range(start, start + size))
            every, states = self._run(build, run, *states)
            outputs.append(self._output(build, every, states))
        for carry, state in zip(filter(None, carries), states, strict=True):
            carry[1](state)
        return build.concat(outputs, 0)

    def _run(self, build: Builder, steps: Value, *states: Value) -> tuple[Value, list[Value]]:
        """The hidden state after every step, and the final states."""
        shape, hidden = states[0].shape, states[0].shape[-1]
        given = [build.name(steps), *map(build.name, self.weights), "", *map(build.name, states)]
        every, *finals = build.graph.multi_op(
            self.kind, 1 + len(states), *given, hidden_size=hidden, **self.attributes
        )
        ends = [build.named(name, shape, steps.dtype) for name in finals]
        return build.named(every, (steps.shape[0], *shape), steps.dtype), ends

    def _output(self, build: Builder, every: Value, finals: list[Value]) -> Value:
        count, directions, batch, hidden = every.shape
        output = build.expand(finals[1], every.shape) if self.cells else every
        return build.reshape(output.move(1, 2), (count, batch, directions * hidden))
