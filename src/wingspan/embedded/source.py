"""The parts of a C file while it is written: constant tables, small functions and statements."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import prod

import numpy as np

from wingspan.embedded.spelling import number, numbers, type_of
from wingspan.lowering.tape import Array

_COUNTERS = "ijklmnpqrtuvwz"
_WHOLE_TYPES = (np.uint8, np.int8, np.uint16, np.int16, np.int32, np.int64)


@dataclass(frozen=True)
class ConstantTable:
    name: str
    values: Array

    @property
    def type(self) -> str:
        return type_of(self.values.dtype)

    def definition(self) -> str:
        head = f"static const {self.type} {self.name}[{self.values.size}]"
        return f"{head} = {{\n{numbers(self.values)}\n}};"


class CodeText:
    """The body of one function, with what it needs around it."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.functions: dict[str, str] = {}
        self.tables: dict[tuple[str, bytes], ConstantTable] = {}
        self.operations = 0
        """The arithmetic of one call, in which a multiplication and its addition count as one."""
        self.rounded_weights = 0
        self._depth, self._turns = 1, list[int]()

    def line(self, text: str, operations: float = 0) -> None:
        """Add a statement that does so many operations each time that it runs."""
        self.lines.append("    " * self._depth + text)
        self.operations += round(operations * prod(self._turns))

    @contextmanager
    def block(self, opening: str = "") -> Iterator[None]:
        self.line(f"{opening} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def loops(self, sizes: Sequence[int]) -> Iterator[list[str]]:
        """Nest a loop for each size, and give the counters. A loop of one turn is left out."""
        before, counters = len(self._turns), []
        with ExitStack() as blocks:
            for size in sizes:
                counters.append(i := _COUNTERS[len(self._turns)] if size > 1 else "0")
                if size > 1:
                    blocks.enter_context(self.block(f"for (int32_t {i} = 0; {i} < {size}; {i}++)"))
                    self._turns.append(size)
            yield counters
        del self._turns[before:]

    def table(self, values: Array) -> ConstantTable:
        """Store an array in flash, once, in the narrowest type that holds it exactly."""
        stored = np.ascontiguousarray(_narrowed(values))
        table = ConstantTable(f"table{len(self.tables)}", stored)
        return self.tables.setdefault((stored.dtype.name, stored.tobytes()), table)

    def entry(self, values: Array, index: str) -> str:
        """Write the element of a constant array at a flat index, in the array's own type."""
        if np.array_equal(values, np.full_like(values, values.flat[0]), equal_nan=True):
            return re.sub(r"^(-.*)", r"(\1)", number(values.flat[0]))
        table, wanted = self.table(values), type_of(values.dtype)
        return ("" if table.type == wanted else f"({wanted})") + f"{table.name}[{index}]"


def linear(terms: Sequence[tuple[int, str]], offset: int = 0) -> str:
    """Write a sum of multiples of counters.

    >>> linear([(8, "i"), (0, "j"), (1, "k"), (3, "0")], 2)
    '8 * i + k + 2'
    """
    parts = [
        counter if step == 1 else f"{step} * {f'({counter})' if ' ' in counter else counter}"
        for step, counter in terms
        if step and counter != "0"
    ]
    return " + ".join([*parts, str(offset)] if offset or not parts else parts)


def _narrowed(values: Array) -> Array:
    if values.dtype.kind != "f":
        low, high = int(values.min()), int(values.max())
        fitting = (t for t in _WHOLE_TYPES if np.iinfo(t).min <= low and high <= np.iinfo(t).max)
        return values.astype(next(fitting))
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    return single if np.array_equal(single, values, equal_nan=True) else values
