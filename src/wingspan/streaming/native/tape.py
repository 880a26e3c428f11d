"""Records calls of the kernels on NumPy views, to be played back in one call of machine code."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from wingspan.lowering.tape import (
    Axis,
    Step,
    Tape,
    Tree,
    UnsuitedError,
    View,
    constant,
    element_of,
    step_of,
)
from wingspan.streaming.memory import aligned_zeros
from wingspan.streaming.native.kernels import (
    ACCUMULATORS,
    LANES,
    PANEL_VECTORS,
    gather_kernel,
    map_kernel,
    product_kernel,
    skip_kernel,
)
from wingspan.streaming.program import Array

_MOST_BYTES = 2**28
_PANEL = PANEL_VECTORS * LANES
_MOST_ROWS = 8


class MachineTape(Tape):
    """`bases` are the graph's inputs and outputs as they lie in the first phase."""

    lanes = LANES

    def __init__(self, bases: Sequence[Array], derived: dict[Hashable, tuple[View, View]]) -> None:
        super().__init__(derived)
        self.numbers: list[int] = []
        self.held: list[Array] = []
        """The arrays whose addresses the tape holds."""
        self._origins = [0, *(array.ctypes.data for array in bases)]
        self._blocks: list[Array] = []
        self._free: dict[int, list[int]] = defaultdict(list)
        self._taken: set[int] = set()
        self._bytes = 0

    def release_all_but(self, needed: Iterable[View]) -> None:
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
        self.record(skip_kernel(), flag, 0)
        start = len(self.numbers)
        yield
        self.numbers[start - 1] = 8 * (len(self.numbers) - start)

    def has_product(self, a: View, b: View) -> bool:
        (height, depth), width = a.shape[-2:], b.shape[-1]
        few_columns = width < 4 and (depth >= LANES or height >= LANES)
        by_column = b.array.strides[-2] == 4 and b.array.strides[-1] != 4 and not b.is_constant
        return a.dtype == np.float32 and not few_columns and not (by_column and height <= 2)

    def multiply(self, a: View, b: View, bias: View | None = None) -> View:
        batch, height, depth = a.shape
        if b.shape[:2] != (batch, depth) or a.dtype != np.float32:
            raise UnsuitedError
        out = self.new((batch, height, b.shape[2]), np.float32)
        step: Step | None = None
        if bias:
            bias = (bias if bias.array.strides[-1:] in ((0,), (4,)) else self.dense(bias)).expand(
                out.shape
            )
            step = "dense" if bias.array.strides[2] else "fixed"
        for run, panels in self._panels(b):
            width = min(run.stop - run.start, _PANEL)
            vectors = -(-width // LANES)
            tiles = -(-height // min(ACCUMULATORS // vectors, _MOST_ROWS))
            items: list[int | View] = [
                batch,
                panels.shape[1],
                height,
                depth,
                (width - 1) % LANES + 1,
            ]
            items += _by_panel(out[..., run])
            items += [
                a,
                a.array.strides[0],
                0,
                a.array.strides[1],
                panels,
                *panels.array.strides[:3],
            ]
            items += _by_panel(bias[..., run]) if bias else []
            kernel = product_kernel(-(-height // tiles), vectors, width % LANES > 0, step)
            self.record(kernel, *items, a.array.strides[2])
        return out

    def _panels(self, matrix: View) -> Iterator[tuple[slice, View]]:
        """Yield runs of columns, each with its part as (batch, panel, depth, column)."""
        batch, depth, columns = matrix.shape
        whole = columns // _PANEL * _PANEL
        if matrix.array.strides[2] != 4 and not matrix.is_constant:
            matrix = self.dense(matrix)
        for run in (slice(0, whole), slice(whole, columns)):
            if width := min(run.stop - run.start, _PANEL):
                part = self.reshape(matrix[..., run], (batch, depth, -1, width)).move(2, 1)
                yield run, self.derived(part, _packed) if part.is_constant else part

    def _allocate(self, count: int, dtype: np.dtype[Any]) -> View:
        size = count * dtype.itemsize
        room = 1 << max(size - 1, 63).bit_length()
        if not self._free[room]:
            self._bytes += room
            if self._bytes > _MOST_BYTES:
                raise UnsuitedError
            self._free[room].append(len(self._blocks))
            self._blocks.append(aligned_zeros((room,), "uint8"))
        block = self._free[room].pop()
        self._taken.add(block)
        return View(self._blocks[block][:size].view(dtype), block=block)

    def _take(self, out: View, table: View, places: View) -> None:
        views = [out, table[:, :1].expand(out.shape), places.expand(out.shape)]
        steps = [step_of(view.array.strides[2], view) for view in views[:2]]
        first, second = steps if out.shape[2] > 1 else ("fixed", "fixed")
        numbers: list[int | View] = []
        for view in views:
            numbers += [view, *view.array.strides]
        kernel = gather_kernel(element_of(table.dtype), (first, second))
        self.record(kernel, *out.shape, table.shape[1], *numbers, table.array.strides[1])

    def _loop(self, tree: Tree, views: Sequence[View], axes: Sequence[Axis], kind: str) -> None:
        axes = [*(axis for axis in axes[:-1] if axis.size > 1), axes[-1]]
        if len(axes) == 2:  # Fewer depths mean fewer kernels to compile.
            axes.insert(0, Axis(1, (0,) * len(views)))
        steps = map(step_of, axes[-1].strides, views)
        operands = tuple(zip((element_of(view.dtype) for view in views), steps, strict=True))
        items: list[int | View] = [axis.size for axis in axes]
        for index, view in enumerate(views):
            items += [view, *(axis.strides[index] for axis in axes)]
        self.record(map_kernel(tree, operands, len(axes) - 1, kind), *items)


def _packed(panels: View) -> View:
    """A copy in which each panel can be read in one sweep of whole vectors."""
    width = panels.shape[3]
    stored = aligned_zeros((*panels.shape[:3], -(-width // LANES) * LANES), "float32")
    stored[..., :width] = panels.array
    return constant(stored)


def _by_panel(view: View) -> list[int | View]:
    across, down, along = view.array.strides
    return [view, across, _PANEL * along, down]
