"""The form of a causal sound network's graph, and the streaming step that follows from it.

Such a graph maps each sound to features for every step of time, and takes their maximum. It looks
back only through `Graph.past`, which puts zeros in front of a value. So a stream needs no weights
of its own: each of those paddings becomes a state, which starts as zeros and then holds the latest
positions. One more state holds the features of the window that the maximum is taken over.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx

from wingspan.data.sound.clips import add_for_each_sound
from wingspan.data.sound.mel import MelBank
from wingspan.graph import PAST, Graph
from wingspan.runtime import open_session

_SAMPLES, _FEATURES = "causal samples", "causal features"  # These name the ends of the causal part.
_WINDOW, _TIME = "window", [2]


@dataclass(frozen=True)
class SoundStep:
    """A graph from `chunk` and the state to `y0` and the next state.

    A chunk has the shape (1, 1, samples), and its length is a multiple of `stride`. `y0` has a
    row of outputs for each `stride` samples.
    """

    graph: onnx.ModelProto
    stride: int
    state: dict[str, np.ndarray]  # What it starts as.
    arrivals: dict[str, str]  # For each state, the value that holds a chunk's new positions.


def add_pooled(
    graph: Graph, x: str, add_features: Callable[[Graph, str], str], bank: MelBank, stride: int
) -> str:
    """Add each sound's greatest features, which are never negative. A step is `stride` frames."""

    def pooled(body: Graph, sound: str) -> str:
        samples = body.mark(bank.add_whole_frames(body, sound, stride), _SAMPLES)
        features = body.mark(add_features(body, samples), _FEATURES)
        return body.op("ReduceMax", features, [0, 2], keepdims=0)

    return add_for_each_sound(graph, x, pooled)


def sound_step(saved: bytes, rate: int, seconds: float) -> SoundStep | None:
    """Return the step that pools over so many seconds, unless the model is not one such network."""
    model = onnx.load_from_string(saved)
    loops = [node for node in model.graph.node if node.op_type == "Scan"]
    if len(loops) != 1:
        return None
    [loop], graph = loops, Graph()
    body = onnx.helper.get_node_attr_value(loop, "body")
    marks = {node.doc_string: node.output[0] for node in body.node}
    if _FEATURES not in marks:
        return None
    pasts = [node for node in body.node if node.doc_string == PAST]
    (*shapes, pooled), second = _shapes(body, marks, pasts, rate), MelBank(rate, 1).hop * 100
    stride = second // pooled[2]
    shapes.append((*pooled[:2], (steps := max(2, -(-round(seconds * rate) // stride))) - 1))

    chunk = graph.input("chunk", np.float32, [1, 1, "samples"])
    names = [graph.input(f"state{i}", np.float32, shape) for i, shape in enumerate(shapes)]
    values, following = {marks[_SAMPLES]: chunk}, []
    ends = [*((node.input[0], node.output[0]) for node in pasts), (marks[_FEATURES], _WINDOW)]
    for (new, padded), name, shape in zip(ends, names, shapes, strict=True):
        values[padded] = graph.op("Concat", name, graph.copy(body, new, values), axis=2)
        following.append(graph.op("Slice", values[padded], [-shape[2]], [2**62], _TIME))
    greatest = graph.op("MaxPool", values.pop(_WINDOW), kernel_shape=[steps])
    greatest = graph.op("Transpose", graph.op("Squeeze", greatest, [0]))
    y = graph.copy(model.graph, "y", {loop.output[0]: greatest})
    graph.output("y0", y, np.float64, ["steps", None])
    for name, value, shape in zip(names, following, shapes, strict=True):
        graph.output(f"next_{name}", value, np.float32, shape)
    state = {name: np.zeros(shape, np.float32) for name, shape in zip(names, shapes, strict=True)}
    arrivals = {name: values[new] for name, (new, _) in zip(names, ends, strict=True)}
    return SoundStep(graph.model(), stride, state, arrivals)


def _shapes(
    body: onnx.GraphProto, marks: dict[str, str], pasts: list[onnx.NodeProto], rate: int
) -> list[tuple[int, ...]]:
    """Run the network on 100 frames. Return the shape of each padding, and that of the features."""
    graph = Graph()
    values = {marks[_SAMPLES]: graph.input("x", np.float32, [1, 1, None])}
    wanted = [name for node in pasts for name in (node.input[0], node.output[0])]
    for name in [*wanted, marks[_FEATURES]]:
        graph.expose(graph.op("Shape", graph.copy(body, name, values)), np.int64, [None])
    x = np.zeros((1, 1, 100 * MelBank(rate, 1).hop), np.float32)
    *found, features = open_session(graph.model().SerializeToString(), 1).run(None, {"x": x})
    for plain, padded in zip(found[::2], found[1::2], strict=True):
        padded[2] -= plain[2]
    return [tuple(shape.tolist()) for shape in [*found[1::2], features]]
