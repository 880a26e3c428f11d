"""Reading the rows of series chunk by chunk, and arranging them as a panel.

Only numbers are kept of each chunk, so a history takes a fraction of its table's memory.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from wingspan.arrays import Floats, Index
from wingspan.data.panel.clock import Clock
from wingspan.data.panel.frequency import Frequency, whole_periods
from wingspan.data.panel.panel import LONGEST, SERIES_SHIFT, Panel
from wingspan.data.roles import Roles
from wingspan.data.table.cells import Table, cell_text, stack
from wingspan.data.table.column import canonical
from wingspan.data.table.dates import DAY
from wingspan.data.table.notation import Notation
from wingspan.data.table.schema import TableSchema
from wingspan.data.table.zones import HOUR, clock_change, steady_times
from wingspan.errors import DataError, listing, warn

PIECE_ROWS = 1_000_000
_LARGEST = 1e100  # Its square, summed over a window, is still a float.


def pieces(tables: Iterable[Table]) -> Iterator[Table]:
    """Cut any large table into pieces, which share its memory."""
    for table in tables:
        for start in range(0, len(table), PIECE_ROWS):
            part = slice(start, start + PIECE_ROWS)
            columns = {name: column[part] for name, column in table.columns.items()}
            files = None if table.files is None else table.files[part]
            yield replace(table, columns=columns, rows=table.rows[part], files=files)


@dataclass(frozen=True)
class History:
    """A panel, with what is needed to speak of it as the user's table does."""

    panel: Panel
    labels: Mapping[str, pa.Array]  # The cells that name each series, by their columns.
    source: str
    time_type: pa.DataType | None
    places: Index | None  # The panel's row for each row that was read, unless they are the same.

    @property
    def rows(self) -> Index:
        return np.arange(len(self.panel)) if self.places is None else self.places

    def name(self, series: int) -> str:
        return _series_name(self.labels, series)

    def of_series(self, chosen: Index) -> "History":
        labels = {name: cells.take(chosen) for name, cells in self.labels.items()}
        return replace(self, panel=self.panel.of_series(chosen), labels=labels, places=None)


def _series_name(labels: Mapping[str, pa.Array], series: int) -> str:
    return ", ".join(cell_text(cells[series].as_py()) for cells in labels.values())


