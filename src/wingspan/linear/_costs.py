"""Estimates of time, by which solvers are chosen. Their unit is one multiply-add of a pass."""

import numpy as np

from wingspan.linear._design import DenseDesign, DesignMatrix
from wingspan.pacing import seconds_left

MAX_CELLS = 2**24  # A stored factor, or a table of rows by classes, may take 128 MB.
_A_SECOND = 2e9  # One core gets through about this many units.
_BLAS_SPEEDUP = 25  # A matrix product does this many multiply-adds in one unit.
_QUICK_DECOMPOSITION = 1e10  # An SVD of this many multiply-adds takes about a second.


def affordable_cost() -> float:
    """Return the cost that there is time for. A second's worth is always allowed."""
    return max(seconds_left(), 1) * _A_SECOND


def can_decompose(rows: int, columns: int) -> bool:
    """Say whether to start an SVD. It cannot be interrupted, so a time limit needs a quick one."""
    work = min(rows, columns) * (rows * columns + 10 * min(rows, columns) ** 2)
    return work <= _QUICK_DECOMPOSITION or seconds_left() == np.inf


def factor_cost(order: int) -> float:
    return order**3 / _BLAS_SPEEDUP


def gram_cost(design: DesignMatrix, size: float) -> float:
    rows = min(design.n_rows, size)
    if isinstance(design, DenseDesign):
        return rows * design.row_cost * (design.row_cost / _BLAS_SPEEDUP + 2)
    return rows * design.row_cost**2 / 6
