"""Importance samples of rows, whose weighted sums estimate sums over all rows."""

import numpy as np

from wingspan.linear._design import DenseDesign, Design
from wingspan.linear._types import Floats, Ints


def sample_rows(design: Design, importance: Floats, size: int) -> tuple[Ints, Floats]:
    """About `size` ascending rows, and the reciprocal of each one's chance of being taken.

    Sparse rows are all taken: they are cheap, and most of their columns are rare.
    """
    total = importance.sum()
    if len(importance) <= 1.5 * size or total == 0 or not isinstance(design, DenseDesign):
        rows = np.flatnonzero(importance > 0)
        return rows, np.ones(len(rows))
    chance = importance * (size / total)
    rare = design.rare_rows
    chance[rare] = importance[rare] > 0
    # A fixed seed makes a fit a function of its data alone.
    rows = np.flatnonzero(np.random.default_rng(0).random(len(chance)) < chance)
    return rows, 1 / np.minimum(chance[rows], 1.0)
