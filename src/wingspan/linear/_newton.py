"""The default solver for smooth losses: L-BFGS on top of an occasionally rebuilt Hessian.

A cheap Hessian is rebuilt at nearly every step, and this is then Newton's method (IRLS). Where it
is dear, secant pairs correct an old one until the passes lost would have paid for a new one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils import assert_all_finite

from wingspan.linear import _kernels
from wingspan.linear._design import DenseDesign
from wingspan.linear._losses import Loss, Point, make_loss
from wingspan.linear._passes import SQUARED_HINGE
from wingspan.linear._preconditioners import Full, best_within
from wingspan.linear._sampling import sample_rows
from wingspan.linear._start import cold_start
from wingspan.linear._types import Floats

_NEGLIGIBLE_COST = 1e6  # About the interpreter's own overhead in one iteration.
_HISTORY_CELLS = 2**19
_ROUGH_TOL = 2e-3  # About the error of fitting a sample in place of all rows.
_ROUGH_EFFORT = 0.3  # Far from the minimum a Hessian is soon outdated, so a rough one serves.
_WARM_EFFORT = 2.0  # Near it, a good one saves passes over very many rows.


@dataclass(frozen=True)
class Solution:
    params: Floats
    n_iter: int
    converged: bool
    history: tuple[float, ...] = ()  # The objective at the start, and after each iteration.


class _InverseHessian:
    """A preconditioner, and the secant pairs gathered since it was built."""

    def __init__(self, loss: Loss, point: Point, alpha: float, effort: float) -> None:
        # Beyond a few, the pairs should take much less room and time than the data does.
        cells = max(_HISTORY_CELLS, loss.design.n_rows * loss.design.row_cost / 8)
        memory = min(max(int(cells / (3 * point.params.size)), 5), 20)
        self._pairs, self._bends = np.empty((memory, 3, point.params.size)), np.empty((memory, 2))
        self._loss = loss
        self._build(point, alpha, 0, effort)

    def rebuild(self, point: Point, alpha: float, n_iter: int, effort: float) -> None:
        del self.base  # The old factors may be as large as the data.
        self._build(point, alpha, n_iter, effort)

    def _build(self, point: Point, alpha: float, n_iter: int, effort: float) -> None:
        loss = self._loss
        budget = max(100, 3 * n_iter) * loss.pass_cost + 10 * _NEGLIGIBLE_COST
        kind = best_within(loss, budget) if point.hessian is None else Full
        self.base = kind(loss, point, alpha, effort)
        self.price = kind.cost(loss) / loss.pass_cost  # In passes over the data.
        self.free = kind is Full and kind.cost(loss) < _NEGLIGIBLE_COST
        self.age = 0
        self._origin = point.curvature
        self._restart(point)

    def _restart(self, point: Point) -> None:
        self._count, self._gain, self._solved = 0, 1.0, self.base.solve(point.gradient)

    def carry(self, point: Point, alpha: float) -> None:
        """Adapt to another penalty, if possible with no pass over the data."""
        if not self.free and isinstance(self.base, Full) and self.base.set_penalty(alpha):
            self._restart(point)
            self.age = 1
        else:
            self.rebuild(point, alpha, 0, 1.0)

    def learn(self, old: Point, new: Point) -> None:
        self.age += 1
        step, change = new.params - old.params, new.gradient - old.gradient
        # The preconditioner is linear, so one solve for each gradient serves its changes too.
        before, self._solved = self._solved, self.base.solve(new.gradient)
        solved = self._solved - before
        bend, spread = float(np.vdot(step, change)), float(np.vdot(change, solved))
        if bend > 0 and spread > 0:
            slot = self._count % len(self._pairs)
            for place, vector in zip(self._pairs[slot], (step, change, solved), strict=True):
                place[:] = vector.ravel()
            self._bends[slot, 0] = bend
            self._count += 1
            self._gain = 1.0 if self.base.exact else bend / spread

    def direction(self, gradient: Floats) -> Floats:
        """The step for the gradient of the latest point."""
        memory = len(self._pairs)
        order = np.arange(max(0, self._count - memory), self._count) % memory
        step = -self._solved.ravel()
        _kernels.two_loops(self._pairs, self._bends, order, self._gain, -gradient.ravel(), step)
        return step.reshape(gradient.shape)

    def slack(self, point: Point) -> float:
        """How many times the true gap may exceed the one that this model predicts."""
        if not self.base.exact:
            return 10.0
        # The Hessian cannot have shrunk by more than the row whose curvature shrank most. With
        # several outputs only the trace is known, hence the wider margin.
        shrink = _kernels.largest_ratio(self._origin, point.curvature) if self.age else 1.0
        return min(shrink * (2.0 if point.params.shape[1] == 1 else 10.0), 1e4)


def minimise(
    loss: Loss, alphas: Sequence[float], tol: float, max_iter: int, start: Floats | None = None
) -> Iterator[Solution]:
    """For each penalty, iterate until the objective is within a fraction `tol` of its minimum.

    Each starts from the last one's point and Hessian, so the strongest should come first.
    """
    previous = alphas[0]
    start = _warm_start(loss, previous) if start is None else start
    point = cold_start(loss, previous) if start is None else loss.evaluate(start, previous)
    require_finite(loss, point)
    model = _InverseHessian(loss, point, previous, _ROUGH_EFFORT if start is None else _WARM_EFFORT)
    for alpha in alphas:
        if alpha != previous:
            point, previous = point.penalised(alpha - previous), alpha
            model.carry(point, alpha)
        solution, point = _descend(loss, point, model, alpha, tol, max_iter)
        yield solution


def _descend(
    loss: Loss, point: Point, model: _InverseHessian, alpha: float, tol: float, max_iter: int
) -> tuple[Solution, Point]:
    values = [point.value]
    effort, previous, last = 1, np.inf, None

    def finish(params: Floats, converged: bool) -> tuple[Solution, Point]:
        return Solution(params, max(1, len(values) - 1), converged, tuple(values)), point

    # Without a penalty, a loss this low means separable classes and no minimum to find.
    floor = 1e-13 * loss.weight.sum() if alpha == 0 else 0.0
    while len(values) <= max_iter and point.value > floor:
        direction = model.direction(point.gradient)
        gap = -float(np.vdot(direction, point.gradient)) / 2
        allowed = tol * point.value
        if gap <= allowed and gap * model.slack(point) <= allowed and _steady(last, point, tol):
            if model.base.exact:  # One more Newton step costs nothing and adds digits.
                return finish(point.params + direction, True)
            if _settled(values, allowed):
                return finish(point.params, True)
        if _worth_rebuilding(model, gap, previous, point.value):
            share = _ROUGH_EFFORT if gap > 0.01 * point.value or tol >= _ROUGH_TOL else 1.0
            model.rebuild(point, alpha, len(values), effort * share)
            continue
        found, length = line_search(loss, point, alpha, direction, 2 * gap)
        if found is None:
            if model.age == 0 and effort > loss.design.n_rows:
                return finish(point.params, abs(gap) <= allowed)  # Rounding hides any decrease.
            effort = loss.design.n_rows + 1
            model.rebuild(point, alpha, len(values), effort)
            continue
        if model.age == 0 and length < 0.5 and gap < 0.1 * point.value:
            effort *= 2  # A new Hessian that misleads this near the minimum had too few rows.
        is_outdated = model.free and gap > 1e-3 * point.value
        if is_outdated or found.hessian is not None:
            model.rebuild(found, alpha, len(values), effort)
        else:
            model.learn(point, found)
        last, point, previous = point.curvature, found, gap
        values.append(point.value)
    # Unlike the others, the squared hinge can reach zero.
    return finish(point.params, point.value <= floor and loss.kind == SQUARED_HINGE)


def _worth_rebuilding(model: _InverseHessian, gap: float, previous: float, value: float) -> bool:
    if model.age == 0:
        return False
    if model.free:
        return gap > 0.01 * previous or gap > 1e-4 * value
    # Far from the minimum the curvature changes quickly, so a Hessian goes stale sooner.
    patience = model.price / (6 if gap > 1e-3 * value else 2)
    return gap > 0.05 * previous and model.age >= (patience if model.base.exact else patience + 8)


def _steady(last: Floats | None, point: Point, tol: float) -> bool:
    """Whether the last step left each row's curvature nearly as it was.

    One extreme value, such as a sentinel of 99999999, can supply nearly all of a column's
    curvature and almost none of the loss. Steps then look final while they only wear that row down.
    """
    if tol >= _ROUGH_TOL:
        return True
    return last is not None and _kernels.largest_ratio(last, point.curvature) < 1.3


def _settled(values: list[float], allowed: float) -> bool:
    """A partial Hessian can hide slow directions, so recent steps must also have gained little."""
    window = max(4, len(values) // 6)
    return values[max(0, len(values) - 1 - window)] - values[-1] <= allowed and len(values) > 2


def line_search(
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
    totals = loss.task.totals
    rows, boost = sample_rows(design, loss.weight * (1 / totals)[loss.task.labels], size)
    labels = loss.labels[rows]
    if 2 * len(rows) > design.n_rows or not np.bincount(labels, minlength=len(totals)).all():
        return None
    small = make_loss(replace(loss.task.take(rows), weight=loss.weight[rows] * boost), loss.kind)
    [rough] = minimise(small, [alpha], _ROUGH_TOL, 30)
    return rough.params if rough.converged else None


def require_finite(loss: Loss, point: Point) -> None:
    """Every entry of X reaches the gradient, so checking that saves a pass over the data."""
    if not (np.isfinite(point.value) and np.isfinite(point.gradient).all()):
        assert_all_finite(loss.design.x, input_name="X")
        raise ValueError("X or sample_weight is too large to sum. Scale it down.")
