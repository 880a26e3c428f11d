"""Solvers for `Σ weight · max(0, 1 - lead) + alpha/2 · ‖coef‖²`, which has no Hessian.

Each lead has a multiplier between 0 and its row's weight. They give a lower bound on the
objective, so a solver stops on the gap between the two.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite

from wingspan.errors import OptionError
from wingspan.linear import _sweeps
from wingspan.linear._cholesky import Cholesky
from wingspan.linear._design import Design, blocks
from wingspan.linear._hessians import (
    MAX_CELLS,
    gram_cost,
    newton_step,
    pairwise_hessian,
    penalised,
)
from wingspan.linear._losses import Task, from_leads, leads
from wingspan.linear._newton import Solution
from wingspan.linear._threads import total
from wingspan.linear._types import Floats

_TYPICAL_ITERATIONS = 20  # Of the interior-point method, whatever the data.


def minimise(task: Task, alpha: float, tol: float, max_iter: int) -> Solution:
    """Interior points where a factor is cheap. Where it is dear, coordinate ascent goes first."""
    design = task.design
    assert_all_finite(design.x, input_name="X")
    order = (design.n_features + 1) * task.outputs
    if task.outputs > 1:
        if order**2 > MAX_CELLS:
            raise OptionError(f"{order} parameters are too many for a joint hinge loss: use 'ovr'.")
        return _interior_point(task, alpha, tol, max_iter)
    order = min(order, design.n_rows)
    if order**2 > MAX_CELLS:
        return _coordinate_ascent(task, alpha, tol, max_iter)
    cost = _TYPICAL_ITERATIONS * (gram_cost(design, np.inf) + order**3 / 25)
    sweeps = int(cost / (4 * design.n_rows * (design.row_cost + 20)))
    if sweeps > 200:
        solution = _coordinate_ascent(task, alpha, tol, min(sweeps // 2, max_iter))
        if solution.converged:
            return solution
    return _interior_point(task, alpha, tol, max_iter)


class _Leads:
    """The linear map `A` from parameters to the leads that carry weight."""

    def __init__(self, task: Task, alpha: float) -> None:
        self._task, self._alpha, design = task, alpha, task.design
        table = np.repeat(task.weight[:, None], task.outputs, axis=1)
        if task.outputs > 1:
            table[np.arange(len(table)), task.labels] = 0
        self._shape, self._cells = table.shape, np.flatnonzero(table)
        self.limits = table.ravel()[self._cells]
        self._kernel = None
        if task.outputs == 1 and design.n_features > len(self._cells):
            self._kernel = _kernel(design)[np.ix_(self._cells, self._cells)]

    def forward(self, params: Floats) -> Floats:
        scores = self._task.design.scores_at(slice(0, self._shape[0]), params)
        return leads(scores, self._task.labels).ravel()[self._cells]

    def backward(self, values: Floats) -> Floats:
        return self._task.design.transposed(from_leads(self._table(values), self._task.labels))

    def _table(self, values: Floats) -> Floats:
        table = np.zeros(self._shape)
        table.ravel()[self._cells] = values
        return table

    def solver(self, bends: Floats) -> Callable[[Floats, Floats], tuple[Floats, Floats]]:
        """From `r` and `g`, the `p` and `m` with `penalty·p - Aᵀm = r` and `Ap + m/bends = g`."""
        if self._kernel is not None:
            return self._dual_solver(self._kernel, bends)
        task, design, table = self._task, self._task.design, self._table(bends)

        def share(start: int, stop: int) -> Floats:
            rows, own = np.arange(start, stop), table[start:stop]
            if task.outputs == 1:
                return design.gram(rows, own[:, 0], np.float64)
            return pairwise_hessian(design, rows, task.labels[rows], own, np.float64)

        matrix = total(task.workers.split(share, design.n_rows, gram_cost(design, np.inf)))
        factor = Cholesky(penalised(design, matrix, self._alpha))

        def solve(residual: Floats, goal: Floats) -> tuple[Floats, Floats]:
            step = newton_step(design, factor, residual + self.backward(bends * goal))
            return step, bends * (goal - self.forward(step))

        return solve

    def _dual_solver(
        self, kernel: Floats, bends: Floats
    ) -> Callable[[Floats, Floats], tuple[Floats, Floats]]:
        """Eliminates the coefficients instead, which leaves a system as large as the rows."""
        alpha, signs = self._alpha, 2.0 * self._task.labels[self._cells] - 1
        factor = Cholesky(kernel / alpha + np.diag(1 / bends))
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


def _kernel(design: Design) -> Floats:
    if sparse.issparse(design.x):
        return np.asarray((design.x @ design.x.T).toarray())
    kernel = np.zeros((design.n_rows, design.n_rows))
    for run in blocks(0, design.n_features, design.n_rows, at_least=512):
        part = np.asarray(design.x[:, run], np.float64)
        kernel += part @ part.T
    return kernel


def _interior_point(task: Task, alpha: float, tol: float, max_iter: int) -> Solution:
    """Mehrotra's predictor and corrector, on `lead + shortfall - excess = 1`."""
    mapping = _Leads(task, alpha)
    limits, params = mapping.limits, np.zeros((task.design.n_features + 1, task.outputs))
    # Rows: the excess and the shortfall; and their multipliers, which add up to the limit.
    slacks, duals = np.array([[1.0], [2.0]]) * np.ones(len(limits)), np.tile(limits / 2, (2, 1))
    values: list[float] = []
    best, infeasible, converged = params, 1.0, False
    while len(values) <= min(max_iter, 200):
        coef, lead = params[:-1], mapping.forward(params)
        value = float(limits @ np.maximum(1 - lead, 0) + alpha / 2 * np.vdot(coef, coef))
        best = params if value <= min(values, default=np.inf) else best
        values.append(value)
        residual = mapping.backward(duals[0])
        residual[:-1] -= alpha * coef
        products = slacks * duals
        gap = products.sum() + abs(np.vdot(residual, params))
        converged = bool(gap <= tol * value and infeasible < 1e-4)
        if converged or products.sum() < 1e-15 * value:
            break
        solve = mapping.solver(1 / (slacks / duals).sum(axis=0))
        drift, wanted = 1 - lead + slacks[0] - slacks[1], -products
        for correcting in (False, True):
            step, change = solve(residual, drift + wanted[0] / duals[0] - wanted[1] / duals[1])
            dual_step = np.array([change, -change])
            slack_step = (wanted - slacks * dual_step) / duals
            fall = -min((slack_step / slacks).min(), (dual_step / duals).min())
            length = 1 / max(fall / (0.995 if correcting else 1.0), 1.0)
            if not correcting:
                hoped = np.vdot(slacks + length * slack_step, duals + length * dual_step)
                # Each product aims at a share of its weight, as that many repeated rows would.
                centre = (hoped / products.sum()) ** 3 * products.sum() / (2 * limits.sum())
                wanted = centre * limits - products - length * slack_step * dual_step
        params = params + length * step
        slacks += length * slack_step
        duals += length * dual_step
        infeasible *= 1 - length
    return Solution(best, len(values) - 1, converged, tuple(values))


