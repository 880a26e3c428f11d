"""Helpers for building ONNX graphs.

A learner's `to_onnx()` gives a graph with one input, `x`, whose first axis is the batch, and one
output, `y`, of shape (batch, classes) for probabilities or (batch, targets) for a regression.
"""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import compose, helper, numpy_helper

IR_VERSION = 10
OPSETS = {"": 21, "ai.onnx.ml": 5}

Shape = Sequence[int | str | None]


def tensor_type(dtype: DTypeLike) -> int:
    """ONNX's code for a NumPy type."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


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
        self._graph.input.append(helper.make_tensor_value_info(name, tensor_type(dtype), shape))
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, shape: Shape) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, tensor_type(dtype), shape))

    def constant(self, value: ArrayLike) -> str:
        name = self._fresh("constant")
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
        attributes = {
            key: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for key, value in attributes.items()
        }
        self._graph.node.append(helper.make_node(kind, names, outputs, domain=domain, **attributes))
        return outputs

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.op("Cast", value, to=tensor_type(dtype))

    def inline(self, model: onnx.ModelProto, *inputs: str) -> list[str]:
        """Copy in a whole graph of the same opsets, fed by `inputs`, and return its outputs."""
        part = compose.add_prefix_graph(model.graph, self._fresh("part") + "/")
        for value, formal in zip(inputs, part.input, strict=True):
            self._graph.node.append(helper.make_node("Identity", [value], [formal.name]))
        self._graph.node.extend(part.node)
        self._graph.initializer.extend(part.initializer)
        return [output.name for output in part.output]

    def model(self) -> onnx.ModelProto:
        domains = sorted({""} | {node.domain for node in self._graph.node})
        return helper.make_model(
            self._graph,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(domain, OPSETS[domain]) for domain in domains],
            producer_name="wingspan",
        )

    def _fresh(self, stem: str) -> str:
        return f"{stem}_{next(self._ids)}"
