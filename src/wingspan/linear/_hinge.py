"""Solvers for `Σ weight · max(0, 1 - lead) + alpha/2 · ‖coef‖²`, which has no Hessian.

Each lead has a multiplier between 0 and its row's weight. They give a lower bound on the
objective, so a solver stops on the gap between the two. The methods are those of Mehrotra, "On the
implementation of a primal-dual interior point method" (1992), and of Hsieh and others, "A dual
coordinate descent method for large-scale linear SVM" (2008).
"""

from collections.abc import Callable

import numpy as np
from sklearn.utils import assert_all_finite

from wingspan.errors import OptionError
from wingspan.linear import _sweeps
from wingspan.linear._cholesky import Cholesky
from wingspan.linear._costs import MAX_CELLS, factor_cost, gram_cost
from wingspan.linear._design import DesignMatrix
from wingspan.linear._hessians import newton_step, pairwise_hessian, penalised
from wingspan.linear._losses import LabelledDesign, from_leads, leads
from wingspan.linear._newton import ROUNDING, Solution
from wingspan.linear._threads import total
from wingspan.linear._types import Floats
from wingspan.pacing import checkpoint, interruptible

_TYPICAL_ITERATIONS, _MOST_ITERATIONS = 20, 200  # Interior points need these, whatever the data.
_TO_BOUNDARY = 0.995  # A step goes at most this share of the way to where a variable would be 0.
_FEASIBLE = 1e-4  # The steps must have removed all but this share of the first infeasibility.
_WORTHWHILE_SWEEPS = 200  # Coordinate ascent goes first if interior points cost this many sweeps.


