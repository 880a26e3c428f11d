"""Reading dates as people write them, in each order of day and month, and their calendar parts.

A date is held as seconds since 1970, which count either its instant or its local wall time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wingspan.arrays import Floats
from wingspan.data.table.numbers import find_missing
from wingspan.data.table.zones import zone_offsets

DAY = 86_400

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = (
    "(?P<name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d{2})"
_TIME = (
    r"(?P<hour>\d{1,2}):(?P<minute>\d{2})(?::(?P<second>\d{2}(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?P<zone>z|utc|msk|[a-z]{2,3}t)?"
    r"(?:(?P<sign>[+-])(?P<zone_hour>\d{1,2}):?(?P<zone_minute>\d{2})?(?: [a-z]{3,4}| \(.*\))?)?"
    r" ?\[?(?P<region>[a-z]+/[a-z_/-]+|utc)?\]?"
)
_SPELLINGS = [
    *(
        rf"^{_WEEKDAY}{spelling}(?:(?:t|:|,? +){_TIME})?$"
        for spelling in [
            r"(?P<year>\d{4})[-/. 年](?P<month>\d{1,2})[-/. 月](?P<day>\d{1,2})日?",
            r"(?P<first>\d{1,2})(?P<mark>[-/ ]|\. ?)(?P<middle>\d{1,2})(?:[-/ ]|\. ?)" + _YEAR,
            rf"{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}",
            rf"{_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}",
            r"(?P<year>(?:19|20)\d{2})(?P<month>\d{2})(?P<day>\d{2})",
            r"(?P<year>(?:19|20)\d{2})[-/](?P<month>\d{2})",
            r"(?P<month>\d{1,2})[-/](?P<year>(?:19|20)\d{2})",
            _MONTH + r"[-/ ](?P<year>\d{4})",
            rf"(?P<year>\d{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}",
            r"(?P<year>\d{4})[- ]?q(?P<quarter>[1-4])",
            r"q(?P<quarter>[1-4])[-/ ](?P<year>\d{4})",
            r"(?P<year>\d{4})[- ]?w(?P<week>0[1-9]|[1-4]\d|5[0-3])",
        ]
    ),
    rf"^{_WEEKDAY}{_MONTH} +{_DAY} {_TIME} (?P<year>\d{{4}})$",
    r"^(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)[t_-](?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)z?$",
    f"^{_TIME}$",
]
_SERIAL = r"^(?P<serial>[1-7]\d{4}(?:[.,]\d+)?)$"
_SERIAL_1970 = 25_569
_ZERO_DATE = r"^(?:0{4}[-/.]?00[-/.]?00|00[-/.]00[-/.]00(?:00)?)(?:[ T][0:.]+)?$"
_YEAR_100 = -59_011_459_200
_YEARS_AHEAD, _MOST_YEARS_AHEAD = 10, 45


@dataclass(frozen=True)
class Calendar:
    """How zones and two-digit years are read. The defaults are those of format versions 1 and 2.

    Features follow the `wall` time that a clock on the spot showed, and the order of rows follows
    the `instant`. The `earlier` reading applies an offset but not a zone's name, and also moves a
    year such as 0001 into the century of two-digit years.
    """

    time: Literal["wall", "instant", "earlier"] = "earlier"
    first_year: int | None = 1969  # Two-digit years start here, or where the column suggests.


INSTANTS, _WALL = Calendar("instant", None), Calendar("wall", None)


def century_around(seconds: Floats) -> int:
    """Return the first of a hundred years that hold these dates and end soon after today."""
    years = 1970 + seconds[~np.isnan(seconds)].astype("M8[s]").astype("M8[Y]").astype(np.int64)
    last = date.today().year + _YEARS_AHEAD
    fits = len(years) and np.ptp(years) < 100
    return int(np.clip(last, years.max(), years.min() + 99) if fits else last) - 99


def _first_year(short_years: Floats) -> int:
    """Return the first year of the century in which a column's two-digit years lie closest.

    They then start in the past or within a few years, and do not end in the far future.
    """
    today, used = date.today().year, np.unique(short_years).astype(int)
    unused = np.diff(used, append=used[0] + 100)
    if unused.max() < 10:
        return today - 99
    latest_start = min(today + _YEARS_AHEAD, today + _MOST_YEARS_AHEAD - (100 - unused.max()))
    oldest = used[(unused.argmax() + 1) % len(used)]
    return int(latest_start - (latest_start - oldest) % 100)


def has_offsets(column: pa.Array) -> bool:
    """Say whether a column's dates carry a zone, and none of them is in UTC."""
    spread = column.take(np.arange(0, len(column), 1 + len(column) // 500))
    wall, instant = (read_dates(spread, ("dmy",), False, c)["dmy"] for c in (_WALL, INSTANTS))
    offsets = (wall - instant)[~np.isnan(wall)]
    return bool(len(offsets) and offsets.all())


def is_in_utc(column: pa.Array) -> bool:
    """Say whether a column's dates state that they are in UTC."""
    if pa.types.is_large_string(column.type):
        return bool(pc.match_substring_regex(column[:100], r"(?i)(\dz|utc|\+00:?00)$").true_count)
    return getattr(column.type, "tz", None) in ("UTC", "+00:00")


def find_missing_dates(column: pa.Array) -> NDArray[np.bool_]:
    """Find the usual missing values, and the zero dates that databases write for them."""
    missing = find_missing(column)
    if pa.types.is_large_string(column.type) and pc.starts_with(column, "00").true_count:
        missing = missing | np.asarray(pc.match_substring_regex(column, _ZERO_DATE))
    return missing


def read_dates(
    column: pa.Array, orders: tuple[str, ...], serials: bool = False, calendar: Calendar = INSTANTS
) -> dict[str, Floats]:
    """Return the seconds under each order, with NaN where a cell is no date under it.

    With `serials`, a five-digit number is a spreadsheet's count of days.

    >>> days = pa.array(["03/01/1970", "13.1.70 12:00", "Jan 2, 1970"], pa.large_string())
    >>> readings = read_dates(days, ("dmy", "mdy"))
    >>> {order: (seconds / DAY).tolist() for order, seconds in readings.items()}
    {'dmy': [2.0, 12.5, 1.0], 'mdy': [59.0, nan, 1.0]}
    """
    if pa.types.is_timestamp(column.type):
        is_local = calendar.time == "wall" and column.type.tz
        return dict.fromkeys(orders, _wall_seconds(column) if is_local else _seconds(column))
    if (plain := _read_iso(column)) is not None:
        return dict.fromkeys(orders, plain)
    encoded = pc.dictionary_encode(pc.cast(column, pa.large_string()).fill_null(""))
    texts = pc.utf8_lower(pc.utf8_normalize(encoded.dictionary, "NFKC"))
    readings = {order: np.full(len(texts), np.nan) for order in orders}
    unread = np.arange(len(texts))
    for spelling in [*_SPELLINGS, _SERIAL] if serials else _SPELLINGS:
        if not len(unread):
            break
        fields = pc.extract_regex(texts.take(unread), spelling)
        matched = np.asarray(fields.is_valid())
        if matched.any():
            for order, seconds in readings.items():
                found = _Fields(fields.drop_null())
                seconds[unread[matched]] = _moments(found, order, len(orders) == 1, calendar)
            unread = unread[~matched]
    return {order: seconds[encoded.indices.to_numpy()] for order, seconds in readings.items()}


def _wall_seconds(column: pa.Array) -> Floats:
    if column.type.tz[0] in "+-":  # Older versions of Arrow know only named zones.
        offset = datetime.strptime(column.type.tz, "%z").utcoffset() or timedelta()
        return _seconds(column) + offset.total_seconds()
    return _seconds(pc.local_timestamp(column))


def _seconds(timestamps: pa.Array) -> Floats:
    microseconds = pc.cast(pc.cast(timestamps, pa.int64()), pa.float64(), safe=False)
    return np.asarray(pc.divide(microseconds, 1e6))


def _read_iso(column: pa.Array) -> Floats | None:
    """Let Arrow convert a column that holds only ISO dates without zones."""
    if not pa.types.is_large_string(column.type):
        return None
    try:
        for cells in (column[:32], column):  # Each cell that fails costs Arrow far more time.
            present = pc.if_else(pc.equal(cells, ""), None, cells)
            seconds = _seconds(present.cast(pa.timestamp("us")))
    except pa.ArrowInvalid:
        return None
    return None if (seconds < _YEAR_100).any() else seconds


class _Fields:
    """The parts that a spelling has cut from some cells. A part that it lacks is empty."""

    def __init__(self, fields: pa.StructArray) -> None:
        self._texts = {field.name: fields.field(field.name) for field in fields.type}
        self._nothing = pa.repeat("", len(fields))

    def __contains__(self, name: str) -> bool:
        return name in self._texts

    def text(self, name: str) -> pa.Array:
        return self._texts.get(name, self._nothing)

    def equals(self, name: str, text: str) -> NDArray[np.bool_]:
        return np.asarray(pc.equal(self.text(name), text))

    def number(self, name: str, default: float = 0) -> Floats:
        text = pc.replace_substring(self.text(name), ",", ".")
        given = pc.if_else(pc.equal(text, ""), None, text)
        return np.array(pc.cast(given, pa.float64()).fill_null(default))


def _moments(fields: _Fields, order: str, is_given: bool, calendar: Calendar) -> Floats:
    if "serial" in fields:
        return np.round((fields.number("serial") - _SERIAL_1970) * DAY)
    part = {"y": "year", "m": "month", "d": "day"}
    if "first" in fields:
        part = dict(zip(order, ["first", "middle", "year"], strict=True))
    year = _years(fields, part["y"], calendar)
    month, day = fields.number(part["m"], 1), fields.number(part["d"], 1)
    if "quarter" in fields:
        month = 3 * fields.number("quarter") - 2
    if "name" in fields:
        short = pc.utf8_slice_codeunits(fields.text("name"), 0, 3)
        month = np.asarray(pc.index_in(short, pa.array(_MONTHS))) + 1.0
    if "first" in fields and order == "ymd":
        year_may_lead = is_given | fields.equals("mark", "-")  # By default, only as in 24-01-31.
        day = np.where(
            year_may_lead & (np.asarray(pc.binary_length(fields.text("year"))) == 2), day, 0
        )
    start = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("M8[M]")
    first, beyond = (
        edge.astype("M8[D]").astype(np.int64) for edge in (start, start + np.timedelta64(1, "M"))
    )

    hour, minute, second = map(fields.number, ("hour", "minute", "second"))
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= beyond - first)
    valid &= (hour <= 24) & (minute < 60) & (second < 61)
    afternoon = np.where(fields.equals("half", "pm"), 12, 0)
    hour = np.where(fields.equals("half", ""), hour, hour % 12 + afternoon)
    if "week" in fields:
        first = week_starts(first, fields.number("week"))
    wall = (first + day - 1) * DAY + (hour * 60 + minute) * 60
    return np.where(valid, wall - _offsets(fields, wall, calendar) + second, np.nan)


def week_starts(new_years: NDArray[np.int64], weeks: Floats) -> Floats:
    """Return the Monday of each ISO week. It and each year's first day count days since 1970."""
    return new_years + 3 - (new_years + 6) % 7 + 7 * (weeks - 1)


def _years(fields: _Fields, name: str, calendar: Calendar) -> Floats:
    years = fields.number(name, 1970)
    is_short = years < 100
    if calendar.time != "earlier":
        is_short &= np.asarray(pc.binary_length(fields.text(name))) <= 2
    if is_short.any():
        first = _first_year(years[is_short]) if calendar.first_year is None else calendar.first_year
        years[is_short] = first + (years[is_short] - first) % 100
    return years


def _offsets(fields: _Fields, wall: Floats, calendar: Calendar) -> Floats:
    """Return the seconds to take from each wall time. A written offset outranks a zone's name."""
    offsets = np.zeros(len(wall))
    if calendar.time == "wall":
        return offsets
    for part in ("zone", "region") if calendar.time == "instant" else ():
        for name in filter(None, pc.unique(fields.text(part)).to_pylist()):
            rows = fields.equals(part, name)
            offsets[rows] = zone_offsets(name, wall[rows])
    written = (fields.number("zone_hour") * 60 + fields.number("zone_minute")) * 60
    signed = np.where(fields.equals("sign", "-"), -written, written)
    return np.where(fields.equals("sign", ""), offsets, signed)


def _since(seconds: Floats, unit: str, period: str) -> Floats:
    """Count the whole units since the start of the month or year."""
    moment = np.floor(np.nan_to_num(seconds)).astype(np.int64).astype("M8[s]")
    elapsed = moment.astype(f"M8[{unit}]") - moment.astype(f"M8[{period}]").astype(f"M8[{unit}]")
    return np.where(np.isnan(seconds), np.nan, elapsed.astype(np.float64))


# Saved models name these parts, so a definition never changes.
PARTS: dict[str, Callable[[Floats], Floats]] = {
    "trend": lambda seconds: seconds / DAY,
    "day_of_year": lambda seconds: _since(seconds, "D", "Y"),
    "day_of_month": lambda seconds: _since(seconds, "D", "M"),
    "month": lambda seconds: _since(seconds, "M", "Y"),
    "weekday": lambda seconds: (np.floor(seconds / DAY) + 3) % 7,  # 0 is Monday.
    "hour": lambda seconds: np.floor(seconds / 3600) % 24,
}
CYCLES = frozenset({"month", "weekday", "hour"})
