"""The rate at which a sensor is sampled, and what counts as a gap."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from wingspan.arrays import Floats
from wingspan.errors import DataError, warn

BLOCK = 100  # Steps over which a change of rate within a recording is looked for.


@dataclass(frozen=True)
class Sampling:
    """In the time column's unit, which for dates is the second."""

    period: Annotated[float, Meta(gt=0)]
    jitter: float  # The standard deviation of a step, as a share of the period.
    gap: float  # A longer step breaks a recording.

    @classmethod
    def learn(cls, steps: Floats, source: str, column: str) -> Self:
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
        """Whether the rate is the model's. If not, it is refused or warned of."""
        if not len(steps):
            return True
        # Long steps are gaps, unless nearly all are long.
        usual = steps[steps <= max(self.gap, np.quantile(steps, 0.25))]
        if abs(usual.mean() / self.period - 1) <= 0.05 + 4 * self.jitter / len(usual) ** 0.5:
            return True
        message = (
            f"{source} has another sampling rate than the model: a sample every "
            f"{usual.mean():.4g}, not every {self.period:.4g}."
        )
        if refuse:
            raise DataError(f"{message} Resample it, or check the unit of its times.")
        warn(f"{message} The answers there are not to be trusted.")
        return False