def minimise(task: LabelledDesign, alpha: float, tol: float, max_iter: int) -> Solution:
    """Use interior points where a factor is cheap. Otherwise try coordinate ascent first."""
    design = task.design
    assert_all_finite(design.x, input_name="X")
    solution = Solution(np.zeros((design.n_features + 1, task.outputs)))
    order, sweeps = solution.params.size, 0
    if task.outputs == 1:
        order = min(order, design.n_rows)
        cost = _TYPICAL_ITERATIONS * (gram_cost(design, np.inf) + factor_cost(order))
        sweeps = int(cost / (4 * design.n_rows * (design.row_cost + 20)))
    elif order**2 > MAX_CELLS:
        raise OptionError(f"{order} parameters are too many for a joint hinge loss: use 'ovr'.")
    with interruptible():
        if order**2 > MAX_CELLS:
            _coordinate_ascent(task, solution, alpha, tol, max_iter)
            return solution
        if sweeps > _WORTHWHILE_SWEEPS:
            _coordinate_ascent(task, solution, alpha, tol, min(sweeps // 2, max_iter))
        if not solution.converged:
            _interior_point(task, solution, alpha, tol, max_iter)
    return solution


class _Leads:
    """Apply the linear map `A` from parameters to the leads that carry weight."""

    def __init__(self, task: LabelledDesign, alpha: float) -> None:
        self._task, self._alpha, design = task, alpha, task.design
        table = np.repeat(task.weight[:, None], task.outputs, axis=1)
        if task.outputs > 1:
            table[np.arange(len(table)), task.labels] = 0
        self._shape, self._cells = table.shape, np.flatnonzero(table)
        self.limits = table.ravel()[self._cells]
        self._kernel = None
        if task.outputs == 1 and design.n_features > len(self._cells):
            self._kernel = design.kernel()[np.ix_(self._cells, self._cells)]

    def forward(self, params: Floats) -> Floats:
        scores = self._task.design.scores_at(slice(0, self._shape[0]), params)
        return leads(scores, self._task.labels).ravel()[self._cells]

    def backward(self, values: Floats) -> Floats:
        return self._task.design.transposed(from_leads(self._table(values), self._task.labels))

    def _table(self, values: Floats) -> Floats:
        table = np.zeros(self._shape)
        table.ravel()[self._cells] = values
        return table

    def solver(self, curvatures: Floats) -> Callable[[Floats, Floats], tuple[Floats, Floats]]:
        """For curvatures `c`, find `p` and `m` in `penalty·p - Aᵀm = r` and `Ap + m/c = g`."""
        if self._kernel is not None:
            return self._dual_solver(self._kernel, curvatures)
        task, design, table = self._task, self._task.design, self._table(curvatures)

        def share(start: int, stop: int) -> Floats:
            rows, own = np.arange(start, stop), table[start:stop]
            if task.outputs == 1:
                return design.gram(rows, own[:, 0], np.float64)
            return pairwise_hessian(design, rows, task.labels[rows], own, np.float64)

        matrix = total(task.threads.split(share, design.n_rows, gram_cost(design, np.inf)))
        factor = Cholesky(penalised(design, matrix, self._alpha))

        def solve(residual: Floats, goal: Floats) -> tuple[Floats, Floats]:
            step = newton_step(design, factor, residual + self.backward(curvatures * goal))
            return step, curvatures * (goal - self.forward(step))

        return solve

    def _dual_solver(
        self, kernel: Floats, curvatures: Floats
    ) -> Callable[[Floats, Floats], tuple[Floats, Floats]]:
        """Eliminate the coefficients instead, which leaves a system as large as the rows."""
        alpha, signs = self._alpha, 2.0 * self._task.labels[self._cells] - 1
        factor = Cholesky(kernel / alpha + np.diag(1 / curvatures))
        ones = factor.solve(np.ones(len(signs)))

        def solve(residual: Floats, goal: Floats) -> tuple[Floats, Floats]:
            step = np.vstack([residual[:-1] / alpha, [0.0]])
            signed = factor.solve(signs * (goal - self.forward(step)))
            intercept = (signed.sum() + residual[-1, 0]) / ones.sum()
            duals = signs * (signed - intercept * ones)
            step += self.backward(duals) / alpha
            step[-1] = intercept
            return step, duals

        return solve


def _interior_point(
    task: LabelledDesign, best: Solution, alpha: float, tol: float, max_iter: int
) -> None:
    """Run Mehrotra's predictor and corrector on `lead + shortfall - excess = 1`."""
    # What coordinate ascent reached is kept until this method does better.
    least, best.history, best.is_interrupted = min(best.history, default=np.inf), [], True
    mapping = _Leads(task, alpha)
    limits, params = mapping.limits, np.zeros((task.design.n_features + 1, task.outputs))
    # The rows are the excess and the shortfall. Their multipliers add up to the limit.
    slacks, duals = np.array([[1.0], [2.0]]) * np.ones(len(limits)), np.tile(limits / 2, (2, 1))
    infeasible, converged = 1.0, False
    while len(best.history) <= min(max_iter, _MOST_ITERATIONS):
        checkpoint()
        coef, lead = params[:-1], mapping.forward(params)
        value = float(limits @ np.maximum(1 - lead, 0) + alpha / 2 * np.vdot(coef, coef))
        least = min(least, value)
        best.advance(params if value == least else best.params, value)
        residual = mapping.backward(duals[0])
        residual[:-1] -= alpha * coef
        products = slacks * duals
        gap = products.sum() + abs(np.vdot(residual, params))
        converged = bool(gap <= tol * value and infeasible < _FEASIBLE)
        if converged or products.sum() < ROUNDING * value:
            break
        solve = mapping.solver(1 / (slacks / duals).sum(axis=0))
        drift, wanted = 1 - lead + slacks[0] - slacks[1], -products
        for correcting in (False, True):
            step, change = solve(residual, drift + wanted[0] / duals[0] - wanted[1] / duals[1])
            dual_step = np.array([change, -change])
            slack_step = (wanted - slacks * dual_step) / duals
            fall = -min((slack_step / slacks).min(), (dual_step / duals).min())
            length = 1 / max(fall / (_TO_BOUNDARY if correcting else 1.0), 1.0)
            if not correcting:
                hoped = np.vdot(slacks + length * slack_step, duals + length * dual_step)
                # Each product aims at a share of its weight, as that many repeated rows would.
                centre = (hoped / products.sum()) ** 3 * products.sum() / (2 * limits.sum())
                wanted = centre * limits - products - length * slack_step * dual_step
        params = params + length * step
        slacks += length * slack_step
        duals += length * dual_step
        infeasible *= 1 - length
    best.finish(converged)


def _coordinate_ascent(
    task: LabelledDesign, solution: Solution, alpha: float, tol: float, max_iter: int
) -> None:
    """Run dual coordinate ascent. The intercept is the multiplier of an augmented Lagrangian.

    An iteration costs about as much as a few sweeps over all rows, spent on those that can move.
    """
    design, signs, limits = task.design, 2.0 * task.labels - 1, task.weight / alpha
    fixed, generator = np.array([signs, limits, design.row_squares()]), np.random.default_rng(0)
    stiffness = 0.01 * float(np.mean(fixed[2])) or 1.0
    params, duals = np.zeros((1, design.n_features + 1)), np.zeros(design.n_rows)
    while True:
        coef = params[0, :-1]
        short = 1 - signs * design.scores_at(slice(0, design.n_rows), params.T)[:, 0]
        value = float(task.weight @ np.maximum(short, 0) + alpha / 2 * coef @ coef)
        solution.advance(params.T.copy(), value)
        converged = value - alpha * _bound(design, signs, duals) <= tol * value
        if converged or len(solution.history) > max_iter:
            return solution.finish(converged)
        free = np.flatnonzero(((duals > 0) | (short > 0)) & ((duals < limits) | (short < 0)))
        for _ in range(min(3 * design.n_rows // max(len(free), 1), 100)):
            checkpoint()
            order = generator.permutation(free)
            _sweeps.hinge_ascent(design.by_row, order, fixed, stiffness, duals, params)
            params[0, -1] += stiffness * (signs @ duals)


def _bound(design: DesignMatrix, signs: Floats, duals: Floats) -> float:
    """Return the dual objective over `alpha`, once the heavier class is scaled down to balance."""
    sides = (signs > 0).astype(np.intp)
    totals = np.bincount(sides, duals, 2)
    balanced = duals * (totals.min() / np.maximum(totals, 1e-300))[sides]
    coef = design.transposed((balanced * signs)[:, None])[:-1, 0]
    return float(balanced.sum() - coef @ coef / 2)
