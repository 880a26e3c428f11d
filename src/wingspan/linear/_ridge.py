"""Solvers for `Σ weight · ‖y - score‖² + alpha · ‖coef‖²`, with every weight positive
unless the rest of the rows outnumber the columns.

Each factorises the data at most once, and then serves any number of penalties.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import linalg
from sklearn.utils import assert_all_finite

from wingspan.linear import _kernels
from wingspan.linear._cholesky import Cholesky
from wingspan.linear._design import Design, SparseDesign, blocks, frozen
from wingspan.linear._hessians import MAX_CELLS
from wingspan.linear._leave_one_out import Spectrum
from wingspan.linear._ridge_wide import Iterative, Wide
from wingspan.linear._threads import Workers, total
from wingspan.linear._types import Floats

_EPS = float(np.finfo(np.float64).eps)

# Eigenvalues of the unit-diagonal Gram matrix. Its solution loses about -log10 of them in digits.
_ACCURATE = 1e-5
_REFINABLE = 1e-11


def can_factor(design: Design) -> bool:
    """Whether a factor is no larger than dense data, or than the limit for sparse data."""
    order = min(design.n_rows, design.n_features)
    return not isinstance(design, SparseDesign) or order**2 <= MAX_CELLS


def direct_solver(design: Design, y: Floats, weight: Floats, workers: Workers) -> "Tall | Wide":
    if design.n_features <= design.n_rows:
        return Tall(design, y, weight, workers)
    assert_all_finite(design.x, input_name="X")
    return Wide(design, y, weight, workers)


def ridge_solver(
    design: Design, y: Floats, weight: Floats, workers: Workers, penalised: bool
) -> "Tall | Wide | Iterative":
    """Each has `solve(alpha, refine)`. Without `refine`, only the scores need be accurate."""
    order = min(design.n_rows, design.n_features)
    # A penalty keeps the iterations few, so they are used as soon as they are likely to be faster.
    dear = order**3 / 25 > 1e7 + 100 * y.shape[1] * (design.n_rows * design.row_cost)
    if can_factor(design) and not (isinstance(design, SparseDesign) and penalised and dear):
        return direct_solver(design, y, weight, workers)
    assert_all_finite(design.x, input_name="X")
    return Iterative(design, y, weight, workers)


class Tall:
    """The Gram matrix where its conditioning allows; otherwise a QR factor, built in blocks."""

    def __init__(self, design: Design, y: Floats, weight: Floats, workers: Workers) -> None:
        self._design, self._y, self._weight, self._workers = design, y, frozen(weight), workers
        self._offset = np.average(y, axis=0, weights=weight)
        self._width = design.n_features + 1
        self._cost = design.n_rows * design.row_cost**2
        moments = total(workers.split(self._moments, design.n_rows, self._cost))
        if not np.isfinite(moments).all():  # Checking this saves a pass over the data.
            assert_all_finite(design.x, input_name="X")
        self._gram, self._right = np.hsplit(moments, [self._width])

    def solve(self, alpha: float, refine: bool = True) -> Floats:
        design = self._design
        factor = Cholesky(self._gram + np.diag(design.penalty(alpha)))
        inverse: Callable[[Floats], Floats]
        if factor.smallest > _REFINABLE:
            standard, inverse = factor.solve(self._right), factor.solve
        else:
            basis, projection = self._whiten_by_svd(alpha)
            standard, inverse = basis @ projection, lambda right: basis @ (basis.T @ right)
        params = design.from_standard(standard)
        params[-1] += self._offset
        if refine and (factor.smallest < _ACCURATE or (alpha == 0 and self._cost < 1e6)):
            self._refine(params, alpha, inverse)
        return params

    def spectrum(self, alphas: Floats) -> Spectrum:
        """Whiten the Hessian at the weakest penalty, then turn to where the penalty is diagonal.

        Unlike the Gram matrix's own eigenvectors, these lose nothing to the columns' units.
        """
        base = float(alphas.min())
        factor = Cholesky(self._gram + np.diag(self._design.penalty(base)))
        if factor.smallest > 1e-8:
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
        sound = factor.smallest > _ACCURATE and 1e-6 < self._weight.max() < 1e6
        return Spectrum(
            self._weighted, basis @ turn, stiffness.clip(0), turn.T @ projection, base, sound
        )

    def _moments(self, start: int, stop: int) -> Floats:
        """`[XᵀWX  XᵀWy]` in standard coordinates."""
        design, width = self._design, self._width
        if isinstance(design, SparseDesign):
            run = slice(start, stop)
            right = np.zeros((width, self._y.shape[1]))
            values = (self._y[run] - self._offset) * self._weight[run, None]
            design.add_transposed(run, np.ascontiguousarray(values), right)
            gram = design.gram(np.arange(start, stop), self._weight[run].copy(), np.float64)
            return np.hstack([gram, right])
        sums = np.zeros((width, width + self._y.shape[1]))
        for run in blocks(start, stop, width, at_least=min(2048, max(256, design.n_rows // 16))):
            x, y = self._weighted(run)
            with np.errstate(invalid="ignore", over="ignore"):  # The caller checks the sums.
                sums[:, :width] += x.T @ x
                sums[:, width:] += (y.T @ x).T
        return sums

    def _weighted(self, run: slice) -> tuple[Floats, Floats]:
        root = np.sqrt(self._weight[run])
        x = self._design.standard(np.arange(run.start, run.stop), root, np.float64)
        return x, (self._y[run] - self._offset) * root[:, None]

    @cached_property
    def _triangle(self) -> Floats:
        """R of `[1 X y]`. With the intercept first, the rest of it describes centred data."""

        def share(start: int, stop: int) -> Floats:
            triangle = np.empty((0, self._width + self._y.shape[1]))
            for run in blocks(start, stop, self._width, at_least=4 * self._width):
                x, y = self._weighted(run)
                stacked = np.vstack([triangle, np.hstack([x[:, -1:], x[:, :-1], y])])
                triangle = np.asarray(np.linalg.qr(stacked, mode="r"))[: self._width]
            return triangle

        parts = self._workers.split(share, self._design.n_rows, self._cost)
        return np.asarray(np.linalg.qr(np.vstack(parts), mode="r"))[: self._width]

    def _whiten_by_svd(self, alpha: float) -> tuple[Floats, Floats]:
        """A root `B` of the Hessian's pseudo-inverse, and `(XB)ᵀy`, in standard coordinates.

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
        kept = s > 4 * _EPS * max(d, np.sqrt(self._design.n_rows))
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
        """Newton steps from a gradient in double the precision, which restore the lost digits."""
        design, previous = self._design, np.inf
        for _ in range(4):
            descent = np.column_stack([self._correlation(params, k) for k in range(len(params.T))])
            descent[:-1] -= alpha * params[:-1]
            standard = inverse(design.to_standard(descent))
            size = float(np.linalg.norm(standard))
            if not size < previous:
                return
            step = design.from_standard(standard)
            params += step
            if np.all(np.abs(step) <= 1e-8 * np.abs(params)):
                return
            previous = size

    def _correlation(self, params: Floats, target: int) -> Floats:
        design, own = self._design, params[:, target].copy()
        # One running sum: rounding the shares of threads would undo its precision.
        high, low = np.zeros((2, self._width))
        for run in blocks(0, design.n_rows, self._width, at_least=1024):
            x, y = frozen(design.dense(run)), frozen(self._y[run, target])
            _kernels.precise_correlation(x, y, self._weight[run], own, high, low)
        return np.asarray(high + low)
