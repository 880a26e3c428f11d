"""Which rows depend on each other. It binds every split and every interval."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from wingspan.data.timeline import Timeline

Index = NDArray[np.intp]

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

    def take(self, rows: Index) -> Self:
        arrays = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, size=len(rows), **arrays)  # type: ignore[arg-type]

    def units(self) -> Index:
        """Numbers the sets of rows that are resampled together: groups, time blocks or rows."""
        units, times = np.arange(self.size), self.times if self.order is None else self.order
        if self.groups is not None and np.ptp(self.groups) > 0:
            units = dense(self.groups)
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


def copy_groups(x: Any) -> Index | None:
    """Groups of identical examples, such as one image under two names."""
    examples = x.glimpses() if isinstance(x, Timeline) else (x[i] for i in range(len(x)))
    digests = [hashlib.blake2b(each.tobytes(), digest_size=8).digest() for each in examples]
    groups = dense(np.array(digests))
    return groups if 4 <= groups.max() < len(x) - 1 else None


def twin_groups(x: NDArray[np.float64]) -> Index | None:
    """Groups of identical rows, unless columns are so coarse that chance explains them."""
    hashes = np.zeros(len(x), dtype=np.uint64)
    chance = 1.0  # That two rows would be equal if the columns were independent.
    for column in x.T:
        bits = np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64)
        hashes = (hashes ^ bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
        counts = np.unique(bits[:: max(1, len(x) // 10_000)], return_counts=True)[1]
        chance *= float(np.sum((counts / counts.sum()) ** 2))
    groups = dense(hashes)
    repeats = len(x) - (groups.max() + 1)
    expected = chance * len(x) ** 2 / 2
    return groups if repeats > 2 * expected and groups.max() >= 4 else None
