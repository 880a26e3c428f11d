"""Arranging the rows of a table as recordings, each in the order of time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from wingspan.arrays import Floats, Index
from wingspan.data.series.rhythm import measure
from wingspan.data.table.cells import SENSOR, SESSION, Table
from wingspan.data.table.zones import steady_times

_NEAR = 4  # Times that are this many usual steps apart, or fewer, are neighbours.


@dataclass(frozen=True)
class Layout:
    """The rows of a table as recordings. The other arrays follow `order`."""

    order: Index  # The rows, recording after recording, each in the order of time.
    recording: Index
    steps: Floats | None  # The time since the row before, which is NaN where a recording begins.
    times: Floats | None = None

    @property
    def begins(self) -> NDArray[np.bool_]:
        return np.asarray(np.diff(self.recording, prepend=-1) > 0)

    @property
    def spans(self) -> list[slice]:
        """The places in `order` of each recording."""
        edges = np.append(np.flatnonzero(self.begins), len(self.order)).tolist()
        return [slice(*ends) for ends in pairwise(edges)]


def lay_out(
    table: Table,
    keys: Sequence[str],
    times: Floats | None,
    are_dates: bool,
    may_shake: bool = False,
) -> Layout:
    """Make one recording of the rows that agree on `keys`, unless their clock starts again.

    With `may_shake`, stamps that jitter past each other neither part nor reorder their rows.
    """
    key = np.zeros(len(table), np.intp)
    for name in key_columns(table, keys):
        codes, texts = table.levels(name)
        _, first, key = np.unique(key * len(texts) + codes, return_index=True, return_inverse=True)
        key = np.argsort(np.argsort(first))[key]  # Recordings keep the order of their first rows.
    order = np.argsort(key, kind="stable")
    begins = np.diff(key[order], prepend=-1) > 0
    if times is None:
        return Layout(order, np.cumsum(begins) - 1, None)
    times = times[order]
    sensors = table.levels(SENSOR)[0][order] if SENSOR in table.columns else None
    for start, stop in pairwise(np.append(np.flatnonzero(begins), len(order))):
        own = steady_times(times[start:stop]) if are_dates else times[start:stop]
        shake = _shake(own) if may_shake else 0
        if sensors is not None and _run_on(own, sensors[start:stop]):
            rank = np.argsort(own, kind="stable")
        elif (
            shake and np.diff(own).min() >= -shake and not measure(np.diff(np.sort(own))).is_steady
        ):
            rank = np.arange(len(own))
        else:
            rank = _in_order(own)
        order[start:stop], times[start:stop] = order[start:stop][rank], own[rank]
        begins[start + 1 : stop] = np.diff(times[start:stop]) < -shake
    steps = np.diff(times, prepend=np.nan)
    return Layout(order, np.cumsum(begins) - 1, np.where(begins, np.nan, steps), times)


def key_columns(table: Table, keys: Sequence[str]) -> list[str]:
    """Return the columns of a table that tell its recordings apart."""
    own = [SESSION] if SESSION in table.columns else ["file"] if table.joined else []
    return [name for name in (*own, *keys) if name in table.columns]


def _shake(times: Floats) -> float:
    """Return how far jitter may put a stamp behind the one before it."""
    steps = np.diff(times)
    if not 0 < np.count_nonzero(steps < 0) < 0.4 * len(steps):
        return 0
    usual = np.median(steps)
    return float(max(0, min(10 * np.median(np.abs(steps - usual)), 4 * _NEAR * usual)))


def _run_on(times: Floats, sensors: Index) -> bool:
    """Say whether no sensor's own clock starts again."""
    for own in (times[sensors == each] for each in np.unique(sensors)):
        steps = np.diff(own[_in_order(own)])
        if (steps < -_shake(own)).any():
            return False
    return True


def _in_order(times: Floats) -> Index:
    """Sort the rows, unless the clock restarts and so covers the same times more than once."""
    steps, unchanged = np.diff(times), np.arange(len(times))
    falls = -steps[steps < 0]
    if not len(falls):
        return unchanged
    near = _NEAR * (np.median(np.abs(steps)) or np.abs(steps[steps != 0]).min())
    if not (steps > 0).any():  # The newest row comes first.
        return unchanged[::-1]
    is_shuffled = len(falls) > 0.3 * len(steps) or falls.max() <= near
    if is_shuffled and len(np.unique(times)) > 0.99 * len(times):
        return np.argsort(times, kind="stable")
    # Exports that were joined in the wrong order are stretches that fit together without overlap.
    starts = np.flatnonzero(np.append(True, (steps < 0) | (steps > near)))
    earliest, latest = np.minimum.reduceat(times, starts), np.maximum.reduceat(times, starts)
    rank = np.argsort(earliest, kind="stable")
    overlap = np.minimum(np.maximum.accumulate(latest[rank])[:-1], latest[rank][1:])
    overlap -= earliest[rank][1:]
    shortest = np.minimum((latest - earliest)[rank][:-1], (latest - earliest)[rank][1:])
    fit = (overlap <= np.minimum(near, shortest / 2)).all() and np.diff(earliest[rank]).all()
    return np.argsort(times, kind="stable") if fit else unchanged
