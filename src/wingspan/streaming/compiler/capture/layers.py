"""Lowerings of convolution, pooling, normalisation and reductions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from wingspan.streaming.compiler.capture.registry import (
    Call,
    NoRuleError,
    fixed,
    fixed_or_none,
    lowers,
)
from wingspan.streaming.compiler.network import Array, Node, constant, resized
from wingspan.streaming.compiler.rules.arithmetic import (
    affine,
    along,
    apply,
    cast,
    ones_like,
    reduce,
)
from wingspan.streaming.compiler.rules.layout import concat, cut, reshape, swap, with_rank
from wingspan.streaming.compiler.rules.scan import RunningSum
from wingspan.streaming.compiler.rules.sliding import Conv, Pooling, Sweep

Sizes = int | Sequence[int]
Axes = int | Sequence[int] | None


def sweeps_of(
    count: int, kernel: Sizes, stride: Sizes, dilation: Sizes, padding: Sizes
) -> list[Sweep]:
    columns = (np.broadcast_to(n, count).tolist() for n in (kernel, stride, dilation, padding))
    return [Sweep(k, s, d, p, p) for k, s, d, p in zip(*columns, strict=True)]


@lowers("conv1d conv2d conv3d")
def _conv(
    call: Call,
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Node:
    amounts = 0 if isinstance(padding, str) else padding
    sweeps = sweeps_of(weight.rank - 2, weight.shape[2:], stride, dilation, amounts)
    if padding == "same":
        sweeps = [
            replace(s, before=s.offsets[-1] // 2, after=-(-s.offsets[-1] // 2)) for s in sweeps
        ]
    op = Conv(tuple(sweeps), fixed(weight), fixed_or_none(bias), groups)
    return op.node(with_rank(x, weight.rank), weight.shape[0])


def _pool(kind: str, call: Call, x: Node, sweeps: list[Sweep]) -> Node:
    """Pool, with whatever more padding at the end PyTorch's `ceil_mode` implied."""
    x = with_rank(x, len(sweeps) + 2)
    for index, (sweep, size) in enumerate(zip(sweeps, x.shape[2:], strict=True)):
        reached = (call.shape[index - len(sweeps)] - 1) * sweep.stride + sweep.offsets[-1] + 1
        fill = -np.inf if kind == "MaxPool" else 0.0
        sweeps[index] = replace(sweep, after=max(sweep.after, reached - size), fill=fill)
    return Pooling(tuple(sweeps), kind).node(x, x.shape[1])


@lowers("max_pool1d max_pool2d max_pool3d")
def _max_pool(
    call: Call, x: Node, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, _: bool
) -> Node:
    sweeps = sweeps_of(int(call.name[-2]), kernel, stride or kernel, dilation, padding)
    return _pool("MaxPool", call, x, sweeps)


@lowers("avg_pool1d avg_pool2d avg_pool3d")
def _average_pool(
    call: Call,
    x: Node,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None = None,
) -> Node:
    sweeps = sweeps_of(int(call.name[-2]), kernel, stride or kernel, 1, padding)
    pooled = _pool("AveragePool", call, x, sweeps)
    if divisor:
        return apply("Mul", pooled, prod(sweep.kernel for sweep in sweeps) / divisor)
    if not any(sweep.after > sweep.before if count_padding else sweep.padded for sweep in sweeps):
        return pooled
    if count_padding and np.any(padding):
        raise NoRuleError
    return apply("Div", pooled, _pool("AveragePool", call, ones_like(x), sweeps))


