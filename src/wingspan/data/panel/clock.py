"""Finding the time of a table's series, in one column or in several, however it is written."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.arrays import Floats
from wingspan.data.examples import Brief
from wingspan.data.table.cells import Table
from wingspan.data.table.dates import DAY, Calendar, has_offsets, is_in_utc, week_starts
from wingspan.data.table.notation import Notation
from wingspan.data.table.time_of_day import paired_columns, read_time_of_day
from wingspan.data.table.zones import HOUR
from wingspan.errors import DataError, OptionError, listing

log = logging.getLogger(__name__)

Part = Literal["quarter", "month", "week", "day", "hour"]
# Beside dates and plain numbers: 202403, 2024.03, 202413 for a week, and Mar-24.
Written = Literal["number", "date", "year and month", "year.month", "year and week", "month-year"]

_PARTS: dict[Part, tuple[str, int, int]] = {  # The column's name, and its least and greatest value.
    "month": ("month|mnth|mon", 1, 12),
    "quarter": ("quarter|qtr", 1, 4),
    "week": (r"(iso[ _]?)?week([ _]?(no|number))?|wk", 1, 53),
    "day": ("day", 1, 31),
    "hour": ("hour|hr", 0, 24),
}
_YEAR = re.compile(r"(?i)(fiscal[ _]?)?(year|yr)")
_TIME = re.compile(r"(?i)date|time(stamp)?|period|month|week|day|step|ds|t|year[ _]?(month|week)")
_MONTH_YEAR = r"^([A-Za-z]{3,9})[- ']+(\d\d)$"


@dataclass(frozen=True)
class Clock:
    """The time column, and how it is written."""

    column: str
    written: Written
    time_of_day: str | None = None  # This column is added to one that holds only the date.
    parts: tuple[tuple[Part, str], ...] = ()  # These columns go with one that holds the year.

    @property
    def columns(self) -> list[str]:
        return [*filter(None, [self.column, self.time_of_day]), *dict(self.parts).values()]

    def read(self, table: Table, notation: Notation) -> tuple[Floats, Floats | None]:
        """Return each row's local time, and how far that is ahead of UTC if the rows say so."""
        if self.parts:
            parts = {part: _part(table, name, part, notation) for part, name in self.parts}
            return _joined(notation.times(table, self.column, False), parts), None
        if self.written == "month-year":
            return notation.times(_with_days(table, self.column), self.column, True), None
        if self.written != "date":
            times = notation.times(table, self.column, False)
            return times if self.written == "number" else _unpacked(times, self.written), None
        times = _dates(table, self.column, notation)
        if self.time_of_day:
            return times + read_time_of_day(table, self.time_of_day), None
        if not _is_zoned(table.columns[self.column]):
            return times, None
        local = notation.dates(table, self.column, True, Calendar("wall", None))
        wall = notation.settle(table, {self.column: local})[self.column]
        return wall, wall - times


def find_clock(table: Table, brief: Brief, keys: Sequence[str]) -> Clock | None:
    notation, name = brief.notation, brief.roles.time
    if name == "(time)":
        raise OptionError("For a forecast, `time` must name a column or the index.")
    taken = [*brief.targets, *keys, *brief.withheld]
    others = [each for each in table.own_names if each not in taken]
    if not (name := name or _likeliest(table, [n for n in others if n not in brief.known], brief)):
        log.info("There is no --time, so the rows of a series are taken to be evenly spaced.")
        return None
    clock = Clock(name, _how_written(table[:2000], name, notation))
    if _YEAR.fullmatch(name) and _are_years(table, name, notation):
        if parts := _parts(table, others, notation):
            clock = Clock(name, "date", parts=parts)
    elif pair := paired_columns(table, name, notation, [*taken, *brief.known]):
        series = np.prod([len(table.levels(key)[1]) for key in keys])
        # One row a day needs no time of day, and a column of them is then a measurement.
        if name == pair[1] or len(table) > 1.4 * series * len(table.levels(pair[0])[1]):
            clock = Clock(pair[0], "date", pair[1])
    if clock.columns != [brief.roles.time]:
        log.info(f"The time is read from {listing(clock.columns)}. --time names another column.")
    return clock


def refuse_periods_as_columns(source: str, names: Sequence[object], notation: Notation) -> None:
    cells = pa.array([str(each) for each in names], pa.large_string())
    table = _with_days(Table(source, {"": cells}, np.arange(len(cells))), "")
    if (np.isfinite(notation.dates(table, "").values["dmy"])).sum() >= 6:
        raise DataError(
            f"{source} has a column for each period. A forecast needs a row for each: unpivot it, "
            "as pandas' `melt` does, into columns for the series, the time and the value."
        )


def _likeliest(table: Table, names: Sequence[str], brief: Brief) -> str | None:
    """Prefer a column of dates, then a year, and then numbers that are named as a time."""
    notation, sample = brief.notation, table[:200]
    numbers = [name for name in names if notation.numbers(sample, name).share_read() == 1]
    for name in (each for each in names if each not in numbers):
        if _how_written(sample, name, notation) != "number" and len(table.levels(name)[1]) > 4:
            return name
    for name in filter(_TIME.fullmatch, numbers):
        if _how_written(table[:2000], name, notation) != "number":
            return name
    for name in filter(_YEAR.fullmatch, numbers):
        if _are_years(table, name, notation):
            return name
    keys = [table.levels(key)[0] for key in (brief.sequence, brief.roles.group) if key]
    for name in filter(_TIME.fullmatch, numbers):  # A month or a day may only go round and round.
        rows = np.column_stack([table.levels(name)[0], *keys])
        if len(np.unique(rows, axis=0)) == len(rows):
            return name
    return None


