"""Solvers for `Σ weight · ‖y - score‖² + alpha · ‖coef‖²`, with every weight positive
unless the rest of the rows outnumber the columns.

Each factorises the data at most once, and then serves any number of penalties. The methods,
iterative refinement among them, are in Björck, "Numerical Methods for Least Squares Problems"
(1996).
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import linalg
from sklearn.utils import assert_all_finite

from wingspan.linear._cholesky import Cholesky
from wingspan.linear._costs import MAX_CELLS, affordable_cost, can_decompose, factor_cost
from wingspan.linear._design import DesignMatrix, SparseDesign, TrainingSet
from wingspan.linear._leave_one_out import Spectrum
from wingspan.linear._ridge_wide import Iterative, Wide
from wingspan.linear._sums import Sums
from wingspan.linear._types import Floats
from wingspan.pacing import interruptible, seconds_left

_EPS = float(np.finfo(np.float64).eps)

# A Gram matrix with a unit diagonal and least eigenvalue `e` loses about -log10(e) digits.
_ACCURATE, _INVERTIBLE, _REFINABLE = 1e-5, 1e-8, 1e-11
_HALF_PRECISION = 1e-8  # After a refining step this small, the next would be lost in rounding.
_WEAK_PENALTY = 0.01  # Below this many rows' weight, conjugate gradients need many iterations.


def can_factor(design: DesignMatrix) -> bool:
    """Say whether a factor is no larger than dense data, or than the limit for sparse data."""
    order = min(design.n_rows, design.n_features)
    return not isinstance(design, SparseDesign) or order**2 <= MAX_CELLS


def weighted_rows(data: TrainingSet) -> TrainingSet:
    """Drop the rows without weight where they would enter a kernel, or are most of the rows."""
    (design, y, weight, threads, _), kept = data, np.flatnonzero(data.weight)
    if len(kept) == len(weight) or len(kept) > max(design.n_features, len(weight) / 2):
        return data
    assert_all_finite(design.x, input_name="X")
    return TrainingSet(design.take(kept, threads), y[kept], weight[kept], threads)


def direct_solver(data: TrainingSet) -> "Tall | Wide":
    return Tall(Sums(data)) if data.design.n_features <= data.design.n_rows else Wide(data)


def solver(data: TrainingSet, least_alpha: float) -> "Tall | Wide | Iterative":
    """Choose a solver. Its `solve(alpha, refine=False)` need only give accurate scores."""
    design, y, weight, *_ = data = weighted_rows(data)
    order, other = sorted(design.x.shape)
    is_direct = can_factor(design)
    if isinstance(design, SparseDesign):
        # A penalty keeps the iterations few, so they are used as soon as they are likely faster.
        iterating = 1e7 + 100 * y.shape[1] * design.n_rows * design.row_cost
        is_penalised = least_alpha >= _WEAK_PENALTY * weight.mean()
        is_direct &= not is_penalised or factor_cost(order) <= iterating
    elif seconds_left() < np.inf:  # Unlike a factor, iterations give an answer at any time.
        cost = factor_cost(order) * (other / order / 2 + 1)
        is_direct = order**2 <= MAX_CELLS and cost <= affordable_cost()
    if is_direct:
        with interruptible():
            return direct_solver(data)
    if not seconds_left():  # Even to start on all rows of many targets would take too long.
        data = weighted_rows(data.only(np.flatnonzero(weight)[:: 1 + 8 * y.size // MAX_CELLS]))
    return Iterative(data)


class Tall:
    """Solve by the Gram matrix where its conditioning allows, and otherwise by blockwise QR."""

    def __init__(self, sums: Sums) -> None:
        self._sums, self._design = sums, sums.design
        moments = sums.moments()
        if not np.isfinite(moments).all():  # Checking this saves a pass over the data.
            assert_all_finite(sums.design.x, input_name="X")
        self._gram, self._right = np.hsplit(moments, [len(moments)])

    def solve(self, alpha: float, refine: bool = True) -> Floats:
        design = self._design
        factor = Cholesky(self._gram + np.diag(design.penalty(alpha)))
        inverse: Callable[[Floats], Floats] = factor.solve
        standard = factor.solve(self._right)
        if factor.smallest <= _REFINABLE and can_decompose(len(self._gram), len(self._gram)):
            with interruptible():
                basis, projection = self._whiten_by_svd(alpha)
                standard, inverse = basis @ projection, lambda right: basis @ (basis.T @ right)
        params = design.from_standard(standard)
        params[-1] += self._sums.offset
        if refine and (factor.smallest < _ACCURATE or (alpha == 0 and self._sums.cost < 1e6)):
            with interruptible():
                self._refine(params, alpha, inverse)
        return params

    def spectrum(self, alphas: Floats) -> Spectrum:
        """Whiten the Hessian at the weakest penalty, then turn to where the penalty is diagonal.

        Unlike the Gram matrix's own eigenvectors, these lose nothing to the columns' units.
        """
        base = float(alphas.min())
        factor = Cholesky(self._gram + np.diag(self._design.penalty(base)))
        if factor.smallest > _INVERTIBLE:
            basis = factor.inverse_root()
            projection: Floats = basis.T @ self._right
        else:
            basis, projection = self._whiten_by_svd(base)
        root = basis * np.sqrt(self._design.penalty(1.0))[:, None]
        if (alphas.max() - base) * np.vdot(root, root) < 1e11:
            stiffness, turn = linalg.eigh(root.T @ root, driver="evd", check_finite=False)
        else:  # Squaring would lose the small values that such a penalty still feels.
            _, values, turned = np.linalg.svd(root, full_matrices=False)
            stiffness, turn = values**2, turned.T
        sound = factor.smallest > _ACCURATE and 1e-6 < self._sums.weight.max() < 1e6
        rows, projection = self._sums.weighted, turn.T @ projection
        return Spectrum(rows, basis @ turn, stiffness.clip(0), projection, base, sound)

    @cached_property
    def _triangle(self) -> Floats:
        return self._sums.triangle()

    def _whiten_by_svd(self, alpha: float) -> tuple[Floats, Floats]:
        """Return a root `B` of the Hessian's pseudo-inverse, and `(XB)ᵀy`, in standard coordinates.

        Their product is the solution of least norm.
        """
        d, (centre, scale) = self._design.n_features, self._design.frame
        top, rest = self._triangle[0], self._triangle[1:]
        mean, y_mean = np.split(top[1:] / top[0], [d])
        x, y = rest[:, 1 : d + 1], rest[:, d + 1 :]
        # An entry's rounding is relative to its size before centring. Dividing by that size
        # makes the noise alike in all columns, so one threshold finds the rank in any units.
        size = np.hypot(np.linalg.norm(x, axis=0), top[0] * (mean + centre * scale))
        size = np.hypot(size, np.sqrt(alpha) * scale)
        size[size == 0] = 1.0
        u, s, vt = np.linalg.svd(np.vstack([x, np.diag(np.sqrt(alpha) * scale)]) / size, False)
        kept = s > 4 * _EPS * max(d, np.sqrt(self._sums.n_rows))
        basis = vt[kept].T / s[kept] / size[:, None]
        if not kept.all():
            # The norm to minimise is that of the coefficients in the caller's units.
            null = vt[~kept].T
            null = np.where(np.abs(null) > 16 * _EPS, null, 0.0) / size[:, None]
            units = scale[:, None]
            basis -= null @ np.linalg.lstsq(null * units, basis * units, rcond=1e-300)[0]
        whole = np.block([[basis, np.zeros((d, 1))], [-mean @ basis, 1 / top[0]]])
        return whole, np.vstack([u[: len(y), kept].T @ y, y_mean * top[0]])

    def _refine(self, params: Floats, alpha: float, inverse: Callable[[Floats], Floats]) -> None:
        """Restore the lost digits by Newton steps from a gradient in double the precision."""
        design, previous = self._design, np.inf
        for _ in range(4):
            descent = self._sums.correlations(params)
            descent[:-1] -= alpha * params[:-1]
            standard = inverse(design.to_standard(descent))
            size = float(np.linalg.norm(standard))
            if not size < previous:
                return
            step = design.from_standard(standard)
            params += step
            if np.all(np.abs(step) <= _HALF_PRECISION * np.abs(params)):
                return
            previous = size
