"""Prediction intervals from the errors of the backtests.

A gamma regression learns the size of an error from the step and from the sizes of past changes in
the window. It starts from the error that exponential smoothing expects, and is shrunk towards that.
Quantiles of the errors over their expected sizes then set the two sides, as conformal ones do.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

from wingspan.arrays import Floats, Index
from wingspan.forecasting.cases import Cases
from wingspan.forecasting.features import Described
from wingspan.forecasting.terms import Term

_PENALTY = 15.0  # In independent forecasts.
_ITERATIONS = 12
_MOST_CASES = 4000
_LEAST_WIDENING = 0.01  # The width grows at least as this power of the step.
_CAUTION, _MOST_CAUTION = 1.8, 1.12
_LARGEST_LOG = 8.0


@dataclass(frozen=True)
class StepBands:
    """The logarithm of an error's size is `growth + constant + risks @ slopes`, in scales."""

    constant: Floats  # (steps,)
    slopes: Floats  # (risks, steps)
    sides: tuple[float, float] = (1.0, 1.0)

    @classmethod
    def learn(
        cls,
        cases: Cases,
        forecasts: Floats,
        folds: Index,
        tails: tuple[float, float],
        independent: float,
    ) -> Self:
        """`independent` is the number of forecasts among the cases that do not overlap."""
        stride = 1 + len(cases) // _MOST_CASES
        errors = (cases.truth - forecasts) / cases.scale
        bands = cls(*_regression(cases[::stride], errors[::stride], min(independent, _MOST_CASES)))
        is_seen = ~np.isnan(errors)
        ratios, folds = (errors / bands._sizes(cases))[is_seen], folds[np.nonzero(is_seen)[0]]
        # A quantile of few errors lies too far in, and so each tail is cut a little further out.
        cells = independent * errors.shape[1] ** 0.5
        tail = max(0, tails[0] - (1 - 2 * tails[0]) / (2 * cells))
        low, high = np.quantile(ratios, [tail, 1 - tail])
        # The errors of a few periods lean to one side by chance, so the sides are drawn together.
        trust, even = 0.6 * cells / (cells + 500), np.quantile(np.abs(ratios), 1 - 2 * tail)
        below, above = (max(trust * side + (1 - trust) * even, 1e-9) for side in (-low, high))

        needs = np.maximum(-ratios / below, ratios / above)
        factor = np.quantile(needs, 1 - 2 * tail) + 1e-9
        # The next period may be harder than any so far, by about as much as the folds differ.
        hardest = max(np.quantile(needs[folds == k], 1 - 2 * tail) for k in np.unique(folds))
        caution = _CAUTION * independent / (independent + 300)
        factor *= np.clip((hardest / factor) ** caution, 1, _MOST_CAUTION)
        factor *= stdtrit(independent + 2, tails[1]) / ndtri(tails[1])
        return cls(bands.constant, bands.slopes, (factor * below, factor * above))

    def _sizes(self, cases: Cases) -> Floats:
        logs = (cases.growth + self.constant + cases.risks @ self.slopes).clip(
            -_LARGEST_LOG, _LARGEST_LOG
        )
        return np.asarray(np.exp(np.maximum.accumulate(logs, axis=1)) * self._widening)

    @property
    def _widening(self) -> Floats:
        return np.arange(1.0, len(self.constant) + 1) ** _LEAST_WIDENING

    def around(self, cases: Cases, forecasts: Floats) -> tuple[Floats, Floats]:
        sizes = cases.scale * self._sizes(cases)
        return forecasts - self.sides[0] * sizes, forecasts + self.sides[1] * sizes

    def add_around(self, described: Described, forecasts: Term) -> tuple[Term, Term]:
        """Do in a graph what `around` does."""
        logs = (described.growth + self.constant + described.risks @ self.slopes).clip(_LARGEST_LOG)
        for shift in (2**k for k in range((len(self.constant) - 1).bit_length())):
            logs = logs.at_least(logs[:, :-shift].pad(shift, value=-_LARGEST_LOG))
        sizes = described.scale * logs.exp() * self._widening
        return forecasts - self.sides[0] * sizes, forecasts + self.sides[1] * sizes


def _regression(cases: Cases, errors: Floats, independent: float) -> tuple[Floats, Floats]:
    """Fit by Fisher scoring, whose matrix for a gamma model with a log link is a fixed one."""
    horizon, is_seen = errors.shape[1], ~np.isnan(errors)
    late = np.log(np.arange(1, horizon + 1)) / np.log(horizon + 1)
    late -= late.mean()
    basis = np.vstack([np.ones(horizon), 2 * late, 4 * late**2])
    centre = cases.risks.mean(axis=0)
    design = np.column_stack([np.full(len(cases), 3.0), cases.risks - centre])
    mass = is_seen * (independent * 2 / is_seen.sum())
    gram = np.einsum(
        "hij,ah,bh->iajb", (design.T * mass.T[:, None]) @ design, basis, basis, optimize=True
    )
    size = design.shape[1] * len(basis)
    inverse = np.linalg.inv(gram.reshape(size, size) + _PENALTY * np.eye(size))
    sizes = np.nan_to_num(np.abs(errors)) * np.exp(-cases.growth)
    offset = np.log(np.median(sizes[is_seen]) + 1e-3)
    weights = np.zeros((design.shape[1], len(basis)))
    for _ in range(_ITERATIONS):
        expected = np.exp((offset + design @ weights @ basis).clip(-_LARGEST_LOG, _LARGEST_LOG))
        pull = mass * (np.minimum(sizes / expected, 6) - 1)  # No lone error may steer the fit.
        slope = design.T @ pull @ basis.T - _PENALTY * weights
        weights += 0.7 * (inverse @ slope.ravel()).reshape(weights.shape)
    slopes = weights[1:] @ basis
    return offset + 3 * weights[0] @ basis - centre @ slopes, slopes
