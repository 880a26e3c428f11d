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
    folded,
    resized,
)
from wingspan.streaming.compiler.site import Site

PICKS = "picks one position of the window"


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
        return x if x.shape == shape else folded(x.array.reshape(shape), Reshape(), x)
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
        return folded(x.array.transpose(order), Transpose(order), x)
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


def move(x: Node, axis: int, place: int) -> Node:
    order = list(range(x.rank))
    order.insert(place % x.rank, order.pop(axis))
    return transpose(x, order)


@dataclass(frozen=True)
class Subdivide(Op):
    """Changes nothing but the count of time, so that the parts of a position become positions.

    Every kind of upsampling makes several rows from each position, and then merges them into the
    time axis by a reshape. This node follows that reshape.
    """

    track: Track

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return all_but(node)

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        track = self.track
        if tracks[0] != track:
            return super().follow(node, tracks)
        finer = replace(track, length=track.length * track.inner, inner=1)
        return Follow(finer, (Use(track, block=track.inner),))

    def emit(self, at: Site) -> Value:
        if at.follow is None:
            return at.input()
        start = at.span.start % self.track.inner
        return at.build.take(at.input(), at.follow.track, range(start, start + len(at.span)))


class Expand(Op):
    def axes(self, node: Node) -> Sequence[AxisMap]:
        return broadcast(node)

    def emit(self, at: Site) -> Value:
        return at.build.expand(at.input(), at.shape)


def expand(x: Node, shape: Shape) -> Node:
    if x.array is not None:
        return folded(np.broadcast_to(x.array, shape), Expand(), x)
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
        why = PICKS if count == 1 else ""
        return Follow(replace(track, length=count), (use,), why)

    def emit(self, at: Site) -> Value:
        if at.time_axis == self.axis:
            return at.tap(self.places.start)
        return at.build.slice(at.input(), self.axis, self.places)


def cut(x: Node, axis: int, start: int | None, stop: int | None, step: int = 1) -> Node:
    axis %= x.rank
    places = range(x.shape[axis])[start:stop:step]
    if x.array is not None:
        return folded(x.array.take(np.array(places, np.int64), axis), Slice(axis, places), x)
    if (
        isinstance(op := x.op, Pad)
        and op.axis == axis
        and step == 1
        and 1 < len(places) < x.shape[axis]
    ):
        # A position of padding waits for the first real one, so padding that is cut off goes.
        first, stop, size = (
            places.start - op.before,
            places.stop - op.before,
            x.inputs[0].shape[axis],
        )
        if not isinstance(op.fill, str) and first < size and stop > 0:
            kept = cut(x.inputs[0], axis, max(first, 0), stop)
            return _padded(kept, Pad(axis, max(-first, 0), max(stop - size, 0), op.fill))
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
    x = _padded(x, Pad(axis, max(before, 0), max(after, 0), fill))
    return cut(x, axis, max(-before, 0), x.shape[axis] + min(after, 0))


def _padded(x: Node, op: Pad) -> Node:
    shape = resized(x.shape, op.axis, op.before + x.shape[op.axis] + op.after)
    return x if shape == x.shape else Node(op, (x,), shape, x.dtype)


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
        joined = np.concatenate([np.asarray(part.array) for part in parts], axis)
        return folded(joined, Concat(axis), *parts)
    if padded := _as_padding(parts, axis):
        return padded
    shape = resized(first.shape, axis, sum(part.shape[axis] for part in parts))
    return Node(Concat(axis), tuple(parts), shape, first.dtype)


def joined_parts(x: Node, axis: int) -> list[Node]:
    """The tensors that were joined along `axis` to make `x`, constant padding included."""
    op = x.op
    if isinstance(op, Concat) and op.axis == axis:
        return [part for item in x.inputs for part in joined_parts(item, axis)]
    if isinstance(op, Pad) and op.axis == axis and not isinstance(op.fill, str):
        before, after = (
            constant(np.broadcast_to(np.array(op.fill, x.dtype), resized(x.shape, axis, size)))
            for size in (op.before, op.after)
        )
        return [
            part for part in (before, *joined_parts(x.inputs[0], axis), after) if part.shape[axis]
        ]
    return [x]


def cut_parts(parts: Sequence[Node], axis: int, start: int, stop: int) -> list[Node]:
    """What lies between `start` and `stop` of tensors that are laid end to end."""
    kept, offset = [], 0
    for part in parts:
        if max(start - offset, 0) < min(stop - offset, part.shape[axis]):
            kept.append(cut(part, axis, max(start - offset, 0), stop - offset))
        offset += part.shape[axis]
    return kept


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
        if "reflect" in fills and max(map(len, sides)) > 1:
            continue
        if len(fills) == 1 and (fill := fills.pop()) is not None:
            before, after = (sum(border.shape[axis] for border in side) for side in sides)
            return pad(x, axis, before, after, fill)
    return None


def _fill(border: Node, x: Node, axis: int, edge: int) -> Fill | None:
    """What `border` pads `x` with, if it is one number, or copies or mirrors the rows at `edge`."""
    if border.array is not None:
        first = border.array.flat[0]
        return float(first) if (border.array == first).all() else None
    if isinstance(border.op, Rearrange) and (run := border.inputs[0]).inputs == (x,):
        size, flipped = (
            border.shape[axis],
            np.flip(np.arange(prod(run.shape)).reshape(run.shape), axis),
        )
        beside = Slice(axis, range(edge - size, edge) if edge else range(1, size + 1))
        return "reflect" if run.op == beside and np.array_equal(border.op.index, flipped) else None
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
        build, x = at.build, at.input()
        index = build.constant(self.index)
        if at.follow and (use := at.use(0)):
            # The first run of positions serves for any other, once it is counted from its start.
            after = use.track.around(at.node.inputs[0].shape)[1]
            first = self._by_position(at.follow.track)[:, :1]
            outer, within = np.divmod(first, use.track.length * after)
            starts = (outer * len(at.positions(0)) - use.first) * after + within
            step = use.stride * after
            steps = build.arange(range(0, step * len(at.span), step))
            index = build.index(
                "Add", build.constant(starts), build.reshape(steps, (steps.size, 1))
            )
        return build.gather(build.reshape(x, (x.size,)), 0, build.reshape(index, at.shape))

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
