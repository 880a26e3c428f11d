"""Constants that depend on the position, such as rotary angles, continued beyond the window.

Capture folds `arange(T)` and all that is made from it into tables of the window's length. Here the
steps that made such a table are traced back, either to a count or to a longer table. The result is
a formula that gives the row for any position. It works in double precision, so that an angle is
still accurate after millions of steps.
"""

from dataclasses import dataclass, field, replace
from math import pi

import numpy as np

from wingspan.graph import tensor_type
from wingspan.runtime import open_session
from wingspan.streaming.compiler.builder import Builder, Value
from wingspan.streaming.compiler.network import (
    Array,
    Constant,
    Follow,
    Node,
    Op,
    Track,
    Use,
    constant,
)
from wingspan.streaming.compiler.rules.arithmetic import Affine, Lookup, Map, MatMul, is_map
from wingspan.streaming.compiler.rules.layout import (
    Concat,
    Expand,
    Rearrange,
    Reshape,
    Slice,
    Transpose,
    time_on,
)
from wingspan.streaming.compiler.rules.waves import as_cycle, as_waves
from wingspan.streaming.compiler.site import Site, Supplier, build_site
from wingspan.streaming.compiler.tracking import is_uniform

_STEPS = (Affine, Concat, Expand, Lookup, Map, MatMul, Rearrange, Reshape, Slice, Transpose)


@dataclass(frozen=True, eq=False)
class PositionStep:
    """One step of the making of a tensor, for any positions along `follow.track`."""

    node: Node
    follow: Follow
    inputs: tuple["PositionStep | None", ...] = ()
    """None stands for an input that does not depend on the position."""
    limit: int | None = None
    """The number of positions that exist, if a table that is read has an end."""

    def rows(self, build: Builder, positions: Value) -> Value:
        """The tensor at `positions`, a vector of whole numbers from 0 up."""
        site = Site(_Rows(build, self, positions), self.node, self.follow, range(positions.size))
        return build.once((self, positions), lambda: build_site(site))


@dataclass(frozen=True, eq=False, kw_only=True)
class Positional(Constant):
    """A constant whose `formula` goes on where its `array` ends."""

    formula: PositionStep

    def rows(self, build: Builder, positions: Value) -> Value:
        rows = self.formula.rows(build, positions)
        # Layers share the tables that their own are views of, so the source is what is cast.
        cast = build.once(
            (rows.source, self.array.dtype),
            lambda: build.cast(Value.of(rows.source), self.array.dtype),
        )
        return Value(cast.source, rows.dims, rows.order)


class _Rows(Supplier):
    def __init__(self, build: Builder, formula: PositionStep, positions: Value) -> None:
        self.build, self.positions = build, positions
        self._formulas = dict(zip(formula.node.inputs, formula.inputs, strict=True))

    def whole(self, node: Node) -> Value:
        assert node.array is not None
        return self.build.constant(node.array)

    def parts(self, node: Node, use: Use, positions: range, layout: int = 0) -> list[Value]:
        formula = self._formulas[node]
        assert formula
        return [formula.rows(self.build, self.positions)]


def _positions(at: Site) -> Value:
    assert isinstance(at.reader, _Rows)
    return at.reader.positions


@dataclass(frozen=True, eq=False)
class _Line(Op):
    """`start + slope * position`, for arrays of shape (before, 1, after)."""

    start: Array
    slope: Array

    def emit(self, at: Site) -> Value:
        build, column = at.build, at.build.reshape(_positions(at), (1, len(at.span), 1))
        line = build.cast(column, self.start.dtype)
        if self.slope.size > 1 or self.slope.item() != 1:
            line = build.map("Mul", line, self.slope)
        if self.start.any():
            line = build.map("Add", line, self.start)
        return build.reshape(line, at.shape)


@dataclass(frozen=True, eq=False)
class _PositionRows(Op):
    """Rows of an array of shape (before, positions, after).

    A table of sines and cosines goes on beyond its end as the `waves` that it holds.
    """

    rows: Array
    waves: _Line | None

    def emit(self, at: Site) -> Value:
        build, positions, end = at.build, _positions(at), self.rows.shape[1] - 1
        rows = build.gather(self.rows, 1, build.index("Min", positions, end))
        rows = build.cast(rows, at.node.dtype)
        if self.waves:
            waves = build.reshape(build.map("Sin", self.waves.emit(at)), rows.shape)
            beyond = build.map("Greater", positions, np.array(end), dtype=bool)
            rows = build.map("Where", build.reshape(beyond, (1, len(at.span), 1)), waves, rows)
        return build.reshape(rows, at.shape)


@dataclass(frozen=True, eq=False)
class _Cycle(Op):
    """Rows of an array of shape (before, positions, after), whose last `period` repeat for ever."""

    rows: Array
    period: int

    def emit(self, at: Site) -> Value:
        build, positions, start = at.build, _positions(at), self.rows.shape[1] - self.period
        later = build.index("Max", build.index("Sub", positions, start), 0)
        whole = build.index("Mul", build.index("Div", later, self.period), self.period)
        rows = build.gather(self.rows, 1, build.index("Sub", positions, whole))
        return build.reshape(build.cast(rows, at.node.dtype), at.shape)


class _Cosine(Op):
    """ONNX Runtime has only the sine in double precision."""

    def emit(self, at: Site) -> Value:
        return at.build.map("Sin", at.build.map("Add", at.input(), np.array(pi / 2)))


