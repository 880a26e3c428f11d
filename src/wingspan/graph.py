"""Helpers for building ONNX graphs.

A learner's `to_onnx()` gives a graph with one input, `x`, whose first axis is the batch, and one
output, `y`, of shape (batch, classes) for probabilities or (batch, targets) for a regression.
"""

import logging
import warnings
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from wingspan.process_state import kept_warning_filters, shared

IR_VERSION = 10
OPSETS = {"": 21, "ai.onnx.ml": 5, "com.microsoft": 1}
PAST = "past"  # The label of the nodes that `Graph.past` adds.
_OUTER = "../"

Shape = Sequence[int | str | None]


def tensor_type(dtype: DTypeLike) -> int:
    """ONNX's code for a NumPy type."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _reads(node: onnx.NodeProto) -> list[str]:
    """The values that a node reads, inside its branches too."""
    inner = (child for attribute in node.attribute for child in attribute.g.node)
    return [*node.input, *(name for child in inner for name in _reads(child))]


def _needed(graph: onnx.GraphProto, values: Iterable[str]) -> set[int]:
    """The indices of the nodes that `values` depend on."""
    wanted, needed = set(values), set()
    for index, node in reversed(list(enumerate(graph.node))):
        if wanted.intersection(filter(None, node.output)):
            needed.add(index)
            wanted.update(_reads(node))
    return needed


def pruned(graph: onnx.GraphProto) -> onnx.GraphProto:
    """Return a graph without the nodes and constants that no output depends on."""
    needed = _needed(graph, (each.name for each in graph.output))
    nodes = [node for index, node in enumerate(graph.node) if index in needed]
    read = {name for node in nodes for name in _reads(node)}
    read.update(each.name for each in graph.output)
    constants = [each for each in graph.initializer if each.name in read]
    return helper.make_graph(nodes, graph.name, graph.input, graph.output, constants)


def add_prefix(graph: onnx.GraphProto, prefix: str, given: Mapping[str, str] | None = None) -> None:
    """Rename everything, to its `given` name if it has one.

    ONNX's own helper misses weights that only a branch reads.
    """
    given = {"": "", **given} if given else {"": ""}
    for item in [*graph.input, *graph.output, *graph.initializer, *graph.value_info, *graph.node]:
        item.name = given.get(item.name, prefix + item.name)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [given.get(name, prefix + name) for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                add_prefix(attribute.g, prefix, given)


def _attribute(name: str, value: Any) -> onnx.AttributeProto:
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    elif isinstance(value, array):  # Whole numbers. ONNX's helper would inspect each in Python.
        return onnx.AttributeProto(name=name, type=onnx.AttributeProto.INTS, ints=value.tolist())
    return helper.make_attribute(name, value)


@shared
@contextmanager
def quietly() -> Iterator[None]:
    """Hold back torch's exporters' remarks on their own workings. Failures are still raised."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with kept_warning_filters(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


