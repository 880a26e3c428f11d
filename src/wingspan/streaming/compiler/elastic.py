"""Makes one graph for any number of ticks, from rules that know only fixed shapes.

Every size, bound and index in such a graph is `base + slope * ticks`. So the graph is built for two
numbers of ticks, and each whole-number constant that differs is replaced by that formula.
"""

from collections.abc import Callable, Iterator
from hashlib import sha256

import numpy as np
import onnx
from onnx import numpy_helper

from wingspan.graph import Graph, add_prefix
from wingspan.streaming.compiler.builder import FixedLengthError
from wingspan.streaming.compiler.network import Array
from wingspan.streaming.program import FRAMES, SHARED

# Primes, so that neither equals the size of another axis by chance, which rules might make use of.
_SAMPLES = (1013, 1019)
_LEAST_SHARED_BYTES = 1024


def elastic_graph(
    build: Callable[[int], onnx.ModelProto], stride: int, step: onnx.ModelProto
) -> bytes:
    """Generalise `build(ticks)`, leaving out the weights that `step` holds already."""
    names = {_digest(tensor): tensor.name for tensor in _weights(step.graph)}
    model, other = (_without(build(ticks), names) for ticks in _SAMPLES)
    graph = model.graph
    if graph.node != other.graph.node or len(graph.initializer) != len(other.graph.initializer):
        raise FixedLengthError
    sizes = _Sizes(stride)
    changing = {}
    for ours, theirs in zip(graph.initializer, other.graph.initializer, strict=True):
        if ours != theirs:
            changing[ours.name] = sizes.formula(*map(numpy_helper.to_array, (ours, theirs)))
    for ours, theirs in zip(
        [*graph.input, *graph.output], [*other.graph.input, *other.graph.output], strict=True
    ):
        for size, same in zip(_dims(ours), _dims(theirs), strict=True):
            if size != same:
                size.Clear()
    return bytes(_prefaced(model, sizes.graph.model().graph, changing).SerializeToString())


class _Sizes:
    """The nodes that compute the changing constants from the number of frames."""

    def __init__(self, stride: int) -> None:
        self.graph = Graph()
        frames = self.graph.op("Squeeze", self.graph.op("Shape", FRAMES, end=1))
        self._ticks = self.graph.op("Div", frames, stride)
        self._made: dict[object, str] = {}

    def formula(self, first: Array, second: Array) -> str:
        if first.shape != second.shape or first.dtype != np.int64:
            raise FixedLengthError
        slope, rest = np.divmod(second - first, _SAMPLES[1] - _SAMPLES[0])
        if rest.any():
            raise FixedLengthError
        key = (first.shape, first.tobytes(), second.tobytes())
        if key not in self._made:
            value, base = self.graph.op("Mul", self._ticks, slope), first - slope * _SAMPLES[0]
            self._made[key] = self.graph.op("Add", value, base) if base.any() else value
        return self._made[key]


def _prefaced(
    model: onnx.ModelProto, sizes: onnx.GraphProto, changing: dict[str, str]
) -> onnx.ModelProto:
    """Put the nodes of `sizes` first, and have the others read them in place of constants."""
    graph = model.graph
    add_prefix(sizes, "size/", {FRAMES: FRAMES})
    for node in graph.node:
        node.input[:] = [
            "size/" + changing[name] if name in changing else name for name in node.input
        ]
    nodes = [*sizes.node, *graph.node]
    kept = [*sizes.initializer, *(item for item in graph.initializer if item.name not in changing)]
    made = onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, kept)
    graph.CopyFrom(made)
    return model


def _without(model: onnx.ModelProto, names: dict[bytes, str]) -> onnx.ModelProto:
    """Drop the weights that are among `names`. They are then read as `step/NAME`."""
    graph = model.graph
    shared = {t.name: names[key] for t in _weights(graph) if (key := _digest(t)) in names}
    for node in graph.node:
        node.input[:] = [SHARED + shared[name] if name in shared else name for name in node.input]
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in shared:
            del graph.initializer[index]
    # A message frees its memory only as a whole.
    return onnx.load_from_string(model.SerializeToString())


def _weights(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    return (
        t
        for t in graph.initializer
        if 4 * np.prod(t.dims) >= _LEAST_SHARED_BYTES and t.data_type != onnx.TensorProto.INT64
    )


def _digest(tensor: onnx.TensorProto) -> bytes:
    return repr((tensor.data_type, *tensor.dims)).encode() + sha256(tensor.raw_data).digest()


def _dims(item: onnx.ValueInfoProto) -> Iterator[onnx.TensorShapeProto.Dimension]:
    yield from item.type.tensor_type.shape.dim
