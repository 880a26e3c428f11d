"""Attention: softmax(scale * query @ key.T + bias) @ value, over (..., rows, features).

Over time, it streams if the bias depends only on the lag from query to key, and blocks every lag
beyond some band. The keys and values of that band are then the cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from weakref import WeakKeyDictionary

import numpy as np

from wingspan.streaming.compiler.builder import Builder, Value, integers
from wingspan.streaming.compiler.network import Array, AxisMap, Follow, Node, Op, Track, Use
from wingspan.streaming.compiler.rules import retroactive
from wingspan.streaming.compiler.rules.bands import BLOCKED, BLOCKING, KeyBand, find_band, masked
from wingspan.streaming.compiler.rules.layout import time_on, with_rank
from wingspan.streaming.compiler.site import Site

# With more elements than this, copying the cache to append a row costs more than extra nodes do.
_JOIN_LIMIT = 2**13
_BANDS: WeakKeyDictionary[Node, KeyBand | None] = WeakKeyDictionary()


@dataclass(frozen=True)
class Attention(Op):
    """The inputs are query, key, value and perhaps bias, all of the same rank."""

    scale: float
    cap: float | None = None
    """If given, the scaled scores go through `cap * tanh(score)` before the bias is added."""

    worth_caching = True

    def axes(self, node: Node) -> Sequence[AxisMap]:
        by_row, by_batch = [*range(node.rank - 1), None], [*range(node.rank - 2), None, None]
        return [by_row, by_batch, by_batch, by_row][: len(node.inputs)]

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        track = time_on(node.rank - 2, tracks[0])
        fixed = all(bias.array is not None for bias in node.inputs[3:])
        if not (track and fixed and track == tracks[1] == tracks[2]):
            return super().follow(node, tracks)
        farthest, band = track.length - 1, _band(node)
        keys, why, bound = Use(track, 1, -farthest, farthest), "", ""
        if band is None and node.inputs[3:]:
            why = "has a mask or bias that depends on more than the lag"
        elif band is None or band.sees_the_end or not band.first <= 0 <= band.use(track).last:
            why = "lets each position attend to the whole window"
        else:
            keys, bound = band.use(track), _bound(band, track)
        return Follow(track, (Use(track), keys, keys, None)[: len(tracks)], why, bound=bound)

    def cost(self, node: Node) -> int:
        _, key, value = node.inputs[:3]
        return prod(node.shape[:-1]) * key.shape[-2] * (key.shape[-1] + value.shape[-1])

    def share(self, follow: Follow, count: int) -> float:
        band, length = follow.uses[1], follow.track.length
        if band is None or band.first == band.last:  # It does not attend over time.
            return count / length
        return count * min(len(band.positions(range(count))), length) / length**2

    def update_cost(self, node: Node) -> int | None:
        return None if self.cap else retroactive.cost(node)

    def update(self, at: Site) -> Value:
        return retroactive.update(at, self.scale)

    def emit(self, at: Site) -> Value:
        query = _scaled(at, self.scale)
        if at.time_axis != at.node.rank - 2 or not at.use(1):
            bias = at.input(3) if at.node.inputs[3:] else None
            return _attend(
                at.build, query, [_Keys([at.input(1)], [at.input(2)], bias, None)], self.cap
            )
        if band := _band(at.node):
            bias = band.bias(at.build, at.span, at.positions(1))
        elif (square := _square_bias(at.node)) is not None:
            bias = at.build.constant(square[..., np.array(at.span)[:, None], at.positions(1)])
        else:
            bias = None
        return _attend(at.build, query, [_cached(at, 1, bias)], self.cap)


@dataclass(frozen=True, eq=False)
class BlockAttention(Op):
    """Attention in blocks of positions, as in Emformer and chunked Conformers.

    The inputs are the queries, and then keys and values for each of the `bands`. Each pair is a
    stream of its own, with its own pace.
    """

    scale: float
    bands: tuple[KeyBand, ...]

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return [[*range(node.rank - 2), None, None]] * len(node.inputs)

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        axis = node.rank - 2
        if not (track := time_on(axis, tracks[0])):
            return super().follow(node, tracks)
        uses, bound = [Use(track)], ""
        for band, key in zip(self.bands, node.inputs[1::2], strict=True):
            keys = Track(axis, key.shape[axis])
            uses += [band.use(keys)] * 2
            bound = bound or _bound(band, keys)
        return Follow(track, tuple(uses), bound=bound)

    def cost(self, node: Node) -> int:
        width = sum(band.table.shape[-1] for band in self.bands)
        return prod(node.shape[:-1]) * width * (node.inputs[0].shape[-1] + node.shape[-1])

    def emit(self, at: Site) -> Value:
        groups = [
            _cached(at, index, band.bias(at.build, at.span, at.positions(index)))
            for index, band in zip(range(1, len(at.node.inputs), 2), self.bands, strict=True)
            if at.positions(index)
        ]
        return _attend(at.build, _scaled(at, self.scale), groups)


def attention(
    query: Node, key: Node, value: Node, bias: Node | None, scale: float, cap: float | None = None
) -> Node:
    given = [query, key, value] + ([bias] if bias else [])
    inputs = tuple(with_rank(item, max(item.rank for item in given)) for item in given)
    batch = np.broadcast_shapes(*(item.shape[:-2] for item in inputs))
    return Node(
        Attention(scale, cap), inputs, (*batch, query.shape[-2], value.shape[-1]), query.dtype
    )


def _bound(band: KeyBand, keys: Track) -> str:
    return f"attends to the last {keys.length} positions only" if band.bounded else ""


def _scaled(at: Site, scale: float) -> Value:
    query = at.input(0)
    return query if scale == 1 else at.build.map("Mul", query, np.array(scale, query.dtype))


@dataclass(frozen=True)
class _Keys:
    """Keys and values in the runs in which they are stored, with what is known of them together."""

    keys: list[Value]
    values: list[Value]
    bias: Value | None
    started: Value | None


def _cached(at: Site, index: int, bias: Value | None) -> _Keys:
    """The keys and values of a stream, stored so that each head reads its own in one sweep."""
    keys, values = at.parts(index, layout=-1), at.parts(index + 1, layout=-2)
    if sum(key.size for key in keys) <= _JOIN_LIMIT or [*map(_rows, keys)] != [*map(_rows, values)]:
        keys, values = [at.build.concat(keys, -2)], [at.build.concat(values, -2)]
    use = at.use(index)
    assert use
    started = (
        at.reader.started(at.node.inputs[index], at.positions(index)) if use.first < 0 else None
    )
    return _Keys(keys, values, bias, started)


def _rows(value: Value) -> int:
    return value.shape[-2]


def _attend(build: Builder, query: Value, groups: list[_Keys], cap: float | None = None) -> Value:
    every = []
    for group in groups:
        scores = build.concat([build.matmul(query, key.move(-1, -2)) for key in group.keys], -1)
        if cap:
            scores = build.map("Mul", build.map("Tanh", scores), np.array(cap, scores.dtype))
        if group.bias is not None:
            scores = build.map("Add", scores, group.bias)
        if group.started is not None:
            blocked = BLOCKED.astype(scores.dtype)
            scores = build.map("Where", group.started.move(-1, -2), scores, blocked)
        every.append(scores)
    scores, values = build.concat(every, -1), [run for group in groups for run in group.values]
    weights = build.op("Softmax", scores, shape=scores.shape, axis=-1)
    terms = map(build.matmul, _split(build, weights, [*map(_rows, values)]), values)
    return reduce(lambda left, right: build.map("Add", left, right), terms)


def _split(build: Builder, weights: Value, sizes: list[int]) -> list[Value]:
    if len(sizes) == 1:
        return [weights]
    names = build.graph.multi_op("Split", len(sizes), build.name(weights), integers(sizes), axis=-1)
    return [
        build.named(name, (*weights.shape[:-1], size), weights.dtype)
        for name, size in zip(names, sizes, strict=True)
    ]


def _square_bias(node: Node) -> Array | None:
    if not node.inputs[3:] or (bias := node.inputs[3].array) is None:
        return None
    return masked(bias, node.shape[-2], node.shape[-2])


def _band(node: Node) -> KeyBand | None:
    """The band of attention over time, or None unless the lag alone decides its bias."""
    if not node.inputs[3:]:
        return None
    bias = node.inputs[3]
    if bias not in _BANDS:
        square = _square_bias(node)
        _BANDS[bias] = None if square is None else find_band(square) or _band_after_shift(square)
    return _BANDS[bias]


def _band_after_shift(bias: Array) -> KeyBand | None:
    """Find the band up to a shift of each row, which softmax ignores. ALiBi often has one."""
    own, visible = np.diagonal(bias, axis1=-2, axis2=-1)[..., None], bias > BLOCKING
    if not (own > BLOCKING).all():
        return None
    rounding = 4 * float(np.finfo(np.float32).eps * np.abs(bias[visible]).max())
    return find_band(np.where(visible, bias - own, BLOCKED), tolerance=rounding)
