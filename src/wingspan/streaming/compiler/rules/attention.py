"""Attention: softmax(scale * query @ key.T + bias) @ value, over (..., rows, features).

Over time, it streams if the bias depends only on the lag from query to key, and blocks every lag
beyond some band. The keys and values of that band are then the cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np

from wingspan.streaming.compiler.builder import Builder, Value, integers
from wingspan.streaming.compiler.network import Array, AxisMap, Follow, Node, Op, Track, Use
from wingspan.streaming.compiler.rules import retroactive
from wingspan.streaming.compiler.rules.layout import time_on, with_rank
from wingspan.streaming.compiler.site import Site

BLOCKING = -5e3
"""A bias at or below this is a mask: people add -1e4, -1e9 and -inf alike."""

# Finite, so that a row with every key blocked, as during warm-up, makes no NaN.
_BLOCKED = np.array(-1e30, np.float32)
# With more elements than this, copying the cache to append a row costs more than extra nodes do.
_JOIN_LIMIT = 2**13


@dataclass(frozen=True)
class Attention(Op):
    """The inputs are query, key, value and perhaps bias, all of the same rank."""

    scale: float

    worth_caching = True

    def axes(self, node: Node) -> Sequence[AxisMap]:
        by_row, by_batch = [*range(node.rank - 1), None], [*range(node.rank - 2), None, None]
        return [by_row, by_batch, by_batch, by_row][: len(node.inputs)]

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        track = time_on(node.rank - 2, tracks[0])
        fixed = all(bias.array is not None for bias in node.inputs[3:])
        if not (track and fixed and track == tracks[1] == tracks[2]):
            return super().follow(node, tracks)
        farthest = track.length - 1
        first, last, why = -farthest, farthest, "each position attends to the whole window"
        if (lags := _bias_by_lag(node)) is not None:
            visible = np.flatnonzero((lags > BLOCKING).reshape(-1, lags.shape[-1]).any(0))
            if visible.size and visible[0] <= farthest <= visible[-1] < 2 * farthest:
                first, last, why = int(visible[0]) - farthest, int(visible[-1]) - farthest, ""
        elif node.inputs[3:]:
            why = "its mask or bias depends on more than the lag"
        band = Use(track, 1, first, last)
        note = f"attends to the last {track.length} positions only" if first == -farthest else ""
        return Follow(track, (Use(track), band, band, None)[: len(tracks)], why, note=note)

    def cost(self, node: Node) -> int:
        _, key, value = node.inputs[:3]
        return prod(node.shape[:-1]) * key.shape[-2] * (key.shape[-1] + value.shape[-1])

    def share(self, follow: Follow, count: int) -> float:
        band, length = follow.uses[1], follow.track.length
        if band is None or band.first == band.last:  # It does not attend over time.
            return count / length
        return count * min(len(band.positions(range(count))), length) / length**2

    def update_cost(self, node: Node) -> int | None:
        return retroactive.cost(node)

    def update(self, at: Site) -> Value:
        return retroactive.update(at, self.scale)

    def emit(self, at: Site) -> Value:
        build, query = at.build, at.input(0)
        if self.scale != 1:
            query = build.map("Mul", query, np.array(self.scale, query.dtype))
        if at.time_axis == at.node.rank - 2 and at.use(1):
            keys, values = _cached(at)
            bias, started = _bias(at), at.reader.started(at.node.inputs[1], at.positions(1))
        else:
            keys, values, started = [at.input(1)], [at.input(2)], None
            bias = at.input(3) if at.node.inputs[3:] else None
        scores = build.concat([build.matmul(query, key.move(-1, -2)) for key in keys], -1)
        if bias is not None:
            scores = build.map("Add", scores, bias)
        if started is not None:
            scores = build.map("Where", started.move(-1, -2), scores, _BLOCKED.astype(scores.dtype))
        weights = build.op("Softmax", scores, shape=scores.shape, axis=-1)
        terms = map(build.matmul, _split(build, weights, [v.shape[-2] for v in values]), values)
        return reduce(lambda left, right: build.map("Add", left, right), terms)


def attention(query: Node, key: Node, value: Node, bias: Node | None, scale: float) -> Node:
    given = [query, key, value] + ([bias] if bias else [])
    inputs = tuple(with_rank(item, max(item.rank for item in given)) for item in given)
    batch = np.broadcast_shapes(*(item.shape[:-2] for item in inputs))
    return Node(Attention(scale), inputs, (*batch, query.shape[-2], value.shape[-1]), query.dtype)


def _cached(at: Site) -> tuple[list[Value], list[Value]]:
    """The keys and values in runs, stored so that each head reads its own in one sweep."""
    keys, values = at.parts(1, layout=-1), at.parts(2, layout=-2)
    if sum(key.size for key in keys) > _JOIN_LIMIT:
        return keys, values
    return [at.build.concat(keys, -2)], [at.build.concat(values, -2)]


def _split(build: Builder, weights: Value, sizes: list[int]) -> list[Value]:
    if len(sizes) == 1:
        return [weights]
    names = build.graph.multi_op("Split", len(sizes), build.name(weights), integers(sizes), axis=-1)
    return [
        build.named(name, (*weights.shape[:-1], size), weights.dtype)
        for name, size in zip(names, sizes, strict=True)
    ]


def _square_bias(node: Node) -> Array | None:
    """The constant bias of attention over time, in full, with one value for all that is blocked."""
    if not node.inputs[3:] or (bias := node.inputs[3].array) is None:
        return None
    square = np.broadcast_to(bias, (*bias.shape[:-2], node.shape[-2], node.shape[-2]))
    open_rows = (square > BLOCKING / 10).any(-1, keepdims=True)
    return np.where((square <= BLOCKING) & open_rows, _BLOCKED, square)


def _bias_by_lag(node: Node) -> Array | None:
    """The bias for the lags 1 - length to length - 1, or None unless the lag alone decides it."""
    bias = _square_bias(node)
    if bias is None or not np.array_equal(bias[..., 1:, 1:], bias[..., :-1, :-1]):
        return None
    return np.concatenate([bias[..., :0:-1, 0], bias[..., 0, :]], -1)


def _bias(at: Site) -> Value | None:
    """The bias between the queries of the span and the keys that they read."""
    queries, keys = np.array(at.span)[:, None], np.array(at.positions(1))
    if (lags := at.build.once((at.node, "lags"), lambda: _bias_by_lag(at.node))) is not None:
        index = keys - queries + lags.shape[-1] // 2
        known = (index >= 0) & (index < lags.shape[-1])
        bias = np.where(known, lags.take(index, -1, mode="clip"), _BLOCKED)
    elif (square := _square_bias(at.node)) is not None:
        bias = square[..., queries, keys]
    else:
        return None
    return at.build.constant(bias) if bias.any() else None
