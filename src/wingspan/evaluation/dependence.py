"""Which rows depend on each other. It binds every split and every interval."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wingspan.arrays import Index

_MAX_UNITS = 1000
_MAX_BLOCKS = 30


@dataclass(frozen=True)
class Dependence:
    """Each row's group and its time on a calendar that all groups share, where there are any."""

    size: int
    groups: Index | None = None
    times: NDArray[np.float64] | None = None
    order: Index | None = None  # Each sample's place in its recordings. Neighbours are alike.
    gap: float = 0  # The time that must lie between training and validation rows.
    only_copies: bool = False  # Whether the groups are no more than sets of identical examples.

    def take(self, rows: Index) -> Self:
        arrays = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, size=len(rows), **arrays)  # type: ignore[arg-type]

    def units(self) -> Index:
        """Numbers the sets of rows that are resampled together: groups, time blocks or rows."""
        units, times = np.arange(self.size), self.times if self.order is None else self.order
        groups = None if self.only_copies and times is not None else self.groups
        if groups is not None and np.ptp(groups) > 0:
            units = dense(groups)
        elif times is not None and np.ptp(times) > 0:
            units = time_blocks(times, min(_MAX_BLOCKS, round(self.size**0.5) + 1))
        count = int(units.max()) + 1
        # Random bundles of independent units are independent too, and far cheaper to resample.
        return np.asarray(np.random.default_rng(0).permutation(count)[units] % _MAX_UNITS)


def dense(values: np.ndarray) -> Index:
    """Ranks from 0, equal for equal values."""
    return np.unique(values, return_inverse=True)[1]


def time_blocks(times: np.ndarray, count: int) -> Index:
    """Up to `count` consecutive blocks of about equal size. One moment is never cut in two."""
    rank = dense(times)
    sizes = np.bincount(rank)
    if len(sizes) <= count:
        return rank
    middle = np.cumsum(sizes) - sizes / 2
    return dense((middle * count // len(times))[rank])


def restarts(times: NDArray[np.float64], groups: Index) -> bool:
    """Whether a clock starts afresh in each group, near zero, and so is no shared calendar."""
    first = np.full(groups.max() + 1, np.inf)
    np.minimum.at(first, groups, times)
    return bool(np.median(np.abs(first[np.isfinite(first)])) <= max(1, 0.02 * np.ptp(times)))
