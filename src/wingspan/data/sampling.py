"""The rate at which a sensor is sampled, and what counts as a gap."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wingspan.data.numbers import Floats
from wingspan.errors import DataError


@dataclass(frozen=True)
class Sampling:
    """In the time column's unit, which for dates is the second."""

    period: float
    tolerance: float  # By what share a recording's usual step may differ from the period.
    gap: float  # A longer step breaks a recording.

    @classmethod
    def learn(cls, steps: Floats, source: str, column: str) -> Self:
        low, period, high, long = np.quantile(steps if len(steps) else [0], [0.25, 0.5, 0.75, 0.95])
        if period <= 0:
            raise DataError(
                f"{source}: {column!r} does not advance from most rows to the next. If several "
                "recordings are mixed, name the column that tells them apart with --sequence."
            )
        # Steps that recur, such as jitter or weekends, are part of the rhythm and not gaps.
        gap = 1.5 * (long if long <= 4 * period else period)
        return cls(float(period), float(0.05 + (high - low) / period), float(gap))

    def breaks(self, steps: Floats | float) -> np.ndarray:
        return np.asarray((steps < 0) | (steps > self.gap))

    def check(self, steps: Floats, source: str) -> None:
        usual = float(np.median(steps)) if len(steps) else self.period
        if abs(usual / self.period - 1) > self.tolerance:
            raise DataError(
                f"{source} has another sampling rate than the model: a sample every {usual:.4g}, "
                f"not every {self.period:.4g}. Resample it, or check the unit of its times."
            )
