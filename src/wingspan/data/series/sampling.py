"""The rate at which a sensor is sampled, and what counts as a gap in time."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from wingspan.arrays import Floats
from wingspan.errors import DataError, warn

BLOCK = 100  # A change of rate within a recording is looked for over this many steps.
_TICKS = (1, 60)  # Loggers round their stamps down to the second, and spreadsheets to the minute.


@dataclass(frozen=True)
class Sampling:
    """The rhythm of a clock, in the time column's unit, which for dates is the second."""

    period: Annotated[float, Meta(gt=0)]
    jitter: float  # The standard deviation of a step, as a share of the period.
    gap: float  # A longer step breaks a recording.
    tick: float = 0  # The clock's own step, where that is so coarse that samples share a time.

    @classmethod
    def learn(cls, steps: Floats, source: str, column: str, may_be_coarse: bool) -> Self:
        """Learn the rhythm. `may_be_coarse` says that rows which share a time are one sensor's."""
        if may_be_coarse and len(steps) and np.mean(steps == 0) >= 0.3 and steps.any():
            tick = float(np.median(steps[steps > 0]))
            if tick in _TICKS:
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
