"""The default solver for smooth losses: L-BFGS on top of an occasionally rebuilt Hessian.

Where the Hessian is cheap it is rebuilt at every step, and this is Newton's method (IRLS). Where
it is dear, secant pairs correct an old one until the passes lost would have paid for a new one.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np
from sklearn.utils import assert_all_finite

from wingspan.linear._design import DenseDesign
from wingspan.linear._losses import Loss, Point
from wingspan.linear._preconditioners import Full, best_within
from wingspan.linear._sampling import sample_rows
from wingspan.linear._types import Floats

_NEGLIGIBLE_COST = 1e6  # About the interpreter's own overhead in one iteration.
_HISTORY_CELLS = 2**24
_ROUGH_TOL = 2e-3  # About the error of fitting a sample in place of all rows.


@dataclass(frozen=True)
class Solution:
    params: Floats
    n_iter: int
    converged: bool


class _InverseHessian:
    """A preconditioner, and the secant pairs gathered since it was built."""

    def __init__(self, loss: Loss, point: Point, alpha: float, n_iter: int, effort: float) -> None:
        budget = max(60, 3 * n_iter) * loss.pass_cost + 10 * _NEGLIGIBLE_COST
        kind = best_within(loss, budget)
        self.base = kind(loss, point, alpha, effort)
        self.price = kind.cost(loss) / loss.pass_cost  # In passes over the data.
        self.free = kind is Full and kind.cost(loss) < _NEGLIGIBLE_COST
        self.age = 0
        self._origin = point.curvature
        self._gain = 1.0
        memory = int(np.clip(_HISTORY_CELLS // (2 * point.params.size), 3, 20))
        self._pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=memory)

    def learn(self, old: Point, new: Point) -> None:
        self.age += 1
        step, change = new.params - old.params, new.gradient - old.gradient
        bend = float(np.vdot(step, change))
        if bend > 0:
            self._pairs.append((step, change, bend))
            if not self.base.exact:
                self._gain = bend / float(np.vdot(change, self.base.solve(change)))

    def direction(self, gradient: Floats) -> Floats:
        result = -gradient
        shares = []
        for step, change, bend in reversed(self._pairs):
            shares.append(np.vdot(step, result) / bend)
            result -= shares[-1] * change
        result = self._gain * self.base.solve(result)
        for (step, change, bend), share in zip(self._pairs, reversed(shares), strict=True):
            result += (share - np.vdot(change, result) / bend) * step
        return result

    def slack(self, point: Point) -> float:
        """How many times the true gap may exceed the one that this model predicts."""
        if not self.base.exact:
            return 10.0
        # The Hessian cannot have shrunk by more than the row whose curvature shrank most. With
        # several outputs only the trace is known, hence the wider margin.
        shrink = _shrinkage(self._origin, point.curvature) if self.age else 1.0
        return min(shrink * (2.0 if point.params.shape[1] == 1 else 10.0), 1e4)


def minimise(
    loss: Loss, alpha: float, tol: float, max_iter: int, start: Floats | None = None
) -> Solution:
    """Iterate until the objective is within a fraction `tol` of its minimum."""
    if start is None:
        start = _warm_start(loss, alpha)
    point = loss.evaluate(loss.start() if start is None else start, alpha)
    _require_finite(loss, point)
    values = [point.value]
    effort, previous, last = 1, np.inf, None
    # Far from the minimum a Hessian is soon outdated, so a rough one serves. Softmax has too few
    # rows per parameter to spare any.
    rough = 0.15 if loss.outputs == 1 else 1.0
    model = _InverseHessian(loss, point, alpha, 0, rough if start is None else effort)
    # Without a penalty, a loss this low means separable classes and no minimum to find.
    floor = 1e-13 * loss.weight.sum() if alpha == 0 else 0.0
    while len(values) <= max_iter and point.value > floor:
        direction = model.direction(point.gradient)
        gap = -float(np.vdot(direction, point.gradient)) / 2
        allowed = tol * point.value
        if gap <= allowed and gap * model.slack(point) <= allowed and _steady(last, point, tol):
            if model.base.exact:  # One more Newton step costs nothing and adds digits.
                return Solution(point.params + direction, len(values), True)
            if _settled(values, allowed):
                return Solution(point.params, len(values), True)
        if _worth_rebuilding(model, gap, previous, point.value):
            share = rough if gap > 0.01 * point.value or tol >= _ROUGH_TOL else 1.0
            model = _InverseHessian(loss, point, alpha, len(values), effort * share)
            continue
        found, length = _line_search(loss, point, alpha, direction, 2 * gap)
        if found is None:
            if (
                model.age == 0 and effort > loss.design.n_rows
            ):  # Rounding hides any further decrease.
                return Solution(point.params, len(values), abs(gap) <= allowed)
            effort = loss.design.n_rows + 1
            model = _InverseHessian(loss, point, alpha, len(values), effort)
            continue
        if model.age == 0 and length < 0.5 and gap < 0.1 * point.value:
            effort *= 2  # A new Hessian that misleads this near the minimum had too few rows.
        model.learn(point, found)
        last, point, previous = point.curvature, found, gap
        values.append(point.value)
    return Solution(point.params, len(values) - 1, False)


def _worth_rebuilding(model: _InverseHessian, gap: float, previous: float, value: float) -> bool:
    if model.age == 0:
        return False
    if model.free:
        return True
    # Far from the minimum the curvature changes quickly, so a Hessian goes stale sooner.
    patience = model.price / (6 if gap > 1e-3 * value else 2)
    return gap > 0.05 * previous and model.age >= (patience if model.base.exact else patience + 8)


def _shrinkage(before: Floats, after: Floats) -> float:
    """The largest factor by which a row's curvature has fallen."""
    with np.errstate(over="ignore"):
        return float(np.max(before / (after + 1e-300), initial=1.0))


