"""Learning the schema of series to forecast: their clock, their columns' uses and their window."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import numpy as np

from wingspan.data.examples import Brief
from wingspan.data.panel.clock import Clock, find_clock
from wingspan.data.panel.frequency import WEEK, YEAR, Frequency
from wingspan.data.panel.panel import Panel
from wingspan.data.panel.rows import PIECE_ROWS, History, PanelReader, pieces
from wingspan.data.panel.schema import ForecastSchema
from wingspan.data.panel.seasons import find_seasons
from wingspan.data.table.cells import Table
from wingspan.data.table.column import Column
from wingspan.data.table.dates import DAY
from wingspan.data.table.infer import holds_booleans, infer_schema
from wingspan.data.table.schema import TableSchema
from wingspan.errors import DataError, OptionError, counted, listing

_LONGEST_DEFAULT = 2200
# For each part of the calendar: the longest period that it tells apart, and its cycle.
_CALENDAR = {
    "hour": (DAY / 2, DAY),
    "weekday": (DAY, WEEK),
    "day_of_month": (DAY, YEAR / 3),
    "day_of_year": (YEAR / 2, YEAR),
}


def learn_history(
    head: Table, rest: Iterable[Table], brief: Brief
) -> tuple[ForecastSchema, History]:
    """Read a table whose first rows are `head`. Those settle the types of its columns."""
    assert brief.horizon
    probe = next(pieces([head]))
    keys = [name for name in (brief.sequence, brief.roles.group) if name]
    clock = find_clock(probe, brief, ["file", *keys] if head.joined else keys)
    if head.joined and not _are_parts(head, keys, clock, brief):
        keys = ["file", *keys]
    columns = _columns(probe, brief, keys, clock)
    reader = PanelReader(columns, keys, clock)
    for table in pieces(chain([head], rest)):
        reader.add(table, brief.notation, brief.roles.weight)
    history, frequency = reader.history(None)
    panel, longest = history.panel, int(history.panel.lengths.max())
    if longest < brief.horizon + 3:
        raise DataError(
            f"The longest series in {history.source} spans {counted(longest, frequency.noun)}, "
            f"and a backtest of --horizon {brief.horizon} needs {brief.horizon + 3:,}. Add "
            "history, or shorten the horizon."
        )

    uses = _uses(panel, columns, brief)
    order = [k for use in ("x", "past", "known", "static") for k, u in enumerate(uses) if u == use]
    if order != list(range(len(uses))):
        history = replace(history, panel=replace(panel, values=panel.values[:, order]))
    counters = [c.name for c, use in zip(columns.columns, uses, strict=True) if use == "counter"]
    left_out = {**columns.left_out, **dict.fromkeys(counters, "counts the periods")}
    columns = replace(columns, columns=[columns.columns[k] for k in order], left_out=left_out)

    seasons = find_seasons(panel, frequency.cycles)
    window = brief.window or _window(seasons, brief.horizon, longest)
    return ForecastSchema(
        columns,
        uses.count("past"),
        uses.count("known"),
        keys,
        clock,
        frequency,
        [season for season in seasons if season <= window],
        _calendar(frequency, longest),
        window,
        brief.horizon,
    ), history


def _are_parts(table: Table, keys: list[str], clock: Clock | None, brief: Brief) -> bool:
    """Say whether a folder's files are parts of one table, in which no series repeats a time."""
    if not clock:
        return False
    times, files = clock.read(table, brief.notation)[0], table.levels("file")[0]
    if keys:
        rows = np.column_stack([times, *(table.levels(key)[0] for key in keys)])
        return len(np.unique(rows, axis=0)) > 0.99 * len(rows)
    starts = np.flatnonzero(np.diff(files, prepend=-1))
    first, last = np.minimum.reduceat(times, starts), np.maximum.reduceat(times, starts)
    return bool((np.sort(first)[1:] >= np.sort(last)[:-1]).all())


def _columns(table: Table, brief: Brief, keys: list[str], clock: Clock | None) -> TableSchema:
    """Return the targets, and then the other columns that hold numbers or categories."""
    withheld = dict.fromkeys(table.columns.keys() - {*table.own_names, *brief.targets}, "added")
    withheld |= dict.fromkeys(keys, "tells series apart") | dict(brief.withheld)
    times = clock.columns if clock else []
    withheld |= {name: "time" for name in times if name not in brief.known or name == times[0]}
    for name in brief.known:
        if name in withheld or name in brief.targets:
            raise OptionError(f"--known {name}: that column has another role. Give it only one.")
    switches = {name: "number" for name in table.columns if holds_booleans(table, name)}
    types = {**switches, **brief.types, **dict.fromkeys(brief.targets, "number")}
    if any(brief.types.get(name, "number") != "number" for name in brief.targets):
        raise OptionError("--horizon forecasts numbers, so --type cannot change the target.")
    schema, _ = infer_schema(table, brief.notation, [], withheld, types)
    usable = {
        column.name: column
        for column in schema.columns
        if column.type in ("number", "category") and not column.length
    }
    left_out = {
        c.name: "not a number or a category" for c in schema.columns if c.name not in usable
    }
    left_out |= schema.left_out
    if len(table) == PIECE_ROWS:  # A plan or a target may not begin until later rows.
        late = [name for name in (*brief.known, *brief.targets) if left_out.pop(name, None)]
        usable |= {name: Column(name, "number") for name in late}
    if lacking := [name for name in brief.targets if name not in usable]:
        raise DataError(
            f"{table.source}: there is nothing to forecast in {listing(lacking)}, which is "
            f"{left_out[lacking[0]]}."
        )
    others = [name for name in table.columns if name in usable and name not in brief.targets]
    return replace(
        schema,
        columns=[usable[name] for name in (*brief.targets, *others)],
        left_out=left_out,
        layout=list(dict.fromkeys([*table.own_names, *brief.targets])),
        targets=brief.targets,
    )


def _uses(panel: Panel, columns: TableSchema, brief: Brief) -> list[str]:
    """Name the input that each column belongs to. Only the user can say what is known ahead."""
    uses, starts = [], panel.bounds[:-1]
    for column, values in zip(columns.columns, panel.values.T, strict=True):
        if column.name in brief.targets or column.name in brief.known:
            uses.append("known" if column.name in brief.known else "x")
        elif not (np.fmax.reduceat(values, starts) > np.fmin.reduceat(values, starts)).any():
            uses.append("static")
        else:
            periods, steps = np.diff(panel.keys[:PIECE_ROWS]), np.diff(values[:PIECE_ROWS])
            steps = steps[periods == 1]
            counts = len(steps) and steps[0] > 0 and (steps == steps[0]).all()
            uses.append("counter" if counts and column.name not in brief.types else "past")
    return uses


def _window(seasons: list[int], horizon: int, longest: int) -> int:
    """Look back on several horizons and several of each season, as far as the history goes."""
    cycles = [season * (12 if season <= 24 else 4 if season <= 200 else 2.2) for season in seasons]
    wanted = min(max([4 * horizon, 128, *cycles, *(36 * s for s in seasons if s == 7)]), longest)
    return int(np.clip(wanted, 4, _LONGEST_DEFAULT))


def _calendar(frequency: Frequency, longest: int) -> list[str]:
    """Return the parts of the calendar that came round again. Others would only date the rows."""
    period = frequency.seconds
    span = longest * (WEEK / len(frequency.slots) if frequency.slots else period)
    parts = [n for n, (most, cycle) in _CALENDAR.items() if period <= most and span >= 1.8 * cycle]
    is_daily = period == DAY
    return [n for n in parts if is_daily or n != "day_of_month"] if frequency.are_dates else []
