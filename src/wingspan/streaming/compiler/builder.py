"""Builds ONNX graphs from values of known shape.

In a small model's step, a node costs about as much to dispatch as to compute. So reshapes and
transposes are only noted on a value, and become nodes when an operation cannot do without them.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from math import prod
from typing import Any, TypeVar

import numpy as np

from wingspan.graph import Graph, tensor_type
from wingspan.streaming.compiler.kernels import add_node
from wingspan.streaming.compiler.network import Array, Fill, Shape, Track, resized
from wingspan.streaming.compiler.sharing import digest, is_weight


@dataclass(frozen=True, eq=False)
class ElementRun:
    """A run of elements. `name` gives it in any shape, and in `shape` at no cost."""

    shape: Shape
    dtype: np.dtype[Any]
    name: Callable[[Shape], str]
    array: Array | None = None


@dataclass(frozen=True)
class Value:
    """`source`, reshaped to `dims` and then transposed by `order`."""

    source: ElementRun
    dims: Shape
    order: Shape

    @staticmethod
    def of(source: ElementRun, shape: Shape | None = None) -> "Value":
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
    def array(self) -> Array | None:
        """The elements, if they are known."""
        known = self.source.array
        return None if known is None else known.reshape(self.dims).transpose(self.order)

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


class FixedLengthError(Exception):
    """A rule cannot build a run whose length is known only when the graph runs."""


Operand = Value | Array
T = TypeVar("T")


_ON_INDICES: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.floor_divide,
    "Min": np.minimum,
    "Max": np.maximum,
}


class Builder:
    """Given the `shared` weights of a tick's graph, by their digests, it builds a chunk's graph.

    It then reads those weights by name, and is *elastic*: it keeps the number of positions out of
    the sizes of its constants.
    """

    def __init__(self, shared: Mapping[bytes, str] | None = None) -> None:
        self.graph, self.elastic, self._shared = Graph(), shared is not None, shared
        self._bodies = count()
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

        return Value.of(ElementRun(shape, np.dtype(dtype), view))

    def input(self, name: str, shape: Shape, dtype: Any) -> Value:
        return self.named(self.graph.input(name, dtype, shape), shape, dtype)

    def fresh_prefix(self) -> str:
        """A prefix that keeps the names of a subgraph apart from all others."""
        return f"body{next(self._bodies)}/"

    def constant(self, array: Array) -> Value:
        @cache
        def name(shape: Shape) -> str:
            weight = array.reshape(shape)
            known = self._shared and is_weight(weight) and self._shared.get(digest(weight))
            return known or self.graph.constant(weight)

        # The value holds on to the array, so no other array can take its id.
        return self.once(
            id(array), lambda: Value.of(ElementRun(array.shape, array.dtype, name, array))
        )

    def arange(self, places: range) -> Value:
        if not self.elastic:
            return self.constant(np.array(places, np.int64))
        bounds = (np.array(n, np.int64) for n in (places.start, places.stop, places.step))
        return self.once(places, lambda: self.op("Range", *bounds, shape=(len(places),)))

    def index(self, kind: str, left: Value, right: Value | int) -> Value:
        """Arithmetic on indices, done at once if they are known. Only positive ones are divided."""
        if isinstance(right, int):
            if (kind, right) in (("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1)):
                return left
            right = self.constant(np.array(right, np.int64))
        if left.array is None or right.array is None:
            return self.map(kind, left, right)
        return self.constant(np.asarray(_ON_INDICES[kind](left.array, right.array)))

    def gather(self, value: Operand, axis: int, index: Operand) -> Value:
        """NumPy's `take`."""
        value, index = self._value(value), self._value(index)
        if value.array is not None and index.array is not None:
            return self.constant(value.array.take(index.array, axis))
        axis, added = axis % len(value.shape), len(index.shape)
        place = value.order[axis]
        dims = (*value.dims[:place], *index.shape, *value.dims[place + 1 :])
        taken = self.op("Gather", Value.of(value.source, value.dims), index, shape=dims, axis=place)
        order = [stored + added - 1 if stored > place else stored for stored in value.order]
        return taken.transpose([*order[:axis], *range(place, place + added), *order[axis + 1 :]])

    def windows(
        self, value: Value, axis: int, count: int, size: int, stride: int, dilation: int = 1
    ) -> Value:
        """Replace an axis by two: `count` windows, `stride` apart, and their `size` taps."""
        if dilation > 1 or (count > 1 and stride != size):
            starts = self.reshape(self.arange(range(0, count * stride, stride)), (count, 1))
            taps = self.constant(dilation * np.arange(size))
            return self.gather(value, axis, self.index("Add", starts, taps))
        kept = self.slice(value, axis, range(count * size))
        place = kept.order[axis]
        dims = (*kept.dims[:place], count, size, *kept.dims[place + 1 :])
        order = [stored + 1 if stored > place else stored for stored in kept.order]
        return Value.of(kept.source, dims).transpose(
            [*order[: axis + 1], place + 1, *order[axis + 1 :]]
        )

    def cast(self, value: Value, dtype: Any) -> Value:
        if value.dtype == dtype:
            return value
        return self.map("Cast", value, dtype=dtype, to=tensor_type(dtype))

    def name(self, value: Operand) -> str:
        value = self._value(value)
        return self.settle(value).name(value.shape)

    def settle(self, value: Value) -> ElementRun:
        """The value's elements in its own order."""
        if value.order == tuple(range(len(value.order))):
            return value.source

        def transposed() -> Value:
            if value.array is not None:
                return self.constant(value.array)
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
        if fill == "reflect":
            places = np.pad(np.arange(value.shape[axis]), (before, after), "reflect")
            return self.gather(value, axis, places) if before or after else value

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
        return Value.of(ElementRun(shape, content.dtype, name))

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
