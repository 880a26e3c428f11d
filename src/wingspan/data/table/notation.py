"""Settling how one file writes its numbers and dates.

`1,234` and `03/04/2020` each have two readings. In order, these decide: an option; the other
values in the column; the file's other columns; how the training file was written; and, for
numbers, the kind of file. Where none does, reading stops with a message.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wingspan.arrays import Floats
from wingspan.data.table.cells import ReadOptions, Table
from wingspan.data.table.dates import read_dates
from wingspan.data.table.numbers import find_missing, read_numbers

_UNREADABLE = {
    "decimal": "is not a number. Correct it, or leave the cell blank.",
    "date_order": "is not a date. Write it like 2024-01-31, or leave the cell blank.",
}
_AMBIGUOUS = {
    "decimal": "may have a decimal mark or a thousands separator, and nothing in the file "
    "settles which. Pass --decimal point or --decimal comma.",
    "date_order": "may be day-first or month-first, and nothing in the file settles which. "
    "Pass --date-order dmy, mdy or ymd or, if it is no date, --type COLUMN=category.",
}


@dataclass(frozen=True)
class Habits:
    """How the training file was written, where it showed."""

    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class Reading:
    """A column's values under each convention on one matter, NaN where it gives none."""

    matter: str  # "decimal" or "date_order"
    values: Mapping[str, Floats]
    missing: NDArray[np.bool_]

    def unread(self, convention: str) -> NDArray[np.bool_]:
        return np.asarray(np.isnan(self.values[convention]) & ~self.missing)

    def best(self) -> list[str]:
        """The conventions that read the most cells."""
        failures = {convention: self.unread(convention).sum() for convention in self.values}
        return [name for name, count in failures.items() if count == min(failures.values())]

    def share_read(self) -> float:
        return float(1 - self.unread(self.best()[0]).sum() / max(1, (~self.missing).sum()))


class Notation:
    """Reads the number and date columns of one file, whole or chunk after chunk."""

    def __init__(self, options: ReadOptions, training: Habits | None = None) -> None:
        self._given = {"decimal": options.decimal, "date_order": options.date_order}
        self._training = training or Habits()
        self._shown: dict[str, set[str]] = {"decimal": set(), "date_order": set()}
        self._settled: dict[tuple[str, str], str] = {}

    def numbers(self, table: Table, name: str, unit: str = "") -> Reading:
        column = table.columns[name]
        values = read_numbers(column, unit)
        if (given := self._given["decimal"]) and given in values:
            values = {given: values[given]}
        return Reading("decimal", values, find_missing(column))

    def dates(self, table: Table, name: str, serials: bool = False) -> Reading:
        column, given = table.columns[name], self._given["date_order"]
        values = read_dates(column, (given,) if given else ("dmy", "mdy", "ymd"), serials)
        return Reading("date_order", values, find_missing(column))

    def is_date(self, table: Table, name: str) -> bool:
        return self.dates(table, name).share_read() >= self.numbers(table, name).share_read()

    def forget(self) -> None:
        """Let the next rows show their own notation. In a live feed, one bad row must not bind."""
        self._settled.clear()

    def times(self, table: Table, name: str, is_date: bool | None = None) -> Floats:
        """A column of dates, as seconds, or of numbers."""
        is_date = self.is_date(table, name) if is_date is None else is_date
        reading = self.dates(table, name) if is_date else self.numbers(table, name)
        if reading.missing.any():
            raise table.fault(
                name, int(reading.missing.argmax()), "is no time, and each row needs one."
            )
        return self.settle(table, {name: reading})[name]

    def settle(self, table: Table, readings: Mapping[str, Reading]) -> dict[str, Floats]:
        """One value per cell, NaN for a gap. Raises on a cell that is unreadable or ambiguous."""
        best = {name: reading.best() for name, reading in readings.items()}
        for name, reading in readings.items():
            if len(best[name]) == 1 < len(reading.values):
                self._shown[reading.matter].update(best[name])
        return {name: self._values(table, name, readings[name], best[name]) for name in readings}

    def habits(self, table: Table) -> Habits:
        return Habits(
            table.separator, self._evident("decimal"), self._evident("date_order"), table.encoding
        )

    def _values(self, table: Table, name: str, reading: Reading, best: list[str]) -> Floats:
        key = (name, reading.matter)
        if key not in self._settled:
            differ = np.ptp([reading.values[convention] for convention in best], axis=0) > 0
            if differ.any():
                self._settled[key] = self._break_tie(table, name, reading, int(differ.argmax()))
            elif len(best) == 1:
                self._settled[key] = best[0]
        convention = self._settled.get(key, best[0])
        unread = reading.unread(convention)
        if unread.any():
            position = int(unread.argmax())
            problem = _UNREADABLE[reading.matter]
            if not all(np.isnan(values[position]) for values in reading.values.values()):
                option = "--" + reading.matter.replace("_", "-")
                problem = (
                    f"does not fit {option} {convention}, under which the rest of the column was "
                    f"read. Correct it, or pass the right {option}."
                )
            raise table.fault(name, position, problem)
        return reading.values[convention]

    def _evident(self, matter: str) -> str | None:
        shown = self._shown[matter]
        return self._given[matter] or (next(iter(shown)) if len(shown) == 1 else None)

    def _break_tie(self, table: Table, name: str, reading: Reading, position: int) -> str:
        if reading.matter == "date_order":
            choice = self._evident("date_order") or self._training.date_order
        else:
            choice = self._decimal(table, table.columns[name].filter(~reading.missing))
        if choice is None or choice not in reading.best():
            raise table.fault(name, position, _AMBIGUOUS[reading.matter])
        return choice

    def _decimal(self, table: Table, cells: pa.Array) -> str | None:
        remembered = self._training.decimal if table.separator == self._training.separator else None
        # 1.250 beside 2.500 is a measurement; beside 500, it may well be a count.
        dotted = pc.all(pc.match_substring(cells, ".")).as_py()
        usual = table.separator == "," or (table.separator != ";" and dotted)
        return self._evident("decimal") or remembered or ("point" if usual else None)
