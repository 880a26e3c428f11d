"""Time zones by name, and the hours at which local clocks are put forward or back."""

from datetime import datetime, timedelta
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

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


def steady_times(times: Floats) -> Floats:
    """Take out of local times the hours by which their clock was put forward or back."""
    ordered = np.sort(times)
    steps = np.diff(ordered)
    if not steps.any() or (usual := np.median(steps[steps > 0])) > HOUR:
        return times
    steady = times.copy()
    after_jumps = ordered[1:][(steps > HOUR) & (steps <= HOUR + 1.5 * usual)]
    for hour in (after_jumps // HOUR - 1).astype(int).tolist():
        if clock_change(hour) > 0:
            steady[times >= (hour + 1) * HOUR] -= HOUR

    rows = np.arange(len(times))[:: -1 if np.median(np.diff(times)) < 0 else 1]
    hours = times[rows] // HOUR
    falls = np.diff(times[rows]) < -HOUR / 2
    repeats = ordered[1:][steps == 0] if np.mean(steps == 0) < 0.3 else ordered[:0]
    for hour in np.unique(np.append(hours[1:][falls], repeats // HOUR)).astype(int).tolist():
        if clock_change(hour) < 0 and (again := _second_pass(times[rows[hours == hour]])).any():
            steady[rows[hours == hour][again]] += HOUR
            steady[times >= (hour + 1) * HOUR] += HOUR
    return steady


def _second_pass(times: Floats) -> NDArray[np.bool_]:
    """Say which rows of an hour come from its second time round."""
    steps = np.diff(times, prepend=-np.inf)
    if (steps < 0).any():
        return np.asarray(np.cumsum(steps < -np.ptp(times) / 2) > 0)
    # Rows that were sorted by their local time alternate between the two.
    return np.asarray(steps == 0) if 2 * np.sum(steps == 0) == len(times) else steps < 0


def steady_step(earlier: float, later: float, longest: float) -> float:
    """Return the time between two neighbouring local times, without any change of the clock.

    The change is taken out only if that leaves a step above 0 and up to `longest`.
    """
    step, hour = later - earlier, int(later // HOUR)
    if 0 < step + HOUR <= longest and step <= 0 and clock_change(hour) < 0:
        return step + HOUR
    if (
        0 < step - HOUR <= min(longest, 1.5 * HOUR)
        and step > longest
        and clock_change(hour - 1) > 0
    ):
        return step - HOUR
    return step
