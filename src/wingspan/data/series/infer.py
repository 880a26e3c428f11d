"""Learning the schema of recordings: their channels, rate, kind of labels and window."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.data.collection import Collection
from wingspan.data.examples import Brief, Examples
from wingspan.data.schema import Learned
from wingspan.data.series.sampling import Sampling
from wingspan.data.series.schema import Layout, SeriesSchema, as_recording, lay_out
from wingspan.data.table.cells import RECORDING, Table
from wingspan.data.table.infer import infer_schema, reasons_for
from wingspan.data.table.notation import Habits
from wingspan.data.table.schema import Column, TableSchema
from wingspan.errors import DataError, OptionError

_LONGEST_DEFAULT = 512


def learn_series(found: Collection, brief: Brief) -> Learned:
    """Work out what an example is, and which roles are to bind the splits."""
    roles, layout = brief.roles, None
    if found.items is not None:
        schema = _of_arrays(found, brief)
    else:
        schema, layout = _of_table(found.table, brief)
        several = bool(layout.recording[-1])
        if several and layout.times is not None and restarts(layout.times, layout.recording):
            roles = replace(roles, time=None)  # It only orders each recording's samples.
        if several and schema.per_sample:
            roles = replace(roles, group=roles.group or RECORDING)
    found = schema.arrange(found, brief.notation, scoring=True, layout=layout)
    return Learned(schema, Examples({"x": found.items}, found.table, brief.notation), roles)


def restarts(times: Floats, groups: Index) -> bool:
    """Whether a clock starts afresh in each group, near zero, and so is no shared calendar."""
    first = np.full(groups.max() + 1, np.inf)
    np.minimum.at(first, groups, times)
    return bool(np.median(np.abs(first[np.isfinite(first)])) <= max(1, 0.02 * np.ptp(times)))


def _of_table(table: Table, brief: Brief) -> tuple[SeriesSchema, Layout]:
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
    is_date = bool(clock and notation.is_date(table, clock))
    layout = lay_out(table, keys, notation.times(table, clock, is_date) if clock else None)
    sampling = None
    if clock and layout.steps is not None:
        sampling = Sampling.learn(layout.steps[~layout.begins], table.source, clock)
    channels, values = _channels(table, brief, keys, layout)

    lengths = np.bincount(layout.recording)
    per_sample = bool(brief.horizon) or len(lengths) == 1 or _changes(table, brief.targets, layout)
    if not per_sample:
        window = _clip_window(lengths)
    elif brief.horizon:
        window = min(int(np.clip(8 * brief.horizon, 32, _LONGEST_DEFAULT)), lengths.max() // 8)
    else:
        window = min(128, int(np.median(lengths)) // 8)
    return SeriesSchema(
        brief.window or max(2, int(window)),
        channels,
        brief.targets,
        keys,
        clock,
        is_date,
        sampling,
        _typical_values(values),
        per_sample,
        brief.horizon or 0,
    ), layout


def _of_arrays(found: Collection, brief: Brief) -> SeriesSchema:
    if brief.horizon:
        raise OptionError("--horizon needs a table with one row for each sample, not windows.")
    recordings = [as_recording(found.items[i], i) for i in range(len(found.table))]
    names = [f"column{i + 1}" for i in range(recordings[0].shape[1])]
    channels = TableSchema(
        [Column(name, "number") for name in names], {}, names, [], False, Habits()
    )
    window = brief.window or _clip_window(np.array(list(map(len, recordings))))
    fill = _typical_values(
        np.concatenate([r for r in recordings[:1000] if r.shape[1] == len(names)])
    )
    return SeriesSchema(window, channels, brief.targets, [], None, False, None, fill, False, 0)


def _channels(
    table: Table, brief: Brief, keys: Sequence[str], layout: Layout
) -> tuple[TableSchema, Floats]:
    """The columns that are measurements, and their values."""
    notation, clock = brief.notation, brief.roles.time
    withheld = dict.fromkeys(keys, "tells recordings apart") | dict(brief.withheld)
    withheld |= dict.fromkeys(table.columns.keys() - {*table.own_names, *brief.targets}, "added")
    withheld |= {clock: "the clock"} if clock else {}
    # In a forecast the target's own past is an input.
    fed_back = dict.fromkeys(brief.targets, "number") if brief.horizon else {}
    hidden = [] if brief.horizon else brief.targets
    schema, _ = infer_schema(table, notation, hidden, withheld, {**brief.types, **fed_back})
    parsed, left_out = schema.parse(table, notation), dict(schema.left_out)
    for column in schema.columns:
        if column.type != "number":
            left_out[column.name] = "not a number"
        elif column.name not in {*fed_back, *brief.types}:
            steps = np.diff(parsed[column.name][layout.order])[~layout.begins[1:]]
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
    """Whether a label changes within a recording, or holds for only a stretch of it."""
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
    return int(np.clip(np.median(lengths), 2, _LONGEST_DEFAULT))


def _typical_values(values: Floats) -> list[float]:
    """Return each channel's mean, which stands in for it until it has had a value."""
    present = np.maximum(np.sum(~np.isnan(values), axis=0), 1)
    return list((np.nansum(values, axis=0) / present).tolist())
