"""Importance samples of rows, whose weighted sums estimate sums over all rows."""

import numpy as np

from wingspan.linear import _kernels
from wingspan.linear._design import DesignMatrix
from wingspan.linear._types import Floats, Ints


def sample_rows(design: DesignMatrix, importance: Floats, size: float) -> tuple[Ints, Floats]:
    """About `size` ascending rows, and the reciprocal of each one's chance of being taken."""
    total = importance.sum()
    if len(importance) <= 1.5 * size or total == 0:
        rows = np.flatnonzero(importance > 0)
        return rows, np.ones(len(rows))
    room = int(1.5 * size) + len(design.rare_rows) + 100
    rows, boost = np.empty(room, np.intp), np.empty(room)
    count = _kernels.draw(importance, total / size, design.rare_rows, rows, boost)
    return rows[:count], boost[:count]
