"""Lowerings of operations that move elements."""

from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from wingspan.streaming.compiler.capture.registry import Call, NoRuleError, fixed, lowers
from wingspan.streaming.compiler.network import Fill, Node, resized
from wingspan.streaming.compiler.rules.arithmetic import Lookup, along, apply, cast
from wingspan.streaming.compiler.rules.layout import (
    Concat,
    concat,
    cut,
    cut_parts,
    expand,
    joined_parts,
    pad,
    rearrange,
    reshape,
    select,
    swap,
    transpose,
    with_rank,
)


@lowers("_unsafe_view flatten reshape squeeze unflatten unsqueeze view.default view_copy.default")
def _reshape(call: Call, x: Node, *_: Any) -> Node:
    return reshape(x, call.shape)


@lowers("broadcast_to expand expand_as expand_copy")
def _expand(call: Call, x: Node, *_: Any) -> Node:
    return expand(x, call.shape)


@lowers("broadcast_tensors")
def _expand_together(call: Call, tensors: list[Node]) -> list[Node]:
    return [expand(x, call.shape) for x in tensors]


@lowers("permute permute_copy")
def _permute(call: Call, x: Node, order: list[int]) -> Node:
    return transpose(x, order)


@lowers("t transpose transpose_copy")
def _transpose(call: Call, x: Node, first: int = 0, second: int = -1) -> Node:
    return swap(x, first, second)


@lowers("slice slice_copy")
def _slice(call: Call, x: Node, axis: int, start: int | None, stop: int | None, step: int) -> Node:
    return cut(x, axis, start, stop, step)


@lowers("narrow")
def _narrow(call: Call, x: Node, axis: int, start: int, length: int) -> Node:
    start %= x.shape[axis]
    return cut(x, axis, start, start + length)


@lowers("select select_copy")
def _select(call: Call, x: Node, axis: int, index: int) -> Node:
    axis, index = axis % x.rank, index % x.shape[axis]
    # A slot of a tensor that is filled by assignment is just what was assigned to it.
    (part,) = cut_parts(joined_parts(x, axis), axis, index, index + 1)
    return part if part.array is not None or isinstance(x.op, Concat) else select(x, axis, index)


@lowers("split split_with_sizes unsafe_split")
def _split(call: Call, x: Node, sizes: int | list[int], axis: int) -> list[Node]:
    if isinstance(sizes, int):
        sizes = [sizes] * -(-x.shape[axis] // sizes)
    return [cut(x, axis, start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


@lowers("unsafe_chunk")
def _chunk(call: Call, x: Node, count: int, axis: int) -> list[Node]:
    return _split(call, x, -(-x.shape[axis] // count), axis)


@lowers("unbind")
def _unbind(call: Call, x: Node, axis: int) -> list[Node]:
    return [select(x, axis, index) for index in range(x.shape[axis])]


@lowers("glu")
def _glu(call: Call, x: Node, axis: int) -> Node:
    value, gate = _split(call, x, x.shape[axis] // 2, axis)
    return apply("Mul", value, apply("Sigmoid", gate))


@lowers("diff")
def _diff(
    call: Call, x: Node, times: int, axis: int, before: Node | None, after: Node | None
) -> Node:
    x = _cat(call, [part for part in (before, x, after) if part], axis)
    for _ in range(times):
        x = apply("Sub", cut(x, axis, 1, None), cut(x, axis, 0, -1))
    return x


@lowers("cat concat concatenate")
def _cat(call: Call, parts: list[Node], axis: int) -> Node:
    return concat([cast(part, call.dtype) for part in parts], axis)


@lowers("stack")
def _stack(call: Call, parts: list[Node], axis: int) -> Node:
    shape = resized(call.shape, axis % len(call.shape), 1)
    return _cat(call, [reshape(part, shape) for part in parts], axis)


@lowers("slice_scatter")
def _slice_scatter(
    call: Call, x: Node, part: Node, axis: int, start: int | None, stop: int | None, step: int
) -> Node:
    axis %= x.rank
    places = range(x.shape[axis])[start:stop:step]
    if step == 1:  # Assignments in a loop then leave one flat join, as a stack would.
        parts = joined_parts(x, axis)
        before, after = (
            cut_parts(parts, axis, *ends)
            for ends in [(0, places.start), (places.stop, x.shape[axis])]
        )
        return _cat(call, [*before, part, *after], axis)
    order = np.arange(x.shape[axis])
    order[places] = x.shape[axis] + np.arange(len(places))
    return _take(_cat(call, [x, part], axis), axis, order)


@lowers("select_scatter")
def _select_scatter(call: Call, x: Node, part: Node, axis: int, index: int) -> Node:
    axis, index = axis % x.rank, index % x.shape[axis]
    part = reshape(part, resized(x.shape, axis, 1))
    return _slice_scatter(call, x, part, axis, index, index + 1, 1)


@lowers("pad")
def _pad(call: Call, x: Node, amounts: list[int], mode: str, value: float | None) -> Node:
    fills: dict[str, Fill] = {
        "constant": float(value or 0),
        "replicate": "edge",
        "reflect": "reflect",
    }
    for index, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        axis = x.rank - 1 - index
        if mode in fills:
            x = pad(x, axis, before, after, fills[mode])
        elif min(before, after) < 0:
            raise NoRuleError
        elif before or after:
            x = _take(x, axis, np.pad(np.arange(x.shape[axis]), (before, after), "wrap"))
    return x


@lowers("constant_pad_nd")
def _constant_pad(call: Call, x: Node, amounts: list[int], value: float) -> Node:
    return _pad(call, x, amounts, "constant", value)


@lowers("repeat")
def _repeat(call: Call, x: Node, counts: list[int]) -> Node:
    x = with_rank(x, len(counts))
    if all(1 in pair for pair in zip(x.shape, counts, strict=True)):
        return expand(x, call.shape)
    spaced = reshape(x, [n for size in x.shape for n in (1, size)])
    return expand(spaced, tuple(n for pair in zip(counts, x.shape, strict=True) for n in pair))


@lowers("repeat_interleave.self_int")
def _repeat_each(call: Call, x: Node, count: int, axis: int | None, *_: Any) -> Node:
    return repeat_each(x, count, x.rank - 1 if axis is None else axis % x.rank)


def repeat_each(x: Node, count: int, axis: int) -> Node:
    spaced = reshape(x, (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
    repeated = expand(spaced, resized(spaced.shape, axis + 1, count))
    return reshape(repeated, resized(x.shape, axis, x.shape[axis] * count))


@lowers(
    "as_strided channel_shuffle diagonal flip gather index index_select pixel_shuffle "
    "pixel_unshuffle roll rot90 take_along_dim tile"
)
def _move_by_example(call: Call, x: Node, *_: Any) -> Node:
    """Learn where each element goes by moving a tensor of their own indices."""
    size = prod(x.shape)
    # Counted from 1, so that any zeros of padding can be told from the first element.
    index = call.replay(np.arange(1.0, size + 1).reshape(x.shape)).astype(np.int64) - 1
    if not (x.rank and index.size) or index.min() < 0:
        raise NoRuleError
    return rearrange(x, index)


@lowers("embedding")
def _embedding(call: Call, table: Node, rows: Node, *_: Any) -> Node:
    return Node(Lookup(fixed(table)), (rows,), call.shape, call.dtype)


def _take(x: Node, axis: int, places: Any) -> Node:
    return along("Gather", x, [axis], places, shape=resized(x.shape, axis, len(places)), axis=axis)
