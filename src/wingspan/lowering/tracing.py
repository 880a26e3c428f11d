"""Walks an ONNX graph once, with views in place of its tensors, and so records its tape."""

from collections.abc import Iterable, Mapping, Sequence

import onnx
from onnx import helper, numpy_helper

from wingspan.lowering.operators import OPERATORS, Operator
from wingspan.lowering.tape import Tape, UnsuitedError, View, constant

# A loop is unrolled, which beyond this many nodes in all takes too long.
_MOST_UNROLLED_NODES = 2048


def is_known(graph: onnx.GraphProto) -> bool:
    """Whether every operator has a rule, and no weight is held elsewhere, such as in a file."""
    attributes = [item for node in graph.node for item in node.attribute]
    return (
        all(node.op_type in (*OPERATORS, "If", "Scan") and not node.domain for node in graph.node)
        and not any(t.data_location for t in (*graph.initializer, *(a.t for a in attributes)))
        and all(is_known(item.g) for item in attributes if item.HasField("g"))
    )


def weights_of(graph: onnx.GraphProto) -> dict[str, View]:
    return {tensor.name: constant(numpy_helper.to_array(tensor)) for tensor in graph.initializer}


class Tracer:
    def __init__(
        self, tape: Tape, weights: Mapping[str, View], operators: Mapping[str, Operator] = OPERATORS
    ) -> None:
        self._tape, self._weights, self._operators = tape, dict(weights), operators

    def trace(
        self, graph: onnx.GraphProto, inputs: dict[str, View], targets: dict[str, View]
    ) -> None:
        """Record the graph, and the copies that put its outputs in `targets`."""
        results = dict(
            zip((x.name for x in graph.output), self.run(graph, inputs, []), strict=True)
        )
        deliver(self._tape, [(target, results[name]) for name, target in targets.items()])

    def run(
        self, graph: onnx.GraphProto, given: dict[str, View], kept: Sequence[View]
    ) -> list[View]:
        """Trace a graph or a subgraph, and give its outputs. The memory of `kept` is not reused."""
        values, names = dict(given), [item.name for item in graph.output]
        last_reads = {name: index for index, node in enumerate(graph.node) for name in _reads(node)}
        last_reads |= dict.fromkeys(names, len(graph.node))

        def read(name: str) -> View:
            return values[name] if name in values else self._weights[name]

        for index, node in enumerate(graph.node):
            settings = {item.name: helper.get_attribute_value(item) for item in node.attribute}
            if node.op_type == "If":
                made = self._branch(
                    read(node.input[0]), values, [*kept, *values.values()], **settings
                )
            elif node.op_type == "Scan":
                made = self._scan([*map(read, node.input)], [*kept, *values.values()], **settings)
            else:
                inputs = (read(name) if name else None for name in node.input)
                result = self._operators[node.op_type](self._tape, *inputs, **settings)
                made = result if isinstance(result, list) else [result]
            values |= zip(node.output, made, strict=True)
            for name in {*_reads(node), *node.output}:
                if last_reads.get(name, index) == index:
                    values.pop(name, None)
            self._tape.release_all_but([*values.values(), *kept])
        return [*map(read, names)]

    def _branch(
        self,
        flag: View,
        outer: dict[str, View],
        kept: list[View],
        then_branch: onnx.GraphProto,
        else_branch: onnx.GraphProto,
    ) -> list[View]:
        """ONNX's If, for an else-branch that costs little, since that one always runs."""
        self._weights |= weights_of(then_branch)
        results = [self._tape.compute(0, view) for view in self.run(else_branch, outer, kept)]
        with self._tape.only_if(flag):
            chosen = self.run(then_branch, outer, [*kept, *results])
            for result, view in zip(results, chosen, strict=True):
                self._tape.store(result, 0, view)
        return results

    def _scan(
        self, inputs: list[View], kept: list[View], body: onnx.GraphProto, num_scan_inputs: int
    ) -> list[View]:
        states, sequences = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
        turns, stacks = sequences[0].shape[0], list[View]()
        if turns * len(body.node) > _MOST_UNROLLED_NODES:
            raise UnsuitedError
        self._weights |= weights_of(body)
        for turn in range(turns):
            rows = (sequence[turn] for sequence in sequences)
            given = dict(zip((item.name for item in body.input), [*states, *rows], strict=True))
            outputs = self.run(body, given, [*kept, *stacks])
            states, results = outputs[: len(states)], outputs[len(states) :]
            stacks = stacks or [self._tape.new((turns, *x.shape), x.dtype) for x in results]
            for stack, result in zip(stacks, results, strict=True):
                self._tape.store(stack[turn], 0, result)
        return [*states, *stacks]


def deliver(tape: Tape, pairs: Sequence[tuple[View, View]]) -> None:
    """Record the copies for pairs of a target and a result, which have as many elements."""
    # New rows take the place of old ones, so none is written until all are known.
    for target, result in [(target, tape.compute(0, x) if x.base else x) for target, x in pairs]:
        if result.dtype != target.dtype or result.array.size != target.array.size:
            raise UnsuitedError
        if target.array.size:
            tape.store(*_alike(tape, target, result))


def _alike(tape: Tape, target: View, result: View) -> tuple[View, int, View]:
    try:
        return target.map(lambda array: array.reshape(result.shape, copy=False)), 0, result
    except ValueError:
        return target, 0, tape.reshape(result, target.shape)


def _reads(node: onnx.NodeProto) -> Iterable[str]:
    """The values that a node reads, in its branches too."""
    yield from node.input
    for attribute in node.attribute:
        for child in attribute.g.node:
            yield from _reads(child)
