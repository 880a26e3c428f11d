"""Lowerings of operations that change an axis's length: resizing, patches and their inverses."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from math import prod
from typing import Any

import numpy as np
import torch

from wingspan.streaming.compiler.capture.layers import Sizes, sweeps_of
from wingspan.streaming.compiler.capture.movement import repeat_each
from wingspan.streaming.compiler.capture.registry import (
    Call,
    NoRuleError,
    fixed,
    fixed_or_none,
    lowers,
)
from wingspan.streaming.compiler.network import Array, Node, resized
from wingspan.streaming.compiler.rules.arithmetic import Stretching, affine
from wingspan.streaming.compiler.rules.layout import (
    cut,
    move,
    pad,
    reshape,
    swap,
    transpose,
    with_rank,
)
from wingspan.streaming.compiler.rules.sliding import Sweep, patches
from wingspan.streaming.compiler.rules.upsampling import TransposedConv, overlap_add

# The farthest that bicubic interpolation reads beyond the samples that it replaces.
_REACH = 2


@lowers("upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_bicubic2d")
@lowers("upsample_linear1d upsample_bilinear2d upsample_trilinear3d _upsample_bilinear2d_aa")
@lowers("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d")
def _resize(call: Call, x: Node, _: Any, *settings: Any) -> Node:
    """Resizing is a linear map along each axis in turn, which is read off PyTorch's own result."""
    if x.dtype.kind != "f":
        raise NoRuleError
    sizes, scales = x.shape[2:], settings[-1] if isinstance(settings[-1], list) else None
    is_local = not call.name.endswith("_aa") and ("nearest" in call.name or not settings[0])
    for axis in reversed(range(2, x.rank)):
        size, wanted = x.shape[axis], call.shape[axis]
        ratio = (
            Fraction(scales[axis - 2]).limit_denominator(1000) if scales else Fraction(wanted, size)
        )
        if ratio == 1:
            continue
        if "nearest" in call.name and ratio.denominator == 1:
            x = repeat_each(x, ratio.numerator, axis)
        elif is_local and 2 * ratio.denominator <= size:
            x = cut(_resample(x, axis, ratio, _filters(call.name, ratio)), axis, 0, wanted)
        else:
            rows = affine(swap(x, axis, -1), weight := _matrix(call, sizes, axis, x.dtype))
            x = swap(replace(rows, op=Stretching(weight, None)), axis, -1)
    return x


def _matrix(call: Call, sizes: tuple[int, ...], axis: int, dtype: np.dtype[Any]) -> Array:
    """What each input position gives to each output position along one axis."""
    size = sizes[axis - 2]
    impulses = np.eye(size, dtype=dtype).reshape(
        size, 1, *resized((1,) * len(sizes), axis - 2, size)
    )
    responses = call.replay(np.broadcast_to(impulses, (size, 1, *sizes)))
    return np.moveaxis(responses, axis, 1).reshape(size, call.shape[axis], -1)[..., 0].copy()


def _filters(name: str, ratio: Fraction) -> Array:
    """The weights from one period of the input, with `_REACH` more on each side, to the output."""
    up, down = ratio.numerator, ratio.denominator
    mode = next(mode for mode in ("nearest_exact", "nearest", "bicubic", "linear") if mode in name)
    mode = {"linear": "bilinear", "nearest_exact": "nearest-exact"}.get(mode, mode)
    periods = 2 * _REACH + 1
    impulses = torch.eye(periods * down, dtype=torch.float64)[:, None, None]
    responses = torch.nn.functional.interpolate(impulses, (1, periods * up), mode=mode)[:, 0, 0]
    rows = slice(_REACH * down - _REACH, (_REACH + 1) * down + _REACH)
    filters: Array = responses[rows, _REACH * up : (_REACH + 1) * up].numpy().round(12)
    return filters


def _resample(x: Node, axis: int, ratio: Fraction, filters: Array) -> Node:
    """Apply a bank of filters. Beyond its ends, the input repeats its first and last samples."""
    used, down = np.flatnonzero(filters.any(1)), ratio.denominator
    start, stop = min(int(used[0]), _REACH), int(used[-1]) + 1
    after = max(stop - _REACH - down + -x.shape[axis] % down, 0)
    sweep = Sweep(stop - start, down, 1, _REACH - start, after, "edge")
    phases = affine(patches(x, axis, sweep), filters[start:stop].astype(x.dtype))
    length = phases.shape[axis] * ratio.numerator
    return reshape(move(phases, -1, axis + 1), resized(x.shape, axis, length))


@lowers("conv_transpose1d conv_transpose2d conv_transpose3d")
def _transposed_conv(
    call: Call,
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Sizes,
    padding: Sizes,
    extra: Sizes,
    groups: int,
    dilation: Sizes,
) -> Node:
    x = with_rank(x, weight.rank)
    sizes = (
        tuple(np.broadcast_to(n, weight.rank - 2).tolist())
        for n in (stride, padding, extra, dilation)
    )
    op = TransposedConv(fixed(weight), fixed_or_none(bias), groups, *sizes)
    return Node(op, (x,), (x.shape[0], *call.shape[1 - x.rank :]), x.dtype)


@lowers("pixel_shuffle")
def _channels_to_pixels(call: Call, x: Node, factor: int) -> Node:
    x = reshape(x, (prod(call.shape[:-3]), call.shape[-3], factor, factor, *x.shape[-2:]))
    return transpose(x, [0, 1, 4, 2, 5, 3])


@lowers("unfold")
def _unfold(call: Call, x: Node, axis: int, size: int, step: int) -> Node:
    return patches(with_rank(x, 1), axis, Sweep(size, step))


@lowers("im2col")
def _image_patches(
    call: Call, x: Node, kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Node:
    x = with_rank(x, 4)
    for axis, sweep in enumerate(sweeps_of(2, kernel, stride, dilation, padding), 2):
        x = patches(x, axis, sweep)
    return transpose(x, [0, 1, 4, 5, 2, 3])


@lowers("col2im")
def _sum_of_patches(
    call: Call,
    x: Node,
    sizes: Sequence[int],
    kernel: Sizes,
    dilation: Sizes,
    padding: Sizes,
    stride: Sizes,
) -> Node:
    sweeps = sweeps_of(2, kernel, stride, dilation, padding)
    if any(sweep.dilation > 1 for sweep in sweeps):
        raise NoRuleError
    counts = [sweep.length(size) for sweep, size in zip(sweeps, sizes, strict=True)]
    shape = (prod(call.shape[:-3]), call.shape[-3], *(sweep.kernel for sweep in sweeps), *counts)
    x = transpose(reshape(x, shape), [0, 1, 4, 5, 3, 2])
    for axis, (sweep, size) in enumerate(zip(sweeps, sizes, strict=True), 2):
        x = overlap_add(x, axis, sweep.stride)
        x = pad(x, axis, -sweep.before, sweep.before + size - x.shape[axis], 0.0)
    return x
