"""A tape that writes its loops as C, with every size and stride as a constant."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from wingspan.embedded import products
from wingspan.embedded.formulas import Expression, expression
from wingspan.embedded.source import CodeText, linear
from wingspan.embedded.spelling import number, type_of
from wingspan.embedded.storage import Storage
from wingspan.lowering.tape import NEUTRAL, Axis, Tape, Tree, View, constant


class SourceTape(Tape):
    """The function that it writes returns 0 at an index that lies outside its table."""

    lanes = 1

    def __init__(self, prefix: str = "") -> None:
        super().__init__({})
        self.source, self.storage = CodeText(), Storage(prefix)

    def element(self, view: View, counters: Sequence[str]) -> str:
        """Write the element of a view at these indices, one for each of its axes."""
        if not view.is_constant:
            strides = (stride // view.dtype.itemsize for stride in view.array.strides)
            terms = zip(strides, view.shape, counters, strict=True)
            return self.storage.place(view).element(view, [t for t in terms if t[2] != "0"])
        values = view.array
        for axis in range(values.ndim):  # An axis along which nothing changes is not stored.
            first = values[(*[slice(None)] * axis, slice(1))]
            if np.array_equal(values, np.broadcast_to(first, values.shape), equal_nan=True):
                values = first
        steps = (int(np.prod(values.shape[n + 1 :])) for n in range(values.ndim))
        moving = zip(steps, counters, values.shape, strict=True)
        return self.source.entry(values, linear([(s, i) for s, i, size in moving if size > 1]))

    def checked_index(self, index: str, length: int) -> str:
        """Write the test of an index, which may count from the end, and return it as a counter."""
        self.source.line(f"int64_t at = {index};")
        self.source.line(f"if (at < 0) at += {length};")
        self.source.line(f"if (at < 0 || at >= {length}) return 0;")
        return "(int32_t)at"

    def release_all_but(self, needed: Iterable[View]) -> None:
        self.storage.release_all_but(needed)

    @contextmanager
    def only_if(self, flag: View) -> Iterator[None]:
        with self.source.block(f"if ({self.element(flag, ['0'] * flag.array.ndim)})"):
            yield

    def has_product(self, a: View, b: View) -> bool:
        return a.dtype.kind == "f" and (a.is_constant or b.is_constant)

    def multiply(self, a: View, b: View, bias: View | None = None) -> View:
        if b.is_constant:
            return products.multiply(self, a, b.array, bias)
        turned = bias and bias.expand((*a.shape[:2], b.shape[2])).move(1, 2)
        return products.multiply(self, b.move(1, 2), a.move(1, 2).array, turned).move(1, 2)

    def _allocate(self, count: int, dtype: np.dtype[Any]) -> View:
        return self.storage.allocate(count, dtype)

    def _loop(self, tree: Tree, views: Sequence[View], axes: Sequence[Axis], kind: str) -> None:
        kept, last = (self._by_rows(views, some) for some in (axes[:-1], axes[-1:]))
        axes, source = [*kept, *last], self.source
        sizes = [axis.size for axis in axes]
        out, *inputs = (
            view.map(lambda x, n=n: as_strided(x, sizes, [axis.strides[n] for axis in axes]))  # type: ignore[misc]
            for n, view in enumerate(views)
        )

        def assign(target: str, formula: Tree, counters: list[str], *more: Expression) -> None:
            given = (Expression(self.element(view, counters), view.dtype) for view in inputs)
            value = expression(source, formula, [*given, *more])
            source.line(f"{target} = {value.text};", value.operations)

        if not kind:
            with source.loops(sizes) as counters:
                assign(self.element(out, counters), tree, counters)
            return
        with source.loops(sizes[: len(kept)]) as outer, source.block():
            source.line(f"{type_of(out.dtype)} total = {number(out.dtype.type(NEUTRAL[kind]))};")
            with source.loops(sizes[len(kept) :]) as inner:
                total = Expression("total", out.dtype)
                assign("total", (kind, len(inputs), tree), outer + inner, total)
            source.line(f"{self.element(out, outer + ['0'] * len(last))} = total;")

    def _take(self, out: View, table: View, places: View) -> None:
        source, length = self.source, table.shape[1]
        with source.loops(out.shape[1:2]) as (j,), source.block():
            if places.is_constant:
                at = self.element(constant(places.array.astype(np.int32) % length), ["0", j, "0"])
            else:
                at = self.checked_index(self.element(places, ["0", j, "0"]), length)
            with source.loops(out.shape[::2]) as (i, k):
                source.line(f"{self.element(out, [i, j, k])} = {self.element(table, [i, at, k])};")

    def _by_rows(self, views: Sequence[View], axes: Sequence[Axis]) -> list[Axis]:
        """Split each loop that runs through several rows of a ring, as it wraps between rows."""
        axes = list(axes)
        for n, view in enumerate(views):
            if view.is_constant or not (ring := self.storage.place(view).ring):
                continue
            row = ring.row * view.dtype.itemsize
            for place, axis in reversed(list(enumerate(axes))):
                count, rest = divmod(row, axis.strides[n] or 2 * row)
                if not rest and 1 < count < axis.size and axis.size % count == 0:
                    rows = Axis(axis.size // count, tuple(count * each for each in axis.strides))
                    axes[place : place + 1] = rows, Axis(count, axis.strides)
        return axes
