"""Which rows depend on each other. It binds every split and every interval."""

import logging
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wingspan.arrays import Index
from wingspan.data.roles import Roles
from wingspan.data.table.cells import POSITION, Table
from wingspan.data.table.column import canonical
from wingspan.data.table.notation import Notation

log = logging.getLogger(__name__)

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

    @classmethod
    def of(cls, roles: Roles, table: Table, notation: Notation) -> Self:
        groups = times = None
        if roles.group:
            index, texts = table.levels(roles.group)
            groups = dense(np.array([canonical(text) for text in texts], dtype=object))[index]
            if "" in texts:
                log.info(f"Rows with a blank {roles.group!r} count as one group.")
        if roles.time:
            times = notation.times(table, roles.time)
        order = np.asarray(table.columns[POSITION]) if POSITION in table.columns else None
        return cls(len(table), groups, times, order)

    def take(self, rows: Index) -> Self:
        arrays = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, size=len(rows), **arrays)  # type: ignore[arg-type]

    def separated(self, gap: float) -> Self:
        """Keep samples `gap` apart across a split. Without groups, their order is their time."""
        if self.order is None:
            return self
        times = self.order.astype(np.float64) if self.groups is None else self.times
        if self.groups is not None and times is not None and not gap:
            times = _by_session(times, self.groups)
        return replace(self, times=times, gap=gap)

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


def _by_session(times: NDArray[np.float64], groups: Index) -> NDArray[np.float64]:
    """Date each row by its group's start if groups follow one another, to keep them whole."""
    first, last = np.full((2, groups.max() + 1), [[np.inf], [-np.inf]])
    np.minimum.at(first, groups, times)
    np.maximum.at(last, groups, times)
    order = np.argsort(first)
    return first[groups] if (last[order][:-1] < first[order][1:]).all() else times


def dense(values: np.ndarray) -> Index:
    """Return ranks from 0, which are equal for equal values."""
    return np.unique(values, return_inverse=True)[1]


def time_blocks(times: np.ndarray, count: int) -> Index:
    """Up to `count` consecutive blocks of about equal size. One moment is never cut in two."""
    rank = dense(times)
    sizes = np.bincount(rank)
    if len(sizes) <= count:
        return rank
    middle = np.cumsum(sizes) - sizes / 2
    return dense((middle * count // len(times))[rank])