def _coordinate_ascent(task: Task, alpha: float, tol: float, max_iter: int) -> Solution:
    """Dual coordinate ascent. The intercept is the multiplier of an augmented Lagrangian.

    An iteration costs about as much as a few sweeps over all rows, spent on those that can move.
    """
    design, signs, limits = task.design, 2.0 * task.labels - 1, task.weight / alpha
    norms, generator = design.row_squares(), np.random.default_rng(0)
    stiffness = 0.01 * float(np.mean(norms)) or 1.0
    params, duals = np.zeros((1, design.n_features + 1)), np.zeros(design.n_rows)
    values: list[float] = []
    while True:
        coef = params[0, :-1]
        short = 1 - signs * design.scores_at(slice(0, design.n_rows), params.T)[:, 0]
        values.append(float(task.weight @ np.maximum(short, 0) + alpha / 2 * coef @ coef))
        converged = values[-1] - alpha * _bound(design, signs, duals) <= tol * values[-1]
        if converged or len(values) > max_iter:
            return Solution(params.T.copy(), len(values) - 1, converged, tuple(values))
        free = np.flatnonzero(((duals > 0) | (short > 0)) & ((duals < limits) | (short < 0)))
        for _ in range(min(3 * design.n_rows // max(len(free), 1), 100)):
            order = generator.permutation(free)
            _sweeps.hinge_ascent(
                design.by_row, order, signs, limits, norms, stiffness, duals, params
            )
            params[0, -1] += stiffness * (signs @ duals)


def _bound(design: Design, signs: Floats, duals: Floats) -> float:
    """The dual objective over `alpha`, once the heavier class is scaled down to balance."""
    sides = (signs > 0).astype(np.intp)
    totals = np.bincount(sides, duals, 2)
    balanced = duals * (totals.min() / np.maximum(totals, 1e-300))[sides]
    coef = design.transposed((balanced * signs)[:, None])[:-1, 0]
    return float(balanced.sum() - coef @ coef / 2)
