"""Importance samples of rows, whose weighted sums estimate sums over all rows."""

import numpy as np

from wingspan.linear._design import DenseDesign, Design, blocks
from wingspan.linear._types import Floats, Ints


def sample_rows(design: Design, importance: Floats, size: float) -> tuple[Ints, Floats]:
    """About `size` ascending rows, and the reciprocal of each one's chance of being taken.

    Sparse rows are all taken: they are cheap, and most of their columns are rare.
    """
    total = importance.sum()
    if len(importance) <= 1.5 * size or total == 0 or not isinstance(design, DenseDesign):
        rows = np.flatnonzero(importance > 0)
        return rows, np.ones(len(rows))
    certain = total / size  # A row of this importance is always taken.
    generator = np.random.default_rng(0)  # A fit is then a function of its data alone.
    taken = np.empty(len(importance), bool)
    for run in blocks(0, len(importance), 4):
        taken[run] = generator.random(run.stop - run.start) * certain < importance[run]
    rare = design.rare_rows[importance[design.rare_rows] > 0]
    taken[rare] = True
    rows = np.flatnonzero(taken)
    boost = np.maximum(certain / importance[rows].clip(min=1e-200 * certain), 1.0)
    boost[np.searchsorted(rows, rare)] = 1.0
    return rows, boost
