"""Retroactive attention: every row of unmasked attention, corrected as the window slides.

For each query the state holds, over the keys in the window, the sums of

    weight * [value, 1, |value|],   where weight = exp(score - top),

and `top`, the highest score yet seen. A step adds the new key's term and takes away that of the key
that left (Hedegaard, Bakhtiarnia and Iosifidis, arXiv:2201.06268). Taking away cancels digits, so a
row is computed afresh once either of its last two sums falls far below its own peak. The first
catches a dominant key that left, the second a huge value.

All state has the queries on its last axis, along which ONNX Runtime broadcasts quickly.
"""

from math import prod

import numpy as np

from wingspan.streaming.compiler.builder import Builder, Value, integers
from wingspan.streaming.compiler.network import Array, Node
from wingspan.streaming.compiler.site import Site

MIN_LENGTH = 96
"""A shorter window is as quick to recompute."""

_GUARD = 8.0


def cost(node: Node) -> int | None:
    query, key, value = node.inputs[:3]
    same_heads = query.shape[:-1] == key.shape[:-1] == value.shape[:-1]
    if node.inputs[3:] or not same_heads or node.shape[-2] < MIN_LENGTH:
        return None
    return 4 * (prod(key.shape) + prod(value.shape))


def update(at: Site, scale: float) -> Value:
    build, length, width = at.build, len(at.span), at.shape[-1]
    factor = np.array(scale, at.node.dtype)
    # Each is (..., features, positions). The two ends are the key that left and the new one.
    queries, keys, values = (_read(at, index, range(length)) for index in range(3))
    key_ends, value_ends = (
        build.concat([_read(at, index, range(p, p + 1)) for p in (-1, length - 1)], -1)
        for index in (1, 2)
    )
    size_ends = build.op("ReduceL1", value_ends, integers([-2]), shape=(*at.shape[:-2], 1, 2))
    sums, top, peak = _State(at, width + 2), _State(at, 1), _State(at, 2)
    sizes = _State(at, 1)
    all_sizes = build.concat([sizes.carried, build.slice(size_ends, -1, range(1, 2))], -1)

    scores = build.matmul(build.map("Mul", key_ends, factor).move(-1, -2), queries)
    old_top = top.extended(0.0)
    new_top = build.map("Max", old_top, build.slice(scores, -2, range(1, 2)))
    shrink = build.map("Exp", build.map("Sub", old_top, new_top))
    weights = build.map("Exp", build.map("Sub", scores, new_top))
    terms = build.concat([build.pad(value_ends, len(at.shape) - 2, 0, 1, 1.0), size_ends], -2)
    change = build.matmul(build.map("Mul", terms, np.array([-1, 1], factor.dtype)), weights)
    new_sums = build.map("Add", build.map("Mul", sums.extended(0.0), shrink), change)

    guards = build.slice(new_sums, -2, range(width, width + 2))
    # The newest query starts with an endless peak, which has it computed afresh.
    new_peak = build.map("Max", build.map("Mul", peak.extended(np.inf), shrink), guards)
    rows = _stale_rows(build, guards, new_peak)
    fresh_top, fresh_sums = _afresh(build, rows, queries, keys, values, all_sizes, factor)
    fresh_peak = build.graph.op("Slice", fresh_sums, [width], [width + 2], [-2])

    new_sums = _replace(build, new_sums, rows, fresh_sums)
    sums.keep(new_sums)
    top.keep(_replace(build, new_top, rows, fresh_top))
    peak.keep(_replace(build, new_peak, rows, fresh_peak))
    sizes.keep(all_sizes)
    total = build.slice(new_sums, -2, range(width, width + 1))
    return build.map("Div", build.slice(new_sums, -2, range(width)), total).move(-1, -2)


class _State:
    """Some numbers for each position that was in the last window and is still in this one."""

    def __init__(self, at: Site, count: int) -> None:
        carry = at.reader.carry(at.node, (*at.shape[:-2], count, len(at.span) - 1))
        assert carry
        self._build, (self.carried, self._keep) = at.build, carry

    def extended(self, newest: float) -> Value:
        return self._build.pad(self.carried, len(self.carried.shape) - 1, 0, 1, newest)

    def keep(self, window: Value) -> None:
        self._keep(self._build.slice(window, -1, range(1, window.shape[-1])))


def _read(at: Site, index: int, positions: range) -> Value:
    use = at.use(index)
    assert use
    parts = at.reader.parts(at.node.inputs[index], use, positions, -1 if len(positions) > 1 else 0)
    return at.build.concat(parts, -2).move(-1, -2)


# From here the number of rows is known only when the graph runs, so values go by their names.


def _stale_rows(build: Builder, guards: Value, peak: Value) -> str:
    """For each head, its stale rows, made up with sound ones to the same number for all heads."""
    op = build.graph.op
    floor = build.map("Div", peak, np.array(_GUARD, peak.dtype))
    sound = op("GreaterOrEqual", build.name(guards), build.name(floor))  # False for NaN as well.
    stale = op("ReduceMax", build.graph.cast(op("Not", sound), np.float32), [-2])
    most = op("Reshape", op("ReduceMax", op("ReduceSum", stale, [-1])), [1])
    return build.graph.multi_op("TopK", 2, stale, build.graph.cast(most, np.int64), sorted=0)[1]


def _afresh(
    build: Builder,
    rows: str,
    queries: Value,
    keys: Value,
    values: Value,
    sizes: Value,
    scale: Array,
) -> tuple[str, str]:
    """The top scores and the sums of the queries at `rows`."""
    op, rank = build.graph.op, len(queries.shape)
    flipped = [*range(rank - 2), rank - 1, rank - 2]
    chosen = op("GatherElements", build.name(queries), _spread(build, rows, queries), axis=-1)
    scores = op("MatMul", op("Transpose", op("Mul", chosen, scale), perm=flipped), build.name(keys))
    top = op("ReduceMax", scores, [-1])
    weights = op("Exp", op("Sub", scores, top))
    across = op("Transpose", weights, perm=flipped)
    sums = [
        op("MatMul", build.name(values), across),
        op("Transpose", op("ReduceSum", weights, [-1]), perm=flipped),
        op("MatMul", build.name(sizes), across),
    ]
    return op("Transpose", top, perm=flipped), op("Concat", *sums, axis=-2)


def _replace(build: Builder, old: Value, rows: str, fresh: str) -> Value:
    places = _spread(build, rows, old)
    name = build.graph.op("ScatterElements", build.name(old), places, fresh, axis=-1)
    return build.named(name, old.shape, old.dtype)


def _spread(build: Builder, rows: str, like: Value) -> str:
    return build.graph.op("Expand", rows, integers([like.shape[-2], 1]))
