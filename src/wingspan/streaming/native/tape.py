"""Records calls of the kernels on NumPy views, to be played back in one call of machine code."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from wingspan.streaming.memory import aligned_zeros
from wingspan.streaming.native.ir import UnsuitedError, element_of
from wingspan.streaming.native.kernels import (
    LANES,
    NEUTRAL,
    Step,
    Tree,
    gather_kernel,
    map_kernel,
    skip_kernel,
)
from wingspan.streaming.program import Array

_MOST_BYTES = 2**28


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


class Tape:
    """`bases` are the graph's inputs and outputs as they lie in the first phase.

    `derived` holds the packed forms of weights, which several tapes may share.
    """

    def __init__(self, bases: Sequence[Array], derived: dict[Hashable, tuple[View, View]]) -> None:
        self.numbers: list[int] = []
        self.held: list[Array] = []
        """The arrays whose addresses the tape holds."""
        self._origins = [0, *(array.ctypes.data for array in bases)]
        self._blocks: list[Array] = []
        self._free: dict[int, list[int]] = defaultdict(list)
        self._taken: set[int] = set()
        self._derived = derived
        self._bytes = 0

    def new(self, shape: Sequence[int], dtype: Any, like: Iterable[View] = ()) -> View:
        """Scratch memory, with its axes in the order of the first of `like` that is as large."""
        size = prod(shape) * np.dtype(dtype).itemsize
        room = 1 << max(size - 1, 63).bit_length()
        if not self._free[room]:
            self._bytes += room
            if self._bytes > _MOST_BYTES or not size:
                raise UnsuitedError
            self._free[room].append(len(self._blocks))
            self._blocks.append(aligned_zeros((room,), "uint8"))
        block = self._free[room].pop()
        self._taken.add(block)
        order = list(range(len(shape)))
        for view in like:
            if view.array.ndim == len(shape) and not view.is_constant and all(view.array.strides):
                order.sort(key=lambda axis: -abs(view.array.strides[axis]))
                break
        array = self._blocks[block][:size].view(dtype).reshape([shape[axis] for axis in order])
        return View(array.transpose(np.argsort(order)), block=block)

    def derived(self, weight: View, make: Callable[[View], View]) -> View:
        """`make(weight)`, shared among all readers of the same constant."""
        key = (weight.array.ctypes.data, weight.shape, weight.array.strides, make)
        if key not in self._derived:  # The weight is kept, so that no other can take its address.
            self._derived[key] = weight, make(weight)
        return self._derived[key][1]

    def release_all_but(self, needed: Iterable[View]) -> None:
        """Let later results reuse the scratch memory that nothing reads any more."""
        for block in self._taken - {view.block for view in needed}:
            self._taken.remove(block)
            self._free[len(self._blocks[block])].append(block)

    def record(self, kernel: int, *items: int | View) -> None:
        row = [kernel, 0]
        for item in items:
            if isinstance(item, View):
                self.held.append(item.array)
                row += [item.base, item.array.ctypes.data - self._origins[item.base]]
            else:
                row.append(item)
        row[1] = 8 * len(row)
        self.numbers += row

    @contextmanager
    def only_if(self, flag: View) -> Iterator[None]:
        """Have what is recorded in the block run only if the flag is set."""
        self.record(skip_kernel(), flag, 0)
        start = len(self.numbers)
        yield
        self.numbers[start - 1] = 8 * (len(self.numbers) - start)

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
        inner = min(axes, key=lambda axis: _cost(axis, views))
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
        best = min(outer, key=lambda axis: _cost(axis, views))
        if len(summed) == 1 and _cost(summed[0], views[1:], skip=1) <= _cost(best, views):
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
        views = [out, table[:, :1].expand(out.shape), places.expand(out.shape)]
        steps = [_step(view.array.strides[2], view) for view in views[:2]]
        first, second = steps if out.shape[2] > 1 else ("fixed", "fixed")
        numbers: list[int | View] = []
        for view in views:
            numbers += [view, *view.array.strides]
        kernel = gather_kernel(element_of(table.dtype), (first, second))
        self.record(kernel, *out.shape, table.shape[1], *numbers, table.array.strides[1])
        return self.reshape(out, shape)

    def _loop(self, tree: Tree, views: Sequence[View], axes: Sequence["_Axis"], kind: str) -> None:
        axes = [*(axis for axis in axes[:-1] if axis.size > 1), axes[-1]]
        if len(axes) == 2:  # Fewer depths mean fewer kernels to compile.
            axes.insert(0, _Axis(1, (0,) * len(views)))
        steps = map(_step, axes[-1].strides, views)
        operands = tuple(zip((element_of(view.dtype) for view in views), steps, strict=True))
        items: list[int | View] = [axis.size for axis in axes]
        for index, view in enumerate(views):
            items += [view, *(axis.strides[index] for axis in axes)]
        self.record(map_kernel(tree, operands, len(axes) - 1, kind), *items)


@dataclass(frozen=True, eq=False)
class _Axis:
    """One loop, with the stride of each operand along it."""

    size: int
    strides: tuple[int, ...]


def _merged(views: Sequence[View], axes: Iterable[int]) -> list[_Axis]:
    """The loops over some axes of like views. Axes that all have end to end become one."""
    shape, strides = views[0].shape, [view.array.strides for view in views]
    if 0 in shape:
        raise UnsuitedError
    loops = [_Axis(shape[n], tuple(own[n] for own in strides)) for n in axes if shape[n] > 1]
    merged: list[_Axis] = []
    for loop in sorted(loops, key=lambda loop: [-abs(stride) for stride in loop.strides]):
        if merged and merged[-1].strides == tuple(loop.size * n for n in loop.strides):
            loop = _Axis(merged.pop().size * loop.size, loop.strides)
        merged.append(loop)
    return merged or [_Axis(1, tuple(view.dtype.itemsize for view in views))]


def _step(stride: int, view: View) -> Step:
    return "dense" if stride == view.dtype.itemsize else "strided" if stride else "fixed"


def _cost(axis: _Axis, views: Sequence[View], skip: int = 0) -> float:
    """A rough count of cycles per element, if vectors run along `axis`."""
    strided = sum(step == "strided" for step in map(_step, axis.strides[skip:], views))
    vectors = -(-axis.size // LANES)
    return (4 + vectors * (2 + 1.5 * LANES * strided)) / axis.size
