"""Views of memory, and the loops over them into which a graph's operators are turned."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from math import inf, prod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Step = Literal["dense", "fixed", "strided"]
Tree = int | tuple[Any, ...]
"""The number of an input, or a formula's name and then its arguments. `to TYPE` is a cast."""

NEUTRAL = {"Add": 0.0, "Max": -inf, "Min": inf}
ELEMENTS = {"float32": "float", "float64": "double", "int32": "i32", "int64": "i64", "bool": "i1"}


class UnsuitedError(Exception):
    """The graph holds something that cannot be lowered."""


def element_of(dtype: np.dtype[Any]) -> str:
    """The name of a NumPy type in a formula, which is LLVM's name for it."""
    if dtype.name not in ELEMENTS:
        raise UnsuitedError
    return ELEMENTS[dtype.name]


@dataclass(frozen=True, eq=False)
class Axis:
    """One loop, with the stride in bytes of each operand along it."""

    size: int
    strides: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class View:
    """Elements in memory. Slicing, transposing or broadcasting them costs the tape nothing."""

    array: Array
    base: int = 0
    """The number of the graph's input or output in which it lies; 0 if it never moves."""
    block: int | None = None
    """The scratch block in which it lies."""
    is_constant: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    def map(self, change: Callable[[Array], Array]) -> "View":
        """Apply a function that gives a view of an array."""
        return View(change(self.array), self.base, self.block, self.is_constant)

    def __getitem__(self, key: Any) -> "View":
        key = key if isinstance(key, tuple) else (key,)
        return self.map(lambda array: array[key if ... in key else (*key, ...)])

    def along(self, axis: int, key: int | slice) -> "View":
        return self[(*[slice(None)] * (axis % self.array.ndim), key)]

    def transpose(self, order: Sequence[int]) -> "View":
        return self.map(lambda array: array.transpose(order))

    def move(self, axis: int, place: int) -> "View":
        return self.map(lambda array: np.moveaxis(array, axis, place))

    def expand(self, shape: Sequence[int]) -> "View":
        return (
            self if self.shape == shape else self.map(lambda array: np.broadcast_to(array, shape))
        )


def constant(value: Any, dtype: Any = None) -> View:
    return View(np.asarray(value, dtype), is_constant=True)


def _copied(view: View) -> View:
    return constant(view.array.copy())


