"""Ridge solvers for more columns than rows, and for sparse data too large to factor."""

import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice

import numpy as np
from scipy import linalg
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import assert_all_finite

from wingspan.linear._cholesky import Cholesky
from wingspan.linear._costs import can_decompose
from wingspan.linear._design import SparseDesign, TrainingSet, blocks
from wingspan.linear._leave_one_out import Spectrum
from wingspan.linear._sums import mean_target
from wingspan.linear._threads import total
from wingspan.linear._types import Floats
from wingspan.pacing import checkpoint, interruptible, time_share

_EPS = float(np.finfo(np.float64).eps)
_ACCURATE = 1e-6  # A kernel with a smaller eigenvalue, on a unit diagonal, loses too many digits.
_WEAK_PENALTY = 1e-7  # A penalty below this share of the kernel's trace does not condition it.
# Conjugate gradients stop when this share of the targets' squares is left to gain.
_TOLERANCE, _TOLERANCE_UNPENALISED = 1e-13, 1e-18


class _Centred:
    """These solvers remove the means of X and y, and so the intercept, from their problem."""

    def __init__(self, data: TrainingSet) -> None:
        self._design, y, self._weight, self._threads, _ = data
        assert_all_finite(self._design.x, input_name="X")
        self._root, self._offset = np.sqrt(data.weight)[:, None], mean_target(y, data.weight)
        self._y = (y - self._offset) * self._root
        self._mean = self._design.transposed(data.weight[:, None])[:-1, 0] / data.weight.sum()
        self._unit = self._root / np.linalg.norm(self._root)  # Centring empties this direction.


class Wide(_Centred):
    """Solve the dual where the penalty conditions it, and otherwise by an SVD of a copy of X."""

    def __init__(self, data: TrainingSet) -> None:
        super().__init__(data)
        design, _, weight, threads, _ = data
        if isinstance(design, SparseDesign):
            kernel = design.kernel()
            self._size = float(weight @ kernel.diagonal())  # Rounding is relative to this.
            shared = kernel @ weight / weight.sum()
            kernel -= shared + (shared[:, None] - weight @ shared / weight.sum())
            self._kernel = kernel * self._root * self._root.T
        else:
            cost = design.n_rows**2 * design.n_features
            self._kernel = total(threads.split(self._share, design.n_features, cost))
            self._size = float(self._kernel.trace())

    def _share(self, start: int, stop: int) -> Floats:
        kernel = np.zeros((self._design.n_rows, self._design.n_rows))
        for run in blocks(start, stop, len(kernel), at_least=512):
            x = self._centred(self._design.x[:, run])
            kernel += x @ x.T
        return kernel

    def _centred(self, x: Floats) -> Floats:
        x = x - x[0].astype(np.float64)  # Exact, and so removes a large offset harmlessly.
        x -= self._weight @ x / self._weight.sum()
        x *= self._root
        return np.asarray(x)

    @cached_property
    def _row_space(self) -> tuple[Floats, Floats, Floats]:
        """Factor X as `left @ square @ basis.T`, with orthonormal `left` and `basis`."""
        x = self._centred(self._design.dense(slice(None)))
        size = np.hypot(np.linalg.norm(x, axis=0), np.sqrt(self._weight.sum()) * self._mean)
        x /= np.where(size > 0, size, 1.0)
        u, s, vt = np.linalg.svd(x, full_matrices=False)
        kept = s > 4 * _EPS * x.shape[1]
        # With its largest rows first and pivoting, QR keeps the digits of the small ones.
        order = np.argsort(-size)
        span = (vt[kept].T * s[kept] * size[:, None])[order]
        q, r, pivots = linalg.qr(span, mode="economic", pivoting=True)
        return u[:, kept][:, pivots], r.T, q[np.argsort(order)]

    def solve(self, alpha: float, refine: bool = True) -> Floats:
        design, unit = self._design, self._unit
        # Centring leaves one direction empty. Filling it changes no answer, and lets a kernel
        # that is otherwise of full rank serve at any penalty.
        typical = self._size / len(unit)
        factor = Cholesky(self._kernel + typical * unit * unit.T + alpha * np.eye(len(unit)))
        sound = factor.smallest > _ACCURATE and self._kernel.trace() > 0.1 * self._size
        is_weak = alpha <= _WEAK_PENALTY * self._size
        if not sound and is_weak and can_decompose(design.n_rows, design.n_features):
            left, x, basis = self._row_space
            q, r = np.linalg.qr(np.vstack([x, np.sqrt(alpha) * np.eye(len(x))]))
            coef = basis @ linalg.solve_triangular(r, q[: len(x)].T @ (left.T @ self._y))
        elif isinstance(design, SparseDesign):
            sums = design.transposed(factor.solve(self._y) * self._root)
            coef = sums[:-1] - self._mean[:, None] * sums[-1]
        else:
            dual, runs = factor.solve(self._y), blocks(0, design.n_features, design.n_rows)
            coef = np.vstack([self._centred(design.x[:, run]).T @ dual for run in runs])
        return np.vstack([coef, self._offset - self._mean @ coef])

    def spectrum(self, alphas: Floats) -> Spectrum:
        unit = self._unit
        # The constant direction is given the one negative eigenvalue, so it comes first.
        values, z = np.linalg.eigh(self._kernel - (self._size or 1.0) * unit * unit.T)
        values, z, noise = values[1:], z[:, 1:], 1e-8 * self._size
        if len(values) and values[0] + alphas.min() <= noise:
            left, x, _ = self._row_space
            turn, roots, _ = np.linalg.svd(x)
            values, z = roots**2, left @ turn
        z, stiffness = np.hstack([z, unit]), 1 / np.maximum(values, 1e-8 * _EPS * noise)
        basis, stiffness = np.eye(z.shape[1]), np.append(stiffness, 0)
        return Spectrum(lambda run: (z[run], self._y[run]), basis, stiffness, z.T @ self._y, 0.0)