class PanelReader:
    """Collects the series, the time and the values of each row."""

    def __init__(self, columns: TableSchema, keys: Sequence[str], clock: Clock | None) -> None:
        self._columns, self._keys, self._clock = columns, keys, clock
        self._numbers: dict[tuple[str, ...], int] = {}
        self._labels: dict[str, list[pa.Array]] = {}
        self._parts: dict[str, list[np.ndarray]] = {}
        self._unknown: dict[str, list[str]] = {}
        self._is_local = bool(clock and clock.written != "number")  # These are dates with no zone.
        self._source, self._latest_source, self._time_type, self.count = "", "", None, 0

    @property
    def keys_read(self) -> list[str]:
        """Those of the columns that name series which the first table had."""
        return list(self._labels)

    def add(
        self, table: Table, notation: Notation, weight: str | None = None, by_day: bool = False
    ) -> None:
        """With `by_day`, a row counts for its day, at the time of day of the row before them."""
        self._latest_source = table.source
        if not self.count:
            self._source = table.source
            self._time_type = table.columns[self._clock.column].type if self._clock else None
        values, unknown = self._columns.encode(table, self._columns.parse(table, notation))
        if (large := np.abs(values) > _LARGEST).any():
            row, column = np.argwhere(large)[0]
            raise table.fault(self._columns.columns[column].name, row, "is too large to forecast.")
        self._unknown = unknown | self._unknown
        parts = {"series": self._series(table), "values": values}
        if self._clock:
            parts["times"], offsets = self._clock.read(table, notation)
            if by_day and self.count:
                parts["times"] = parts["times"] // DAY * DAY + self._parts["times"][-1][-1] % DAY
            if self.count and (offsets is None) == ("offsets" in self._parts):
                raise DataError(f"{table.source}: only some of the times have a time zone.")
            parts |= {} if offsets is None else {"offsets": offsets}
            self._is_local &= offsets is None
        if weight:
            parts["weights"] = Roles(weight=weight).written_weights(table, notation)
        self._keep(parts)

    def add_history(self, history: History) -> np.ndarray:
        """Add rows that have been read before, and return the number of each of their series."""
        panel, self._source = history.panel, history.source
        numbers = self._series(Table(history.source, history.labels, np.arange(panel.count)))
        weights = np.ones(len(panel)) if panel.weights is None else panel.weights
        parts = {"series": numbers.repeat(np.diff(panel.bounds)), "weights": weights}
        self._is_local &= panel.offsets is None
        offsets = np.zeros(len(panel)) if panel.offsets is None else panel.offsets
        self._keep(parts | {"values": panel.values, "times": panel.times, "offsets": offsets})
        return numbers

    def _keep(self, parts: Mapping[str, np.ndarray]) -> None:
        for name, part in parts.items():
            self._parts.setdefault(name, []).append(part)
        self.count += len(parts["series"])

    def _series(self, table: Table) -> np.ndarray:
        """Number the series in the order of their first rows."""
        keys = self.keys_read if self.count else self._keys
        levels = {name: table.levels(name) for name in keys if name in table.columns}
        joint = np.zeros(len(table), np.intp)
        for codes, texts in levels.values():
            joint = np.asarray(pa.array(joint * len(texts) + codes).dictionary_encode().indices)
        first = np.flatnonzero(np.diff(np.maximum.accumulate(joint), prepend=-1))
        names = [
            [canonical(texts[code]) for code in codes[first]] for codes, texts in levels.values()
        ]
        known = len(self._numbers)
        labels = zip(*names, strict=True) if names else [()]
        numbers = np.array([self._numbers.setdefault(each, len(self._numbers)) for each in labels])
        distinct, places = np.unique(numbers, return_index=True)
        if len(new := first[places[distinct >= known]]):
            for name in levels:
                self._labels.setdefault(name, []).append(table.columns[name].take(new))
        return np.asarray(numbers.astype(np.int32)[joint])

    def history(self, frequency: Frequency | None) -> tuple[History, Frequency]:
        """Put the rows in order. Without a frequency it is learned, and otherwise checked."""
        for name, levels in self._unknown.items():
            warn(f"Column {name!r} has values that training did not see: {listing(levels, 3)}.")
        parts = {name: np.concatenate(self._parts.pop(name)) for name in list(self._parts)}
        if (
            self._is_local
            and (shifts := _changes_of_clock(parts["times"], parts["series"])) is not None
        ):
            parts["offsets"] = shifts
        order = _order(parts)
        if order is not None:
            for name in parts:
                parts[name] = parts[name][order]
        series = parts["series"]
        begins = np.flatnonzero(np.append(True, series[1:] != series[:-1]))
        if "times" not in parts:
            sizes = np.diff(begins, append=len(series))
            parts["times"] = np.arange(1.0, len(series) + 1) - np.repeat(begins, sizes)
        labels = {name: stack(cells) for name, cells in self._labels.items()}
        frequency = self._frequency(parts, frequency)
        keys = self._keyed(parts, begins, frequency, labels)
        places = None if order is None else _inverse(order)
        if (repeats := np.flatnonzero(keys[1:] == keys[:-1])).size:
            is_kept = self._without_repeats(parts, repeats, frequency, labels)
            kept = np.cumsum(is_kept) - is_kept
            keys, places = keys[is_kept], kept if places is None else kept[places]
            parts = {name: part[is_kept] for name, part in parts.items()}
        arrays = parts["times"], parts["values"], len(self._columns.targets)
        offsets = None if self._is_local else parts.get("offsets")
        panel = Panel(keys, *arrays, offsets, parts.get("weights"))
        return History(panel, labels, self._source, self._time_type, places), frequency

    def _frequency(self, parts: Mapping[str, np.ndarray], known: Frequency | None) -> Frequency:
        times, series = parts["times"][:PIECE_ROWS], parts["series"][:PIECE_ROWS]
        if known:  # Plans for the future do not show how often the history has a value.
            has_value = ~np.isnan(parts["values"][:PIECE_ROWS, 0])
            times, series = times[has_value], series[has_value]
        gaps = np.diff(times)[series[1:] == series[:-1]]
        gaps = gaps[gaps > 0]
        are_dates = bool(self._clock and self._clock.written != "number")
        if known is None:
            if not len(gaps):
                raise DataError(
                    f"{self._source}: no series has rows at two different times. Check --time "
                    "and --sequence."
                )
            return Frequency.learn(times, gaps, are_dates)
        known.check(times, gaps, self._source)
        return known

    def _keyed(
        self,
        parts: Mapping[str, np.ndarray],
        begins: Index,
        frequency: Frequency,
        labels: Mapping[str, pa.Array],
    ) -> np.ndarray:
        times, keys = parts["times"], np.zeros(len(parts["times"]), np.int64)
        for start in range(0, len(times), PIECE_ROWS):
            part = slice(start, start + PIECE_ROWS + 1)
            counts = frequency.count(
                times[part], parts["offsets"][part] if "offsets" in parts else 0
            )
            if np.isnan(counts).any():
                where = self._where(
                    parts, start + int(np.isnan(counts).argmax()), frequency, labels
                )
                raise DataError(
                    f"{self._source} has a row {where}, at a time of the week at which the "
                    "training data had none. Leave out such rows, or fit on data that has them."
                )
            keys[part][1:] = whole_periods(np.diff(counts)).clip(max=LONGEST)
        keys[begins] = 0
        spans = np.add.reduceat(keys, begins)
        if spans.max() >= LONGEST:
            raise DataError(f"{self._source}: the times lie too far apart. Check their unit.")
        keys[begins[1:]] = (1 << SERIES_SHIFT) - spans[:-1]
        return np.cumsum(keys, out=keys)

    def _without_repeats(
        self,
        parts: Mapping[str, np.ndarray],
        repeats: Index,
        frequency: Frequency,
        labels: Mapping[str, pa.Array],
    ) -> np.ndarray:
        """Merge two rows of one period that do not disagree."""
        values = parts["values"]
        clashes = repeats[(np.abs(values[repeats] - values[repeats + 1]) > 0).any(axis=1)]
        for row in clashes[:1].tolist():
            source = self._latest_source if np.isnan(values[row + 1, 0]) else self._source
            remedy = (
                "Name the column that tells its series apart with --sequence, or combine such "
                "rows. For a sensor whose clock is coarse or starts again, pass --kind series."
            )
            is_hourly = self._is_local and frequency.seconds <= HOUR
            if is_hourly and clock_change(int(parts["times"][row] // HOUR)) < 0:
                remedy = "That hour comes twice, so keep the rows in order or write their offsets."
            raise DataError(
                f"{source or self._source} has two different rows "
                f"{self._where(parts, row, frequency, labels)}. {remedy}"
            )
        for row in repeats.tolist():
            values[row + 1] = np.where(np.isnan(values[row + 1]), values[row], values[row + 1])
        is_kept = np.ones(len(values), bool)
        is_kept[repeats] = False
        return is_kept

    def _where(
        self,
        parts: Mapping[str, np.ndarray],
        row: int,
        frequency: Frequency,
        labels: Mapping[str, pa.Array],
    ) -> str:
        name = _series_name(labels, int(parts["series"][row]))
        [time] = time_texts(parts["times"][row : row + 1], frequency)
        return f"for {time}" + (f" in the series {name!r}" if name else "")


def _changes_of_clock(times: Floats, series: np.ndarray) -> Floats | None:
    """Return how far local times are ahead of a clock that never changes, if some series shows."""
    if not (times[:PIECE_ROWS] % DAY).any():
        return None
    rows = np.argsort(series, kind="stable")
    steps = np.diff(times[rows])
    odd = np.flatnonzero(((steps <= 0) | (steps > HOUR)) & (steps >= -HOUR) & (steps <= 2.5 * HOUR))
    near = times[rows[odd + 1], None] // HOUR - np.arange(2)
    changes = [hour for hour in np.unique(near).tolist() if clock_change(int(hour))]
    found = np.unique(series[rows[odd[np.isin(near, changes).any(axis=1)]]])
    if not len(found):
        return None
    shifts = np.zeros(len(times))
    for start, stop in np.searchsorted(series[rows], np.add.outer(found, [0, 1])):
        own = rows[start:stop]
        shifts[own] = times[own] - steady_times(times[own])
    return shifts


def _order(parts: Mapping[str, np.ndarray]) -> Index | None:
    """Return the order of the rows by series and time, or None if they have it already."""

    def instants() -> Floats:
        return parts["times"] - parts["offsets"] if "offsets" in parts else parts["times"]

    def is_timely(series: np.ndarray, times: Floats) -> bool:
        return bool(((times[1:] >= times[:-1]) | (series[1:] != series[:-1])).all())

    series = parts["series"]
    order = None if (series[1:] >= series[:-1]).all() else np.argsort(series, kind="stable")
    rows = slice(None) if order is None else order
    if "times" not in parts or is_timely(series[rows], instants()[rows]):
        return order
    return np.lexsort((instants(), series))


def _inverse(order: Index) -> Index:
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places


def time_texts(times: Floats, frequency: Frequency) -> list[str]:
    """Write times as ISO dates, with the time of day unless each is a midnight."""
    if not frequency.are_dates:
        return [f"{time:.12g}" for time in times]
    has_clock = frequency.seconds < DAY or (times % DAY).any()
    unit: Any = "ms" if (times % 1).any() else "s" if has_clock else "D"
    moments = np.round(1000 * times).astype(np.int64).astype("M8[ms]")
    return [text.replace("T", " ") for text in np.datetime_as_string(moments, unit).tolist()]
