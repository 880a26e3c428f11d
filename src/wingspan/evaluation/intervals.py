"""95% intervals for statistics that are functions of sums over rows."""

import copy
from typing import Self, TypedDict

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtrit

from wingspan.arrays import Floats, Index
from wingspan.tasks.base import Statistic

_Z = 1.959964
_RESAMPLES = 2000
_LEAST_UNITS, _UNITS_OF_A_PART = 4, 100


class Estimate(TypedDict):
    value: float
    low: float
    high: float


class Bootstrap:
    """Resamples whole units of rows. Only each unit's sums are touched, so rows cost little."""

    def __init__(self, units: Index, weights: Floats | None, resamples: int = _RESAMPLES) -> None:
        self.units, self._count = units, int(units.max()) + 1
        self.weights = np.ones(len(units)) if weights is None else weights / weights.mean()
        draws = np.random.default_rng(0).integers(self._count, size=(resamples, self._count))
        draws += np.arange(resamples)[:, None] * self._count
        times_drawn = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
        self._draws = np.vstack([np.ones(self._count), times_drawn])
        # Percentiles are too narrow with few units; Student's t says by how much.
        freedom = max(1, self._count - 1)
        self._widen = stdtrit(freedom, 0.975) / _Z * np.sqrt(self._count / freedom)

    def left_out(self) -> Self:
        """Return the same resamples, each holding the units that it did not draw."""
        other = copy.copy(self)
        other._draws = np.vstack([self._draws[0], self._draws[1:] == 0])
        return other

    def of_rows(self, rows: Index) -> "Bootstrap":
        """Resample some of the rows: by unit, or singly if they lie in too few units to tell."""
        units = np.unique(self.units[rows], return_inverse=True)[1]
        units = units if units.max() + 1 >= _LEAST_UNITS else np.arange(len(rows))
        return Bootstrap(units % _UNITS_OF_A_PART, self.weights[rows])

    def sums(self, values: np.ndarray | float, by: Index | None = None, width: int = 1) -> Floats:
        """Return weighted sums for each value of `by`, of shape (1 + resamples, width).

        The first row is of the data as they are.
        """
        if by is not None and 30 * len(by) < self._count * width:  # Most sums would be of nothing.
            sparse = csr_array((values * self.weights, (by, self.units)), (width, self._count))
            return np.asarray((sparse @ self._draws.T).T)
        cells = self.units * width + (0 if by is None else by)
        totals = np.bincount(cells, values * self.weights, minlength=self._count * width)
        return np.asarray(self._draws @ totals.reshape(self._count, width))

    def ends(self, statistic: Floats) -> Floats:
        """Return the low and high ends for a statistic of `sums`."""
        percentiles = np.quantile(statistic[1:], [0.025, 0.975], axis=0)
        return np.asarray(statistic[0] + self._widen * (percentiles - statistic[0]))

    def estimate(self, statistic: Statistic) -> Estimate | None:
        """Return the value with its interval, kept within its range, or None if it is undefined."""
        defined = np.isfinite(statistic.values)
        if not (defined[0] and defined[1:].any()):
            return None
        value = float(np.clip(statistic.values[0], statistic.low, statistic.high))
        low, high = np.clip(self.ends(statistic.values[defined]), statistic.low, statistic.high)
        if statistic.trials is not None:
            # Resampling a run without errors never makes one, so Wilson's interval is the floor.
            floor, ceiling = wilson(value, statistic.trials / np.mean(self.weights**2))
            low, high = min(low, floor), max(high, ceiling)
        return {"value": value, "low": min(value, float(low)), "high": max(value, float(high))}


def wilson(share: Floats | float, trials: float) -> tuple[Floats, Floats]:
    trials = max(trials, 1e-12)
    centre = share + _Z**2 / (2 * trials)
    half = _Z * np.sqrt(np.maximum(share * (1 - share), 0) / trials + _Z**2 / (4 * trials**2))
    low, high = (np.clip((centre + s * half) / (1 + _Z**2 / trials), 0, 1) for s in (-1, 1))
    return low, high
