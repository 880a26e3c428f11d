"""Finds temporal shifts that are written as assignments, such as `y[:, 1:, :8] = x[:, :-1, :8]`.

An assignment joins tensors along time, which cannot stream. Yet each group of channels in its
result may be just one tensor, moved in time and padded.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from wingspan.streaming.compiler.network import Node, Shape, constant, resized
from wingspan.streaming.compiler.rules.layout import (
    Concat,
    Pad,
    Slice,
    concat,
    cut,
    joined_parts,
    pad,
)
from wingspan.streaming.compiler.timeline import overlap

# How many slices and joins to look through. A few assignments take far fewer.
_DEPTH = 16

Box = tuple[range, ...]


@dataclass(frozen=True)
class _Tile:
    """A block of the result: one number, or the elements of a node at `box` plus `offset`."""

    box: Box
    source: Node | float
    offset: Shape = ()


def as_shifts(node: Node) -> Node | None:
    """For a join along time, the same tensor as a join along one other axis."""
    assert isinstance(node.op, Concat)
    time, whole = node.op.axis, tuple(map(range, node.shape))
    tiles = list(_tiles(node, whole, (0,) * node.rank, _DEPTH))
    split = {axis for tile in tiles for axis in range(node.rank) if tile.box[axis] != whole[axis]}
    if len(split - {time}) != 1:
        return None
    (axis,), groups = split - {time}, []
    edges = sorted({node.shape[axis], *(tile.box[axis].start for tile in tiles)})
    for start, stop in pairwise(edges):
        inside = [tile for tile in tiles if start in tile.box[axis]]
        group = _shifted(node, inside, _replaced(whole, axis, range(start, stop)), time)
        if group is None:
            return None
        groups.append(group)
    return concat(groups, axis)


def _shifted(node: Node, tiles: list[_Tile], box: Box, time: int) -> Node | None:
    """The part of `node` at `box`, if `tiles` hold one run of one tensor and one fill."""
    moved = [tile for tile in tiles if isinstance(tile.source, Node)]
    fills = {tile.source for tile in tiles if not isinstance(tile.source, Node)}
    if len(fills) > 1 or len({(tile.source, tile.offset) for tile in moved}) > 1:
        return None
    fill = fills.pop() if fills else 0.0
    if not moved:
        return constant(np.full([*map(len, box)], fill), node.dtype)
    runs, x = [tile.box[time] for tile in moved], moved[0].source
    span = range(min(run.start for run in runs), max(run.stop for run in runs))
    if not isinstance(x, Node) or x.array is not None or sum(map(len, runs)) != len(span):
        return None
    for axis, (run, by) in enumerate(zip(_replaced(box, time, span), moved[0].offset, strict=True)):
        x = cut(x, axis, run.start + by, run.stop + by)
    return pad(x, time, span.start, node.shape[time] - span.stop, fill)


def _tiles(node: Node, box: Box, offset: Shape, depth: int) -> Iterator[_Tile]:
    """Trace the elements of `node` at `box` plus `offset` back through slices and joins."""
    op = node.op
    if node.array is not None and (node.array == node.array.flat[0]).all():
        yield _Tile(box, float(node.array.flat[0]))
    elif depth and isinstance(op, Slice) and op.places.step == 1:
        offset = resized(offset, op.axis, offset[op.axis] + op.places.start)
        yield from _tiles(node.inputs[0], box, offset, depth - 1)
    elif depth and (
        isinstance(op, Concat) or (isinstance(op, Pad) and not isinstance(op.fill, str))
    ):
        start = -offset[op.axis]
        for part in joined_parts(node, op.axis):
            if run := overlap(box[op.axis], range(start, start + part.shape[op.axis])):
                within = resized(offset, op.axis, -start)
                yield from _tiles(part, _replaced(box, op.axis, run), within, depth - 1)
            start += part.shape[op.axis]
    else:
        yield _Tile(box, node, offset)


def _replaced(box: Box, axis: int, run: range) -> Box:
    return (*box[:axis], run, *box[axis + 1 :])
