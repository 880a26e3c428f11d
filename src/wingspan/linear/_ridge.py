"""Solvers for `Σ weight · ‖y - score‖² + alpha · ‖coef‖²`, with every weight positive.

Each factorises the data at most once, and then serves any number of penalties.
"""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, lsqr
from sklearn.exceptions import ConvergenceWarning

from wingspan.linear import _kernels
from wingspan.linear._cholesky import Cholesky
from wingspan.linear._design import Design, SparseDesign, blocks, frozen
from wingspan.linear._threads import Workers
from wingspan.linear._types import Floats

_EPS = float(np.finfo(np.float64).eps)
_MAX_SPARSE_CELLS = 2**24  # Of a dense matrix made from sparse input: 128 MB.

# Eigenvalues of the unit-diagonal Gram matrix. Its solution loses about -log10 of them in digits.
_ACCURATE = 1e-5
_REFINABLE = 1e-11


class RidgeSolver(Protocol):
    def solve(self, alpha: float, refine: bool = True) -> Floats:
        """The parameters. Without `refine`, scores are accurate but coefficients may be less so."""


def ridge_solver(design: Design, y: Floats, weight: Floats, workers: Workers) -> RidgeSolver:
    n, d = design.n_rows, design.n_features
    if isinstance(design, SparseDesign) and min(n, d) * d > _MAX_SPARSE_CELLS:
        return Iterative(design, y, weight)
    return Wide(design, y, weight) if d > n else Tall(design, y, weight, workers)


class Tall:
    """The Gram matrix where its conditioning allows; otherwise a QR factor, built in blocks."""

    def __init__(self, design: Design, y: Floats, weight: Floats, workers: Workers) -> None:
        self._design, self._y, self._weight, self._workers = design, y, frozen(weight), workers
        self._offset = np.average(y, axis=0, weights=weight)
        self._width = design.n_features + 1
        self._cost = design.n_rows * design.row_cost**2
        moments = sum(workers.split(self._moments, design.n_rows, self._cost))
        self._gram, self._right = np.hsplit(np.asarray(moments), [self._width])

    def solve(self, alpha: float, refine: bool = True) -> Floats:
        design = self._design
        factor = Cholesky(self._gram + np.diag(design.penalty(alpha)))
        inverse: Callable[[Floats], Floats]
        if factor.smallest > _REFINABLE:
            standard, inverse = factor.solve(self._right), factor.solve
        else:
            standard, inverse = self._solve_by_svd(alpha)
        params = design.from_standard(standard)
        params[-1] += self._offset
        if refine and (factor.smallest < _ACCURATE or (alpha == 0 and self._cost < 1e6)):
            self._refine(params, alpha, inverse)
        return params

    def _moments(self, start: int, stop: int) -> Floats:
        """`[XᵀWX  XᵀWy]` in standard coordinates."""
        design, width = self._design, self._width
        total = np.zeros((width, width + self._y.shape[1]))
        if isinstance(design, SparseDesign):
            run = slice(start, stop)
            right = np.zeros((width, self._y.shape[1]))
            values = (self._y[run] - self._offset) * self._weight[run, None]
            design.add_transposed(run, np.ascontiguousarray(values), right)
            gram = design.gram(np.arange(start, stop), self._weight[run].copy(), np.float64)
            return np.hstack([gram, right])
        for run in blocks(start, stop, width, at_least=1024):
            x, y = self._weighted(run)
            total[:, :width] += x.T @ x
            total[:, width:] += x.T @ y
        return total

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

    def _solve_by_svd(self, alpha: float) -> tuple[Floats, Callable[[Floats], Floats]]:
        """The minimum-norm solution, and the Hessian's pseudo-inverse, in standard coordinates."""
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

        def inverse(gradient: Floats) -> Floats:
            step = basis @ (basis.T @ (gradient[:-1] - mean[:, None] * gradient[-1]))
            return np.vstack([step, gradient[-1] / top[0] ** 2 - mean @ step])

        coef = basis @ (u[: len(y), kept].T @ y)
        return np.vstack([coef, y_mean - mean @ coef]), inverse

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


