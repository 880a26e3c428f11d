"""Makes one graph for any number of ticks, from rules that know only fixed shapes.

Every size, bound and index in such a graph is `base + slope * ticks`. So the graph is built for two
numbers of ticks, and each whole-number constant that differs is replaced by that formula.
"""

from collections.abc import Callable, Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from wingspan.graph import Graph, add_prefix
from wingspan.streaming.compiler.builder import FixedLengthError
from wingspan.streaming.compiler.network import Array
from wingspan.streaming.program import FRAMES

# Primes, so that neither equals the size of another axis by chance, which rules might make use of.
_SAMPLES = (1013, 1019)


def elastic_graph(build: Callable[[int], onnx.ModelProto], stride: int) -> bytes:
    """Generalise `build(ticks)` to any number of ticks, of `stride` frames each."""
    model, other = map(build, _SAMPLES)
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


def _dims(item: onnx.ValueInfoProto) -> Iterator[onnx.TensorShapeProto.Dimension]:
    yield from item.type.tensor_type.shape.dim
