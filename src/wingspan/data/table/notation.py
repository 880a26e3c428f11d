"""Settling how one file writes its numbers and dates.

`1,234` and `03/04/2020` each have two readings. In order, these decide: an option; the other
values in the column; the file's other columns; how the training file was written; and, for
numbers, the kind of file. Where none does, reading stops with a message.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wingspan.arrays import Floats
from wingspan.data.table.cells import ReadOptions, Table
from wingspan.data.table.dates import INSTANTS, Calendar, find_missing_dates, read_dates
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
    """How the training file was written, as far as its values showed that."""

    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class Reading:
    """A column's values under each convention, with NaN where a cell cannot be read under it."""

    matter: str  # This is "decimal" or "date_order".
    values: Mapping[str, Floats]
    missing: NDArray[np.bool_]
    unit: str = ""

    def unread(self, convention: str) -> NDArray[np.bool_]:
        return np.asarray(np.isnan(self.values[convention]) & ~self.missing)

    def best(self) -> list[str]:
        """Return the conventions under which the most cells can be read."""
        fewest = min(self._failures.values())
        return [convention for convention, count in self._failures.items() if count == fewest]

    def share_read(self) -> float:
        present = len(self.missing) - int(np.count_nonzero(self.missing))
        return float(1 - min(self._failures.values()) / max(1, present))

    def fits(self, convention: str) -> bool:
        return not self._failures[convention]

    def first_ambiguous(self) -> int | None:
        """Return the position of the first cell on which the best conventions disagree."""
        first, *others = (self.values[convention] for convention in self.best())
        others = [values for values in others if values is not first]
        if others and (differ := np.ptp([first, *others], axis=0) > 0).any():
            return int(differ.argmax())
        return None

    @cached_property
    def _failures(self) -> dict[str, int]:
        return {name: int(np.count_nonzero(self.unread(name))) for name in self.values}


Readings = Mapping[str, Reading]  # The key is the name of the column.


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
        missing = np.isnan(next(iter(values.values())))
        return Reading("decimal", values, find_missing(column) if missing.any() else missing, unit)

    def dates(
        self, table: Table, name: str, serials: bool = False, calendar: Calendar = INSTANTS
    ) -> Reading:
        column, given = table.columns[name], self._given["date_order"]
        values = read_dates(column, (given,) if given else ("dmy", "mdy", "ymd"), serials, calendar)
        return Reading("date_order", values, find_missing_dates(column))

    def is_date(self, table: Table, name: str) -> bool:
        return self.dates(table, name).share_read() >= self.numbers(table, name).share_read()

    def forget(self) -> None:
        """Let the next rows show their own notation, so that one bad row cannot spoil a feed."""
        self._settled.clear()

    def times(self, table: Table, name: str, is_date: bool | None = None) -> Floats:
        """Return a column of numbers as it is, or one of dates as instants in seconds."""
        is_date = self.is_date(table, name) if is_date is None else is_date
        reading = self.dates(table, name, serials=True) if is_date else self.numbers(table, name)
        if reading.missing.any():
            raise table.fault(
                name, int(reading.missing.argmax()), "is no time, and each row needs one."
            )
        return self.settle(table, {name: reading})[name]

    def settle(
        self,
        table: Table,
        readings: Readings,
        whole_file: Callable[[], Iterable[Readings]] | None = None,
    ) -> dict[str, Floats]:
        """Return one value for each cell, and raise on a cell that is unreadable or ambiguous.

        If this chunk does not settle a column, `whole_file` is asked for the readings of each one.
        """
        self._note(readings)
        if whole_file:
            self._look_ahead(table, readings, whole_file)
        return {name: self._values(table, name, reading) for name, reading in readings.items()}

    def habits(self, table: Table) -> Habits:
        return Habits(
            table.separator, self._evident("decimal"), self._evident("date_order"), table.encoding
        )

    def _note(self, readings: Readings) -> None:
        for reading in readings.values():
            if len(best := reading.best()) == 1 < len(reading.values):
                self._shown[reading.matter].update(best)

    def _look_ahead(
        self, table: Table, readings: Readings, whole_file: Callable[[], Iterable[Readings]]
    ) -> None:
        # Numbers like 1.234 are common, and beside commas they are not worth a second pass.
        open_choices = {
            name: set(reading.best())
            for name, reading in readings.items()
            if (name, reading.matter) not in self._settled
            and not (reading.matter == "decimal" and table.separator == ",")
            and reading.first_ambiguous() is not None
        }
        for later in whole_file() if open_choices else ():
            self._note(later)
            for name, choices in list(open_choices.items()):
                choices &= choices.intersection(later[name].best()) or choices
                if len(choices) == 1:
                    self._settled[name, later[name].matter] = open_choices.pop(name).pop()
            if not open_choices:
                return

    def _values(self, table: Table, name: str, reading: Reading) -> Floats:
        key, best = (name, reading.matter), reading.best()
        if key not in self._settled:
            if (position := reading.first_ambiguous()) is not None:
                self._settled[key] = self._break_tie(table, name, reading, position)
            elif len(best) == 1:
                self._settled[key] = best[0]
        convention = self._settled.get(key, best[0])
        if convention not in reading.values:  # This chunk's cells have a type, and no notation.
            convention = best[0]
        if not reading.fits(convention):
            position = int(reading.unread(convention).argmax())
            problem = _UNREADABLE[reading.matter]
            if reading.unit == "%":
                problem = "is not a percentage such as 12%, as the column's others are. Correct it."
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
