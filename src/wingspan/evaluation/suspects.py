"""The columns and the row order that may tie rows together, so that a random split flatters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.evaluation import structure
from wingspan.evaluation.dependence import Dependence, dense
from wingspan.evaluation.variables import Variable

_MOST_OF_A_KIND = 3  # Each suspect costs three small fits.
_LEAST_TIMES = 4


@dataclass(frozen=True)
class Suspect:
    """One way to split more strictly than at random."""

    by: Literal["group", "time", "order"]
    column: str | None  # The row order has none.
    values: Floats  # Each row's group or time, or NaN if that is blank.

    @property
    def keys(self) -> Floats:
        """A row without a group is its own group, and one without a time comes first."""
        if self.by == "group":
            return structure.groups_of(self.values).astype(np.float64)
        return undated_first(self.values)

    def bind(self, dependence: Dependence) -> Dependence:
        """Return the dependence between rows once this suspect binds their splits."""
        if self.by == "group":
            return replace(dependence, groups=dense(self.keys), only_copies=False)
        return replace(dependence, times=self.keys)


def undated_first(times: Floats) -> Floats:
    """Put rows without a time before all others, so that they are never validated on."""
    return np.where(np.isnan(times), -1e18, times)


def row_order(size: int) -> Suspect:
    return Suspect("order", None, np.arange(size, dtype=np.float64))


def clocks(columns: Sequence[Variable]) -> list[Suspect]:
    """Return the columns that may say when each row was observed, with dates first."""
    found = [
        column
        for column in columns
        if structure.is_clock(column)
        and np.isnan(column.values).mean() <= 0.2
        and len(np.unique(column.values[~np.isnan(column.values)])) >= _LEAST_TIMES
    ]
    found.sort(key=lambda column: column.type != "date")
    return [Suspect("time", column.name, column.values) for column in found[:_MOST_OF_A_KIND]]


def identifiers(found: Sequence[Variable]) -> list[Suspect]:
    """Keep the identifiers that are sure enough to split by."""
    sure = [each for each in found if structure.is_named(each) or _is_even(each)]
    return [Suspect("group", each.name, each.at(slice(None))) for each in sure[:_MOST_OF_A_KIND]]


def _is_even(column: Variable) -> bool:
    """People and things have similar numbers of rows, while some categories are far commoner."""
    values = column.at(slice(None))
    sizes = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    return bool(sizes.max() <= 8 * sizes.mean())


def crossed(columns: Sequence[Variable]) -> list[Variable]:
    """Find users and items, if each row is one pair of them. New rows pair the same ones anew."""
    users = [column for column in columns if structure.names_people(column)]
    items = [column for column in columns if structure.names_items(column)]
    for user in users[:_MOST_OF_A_KIND]:
        for item in items[:_MOST_OF_A_KIND]:
            first, second = (dense(each.values) for each in (user, item))
            counts = int(first.max()) + 1, int(second.max()) + 1
            pairs = len(np.unique(first * counts[1] + second))
            if min(counts) >= 15 and pairs >= max(0.7 * len(first), 2 * max(counts)):
                return [user, item]
    return []


def is_sorted(values: Floats | Index, are_levels: bool) -> bool:
    """Say whether the rows are sorted by these values, in one run or in two that were joined."""
    values = values[~np.isnan(values)]
    rises, falls = np.sum(np.diff(values) > 0), np.sum(np.diff(values) < 0)
    if are_levels:  # Their codes may be in any order.
        changes = rises + falls
        return bool(0 < changes < len(values) / 2 and changes < 2 * len(np.unique(values)))
    return bool(rises + falls and min(rises, falls) <= 1)


def sorts_rows(column: Variable) -> bool:
    """Say whether an input that tells no time explains the order of the rows."""
    if column.type not in ("number", "category") or structure.tells_time(column):
        return False
    are_levels = column.type == "category"
    # Looking at some rows first spares a long table a pass over each of its columns.
    some = column.values[:: 1 + len(column.values) // 2000]
    if not are_levels and not is_sorted(some, are_levels):
        return False
    # A value that hardly varies may lie in a few runs by chance, and explains little.
    is_varied = np.unique(some, return_counts=True)[1].max() < 0.9 * len(some)
    return bool(is_varied) and is_sorted(column.values, are_levels)
