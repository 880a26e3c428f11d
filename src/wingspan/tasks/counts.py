"""Telling a count from a class code, where a target is a few whole numbers."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.arrays import Floats
from wingspan.data.table.cells import Table
from wingspan.data.table.numbers import read_numbers

_MOST_ROWS, _MOST_COLUMNS = 3000, 40


def meaning(table: Table, name: str, values: Floats) -> Literal["count", "class", "either"]:
    """Judge whole numbers by the shape of their distribution, and by whether their order helps.

    A count starts near zero and thins out into a tail. Codes that were numbered by their frequency
    do too, but then the other columns do not change steadily from one value to the next.
    """
    present = values[~np.isnan(values)]
    distinct = np.unique(present)
    if len(distinct) < 4 or np.ptp(distinct) > 3 * len(distinct):
        return "class"
    counts = np.bincount((present - distinct[0]).astype(np.intp))
    peak = int(counts.argmax())
    # Away from the peak, no value may be commoner than a nearer one by more than chance.
    slopes = (counts[peak::-1], counts[peak:])
    has_one_peak = all(
        (each - np.minimum.accumulate(each) <= 3 * np.sqrt(each) + 0.01 * counts[peak]).all()
        for each in slopes
    )
    thins_out = counts[-1] <= 0.1 * counts[peak] and peak < len(counts) / 2
    starts_low = 0 <= distinct[0] <= (1 if len(distinct) < 10 else peak)
    is_rating = distinct[0] == 1 and distinct[-1] <= 5
    is_ordered = _order_helps(table, name, values)
    if has_one_peak and thins_out and starts_low and not is_rating and is_ordered is not False:
        return "count"
    return "either" if is_ordered else "class"


def _order_helps(table: Table, name: str, values: Floats) -> bool | None:
    """Whether a trend in the value explains most of what it says of the other columns, if any."""
    rows = np.flatnonzero(~np.isnan(values))
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    others = [other for other in table.columns if other != name]
    features = [
        _as_numbers(table.columns[other].take(rows))
        for other in others[:: 1 + len(others) // _MOST_COLUMNS]
    ]
    if not features:
        return None
    x = np.hstack(features)
    x = x[:, np.ptp(x, axis=0) > 0]
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    _, level, sizes = np.unique(values[rows], return_inverse=True, return_counts=True)
    means = np.eye(len(sizes))[level].T @ x / sizes[:, None]
    # Sums of squares, less what chance would give.
    between = sizes @ (means**2).sum(axis=1) - (len(sizes) - 1) * x.shape[1]
    if between <= 6 * np.sqrt(2 * (len(sizes) - 1) * x.shape[1]):
        return None
    trends = (np.cumsum(sizes) - sizes / 2)[level], values[rows]
    explained = max(np.sum((((t - t.mean()) / t.std()) @ x) ** 2) / len(x) for t in trends)
    return bool(explained - x.shape[1] > 0.62 * between)


def _as_numbers(column: pa.Array) -> Floats:
    """Return a column's ranks, or else an indicator of each of its three commonest values."""
    values = max(read_numbers(column).values(), key=lambda each: np.isfinite(each).sum())
    if np.isfinite(values).mean() > 0.7:
        return np.searchsorted(np.sort(values), values).astype(np.float64)[:, None]
    codes = pc.dictionary_encode(column, null_encoding="encode").indices.to_numpy()
    return np.asarray(codes[:, None] == np.argsort(-np.bincount(codes))[:3], np.float64)
