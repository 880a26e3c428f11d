"""Operations that move elements without changing them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from wingspan.streaming.compiler.builder import Value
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
    constant,
    resized,
)
from wingspan.streaming.compiler.site import Site


def all_but(node: Node, *mixed: int) -> Sequence[AxisMap]:
    """The axis maps of an operation that leaves every axis in place except `mixed`."""
    return [[None if axis in mixed else axis for axis in range(node.rank)] for _ in node.inputs]


def broadcast(node: Node) -> Sequence[AxisMap]:
    """The axis maps of an operation whose inputs line up from the last axis."""
    return [range(node.rank - item.rank, node.rank) for item in node.inputs]


def time_on(axis: int, track: Track | None) -> Track | None:
    """`track`, if time has `axis` to itself."""
    return track if track and track.axis == axis and not track.folded else None


def as_a_whole(node: Node, track: Track, why: str) -> Follow:
    """For a node that mixes time yet still has a time axis, which later nodes can select from."""
    return Follow(Track(track.axis, node.shape[track.axis]), (None,) * len(node.inputs), why)


class Reshape(Op):
    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        (track,), shape = tracks, node.shape
        assert track
        before, after = track.around(node.inputs[0].shape)
        sides = [(prod(shape[:axis]), prod(shape[axis + 1 :])) for axis in range(node.rank)]
        whole = [
            Track(axis, track.length, before // left, after // right)
            for axis, (left, right) in enumerate(sides)
            if before % left == after % right == 0
        ]
        if whole:
            return Follow(min(whole, key=lambda out: out.folded), (Use(track),))
        for axis, (left, _) in enumerate(sides):  # Time is cut into patches of several frames.
            length, rest = divmod(left * shape[axis], before)
            if before % left == rest == 0 and length > 1 and track.length % length == 0:
                patch = track.length // length
                out = Track(axis, length, before // left)
                return Follow(out, (Use(track, patch, 0, patch - 1),))
        return "scatters time over several axes"

    def emit(self, at: Site) -> Value:
        return at.build.reshape(at.input(), at.shape)


def reshape(x: Node, shape: Sequence[int]) -> Node:
    shape = tuple(shape)
    if x.array is not None:
        return constant(x.array.reshape(shape))
    if isinstance(x.op, Reshape):
        x = x.inputs[0]
    return x if x.shape == shape else Node(Reshape(), (x,), shape, x.dtype)


def with_rank(x: Node, rank: int) -> Node:
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


@dataclass(frozen=True)
class Transpose(Op):
    order: Shape

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return [[self.order.index(axis) for axis in range(node.rank)]]

    def emit(self, at: Site) -> Value:
        return at.input().transpose(self.order)


def transpose(x: Node, order: Sequence[int]) -> Node:
    order = tuple(axis % x.rank for axis in order)
    if x.array is not None:
        return constant(x.array.transpose(order))
    if isinstance(x.op, Transpose):
        order, x = tuple(x.op.order[axis] for axis in order), x.inputs[0]
    if order == tuple(range(x.rank)):
        return x
    return Node(Transpose(order), (x,), tuple(x.shape[axis] for axis in order), x.dtype)


def swap(x: Node, first: int, second: int) -> Node:
    if not x.rank:
        return x
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return transpose(x, order)


class Expand(Op):
    def axes(self, node: Node) -> Sequence[AxisMap]:
        return broadcast(node)

    def emit(self, at: Site) -> Value:
        return at.build.expand(at.input(), at.shape)


def expand(x: Node, shape: Shape) -> Node:
    if x.array is not None:
        return constant(np.broadcast_to(x.array, shape))
    if prod(x.shape) == prod(shape):
        return reshape(x, shape)
    return Node(Expand(), (x,), shape, x.dtype)


@dataclass(frozen=True)
class Slice(Op):
    axis: int
    places: range

    only_selects = True

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return all_but(node, self.axis)

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        if not (track := time_on(self.axis, tracks[0])):
            return super().follow(node, tracks)
        start, count = self.places.start, len(self.places)
        use = Use(track, self.places.step, start, start)
        why = "picks one position of the window" if count == 1 else ""
        return Follow(replace(track, length=count), (use,), why)

    def emit(self, at: Site) -> Value:
        if at.time_axis == self.axis:
            return at.tap(self.places.start)
        return at.build.slice(at.input(), self.axis, self.places)


def cut(x: Node, axis: int, start: int | None, stop: int | None, step: int = 1) -> Node:
    axis %= x.rank
    places = range(x.shape[axis])[start:stop:step]
    if x.array is not None:
        return constant(x.array.take(np.array(places, np.int64), axis))
    shape = resized(x.shape, axis, len(places))
    return x if shape == x.shape else Node(Slice(axis, places), (x,), shape, x.dtype)


def select(x: Node, axis: int, index: int) -> Node:
    axis %= x.rank
    index %= x.shape[axis]
    return reshape(cut(x, axis, index, index + 1), x.shape[:axis] + x.shape[axis + 1 :])


@dataclass(frozen=True)
class Pad(Op):
    axis: int
    before: int
    after: int
    fill: Fill

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return all_but(node, self.axis)

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        if not (track := time_on(self.axis, tracks[0])):
            return super().follow(node, tracks)
        use = Use(track, 1, -self.before, -self.before, self.fill)
        return Follow(replace(track, length=node.shape[self.axis]), (use,))

    def emit(self, at: Site) -> Value:
        if at.time_axis == self.axis:
            return at.input()
        return at.build.pad(at.input(), self.axis, self.before, self.after, self.fill)


def pad(x: Node, axis: int, before: int, after: int, fill: Fill) -> Node:
    """Pad one axis. A negative amount crops."""
    axis %= x.rank
    if before > 0 or after > 0:
        op = Pad(axis, max(before, 0), max(after, 0), fill)
        x = Node(op, (x,), resized(x.shape, axis, op.before + x.shape[axis] + op.after), x.dtype)
    return cut(x, axis, max(-before, 0), x.shape[axis] + min(after, 0))


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return all_but(node, self.axis)

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        if track := next(filter(None, (time_on(self.axis, track) for track in tracks)), None):
            return as_a_whole(node, track, "joins tensors along time")
        return super().follow(node, tracks)

    def emit(self, at: Site) -> Value:
        return at.build.concat(at.inputs(), self.axis)


def concat(parts: Sequence[Node], axis: int) -> Node:
    parts = [part for part in parts if prod(part.shape)]
    first = parts[0]
    axis %= first.rank
    if len(parts) == 1:
        return first
    if all(part.array is not None for part in parts):
        return constant(np.concatenate([np.asarray(part.array) for part in parts], axis))
    if padded := _as_padding(parts, axis):
        return padded
    shape = resized(first.shape, axis, sum(part.shape[axis] for part in parts))
    return Node(Concat(axis), tuple(parts), shape, first.dtype)


def _as_padding(parts: Sequence[Node], axis: int) -> Node | None:
    """`cat([zeros, x])` and `cat([x, x[-1:].expand(n)])` are padding by other names."""
    for index, x in enumerate(parts):
        if x.array is not None:
            continue
        sides = parts[:index], parts[index + 1 :]
        fills = {
            _fill(border, x, axis, edge)
            for side, edge in zip(sides, (0, x.shape[axis] - 1), strict=True)
            for border in side
        }
        if len(fills) == 1 and (fill := fills.pop()) is not None:
            before, after = (sum(border.shape[axis] for border in side) for side in sides)
            return pad(x, axis, before, after, fill)
    return None


def _fill(border: Node, x: Node, axis: int, edge: int) -> Fill | None:
    """What `border` pads `x` with, if it holds one number or copies of the row at `edge`."""
    if border.array is not None:
        first = border.array.flat[0]
        return float(first) if (border.array == first).all() else None
    row = border.inputs[0] if isinstance(border.op, Expand) else border
    return "edge" if row.op == Slice(axis, range(edge, edge + 1)) and row.inputs == (x,) else None


@dataclass(frozen=True, eq=False)
class Rearrange(Op):
    """Any other movement: each output element is the input's element at a flat `index`."""

    index: Array

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        (track,) = tracks
        assert track
        after = track.around(node.inputs[0].shape)[1]
        options = [Track(axis, size) for axis, size in enumerate(node.shape) if size > 1]
        if track.axis < node.rank and track.resize(node.shape, track.length) == node.shape:
            options.insert(0, track)
        for out in options:  # Time goes on along an axis where each step moves time alone, evenly.
            index = self._by_position(out)
            times = index // after % track.length
            stride = int(times[0, 1, 0] - times[0, 0, 0]) if out.length > 1 else 1
            even = (np.diff(times, axis=1) == stride).all()
            if stride > 0 and even and (np.diff(index, axis=1) == stride * after).all():
                use = Use(track, stride, int(times[:, 0].min()), int(times[:, 0].max()))
                return Follow(out, (use,))
        return "reorders time"

    def emit(self, at: Site) -> Value:
        x, index = at.input(), self.index
        if at.follow and (use := at.use(0)):
            # The first run of positions serves for any other, once it is counted from its start.
            after = use.track.around(at.node.inputs[0].shape)[1]
            first = self._by_position(at.follow.track)[:, :1]
            outer, within = np.divmod(first, use.track.length * after)
            steps = use.stride * np.arange(len(at.span))[:, None] - use.first
            index = (outer * len(at.positions(0)) + steps) * after + within
        flat = at.build.reshape(x, (x.size,))
        return at.build.op("Gather", flat, index.reshape(at.shape).astype(np.int32), shape=at.shape)

    def _by_position(self, out: Track) -> Array:
        return self.index.reshape(out.around(self.index.shape)[0], out.length, -1)


def rearrange(x: Node, index: Array) -> Node:
    """Elements by their flat index. A block of them, such as `x[:, [-1]]`, is cut out instead."""
    ends = np.unravel_index([index.flat[0], index.flat[-1]], x.shape)
    block = tuple(slice(int(first), int(last) + 1) for first, last in ends)
    if np.array_equal(np.arange(prod(x.shape)).reshape(x.shape)[block].ravel(), index.ravel()):
        for axis, run in enumerate(block):
            x = cut(x, axis, run.start, run.stop)
        return reshape(x, index.shape)
    return Node(Rearrange(index), (x,), index.shape, x.dtype)
