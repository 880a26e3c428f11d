"""The rate at which a sensor is sampled, and what counts as a gap in time."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from wingspan.arrays import Floats
from wingspan.data.series.rhythm import measure
from wingspan.data.table.dates import DAY
from wingspan.errors import DataError, warn

BLOCK = 100  # A change of rate within a recording is looked for over this many steps.
TICKS = (1, 60)  # Loggers round their stamps down to the second, and spreadsheets to the minute.
_LEAST_BRIDGE = 4  # A drop-out of this many steps is bridged, however short the window is.
_EPOCH = 6e8, 4e9  # The seconds since 1970 that a device's clock may show.
_UNIT_NAMES = {
    "s|secs?|seconds?": 1,
    "ms|msecs?|milli(?:s|seconds?)": 1e3,
    "[uµμ]s|usecs?|micro(?:s|seconds?)": 1e6,
    "ns|nsecs?|nano(?:s|seconds?)": 1e9,
    "mins?|minutes?": 1 / 60,
    "h|hours?": 1 / 3600,
    "days?": 1 / DAY,
}


@dataclass(frozen=True)
class Sampling:
    """The rhythm of a clock, in the time column's unit, which for dates is the second."""

    period: Annotated[float, Meta(gt=0)]
    jitter: float  # The standard deviation of a step, as a share of the period.
    gap: float  # A longer step breaks a recording.
    tick: float = 0  # The clock's own step, where that is so coarse that samples share a time.
    # The longest drop-out that is filled in. With 0, rows are never moved to another clock.
    bridge: Annotated[float, Meta(ge=0)] = 0
    second: Annotated[float, Meta(ge=0)] = 0  # A second in the clock's unit, or 0 if it is unknown.

    @classmethod
    def learn(cls, steps: Floats, source: str, column: str, may_be_coarse: bool) -> Self:
        """Learn the rhythm. `may_be_coarse` says that rows which share a time are one sensor's."""
        if may_be_coarse and len(steps) and np.mean(steps == 0) >= 0.3 and steps.any():
            tick = float(np.median(steps[steps > 0]))
            if tick in TICKS:
                return cls(float(steps[steps <= 1.5 * tick].mean()), 0, 1.5 * tick, tick)
        median, long = np.quantile(steps if len(steps) else [0], [0.5, 0.95])
        if median <= 0:
            raise DataError(
                f"{source}: {column!r} does not advance from most rows to the next. If several "
                "recordings are mixed, name the column that tells them apart with --sequence."
            )
        # Steps that recur, such as jitter or weekends, are part of the rhythm and not gaps.
        gap = float(1.5 * (long if long <= 4 * median else median))
        unbroken = steps[steps <= gap]
        return cls(float(unbroken.mean()), float(unbroken.std() / unbroken.mean()), gap)

    @classmethod
    def of_recordings(cls, recordings: Sequence[Floats]) -> Self | None:
        """Choose the rate that three quarters of the recordings reach, given the steps of each.

        A band that many of them lack would tell their sources apart. None means that no clock runs.
        """
        rhythms = [(steps, each) for steps in recordings if (each := measure(steps)).step]
        if not rhythms:
            return None
        found = np.array([each.step for _, each in rhythms])
        middle = np.quantile(found, 0.5, method="lower")
        found /= [nearest_unit(step / middle) for step in found]
        usual = np.quantile(found, 0.75, method="lower")
        near = [i for i, step in enumerate(found) if abs(step / usual - 1) < 0.15]
        # Jitter hides lost samples, so any steady clocks give the truer rate.
        near = [i for i in near if rhythms[i][1].is_steady] or near
        alike = [rhythms[i][0] * found[i] / rhythms[i][1].step for i in near]
        rhythm = measure(steps := np.concatenate(alike))
        unbroken = steps[steps <= (gap := 1.5 * rhythm.longest)]
        return cls(rhythm.step, float(unbroken.std() / rhythm.step), gap)

    def bridging(self, window: int) -> Self:
        """Let it bridge drop-outs of up to half a window."""
        return replace(self, bridge=(max(_LEAST_BRIDGE, window // 2) + 1.5) * self.period)

    def breaks(self, steps: Floats | float) -> np.ndarray:
        return np.asarray((steps < 0) | (steps > self.gap))

    def check(self, steps: Floats, source: str, refuse: bool = True) -> bool:
        """Say whether the rate is the model's. Another rate is refused, or gets a warning."""
        if not len(steps):
            return True
        # Long steps are gaps, unless nearly all are long.
        usual = steps[steps <= max(self.gap, np.quantile(steps, 0.25))]
        chance = 4 * self.jitter / len(usual) ** 0.5 + self.tick / (self.period * len(usual))
        if abs(usual.mean() / self.period - 1) <= 0.05 + chance:
            return True
        message = (
            f"{source} has another sampling rate than the model: a sample every "
            f"{usual.mean():.4g}, not every {self.period:.4g}."
        )
        if refuse:
            raise DataError(f"{message} Resample it, or check the unit of its times.")
        warn(f"{message} The answers there are not to be trusted.")
        return False


def nearest_unit(ratio: float) -> float:
    """Return the power of 1,000 that best explains a ratio between the steps of two clocks.

    >>> [nearest_unit(ratio) for ratio in (2, 0.05, 500, 1e9, 0.002)]
    [1.0, 1.0, 1000.0, 1000000000.0, 0.001]
    """
    return float(1000.0 ** round(math.log(ratio, 1000)))


def epoch_second(time: float) -> float:
    """Return a second in the unit of a time that counts from 1970, or 0 for any other time."""
    return next((u for u in (1, 1e3, 1e6, 1e9) if _EPOCH[0] <= time / u <= _EPOCH[1]), 0)


def split_unit(column: str) -> tuple[str, float]:
    """Return a column's name without its unit, and a second in that unit, or 0 if it names none.

    >>> [split_unit(name) for name in ("time_ms", "Time (s)", "elapsedNanos", "t")]
    [('time', 1000.0), ('time', 1), ('elapsed', 1000000000.0), ('t', 0)]
    """
    words = re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", column).lower())
    for word in words:
        for pattern, second in _UNIT_NAMES.items():
            if re.fullmatch(pattern, word):
                return " ".join(each for each in words if each != word), second
    return " ".join(words), 0


def second_of(column: str, is_date: bool, time: float, step: float) -> float:
    """Return a second in the unit of a clock that shows `time`, or 0 if nothing tells it."""
    if is_date:
        return 1
    named, epoch = split_unit(column)[1], epoch_second(time)
    return epoch or named or float(step < 0.9)  # Other units seldom need fractions.
