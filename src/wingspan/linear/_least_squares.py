"""Least squares and ridge: regression, and classification on 1-of-K targets."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import validate_data

from wingspan.linear._base import (
    ACCEPTED,
    Estimator,
    affine,
    affine_graph,
    best_candidate,
    check_candidates,
    check_weight,
)
from wingspan.linear._classifier import LinearClassifier
from wingspan.linear._design import Design, as_design, blocks
from wingspan.linear._leave_one_out import leave_one_out
from wingspan.linear._losses import Task
from wingspan.linear._multiclass import Part, parts
from wingspan.linear._newton import Solution
from wingspan.linear._ridge import can_factor, direct_solver, ridge_solver
from wingspan.linear._threads import Workers, start_workers
from wingspan.linear._types import Floats, Fold, Ints, Matrix


class LeastSquaresRegressor(MultiOutputMixin, RegressorMixin, Estimator):
    """Minimise `Σ weight · ½‖y - prediction‖² + alpha/2 · ‖coef‖²`, for one target or many.

    Parameters
    ----------
    alpha : The penalty, as in scikit-learn's `Ridge`. At 0, collinear columns get the solution of
        least norm. Of a sequence, the one with the least squared error under `cv` is used.
    cv : A number of folds, a splitter, or (train, validation) pairs of row indices. `None` is
        exact leave-one-out; or 5 folds, with `groups` or sparse data too large to factor.
    n_jobs : Threads. `None` uses every core.

    Attributes
    ----------
    coef_, intercept_ : As in scikit-learn's `LinearRegression`.
    alpha_ : The penalty used.
    cv_losses_ : Each penalty's mean squared validation error; `None` if `alpha` is a number.

    >>> LeastSquaresRegressor(alpha=0).fit([[0, 0], [1, 1], [2, 2]], [1, 3, 5]).coef_.round(9)
    array([1., 1.])
    """

    def __init__(
        self, alpha: ArrayLike = 1.0, *, cv: Any = None, n_jobs: int | None = None
    ) -> None:
        self.alpha = alpha
        self.cv = cv
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """`groups` keeps related rows on one side of every split that `cv` makes."""
        alphas = check_candidates("alpha", self.alpha)
        x, checked = validate_data(
            self, X, y, multi_output=True, y_numeric=True, ensure_all_finite=False, **ACCEPTED
        )
        values = np.asarray(checked.toarray() if sparse.issparse(checked) else checked, np.float64)
        targets: Floats = values.reshape(len(values), -1)
        weight = check_weight(sample_weight, len(targets))

        with start_workers(self.n_jobs) as workers:
            design = as_design(x)
            self.cv_losses_: Floats | None = None
            if np.ndim(self.alpha) and self.cv is None and groups is None and can_factor(design):
                self.cv_losses_, solve = _leave_one_out(design, targets, weight, alphas, workers)
            else:
                solve = _solver(design, targets, weight, alphas, workers)
                if np.ndim(self.alpha):
                    folds = self._folds(x, targets, weight, groups)
                    self.cv_losses_ = _validate(design, targets, weight, alphas, folds, workers)
            self.alpha_ = best_candidate(
                alphas, alphas if self.cv_losses_ is None else self.cv_losses_
            )
            params = solve(self.alpha_)

        if values.ndim == 1:
            params = params[:, 0]
        self.coef_, self.intercept_ = params[:-1].T.copy(), params[-1].copy()
        return self

    def predict(self, X: Matrix) -> Floats:
        scores = affine(self._checked(X), self.coef_, self.intercept_)
        return scores[:, 0] if self.coef_.ndim == 1 else scores

    def to_onnx(self) -> onnx.ModelProto:
        """A float64 graph from `x` (batch, features) to `y` (batch, targets)."""
        graph, x = self._start_graph()
        scores = affine_graph(graph, x, self.coef_, self.intercept_)
        graph.output("y", scores, np.float64, ["batch", np.size(self.intercept_)])
        return graph.model()


class LeastSquaresClassifier(LinearClassifier):
    """Regress on targets of +1 for a row's own class and -1 for the others; the largest wins.

    Parameters
    ----------
    alpha, cv, n_jobs : As in `LeastSquaresRegressor`.
    multi_class : "joint" or "ovr", which are the same for this loss; or "ovo" (one versus one),
        for which `cv=None` means 5 folds.
    class_weight : "balanced", or a factor for each class's rows.
    probability : Whether to calibrate the scores on the folds of `cv`, for `predict_proba`.

    Attributes
    ----------
    classes_, coef_, intercept_ : As in scikit-learn's `LogisticRegression`.
    alpha_, cv_losses_ : As in `LeastSquaresRegressor`.
    calibration_ : The slope and offsets that turn scores into log probabilities, or `None`.

    >>> LeastSquaresClassifier(alpha=0).fit([[0], [2]], ["a", "b"]).decision_function([[3]])
    array([2.])
    """

    def __init__(
        self,
        alpha: ArrayLike = 1.0,
        *,
        multi_class: str = "joint",
        class_weight: Any = None,
        probability: bool = False,
        cv: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.multi_class = multi_class
        self.class_weight = class_weight
        self.probability = probability
        self.cv = cv
        self.n_jobs = n_jobs

    def _check_options(self) -> Floats:
        return check_candidates("alpha", self.alpha)

    def _parts(self, task: Task, rows: Ints | None = None) -> list[Part]:
        found = super()._parts(task, rows)
        if self.multi_class != "ovr" or task.n_classes == 2:
            return found
        # One factor then serves every class.
        return list(parts("joint", np.array([part.present[1] for part in found])))

    def _fit(self, task: Task, alphas: Floats, groups: ArrayLike | None) -> None:
        part, *others = self._parts(task)
        exact = self.cv is None and groups is None and not others and can_factor(task.design)
        if not (exact and np.ndim(self.alpha)):
            super()._fit(task, alphas, groups)
            return
        own = part.task(task)
        targets = class_targets(own.labels, own.outputs)
        self.cv_losses_, solve = _leave_one_out(
            own.design, targets, own.weight, alphas, own.workers
        )
        self.alpha_ = best_candidate(alphas, self.cv_losses_)
        solution = Solution(solve(self.alpha_), 1, True)
        folds = (
            self._folds(task.design.x, task.labels, task.weight, None) if self.probability else []
        )
        self._adopt(task, part.widen(solution.params), [solution], folds)

    def _solve(self, task: Task, alphas: Sequence[float]) -> Iterator[Solution]:
        targets = class_targets(task.labels, task.outputs)
        solve = _solver(task.design, targets, task.weight, np.array(alphas), task.workers)
        return (Solution(solve(alpha), 1, True) for alpha in alphas)

    def _loss(self, scores: Floats, labels: Ints) -> Floats:
        return np.asarray(np.square(scores - class_targets(labels, scores.shape[1])).mean(axis=1))


def class_targets(labels: Ints, outputs: int) -> Floats:
    return np.where(labels[:, None] == (np.arange(outputs) if outputs > 1 else 1), 1.0, -1.0)


def _weighted_rows(
    design: Design, y: Floats, weight: Floats, workers: Workers
) -> tuple[Design, Floats, Floats]:
    """Rows without weight add nothing to a tall problem's sums, but they would to a kernel."""
    kept = np.flatnonzero(weight)
    if len(kept) == len(weight) or len(kept) > max(design.n_features, len(weight) / 2):
        return design, y, weight
    assert_all_finite(design.x, input_name="X")
    return design.take(kept, workers), y[kept], weight[kept]


