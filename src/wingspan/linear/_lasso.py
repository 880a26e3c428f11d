"""Log loss under an L1 or elastic-net penalty, by proximal Newton steps.

Each step minimises a quadratic model of the loss, plus the penalty, over a working set of
columns: those in use, and those whose gradient most exceeds the penalty. See Friedman, Hastie
and Tibshirani, "Regularization paths for generalized linear models via coordinate descent" (2010).
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse, special

from wingspan.linear import _kernels, _sweeps
from wingspan.linear._cholesky import Cholesky
from wingspan.linear._design import as_design, blocks
from wingspan.linear._hessians import exact_hessian, without_shared
from wingspan.linear._losses import Loss, Point, make_loss
from wingspan.linear._newton import ARMIJO, ROUNDING, SEPARATED, STEADY, Solution, require_finite
from wingspan.linear._types import Floats, Ints
from wingspan.pacing import checkpoint, interruptible

_MAX_ORDER = 600  # A quadratic model of at most this many parameters is kept as a matrix.
_DAMPING = 1e-11  # This share of the diagonal gives a length to steps along which the loss is flat.


def minimise(
    loss: Loss, alphas: Iterable[float], l1_ratio: float, tol: float, max_iter: int
) -> Iterator[Solution]:
    """Solve for each penalty from the last one's answer, so the strongest should come first."""
    point = loss.evaluate(loss.start(), 0.0)
    require_finite(loss, point)
    for alpha in alphas:
        solution, l1 = Solution(point.params), alpha * l1_ratio
        with interruptible():
            point = _descend(loss, point, solution, l1, alpha - l1, tol, max_iter)
        solution.params = solution.params.copy()
        without_shared(solution.params[-1:])
        yield solution


def _descend(
    loss: Loss, point: Point, solution: Solution, l1: float, l2: float, tol: float, max_iter: int
) -> Point:
    """Improve `solution`, and return the last point. Points here are of the loss alone."""

    def penalty(params: Floats) -> float:
        coef = params[:-1]
        return float(l1 * np.abs(coef).sum() + l2 / 2 * np.vdot(coef, coef))

    solution.advance(point.params, promise := point.value + penalty(point.params))
    values, converged = solution.history, False
    while len(values) <= max_iter and not converged and point.value > SEPARATED * loss.weight.sum():
        checkpoint()
        columns, whole = _working_set(point, l1)
        allowed = 0.01 * tol * values[-1]
        small = (len(columns) + 1) * loss.outputs <= _MAX_ORDER
        solve = _by_matrix if small else _by_columns
        step, solved = solve(loss, point, columns, l1, l2, 1e-3 * max(allowed, 0.1 * promise))
        gain = penalty(point.params) - penalty(point.params + step)
        promise = gain - float(np.vdot(point.gradient, step))
        settled = whole and solved and promise <= allowed
        for length in 0.5 ** np.arange(40):
            trial = loss.evaluate(point.params + length * step, 0.0)
            value = trial.value + penalty(trial.params)
            if value <= values[-1] * (1 + 10 * ROUNDING) - ARMIJO * length * promise:
                break
        else:
            converged = settled
            break
        # A row whose curvature is still collapsing was hiding what its column can gain.
        converged = settled and _kernels.largest_ratio(point.curvature, trial.curvature) < STEADY
        point = trial
        solution.advance(point.params, value)
    solution.finish(converged)
    return point


def _working_set(point: Point, l1: float) -> tuple[Ints, bool]:
    """Return the columns to move, and whether that is all of those that could gain."""
    used = point.params[:-1].any(axis=1)
    excess = np.where(used, np.inf, np.abs(point.gradient[:-1]).max(axis=1) - l1)
    wanted, room = np.flatnonzero(excess > 0), max(50, 2 * int(used.sum()))
    if len(wanted) <= room:
        return wanted, True
    return np.sort(wanted[np.argsort(-excess[wanted], kind="stable")[:room]]), False