class Iterative(_Centred):
    """Run conjugate gradients (Hestenes and Stiefel, 1952), each solve starting from the last."""

    def __init__(self, data: TrainingSet) -> None:
        super().__init__(data)
        design, self._whole = data.design, _dot(self._y, self._y)
        # The dual has shorter vectors, but no way to make up for columns of unlike size.
        squares = np.square(design.by_row[0][:: 1 if isinstance(design, SparseDesign) else 101])
        typical = np.median(squares[:: 1 + len(squares) // 1000]) if len(squares) else 0.0
        self._dual = design.n_features > design.n_rows and squares.max(initial=0) <= 1e4 * typical
        self._last: Floats | None = None

    def solve(self, alpha: float, refine: bool = True) -> Floats:
        coef = self._solve_dual(alpha) if self._dual and alpha else self._solve_primal(alpha)
        return np.vstack([coef, self._offset - self._mean @ coef])

    def _solve_dual(self, alpha: float) -> Floats:
        design, root, unit, rows = self._design, self._root, self._unit, slice(0, len(self._y))

        def coefficients(dual: Floats) -> Floats:
            sums = np.zeros((design.n_features + 1, dual.shape[1]))
            design.add_transposed(rows, dual * root, sums)
            return sums  # The dual is centred, so the intercept's place holds zero.

        def apply(dual: Floats) -> Floats:
            scores = design.scores(rows, coefficients(dual)) * root
            return np.asarray(scores - unit * (unit.T @ scores) + alpha * dual)

        # The residual's square bounds the objective's gap.
        dual = np.zeros_like(self._y) if self._last is None else self._last
        steps = _conjugate_gradients(apply, self._y, dual, 1.0)
        _run(alpha, (np.all(size <= _TOLERANCE * self._whole) for size, _ in steps))
        self._last = dual
        return coefficients(dual)[:-1]

    def _solve_primal(self, alpha: float) -> Floats:
        sums = self._design.transposed(self._y * self._root)
        right = sums[:-1] - self._mean[:, None] * sums[-1]
        coef = self._last if alpha and self._last is not None else np.zeros_like(right)
        # Scaling speeds it up, but without a penalty it would change which norm is least.
        scale = 1 / (self._spread + alpha) if alpha else 1.0
        steps = _conjugate_gradients(lambda v: self._gram(v) + alpha * v, right, coef, scale)
        allowed, gains = (_TOLERANCE if alpha else _TOLERANCE_UNPENALISED) * self._whole, []

        def settled(gain: Floats) -> bool:
            """Estimate what is left to gain by what the last several steps gained."""
            gains.append(gain)
            return bool(np.all(np.sum(gains[-max(3, len(gains) // 5) :], axis=0) <= allowed))

        _run(alpha, (settled(gain) for _, gain in steps))
        self._last = None if self._dual else coef
        return coef

    @cached_property
    def _spread(self) -> Floats:
        design, squares = self._design, np.zeros((self._design.n_features + 1, 1))
        design.add_squares(slice(0, design.n_rows), self._weight[:, None], squares)
        spread = squares[:-1] - self._weight.sum() * self._mean[:, None] ** 2
        return np.asarray(np.maximum(spread, 1e-14 * squares[:-1]))

    def _gram(self, coef: Floats) -> Floats:
        """Return `XᵀWX coef`, for centred X."""
        design, weight = self._design, self._weight[:, None]
        params = np.vstack([coef, -self._mean @ coef])

        def share(start: int, stop: int) -> Floats:
            rows, sums = slice(start, stop), np.zeros(params.shape)
            design.add_transposed(rows, design.scores(rows, params) * weight[rows], sums)
            return sums

        sums = total(self._threads.split(share, design.n_rows, design.n_rows * design.row_cost))
        return np.asarray(sums[:-1] - self._mean[:, None] * sums[-1])


def _conjugate_gradients(
    apply: Callable[[Floats], Floats], right: Floats, solution: Floats, scale: Floats | float
) -> Iterator[tuple[Floats, Floats]]:
    """Improve `solution` in place. Yields each column's squared residual, and the step's gain."""
    residual = right - apply(solution) if solution.any() else right.copy()
    direction = residual * scale
    size = _dot(residual, direction)
    while True:
        product = apply(direction)
        curvature = _dot(direction, product)
        length = np.divide(size, curvature, out=np.zeros_like(size), where=curvature > 0)
        solution += length * direction
        residual -= length * product
        scaled = residual * scale
        previous, size = size, _dot(residual, scaled)
        yield size, length * previous
        checkpoint()
        direction *= np.divide(size, previous, out=np.zeros_like(size), where=previous > 0)
        direction += scaled


def _run(alpha: float, done: Iterator[object]) -> None:
    with time_share(1), interruptible():
        if not any(islice(done, 10_000)):
            message = f"Least squares had not converged at alpha={alpha:g}. Raise alpha."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)


def _dot(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("jk,jk->k", a, b))
