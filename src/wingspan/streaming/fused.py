"""Runs a small step graph in one call of compiled code.

A causal 1-D network's step is a few dozen tiny products, sums and copies, and ONNX Runtime spends
longer dispatching them than computing them. Here the same graph is turned into a table of
instructions over the same memory. A graph with any other operation stays with ONNX Runtime.
"""

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np
import onnx
from onnx import numpy_helper

from wingspan.streaming.memory import Memory, Phase
from wingspan.streaming.program import Array

# Beyond these, ONNX Runtime's kernels are the quicker.
_MAX_GRAPH_BYTES = 2**21
_MAX_ROWS = 2

OPERATIONS = ("Copy", "Gemm", "Add", "Sub", "Mul", "Relu", "Sigmoid", "Tanh")
_KNOWN = {*OPERATIONS, "Concat", "Identity", "Reshape"} - {"Copy"}


class _UnsuitedError(Exception):
    """The graph is better left to ONNX Runtime."""


class _Tick:
    """One phase's instructions: (operation, size, depth, and the addresses of four arrays)."""

    def __init__(self, graph: onnx.GraphProto, phase: Phase, shared: dict[str, Array]) -> None:
        self._phase, self._shared, self._rows = phase, shared, list[list[int]]()
        self._values = {**shared, **phase.inputs}  # This keeps every array at its address.
        for node in graph.node:
            inputs = [self._values[name] for name in node.input]
            self._values[node.output[0]] = self._add(node, inputs)
        if not all(self._values.get(name) is array for name, array in phase.outputs.items()):
            raise _UnsuitedError
        self.table = np.array(self._rows, np.int64).reshape(-1, 7)

    def _add(self, node: onnx.NodeProto, inputs: list[Array]) -> Array:
        kind, name, x = node.op_type, node.output[0], inputs[0]
        if kind == "Concat":
            return self._concat(name, inputs, node.attribute[0].i)
        if node.attribute:
            raise _UnsuitedError
        if kind == "Gemm":
            return self._product(name, *inputs)
        if kind == "Reshape":
            kind, inputs = "Identity", [x.reshape(inputs[1])]
            if name not in self._phase.outputs:
                return inputs[0]
        out = self._result(name, np.broadcast_shapes(*(item.shape for item in inputs)))
        for index, item in enumerate(inputs):
            if item.size != out.size and not item.flags.writeable:  # A constant.
                inputs[index] = self._keep(f"{name}/{index}", np.broadcast_to(item, out.shape))
        if any(item.size != out.size for item in inputs):
            raise _UnsuitedError
        if len(inputs) != (2 if kind in ("Add", "Sub", "Mul") else 1):
            raise _UnsuitedError
        self._instruct("Copy" if kind == "Identity" else kind, out, *inputs)
        return out

    def _concat(self, name: str, parts: list[Array], axis: int) -> Array:
        out = self._result(name, np.concatenate(parts, axis).shape)
        count, start = prod(out.shape[:axis]), 0
        if count > _MAX_ROWS:
            raise _UnsuitedError
        for part in parts:
            stop = start + part.size // count
            for target, row in zip(out.reshape(count, -1), part.reshape(count, -1), strict=True):
                self._instruct("Copy", target[start:stop], row)
            start = stop
        return out

    def _product(self, name: str, x: Array, weight: Array, bias: Array | None = None) -> Array:
        (count, depth), (_, width) = x.shape, weight.shape
        bias = self._keep(f"{name}/bias", np.zeros(width, np.float32)) if bias is None else bias
        fits = len(weight) == depth and bias.shape == (width,) and not weight.flags.writeable
        if count > _MAX_ROWS or not fits:
            raise _UnsuitedError
        out, columns = self._result(name, (count, width)), self._keep(f"{name}/weight", weight.T)
        for target, row in zip(out, x, strict=True):
            self._instruct("Gemm", target, row, columns, bias)
        return out

    def _result(self, name: str, shape: tuple[int, ...]) -> Array:
        out = self._phase.outputs.get(name)
        out = self._keep(name, np.zeros(shape, np.float32)) if out is None else out
        if out.shape != shape:
            raise _UnsuitedError
        return out

    def _keep(self, name: str, content: Array) -> Array:
        """An array that all phases share."""
        if name not in self._shared:
            self._shared[name] = content.copy()
        if self._shared[name].shape != content.shape:
            raise _UnsuitedError
        return self._shared[name]

    def _instruct(self, kind: str, out: Array, *inputs: Array) -> None:
        arrays = [out, *inputs]
        if not all(array.dtype == np.float32 and array.flags.c_contiguous for array in arrays):
            raise _UnsuitedError
        addresses = [array.ctypes.data for array in arrays] + [0] * (3 - len(inputs))
        self._rows.append([OPERATIONS.index(kind), out.size, inputs[0].size, *addresses])


def fused_ticks(content: bytes, memory: Memory) -> list[Callable[[], object]] | None:
    """For each phase, a function that runs the graph once; or None if the graph does not suit.

    ONNX Runtime must have accepted the graph already.
    """
    if len(content) > _MAX_GRAPH_BYTES:
        return None
    graph = onnx.load_from_string(content).graph
    if not _KNOWN.issuperset(node.op_type for node in graph.node):
        return None
    if not all(tensor.raw_data and not tensor.data_location for tensor in graph.initializer):
        return None  # Weights that are held anywhere else could name a file.
    shared = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    try:
        ticks = [_Tick(graph, phase, shared) for phase in memory.phases]
    except _UnsuitedError:
        return None
    from wingspan.streaming.kernel import execute  # Numba takes a moment to import.

    run: list[Callable[[], object]] = []
    for tick in ticks:
        bound = partial(execute, tick.table)
        bound.__dict__["arrays"] = tick  # The table holds only their addresses.
        run.append(bound)
    return run
