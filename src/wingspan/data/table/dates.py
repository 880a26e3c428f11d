"""Dates as people write them, read in each order of day and month, and their calendar parts.

A date is held as seconds since 1970. One written with a zone is moved to UTC.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.arrays import Floats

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
    r" ?(?:z|utc|[a-z]{2,3}t)?(?:(?P<sign>[+-])(?P<zone_hour>\d{2}):?(?P<zone_minute>\d{2})?)?"
)
_SPELLINGS = [
    *(
        rf"^{_WEEKDAY}{date}(?:(?:t|:|,? +){_TIME})?$"
        for date in [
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
        ]
    ),
    rf"^{_WEEKDAY}{_MONTH} +{_DAY} {_TIME} (?P<year>\d{{4}})$",
    r"^(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)[t_-](?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)z?$",
    f"^{_TIME}$",
]
_SERIAL = r"^(?P<serial>[1-7]\d{4}(?:[.,]\d+)?)$"
_SERIAL_1970 = 25_569


def read_dates(
    column: pa.Array, orders: tuple[str, ...], serials: bool = False
) -> dict[str, Floats]:
    """The moments under each order, with NaN where a cell is no date under it.

    With `serials`, a five-digit number is a spreadsheet's count of days.

    >>> days = pa.array(["03/01/1970", "13.1.70 12:00", "Jan 2, 1970"], pa.large_string())
    >>> readings = read_dates(days, ("dmy", "mdy"))
    >>> {order: (seconds / DAY).tolist() for order, seconds in readings.items()}
    {'dmy': [2.0, 12.5, 1.0], 'mdy': [59.0, nan, 1.0]}
    """
    if pa.types.is_timestamp(column.type):
        microseconds = pc.cast(pc.cast(column, pa.int64()), pa.float64(), safe=False)
        return dict.fromkeys(orders, np.asarray(microseconds) / 1e6)
    encoded = pc.dictionary_encode(pc.cast(column, pa.large_string()).fill_null(""))
    texts = pc.utf8_lower(pc.utf8_normalize(encoded.dictionary, "NFKC"))
    readings = {order: np.full(len(texts), np.nan) for order in orders}
    unread = np.arange(len(texts))
    for spelling in [*_SPELLINGS, _SERIAL] if serials else _SPELLINGS:
        fields = pc.extract_regex(texts.take(unread), spelling)
        matched = np.asarray(fields.is_valid())
        if matched.any():
            for order, seconds in readings.items():
                seconds[unread[matched]] = _moments(fields.drop_null(), order, len(orders) == 1)
            unread = unread[~matched]
    return {order: seconds[encoded.indices.to_numpy()] for order, seconds in readings.items()}


def _moments(fields: pa.StructArray, order: str, is_given: bool) -> Floats:
    present = {field.name for field in fields.type}

    def number(name: str, default: float = 0) -> Floats:
        if name not in present:
            return np.full(len(fields), float(default))
        text = pc.replace_substring(fields.field(name), ",", ".")
        given = pc.if_else(pc.equal(text, ""), None, text)
        return np.array(pc.cast(given, pa.float64()).fill_null(default))

    def equals(name: str, text: str) -> np.ndarray:
        cells = fields.field(name) if name in present else pa.repeat("", len(fields))
        return np.asarray(pc.equal(cells, text))

    if "serial" in present:
        return np.round((number("serial") - _SERIAL_1970) * DAY)
    year, month, day = number("year", 1970), number("month", 1), number("day", 1)
    if "quarter" in present:
        month = 3 * number("quarter") - 2
    if "name" in present:
        short = pc.utf8_slice_codeunits(fields.field("name"), 0, 3)
        month = np.asarray(pc.index_in(short, pa.array(_MONTHS))) + 1.0
    if "first" in present:
        placed = dict(zip(order, [number("first"), number("middle"), year], strict=True))
        year, month, day = placed["y"], placed["m"], placed["d"]
        if order == "ymd" and not is_given:  # Unasked, only 24-01-31 may have its year first.
            day = np.where(equals("mark", "-"), day, 0)
    year = np.where(year < 69, year + 2000, np.where(year < 100, year + 1900, year))
    start = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("M8[M]")
    first, beyond = (edge.astype("M8[D]").astype(np.int64) for edge in (start, start + 1))

    hour, minute, second = number("hour"), number("minute"), number("second")
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= beyond - first)
    valid &= (hour <= 24) & (minute < 60) & (second < 61)
    hour = np.where(equals("half", ""), hour, hour % 12 + 12 * equals("half", "pm"))
    zone = (number("zone_hour") * 60 + number("zone_minute")) * np.where(equals("sign", "-"), -1, 1)
    seconds = (first + day - 1) * DAY + (hour * 60 + minute - zone) * 60 + second
    return np.where(valid, seconds, np.nan)


def _since(seconds: Floats, unit: str, period: str) -> Floats:
    """Whole units since the start of the month or year."""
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