def _by_matrix(
    loss: Loss, point: Point, columns: Ints, l1: float, l2: float, accuracy: float
) -> tuple[Floats, bool]:
    """Return the step, and whether it was found to `accuracy`, from the working set's Hessian."""
    x = loss.design.x
    if not len(columns) or (2 * len(columns) > x.shape[1] and point.params.size <= _MAX_ORDER):
        columns = np.arange(x.shape[1] if len(columns) else 1)
    if len(columns) < x.shape[1]:
        x = x.take(columns, axis=1) if isinstance(x, np.ndarray) else x[:, columns]
        loss = make_loss(replace(loss.task, design=as_design(x)))
    design, places = loss.design, np.append(columns, -1)
    params, gradient = point.params[places], point.gradient[places]
    gradient[:-1] += l2 * params[:-1]
    matrix = exact_hessian(loss, replace(point, params=params))
    diagonal = matrix.diagonal() * (1 + _DAMPING) + np.tile(design.penalty(l2), loss.outputs)
    np.fill_diagonal(matrix, diagonal + 1e-30)
    scale = np.append(design.frame[1], 1.0)[:, None]
    start = (params / scale).T.ravel()  # The intercept is free, so its origin does not matter.
    thresholds = np.tile(np.append(l1 * design.frame[1], 0.0), loss.outputs)
    values, slopes = start.copy(), design.to_standard(gradient).T.flatten()
    for _ in range(200):
        checkpoint()
        gain = _sweeps.gram_descent(matrix, slopes, values, thresholds, 3)
        if solved := gain + _solve_support(matrix, slopes, values, thresholds) <= accuracy:
            break
    step = np.zeros_like(point.params)
    step[places] = design.from_standard((values - start).reshape(loss.outputs, -1).T)
    return step, solved


def _solve_support(matrix: Floats, slopes: Floats, values: Floats, thresholds: Floats) -> float:
    """Move to the minimum for the present signs, dropping values as they reach zero.

    Coordinate descent alone crawls where columns are collinear. Returns the gain.
    """
    gain = 0.0
    for _ in range(10):
        support = np.flatnonzero((values != 0) | (thresholds == 0))
        own = values[support]
        descent = -slopes[support] - thresholds[support] * np.sign(own)
        step = Cholesky(matrix[np.ix_(support, support)]).solve(descent)
        crosses = (thresholds[support] > 0) & (own * (own + step) < 0)
        reach = np.where(crosses, -own / np.where(crosses, step, 1.0), 1.0)
        length = reach.min()
        values[support] = np.where(crosses & (reach == length), 0.0, own + length * step)
        slopes += (values[support] - own) @ matrix[support]
        gain += float(length * (1 - length / 2) * (step @ descent))
        if length == 1:
            return gain
    return np.inf


def _by_columns(
    loss: Loss, point: Point, columns: Ints, l1: float, l2: float, accuracy: float
) -> tuple[Floats, bool]:
    """Do as `_by_matrix` does, for a working set whose Hessian is too large."""
    design, n = loss.design, loss.design.n_rows
    parts = [sparse.csc_array(design.x[:, columns]), sparse.csc_array(np.ones((n, 1)))]
    x = sparse.hstack(parts, format="csc", dtype=np.float64)
    by_column = as_design(x.T).by_row
    if loss.outputs == 1:
        curvatures, proba = point.curvature[None], np.zeros((1, n))
    else:
        scores = design.scores_at(slice(0, n), point.params)
        proba = np.ascontiguousarray(special.softmax(scores, axis=1).T)
        curvatures = proba * loss.weight
    places = np.append(columns, -1)
    values, gradient = (np.ascontiguousarray(a[places]) for a in (point.params, point.gradient))
    penalties = np.vstack([np.tile([l1, l2], (len(columns), 1)), [0.0, 0.0]])
    moved, generator = np.zeros((loss.outputs + 1, n)), np.random.default_rng(0)
    cells = np.argwhere((values != 0) | (np.abs(gradient) >= penalties[:, :1]))
    for _ in range(100):
        order = cells[generator.permutation(len(cells))]
        state = curvatures, proba, gradient, penalties, values, moved
        runs = blocks(0, len(order), x.nnz // x.shape[1] // 100)
        gain = sum(_sweeps.column_descent(by_column, order[run], state) for run in runs)
        if solved := gain <= accuracy:
            break
    step = np.zeros_like(point.params)
    step[places] = values - point.params[places]
    return step, solved
