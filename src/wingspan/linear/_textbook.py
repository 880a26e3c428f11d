"""Log loss by the methods of the textbooks: IRLS, gradient descent and stochastic descent.

Each is a generator of ever better points. They work in the caller's units, so the two kinds of
descent need standardised columns.
"""

from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from wingspan.errors import OptionError
from wingspan.linear import _sweeps
from wingspan.linear._costs import MAX_CELLS
from wingspan.linear._hessians import exact_newton_step
from wingspan.linear._losses import Loss, Point
from wingspan.linear._newton import SEPARATED, Solution, line_search, require_finite
from wingspan.linear._preconditioners import best_within
from wingspan.linear._types import Seed
from wingspan.pacing import checkpoint, interruptible


class StepSchedule(NamedTuple):
    """The step is `rate / (1 + decay · passes)` times the gradient of the mean objective."""

    rate: float | None
    decay: float | None
    random_state: Seed


def minimise(
    loss: Loss, alpha: float, method: str, steps: StepSchedule, tol: float, max_iter: int
) -> Solution:
    """Follow a method until the Hessian says that the gap is within `tol`."""
    point = loss.evaluate(loss.start(), alpha)
    require_finite(loss, point)
    solution = Solution(point.params, [point.value])
    values, next_check = solution.history, 0
    floor = SEPARATED * loss.weight.sum() if alpha == 0 else 0.0
    points = {"irls": _irls, "gd": _descent, "sgd": _stochastic}[method](loss, point, alpha, steps)
    with interruptible():
        for point in islice(points, max_iter):
            if not np.isfinite(point.value):
                raise OptionError(f"solver={method!r} diverged. Lower learning_rate.")
            solution.advance(point.params, point.value)
            checkpoint()
            if point.value <= floor:
                break
            # Small progress alone proves nothing, but it says when a check is worth its cost.
            if abs(values[-2] - values[-1]) <= tol * point.value and len(values) >= next_check:
                if _gap(loss, point, alpha) <= tol * point.value:
                    break
                next_check = int(1.2 * len(values))
        solution.finish(point.value > floor and _gap(loss, point, alpha) <= tol * point.value)
    return solution


def _gap(loss: Loss, point: Point, alpha: float) -> float:
    """Return twice what a Newton step would gain, or more if the Hessian is only partly known."""
    model = best_within(loss, 1000 * loss.pass_cost + 1e7)(loss, point, alpha, 1.0)
    return float(np.vdot(point.gradient, model.solve(point.gradient))) * (1 if model.exact else 10)


def _irls(loss: Loss, point: Point, alpha: float, steps: StepSchedule) -> Iterator[Point]:
    """Run Newton's method on all rows. A step that would raise the objective is shortened."""
    if point.params.size**2 > MAX_CELLS:
        raise OptionError(f"{point.params.size} parameters are too many for IRLS: use 'auto'.")
    while True:
        step = exact_newton_step(loss, point, alpha)
        found = line_search(loss, point, alpha, step, -float(np.vdot(step, point.gradient)))[0]
        if found is None:
            return
        yield (point := found)


def _descent(loss: Loss, point: Point, alpha: float, steps: StepSchedule) -> Iterator[Point]:
    """Run steepest descent. Unless a rate is given, each step backtracks from twice the last."""
    rate = (steps.rate or 1.0) / loss.weight.sum()
    for passes in count():
        step = -rate / (1 + (steps.decay or 0.0) * passes) * point.gradient
        if steps.rate is not None:
            point = loss.evaluate(point.params + step, alpha)
        else:
            slope = -float(np.vdot(step, point.gradient))
            found, length = line_search(loss, point, alpha, step, slope)
            if found is None:
                return
            point, rate = found, 2 * length * rate
        yield point


def _stochastic(loss: Loss, point: Point, alpha: float, steps: StepSchedule) -> Iterator[Point]:
    """Step by one row at a time. With no decay given, the step halves after a pass with no gain."""
    design, generator = loss.design, check_random_state(steps.random_state)
    rows = np.flatnonzero(loss.weight)
    unit = loss.weight[rows].mean()
    weight, share = loss.weight / unit, alpha / loss.weight.sum()
    # The reciprocal of a typical row's curvature: the longest step that does not overshoot it.
    rate = steps.rate or 1 / np.average(weight * (design.row_squares() + 1), weights=weight)
    params = point.params.T.copy()
    for passes in count():
        sizes = rate / (1 + (steps.decay or 0.0) * (passes + np.arange(len(rows)) / len(rows)))
        order, x, known = generator.permutation(rows), design.by_row, (loss.labels, weight)
        for run in design.sweeps(len(rows), loss.outputs):
            factor = _sweeps.stochastic_descent(x, order[run], known, params, sizes[run], share)
            params[:, :-1] *= factor
        previous, point = point, loss.evaluate(params.T.copy(), alpha)
        if steps.decay is None and point.value >= previous.value:
            rate /= 2
        yield point
