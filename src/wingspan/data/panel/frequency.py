"""How far apart the periods of a series lie, and which times come next."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self, cast, get_args

import numpy as np
from msgspec import Meta

from wingspan.arrays import Floats, Index
from wingspan.data.table.dates import DAY
from wingspan.data.table.zones import HOUR
from wingspan.errors import DataError

WEEK, YEAR = 7 * DAY, 365.2425 * DAY
MONTH = YEAR / 12
MONDAY = 4 * DAY  # The first Monday of 1970.

Anchor = Literal["last", "last business", "first business"]  # These are days of a month.

_UNITS = {"year": YEAR, "quarter": YEAR / 4, "month": MONTH, "week": WEEK, "day": DAY}
_UNITS |= {"hour": HOUR, "minute": 60, "second": 1}
_LEAST_GAPS = 8
_LEAST_WEEKS = 3  # A slot of the week must stay empty this long to count as closed.


@dataclass(frozen=True)
class Frequency:
    """A step of so many seconds, months or units of a time column that holds plain numbers."""

    unit: Literal["number", "second", "month"]
    step: Annotated[float, Meta(gt=0)]
    # Where not all of a week's steps are periods, as with business days, these are the ones that
    # are. They count from the start of Monday.
    slots: tuple[int, ...] = ()
    days: tuple[int, ...] = ()  # Where a step is half a month, its two days. The last is 31.

    @classmethod
    def learn(cls, times: Floats, gaps: Floats, are_dates: bool) -> Self:
        """Find the frequency of some times. `gaps` are the positive steps within their series."""
        usual = float(np.quantile(gaps, 0.1, method="lower"))
        if not np.mean(np.abs(gaps / usual - np.round(gaps / usual)) < 0.01) > 0.9:
            median = np.median(gaps)  # The clock jitters, or the months differ in length.
            usual = float(gaps[(gaps > median / 2) & (gaps < 1.5 * median)].mean())
        if not are_dates:
            return cls("number", float(f"{usual:.9g}"))
        if abs(usual - MONTH / 2) < 2.6 * DAY and (gaps % WEEK).any():
            days = np.unique(np.where(_are_last_days(times), 31, _days(times))).tolist()
            if len(days) == 2:
                return cls("month", 0.5, days=tuple(days))
        months = round(usual / MONTH)
        if months and abs(usual - months * MONTH) < 2.6 * DAY and (gaps % WEEK).any():
            return cls("month", months)
        step = round(usual, 6)
        if 60 <= step <= DAY and not DAY % step and not (gaps % step).any():
            weeks = np.unique((times - MONDAY) // WEEK)
            slots = np.unique((times - MONDAY) % WEEK // step).astype(int)
            is_regular = len(np.unique(times // step)) > 0.7 * (len(weeks) - 1) * len(slots)
            if len(weeks) > _LEAST_WEEKS and len(slots) < WEEK / step and is_regular:
                return cls("second", step, tuple(slots.tolist()))
        return cls("second", step)

    @property
    def are_dates(self) -> bool:
        return self.unit != "number"

    @property
    def seconds(self) -> float:
        """The length of a period, if the times are dates."""
        return self.step * (MONTH if self.unit == "month" else 1)

    @property
    def follows_wall_clock(self) -> bool:
        """Whether periods keep their local time when the clock changes, as days do."""
        return self.are_dates and (self.seconds >= DAY or bool(self.slots))

    @property
    def noun(self) -> str:
        """What one period is called."""
        if not self.are_dates:
            return "step"
        if self.days:
            return "half month"
        if self.slots and self.step == DAY:
            return "business day"
        name, size = next(
            ((n, s) for n, s in _UNITS.items() if not self.seconds % s), ("second", 1)
        )
        count = self.seconds / size
        return name if count == 1 else f"{count:.4g}-{name} period"

    @property
    def cycles(self) -> list[int]:
        """The number of periods in each cycle of the calendar that a series may follow."""
        if not self.are_dates:
            return []
        if self.unit == "month":
            found = [12 / self.step]
        else:
            week = len(self.slots) or WEEK / self.step
            days = len({slot * self.step // DAY for slot in self.slots}) or 7
            found = [week / days, week, 52 * week]
            found = [HOUR / self.step, *found] if self.step < 300 else found
        return [int(each) for each in found if each >= 2 and not each % 1]

    def check(self, times: Floats, gaps: Floats, source: str) -> None:
        """Refuse times that come at another frequency. `gaps` are the steps within their series."""
        gaps = gaps[gaps > 0]
        if len(gaps) < _LEAST_GAPS and not (len(gaps) > 1 and gaps.max() < 0.7 * self.seconds):
            return
        found = self.learn(times, gaps, self.are_dates)
        ratio = found.seconds / self.seconds
        if ratio < 0.9 or (ratio > 1.1 and np.mean(gaps < 1.1 * found.seconds) > 0.8):
            theirs, ours = (
                each.noun if self.are_dates else f"{each.step:g}" for each in (found, self)
            )
            raise DataError(
                f"{source} has a row every {theirs}, and the model was fitted on one every {ours}. "
                "Resample it, or fit another model."
            )

    def count(self, times: Floats, offsets: Floats | float = 0) -> Floats:
        """Return the periods since 1970, or NaN for a time at which there is no period.

        `offsets` say how far the times are ahead of UTC.
        """
        times = times if self.follows_wall_clock else times - offsets
        if self.days:
            return 2.0 * _months(times) + (_days(times) > sum(self.days) / 2)
        if self.unit == "month":
            return _months(times) / self.step
        if not self.slots:
            return times / self.step
        weeks, within = np.divmod(times - MONDAY, WEEK)
        ranks = np.full(int(WEEK / self.step), np.nan)
        ranks[list(self.slots)] = np.arange(len(self.slots))
        return np.asarray(weeks * len(self.slots) + ranks[(within // self.step).astype(np.intp)])

    def after(self, times: Floats, steps: Index, anchor: Anchor | None = None) -> Floats:
        """Return the times that lie some periods later. The two arrays broadcast.

        >>> friday = np.array([1.0 * DAY])
        >>> Frequency("second", DAY, (0, 1, 2, 3, 4)).after(friday, np.arange(1, 3)) / DAY
        array([4., 5.])
        """
        if self.days:
            months, half = np.divmod(self.count(times).astype(np.intp) + steps, 2)
            day = _start(months) + (np.take(self.days, half) - 1) * DAY
            return np.asarray(np.minimum(day, _start(months + 1) - DAY) + times % DAY)
        if self.unit == "month":
            months = _months(times)
            days, clock = np.divmod(times - _start(months), DAY)
            later = months + steps * int(self.step)
            last_day = _start(later + 1) - DAY
            same_day = np.minimum(_start(later) + days * DAY, last_day)
            return np.asarray((_anchored(later, anchor) if anchor else same_day) + clock)
        if not self.slots:
            return times + steps * self.step
        weeks, rank = np.divmod(self.count(times).astype(np.intp) + steps, len(self.slots))
        within = np.array(self.slots)[rank] * self.step + times % self.step
        return np.asarray(MONDAY + weeks * WEEK + within)


def whole_periods(steps: Floats) -> Floats:
    """Round the periods from row to row. Each is rounded alone, so a clock may jitter or drift."""
    return np.where(steps > 0, np.maximum(np.round(steps), 1), 0)


def find_anchor(times: Floats) -> Anchor | None:
    """Name the day of the month on which the times lie, if its number varies."""
    days, months = times // DAY * DAY, _months(times)
    if (_days(times) == 1).all():
        return None
    for anchor in get_args(Anchor):  # A holiday may move a business day.
        if np.mean(days == _anchored(months, anchor)) > (0.99 if anchor == "last" else 0.8):
            return cast(Anchor, anchor)
    return None


def _anchored(months: Index, anchor: Anchor) -> Floats:
    is_first = anchor == "first business"
    days = (
        (_start(months) if is_first else _start(months + 1) - DAY).astype("M8[s]").astype("M8[D]")
    )
    if anchor != "last":
        days = np.busday_offset(days, 0, "forward" if is_first else "backward")
    return days.astype("M8[s]").astype(np.float64)


def _days(times: Floats) -> Index:
    return np.asarray((times - _start(_months(times))) // DAY + 1, np.intp)


def _are_last_days(times: Floats) -> np.ndarray:
    return _months(times + DAY) > _months(times)


def _months(times: Floats) -> Index:
    return np.floor(times).astype(np.int64).astype("M8[s]").astype("M8[M]").astype(np.intp)


def _start(months: Index) -> Floats:
    return months.astype("M8[M]").astype("M8[s]").astype(np.float64)