class Tape(ABC):
    """Records loops. `derived` holds rearranged weights, which several tapes may share."""

    lanes: int
    """How many elements the innermost loop is expected to handle at once."""

    def __init__(self, derived: dict[Hashable, tuple[View, View]]) -> None:
        self._derived = derived

    @abstractmethod
    def release_all_but(self, needed: Iterable[View]) -> None:
        """Let later results reuse the scratch memory that nothing reads any more."""

    @abstractmethod
    def only_if(self, flag: View) -> AbstractContextManager[None]:
        """Have what is recorded in the block run only if the flag is set."""

    @abstractmethod
    def has_product(self, a: View, b: View) -> bool:
        """Whether `multiply` suits these matrices better than a plain sum of products does."""

    @abstractmethod
    def multiply(self, a: View, b: View, bias: View | None = None) -> View:
        """`a @ b + bias`, for shapes (batch, rows, depth) and (batch, depth, columns)."""

    @abstractmethod
    def _allocate(self, count: int, dtype: np.dtype[Any]) -> View:
        """Take a block of scratch memory for that many elements."""

    @abstractmethod
    def _loop(self, tree: Tree, views: Sequence[View], axes: Sequence[Axis], kind: str) -> None:
        """Evaluate a formula of the other views into the first. A `kind` reduces the last axis."""

    @abstractmethod
    def _take(self, out: View, table: View, places: View) -> None:
        """`out[i, j, k] = table[i, places[0, j, 0], k]`."""

    def new(self, shape: Sequence[int], dtype: Any, like: Iterable[View] = ()) -> View:
        """Scratch memory, with its axes in the order of the first of `like` that is as large."""
        if not prod(shape):
            raise UnsuitedError
        block = self._allocate(prod(shape), np.dtype(dtype))
        order = list(range(len(shape)))
        for view in like:
            if view.array.ndim == len(shape) and not view.is_constant and all(view.array.strides):
                order.sort(key=lambda axis: -abs(view.array.strides[axis]))
                break
        stored = [shape[axis] for axis in order]
        return block.map(lambda array: array.reshape(stored).transpose(np.argsort(order)))

    def derived(self, weight: View, make: Callable[[View], View]) -> View:
        """`make(weight)`, shared among all readers of the same constant."""
        key = (weight.array.ctypes.data, weight.shape, weight.array.strides, make)
        if key not in self._derived:  # The weight is kept, so that no other can take its address.
            self._derived[key] = weight, make(weight)
        return self._derived[key][1]

    def compute(self, tree: Tree | str, *inputs: View, dtype: Any = None) -> View:
        """Evaluate a formula of broadcast inputs into new memory. A bare name takes them all."""
        shape = np.broadcast_shapes(*(view.shape for view in inputs))
        like = (view for view in inputs if view.shape == shape)
        return self.store(self.new(shape, dtype or inputs[-1].dtype, like), tree, *inputs)

    def store(self, out: View, tree: Tree | str, *inputs: View) -> View:
        """As `compute`, into `out`."""
        tree = (tree, *range(len(inputs))) if isinstance(tree, str) else tree
        views = [out, *(view.expand(out.shape) for view in inputs)]
        axes = _merged(views, range(out.array.ndim))
        inner = min(axes, key=lambda axis: self._cost(axis, views))
        self._loop(tree, views, [*(axis for axis in axes if axis is not inner), inner], "")
        return out

    def reduce(self, kind: str, over: Sequence[int], tree: Tree, *inputs: View) -> View:
        """Combine a formula's values by "Add", "Max" or "Min" over some axes, which keep size 1."""
        shape = np.broadcast_shapes(*(view.shape for view in inputs))
        inputs, over = tuple(view.expand(shape) for view in inputs), [n % len(shape) for n in over]
        if inputs[0].dtype.kind != "f":
            raise UnsuitedError
        kept = [1 if axis in over else size for axis, size in enumerate(shape)]
        out = self.new(kept, inputs[0].dtype, inputs)
        views = [out.expand(shape), *inputs]
        outer = _merged(views, [axis for axis in range(len(shape)) if axis not in over])
        summed = _merged(views, over)
        best = min(outer, key=lambda axis: self._cost(axis, views))
        if len(summed) == 1 and self._cost(summed[0], views[1:], skip=1) <= self._cost(best, views):
            self._loop(tree, views, [*outer, *summed], kind)
            return out
        # Vectors run along a kept axis, and each value is combined with the result so far.
        self.store(out, 0, constant(NEUTRAL[kind], out.dtype))
        axes = [*(axis for axis in outer if axis is not best), *summed, best]
        axes = [replace(axis, strides=(*axis.strides, axis.strides[0])) for axis in axes]
        self._loop((kind, len(inputs), tree), [*views, out], axes, "")
        return out

    def reshape(self, view: View, shape: Sequence[int]) -> View:
        try:
            return view.map(lambda array: array.reshape(shape, copy=False))
        except ValueError:
            return self.dense(view).map(lambda array: array.reshape(shape, copy=False))

    def dense(self, view: View) -> View:
        """The same elements in row-major order."""
        if view.array.flags.c_contiguous:
            return view
        if view.is_constant:
            return self.derived(view, _copied)
        return self.store(self.new(view.shape, view.dtype), 0, view)

    def gather(self, table: View, axis: int, index: View) -> View:
        """NumPy's `take`. An index beyond the table fails the run."""
        axis %= table.array.ndim
        before, after = table.shape[:axis], table.shape[axis + 1 :]
        shape, places = (*before, *index.shape, *after), self.reshape(index, (1, -1, 1))
        if index.dtype != np.int64:
            places = self.compute(("to i64", 0), places, dtype=np.int64)
        table = self.reshape(table, (prod(before), table.shape[axis], prod(after)))
        out = self.new((len(table.array), places.shape[1], table.shape[2]), table.dtype)
        self._take(out, table, places)
        return self.reshape(out, shape)

    def _cost(self, axis: Axis, views: Sequence[View], skip: int = 0) -> float:
        """A rough count of cycles per element, if vectors run along `axis`."""
        strided = sum(step == "strided" for step in map(step_of, axis.strides[skip:], views))
        vectors = -(-axis.size // self.lanes)
        return (4 + vectors * (2 + 1.5 * self.lanes * strided)) / axis.size


def _merged(views: Sequence[View], axes: Iterable[int]) -> list[Axis]:
    """The loops over some axes of like views. Axes that all have end to end become one."""
    shape, strides = views[0].shape, [view.array.strides for view in views]
    if 0 in shape:
        raise UnsuitedError
    loops = [Axis(shape[n], tuple(own[n] for own in strides)) for n in axes if shape[n] > 1]
    merged: list[Axis] = []
    for loop in sorted(loops, key=lambda loop: [-abs(stride) for stride in loop.strides]):
        if merged and merged[-1].strides == tuple(loop.size * n for n in loop.strides):
            loop = Axis(merged.pop().size * loop.size, loop.strides)
        merged.append(loop)
    return merged or [Axis(1, tuple(view.dtype.itemsize for view in views))]


def step_of(stride: int, view: View) -> Step:
    return "dense" if stride == view.dtype.itemsize else "strided" if stride else "fixed"
