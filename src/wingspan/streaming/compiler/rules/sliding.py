"""Convolution and pooling, over tensors of shape (batch, channels, *axes)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from wingspan.streaming.compiler.builder import Builder, Value
from wingspan.streaming.compiler.network import (
    Array,
    AxisMap,
    Fill,
    Follow,
    Node,
    Op,
    Shape,
    Track,
    Use,
)
from wingspan.streaming.compiler.rules.arithmetic import POOLS
from wingspan.streaming.compiler.rules.layout import all_but, move, reshape
from wingspan.streaming.compiler.site import Site

# A longer kernel is cheaper as one ordinary convolution than as a read for each tap.
_MAX_TAPS = 9


@dataclass(frozen=True)
class Sweep:
    """How a kernel moves along one axis."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    fill: Fill = 0.0

    @property
    def padded(self) -> bool:
        return bool(self.before or self.after)

    @property
    def offsets(self) -> range:
        return range(-self.before, self.kernel * self.dilation - self.before, self.dilation)

    def length(self, size: int) -> int:
        return (size + self.after - self.offsets[-1] - 1) // self.stride + 1


@dataclass(frozen=True, eq=False)
class Sliding(Op):
    sweeps: tuple[Sweep, ...]

    def node(self, x: Node, channels: int) -> Node:
        return Node(self, (x,), _swept(x.shape, channels, self.sweeps), x.dtype)

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        (track,) = tracks
        if track is None or track.axis < 2 or track.folded:
            return super().follow(node, tracks)
        sweep = self.sweeps[track.axis - 2]
        use = Use(track, sweep.stride, sweep.offsets[0], sweep.offsets[-1], sweep.fill)
        return Follow(replace(track, length=node.shape[track.axis]), (use,))

    def _untimed(self, at: Site) -> list[Sweep]:
        """The sweeps for `at.input()`, which comes with its padding in time already added."""
        return [
            replace(sweep, before=0, after=0) if axis == at.time_axis else sweep
            for axis, sweep in enumerate(self.sweeps, 2)
        ]


def _swept(shape: Shape, channels: int, sweeps: Sequence[Sweep]) -> Shape:
    sizes = (sweep.length(size) for sweep, size in zip(sweeps, shape[2:], strict=True))
    return (shape[0], channels, *sizes)


def _as_batch(at: Site, x: Value) -> Value:
    """Move the positions into the batch, which leaves one dimension fewer to sweep."""
    assert at.time_axis
    x = x.move(at.time_axis, 0)
    return at.build.reshape(x, (prod(x.shape[:2]), *x.shape[2:]))


def _as_positions(at: Site, x: Value) -> Value:
    """Undo `_as_batch`."""
    assert at.time_axis
    return at.build.reshape(x, (len(at.span), at.shape[0], *x.shape[1:])).move(0, at.time_axis)


def _prepare(
    build: Builder, x: Value, sweeps: Sequence[Sweep], free: Fill | None
) -> tuple[Value, dict[str, Any]]:
    """ONNX's attributes for `sweeps`, and `x` with any padding that they cannot express."""
    sweeps = list(sweeps)
    for index, sweep in enumerate(sweeps):
        if sweep.fill != free or max(sweep.before, sweep.after) >= sweep.kernel:
            x = build.pad(x, index + 2, sweep.before, sweep.after, sweep.fill)
            sweeps[index] = replace(sweep, before=0, after=0)
    return x, {
        "kernel_shape": [sweep.kernel for sweep in sweeps],
        "strides": [sweep.stride for sweep in sweeps],
        "dilations": [sweep.dilation for sweep in sweeps],
        "pads": [sweep.before for sweep in sweeps] + [sweep.after for sweep in sweeps],
    }


