"""Time zones by name, and the hours at which local clocks are put forward or back."""

from datetime import datetime, timedelta
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.arrays import Floats

HOUR = 3600

# Hours east of UTC. The tz database does not look zones up by abbreviation, since some are shared.
_ABBREVIATIONS = {
    name: hours
    for hours, names in {
        -10: "hst", -9: "akst", -8: "pst akdt", -7: "mst pdt", -6: "cst mdt", -5: "est cdt",
        -4: "ast edt", -3: "adt brt art", 1: "cet bst west wat", 2: "eet cest sast cat",
        3: "eest msk eat", 5: "pkt", 5.5: "ist", 7: "ict", 8: "hkt sgt awst", 9: "jst kst",
        9.5: "acst", 10: "aest", 10.5: "acdt", 11: "aedt", 12: "nzst", 13: "nzdt",
    }.items()
    for name in names.split()
}  # fmt: skip
# Between them, these zones have the rules of daylight saving time that most places follow.
_CHANGING = (
    "Europe/London", "Europe/Berlin", "Europe/Helsinki", "Europe/Moscow", "America/New_York",
    "America/Mexico_City", "America/Santiago", "America/Sao_Paulo", "Australia/Sydney",
    "Pacific/Auckland", "Asia/Jerusalem", "Africa/Cairo",
)  # fmt: skip


def zone_offsets(name: str, wall: Floats) -> Floats | float:
    """Return the seconds by which a zone, named in lower case, is ahead of UTC at those times."""
    if "/" not in name or name not in _regions():
        return _ABBREVIATIONS.get(name, 0) * HOUR
    seconds = np.nan_to_num(wall).astype(np.int64)
    local = pa.array(seconds, pa.timestamp("s"))
    zoned = pc.assume_timezone(local, _regions()[name], ambiguous="earliest", nonexistent="latest")
    return np.asarray(seconds - np.asarray(zoned.cast(pa.int64())), np.float64)


@cache
def _regions() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


@lru_cache(maxsize=4096)
def clock_change(hour: int) -> int:
    """Return 1 if some clocks skip this wall-time hour since 1970, -1 if they repeat it, else 0."""
    if not 0 < hour < 2**21:
        return 0
    middle = datetime(1970, 1, 1) + timedelta(hours=hour + 0.5)
    for zone in map(ZoneInfo, _CHANGING):
        before, after = (middle.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
        if before != after:
            return 1 if before > after else -1
    return 0
