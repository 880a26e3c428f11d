"""Arithmetic on the values of an ONNX graph, written as it is for NumPy arrays of float64."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wingspan.graph import Graph

TINY = 1e-37  # ONNX Runtime drops the addition of a number that is zero in single precision.
_END = 2**62


@dataclass(frozen=True, eq=False)
class Term:
    """A tensor in a graph. A comparison gives zeros and ones, so it can be used as a factor."""

    graph: Graph
    name: str

    __array_ufunc__ = None  # An array on the left of an operator then defers to this class.

    def op(self, kind: str, *others: "Operand", **attributes: Any) -> "Term":
        return Term(self.graph, self.graph.op(kind, self.name, *map(_input, others), **attributes))

    def like(self, other: "Operand") -> "Term":
        """Return a number or an array as a value of the same graph."""
        if isinstance(other, Term):
            return other
        return Term(self.graph, self.graph.constant(np.asarray(other, np.float64)))

    def __add__(self, other: "Operand") -> "Term":
        return self.op("Add", self.like(other))

    def __sub__(self, other: "Operand") -> "Term":
        return self.op("Sub", self.like(other))

    def __mul__(self, other: "Operand") -> "Term":
        return self.op("Mul", self.like(other))

    def __truediv__(self, other: "Operand") -> "Term":
        return self.op("Div", self.like(other))

    def __matmul__(self, other: "Operand") -> "Term":
        return self.op("MatMul", self.like(other))

    def __rsub__(self, other: "Operand") -> "Term":
        return self.like(other) - self

    def __rtruediv__(self, other: "Operand") -> "Term":
        return self.like(other) / self

    __radd__, __rmul__ = __add__, __mul__

    def __gt__(self, other: "Operand") -> "Term":
        return self.op("Greater", self.like(other)).cast(np.float64)

    def __abs__(self) -> "Term":
        return self.op("Abs")

    def __getitem__(self, index: tuple[slice | None, ...]) -> "Term":
        """Slice some axes, and add a new one for each None."""
        parts = [part for part in index if part is not None]
        cuts = [(p.start or 0, _END if p.stop is None else p.stop, k) for k, p in enumerate(parts)]
        cuts = [cut for cut in cuts if cut[:2] != (0, _END)]
        value = self.op("Slice", *np.array(cuts).T) if cuts else self
        new = [axis for axis, part in enumerate(index) if part is None]
        return value.op("Unsqueeze", new) if new else value

    def take(self, places: "Operand", axis: int = 1) -> "Term":
        return self.op("Gather", places, axis=axis)

    def take_along(self, places: "Term") -> "Term":
        """Pick from each row the entries at that row's own places."""
        return self.op("GatherElements", places.cast(np.int64), axis=1)

    def cast(self, dtype: type) -> "Term":
        return Term(self.graph, self.graph.cast(self.name, dtype))

    def reshape(self, *shape: int) -> "Term":
        return self.op("Reshape", shape)

    def transpose(self, *axes: int) -> "Term":
        return self.op("Transpose", perm=axes)

    def pad(self, before: int, after: int = 0, value: float = 0) -> "Term":
        """Lengthen the second axis."""
        return self.op("Pad", [before, after], float(value), [1]) if before or after else self

    def sum(self, axis: int = 1) -> "Term":
        """Reduce an axis to a length of one, as the other reductions do."""
        return self.op("ReduceSum", [axis])

    def mean(self, axis: int = 1) -> "Term":
        return self.op("ReduceMean", [axis])

    def max(self, axis: int = 1) -> "Term":
        return self.op("ReduceMax", [axis])

    def min(self, axis: int = 1) -> "Term":
        return self.op("ReduceMin", [axis])

    def average(self, weights: "Term", axis: int = 1) -> "Term":
        """Return the weighted mean, which is zero where there is no weight."""
        return (self * weights).sum(axis) / (weights.sum(axis) + TINY)

    def cumsum(self) -> "Term":
        return self.op("CumSum", 1)

    def at_least(self, other: "Operand") -> "Term":
        return self.op("Max", self.like(other))

    def at_most(self, other: "Operand") -> "Term":
        return self.op("Min", self.like(other))

    def clip(self, size: float) -> "Term":
        return self.op("Clip", -float(size), float(size))

    def square(self) -> "Term":
        return self * self

    def sqrt(self) -> "Term":
        return self.op("Sqrt")

    def exp(self) -> "Term":
        return self.op("Exp")

    def log(self) -> "Term":
        return self.op("Log")

    def floor(self) -> "Term":
        return self.op("Floor")

    def modulo(self, divisor: float) -> "Term":
        return self - (self / divisor).floor() * divisor

    def where(self, condition: "Term", other: "Operand") -> "Term":
        """Keep the entries at which `condition` is not zero, and take `other` elsewhere."""
        return condition.cast(np.bool_).op("Where", self, self.like(other))

    def observed(self) -> tuple["Term", "Term"]:
        """Return the entries with zero for each missing one, and a one for each of the others."""
        is_missing = self.op("IsNaN")
        return is_missing.op("Where", 0.0, self), is_missing.op("Not").cast(np.float64)

    def one_hot(self, levels: int) -> "Term":
        """Spread codes along a last axis, which must have a length of one."""
        return self.op("Equal", np.arange(levels, dtype=np.float64)).cast(np.float64)


Operand = Term | ArrayLike


def _input(operand: Operand) -> ArrayLike:
    return operand.name if isinstance(operand, Term) else operand


def join(values: Sequence[Term], axis: int = -1) -> Term:
    return values[0].op("Concat", *values[1:], axis=axis)