def _solver(
    design: Design, y: Floats, weight: Floats, alphas: Floats, workers: Workers
) -> Callable[..., Floats]:
    problem = _weighted_rows(design, y, weight, workers)
    return ridge_solver(
        *problem, workers, penalised=bool(alphas.min() >= 0.01 * weight.mean())
    ).solve


def _leave_one_out(
    design: Design, y: Floats, weight: Floats, alphas: Floats, workers: Workers
) -> tuple[Floats, Callable[..., Floats]]:
    """Each penalty's mean squared error, and a way to solve for any from the same sums."""
    design, y, weight = _weighted_rows(design, y, weight, workers)
    solver = direct_solver(design, y, weight, workers)
    sums = leave_one_out(solver.spectrum(alphas), alphas, design.n_rows, workers)
    return sums / weight.sum(), solver.solve


def _validate(
    design: Design,
    y: Floats,
    weight: Floats,
    alphas: Floats,
    folds: Sequence[Fold],
    workers: Workers,
) -> Floats:
    """Each penalty's mean squared error on the folds."""
    totals, mass = np.zeros(len(alphas)), 0.0
    order = np.argsort(-alphas)
    for train, valid in folds:
        own = weight * np.bincount(train, minlength=len(weight))
        solve = _solver(design, y, own, alphas, workers)
        path = np.hstack([solve(alphas[i], refine=False) for i in order])
        del solve  # Free this fold's sums before the next are made.
        for run in blocks(0, len(valid), path.shape[1], at_least=1024):
            rows = valid[run]
            scores = design.scores_at(rows, path).reshape(len(rows), len(alphas), -1)
            totals[order] += weight[rows] @ np.square(scores - y[rows, None]).mean(axis=2)
        mass += weight[valid].sum()
    return totals / mass