@dataclass
class Formulas:
    """Finds formulas, and shares the steps that several have in common."""

    rates: list[Array] = field(default_factory=list)
    """The frequencies in the tables of sines that were met. A table of cosines needs them."""
    _found: dict[tuple[Node, Track, int, int], PositionStep | None] = field(default_factory=dict)

    def of(self, node: Node, track: Track, start: int = 0, step: int = 1) -> PositionStep | None:
        """A formula whose position p is position `start + step * p` of a constant `node`."""
        key = (node, track, start, step)
        if key not in self._found:
            made = node.op.recipe and node.op.recipe() if isinstance(node.op, Constant) else node
            formula = self._from_step(made, track, start, step) if made else None
            if not formula and node.array is not None:
                formula = _from_values(node, track, range(start, track.length, step), self.rates)
            self._found[key] = formula
        return self._found[key]

    def _from_step(self, node: Node, track: Track, start: int, step: int) -> PositionStep | None:
        op = node.op
        if isinstance(op, Constant):
            return self.of(node, track, start, step)
        if isinstance(op, Slice) and time_on(op.axis, track):
            (whole,), places = node.inputs, op.places
            longer = replace(track, length=whole.shape[op.axis])
            return self.of(whole, longer, places.start + places.step * start, places.step * step)
        if not isinstance(op, _STEPS) or not (follow := _traced_back(node, track)):
            return None
        inputs: list[PositionStep | None] = []
        for item, use in zip(node.inputs, follow.uses, strict=True):
            inputs.append(self.of(item, use.track, start, step) if use else None)
            if not inputs[-1] and (use or item.array is None):
                return None
        limits = [formula.limit for formula in inputs if formula and formula.limit is not None]
        if isinstance(op, Lookup) and inputs[0]:
            limits += _rows_left(inputs[0], len(op.table))
        return PositionStep(_in_double(node), follow, tuple(inputs), min(limits, default=None))


def _traced_back(node: Node, track: Track) -> Follow | None:
    """How an axis of the output comes, position for position, from axes of the inputs."""
    for index, item in enumerate(node.inputs):
        for axis, size in enumerate(item.shape):
            if size == track.length:
                tracks: list[Track | None] = [None] * len(node.inputs)
                tracks[index] = Track(axis, size)
                follow = node.op.follow(node, tracks)
                if isinstance(follow, Follow) and follow.track == track and not follow.why:
                    return follow if all(u is None or u.is_aligned for u in follow.uses) else None
    return None


def _widened(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float64) if dtype.kind == "f" else dtype


def _in_double(node: Node) -> Node:
    op, dtype = node.op, _widened(node.dtype)
    if is_map(node, "Cast"):
        op = Map("Cast", {"to": tensor_type(dtype)})
    elif is_map(node, "Cos"):
        op = _Cosine()
    elif isinstance(op, Affine):
        op = Affine(op.weight.astype(dtype), None if op.bias is None else op.bias.astype(dtype))
    elif isinstance(op, Lookup):
        op = _WideLookup(op.table)
    inputs = tuple(
        item if item.array is None else constant(item.array, _widened(item.dtype))
        for item in node.inputs
    )
    return Node(op, inputs, node.shape, dtype)


class _WideLookup(Lookup):
    def emit(self, at: Site) -> Value:
        rows = at.build.index("Min", at.build.cast(at.input(), np.int64), len(self.table) - 1)
        return at.build.cast(at.build.gather(self.table, 0, rows), at.node.dtype)


def _rows_left(indices: PositionStep, size: int) -> list[int]:
    """How many positions pass before an index that counts up leaves a table of `size` rows."""
    build, track = Builder(), indices.follow.track
    rows = indices.rows(build, build.arange(range(size + 1)))
    build.graph.output("y", build.name(rows), rows.dtype, rows.shape)
    (found,) = open_session(build.graph.model().SerializeToString(), 1).run(None, {})
    by_position = found.reshape(track.around(indices.node.shape)[0], size + 1, -1)
    beyond: list[int] = np.flatnonzero((by_position >= size).any((0, 2)))[:1].tolist()
    return beyond


def _from_values(
    node: Node, track: Track, places: range, rates: list[Array]
) -> PositionStep | None:
    """A constant of unknown making is a count if it rises evenly, and else a cycle or a table."""
    assert node.array is not None
    dtype, follow = _widened(node.dtype), Follow(track, ())
    rows = node.array.reshape(track.around(node.shape)[0], track.length, -1)[:, places]
    op: Op
    limit = None
    if is_uniform(node.array, track):
        op = _PositionRows(rows[:, :1], None)
    elif line := _line(rows, dtype):
        op = line
    elif cycle := as_cycle(rows):
        op = _Cycle(rows[:, : cycle.stop], len(cycle))
    else:
        op = _PositionRows(rows, _Line(*angles) if (angles := as_waves(rows, rates)) else None)
        limit = None if op.waves else rows.shape[1]
    return PositionStep(Node(op, (), node.shape, dtype), follow, limit=limit)


def _line(rows: Array, dtype: np.dtype) -> _Line | None:
    if rows.shape[1] < 3 or dtype.kind not in "if":
        return None
    rows = rows.astype(dtype)
    slope = rows[:, 1:2] - rows[:, :1]
    return _Line(rows[:, :1], slope) if (np.diff(rows, axis=1) == slope).all() else None
