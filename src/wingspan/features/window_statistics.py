"""Summary statistics of a window of frames, as an ONNX graph: the features of the baseline."""

from collections.abc import Sequence

import numpy as np
import onnx

from wingspan.graph import Graph

_GRID = 4  # A video frame is summed up by this many cells each way.
_LAGS = 16


def statistics_graph(window: int, frame: Sequence[int], with_lags: bool) -> onnx.ModelProto:
    """From `x` of shape (batch, window, *frame) to `y` of shape (batch, features)."""
    graph = Graph()
    x = graph.input("x", np.float32, ["batch", window, *frame])
    if len(frame) > 1:
        x, window = _cells(graph, x, frame), window - 1
    x = graph.cast(x, np.float64)

    def reduce(kind: str, value: str) -> str:
        return graph.op(f"Reduce{kind}", value, [1], keepdims=1)

    lags = np.unique(np.geomspace(1, window, _LAGS if with_lags else 1).round().astype(np.int64))
    features = [graph.op("Gather", x, -lags, axis=1)]
    for length in sorted({window, max(2, window // 4)} if window > 1 else ()):
        part = graph.op("Slice", x, [-length], [window], [1])
        mean = reduce("Mean", part)
        later, earlier = (graph.op("Slice", part, [a], [b], [1]) for a, b in [(1, length), (0, -1)])
        spreads = [graph.op("Sub", part, mean), graph.op("Sub", later, earlier)]
        features += [mean, reduce("Min", part), reduce("Max", part)]
        features += [reduce("Mean", graph.op("Abs", spread)) for spread in spreads]
    joined = graph.op("Flatten", graph.op("Concat", *features, axis=1))
    graph.output("y", joined, np.float64, ["batch", None])
    return graph.model()


def _cells(graph: Graph, x: str, frame: Sequence[int]) -> str:
    """Video as channels: the brightness and the movement in each cell of a coarse grid."""
    grey = graph.op("ReduceMean", x, [4], keepdims=0)
    later, earlier = (graph.op("Slice", grey, [a], [b], [1]) for a, b in [(1, 2**31), (0, -1)])
    cell = [max(1, side // _GRID) for side in frame[:2]]
    pooled = [
        graph.op("AveragePool", each, kernel_shape=cell, strides=cell)
        for each in (later, graph.op("Abs", graph.op("Sub", later, earlier)))
    ]
    return graph.op("Reshape", graph.op("Concat", *pooled, axis=2), [0, 0, -1])