def _how_written(table: Table, name: str, notation: Notation) -> Written:
    numbers = notation.numbers(table, name)
    if numbers.share_read() < 1 and _are_months_and_years(table, name, notation):
        return "month-year"
    dates = notation.dates(table, name).share_read()
    if dates >= max(numbers.share_read(), 0.5):
        return "date"
    times = np.unique(numbers.values[numbers.best()[0]])
    times = times[~np.isnan(times)]
    has_point = bool((times % 1).any())
    packed = np.round(100 * times, 4) if has_point else times
    if len(times) < 2 or not 180_000 < packed[0] < packed[-1] < 220_000:
        return "number"
    if np.isin(packed % 100, np.arange(1, 13)).all() and (np.diff(packed) == 89).any():
        return "year.month" if has_point else "year and month"
    are_weeks = np.isin(packed % 100, np.arange(1, 54)).all() and not has_point
    return "year and week" if are_weeks and np.isin(np.diff(packed), (48, 49)).any() else "number"


def _are_months_and_years(table: Table, name: str, notation: Notation) -> bool:
    """Tell Jan-19, Feb-19 from days without a year, in which the number would change most."""
    found = [re.match(_MONTH_YEAR, text) for text in table.levels(name)[1]]
    if not all(found) or notation.dates(_with_days(table, name), name).share_read() < 1:
        return False
    cells = np.array([each.groups() for each in found if each])
    months, years = (cells[1:] != cells[:-1]).sum(axis=0)
    return bool(months > years)


def _with_days(table: Table, name: str) -> Table:
    texts = pc.cast(table.columns[name], pa.large_string())
    return replace(
        table, columns={name: pc.replace_substring_regex(texts, _MONTH_YEAR, r"1 \1 \2")}
    )


def _dates(table: Table, name: str, notation: Notation) -> Floats:
    """Where day and month could be either way round, over a year of one day a month settles it."""
    reading = notation.dates(table, name, serials=True)
    if not reading.missing.any() and reading.first_ambiguous() is not None:
        for order in reading.best():
            days = np.unique(reading.values[order]).astype("M8[s]").astype("M8[D]")
            if len(days) > 12 and reading.fits(order) and not np.ptp(days - days.astype("M8[M]")):
                return reading.values[order]
    return notation.times(table, name, True)


def _are_years(table: Table, name: str, notation: Notation) -> bool:
    reading = notation.numbers(table, name)
    return bool(np.isin(reading.values[reading.best()[0]], np.arange(1000, 3000)).all())


def _parts(table: Table, names: Sequence[str], notation: Notation) -> tuple[tuple[Part, str], ...]:
    """Find the columns that say when in the year each row is, from the coarsest."""
    found: dict[Part, str] = {}
    for part, (pattern, _, _) in _PARTS.items():
        for name in (each for each in names if re.fullmatch(pattern, each, re.IGNORECASE)):
            if not np.isnan(_part_numbers(table, name, part, notation)).any():
                found[part] = name
    ways: list[tuple[Part, ...]] = [("month", "day", "hour"), ("month", "day"), ("week",)]
    ways += [("month",), ("quarter",)]
    way = next((each for each in ways if found.keys() >= set(each)), ())
    return tuple((part, found[part]) for part in way)


def _part_numbers(table: Table, name: str, part: Part, notation: Notation) -> Floats:
    """Read 3, Q3, W03 or March, and give NaN for anything that is no such part of a year."""
    codes, texts = table.levels(name)
    spelt = pa.array([f"1 {text} 1970" for text in texts], pa.large_string())
    reading = notation.dates(Table(table.source, {name: spelt}, np.arange(len(texts))), name)
    months = 1 + np.round(next(iter(reading.values.values())) / (30.4 * DAY))
    digits = (re.fullmatch(r"[QqWw]?(\d+)(\.0)?", text) for text in texts)
    numbers = np.array([float(each[1]) if each else np.nan for each in digits])
    numbers = np.where(np.isnan(numbers) & (part == "month"), months, numbers)
    _, least, greatest = _PARTS[part]
    return np.asarray(np.where((numbers >= least) & (numbers <= greatest), numbers, np.nan)[codes])


def _part(table: Table, name: str, part: Part, notation: Notation) -> Floats:
    if (unread := np.isnan(numbers := _part_numbers(table, name, part, notation))).any():
        raise table.fault(name, int(unread.argmax()), f"is no {part}, and each row needs one.")
    return numbers


def _unpacked(numbers: Floats, written: Written) -> Floats:
    years, rest = np.divmod(np.round(100 * numbers) if written == "year.month" else numbers, 100)
    return _joined(years, {"week" if written == "year and week" else "month": rest})


def _joined(years: Floats, parts: dict[Part, Floats]) -> Floats:
    months = (years - 1970) * 12 + parts.get("month", 3 * parts.get("quarter", 1) - 2) - 1
    first = months.astype(np.int64).astype("M8[M]").astype("M8[D]").astype(np.int64)
    days = week_starts(first, parts["week"]) if "week" in parts else first + parts.get("day", 1) - 1
    return np.asarray(days * DAY + parts.get("hour", 0) * HOUR, np.float64)


def _is_zoned(column: pa.Array) -> bool:
    if pa.types.is_timestamp(column.type):
        return column.type.tz is not None
    spread = column.take(np.arange(0, len(column), 1 + len(column) // 20))
    return is_in_utc(spread) or any(has_offsets(spread[k : k + 1]) for k in {0, len(spread) // 2})
