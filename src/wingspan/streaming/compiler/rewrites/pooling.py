"""Rewrites of pooling over the whole window."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod

import numpy as np

from wingspan.streaming.compiler.network import Node, Track, label, resized
from wingspan.streaming.compiler.rules.arithmetic import Reduce, apply, is_map, ones_like, reduce
from wingspan.streaming.compiler.rules.layout import Expand, Reshape, reshape, swap, transpose
from wingspan.streaming.compiler.rules.sliding import Pooling, Sweep

_SEPARABLE = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")


def space_before_time(node: Node, track: Track) -> Node | None:
    """Pool each frame first, so that the cache holds vectors and not feature maps."""
    assert isinstance(node.op, Reduce)
    space = [axis for axis in node.op.over if axis != track.axis]
    if node.op.kind not in _SEPARABLE or len(space) in (0, len(node.op.over)):
        return None
    return reduce(node.op.kind, reduce(node.op.kind, node.inputs[0], space), [track.axis])


class SlideGates:
    """Gates each position by the window that ends at it, in place of one gate for the window.

    This is squeeze-and-excitation under the "stream" contract, and the floor that a decibel scale
    sets below its peak. Whatever is computed from a pooled
    tensor alone gets a twin that holds every position's result, with time folded into axis 0.
    Twins that reach no gate are never read.
    """

    def __init__(self, streamed: Mapping[Node, Track]) -> None:
        self._streamed = streamed
        self._twins: dict[Node, Node] = {}
        self.changed = False

    def __call__(self, node: Node, old: Node, readers: Mapping[Node, int]) -> Node | None:
        tracks = [self._streamed.get(item) for item in old.inputs]
        track = next((t for t in tracks if t and t.length > 1 and not t.folded), None)
        if track and is_map(node, "Mul", "Max", "Min"):
            return self._gate(node, track, tracks.index(track))
        if track and isinstance(node.op, Reduce) and node.op.over == (track.axis,):
            twin = _slide(node, node.op.kind, track)
        else:
            twin = self._twin(node)
        if twin:
            label(twin, node.origin)
            self._twins[node] = twin
        return None

    def _twin(self, node: Node) -> Node | None:
        variables = [item for item in node.inputs if item.array is None]
        if not (node.rank and variables and all(item in self._twins for item in variables)):
            return None
        lengths = {self._twins[item].shape[0] // item.shape[0] for item in variables}
        if len(lengths) > 1:
            return None
        shape = resized(node.shape, 0, lengths.pop() * node.shape[0])
        if isinstance(node.op, Reshape):
            return reshape(self._twins[variables[0]], shape)
        for item, axes in zip(node.inputs, node.op.axes(node), strict=True):
            leads = bool(axes) and axes[0] == 0
            if item.array is None and not (leads and item.shape[0] == node.shape[0]):
                return None
            if item.array is not None and leads and item.shape[0] > 1:
                return None
        inputs = tuple(self._twins.get(item, item) for item in node.inputs)
        return replace(node, inputs=inputs, shape=shape)

    def _gate(self, node: Node, track: Track, index: int) -> Node | None:
        x, gate = node.inputs[index], node.inputs[1 - index]
        gate = gate.inputs[0] if isinstance(gate.op, Expand) else gate
        shape, twin = (1,) * (x.rank - gate.rank) + gate.shape, self._twins.get(gate)
        if not twin or x.shape != node.shape or shape[track.axis] > 1:
            return None
        if twin.shape[0] != track.length * gate.shape[0]:
            return None
        gates = swap(reshape(twin, (track.length, *shape)), 0, track.axis + 1)
        self.changed = True
        gates = reshape(gates, resized(shape, track.axis, track.length))
        return replace(node, inputs=(x, gates))


def _slide(node: Node, kind: str, track: Track) -> Node | None:
    """The pooled value of the window that ends at each position, or of as much as there is."""
    length, x = track.length, node.inputs[0]
    x = transpose(x, [*(axis for axis in range(x.rank) if axis != track.axis), track.axis])
    x = reshape(x, (1, prod(node.shape), length))
    sweep = Sweep(length, before=length - 1)
    bound = f"gates each position by the last {length} positions only"
    average = Pooling((sweep,), "AveragePool", bound)
    if kind == "ReduceMax":
        pooled = Pooling((replace(sweep, fill=-np.inf),), "MaxPool", bound).node(x, x.shape[1])
    elif kind == "ReduceMean":
        pooled = apply("Div", average.node(x, x.shape[1]), average.node(ones_like(x), x.shape[1]))
    elif kind == "ReduceSum":
        pooled = apply("Mul", average.node(x, x.shape[1]), length)
    else:
        return None
    return reshape(swap(pooled, 0, 2), resized(node.shape, 0, length * node.shape[0]))
