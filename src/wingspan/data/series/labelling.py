"""Giving each sample of a recording the label of the interval that it lies in."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from wingspan.arrays import Floats, Index
from wingspan.data.intervals import IGNORE, Intervals, tell_of_rest
from wingspan.data.series.layout import Layout
from wingspan.data.series.rhythm import measure
from wingspan.data.series.sampling import second_of
from wingspan.data.table.cells import SENSOR, SESSION, Table
from wingspan.data.table.dates import DAY
from wingspan.errors import DataError, listing, warn

log = logging.getLogger(__name__)

_LEAST_REACH = 0.002  # Labels that end within this share of a recording are in a larger unit.


def labelled(
    table: Table,
    layout: Layout,
    intervals: Intervals | None,
    unlabelled: str | None,
    target: str,
    keys: Sequence[str],
    clock: tuple[str, bool] | None,
) -> Table:
    """Return the table with its target filled in. `clock` is its name, and whether it is dates."""
    if intervals is not None:
        rows = _interval_rows(table, layout, intervals, keys, clock)
        unlabelled = intervals.background(unlabelled, covered := float(np.mean(rows >= 0)))
        tell_of_rest(covered, unlabelled)
        codes, texts = rows, [*intervals.labels, ""]
    elif target in table.columns and (SENSOR in table.columns or unlabelled not in (None, IGNORE)):
        codes, texts = table.levels(target)
        if SENSOR in table.columns:
            source = _labelling_rows(table, layout, np.array(list(map(bool, texts)))[codes])
            table = replace(
                table, columns={**table.columns, target: table.columns[target].take(source)}
            )
            codes = codes[source]
        if unlabelled in (None, IGNORE):
            return table
    else:
        return table
    cells = pa.array([text or unlabelled or "" for text in texts], pa.large_string())
    columns = {**table.columns, target: cells.take(codes % len(texts))}
    return replace(table, columns=columns, categorical=table.categorical | {target})


def _labelling_rows(table: Table, layout: Layout, has_label: np.ndarray) -> Index:
    """Return each row itself or, if its sensor bears no labels, the latest row of one that does."""
    sensors = table.levels(SENSOR)[0]
    bears = np.isin(sensors, sensors[has_label])[layout.order] | layout.begins
    latest = np.maximum.accumulate(np.where(bears, np.arange(len(bears)), 0))
    return np.asarray(layout.order[latest][np.argsort(layout.order)])


def recording_files(table: Table, rows: Index) -> list[str]:
    """Return the names by which labels may refer to the recording that has these rows."""
    if not table.joined:
        return [table.source] if PurePosixPath(table.source).suffix else []
    files = table.columns["file"].take(rows).unique().to_pylist()
    names = [f"{table.source}/{name}" for name in files]
    if SESSION in table.columns:  # What its files' names have in common, or else their folder.
        words = table.columns[SESSION][rows[0]].as_py()
        names += [words.replace(" ", mark) for mark in ("", "_", "-")]
        names += [str(PurePosixPath(names[0]).parent)]
        names += [
            name.lower().replace(f"{mark}{s}", "")
            for name in names[:1]
            for mark in "_-"
            for s in table.levels(SENSOR)[1]
        ]
    return names


def _interval_rows(
    table: Table,
    layout: Layout,
    intervals: Intervals,
    keys: Sequence[str],
    clock: tuple[str, bool] | None,
) -> Index:
    """Return the interval that each row of the table lies in, or -1."""
    spans, source = layout.spans, intervals.table.source
    firsts = table.take(layout.order[layout.begins])
    keys = [name for name in keys if name in table.columns]
    members = intervals.of_recordings(
        [recording_files(table, layout.order[span]) for span in spans],
        {name: firsts.texts(name) for name in keys},
    )
    intervals.tell_of_unused(members)
    if layout.times is None or intervals.are_counts:
        if intervals.second:
            raise DataError(f"{source} gives times, so name the data's time column with --time.")
        clocks, second = [np.arange(span.stop - span.start, dtype=float) for span in spans], 0.0
    else:
        assert clock is not None
        clocks = [np.maximum.accumulate(layout.times[span]) for span in spans]
        step = measure(np.diff(max(clocks, key=len))).step
        second = second_of(*clock, float(layout.times[0]), step)
    scale, origins = _placing(intervals, members, clocks, second, layout.times is not None)

    found, seen = np.full(len(table), -1), np.zeros(len(intervals.table), np.intp)
    for span, rows, times, origin in zip(spans, members, clocks, origins, strict=True):
        ends = (origin + scale * each[rows] for each in (intervals.starts, intervals.ends))
        starts, stops, owners = intervals.stretches(rows, *ends)
        # A sample on the very start of an interval must not miss it through rounding.
        times = times + max(1e-9 * np.ptp(times), 2 * np.spacing(np.abs(times).max()))
        place = np.searchsorted(starts, times, side="right") - 1
        own = np.where(times < np.append(stops, -np.inf)[place], np.append(owners, -1)[place], -1)
        found[layout.order[span]] = own
        seen[np.unique(own[own >= 0])] += 1
    if np.mean(seen[seen > 0] > 1) > 0.2 and not intervals.are_dates:
        names = listing(["file", *keys] if table.joined else keys) or "that --sequence names"
        raise DataError(
            f"{source} does not say which recording each label is for, and several cover the same "
            f"times. Give it a column that tells them apart: {names}."
        )
    if bare := [span for span in spans if (found[layout.order[span]] < 0).all()]:
        places = [table.place(layout.order[span.start]) for span in bare]
        warn(f"{source} has no label for {len(bare):,} of the recordings, from {places[0]}.")
    return found


def _placing(
    intervals: Intervals,
    members: Sequence[Index],
    clocks: Sequence[Floats],
    second: float,
    may_convert: bool,
) -> tuple[float, Floats]:
    """Return the scale, and each recording's origin, that put the intervals on its clock."""
    first, last = np.array([[times[0], times[-1]] for times in clocks]).T
    owners = np.repeat(np.arange(len(members)), list(map(len, members)))
    rows = np.concatenate(members)
    for scale, origins, words in _readings(intervals, first, second, may_convert):
        starts, ends = (
            origins[owners] + scale * t[rows] for t in (intervals.starts, intervals.ends)
        )
        inside = (ends > first[owners]) & (starts <= last[owners])
        reach = ((ends - first[owners]) / np.maximum(last - first, 1e-300)[owners])[inside]
        share = len(np.unique(rows[inside])) / max(1, len(np.unique(rows)))
        is_sure = intervals.are_dates or (second and intervals.second)
        if share > (0 if intervals.are_dates else 0.5) and (is_sure or reach.max() > _LEAST_REACH):
            if words:
                log.info(f"The times of {intervals.table.source} are read as {words}.")
            if share < 1:
                warn(
                    f"{intervals.table.source}: {1 - share:.0%} of the labels lie outside the data."
                )
            return scale, origins
    raise DataError(
        f"The labels in {intervals.table.source} run from {intervals.starts.min():.12g} to "
        f"{intervals.ends.max():.12g}, but the recordings from {first.min():.12g} to "
        f"{last.max():.12g}. Give them on the clock of --time, or in seconds from each start."
    )


def _readings(
    intervals: Intervals, first: Floats, second: float, may_convert: bool
) -> Iterator[tuple[float, Floats, str]]:
    """Yield the ways to read the intervals' times, the most literal first."""
    zero, own = np.zeros(len(first)), intervals.second
    if not (own and second):
        yield 1, zero, ""
    if not may_convert or intervals.are_counts:
        return
    for scale in [second / (own or 1)] if second else [1e3, 1e6, 1e9]:
        yield scale, zero, "" if own and second else "seconds"
        if not intervals.are_dates:
            if second:
                yield scale, first - first % (DAY * second), "times of day"
            yield scale, first, "counting from each recording's start"
