"""Clocks whose date and time of day are in two columns."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow.compute as pc

from wingspan.arrays import Floats
from wingspan.data.table.cells import Table
from wingspan.data.table.dates import DAY, read_dates
from wingspan.data.table.notation import Notation
from wingspan.data.table.numbers import read_numbers
from wingspan.data.table.zones import HOUR

_HOUR_NAME = re.compile(r"(?i)hours?|hr|hh")
_PROBED_ROWS = 200


def paired_columns(
    table: Table, clock: str, notation: Notation, targets: Collection[str]
) -> tuple[str, str] | None:
    """Return the columns of the date and the time of day, if `clock` is one of such a pair."""
    probe = table.take(np.arange(0, len(table), 1 + len(table) // _PROBED_ROWS))
    names = [name for name in table.own_names if name != clock and name not in targets]
    if clock not in table.own_names:
        return None
    # The other half of a clock is nearly always next to it.
    place = table.own_names.index(clock)
    near = sorted(
        names[max(0, place - 20) : place + 20], key=lambda n: abs(names.index(n) - place + 0.5)
    )

    def holds_days(name: str) -> bool:
        reading = notation.dates(probe, name)
        return bool((reading.values[reading.best()[0]] % DAY == 0).all()) and not holds_times(name)

    def holds_times(name: str) -> bool:
        return not np.isnan(_seconds_of_day(probe, name)).any()

    if holds_times(clock):
        return next(((name, clock) for name in near if holds_days(name)), None)
    if holds_days(clock):
        return next(((clock, name) for name in near if holds_times(name)), None)
    return None


def read_time_of_day(table: Table, name: str) -> Floats:
    """Return the seconds since midnight."""
    seconds = _seconds_of_day(table, name)
    if (unread := np.isnan(seconds)).any():
        raise table.fault(name, int(unread.argmax()), "is no time of day, and each row needs one.")
    return seconds


def _seconds_of_day(table: Table, name: str) -> Floats:
    texts = pc.replace_substring_regex(
        table.strings(name), r"^(\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3"
    )
    seconds = read_dates(texts, ("dmy",))["dmy"]
    seconds = np.where(np.asarray(pc.match_substring(texts, ":")), seconds, np.nan)
    if _HOUR_NAME.fullmatch(name):
        seconds = np.fmin(seconds, HOUR * read_numbers(texts)["point"])
    return np.where((seconds >= 0) & (seconds <= DAY), seconds, np.nan)
