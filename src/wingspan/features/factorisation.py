"""A target as a sum of effects of levels, and of products of factors for one crossed pair.

Each level's effect, or its vector of factors, has a Gaussian prior whose variance is learned. The
fit is variational Bayes, as in Lim and Teh, "Variational Bayesian approach to movie rating
prediction" (2007), so a level with few rows is shrunk towards zero and nothing needs tuning.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from wingspan.arrays import Floats, Index
from wingspan.pacing import has_passed

_SWEEPS = 8
_LEAST_VARIANCE = 1e-9


@dataclass
class Factorisation:
    """Each array has a row for each level of a column, and then one of zeros for any other."""

    effects: list[Floats]
    factors: list[Floats]  # Those of the first two columns, or none.
    sweeps: int = 0

    def terms(self, codes: Sequence[Index]) -> Floats:
        """Return each column's effect for each row, and then any product of factors."""
        own = [effect[each] for effect, each in zip(self.effects, codes, strict=True)]
        return np.column_stack([*own, self.products(codes)] if self.factors else own)

    def products(self, codes: Sequence[Index]) -> Floats:
        first, second = (each[code] for each, code in zip(self.factors, codes, strict=False))
        return np.asarray(np.einsum("ij,ij->i", first, second))


def factorise(
    codes: Sequence[Index],
    levels: Sequence[int],
    y: Floats,
    rank: int,
    deadline: float,
    sweeps: int = _SWEEPS,
) -> Factorisation:
    """Fit a standardised target. A column's code for a level that it lacks is its `levels`."""
    found = Factorisation([np.zeros(each + 1) for each in levels], [])
    counts = [np.bincount(c, minlength=n + 1) for c, n in zip(codes, levels, strict=True)]
    residuals, variances, noise = y - y.mean(), np.full(len(codes), 0.1), 1.0
    pair, products = None, np.zeros(len(y))
    while found.sweeps < sweeps and not (found.sweeps and has_passed(deadline)):
        found.sweeps += 1
        doubt = 0.0  # The variance that the uncertain effects add to a row's error.
        for j, (code, count, effect) in enumerate(zip(codes, counts, found.effects, strict=True)):
            residuals += effect[code]
            shrinkage = count / (count + noise / variances[j])
            shrinkage[-1] = 0
            effect[:] = shrinkage * np.bincount(code, residuals, len(effect)) / count.clip(1)
            residuals -= effect[code]
            # MacKay's update settles in far fewer sweeps than expectation maximisation does.
            variances[j] = max(effect @ effect / max(shrinkage.sum(), 1e-9), _LEAST_VARIANCE)
            doubt += noise * shrinkage.sum() / len(y)
        if rank and found.sweeps >= 2:
            residuals += products
            pair = pair or _CrossedFactors(codes, levels, residuals, rank)
            doubt += pair.update(residuals, noise)
            found.factors = pair.means
            residuals -= (products := found.products(codes))
        noise = max(np.mean(residuals**2) + doubt, _LEAST_VARIANCE)
    if rank and not found.factors:
        found.factors = [np.zeros((each + 1, rank)) for each in levels[:2]]
    return found


class _CrossedFactors:
    """The means and second moments of the factors of two crossed columns."""

    def __init__(
        self, codes: Sequence[Index], levels: Sequence[int], residuals: Floats, rank: int
    ) -> None:
        self._rows = np.flatnonzero((codes[0] < levels[0]) & (codes[1] < levels[1]))
        self._places = codes[0][self._rows], codes[1][self._rows]
        self._shape = levels[0] + 1, levels[1] + 1
        self._counts = self._summed(np.ones(len(residuals)))
        # Small random factors would take many sweeps to grow, or would be shrunk away.
        sizes = [np.sqrt(self._counts.sum(axis=axis) + 10) for axis in (1, 0)]
        evened = self._summed(residuals) / sizes[0][:, None] / sizes[1]
        start = randomized_svd(evened.tocsr(), rank, n_iter=3, random_state=0)[2].T
        start *= np.sqrt(len(self._rows)) / sizes[1][:, None] * 0.3
        self.means = [np.zeros((self._shape[0], rank)), np.zeros((self._shape[1], rank))]
        self.means[1][:-1, : start.shape[1]] = start[:-1]
        self._moments = [np.einsum("ij,ik->ijk", each, each) for each in self.means]
        self._priors = [np.eye(rank) / 0.1, np.eye(rank) / 0.1]  # As precisions.

    def update(self, residuals: Floats, noise: float) -> float:
        """Refit each side given the other, and return the mean variance of a row's product."""
        sums, rank = self._summed(residuals), self.means[0].shape[1]
        for own, counts, totals in [(0, self._counts, sums), (1, self._counts.T, sums.T)]:
            seen = (counts @ self._moments[1 - own].reshape(-1, rank**2)).reshape(-1, rank, rank)
            covariances = np.linalg.inv(seen / noise + self._priors[own])
            means = np.einsum("ijk,ik->ij", covariances, totals @ self.means[1 - own] / noise)
            moments = covariances + np.einsum("ij,ik->ijk", means, means)
            self.means[own], self._moments[own] = means, moments
            self._priors[own] = np.linalg.inv(moments.mean(axis=0))
        first, second = (each[at] for each, at in zip(self.means, self._places, strict=True))
        explained = np.square(np.einsum("ij,ij->i", first, second)).sum()
        return float((np.vdot(seen, moments) - explained) / len(residuals))

    def _summed(self, values: Floats) -> sparse.csr_array:
        return sparse.csr_array((values[self._rows], self._places), shape=self._shape)