def _steady(last: Floats | None, point: Point, tol: float) -> bool:
    """Whether the last step left each row's curvature nearly as it was.

    One extreme value, such as a sentinel of 99999999, can supply nearly all of a column's
    curvature and almost none of the loss. Steps then look final while they only wear that row down.
    """
    return tol >= _ROUGH_TOL or (last is not None and _shrinkage(last, point.curvature) < 1.3)


def _settled(values: list[float], allowed: float) -> bool:
    """A partial Hessian can hide slow directions, so recent steps must also have gained little."""
    window = max(4, len(values) // 6)
    return values[max(0, len(values) - 1 - window)] - values[-1] <= allowed and len(values) > 2


def _line_search(
    loss: Loss, point: Point, alpha: float, direction: Floats, slope: float
) -> tuple[Point | None, float]:
    """Backtrack to a sufficient decrease, given the rate of decrease at the start."""
    length = 1.0
    while length * slope > 1e-15 * point.value and length > 1e-30:
        trial = loss.evaluate(point.params + length * direction, alpha)
        rise = trial.value - point.value
        if rise <= -1e-4 * length * slope:
            return trial, length
        parabola = length * slope / (2 * (rise + length * slope)) if np.isfinite(rise) else 0.0
        length *= min(max(parabola, 0.1), 0.5)
    return None, 0.0


def _warm_start(loss: Loss, alpha: float) -> Floats | None:
    """Solve roughly on a sample, so that the slow early steps do not touch every row."""
    design = loss.design
    size = max(4096, 100 * (design.n_features + 1) * loss.outputs)
    if design.n_rows < 5 * size or not isinstance(design, DenseDesign):
        return None
    size = max(size, design.n_rows // 16)
    # Classes get equal shares, since the rarest one limits what a sample can tell.
    totals = np.bincount(loss.labels, loss.weight)
    rows, boost = sample_rows(design, loss.weight / totals.take(loss.labels), size)
    labels = loss.labels[rows]
    if 2 * len(rows) > design.n_rows or not np.bincount(labels, minlength=len(totals)).all():
        return None
    weight = loss.weight[rows] * boost
    small = type(loss)(design.take(rows, loss.workers), labels, weight, loss.outputs, loss.workers)
    rough = minimise(small, alpha, _ROUGH_TOL, 30)
    return rough.params if rough.converged else None


def _require_finite(loss: Loss, point: Point) -> None:
    """Every entry of X reaches the gradient, so checking that saves a pass over the data."""
    if not (np.isfinite(point.value) and np.isfinite(point.gradient).all()):
        assert_all_finite(loss.design.x, input_name="X")
        raise ValueError("X or sample_weight is too large to sum. Scale it down.")
