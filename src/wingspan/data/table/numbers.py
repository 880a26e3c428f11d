"""Reading numbers as people write them, under both decimal marks."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wingspan.arrays import Floats
from wingspan.data.table.cells import text_bytes

LARGEST = 1e150  # A value whose square would overflow is as unusable as an infinite one.

# These texts, in lower case, stand for a missing value among numbers or dates.
MISSING = frozenset(
    {"", "?", ".", "-", "--", "\u2013", "\u2014", "\\n", "<na>", "n.a.", "n/a", "na", "nan", "nat"}
    | {"none", "null", "#div/0!", "#n/a", "#name?", "#null!", "#num!", "#ref!", "#value!"}
)

# A column with this unit holds two words, which are read as 1 and 0.
BOOLEAN = "true/false"
_TRUTHS = {"false": 0, "true": 1, "no": 0, "yes": 1, "off": 0, "on": 1}

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY|CNY|INR)"
_SUFFIX = rf"(?:%|{_CURRENCY}|°[CF]?|kg|km|cm|mm|ml|ms|\s[^\W\d_][\w/]{{0,7}})"
_UNIT = re.compile(rf"[-+(]?({_CURRENCY})[-+(\s]*[\d.,]+.*|[-+(]?[\d.,' ]*\d\s?({_SUFFIX})\)?")
_DURATION = r"^(?P<d>-?\d+) days?,? \+?(?P<h>\d\d?):(?P<m>\d\d):(?P<s>\d\d(?:\.\d+)?)$"
_PROBED_CELLS = 32


def _grammar(mark: str, thousands: str) -> str:
    # Groups of two come before the last three digits in Indian usage: 12,34,567.
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:{s}\d{{2,3}})*{s}\d{{3}}" for s in (thousands, " ", "'"))
    return rf"^[+-]?(?:(?:\d+|{grouped})(?:{mark}\d*)?|{mark}\d+)(?:[eE][+-]?\d+)?$"


_GRAMMARS = {"point": _grammar(r"\.", ","), "comma": _grammar(",", r"\.")}
_WITH_COMMA = re.compile(_GRAMMARS["comma"], re.ASCII)
NUMBER = "|".join(_GRAMMARS.values())  # This pattern matches a number under either decimal mark.
_EITHER = re.compile(NUMBER, re.ASCII)


def is_number(text: str) -> bool:
    return _EITHER.match(text) is not None


def find_missing(column: pa.Array) -> NDArray[np.bool_]:
    if not pa.types.is_large_string(column.type):
        return np.asarray(pc.is_null(column, nan_is_null=True))
    # No mark of a missing value ends in a digit, which rules out most cells at little cost.
    data, edges = text_bytes(column)
    missing = edges[1:] == edges[:-1]
    if len(data) and len(rows := np.flatnonzero(~missing & ~_is_digit(data[edges[1:] - 1]))):
        cells = column if len(rows) == len(column) else column.take(rows)
        missing[rows] = np.asarray(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING, column.type)))
    return np.asarray(missing)


def has_leading_zeros(column: pa.Array) -> bool:
    """Say whether any cell is a code such as `007`."""
    if not pa.types.is_large_string(column.type):
        return False
    data, edges = text_bytes(column)
    starts = edges[:-1][edges[1:] - edges[:-1] > 1]
    if not _is_digit(data[starts[data[starts] == ord("0")] + 1]).any():
        return False
    return bool(pc.any(pc.match_substring_regex(column, r"^0\d+$")).as_py())


def _is_digit(codes: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return (codes >= ord("0")) & (codes <= ord("9"))


def are_booleans(texts: list[str]) -> bool:
    """Say whether there are texts, and each is a word such as `True` or `off`."""
    return bool(texts) and all(text.lower() in _TRUTHS for text in texts)


def common_unit(texts: list[str]) -> str:
    """Return the currency or unit that most of these values carry, or "".

    >>> common_unit(["$3", "-$4.50"]), common_unit(["3 kg", "4 kg", "5"]), common_unit(["3", "4"])
    ('$', 'kg', '')
    """
    matches = filter(None, map(_UNIT.fullmatch, texts))
    units = Counter((match[1] or match[2]).strip() for match in matches)
    return next((unit for unit, count in units.items() if 2 * count > len(texts)), "")


def read_numbers(column: pa.Array, unit: str = "") -> dict[str, Floats]:
    """Return the values under each decimal mark, with NaN where a cell is no finite number.

    >>> cells = pa.array(["1,234", "(0.5)", "7-", "x"], pa.large_string())
    >>> {mark: values.tolist() for mark, values in read_numbers(cells).items()}
    {'point': [1234.0, -0.5, -7.0, nan], 'comma': [1.234, nan, -7.0, nan]}
    """
    if pa.types.is_timestamp(column.type):
        return {"point": np.full(len(column), np.nan)}
    if not pa.types.is_large_string(column.type):
        readings = {"point": _floats(column)}
    elif unit == BOOLEAN:
        truths = _TRUTHS | {"0": 0, "1": 1, "0.0": 0, "1.0": 1}
        codes = pc.index_in(pc.ascii_lower(column), pa.array(truths.keys(), column.type))
        readings = {"point": _floats(pa.array(truths.values()).take(codes))}
    else:
        readings = _read_plain(column) or _read_decorated(column, unit)
    if unit == "%":  # Beside 12%, a bare number could be 12 or 0.12.
        bare = ~np.asarray(
            pc.match_substring(pc.cast(column, pa.large_string()), "%").fill_null(True)
        )
        for values in readings.values():
            values[bare & (values != 0)] = np.nan
    return readings


def plain_floats(texts: pa.Array) -> Floats | None:
    """Convert texts with Arrow, or return None unless each is a plain number or is missing."""
    values = _cast(texts)
    if values is None and (missing := find_missing(texts)).any():
        values = _cast(pc.if_else(pa.array(missing), None, texts))
    return None if values is None or (np.abs(values) >= LARGEST).any() else values


def _cast(texts: pa.Array) -> Floats | None:
    try:
        if len(texts) > 100 * _PROBED_CELLS:  # Each cell that fails costs Arrow far more time.
            texts[:_PROBED_CELLS].cast(pa.float64())
        return np.asarray(texts.cast(pa.float64()).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None


def _read_plain(column: pa.Array) -> dict[str, Floats] | None:
    """Take the quick way for whole numbers, and for decimals that cannot be thousands."""
    if (values := plain_floats(column)) is None:
        return None
    is_dotted = np.floor(values) < values
    if not is_dotted.any():
        is_dotted = np.asarray(pc.match_substring(column, "."))
    if not len(dotted := np.flatnonzero(is_dotted)[:_PROBED_CELLS]):
        return {"point": values, "comma": values}
    if all(_WITH_COMMA.match(column[row].as_py()) for row in dotted.tolist()):
        return None
    # One cell rules the decimal comma out, so these values serve only to name such a cell.
    return {"point": values, "comma": np.where(is_dotted, np.nan, values)}


def _read_decorated(column: pa.Array, unit: str) -> dict[str, Floats]:
    """Read numbers with units, thousands separators, brackets and unusual characters."""
    encoded = pc.dictionary_encode(column)
    text = pc.utf8_normalize(encoded.dictionary, "NFKC")  # This mends wide digits and spaces.
    if unit:
        text = pc.utf8_trim_whitespace(pc.replace_substring(text, unit, "", max_replacements=1))
    for pattern, replacement in [
        ("[\u2212\u2013]", "-"),
        ("\u2019", "'"),
        (r"^\(\s*(.*?)\s*\)$", r"-\1"),
        (r"^(.*\d)-$", r"-\1"),
        (r"^-\s+", "-"),
    ]:
        text = pc.replace_substring_regex(text, pattern, replacement)
    readings, durations = {}, _read_durations(text)
    for mark, thousands in [("point", "[, ']"), ("comma", "[. ']")]:
        valid = pc.if_else(pc.match_substring_regex(text, _GRAMMARS[mark]), text, None)
        digits = pc.replace_substring_regex(valid, thousands, "")
        values = np.fmin(_floats(pc.replace_substring(digits, ",", ".")), durations)
        readings[mark] = values[np.asarray(encoded.indices)]
    return readings


def _read_durations(texts: pa.Array) -> Floats:
    """Return the seconds of cells such as `2 days 01:30:00`, as pandas writes durations."""
    fields = pc.extract_regex(texts, _DURATION)
    seconds, rows = np.full(len(texts), np.nan), np.asarray(fields.is_valid())
    if rows.any():
        parts = np.column_stack([_floats(part) for part in fields.drop_null().flatten()])
        seconds[rows] = parts @ [86_400, 3600, 60, 1]
    return seconds


def _floats(column: pa.Array) -> Floats:
    values = np.asarray(pc.cast(column, pa.float64(), safe=False))
    return np.where(np.abs(values) < LARGEST, values, np.nan)
