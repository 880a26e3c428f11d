"""Operations that compute each position from the same position of their inputs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np
import onnx

from wingspan.graph import tensor_type
from wingspan.streaming.compiler.builder import Value, integers
from wingspan.streaming.compiler.network import (
    Array,
    AxisMap,
    Follow,
    Node,
    Op,
    Shape,
    Track,
    constant,
    folded,
)
from wingspan.streaming.compiler.rules.layout import (
    all_but,
    as_a_whole,
    broadcast,
    reshape,
    swap,
    with_rank,
)
from wingspan.streaming.compiler.site import Site

Term = Node | float

POOLS = "pools over the whole window"


@dataclass(frozen=True)
class Map(Op):
    """An elementwise ONNX operation, with broadcasting."""

    kind: str
    attributes: dict[str, Any] = field(default_factory=dict)

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return broadcast(node)

    def emit(self, at: Site) -> Value:
        return at.build.map(self.kind, *at.inputs(), dtype=at.node.dtype, **self.attributes)

    def cost(self, node: Node) -> int:
        return prod(node.shape)


def apply(kind: str, *terms: Term, dtype: Any = None, **attributes: Any) -> Node:
    """An elementwise node. Plain numbers take the type of the last tensor, as does the result."""
    common = [term.dtype for term in terms if isinstance(term, Node)][-1]
    inputs = tuple(term if isinstance(term, Node) else constant(term, common) for term in terms)
    shape = np.broadcast_shapes(*(item.shape for item in inputs))
    return Node(Map(kind, attributes), inputs, shape, np.dtype(dtype or common))


def cast(x: Node, dtype: Any) -> Node:
    if x.dtype == dtype:
        return x
    if x.array is not None:
        return folded(x.array.astype(dtype), Map("Cast", {"to": tensor_type(dtype)}), x)
    return apply("Cast", x, dtype=dtype, to=tensor_type(dtype))


def ones_like(x: Node) -> Node:
    """Ones that flow in time with `x`, to count how much of a kernel lies off the padding."""
    return apply("Add", apply("Mul", apply("Sign", x), 0), 1)


def is_map(node: Node, *kinds: str) -> bool:
    return isinstance(node.op, Map) and node.op.kind in kinds


@dataclass(frozen=True)
class Reduce(Op):
    """An ONNX reduction that keeps the axes it runs `over`, with size 1."""

    kind: str
    over: Shape

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return all_but(node, *self.over)

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        found = super().follow(node, tracks)
        return POOLS if isinstance(found, str) else found

    def emit(self, at: Site) -> Value:
        x = at.input()
        over = [x.order[axis] for axis in self.over]
        dims = tuple(1 if axis in over else size for axis, size in enumerate(x.dims))
        stored = Value.of(x.source, x.dims)
        return at.build.op(self.kind, stored, integers(over), shape=dims).transpose(x.order)

    def cost(self, node: Node) -> int:
        return prod(node.inputs[0].shape)


def reduce(kind: str, x: Node, axes: Iterable[int]) -> Node:
    if not x.rank:
        return reshape(reduce(kind, with_rank(x, 1), [0]), ())
    over = tuple(sorted(axis % x.rank for axis in axes))
    shape = tuple(1 if axis in over else size for axis, size in enumerate(x.shape))
    return Node(Reduce(kind, over), (x,), shape, x.dtype)


@dataclass(frozen=True, eq=False)
class Along(Op):
    """An ONNX operation that works along the `mixed` axes and treats the others as a batch."""

    kind: str
    mixed: Shape
    constants: tuple[Array | None, ...]
    attributes: dict[str, Any]

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return all_but(node, *self.mixed)

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        found, track = super().follow(node, tracks), tracks[0]
        if isinstance(found, str) and track and not track.folded:
            return as_a_whole(node, track, found)
        return found

    def emit(self, at: Site) -> Value:
        x = at.input()
        if any(x.order[axis] != axis for axis in self.mixed):
            x = Value.of(at.build.settle(x), x.shape)
        stored, dims = Value.of(x.source, x.dims), tuple(at.shape[axis] for axis in x.inverse)
        return at.build.op(
            self.kind, stored, *self.constants, shape=dims, dtype=at.node.dtype, **self.attributes
        ).transpose(x.order)

    def cost(self, node: Node) -> int:
        return 3 * prod(node.shape)


def along(
    kind: str,
    x: Node,
    mixed: Iterable[int],
    *constants: Array | None,
    shape: Shape | None = None,
    dtype: Any = None,
    **attributes: Any,
) -> Node:
    op = Along(kind, tuple(axis % x.rank for axis in mixed), constants, attributes)
    return Node(op, (x,), shape or x.shape, np.dtype(dtype or x.dtype))


@dataclass(frozen=True, eq=False)
class Affine(Op):
    """`x @ weight + bias` along the last axis."""

    weight: Array
    bias: Array | None

    worth_caching = True

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return all_but(node, node.rank - 1)

    def emit(self, at: Site) -> Value:
        return at.build.affine(at.input(), self.weight, self.bias)

    def cost(self, node: Node) -> int:
        return prod(node.shape) * len(self.weight)


class Stretching(Affine):
    """A linear map that stretches an axis, in a way that depends on that axis's length."""

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        found = super().follow(node, tracks)
        return "stretches the window as a whole" if isinstance(found, str) else found


