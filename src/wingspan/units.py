"""Sizes and durations as people write them."""

import math
import re
from collections.abc import Mapping
from numbers import Real

from wingspan.errors import OptionError

_BYTES = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}
_BINARY = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_SECONDS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1}


def in_bytes(count: float) -> str:
    """Write a size to three digits.

    >>> in_bytes(999), in_bytes(999_900), in_bytes(61_440)
    ('999 B', '1 MB', '61.4 kB')
    """
    return _written(count, _BYTES)


def in_seconds(seconds: float) -> str:
    return _written(seconds, _SECONDS)


def read_bytes(given: float | str, option: str) -> int:
    """Read a size such as `200kB`, or a number of bytes.

    >>> read_bytes("200kB", "--max-size"), read_bytes("64 KiB", "--max-size")
    (200000, 65536)
    """
    return round(_read(given, _BYTES | _BINARY, option, "a size such as 200kB or 10MB"))


def read_seconds(given: float | str, option: str) -> float:
    """Read a duration such as `1ms`, or a number of seconds."""
    return _read(given, _SECONDS | {"us": 1e-6}, option, "a duration such as 1ms or 200us")


def _written(value: float, units: Mapping[str, float]) -> str:
    value = float(f"{value:.3g}")
    name = next((name for name in reversed(list(units)) if value >= units[name]), next(iter(units)))
    return f"{value / units[name]:.3g} {name}"


def _read(given: float | str, units: Mapping[str, float], option: str, what: str) -> float:
    """Text must name its unit, since a bare 5 could mean several."""
    value, known = math.nan, {name.casefold(): size for name, size in units.items()}
    if isinstance(given, Real) and not isinstance(given, bool):
        value = float(given)
    elif match := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(\w+)", str(given).strip()):
        value = float(match[1]) * known.get(match[2].casefold(), math.nan)
    if not 0 < value < math.inf:
        raise OptionError(f"{option} is {what}, not {given!r}.")
    return value
