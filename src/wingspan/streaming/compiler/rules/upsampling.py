"""Transposed convolution and overlap-add, written so that they can stream."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np

from wingspan.streaming.compiler.builder import Value
from wingspan.streaming.compiler.network import Array, AxisMap, Node, Op, Shape, resized
from wingspan.streaming.compiler.rules.arithmetic import apply
from wingspan.streaming.compiler.rules.layout import all_but, cut, move, pad, reshape, transpose
from wingspan.streaming.compiler.rules.sliding import Conv, Sweep
from wingspan.streaming.compiler.site import Site


@dataclass(frozen=True, eq=False)
class TransposedConv(Op):
    """The form in which it runs when time is not among the axes that it sweeps."""

    weight: Array
    bias: Array | None
    groups: int
    strides: Shape
    paddings: Shape
    output_paddings: Shape
    dilations: Shape

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return all_but(node, *range(1, node.rank))

    def cost(self, node: Node) -> int:
        return prod(node.inputs[0].shape) * prod(self.weight.shape[1:])

    def emit(self, at: Site) -> Value:
        return at.build.op(
            "ConvTranspose",
            at.input(),
            self.weight,
            self.bias,
            shape=at.shape,
            strides=self.strides,
            pads=2 * self.paddings,
            output_padding=self.output_paddings,
            dilations=self.dilations,
            group=self.groups,
        )


def polyphase(node: Node) -> Node:
    """A transposed convolution as an ordinary one, with a set of channels for each output phase.

    Output `stride * q + r` is the sum over j of `weight[stride * j + r] * x[q - j]`.
    """
    op, (x,), count = node.op, node.inputs, node.rank - 2
    assert isinstance(op, TransposedConv)
    weight, sweeps, skips = op.weight, [], []
    for axis, stride, padding, dilation in zip(
        range(2, node.rank), op.strides, op.paddings, op.dilations, strict=True
    ):
        spacing, dilation = (1, dilation) if stride == 1 else (dilation, 1)
        reach = (weight.shape[axis] - 1) * spacing + 1
        taps = -(-reach // stride)
        spread = np.zeros(resized(weight.shape, axis, taps * stride), weight.dtype)
        spread[(slice(None),) * axis + (slice(0, reach, spacing),)] = weight
        weight, history = spread, (taps - 1) * dilation
        first = min(padding // stride, history)
        stop = -(-(padding + node.shape[axis]) // stride)
        sweeps.append(Sweep(taps, 1, dilation, history - first, max(stop - x.shape[axis], 0)))
        skips.append(padding - first * stride)

    # From (groups, inputs, outputs, tap, phase, ...) to (groups, outputs, *phases, inputs, *taps).
    pairs = [
        n for sweep, stride in zip(sweeps, op.strides, strict=True) for n in (sweep.kernel, stride)
    ]
    weight = weight.reshape(op.groups, -1, weight.shape[1], *pairs)
    tap_axes = tuple(range(3, weight.ndim, 2))
    weight = np.flip(weight, tap_axes).transpose(0, 2, *range(4, weight.ndim, 2), 1, *tap_axes)
    weight = weight.reshape(-1, *weight.shape[-count - 1 :])
    bias = None if op.bias is None else np.repeat(op.bias, prod(op.strides))
    y = Conv(tuple(sweeps), np.ascontiguousarray(weight), bias, op.groups).node(x, len(weight))

    sizes = [size * stride for size, stride in zip(y.shape[2:], op.strides, strict=True)]
    y = reshape(y, (*node.shape[:2], *op.strides, *y.shape[2:]))
    y = transpose(y, [0, 1, *(n for i in range(2, node.rank) for n in (i + count, i))])
    y = reshape(y, (*node.shape[:2], *sizes))
    for axis, skip in enumerate(skips, 2):
        y = cut(y, axis, skip, skip + node.shape[axis])
    return y


def overlap_add(frames: Node, axis: int, hop: int) -> Node:
    """Lay frames `hop` apart and add them. They lie along `axis`, with their samples on the last.

    The result is made up with zeros to a whole number of hops.
    """
    axis %= frames.rank
    count = -(-frames.shape[-1] // hop)
    frames = pad(frames, -1, 0, count * hop - frames.shape[-1], 0.0)
    terms = [
        pad(cut(frames, -1, lag * hop, (lag + 1) * hop), axis, lag, count - 1 - lag, 0.0)
        for lag in range(count)
    ]
    total = move(reduce(lambda left, right: apply("Add", left, right), terms), -1, axis + 1)
    return reshape(total, (*total.shape[:axis], total.shape[axis] * hop, *total.shape[axis + 2 :]))