class Graph:
    """A graph under construction. Values are referred to by name.

    >>> graph = Graph()
    >>> x = graph.input("x", np.float64, ["batch", 2])
    >>> graph.output("y", graph.op("MatMul", x, np.ones((2, 1))), np.float64, ["batch", 1])
    >>> [node.op_type for node in graph.model().graph.node]
    ['MatMul', 'Identity']
    """

    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="wingspan")
        self._ids = count()

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> str:
        """Add an input. A side of -1 may have any length."""
        shape = [None if side == -1 else side for side in shape]
        self._graph.input.append(helper.make_tensor_value_info(name, tensor_type(dtype), shape))
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, shape: Shape) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self.expose(name, dtype, shape)

    def expose(self, value: str, dtype: DTypeLike, shape: Shape) -> None:
        """Make a node's result an output under its own name, which spares a copy."""
        self._graph.output.append(helper.make_tensor_value_info(value, tensor_type(dtype), shape))

    def constant(self, value: ArrayLike, name: str = "") -> str:
        name = name or self._fresh("constant")
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def op(self, kind: str, *inputs: ArrayLike, domain: str = "", **attributes: Any) -> str:
        """Add a node. An input is a value's name ("" to omit it), or an array to hold constant."""
        return self.multi_op(kind, 1, *inputs, domain=domain, **attributes)[0]

    def multi_op(
        self, kind: str, n_outputs: int, *inputs: ArrayLike, domain: str = "", **attributes: Any
    ) -> list[str]:
        """Add a node with several outputs."""
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        outputs = [self._fresh(kind) for _ in range(n_outputs)]
        node = self._graph.node.add(op_type=kind, input=names, output=outputs, domain=domain)
        given = sorted((key, value) for key, value in attributes.items() if value is not None)
        node.attribute.extend(_attribute(key, value) for key, value in given)
        return outputs

    def add(self, node: onnx.NodeProto) -> None:
        """Add a node of another graph as it is."""
        self._graph.node.append(node)

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.op("Cast", value, to=tensor_type(dtype))

    def positions(self, rows: str, start: int = 0) -> str:
        """Add the whole numbers from `start` up to the position of the last of `rows`."""
        return self.op("Range", start, self.op("Squeeze", self.op("Shape", rows, end=1)), 1)

    def inline(self, model: onnx.ModelProto, *inputs: str) -> list[str]:
        """Copy in a whole graph of the same opsets, fed by `inputs`, and return its outputs."""
        part = deepcopy(model.graph)
        add_prefix(part, self._fresh("part") + "/")
        for value, formal in zip(inputs, part.input, strict=True):
            self._graph.node.append(helper.make_node("Identity", [value], [formal.name]))
        self._graph.node.extend(part.node)
        self._graph.initializer.extend(part.initializer)
        return [output.name for output in part.output]

    def map(
        self, rows: str, rank: int, add: Callable[["Graph", str], str], dtype: DTypeLike = "f4"
    ) -> str:
        """Stack the float32 values that `add` makes of each row, of `rank` axes, in its own graph.

        That graph may read a value of this one under the name that `outer` gives it.
        """
        body = Graph()
        result = body.op("Identity", add(body, body.input("row", dtype, [None] * rank)))
        body._graph.output.append(helper.make_tensor_value_info(result, tensor_type("f4"), None))
        read = (name for node in body._graph.node for name in node.input)
        outer = {name: name.removeprefix(_OUTER) for name in read if name.startswith(_OUTER)}
        add_prefix(body._graph, self._fresh("each") + "/", outer)
        return self.op("Scan", rows, body=body._graph, num_scan_inputs=1)

    @staticmethod
    def outer(value: str) -> str:
        return _OUTER + value

    def halved(self, weights: np.ndarray) -> str:
        """Add float32 weights that are stored in half precision, and widened when loaded."""
        return self.cast(self.constant(weights.astype(np.float16)), np.float32)

    def mark(self, value: str, label: str) -> str:
        """Label the node that gives a value, so that it can be found whatever it is renamed to."""
        next(node for node in reversed(self._graph.node) if value in node.output).doc_string = label
        return value

    def past(self, value: str, count: int) -> str:
        """Put that many zeros in front of a value whose third axis is time, and mark the node."""
        return self.mark(self.op("Pad", value, [count, 0], "", [2]), PAST)

    def copy(self, source: onnx.GraphProto, value: str, known: dict[str, str]) -> str:
        """Copy in what another graph needs to compute a value, and return its name here.

        `known` maps that graph's values to ours, and gains those that are copied. The nodes must
        have no branches. A KeyError names any input that is needed and is not known.
        """
        weights = {each.name: each for each in source.initializer}
        wanted, needed = {value}, []
        for node in reversed(source.node):
            if any(name in wanted and name not in known for name in node.output):
                needed.append(node)
                wanted.update(node.input)
        for name in sorted(wanted & weights.keys() - known.keys()):
            known[name] = self.constant(numpy_helper.to_array(weights[name]))
        for node in reversed(needed):
            known |= {name: self._fresh(node.op_type) for name in node.output}
            twin = self._graph.node.add()
            twin.CopyFrom(node)
            for names in (twin.input, twin.output):
                names[:] = [name and known[name] for name in names]
        return known[value]

    def only_if(
        self,
        condition: str,
        values: Sequence[str],
        otherwise: Sequence[str],
        keep: Sequence[str] = (),
    ) -> list[str]:
        """Give `values` where `condition` holds, and `otherwise` where it does not.

        Nodes that serve `values`, but neither `keep` nor the outputs declared so far, are skipped
        when it does not hold. Nothing may use them afterwards.
        """
        outputs = [output.name for output in self._graph.output]
        always = _needed(self._graph, [condition, *otherwise, *keep, *outputs])
        moved = sorted(_needed(self._graph, values) - always)
        skipped = [self._graph.node.pop(index) for index in reversed(moved)][::-1]
        return self.multi_op(
            "If",
            len(values),
            condition,
            then_branch=self._branch(skipped, values),
            else_branch=self._branch([], otherwise),
        )

    def repeat(self, body: onnx.ModelProto, times: str, state: str, *constants: str) -> str:
        """Run `body` that many times, and return the last state.

        It takes the round's number, the state and the constants, and gives the next state.
        """
        part = deepcopy(body.graph)
        outer = {each.name: name for each, name in zip(part.input[2:], constants, strict=True)}
        del part.input[2:]
        goes_on = [self._fresh("goes_on") for _ in range(2)]
        add_prefix(part, self._fresh("round") + "/", outer)
        part.input.insert(1, helper.make_tensor_value_info(goes_on[0], tensor_type(bool), []))
        part.node.append(helper.make_node("Identity", goes_on[:1], goes_on[1:]))
        part.output.insert(0, helper.make_tensor_value_info(goes_on[1], tensor_type(bool), []))
        return self.op("Loop", times, "", state, body=part)

    def prune(self) -> None:
        self._graph = pruned(self._graph)

    def model(self) -> onnx.ModelProto:
        domains = sorted({""} | {node.domain for node in self._graph.node})
        return helper.make_model(
            self._graph,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(domain, OPSETS[domain]) for domain in domains],
            producer_name="wingspan",
        )

    def _branch(self, nodes: list[onnx.NodeProto], values: Sequence[str]) -> onnx.GraphProto:
        ends = [helper.make_node("Identity", [value], [self._fresh("end")]) for value in values]
        outputs = [helper.make_empty_tensor_value_info(end.output[0]) for end in ends]
        return helper.make_graph(nodes + ends, self._fresh("branch"), [], outputs)

    def _fresh(self, stem: str) -> str:
        return f"{stem}_{next(self._ids)}"
