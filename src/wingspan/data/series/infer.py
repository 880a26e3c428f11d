"""Learning the schema of recordings: their channels, rate, kind of labels and window."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wingspan.arrays import Floats
from wingspan.data.collection import Collection
from wingspan.data.series.sampling import Sampling
from wingspan.data.series.schema import Layout, SeriesSchema, as_recording, lay_out
from wingspan.data.table.cells import Table
from wingspan.data.table.infer import infer_schema, reasons_for
from wingspan.data.table.notation import Habits, Notation
from wingspan.data.table.schema import Column, Schema
from wingspan.errors import DataError, OptionError

_LONGEST_DEFAULT = 512


@dataclass(frozen=True)
class Brief:
    """What the user has said about the recordings."""

    targets: Sequence[str]
    keys: Sequence[str]
    clock: str | None
    window: int | None
    horizon: int
    withheld: Mapping[str, str]
    types: Mapping[str, str]


def infer_series(
    found: Collection, brief: Brief, notation: Notation
) -> tuple[SeriesSchema, Layout | None]:
    """Also how the rows lie, if the recordings are in a table."""
    if found.items is not None:
        return _of_arrays(found, brief), None
    table = found.table
    is_date = bool(brief.clock and notation.is_date(table, brief.clock))
    times = notation.times(table, brief.clock, is_date) if brief.clock else None
    layout = lay_out(table, brief.keys, times)
    sampling = None
    if brief.clock and layout.steps is not None:
        sampling = Sampling.learn(layout.steps[~layout.begins], table.source, brief.clock)
    channels, values = _channels(table, brief, layout, notation)

    lengths = np.bincount(layout.recording)
    per_sample = bool(brief.horizon) or len(lengths) == 1 or _changes(table, brief.targets, layout)
    if not per_sample:
        window = _clip_window(lengths)
    elif brief.horizon:
        window = min(int(np.clip(8 * brief.horizon, 32, _LONGEST_DEFAULT)), lengths.max() // 8)
    else:
        window = min(128, int(np.median(lengths)) // 8)
    return SeriesSchema(
        channels,
        brief.targets,
        brief.keys,
        brief.clock,
        is_date,
        sampling,
        _typical_values(values),
        per_sample,
        brief.window or max(2, int(window)),
        brief.horizon,
    ), layout


def _of_arrays(found: Collection, brief: Brief) -> SeriesSchema:
    if brief.horizon:
        raise OptionError("--horizon needs a table with one row for each sample, not windows.")
    recordings = [as_recording(found.items[i], i) for i in range(len(found.table))]
    names = [f"column{i + 1}" for i in range(recordings[0].shape[1])]
    channels = Schema([Column(name, "number") for name in names], {}, names, [], False, Habits())
    window = brief.window or _clip_window(np.array(list(map(len, recordings))))
    fill = _typical_values(
        np.concatenate([r for r in recordings[:1000] if r.shape[1] == len(names)])
    )
    return SeriesSchema(channels, brief.targets, [], None, False, None, fill, False, window, 0)


def _channels(
    table: Table, brief: Brief, layout: Layout, notation: Notation
) -> tuple[Schema, Floats]:
    """The columns that are measurements, and their values."""
    withheld = dict.fromkeys(brief.keys, "tells recordings apart") | dict(brief.withheld)
    withheld |= dict.fromkeys(table.columns.keys() - {*table.own_names, *brief.targets}, "added")
    withheld |= {brief.clock: "the clock"} if brief.clock else {}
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
