"""Streams tensors that are several sequences joined along time, and attention in blocks.

Emformer joins look-ahead frames, the utterance and summaries into one tensor, and keeps them in
order by a mask. Here each part goes through the layers alone, and attention reads them as streams.
"""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate, pairwise
from math import gcd, lcm

from wingspan.streaming.compiler.network import Array, Follow, Node, Origin, resized
from wingspan.streaming.compiler.rules.attention import Attention, BlockAttention
from wingspan.streaming.compiler.rules.bands import BLOCKING, KeyBand, find_band, masked
from wingspan.streaming.compiler.rules.layout import (
    Concat,
    Slice,
    concat,
    cut,
    cut_parts,
    joined_parts,
    time_on,
)
from wingspan.streaming.compiler.tracking import Tracker


class Segments:
    def __init__(self, time: Tracker) -> None:
        self._time = time

    def __call__(self, node: Node, old: Node, readers: Mapping[Node, int]) -> Node | None:
        if isinstance(node.op, Attention):
            return self._in_blocks(node, node.op)
        joined = next(filter(self._is_joined, node.inputs), None)
        if joined is None or isinstance(node.op, Concat):
            return None
        assert isinstance(joined.op, Concat)
        axis, op = joined.op.axis, node.op
        parts = joined_parts(joined, axis)
        if isinstance(op, Slice) and op.axis == axis and op.places.step == 1:
            return concat(cut_parts(parts, axis, op.places.start, op.places.stop), axis)
        return self._part_by_part(node, [part.shape[axis] for part in parts])

    def _is_joined(self, node: Node) -> bool:
        """Whether the node joins sequences, and nothing else, along time."""
        if not isinstance(op := node.op, Concat):
            return False
        return all(time_on(op.axis, self._time(part)) for part in joined_parts(node, op.axis))

    def _part_by_part(self, node: Node, lengths: list[int]) -> Node | None:
        follow = self._time.follow(node)
        if not (isinstance(follow, Follow) and self._time.agrees(node)):
            return None
        aligned = all(use.is_aligned and not use.track.folded for use in follow.uses if use)
        if follow.why or follow.carries or follow.track.folded or not aligned:
            return None
        if follow.track.length != sum(lengths):
            return None
        made = []
        for start, stop in pairwise(accumulate(lengths, initial=0)):
            inputs = tuple(
                _between(item, use.track.axis, start, stop) if use else item
                for item, use in zip(node.inputs, follow.uses, strict=True)
            )
            shape = follow.track.resize(node.shape, stop - start)
            made.append(replace(node, inputs=inputs, shape=shape))
        return Node(Concat(follow.track.axis), tuple(made), node.shape, node.dtype, _origin(node))

    def _in_blocks(self, node: Node, op: Attention) -> Node | None:
        follow, axis = self._time.follow(node), node.rank - 2
        bias = node.inputs[3].array if node.inputs[3:] else None
        queries, keys, values = (joined_parts(item, axis) for item in node.inputs[:3])
        streams = isinstance(follow, Follow) and not follow.why and self._time.agrees(node)
        if bias is None or op.cap or (streams and len(queries) == len(keys) == 1):
            return None
        if [key.shape[axis] for key in keys] != [value.shape[axis] for value in values]:
            return None
        parts = [*queries, *keys, *values]
        if not all(time_on(axis, self._time(part)) and self._time.pace(part) for part in parts):
            return None
        bias, made = masked(bias, node.shape[axis], node.inputs[1].shape[axis]), []
        for query, rows in zip(queries, _spans(queries, axis), strict=True):
            seen = [
                (key, value, bias[..., rows, columns])
                for key, value, columns in zip(keys, values, _spans(keys, axis), strict=True)
                if (bias[..., rows, columns] > BLOCKING).any()
            ]
            bands = [self._band(query, key, block) for key, _, block in seen]
            if not (bands and all(bands)):
                return None
            inputs = (query, *(item for key, value, _ in seen for item in (key, value)))
            shape = resized(node.shape, axis, query.shape[axis])
            blocks = BlockAttention(op.scale, tuple(filter(None, bands)))
            made.append(Node(blocks, inputs, shape, node.dtype, node.origin))
        return concat(made, axis)

    def _band(self, query: Node, key: Node, bias: Array) -> KeyBand | None:
        """The band with the smallest blocks that repeat at least once."""
        ours, theirs = self._time.pace(query), self._time.pace(key)
        assert ours
        assert theirs
        unit = Fraction(
            lcm(ours.numerator, theirs.numerator), gcd(ours.denominator, theirs.denominator)
        )
        queries, keys = int(unit / ours), int(unit / theirs)
        for count in range(1, bias.shape[-2] // queries // 2 + 1):
            band = find_band(bias, count * queries, count * keys)
            if band and not band.sees_the_end:
                return band
        return None


def _origin(node: Node) -> Origin | None:
    """A join that stays is blamed on the call that made the first one."""
    return next(item.origin for item in node.inputs if isinstance(item.op, Concat))


def _between(x: Node, axis: int, start: int, stop: int) -> Node:
    if x.array is not None:
        return cut(x, axis, start, stop)
    return concat(cut_parts(joined_parts(x, axis), axis, start, stop), axis)


def _spans(parts: list[Node], axis: int) -> list[slice]:
    edges = accumulate((part.shape[axis] for part in parts), initial=0)
    return [slice(start, stop) for start, stop in pairwise(edges)]
