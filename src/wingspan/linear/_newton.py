"""The default solver for smooth losses: L-BFGS, preconditioned by an occasionally rebuilt Hessian.

With gradient `g` and an approximate Hessian `H`, each step goes along `-H⁻¹g`, and backtracks until
the Armijo condition holds. Half of `gᵀH⁻¹g`, the squared Newton decrement, estimates the gap: how
far the objective is above its minimum. The solver stops when that is a fraction `tol` of it.

A cheap Hessian is rebuilt at nearly every step, and this is then Newton's method (IRLS). Where it
is costly, secant pairs correct an old one until the passes lost would have paid for a new one.
See Nocedal and Wright, "Numerical Optimization" (2006), sections 3.1 and 7.2, and Boyd and
Vandenberghe, "Convex Optimization" (2004), section 9.5.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.utils import assert_all_finite

from wingspan.linear import _kernels
from wingspan.linear._costs import affordable_cost
from wingspan.linear._design import DenseDesign
from wingspan.linear._losses import Loss, Point, make_loss
from wingspan.linear._passes import SQUARED_HINGE
from wingspan.linear._preconditioners import Full, Preconditioner, best_within
from wingspan.linear._start import cold_start
from wingspan.linear._types import Floats
from wingspan.pacing import checkpoint, interruptible

ARMIJO = 1e-4  # A step must gain this share of what its slope promised.
SEPARATED = 1e-13  # Without a penalty, a mean loss below this means that there is no minimum.
ROUNDING = 1e-15  # A smaller change, as a share of the objective, is lost in its rounding.
STEADY = 1.3  # A row whose curvature fell by a larger factor in one step has not settled.

_NEGLIGIBLE_COST = 1e6  # The interpreter's own overhead in one iteration is about this.
_HISTORY_CELLS = 2**19  # The secant pairs may always take this many numbers.
_ROUGH_TOL = 2e-3  # Fitting a sample in place of all rows errs by about this.
_USUAL_GAIN = 1e-2  # A sound preconditioner's steps need no more shortening than this.
_ROUGH_EFFORT = 0.3  # Far from the minimum a Hessian is soon outdated, so a rough one serves.
_WARM_EFFORT = 2.0  # Near it, a good one saves passes over very many rows.
# These are gaps, as fractions of the objective, from far from the minimum to close to it.
_VERY_FAR, _FAR, _NEAR, _VERY_NEAR = 0.1, 0.01, 1e-3, 1e-4
# A step that leaves this share of the last gap is slow, for a free Hessian and for a costly one.
_SLOW_IF_FREE, _SLOW = 0.01, 0.05


@dataclass
class Solution:
    """A solver keeps its best answer here as it goes, so that it can be interrupted."""

    params: Floats
    history: list[float] = field(default_factory=list)  # The objective after each iteration.
    converged: bool = False
    is_interrupted: bool = True  # A solver clears this when it ends of its own accord.

    @property
    def n_iter(self) -> int:
        return max(1, len(self.history) - 1)

    def advance(self, params: Floats, value: float) -> None:
        self.params = params
        self.history.append(value)

    def finish(self, converged: object) -> None:
        self.converged, self.is_interrupted = bool(converged), False


class _InverseHessian:
    """Hold a preconditioner, and the secant pairs gathered since it was built."""

    def __init__(self, loss: Loss, point: Point) -> None:
        # Beyond a few, the pairs should take much less room and time than the data does.
        cells = max(_HISTORY_CELLS, loss.design.n_rows * loss.design.row_cost / 8)
        memory = min(max(int(cells / (3 * point.params.size)), 5), 20)
        is_large = point.params.size > 4 * _HISTORY_CELLS  # Single precision then halves them.
        self._pairs = np.empty((memory, 3, point.params.size), np.float32 if is_large else float)
        self._loss, self._products = loss, np.empty((memory, 2))
        self.point = point  # The latest point that the solver has accepted.

    def rebuild(self, alpha: float, n_iter: int, effort: float) -> None:
        loss, point = self._loss, self.point
        vars(self).pop("base", None)  # The old factors may be as large as the data.
        budget = max(100, 3 * n_iter) * loss.pass_cost + 10 * _NEGLIGIBLE_COST
        budget = min(budget, affordable_cost() / 2)
        kind = best_within(loss, budget) if point.hessian is None else Full
        self.base: Preconditioner = kind(loss, point, alpha, effort)
        self.price = kind.cost(loss) / loss.pass_cost  # In passes over the data.
        self.free = kind is Full and kind.cost(loss) < _NEGLIGIBLE_COST
        self.age = 0
        self._origin = point.curvature
        self._restart(point)

    def _restart(self, point: Point) -> None:
        self._count, self._gain, self._solved = 0, 1.0, self.base.solve(point.gradient)

    def carry(self, alpha: float) -> None:
        """Adapt to another penalty, if possible with no pass over the data."""
        if not self.free and isinstance(self.base, Full) and self.base.set_penalty(alpha):
            self._restart(self.point)
            self.age = 1
        else:
            self.rebuild(alpha, 0, 1.0)

    def learn(self, old: Point, new: Point) -> None:
        self.age += 1
        step, change = new.params - old.params, new.gradient - old.gradient
        # The preconditioner is linear, so one solve for each gradient serves its changes too.
        before, self._solved = self._solved, self.base.solve(new.gradient)
        solved = self._solved - before
        curvature, spread = float(np.vdot(step, change)), float(np.vdot(change, solved))
        if curvature > 0 and spread > 0:
            slot = self._count % len(self._pairs)
            for place, vector in zip(self._pairs[slot], (step, change, solved), strict=True):
                place[:] = vector.ravel()
            self._products[slot, 0] = curvature
            self._count += 1
            self._gain = 1.0 if self.base.exact else curvature / spread

    def direction(self, gradient: Floats) -> Floats:
        """Return the step for the gradient of the latest point."""
        memory = len(self._pairs)
        order = np.arange(max(0, self._count - memory), self._count) % memory
        step, descent = -self._solved.ravel(), -gradient.ravel()
        _kernels.two_loops(self._pairs, self._products, order, self._gain, descent, step)
        return step.reshape(gradient.shape)

    def slack(self, point: Point) -> float:
        """Return how many times the true gap may exceed the one that this model predicts."""
        if not self.base.exact:
            # Where rows have no curvature, one huge step can shrink the gain for all directions.
            return max(10.0, _USUAL_GAIN / self._gain)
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
    model, previous, solution = None, alphas[0], Solution(loss.start() if start is None else start)
    for alpha in alphas:
        solution = Solution(solution.params)
        with interruptible():
            checkpoint()
            if model is None:
                start = _warm_start(loss, alpha) if start is None else start
                point = cold_start(loss, alpha) if start is None else loss.evaluate(start, alpha)
                require_finite(loss, point)
                solution.advance(point.params, point.value)
                model = _InverseHessian(loss, point)
                model.rebuild(alpha, 0, _ROUGH_EFFORT if start is None else _WARM_EFFORT)
            else:
                model.point, previous = model.point.penalised(alpha - previous), alpha
                solution.advance(model.point.params, model.point.value)
                model.carry(alpha)
            solution.finish(_descend(loss, model, solution, alpha, tol, max_iter))
        yield solution


def _descend(
    loss: Loss, model: _InverseHessian, solution: Solution, alpha: float, tol: float, max_iter: int
) -> bool:
    """Improve `solution` at one penalty, and return whether it converged."""
    values, effort, previous, last = solution.history, 1, np.inf, None
    floor = SEPARATED * loss.weight.sum() if alpha == 0 else 0.0
    while len(values) <= max_iter and (point := model.point).value > floor:
        checkpoint()
        direction = model.direction(point.gradient)
        gap = -float(np.vdot(direction, point.gradient)) / 2
        allowed = tol * point.value
        if gap <= allowed and gap * model.slack(point) <= allowed and _steady(last, point, tol):
            if model.base.exact:  # One more Newton step costs nothing and adds digits.
                solution.params = point.params + direction
            if model.base.exact or _settled(values, allowed):
                return True
        if _worth_rebuilding(model, gap, previous, point.value):
            share = _ROUGH_EFFORT if gap > _FAR * point.value or tol >= _ROUGH_TOL else 1.0
            model.rebuild(alpha, len(values), effort * share)
            continue
        found, length = line_search(loss, point, alpha, direction, 2 * gap)
        if found is None:
            if model.age == 0 and effort > loss.design.n_rows:
                return abs(gap) <= allowed  # Rounding hides any decrease.
            effort = loss.design.n_rows + 1
            model.rebuild(alpha, len(values), effort)
            continue
        if model.age == 0 and length < 0.5 and gap < _VERY_FAR * point.value:
            effort *= 2  # A new Hessian that misleads this near the minimum had too few rows.
        model.point, last, previous = found, point.curvature, gap
        solution.advance(found.params, found.value)
        if (model.free and gap > _NEAR * point.value) or found.hessian is not None:
            model.rebuild(alpha, len(values) - 1, effort)
        else:
            model.learn(point, found)
    # Unlike the others, the squared hinge can reach zero.
    return model.point.value <= floor and loss.kind == SQUARED_HINGE


def _worth_rebuilding(model: _InverseHessian, gap: float, previous: float, value: float) -> bool:
    if model.age == 0:
        return False
    if model.free:
        return gap > _SLOW_IF_FREE * previous or gap > _VERY_NEAR * value
    # Far from the minimum the curvature changes quickly, so a Hessian goes stale sooner.
    patience = model.price / (6 if gap > _NEAR * value else 2)
    return gap > _SLOW * previous and model.age >= (patience if model.base.exact else patience + 8)


def _steady(last: Floats | None, point: Point, tol: float) -> bool:
    """Say whether the last step left each row's curvature nearly as it was.

    One extreme value, such as a sentinel of 99999999, can supply nearly all of a column's
    curvature and almost none of the loss. Steps then look final while they only wear that row down.
    """
    if tol >= _ROUGH_TOL:
        return True
    return last is not None and _kernels.largest_ratio(last, point.curvature) < STEADY


def _settled(values: list[float], allowed: float) -> bool:
    """Say whether recent steps gained little, since a partial Hessian can hide slow directions."""
    window = max(4, len(values) // 6)
    return values[max(0, len(values) - 1 - window)] - values[-1] <= allowed and len(values) > 2


def line_search(
    loss: Loss, point: Point, alpha: float, direction: Floats, slope: float
) -> tuple[Point | None, float]:
    """Backtrack to a sufficient decrease, given the rate of decrease at the start."""
    length = 1.0
    while length * slope > ROUNDING * point.value and length > 1e-30:
        trial = loss.evaluate(point.params + length * direction, alpha)
        rise = trial.value - point.value
        if rise <= -ARMIJO * length * slope:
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
    rows, boost = design.sample(loss.weight * (1 / totals)[loss.task.labels], size)
    labels = loss.labels[rows]
    if 2 * len(rows) > design.n_rows or not np.bincount(labels, minlength=len(totals)).all():
        return None
    small = make_loss(replace(loss.task.take(rows), weight=loss.weight[rows] * boost), loss.kind)
    [rough] = minimise(small, [alpha], _ROUGH_TOL, 30)
    return rough.params if rough.converged else None


def require_finite(loss: Loss, point: Point) -> None:
    """Refuse NaN or infinity. Every entry of X reaches the gradient, so this needs no pass."""
    if not (np.isfinite(point.value) and np.isfinite(point.gradient).all()):
        assert_all_finite(loss.design.x, input_name="X")
        raise ValueError("X or sample_weight is too large to sum. Scale it down.")
