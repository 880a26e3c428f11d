"""Builds ONNX graphs from values of known shape.

In a small model's step, a node costs about as much to dispatch as to compute. So reshapes and
transposes are only noted on a value, and become nodes when an operation cannot do without them.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any, TypeVar

import numpy as np

from wingspan.graph import Graph
from wingspan.streaming.compiler.kernels import add_node
from wingspan.streaming.compiler.network import Array, Fill, Shape, Track, resized


@dataclass(frozen=True, eq=False)
class Source:
    """A run of elements. `name` gives it in any shape, and in `shape` at no cost."""

    shape: Shape
    dtype: np.dtype[Any]
    name: Callable[[Shape], str]
    array: Array | None = None


@dataclass(frozen=True)
class Value:
    """`source`, reshaped to `dims` and then transposed by `order`."""

    source: Source
    dims: Shape
    order: Shape

    @staticmethod
    def of(source: Source, shape: Shape | None = None) -> "Value":
        shape = source.shape if shape is None else shape
        return Value(source, shape, tuple(range(len(shape))))

    @property
    def shape(self) -> Shape:
        return tuple(self.dims[axis] for axis in self.order)

    @property
    def size(self) -> int:
        return prod(self.dims)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    @property
    def inverse(self) -> Shape:
        return tuple(map(int, np.argsort(self.order)))

    def transpose(self, order: Sequence[int]) -> "Value":
        moved = Value(self.source, self.dims, tuple(self.order[axis] for axis in order))
        long_axes = [axis for axis in moved.order if self.dims[axis] > 1]
        return Value.of(self.source, moved.shape) if long_axes == sorted(long_axes) else moved

    def move(self, axis: int, place: int) -> "Value":
        order = list(range(len(self.dims)))
        order.insert(place % len(self.dims), order.pop(axis))
        return self.transpose(order)


Operand = Value | Array
T = TypeVar("T")


class Builder:
    def __init__(self) -> None:
        self.graph = Graph()
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, remembered, so that the graph holds one copy of what is built from it."""
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    def named(self, name: str, shape: Shape, dtype: Any) -> Value:
        """Wrap a value that is already in the graph."""

        @cache
        def view(wanted: Shape) -> str:
            return name if wanted == shape else self.graph.op("Reshape", name, integers(wanted))

        return Value.of(Source(shape, np.dtype(dtype), view))

    def constant(self, array: Array) -> Value:
        name = cache(lambda shape: self.graph.constant(array.reshape(shape)))
        # The value holds on to the array, so no other array can take its id.
        return self.once(id(array), lambda: Value.of(Source(array.shape, array.dtype, name, array)))

    def name(self, value: Operand) -> str:
        value = self._value(value)
        return self.settle(value).name(value.shape)

    def settle(self, value: Value) -> Source:
        """The value's elements in its own order."""
        if value.order == tuple(range(len(value.order))):
            return value.source

        def transposed() -> Value:
            if value.source.array is not None:
                return self.constant(value.source.array.reshape(value.dims).transpose(value.order))
            stored = Value.of(value.source, value.dims)
            return self.op("Transpose", stored, shape=value.shape, perm=value.order)

        return self.once(value, transposed).source

    def op(
        self, kind: str, *inputs: Operand | None, shape: Shape, dtype: Any = None, **attributes: Any
    ) -> Value:
        """Add a node. Its type is that of its first input unless given."""
        while inputs[-1] is None:  # An omitted last input crashes ONNX Runtime's layer norm fusion.
            inputs = inputs[:-1]
        given = [None if item is None else (self.name(item), item.dtype) for item in inputs]
        dtype = np.dtype(dtype or next(item.dtype for item in inputs if item is not None))
        return self.named(add_node(self.graph, kind, given, dtype, attributes), shape, dtype)

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        shape = tuple(shape)
        assert prod(shape) == value.size, (value.shape, shape)
        if shape == value.shape:
            return value
        if [size for size in shape if size > 1] != [size for size in value.shape if size > 1]:
            return Value.of(self.settle(value), shape)
        # Only axes of size 1 come or go, so a pending transpose can stay pending.
        stored = iter(axis for axis in value.order if value.dims[axis] > 1)
        keys = [next(stored) if size > 1 else -1 for size in shape]
        places = np.argsort(keys, kind="stable")
        moved = Value.of(value.source, tuple(shape[axis] for axis in places))
        return moved.transpose(np.argsort(places).tolist())

    def map(self, kind: str, *operands: Operand, dtype: Any = None, **attributes: Any) -> Value:
        """Add an elementwise node, in the layout that its largest operand already has."""
        values = [self._value(item) for item in operands]
        shape = np.broadcast_shapes(*(value.shape for value in values))
        dtype = dtype or values[-1].dtype
        lead = max(values, key=lambda value: (value.size, value.source.array is None))
        if lead.shape != shape:
            return self.op(kind, *values, shape=shape, dtype=dtype, **attributes)
        alike = all(value.size in (1, lead.size) for value in values)
        stored = lead.source.shape if alike else lead.dims

        def laid_out(value: Value) -> Value:
            if value.size == 1 and value is not lead:
                return self.reshape(value, ())
            value = self.reshape(value, (1,) * (len(shape) - len(value.shape)) + value.shape)
            value = value.transpose(lead.inverse)
            return self.reshape(value, stored) if alike else value

        result = self.op(
            kind, *[laid_out(v) for v in values], shape=stored, dtype=dtype, **attributes
        )
        return Value(result.source, lead.dims, lead.order)

    def slice(self, value: Value, axis: int, places: range) -> Value:
        if places == range(value.shape[axis]):
            return value
        axis = value.order[axis]
        dims = resized(value.dims, axis, len(places))
        if value.source.array is not None:
            part = self.constant(value.source.array.reshape(value.dims).take(places, axis))
        else:
            bounds = [integers([n]) for n in (places[0], places[-1] + 1, axis, places.step)]
            part = self.op("Slice", Value.of(value.source, value.dims), *bounds, shape=dims)
        return Value.of(part.source).transpose(value.order)

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        if len(values) == 1:
            return values[0]
        lead = max(values, key=lambda value: (value.source.array is None, value.size))
        axis = lead.order[axis]
        parts = [value.transpose(lead.inverse) for value in values]
        dims = resized(lead.dims, axis, sum(part.shape[axis] for part in parts))
        return self.op("Concat", *parts, shape=dims, axis=axis).transpose(lead.order)

    def expand(self, value: Value, shape: Shape) -> Value:
        if value.size == prod(shape):
            return self.reshape(value, shape)
        return self.op("Expand", value, integers(shape), shape=shape)

    def pad(self, value: Value, axis: int, before: int, after: int, fill: Fill) -> Value:
        def border(size: int, edge: int) -> list[Value]:
            shape = resized(value.shape, axis, size)
            if not size:
                return []
            if fill == "edge":
                return [self.expand(self.slice(value, axis, range(edge, edge + 1)), shape)]
            return [self.full(shape, fill, value.dtype)]

        return self.concat([*border(before, 0), value, *border(after, value.shape[axis] - 1)], axis)

    def full(self, shape: Shape, fill: float, dtype: Any) -> Value:
        """A constant that takes no room in the file, whatever shape is asked of it."""
        content = np.full(1, fill, dtype)
        name = cache(lambda dims: self.graph.op("ConstantOfShape", integers(dims), value=content))
        return Value.of(Source(shape, content.dtype, name))

    def matmul(self, left: Operand, right: Operand) -> Value:
        a, b = self._value(left), self._value(right)
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        shape = (*batch, a.shape[-2], b.shape[-1])
        if len(a.shape) == len(b.shape) > 2 and b.shape[-3] == 1 < a.shape[-3]:
            # One product with many rows reads `b` once; one per head would read it each time.
            rows = a.shape[-3] * a.shape[-2]
            merged = self.matmul(self.reshape(a, (*a.shape[:-3], 1, rows, a.shape[-1])), b)
            return self.reshape(merged, shape)
        return self.op("MatMul", a, b, shape=shape)

    def affine(self, value: Value, weight: Array, bias: Array | None) -> Value:
        """`value @ weight + bias`, where the weight is a matrix."""
        # Rows may come in any order, so a transpose among the leading axes can stay pending.
        if value.order[-1] != len(value.order) - 1:
            value = Value.of(self.settle(value), value.shape)
        rows = Value.of(value.source, (value.size // len(weight), len(weight)))
        result = self.op("Gemm", rows, weight, bias, shape=(rows.shape[0], weight.shape[1]))
        return Value.of(result.source, (*value.dims[:-1], weight.shape[1])).transpose(value.order)

    def unfold(self, value: Value, track: Track) -> tuple[Value, int]:
        """The value with time on an axis of its own, and that axis."""
        if not track.folded:
            return value, track.axis
        shape, axis = value.shape, track.axis
        length = shape[axis] // (track.outer * track.inner)
        split = (*shape[:axis], track.outer, length, track.inner, *shape[axis + 1 :])
        return self.reshape(value, split), axis + 1

    def take(self, value: Value, track: Track, places: range) -> Value:
        """Some of a value's positions."""
        part = self.slice(*self.unfold(value, track), places)
        return self.reshape(part, track.resize(value.shape, len(places)))

    def join(self, parts: Sequence[Value], track: Track) -> Value:
        """Runs of positions, end to end."""
        unfolded = [self.unfold(part, track) for part in parts]
        axis = unfolded[0][1]
        whole = self.concat([part for part, _ in unfolded], axis)
        return self.reshape(whole, track.resize(parts[0].shape, whole.shape[axis]))

    def _value(self, item: Operand) -> Value:
        return item if isinstance(item, Value) else self.constant(item)


def integers(values: Sequence[int]) -> Array:
    return np.array(values, np.int64)