@lowers("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d")
@lowers("adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_pool(call: Call, x: Node, _: Sizes) -> Node | list[Node]:
    kind = "ReduceMean" if "avg" in call.name else "ReduceMax"
    changed = [axis for axis in range(x.rank) if call.shape[axis] != x.shape[axis]]
    if to_one := [axis for axis in changed if call.shape[axis] == 1]:
        x = reduce(kind, x, to_one)
    for axis in sorted(set(changed) - set(to_one), reverse=True):
        size, count = x.shape[axis], call.shape[axis]
        bins = [(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
        if kind == "ReduceMax":
            x = concat([reduce(kind, cut(x, axis, *ends), [axis]) for ends in bins], axis)
        else:
            weight = np.zeros((size, count), x.dtype)
            for column, (start, stop) in enumerate(bins):
                weight[start:stop, column] = 1 / (stop - start)
            x = swap(affine(swap(x, axis, -1), weight), axis, -1)
    return x if kind == "ReduceMean" else [x]


def _per_channel(x: Node, scale: Node | None, shift: Node | None) -> Node:
    for kind, term in [("Mul", scale), ("Add", shift)]:
        if term:
            x = apply(kind, x, reshape(term, term.shape + (1,) * (x.rank - 2)))
    return x


def _standardise(
    x: Node, count: int, eps: float, scale: Array | None = None, shift: Array | None = None
) -> Node:
    """Normalise over the last `count` axes."""
    scale = np.ones(x.shape[-count:], x.dtype) if scale is None else scale
    return along("LayerNormalization", x, range(-count, 0), scale, shift, axis=-count, epsilon=eps)


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm(
    call: Call,
    x: Node,
    weight: Node | None,
    bias: Node | None,
    mean: Node,
    var: Node,
    _: float,
    eps: float,
) -> list[Node]:
    scale = (fixed(weight) if weight else 1) / np.sqrt(fixed(var).astype(np.float64) + eps)
    shift = (fixed(bias) if bias else 0) - fixed(mean) * scale
    return [_per_channel(x, constant(scale, x.dtype), constant(shift, x.dtype))]


@lowers("layer_norm")
def _layer_norm(
    call: Call,
    x: Node,
    shape: list[int],
    weight: Node | None,
    bias: Node | None,
    eps: float,
    _: bool,
) -> Node:
    return _standardise(x, len(shape), eps, fixed_or_none(weight), fixed_or_none(bias))


@lowers("group_norm")
def _group_norm(
    call: Call, x: Node, groups: int, weight: Node | None, bias: Node | None, eps: float, _: bool
) -> Node:
    grouped = reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    return _per_channel(reshape(_standardise(grouped, x.rank - 1, eps), x.shape), weight, bias)


@lowers("instance_norm")
def _instance_norm(call: Call, x: Node, weight: Node | None, bias: Node | None, *rest: Any) -> Node:
    mean, var, own_statistics, _, eps, _ = rest
    if own_statistics:
        return _per_channel(_standardise(x, x.rank - 2, eps), weight, bias)
    return _batch_norm(call, x, weight, bias, mean, var, 0, eps)[0]


@lowers("rms_norm")
def _rms_norm(
    call: Call, x: Node, shape: list[int], weight: Node | None, eps: float | None
) -> Node:
    power = reduce("ReduceMean", apply("Mul", x, x), range(-len(shape), 0))
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    x = apply("Div", x, apply("Sqrt", apply("Add", power, eps)))
    return apply("Mul", x, weight) if weight else x


@lowers("_log_softmax _softmax log_softmax softmax")
def _softmax(call: Call, x: Node, axis: int, _: Any) -> Node:
    kind = "LogSoftmax" if "log" in call.name else "Softmax"
    return along(kind, cast(x, call.dtype), [axis], axis=axis)


@lowers("cumsum")
def _cumsum(call: Call, x: Node, axis: int, _: Any) -> Node:
    x = with_rank(cast(x, call.dtype), 1)
    return Node(RunningSum(axis % x.rank), (x,), x.shape, x.dtype)


def _axes(x: Node, axes: Axes) -> Sequence[int]:
    return [axes] if isinstance(axes, int) else axes or range(x.rank)


def _reduction(kind: str, call: Call, x: Node, axes: Axes = None, *_: Any) -> Node:
    if call.dtype == bool:
        raise NoRuleError
    return reduce(
        kind, cast(x, call.dtype), _axes(x, axes if isinstance(axes, int | list) else None)
    )


for _names, _kind in {
    "amax max.default": "ReduceMax",
    "amin min.default": "ReduceMin",
    "logsumexp": "ReduceLogSumExp",
    "mean": "ReduceMean",
    "sum": "ReduceSum",
}.items():
    lowers(_names)(partial(_reduction, _kind))


@lowers("argmax argmin")
def _position_of(call: Call, x: Node, axis: int | None, _: bool) -> Node:
    if axis is None:
        x, axis = reshape(x, (prod(x.shape),)), 0
    kind, shape = f"Arg{call.name[-3:].title()}", resized(x.shape, axis % x.rank, 1)
    return along(kind, x, [axis], shape=shape, dtype=np.int64, axis=axis)


@lowers("max.dim min.dim")
def _extreme(call: Call, x: Node, axis: int, keep: bool) -> list[Node]:
    return [
        _reduction(f"Reduce{call.name.title()}", call, x, axis),
        _position_of(call, x, axis, keep),
    ]


@lowers("linalg_vector_norm")
def _norm(call: Call, x: Node, order: float, axes: Axes, *_: Any) -> Node:
    if order not in (1, 2):
        raise NoRuleError
    return _reduction(f"ReduceL{int(order)}", call, x, axes)


@lowers("any all")
def _any_or_all(call: Call, x: Node, axes: Axes = None, *_: Any) -> Node:
    kind = "ReduceMax" if call.name == "any" else "ReduceMin"
    return reduce(kind, cast(cast(x, bool), np.int32), _axes(x, axes))


@lowers("std.correction std.dim std.default var.correction var.dim var.default")
def _spread(call: Call, x: Node, *settings: Any) -> Node:
    axes, correction = settings[:2] if len(settings) > 1 else (None, *settings)
    over = _axes(x, axes)
    centred = apply("Sub", x, reduce("ReduceMean", x, over))
    count = prod(x.shape[axis] for axis in over) - (1 if correction is None else correction)
    variance = apply("Div", reduce("ReduceSum", apply("Mul", centred, centred), over), count)
    return apply("Sqrt", variance) if call.name == "std" else variance