class Wide:
    """More columns than rows: the dual where the penalty conditions it, and otherwise an SVD."""

    def __init__(self, design: Design, y: Floats, weight: Floats) -> None:
        root = np.sqrt(weight)[:, None]
        first = design.dense(slice(0, 1))[0]
        x = design.dense(slice(None)) - first  # Exact, and so removes a large offset harmlessly.
        mean = weight @ x / weight.sum()
        x -= mean
        x *= root
        self._x, self._mean, self._mass = x, first + mean, weight.sum()
        self._offset = np.average(y, axis=0, weights=weight)
        self._y = (y - self._offset) * root
        self._kernel = x @ x.T

    @cached_property
    def _row_space(self) -> tuple[Floats, Floats, Floats]:
        """An orthonormal basis for the coefficients, and the square problem that is left in it."""
        size = np.hypot(np.linalg.norm(self._x, axis=0), np.sqrt(self._mass) * self._mean)
        u, s, vt = np.linalg.svd(self._x / np.where(size > 0, size, 1.0), full_matrices=False)
        kept = s > 4 * _EPS * self._x.shape[1]
        # With its largest rows first and pivoting, QR keeps the digits of the small ones.
        order = np.argsort(-size)
        span = (vt[kept].T * s[kept] * size[:, None])[order]
        q, r, pivots = linalg.qr(span, mode="economic", pivoting=True)
        return q[np.argsort(order)], r.T, (u[:, kept].T @ self._y)[pivots]

    def solve(self, alpha: float, refine: bool = True) -> Floats:
        if alpha > 1e-7 * self._kernel.trace():
            dual = Cholesky(self._kernel + alpha * np.eye(len(self._y))).solve(self._y)
            coef = self._x.T @ dual
        else:
            basis, x, y = self._row_space
            q, r = np.linalg.qr(np.vstack([x, np.sqrt(alpha) * np.eye(len(x))]))
            coef = basis @ linalg.solve_triangular(r, q[: len(y)].T @ y)
        return np.vstack([coef, self._offset - self._mean @ coef])


class Iterative:
    """LSQR, for sparse data too large to factor. Each solve starts from the one before."""

    def __init__(self, design: Design, y: Floats, weight: Floats) -> None:
        self._root = np.sqrt(weight)
        self._x = sparse.diags_array(self._root) @ design.x
        self._mean = weight @ design.x / weight.sum()
        squares = np.bincount(self._x.indices, self._x.data**2, design.n_features)
        self._spread = np.maximum(squares - weight.sum() * self._mean**2, 1e-14 * squares)
        self._offset = np.average(y, axis=0, weights=weight)
        self._y = (y - self._offset) * self._root[:, None]
        self._coef = np.zeros((design.n_features, y.shape[1]))

    def solve(self, alpha: float, refine: bool = True) -> Floats:
        (n, d), damping, transposed = self._x.shape, np.sqrt(alpha), self._x.T
        # Scaling speeds LSQR up, but without a penalty it would change which norm is least.
        scale = 1 / np.sqrt(self._spread + alpha) if alpha else np.ones(d)

        def forward(vector: Floats) -> Floats:
            coef = vector * scale
            return np.append(self._x @ coef - self._root * (self._mean @ coef), damping * coef)

        def backward(vector: Floats) -> Floats:
            centred = transposed @ vector[:n] - self._mean * (self._root @ vector[:n])
            return np.asarray(scale * (centred + damping * vector[n:]))

        operator = LinearOperator((n + d, d), forward, backward, dtype=np.float64)
        tol = 1e-12 if refine else 1e-8
        for k, y in enumerate(self._y.T):
            start = self._coef[:, k] / scale if alpha else None
            right = np.append(y, np.zeros(d))
            found, reason, *_ = lsqr(operator, right, 0, tol, tol, 0, 10_000, x0=start)
            self._coef[:, k] = found * scale
            if reason >= 6:  # Too ill-conditioned, or out of iterations.
                message = f"Least squares had not converged at alpha={alpha:g}. Raise alpha."
                warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return np.vstack([self._coef, self._offset - self._mean @ self._coef])
