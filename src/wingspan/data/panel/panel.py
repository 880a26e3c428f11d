"""Many series in one array, and the windows on them from which forecasts are made.

A *key* names one period of one series: the series' number is in its high bits, and the periods
since that series began are in the low ones. Only the rows that exist are held, so a missing period
costs nothing, however long the gap.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from wingspan.arrays import Floats, Index

SERIES_SHIFT = 40
LONGEST = 2 ** (SERIES_SHIFT - 1)  # The periods of a series, which leaves room between two.


@dataclass(frozen=True)
class Panel:
    keys: NDArray[np.int64]  # These rise.
    times: Floats  # Seconds since 1970 on the local clock, or the numbers of the time column.
    values: Floats  # The targets come first, and then the other columns. NaN is a missing value.
    targets: int
    offsets: Floats | None = None  # How far each time is ahead of UTC, if it says so.
    weights: Floats | None = None

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def bounds(self) -> Index:
        """The first row of each series, and then the number of rows."""
        count = (int(self.keys[-1]) >> SERIES_SHIFT) + 1
        return np.searchsorted(self.keys, np.arange(count + 1) << SERIES_SHIFT)

    @property
    def count(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def is_observed(self) -> NDArray[np.bool_]:
        """Whether each row has a value of some target."""
        return np.asarray(~np.isnan(self.values[:, : self.targets]).all(axis=1))

    @cached_property
    def ends(self) -> Index:
        """Each series' last row that has a target, or -1 if it has none."""
        ends, unseen = self.bounds[1:] - 1, np.flatnonzero(~self.is_observed)
        if len(unseen):
            runs = unseen[np.diff(unseen, prepend=-2) > 1]
            is_late = ~self.is_observed[ends]
            ends[is_late] = runs[np.searchsorted(runs, ends[is_late], side="right") - 1] - 1
        return np.where(ends >= self.bounds[:-1], ends, -1)

    @property
    def lengths(self) -> Index:
        """The periods of each series, up to its last target."""
        spans = self.keys[self.ends] - self.keys[self.bounds[:-1]] + 1
        return np.where(self.ends < 0, 0, spans)

    def series(self, rows: Index | slice) -> Index:
        return self.keys[rows] >> SERIES_SHIFT

    def find(self, keys: NDArray[np.int64]) -> Index:
        """Return the row of each key, or -1 where that period is missing."""
        rows = np.searchsorted(self.keys, keys).clip(max=len(self) - 1)
        return np.where(self.keys[rows] == keys, rows, -1)

    def window(self, rows: Index, first: int, last: int, columns: slice) -> Floats:
        """Return the periods from `first` to `last`, counted from each row, with NaN for gaps."""
        start, length = self.keys[rows] + first, last - first + 1
        near = np.searchsorted(self.keys, start)[:, None] + np.arange(length)
        places = np.take(self.keys, near, mode="clip") - start[:, None]
        source = self.values[:, columns]
        # A row that lies outside the window goes to a spare place at its end.
        found = np.full((len(rows), length + 1, source.shape[1]), np.nan)
        places[(places < 0) | (places > length)] = length
        found[np.arange(len(rows))[:, None], places] = source[near.clip(max=len(self) - 1)]
        return found[:, :length]

    def of_series(self, chosen: Index) -> Self:
        """Return some of the series, numbered afresh. `chosen` rises."""
        sizes = np.diff(self.bounds)[chosen]
        shift = self.bounds[chosen] - (np.cumsum(sizes) - sizes)
        rows = np.arange(sizes.sum()) + np.repeat(shift, sizes)
        renumbered = np.repeat(np.arange(len(chosen)) - chosen, sizes) << SERIES_SHIFT
        return replace(
            self,
            keys=self.keys[rows] + renumbered,
            times=self.times[rows],
            values=self.values[rows],
            offsets=None if self.offsets is None else self.offsets[rows],
            weights=None if self.weights is None else self.weights[rows],
        )

    def naive_errors(self, rows: Index, lag: int) -> Floats:
        """Return the mean absolute change over `lag` periods up to each row, as MASE divides by.

        A history that is too short for the lag takes its change over one period. One that has not
        changed at all gets NaN.
        """
        earlier, targets = self.find(self.keys - lag), self.values[:, : self.targets]
        changes = np.where(earlier[:, None] < 0, np.nan, np.abs(targets - targets[earlier]))
        totals, counts = np.nan_to_num(changes), np.isfinite(changes).astype(np.float64)
        for series in np.unique(self.series(rows)).tolist():  # One sum would lose small series.
            for running in (totals, counts):
                part = running[self.bounds[series] : self.bounds[series + 1]]
                np.cumsum(part, axis=0, out=part)
        found = np.where(totals[rows] > 0, totals[rows] / np.maximum(counts[rows], 1), np.nan)
        if lag > 1 and not counts[rows].all():
            return np.where(counts[rows] > 0, found, self.naive_errors(rows, 1))
        return found


@dataclass(frozen=True)
class Windows:
    """A window for each of some rows. It is gathered only when a batch of them is asked for."""

    panel: Panel
    rows: Index
    first: int
    last: int
    columns: slice

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> Floats:
        return self.panel.window(self.rows[rows], self.first, self.last, self.columns)

    def subset(self, rows: Index) -> Self:
        return replace(self, rows=self.rows[rows])

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), self.last - self.first + 1, self.columns.stop - self.columns.start

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.panel.values.dtype

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))