@dataclass(frozen=True, eq=False)
class Conv(Sliding):
    weight: Array
    bias: Array | None
    groups: int

    worth_caching = True

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return all_but(node, *range(1, node.rank))

    def cost(self, node: Node) -> int:
        return prod(node.shape) * prod(self.weight.shape[1:])

    def emit(self, at: Site) -> Value:
        axis, sweeps = at.time_axis, self._untimed(at)
        if axis and self._by_taps(axis, len(at.span), at.reader.ticks):
            return self._emit_by_taps(at, axis)
        return self._convolve(at.build, at.input(), self.weight, self.bias, sweeps)

    def _by_taps(self, axis: int, count: int, ticks: int) -> bool:
        if self.sweeps[axis - 2].kernel > _MAX_TAPS:
            return False
        if len(self.sweeps) == 1:
            # A chunk takes the form of its ticks where it can, and so shares their weights.
            return count == ticks if self.groups == 1 else count == 1 and bool(self._depthwise)
        # ONNX Runtime is at its quickest in two dimensions.
        return len(self.sweeps) > 2 or count == 1

    @property
    def _depthwise(self) -> int | None:
        """The number of groups, if each takes one channel to one channel."""
        return self.groups if self.weight.shape[:2] == (self.groups, 1) else None

    def _emit_by_taps(self, at: Site, axis: int) -> Value:
        """Convolve in one dimension fewer, with the positions as a batch."""
        build, sweeps = at.build, list(self.sweeps)
        taps = [_as_batch(at, at.tap(offset)) for offset in sweeps.pop(axis - 2).offsets]
        weights = build.once((self, axis), lambda: self._tap_weights(axis))
        if self.groups == 1:
            taps = [build.concat(taps, 1)]
        terms = [
            self._convolve(build, tap, weight, None if index else self.bias, sweeps)
            for index, (tap, weight) in enumerate(zip(taps, weights, strict=True))
        ]
        return _as_positions(at, reduce(lambda left, right: build.map("Add", left, right), terms))

    def _tap_weights(self, axis: int) -> list[Array]:
        taps = list(np.moveaxis(self.weight, axis, 0))
        if self.groups == 1:
            taps = [np.concatenate(taps, 1)]
        return [tap.T if tap.ndim == 2 else tap for tap in taps]

    def _convolve(
        self,
        build: Builder,
        x: Value,
        weight: Array,
        bias: Array | None,
        sweeps: Sequence[Sweep],
    ) -> Value:
        if sweeps:
            shape = _swept(x.shape, len(weight), sweeps)
            x, attributes = _prepare(build, x, sweeps, 0.0)
            return build.op("Conv", x, weight, bias, shape=shape, group=self.groups, **attributes)
        if self.groups == 1:
            return build.affine(x, weight, bias)
        x = build.map("Mul", x, weight)
        return x if bias is None else build.map("Add", x, bias)


@dataclass(frozen=True, eq=False)
class Pooling(Sliding):
    """ONNX's MaxPool, or its AveragePool with the padding counted."""

    kind: str
    bound: str = ""
    """What to tell the user, if this stands in for pooling over all time."""

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return all_but(node, *range(2, node.rank))

    def cost(self, node: Node) -> int:
        return prod(node.shape) * prod(sweep.kernel for sweep in self.sweeps)

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        found, (track,) = super().follow(node, tracks), tracks
        if isinstance(found, Follow) and track and track.axis >= 2:
            sweep = self.sweeps[track.axis - 2]
            if sweep.kernel == track.length > 1 and not sweep.padded:
                return replace(found, why=POOLS)
            return replace(found, bound=self.bound)
        return found

    def emit(self, at: Site) -> Value:
        build, sweeps, axis = at.build, self._untimed(at), at.time_axis
        if axis is None or axis < 2 or len(sweeps) == 1 or sweeps[axis - 2].kernel > _MAX_TAPS:
            return self._pool(build, at.input(), sweeps)
        taps = [at.tap(offset) for offset in self.sweeps[axis - 2].offsets]
        del sweeps[axis - 2]
        if len(taps) > 1:
            taps = [build.map("Max" if self.kind == "MaxPool" else "Mean", *taps)]
        return _as_positions(at, self._pool(build, _as_batch(at, taps[0]), sweeps))

    def _pool(self, build: Builder, x: Value, sweeps: Sequence[Sweep]) -> Value:
        shape = _swept(x.shape, x.shape[1], sweeps)
        if self.kind == "MaxPool":
            x, attributes = _prepare(build, x, sweeps, -np.inf)
            return build.op(self.kind, x, shape=shape, **attributes)
        x, attributes = _prepare(build, x, sweeps, 0.0)
        return build.op(self.kind, x, shape=shape, count_include_pad=1, **attributes)


@dataclass(frozen=True, eq=False)
class Patches(Sliding):
    """Gives what a kernel covers at each place: (batch, 1, samples) to (batch, taps, places)."""

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return all_but(node, 1, 2)

    def emit(self, at: Site) -> Value:
        (sweep,) = self._untimed(at)
        x = at.build.pad(at.input(), 2, sweep.before, sweep.after, sweep.fill)
        taken = at.build.windows(x, 2, at.shape[2], sweep.kernel, sweep.stride, sweep.dilation)
        return at.build.reshape(taken, (at.shape[0], at.shape[2], sweep.kernel)).move(2, 1)


def patches(x: Node, axis: int, sweep: Sweep) -> Node:
    """Slide a kernel along `axis`, and put what it covers on a new last axis."""
    axis %= x.rank
    rows = move(x, axis, -1)
    if sweep.offsets == range(x.shape[axis]) and not sweep.padded:  # The axis itself is the patch.
        return reshape(rows, (*rows.shape[:axis], 1, *rows.shape[axis:]))
    flat = reshape(rows, (prod(rows.shape[:-1]), 1, x.shape[axis]))
    taken = move(Patches((sweep,)).node(flat, sweep.kernel), 1, 2)
    return move(reshape(taken, (*rows.shape[:-1], *taken.shape[1:])), -2, axis)
