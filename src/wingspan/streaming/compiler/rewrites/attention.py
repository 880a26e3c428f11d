"""Finds attention that is written out by hand, and rearranges the projections that feed it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from wingspan.streaming.compiler.network import Array, Node, Shape, constant, label
from wingspan.streaming.compiler.rules.arithmetic import (
    Affine,
    Along,
    MatMul,
    affine,
    apply,
    is_map,
    matmul,
)
from wingspan.streaming.compiler.rules.attention import Attention, attention
from wingspan.streaming.compiler.rules.bands import BLOCKING
from wingspan.streaming.compiler.rules.layout import (
    Expand,
    Reshape,
    Slice,
    Transpose,
    reshape,
    swap,
    transpose,
)


def recognise(node: Node, old: Node, readers: Mapping[Node, int]) -> Node | None:
    """`softmax(query @ key.T, scaled, biased and masked by constants) @ value`, as one node."""
    if not isinstance(node.op, MatMul):
        return None
    weights, value = node.inputs
    softmax = weights.inputs[0] if _regroups(weights) else weights
    if not (isinstance(softmax.op, Along) and softmax.op.kind == "Softmax"):
        return None
    (scores, scale, bias), cap = _unwind(softmax.inputs[0]), None
    if is_map(scores, "Tanh") and (inner := _unwind(scores.inputs[0]))[0].shape == scores.shape:
        if inner[2].any():
            return None
        scores, scale, cap = inner[0], inner[1], scale
    if softmax.op.mixed != (softmax.rank - 1,) or not isinstance(scores.op, MatMul):
        return None
    query, key = scores.inputs[0], swap(scores.inputs[1], -1, -2)
    if scores.shape != weights.shape:
        if not prod(weights.shape[:-2]) == prod(query.shape[:-2]) == prod(key.shape[:-2]):
            return None
        query, key = (reshape(x, weights.shape[:-2] + x.shape[-2:]) for x in (query, key))
        bias = _regroup(bias, scores.shape, weights.shape)
    if np.isneginf(bias).all(-1).any():
        return None  # What a row with every key masked gives depends on how it was masked.
    fused = attention(
        query, key, value, constant(bias, node.dtype) if bias.any() else None, scale, cap
    )
    label(fused, node.origin and replace(node.origin, operation="attention"))
    return fused


def group_heads(node: Node, old: Node, readers: Mapping[Node, int]) -> Node | None:
    """Where keys and values are repeated for groups of heads, let each group share one copy."""
    if not isinstance(node.op, Attention) or node.rank < 3:
        return None
    query, *shared = node.inputs[:3]
    for index, item in enumerate(shared):
        repeated = item.inputs[0] if isinstance(item.op, Reshape) else item
        if not isinstance(repeated.op, Expand) or repeated.rank != item.rank + 1:
            return None
        shared[index], groups = repeated.inputs[0], repeated.shape[-4:-2]
        if shared[index].shape != (*item.shape[:-3], groups[0], 1, *item.shape[-2:]):
            return None
    if shared[0].shape[-4] != groups[0] or query.shape[-3] != prod(groups):
        return None
    query, *bias = (
        reshape(x, (*x.shape[:-3], *(groups if x.shape[-3] > 1 else (1, 1)), *x.shape[-2:]))
        for x in (query, *node.inputs[3:])
    )
    grouped = attention(
        query, shared[0], shared[1], next(iter(bias), None), node.op.scale, node.op.cap
    )
    return reshape(grouped, node.shape)


def _regroups(node: Node) -> bool:
    """Whether the node only reshapes the batch axes."""
    return isinstance(node.op, Reshape) and node.shape[-2:] == node.inputs[0].shape[-2:]


def _regroup(bias: Array, shape: Shape, wanted: Shape) -> Array:
    if prod(bias.shape[:-2]) == 1:
        return bias.reshape(bias.shape[-2:])
    return np.broadcast_to(bias, shape).reshape(wanted)


def _unwind(scores: Node) -> tuple[Node, float, Array]:
    """Write `scores` as `scale * x + bias`, for an x as far back as constants allow."""
    scale, bias = 1.0, np.zeros((1, 1))
    while len(variables := [item for item in scores.inputs if item.array is None]) == 1:
        (x,) = variables
        terms = [item.array for item in scores.inputs if item.array is not None]
        if _regroups(scores):
            bias = _regroup(bias, scores.shape, x.shape)
        elif x.shape != scores.shape:
            break
        elif factor := _factor(scores):
            scale *= factor
        elif is_map(scores, "Add") or (is_map(scores, "Sub") and x is scores.inputs[0]):
            bias = bias + terms[0] * (scale if is_map(scores, "Add") else -scale)
        elif is_map(scores, "Where") and x.dtype != bool and (terms[1] <= BLOCKING).all():
            bias = np.where(terms[0] == (x is scores.inputs[1]), bias, -np.inf)
        elif not _changes_only_blocked(scores, terms, bias):
            break
        scores = x
    return scores, scale, bias


def _changes_only_blocked(node: Node, terms: list[Array], bias: Array) -> bool:
    """Whether the node is a floor under masked scores, or zeroes scores that `bias` then masks."""
    if is_map(node, "Max"):
        return bool((terms[0] <= BLOCKING).all())
    return is_map(node, "Mul") and bool(
        ((terms[0] == 1) | ((terms[0] == 0) & (bias <= BLOCKING))).all()
    )


def _factor(node: Node) -> float | None:
    """The positive number by which the node multiplies its one variable input."""
    if not is_map(node, "Mul", "Div"):
        return None
    left, right = (item.array for item in node.inputs)
    term = left if right is None and is_map(node, "Mul") else right
    if term is None or term.size != 1 or not term.item() > 0:
        return None
    return float(term.item() if is_map(node, "Mul") else 1 / term.item())


@dataclass(frozen=True)
class _Projection:
    """Queries, keys or values of shape (..., rows, features) that are a linear layer's output."""

    linear: Node
    weight: Array
    """Of shape (inputs, *shape), with size 1 on the axes that run over the layer's rows."""
    bias: Array
    shape: Shape
    order: list[int]
    """The axes in the order in which the layer makes them."""

    def alone(self, scale: float) -> Node:
        """The same tensor, scaled, from a layer that makes nothing else."""
        weight = scale * self.weight.reshape(len(self.weight), -1)
        made = affine(self.linear.inputs[0], weight, scale * self.bias.ravel())
        label(made, self.linear.origin)
        return self._arranged(made, self.shape)

    def source(self) -> Node:
        """The layer's input, laid out like its output but with a single head."""
        pairs = zip(self.shape[:-1], self.bias.shape, strict=False)
        sizes = (*(size // heads for size, heads in pairs), len(self.weight))
        return self._arranged(self.linear.inputs[0], sizes)

    def matrices(self) -> Array:
        """Each head's weight, of shape (..., inputs, features)."""
        return np.moveaxis(self.weight[..., 0, :], 0, -2)

    def _arranged(self, x: Node, shape: Shape) -> Node:
        made = reshape(x, [shape[axis] for axis in self.order])
        return transpose(made, np.argsort(self.order).tolist())


def _projection(node: Node) -> _Projection | None:
    """Follow each element of `node` back to a row and a column of a linear layer's output."""
    linear, moves, scale = node, [], 1.0
    while (factor := _factor(linear)) or isinstance(linear.op, Reshape | Slice | Transpose):
        scale *= factor or 1
        moves.append(linear)
        (linear,) = (item for item in linear.inputs if item.array is None)
    if not isinstance(linear.op, Affine):
        return None
    index = np.arange(prod(linear.shape)).reshape(linear.shape)
    for move in reversed(moves):
        if isinstance(move.op, Slice):
            index = index.take(move.op.places, move.op.axis)
        elif isinstance(move.op, Transpose):
            index = index.transpose(move.op.order)
        index = index.reshape(move.shape)
    rows, columns = np.divmod(index, linear.shape[-1])
    across = [axis for axis in range(node.rank) if np.diff(columns, axis=axis).any()]
    down = [axis for axis in range(node.rank) if axis not in across]
    order = sorted(down, key=lambda axis: -np.ptp(rows, axis).max() / max(rows.shape[axis] - 1, 1))
    order += across
    grid = rows.transpose(order).reshape(-1, prod(node.shape[axis] for axis in across))
    every_row = np.arange(prod(linear.shape[:-1]))[:, None]
    in_place = node.rank - 1 in across and node.rank - 2 in down
    if not in_place or len(grid) != len(every_row) or (grid != every_row).any():
        return None
    columns = columns.max(tuple(down), keepdims=True)
    bias = np.zeros(linear.shape[-1], linear.dtype) if linear.op.bias is None else linear.op.bias
    weight = linear.op.weight[:, columns]
    return _Projection(linear, scale * weight, scale * bias[columns], node.shape, order)


def separate_projections(node: Node) -> Node:
    """Give queries, keys and values a layer each, since they are needed at different positions."""
    assert isinstance(node.op, Attention)
    query, key, value = (_projection(item) for item in node.inputs[:3])
    inputs = (
        query.alone(node.op.scale) if query else node.inputs[0],
        key.alone(1) if key else node.inputs[1],
        value.alone(1) if value else node.inputs[2],
        *node.inputs[3:],
    )
    return replace(node, op=replace(node.op, scale=1.0) if query else node.op, inputs=inputs)


def project_queries_instead(node: Node) -> Node | None:
    """For few queries, apply the key and value weights to them and not to the whole window.

    query @ (x @ K).T is (query @ K.T) @ x.T, and weights @ (x @ V) is (weights @ x) @ V. The key
    bias shifts a row's scores alike, so softmax ignores it.
    """
    assert isinstance(node.op, Attention)
    key, value = _projection(node.inputs[1]), _projection(node.inputs[2])
    if node.op.cap or not (key and value):
        return None
    shared = key.linear.inputs == value.linear.inputs and key.order == value.order
    keys = key.source()
    values = keys if shared and key.bias.shape[:-1] == value.bias.shape[:-1] else value.source()
    query = matmul(node.inputs[0], constant(key.matrices().swapaxes(-1, -2)))
    mixed = attention(query, keys, values, next(iter(node.inputs[3:]), None), node.op.scale)
    return apply("Add", matmul(mixed, constant(value.matrices())), constant(value.bias))
