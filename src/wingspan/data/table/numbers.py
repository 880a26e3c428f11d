"""Numbers as people write them, read under both decimal marks."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wingspan.arrays import Floats

LARGEST = 1e150  # A value whose square would overflow is as unusable as an infinite one.

# What stands for "no value" among numbers or dates, in lower case.
MISSING = frozenset(
    {"", "?", ".", "-", "--", "\u2013", "\u2014", "\\n", "<na>", "n.a.", "n/a", "na", "nan", "nat"}
    | {"none", "null", "#div/0!", "#n/a", "#name?", "#null!", "#num!", "#ref!", "#value!"}
)

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY|CNY|INR)"
_SUFFIX = rf"(?:%|{_CURRENCY}|°[CF]?|kg|km|cm|mm|ml|ms|\s[^\W\d_][\w/]{{0,7}})"
_UNIT = re.compile(rf"[-+(]?({_CURRENCY})[-+(\s]*[\d.,]+.*|[-+(]?[\d.,' ]*\d\s?({_SUFFIX})\)?")
_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def _grammar(mark: str, thousands: str) -> str:
    # Groups of two come before the last three digits in Indian usage: 12,34,567.
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:{s}\d{{2,3}})*{s}\d{{3}}" for s in (thousands, " ", "'"))
    return rf"^[+-]?(?:(?:\d+|{grouped})(?:{mark}\d*)?|{mark}\d+)(?:[eE][+-]?\d+)?$"


_GRAMMARS = {"point": _grammar(r"\.", ","), "comma": _grammar(",", r"\.")}
_EITHER = re.compile("|".join(_GRAMMARS.values()), re.ASCII)


def is_number(text: str) -> bool:
    return _EITHER.match(text) is not None


def find_missing(column: pa.Array) -> NDArray[np.bool_]:
    if pa.types.is_large_string(column.type):
        missing = pc.is_in(pc.ascii_lower(column), pa.array(MISSING, column.type))
    else:
        missing = pc.is_null(column, nan_is_null=True)
    return np.asarray(missing)


def common_unit(texts: list[str]) -> str:
    """The currency or unit that most of these values carry, or "".

    >>> common_unit(["$3", "-$4.50"]), common_unit(["3 kg", "4 kg", "5"]), common_unit(["3", "4"])
    ('$', 'kg', '')
    """
    matches = filter(None, map(_UNIT.fullmatch, texts))
    units = Counter((match[1] or match[2]).strip() for match in matches)
    return next((unit for unit, count in units.items() if 2 * count > len(texts)), "")


def read_numbers(column: pa.Array, unit: str = "") -> dict[str, Floats]:
    """The values under each decimal mark, with NaN where a cell is no finite number under it.

    >>> cells = pa.array(["1,234", "(0.5)", "7-", "x"], pa.large_string())
    >>> {mark: values.tolist() for mark, values in read_numbers(cells).items()}
    {'point': [1234.0, -0.5, -7.0, nan], 'comma': [1.234, nan, -7.0, nan]}
    """
    if pa.types.is_timestamp(column.type):
        return {"point": np.full(len(column), np.nan)}
    if not pa.types.is_large_string(column.type):
        readings = {"point": _floats(column)}
    else:
        readings = _read_plain(column) or _read_decorated(column, unit)
    if unit == "%":  # Beside 12%, a bare number could be 12 or 0.12.
        bare = ~np.asarray(
            pc.match_substring(pc.cast(column, pa.large_string()), "%").fill_null(True)
        )
        for values in readings.values():
            values[bare & (values != 0)] = np.nan
    return readings


def _read_plain(column: pa.Array) -> dict[str, Floats] | None:
    """The quick way, for whole numbers and for decimals that cannot be thousands."""
    plain = pc.match_substring_regex(column, _PLAIN)
    if not find_missing(column.filter(pc.invert(plain))).all():
        return None
    values = _floats(pc.if_else(plain, column, None))
    dotted = pc.and_(plain, pc.match_substring(column, "."))
    if not pc.any(dotted).as_py():
        return {"point": values, "comma": values}
    if not pc.all(
        pc.match_substring_regex(column.filter(dotted)[:100], _GRAMMARS["comma"])
    ).as_py():
        return {"point": values, "comma": np.where(np.asarray(dotted), np.nan, values)}
    return None


def _read_decorated(column: pa.Array, unit: str) -> dict[str, Floats]:
    text = pc.utf8_normalize(column, "NFKC")  # Full-width digits, no-break spaces.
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
    readings = {}
    for mark, thousands in [("point", "[, ']"), ("comma", "[. ']")]:
        valid = pc.if_else(pc.match_substring_regex(text, _GRAMMARS[mark]), text, None)
        digits = pc.replace_substring_regex(valid, thousands, "")
        readings[mark] = _floats(pc.replace_substring(digits, ",", "."))
    return readings


def _floats(column: pa.Array) -> Floats:
    values = np.asarray(pc.cast(column, pa.float64(), safe=False))
    return np.where(np.abs(values) < LARGEST, values, np.nan)
