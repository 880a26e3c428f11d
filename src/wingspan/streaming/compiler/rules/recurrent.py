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
        build, (steps, *initial) = at.build, at.inputs()
        carries = [at.reader.carry(at.node, state.shape) for state in initial if at.time_axis == 0]
        if not any(carries):
            return self._run(build, steps, initial)[0]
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
            output, states = self._run(build, run, states)
            outputs.append(output)
        for carry, state in zip(filter(None, carries), states, strict=True):
            carry[1](state)
        return build.concat(outputs, 0)

    def _run(self, build: Builder, steps: Value, states: list[Value]) -> tuple[Value, list[Value]]:
        """The output and the final states."""
        count, (directions, batch, hidden) = steps.shape[0], states[0].shape
        given = [build.name(steps), *map(build.name, self.weights), "", *map(build.name, states)]
        every, *finals = build.graph.multi_op(
            self.kind, 1 + len(states), *given, hidden_size=hidden, **self.attributes
        )
        states = [build.named(name, states[0].shape, steps.dtype) for name in finals]
        shape = (count, directions, batch, hidden)
        output = (
            build.expand(states[1], shape) if self.cells else build.named(every, shape, steps.dtype)
        )
        return build.reshape(output.move(1, 2), (count, batch, directions * hidden)), states
