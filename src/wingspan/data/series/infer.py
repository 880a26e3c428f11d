"""Learning the schema of recordings: their channels, rate, kind of labels and window."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from wingspan.arrays import Floats, Index
from wingspan.data.collection import Collection
from wingspan.data.examples import Brief, Examples, Request
from wingspan.data.schema import Learned
from wingspan.data.series.labelling import labelled
from wingspan.data.series.layout import Layout, lay_out
from wingspan.data.series.rate_change import SLOWEST
from wingspan.data.series.rhythm import leading_channel
from wingspan.data.series.sampling import TICKS, Sampling, second_of
from wingspan.data.series.schema import SeriesSchema, as_recording
from wingspan.data.series.sensors import sensor_column, spread
from wingspan.data.table.cells import RECORDING, SENSOR, Table
from wingspan.data.table.column import Column
from wingspan.data.table.dates import DAY
from wingspan.data.table.infer import holds_booleans, infer_schema, reasons_for
from wingspan.data.table.notation import Habits
from wingspan.data.table.schema import TableSchema
from wingspan.data.table.time_of_day import paired_columns, read_time_of_day
from wingspan.errors import DataError, OptionError, counted, listing, warn

log = logging.getLogger(__name__)

_LONGEST_DEFAULT, _LONGEST_CLIP = 512, 2048


def learn_series(found: Collection, brief: Brief) -> Learned:
    """Work out what an example is, and which roles are to bind the splits."""
    roles, layout = brief.roles, None
    if found.items is not None:
        schema = _of_arrays(found, brief)
    else:
        schema, table, layout = _of_table(found.table, brief)
        found = replace(found, table=table)
        roles = replace(roles, time=schema.clock)
        several = bool(layout.recording[-1])
        if several and layout.times is not None and restarts(layout.times, layout.recording):
            roles = replace(roles, time=None)  # It only orders each recording's samples.
        if several and schema.per_sample:
            roles = replace(roles, group=roles.group or RECORDING)
    found = schema.arrange(found, brief.notation, Request(scoring=True), layout)
    return Learned(schema, Examples({"x": found.items}, found.table, brief.notation), roles)


def restarts(times: Floats, groups: Index) -> bool:
    """Say whether a clock starts afresh in each group, near zero, and so is no shared calendar."""
    first = np.full(groups.max() + 1, np.inf)
    np.minimum.at(first, groups, times)
    return bool(np.median(np.abs(first[np.isfinite(first)])) <= max(1, 0.02 * np.ptp(times)))


def _of_table(table: Table, brief: Brief) -> tuple[SeriesSchema, Table, Layout]:
    notation, clock = brief.notation, brief.roles.time
    if clock == "(time)":
        raise OptionError("For recordings, `time` must name a column.")
    is_bare = not table.named and not table.separator
    if is_bare and not (clock or brief.window or brief.horizon or brief.sequence):
        raise OptionError(
            "A 2-D array may be many series or one recording. For many, add a channel axis: "
            "X[:, :, None]. For one, with a row for each sample, pass --window."
        )
    keys = [name for name in (brief.sequence, brief.roles.group) if name]
    clock, time_of_day, times = _clock(table, brief, keys)
    is_date = bool(clock and notation.is_date(table, clock))
    clocks = [name for name in (clock, time_of_day) if name]
    table, sensor = _with_sensors_joined(table, brief, keys, clocks, times)
    if sensor:
        brief = replace(brief, withheld={**brief.withheld, sensor: "names the sensors"})
    layout = lay_out(table, keys, times, is_date, may_shake=True)
    if not brief.horizon:
        given, timing = (brief.labels, brief.unlabelled), (clock, is_date) if clock else None
        table = labelled(table, layout, *given, brief.targets[0], keys, timing)
    channels, values = _channels(table, brief, keys, clocks, layout)

    lengths, sampling, may_retime = np.bincount(layout.recording), None, False
    if clock:
        sampling, may_retime = _sampling(table, brief, layout, values, clock, is_date)
    if sampling and may_retime and layout.steps is not None:  # Count frames rather than rows.
        steps = np.nan_to_num(layout.steps) / sampling.period
        frames = 1 + np.bincount(layout.recording, np.minimum(steps, SLOWEST)).round()
        lengths = np.where(abs(frames / lengths - 1) < 0.1, lengths, frames).astype(np.intp)
    per_sample = bool(brief.horizon or brief.labels) or len(lengths) == 1
    per_sample = per_sample or _changes(table, brief.targets, layout)
    if not per_sample:
        window = _clip_window(lengths)
    elif brief.horizon:
        window = min(int(np.clip(8 * brief.horizon, 32, _LONGEST_DEFAULT)), lengths.max() // 8)
    else:
        window = min(128, int(np.median(lengths)) // 8)
    window = brief.window or max(2, int(window))
    schema = SeriesSchema(
        window,
        channels,
        brief.targets,
        keys,
        clock,
        is_date,
        sampling.bridging(window) if sampling and may_retime else sampling,
        _typical_values(values),
        per_sample,
        brief.horizon or 0,
        time_of_day,
        sensor,
    )
    return schema, table, layout


def _with_sensors_joined(
    table: Table, brief: Brief, keys: Sequence[str], clocks: Sequence[str], times: Floats | None
) -> tuple[Table, str | None]:
    """Return the table with a column for each channel, and any column that named the sensors."""
    shared = [*clocks, *keys, *brief.targets, *brief.withheld]
    if SENSOR in table.columns:
        if times is None:
            sensors = listing(table.levels(SENSOR)[1])
            raise OptionError(
                f"{table.source} has a file for each of the sensors {sensors}. To join them, name "
                "their time column with --time."
            )
        return spread(table, SENSOR, shared), None
    if times is None or brief.horizon:
        return table, None
    column = sensor_column(table, times, keys, brief.targets, {*shared, *brief.types})
    if column:
        log.info(
            f"{column!r} names sensors. If they are separate recordings, pass it to --sequence."
        )
    return spread(table, column, shared) if column else table, column


def _sampling(
    table: Table, brief: Brief, layout: Layout, values: Floats, clock: str, is_date: bool
) -> tuple[Sampling, bool]:
    """Return the rhythm of the clock, and whether it is fine and even enough to put rows on."""
    assert layout.times is not None
    known, recordings = ~np.isnan(values[layout.order]), []
    for span in layout.spans:
        times = layout.times[span]
        lead = (
            None
            if known[span].mean(axis=0).max() > 0.9
            else leading_channel(times, known[span], None)
        )
        recordings.append(np.diff(times if lead is None else times[known[span, lead]]))
    steps, is_one_sensor = (
        np.concatenate(recordings),
        not _takes_turns(table, brief.targets, layout),
    )
    even = Sampling.of_recordings(recordings)
    is_shared = not len(steps) or np.mean(steps == 0) >= 0.3
    is_coarse = is_shared and (not steps.any() or np.median(steps[steps > 0]) in TICKS)
    # Weekends are no lost samples. In a forecast, --horizon counts the rows across such steps.
    is_calendar = even is not None and bool(brief.horizon or (is_date and even.period >= DAY))
    has_pauses = is_calendar and np.quantile(steps, 0.95) > 1.5 * np.median(steps)
    if even is None or is_coarse or has_pauses or (is_shared and not is_one_sensor):
        sampling, may_retime = Sampling.learn(steps, table.source, clock, is_one_sensor), False
        if sampling.tick:
            log.info(f"Rows that share a time in {clock!r} are read as samples of one sensor.")
    else:
        sampling, may_retime = even, True
    second = second_of(clock, is_date, float(layout.times[0]), sampling.period)
    return replace(sampling, second=second), may_retime


def _clock(
    table: Table, brief: Brief, keys: Sequence[str]
) -> tuple[str | None, str | None, Floats | None]:
    """Return the time column, any column with the time of day that completes it, and the times."""
    clock, notation = brief.roles.time, brief.notation
    if not clock:
        return None, None, None
    if pair := paired_columns(table, clock, notation, [*brief.targets, *keys, *brief.withheld]):
        days = notation.times(table, pair[0], is_date=True)
        # One row a day needs no time of day, and a column of them is then a measurement.
        if clock == pair[1] or np.mean(lay_out(table, keys, days, False).steps == 0) > 0.3:
            log.info(f"The time is read from the columns {pair[0]!r} and {pair[1]!r} together.")
            return *pair, days + read_time_of_day(table, pair[1])
    return clock, None, notation.times(table, clock)


def _takes_turns(table: Table, targets: Sequence[str], layout: Layout) -> bool:
    """Say whether rows that share a time differ in a column that could name several sensors."""
    shared = np.flatnonzero(np.asarray(layout.steps == 0))
    if not len(shared) or SENSOR in table.columns:
        return False
    most = 2 * len(table) / (len(table) - len(shared))
    for name in table.own_names:
        if name not in targets and not pa.types.is_floating(table.columns[name].type):
            codes, texts = table.levels(name)
            codes = codes[layout.order]
            is_counter = texts[:5] in (list("01234"), list("12345"))
            if len(texts) <= most and (codes[shared] != codes[shared - 1]).all() and not is_counter:
                return True
    return False


def _of_arrays(found: Collection, brief: Brief) -> SeriesSchema:
    if brief.horizon:
        raise OptionError("--horizon needs a table with one row for each sample, not windows.")
    items = [np.asarray(found.items[i]) for i in range(len(found.table))]
    if _has_channels_first(items, brief.window):
        channels_first = counted(len(items[0]), "channel")
        log.info(f"The recordings are read as (channel, time), with {channels_first}.")
        items = list(map(np.transpose, items))
    recordings = [as_recording(item, i) for i, item in enumerate(items)]
    names = [f"column{i + 1}" for i in range(recordings[0].shape[1])]
    channels = TableSchema(
        [Column(name, "number") for name in names], {}, names, [], False, Habits()
    )
    window = brief.window or _clip_window(np.array(list(map(len, recordings))))
    fill = _typical_values(
        np.concatenate([r for r in recordings[:1000] if r.shape[1] == len(names)])
    )
    return SeriesSchema(window, channels, brief.targets, [], None, False, None, fill, False, 0)


def _has_channels_first(items: Sequence[np.ndarray], window: int | None) -> bool:
    """Say whether recordings have the shape (channel, time), as PyTorch and sktime hold them."""
    if any(item.ndim != 2 or item.dtype.kind not in "buif" for item in items):
        return False
    firsts, lasts = map(set, zip(*(item.shape for item in items), strict=True))
    if len(firsts) > 1 or len(lasts) > 1:  # Only time can differ in length.
        return len(firsts) == 1
    first, last = items[0].shape
    if first >= last or (window and window <= first):
        return False
    # Neighbours in time are alike, and neighbouring channels mostly are not.
    some = np.nan_to_num(np.array(items[:: 1 + len(items) // 100], np.float64))
    across, along = (np.abs(np.diff(some, axis=axis)).sum() / some.size for axis in (1, 2))
    is_smoother = first > 1 and along * last / (last - 1) < 0.7 * across * first / (first - 1)
    if (is_smoother and 2 * first <= last) or (first <= 3 and 8 * first <= last):
        return True
    if 2 * first <= last and not window:
        warn(
            f"Each recording is read as {first} samples of {last} channels. If those are swapped, "
            "transpose the array to (example, time, channel)."
        )
    return False


def _channels(
    table: Table, brief: Brief, keys: Sequence[str], clocks: Sequence[str], layout: Layout
) -> tuple[TableSchema, Floats]:
    """Return the columns that are measurements, and their values."""
    notation = brief.notation
    withheld = dict.fromkeys(keys, "tells recordings apart") | dict(brief.withheld)
    withheld |= dict.fromkeys(table.columns.keys() - {*table.own_names, *brief.targets}, "added")
    withheld |= dict.fromkeys(clocks, "the clock")
    # In a forecast the target's own past is an input.
    fed_back = dict.fromkeys(brief.targets, "number") if brief.horizon else {}
    hidden = [] if brief.horizon else brief.targets
    switches = {name: "number" for name in table.columns if holds_booleans(table, name)}
    types = {**switches, **brief.types, **fed_back}
    schema, _ = infer_schema(table, notation, hidden, withheld, types)
    parsed, left_out = schema.parse(table, notation), dict(schema.left_out)
    for column in schema.columns:
        if column.type != "number" or column.length:
            left_out[column.name] = "not a number"
        elif column.name not in {*fed_back, *brief.types}:
            values = parsed[column.name][layout.order]
            known = ~np.isnan(values)
            steps = np.diff(values[known])[np.diff(layout.recording[known]) == 0]
            if len(steps) and not np.nansum(np.abs(steps)):
                left_out[column.name] = "constant in each recording"
            elif len(steps) and _is_clock(steps):
                left_out[column.name] = "a clock"
    by_name = {column.name: column for column in schema.columns if column.name not in left_out}
    columns = [by_name[name] for name in table.columns if name in by_name]
    if not columns or fed_back.keys() - by_name.keys():
        reasons = reasons_for(left_out)
        raise DataError(f"{table.source} lacks channels to learn from. Left out: {reasons}.")
    layout_names = [name for name in table.own_names if name not in ("(group)", "(weight)")]
    values = np.column_stack([parsed[column.name] for column in columns])
    return replace(schema, columns=columns, left_out=left_out, layout=layout_names), values


def _is_clock(steps: Floats) -> bool:
    usual = np.median(steps)
    return bool(
        usual > 0 and np.mean((steps > 0) & (steps < 2 * usual)) > 0.9 and (steps >= 0).all()
    )


def _changes(table: Table, targets: Sequence[str], layout: Layout) -> bool:
    """Say whether a label changes within a recording, or holds for only a stretch of it."""
    for name in targets:
        codes, texts = table.levels(name)
        codes = codes[layout.order]
        labelled = np.array(list(map(bool, texts)))[codes]
        same_recording = np.diff(layout.recording[labelled]) == 0
        counts = np.bincount(layout.recording, labelled)
        partly = (counts > 1) & (counts < np.bincount(layout.recording))
        if partly.mean() > 0.3 or (np.diff(codes[labelled]) != 0)[same_recording].any():
            return True
    return False


def _clip_window(lengths: np.ndarray) -> int:
    """Take in clips whole, though not a few that are far longer than the rest, nor long ones."""
    if (usual := np.median(lengths)) > _LONGEST_CLIP:
        return _LONGEST_DEFAULT
    return int(np.clip(min(lengths.max(), 4 * usual), 2, _LONGEST_CLIP))


def _typical_values(values: Floats) -> list[float]:
    """Return each channel's mean, which stands in for it until it has had a value."""
    present = np.maximum(np.sum(~np.isnan(values), axis=0), 1)
    return list((np.nansum(values, axis=0) / present).tolist())
