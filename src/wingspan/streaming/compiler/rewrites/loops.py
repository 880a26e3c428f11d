"""Rolls up Python loops over frames, as in `stack([encode(x[:, t]) for t in range(T)])`.

Each turn of such a loop is a chain of nodes that starts from one position. Nodes that do the same
to different positions are *alike*. They get a twin, which does it to all positions at once and has
them on a new first axis. The twin streams, and each node becomes one position of it.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from hashlib import sha256

import numpy as np

from wingspan.streaming.compiler.network import Array, Constant, Network, Node, Op, label, resized
from wingspan.streaming.compiler.rules.layout import (
    Concat,
    Reshape,
    Slice,
    cut,
    expand,
    move,
    reshape,
    time_on,
)
from wingspan.streaming.compiler.tracking import follow_all, track_of


def roll(network: Network) -> Network:
    turns = _turns(network)
    positions: dict[int, set[int]] = defaultdict(set)
    for kind, position in turns.values():
        positions[kind].add(position)
    if all(len(places) == 1 for places in positions.values()):
        return network
    twins: dict[int, Node | None] = {}

    def twin_of(old: Node) -> Node | None:
        return twins.get(turns[old][0]) if old in turns else None

    def rule(node: Node, old: Node, readers: Mapping[Node, int]) -> Node | None:
        if old not in turns:
            twin = twin_of(old.inputs[0]) if isinstance(old.op, Concat) else None
            return _joined(old, twin, turns) if twin else None
        kind, position = turns[old]
        picks = isinstance(old.op, Slice) and old.inputs[0] not in turns
        if kind not in twins and len(positions[kind]) > 1:
            inputs = [item if item.array is not None else twin_of(item) for item in old.inputs]
            twins[kind] = made = _every_position(node) if picks else _twin(old, inputs)
            if made:
                label(made, old.origin)
        twin = twins.get(kind)
        if picks or not twin:
            return None
        return reshape(cut(twin, 0, position, position + 1), old.shape)

    return network.rewrite(rule)


def _turns(network: Network) -> dict[Node, tuple[int, int]]:
    """For each node made from one position alone, a number for its kind, and that position."""
    follows, digest = follow_all(network, network.time), Digests()
    turns: dict[Node, tuple[int, int]] = {}
    kinds: dict[Hashable, int] = {}
    for node in list(follows)[len(network.sources) :]:
        op, x = node.op, node.inputs[0]
        found = [turns.get(item) for item in node.inputs if item.array is None]
        key: Hashable
        if all(found) and len(places := {turn[1] for turn in found if turn}) == 1:
            inputs = (turns[i][0] if i in turns else digest(i.array) for i in node.inputs)
            key, position = (digest(op), node.shape, node.dtype, *inputs), places.pop()
        elif isinstance(op, Slice) and len(op.places) == 1:
            if x in turns or not time_on(op.axis, track_of(follows[x])):
                continue
            key, position = x, op.places.start
        else:
            continue
        turns[node] = kinds.setdefault(key, len(kinds)), position
    return turns


class Digests:
    """Gives a key that equal operations and weights share."""

    def __init__(self) -> None:
        # Each array is kept beside its key, so that no other can take its place in memory.
        self._known: dict[Hashable, tuple[Array, Hashable]] = {}

    def __call__(self, value: object) -> Hashable:
        if isinstance(value, np.ndarray):
            place = (value.ctypes.data, value.shape, value.strides, value.dtype)
            if place not in self._known:
                content = sha256(np.ascontiguousarray(value).tobytes()).digest()
                self._known[place] = value, (value.shape, value.dtype, content)
            return self._known[place][1]
        if isinstance(value, Constant):
            return self(value.array)
        if isinstance(value, Op):
            return type(value), self(vars(value))
        if isinstance(value, dict):
            return self(list(value.items()))
        return tuple(map(self, value)) if isinstance(value, list | tuple) else value


def _every_position(pick: Node) -> Node:
    assert isinstance(pick.op, Slice)
    (x,) = pick.inputs
    return reshape(move(x, pick.op.axis, 0), (x.shape[pick.op.axis], *pick.shape))


def _twin(node: Node, twins: list[Node | None]) -> Node | None:
    """Apply the node to its inputs' twins, with the positions folded into an axis that it keeps.

    Constants come as they are.
    """
    inputs = [twin for twin in twins if twin]
    if len(inputs) < len(twins):
        return None
    length = next(twin.shape[0] for twin in inputs if twin.array is None)
    if isinstance(node.op, Reshape):
        return reshape(inputs[0], (length, *node.shape))
    for axis, size in enumerate(node.shape):
        folded = [
            _folded(item, twin, list(axes).index(axis) if axis in axes else None, length, size)
            for item, twin, axes in zip(node.inputs, inputs, node.op.axes(node), strict=True)
        ]
        if all(folded):
            shape = resized(node.shape, axis, length * size)
            made = replace(node, inputs=tuple(filter(None, folded)), shape=shape)
            return move(reshape(made, (*shape[:axis], length, *node.shape[axis:])), axis, 0)
    return None


def _folded(item: Node, twin: Node, axis: int | None, length: int, size: int) -> Node | None:
    """An input with the positions folded into `axis`, or None if they cannot be."""
    if axis is None or item.shape[axis] != size:
        return item if item.array is not None else None
    if item.array is not None:
        twin = expand(item, (length, *item.shape))
    return reshape(move(twin, 0, axis), resized(item.shape, axis, length * size))


def _joined(node: Node, twin: Node, turns: Mapping[Node, tuple[int, int]]) -> Node | None:
    """Alike nodes of successive positions, end to end, are a run of their twin."""
    assert isinstance(node.op, Concat)
    kind, first = turns[node.inputs[0]]
    if any(turns.get(item) != (kind, first + index) for index, item in enumerate(node.inputs)):
        return None
    run = cut(twin, 0, first, first + len(node.inputs))
    return reshape(move(run, 0, node.op.axis), node.shape)
