"""Where each view lies in the C program: in scratch memory, in a named array or in a ring."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wingspan.embedded.source import linear
from wingspan.embedded.spelling import type_of
from wingspan.lowering.tape import View

Term = tuple[int, int, str]
"""A loop's stride in elements, its size and its counter."""


@dataclass(frozen=True)
class Wrapping:
    """A ring of `size` elements, whose oldest is at `start`. That is always a multiple of `row`."""

    start: str
    size: int
    row: int

    def index(self, terms: Sequence[Term], offset: int) -> str:
        """Write an index. Loops that stay within a row are left outside the remainder."""
        within = [term for term in terms if term[0] % self.row]
        ends = [stride * (size - 1) for stride, size, _ in within]
        column = offset % self.row
        if min(ends, default=0) < 0 or column + sum(ends) >= self.row:
            within, column = [], 0
        across = [(term[0], term[2]) for term in terms if term not in within]
        start = f"({linear([(1, self.start), *across], offset - column)}) % {self.size}"
        return linear([(1, start), *((stride, i) for stride, _, i in within)], column)


@dataclass(frozen=True)
class Location:
    """A C array, and the NumPy array that stands for it from the index `offset` on."""

    name: str
    standing: np.ndarray
    offset: int = 0
    ring: Wrapping | None = None
    is_scalar: bool = False

    def element(self, view: View, terms: Sequence[Term]) -> str:
        offset = (view.array.ctypes.data - self.standing.ctypes.data) // view.dtype.itemsize
        if self.ring:
            return f"{self.name}[{self.ring.index(terms, offset)}]"
        index = linear([(stride, i) for stride, _, i in terms], self.offset + offset)
        return self.name if self.is_scalar else f"{self.name}[{index}]"


class Storage:
    """Scratch memory is one array for each type, whose name follows `prefix`."""

    def __init__(self, prefix: str) -> None:
        self.scratch: dict[np.dtype[Any], int] = {}
        """The length of each scratch array."""
        self._prefix, self._bases, self._blocks = prefix, list[Location](), list[Location]()
        self._taken: set[int] = set()

    def bind(self, place: Location) -> View:
        """Give a view of an array that the code around the graph declares."""
        self._bases.append(place)
        return View(place.standing, len(self._bases))

    def allocate(self, count: int, dtype: np.dtype[Any]) -> View:
        """Take the first gap that is long enough."""
        taken = (self._blocks[n] for n in self._taken if self._blocks[n].standing.dtype == dtype)
        offset = 0
        for block in sorted(taken, key=lambda block: block.offset):
            if block.offset - offset >= count:
                break
            offset = block.offset + block.standing.size
        self.scratch[dtype] = max(self.scratch.get(dtype, 0), offset + count)
        self._taken.add(len(self._blocks))
        self._blocks.append(
            Location(self._prefix + scratch_name(dtype), np.zeros(count, dtype), offset)
        )
        return View(self._blocks[-1].standing, block=len(self._blocks) - 1)

    def release_all_but(self, needed: Iterable[View]) -> None:
        self._taken &= {view.block for view in needed}

    def place(self, view: View) -> Location:
        return self._bases[view.base - 1] if view.block is None else self._blocks[view.block]


def scratch_name(dtype: np.dtype[Any]) -> str:
    return type_of(dtype).removesuffix("_t") + "s"