def affine(x: Node, weight: Array, bias: Array | None = None) -> Node:
    return Node(Affine(weight, bias), (x,), (*x.shape[:-1], weight.shape[1]), x.dtype)


def affine_together(sites: Sequence[Site]) -> list[Value]:
    """Apply one linear layer to several tensors in one product, which reads its weight once."""
    build, op = sites[0].build, sites[0].node.op
    assert isinstance(op, Affine)
    inputs = [at.input() for at in sites]
    rows = [build.reshape(x, (x.size // x.shape[-1], x.shape[-1])) for x in inputs]
    made = build.affine(build.concat(rows, 0), op.weight, op.bias)
    edges = pairwise(accumulate((x.shape[0] for x in rows), initial=0))
    pairs = zip(sites, edges, strict=True)
    return [build.reshape(build.slice(made, 0, range(*ends)), at.shape) for at, ends in pairs]


class MatMul(Op):
    """A product of two tensors of the same rank, which is at least 2."""

    worth_caching = True

    def axes(self, node: Node) -> Sequence[AxisMap]:
        batch = range(node.rank - 2)
        return [[*batch, node.rank - 2, None], [*batch, None, node.rank - 1]]

    def emit(self, at: Site) -> Value:
        return at.build.matmul(*at.inputs())

    def cost(self, node: Node) -> int:
        return prod(node.shape) * node.inputs[0].shape[-1]


def matmul(a: Node, b: Node) -> Node:
    """The product, by NumPy's rules."""
    if b.rank == 1:
        return reshape(matmul(a, reshape(b, (*b.shape, 1))), a.shape[:-1])
    if a.array is None and b.array is not None and b.rank == 2 and b.dtype.kind == "f":
        return affine(a, b.array)
    if b.array is None and a.array is not None and a.rank == 2 and a.dtype.kind == "f":
        return swap(affine(swap(b, -1, -2), a.array.T), -1, -2)
    if a.rank == 1:
        return reshape(matmul(with_rank(a, 2), b), (*b.shape[:-2], b.shape[-1]))
    a, b = with_rank(a, max(a.rank, b.rank)), with_rank(b, max(a.rank, b.rank))
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return Node(MatMul(), (a, b), (*batch, a.shape[-2], b.shape[-1]), a.dtype)


@dataclass(frozen=True, eq=False)
class Lookup(Op):
    """The rows of `table` that the input names."""

    table: Array

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return [range(node.inputs[0].rank)]

    def emit(self, at: Site) -> Value:
        return at.build.op("Gather", self.table, at.input(), shape=at.shape)


@dataclass(frozen=True)
class Foreign(Op):
    """An operation with no rule here. `export` gives its ONNX graph for inputs of given shapes."""

    export: Callable[[tuple[Shape, ...]], onnx.ModelProto]
    maps: Sequence[AxisMap] | None
    """Its `axes`, where they are known."""

    def axes(self, node: Node) -> Sequence[AxisMap]:
        return self.maps or super().axes(node)

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        found = super().follow(node, tracks)
        return "has no streaming rule" if isinstance(found, str) else found

    def emit(self, at: Site) -> Value:
        inputs = at.inputs()
        model = self.export(tuple(value.shape for value in inputs))
        (name,) = at.build.graph.inline(model, *map(at.build.name, inputs))
        return at.build.named(name, at.shape, at.node.dtype)

    def cost(self, node: Node) -> int:
        return prod(node.shape)
