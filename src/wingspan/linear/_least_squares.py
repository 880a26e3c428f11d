"""Least squares and ridge: regression, and classification on 1-of-K targets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import assert_all_finite

from wingspan.graph import Graph
from wingspan.linear._base import (
    ScoringRegressor,
    affine,
    affine_graph,
    best_candidate,
    check_candidates,
    check_size,
    check_weight,
)
from wingspan.linear._cholesky import can_decompose
from wingspan.linear._classifier import LinearClassifier
from wingspan.linear._design import DesignMatrix, as_design, blocks
from wingspan.linear._leave_one_out import leave_one_out
from wingspan.linear._losses import Classification
from wingspan.linear._multiclass import Subproblem, parts
from wingspan.linear._newton import Solution
from wingspan.linear._ridge import can_factor, direct_solver, ridge_solver
from wingspan.linear._threads import Threads, start_threads
from wingspan.linear._types import (
    ClassWeight,
    CrossValidation,
    Floats,
    Fold,
    Input,
    Ints,
    Matrix,
    RowValues,
)
from wingspan.pacing import is_out_of_time


@dataclass(eq=False, repr=False)
class LeastSquaresRegressor(ScoringRegressor):
    """Minimise `Σ weight · ½‖y - prediction‖² + alpha/2 · ‖coef‖²`, for one target or many.

    Parameters
    ----------
    alpha : The penalty, as in scikit-learn's `Ridge`. At 0, collinear columns get the solution of
        least norm. Of a sequence, the one with the least squared error under `cv` is used.
    cv : A number of folds, a splitter, or (train, validation) pairs of row indices. `None` is
        exact leave-one-out; or 5 folds, with `groups` or sparse data too large to factor.
    n_jobs : Threads. `None` uses every core.
    max_seconds : The fit ends with its best answer so far after about this long.

    Attributes
    ----------
    coef_, intercept_ : As in scikit-learn's `LinearRegression`.
    alpha_ : The penalty used.
    cv_losses_ : Each penalty's mean squared validation error; `None` if `alpha` is a number.

    >>> LeastSquaresRegressor(alpha=0).fit([[0, 0], [1, 1], [2, 2]], [1, 3, 5]).coef_.round(9)
    array([1., 1.])
    """

    alpha: ArrayLike = 1.0
    _: KW_ONLY
    cv: CrossValidation = None
    n_jobs: int | None = None

    def _fit(self, X: Input, y: ArrayLike, weight: RowValues, groups: RowValues) -> None:
        alphas = check_candidates("alpha", self.alpha)
        x, targets = self._training_data(X, y, finite=False)  # Solvers find NaN and infinity.
        weight, design = check_weight(weight, len(targets)), as_design(x)
        check_size(design.n_features + 1, targets.shape[1])
        with start_threads(self.n_jobs) as threads:
            if np.ndim(self.alpha) and _can_leave_one_out(self.cv, groups, design):
                self.cv_losses_, solve = _leave_one_out(design, targets, weight, alphas, threads)
                self.alpha_ = best_candidate(alphas, self.cv_losses_)
            else:
                folds = self._folds(x, targets, weight, groups) if np.ndim(self.alpha) else []
                path = partial(_validate, design, targets, weight)
                self.alpha_ = self._choose(alphas, folds, path, threads)
                solve = _solver(design, targets, weight, np.array([self.alpha_]), threads)
            params = solve(self.alpha_)[:, 0 if self._is_flat else slice(None)]
        self.coef_, self.intercept_ = params[:-1].T.copy(), params[-1].copy()

    def _scores(self, x: Matrix) -> Floats:
        return affine(x, self.coef_, self.intercept_)

    def _score_graph(self, graph: Graph, x: str) -> str:
        return affine_graph(graph, x, self.coef_, self.intercept_)


@dataclass(eq=False, repr=False)
class LeastSquaresClassifier(LinearClassifier):
    """Regress on targets of +1 for a row's own class and -1 for the others; the largest wins.

    Parameters
    ----------
    alpha, cv, n_jobs, max_seconds : As in `LeastSquaresRegressor`.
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

    alpha: ArrayLike = 1.0
    _: KW_ONLY
    multi_class: str = "joint"
    class_weight: ClassWeight = None
    probability: bool = False
    cv: CrossValidation = None
    n_jobs: int | None = None

    def _check_options(self) -> Floats:
        return check_candidates("alpha", self.alpha)

    def _parts(self, task: Classification, rows: Ints | None = None) -> list[Subproblem]:
        found = super()._parts(task, rows)
        if self.multi_class != "ovr" or task.n_classes == 2:
            return found
        # One factor then serves every class.
        return list(parts("joint", np.array([part.present[1] for part in found])))

    def _search(self, task: Classification, alphas: Floats, groups: RowValues) -> None:
        part, *others = self._parts(task)
        if others or not (np.ndim(self.alpha) and _can_leave_one_out(self.cv, groups, task.design)):
            return super()._search(task, alphas, groups)
        own = part.task(task)
        targets = class_targets(own.labels, own.outputs)
        self.cv_losses_, solve = _leave_one_out(
            own.design, targets, own.weight, alphas, own.threads
        )
        self.alpha_ = best_candidate(alphas, self.cv_losses_)
        solution = Solution(solve(self.alpha_), converged=True)
        folds = (
            self._folds(task.design.x, task.labels, task.weight, None) if self.probability else []
        )
        self._adopt(
            task, part.widen(solution.params), [solution], self._held_out_scores(task, folds)
        )
        return None

    def _solve(self, task: Classification, alphas: Sequence[float]) -> Iterator[Solution]:
        targets = class_targets(task.labels, task.outputs)
        solve = _solver(task.design, targets, task.weight, np.array(alphas), task.threads)
        return (Solution(solve(alpha), converged=not is_out_of_time()) for alpha in alphas)

    def _loss(self, scores: Floats, labels: Ints) -> Floats:
        return np.asarray(np.square(scores - class_targets(labels, scores.shape[1])).mean(axis=1))


def class_targets(labels: Ints, outputs: int) -> Floats:
    """Return +1 in each row's own column and -1 elsewhere; in float32, to halve their memory."""
    own = labels[:, None] == (np.arange(outputs) if outputs > 1 else 1)
    return np.where(own, np.float32(1), np.float32(-1))


def _can_leave_one_out(cv: CrossValidation, groups: RowValues, design: DesignMatrix) -> bool:
    is_quick = can_factor(design) and can_decompose(design.n_rows, design.n_features)
    return cv is None and groups is None and is_quick


def _weighted_rows(
    design: DesignMatrix, y: Floats, weight: Floats, threads: Threads
) -> tuple[DesignMatrix, Floats, Floats]:
    """Rows without weight add nothing to a tall problem's sums, but they would to a kernel."""
    kept = np.flatnonzero(weight)
    if len(kept) == len(weight) or len(kept) > max(design.n_features, len(weight) / 2):
        return design, y, weight
    assert_all_finite(design.x, input_name="X")
    return design.take(kept, threads), y[kept], weight[kept]


def _solver(
    design: DesignMatrix, y: Floats, weight: Floats, alphas: Floats, threads: Threads
) -> Callable[..., Floats]:
    problem = _weighted_rows(design, y, weight, threads)
    return ridge_solver(*problem, threads, alphas).solve


def _leave_one_out(
    design: DesignMatrix, y: Floats, weight: Floats, alphas: Floats, threads: Threads
) -> tuple[Floats, Callable[..., Floats]]:
    """Each penalty's mean squared error, and a way to solve for any from the same sums."""
    design, y, weight = _weighted_rows(design, y, weight, threads)
    solver = direct_solver(design, y, weight, threads)
    sums = leave_one_out(solver.spectrum(alphas), alphas, design.n_rows, threads)
    return sums / weight.sum(), solver.solve


def _validate(
    design: DesignMatrix, y: Floats, weight: Floats, fold: Fold, alphas: Floats, threads: Threads
) -> Iterator[tuple[float, float]]:
    train, valid = fold
    solve = _solver(design, y, weight * np.bincount(train, minlength=len(weight)), alphas, threads)
    # Scoring several penalties together saves passes over the rows, where they take little room.
    for some in blocks(0, len(alphas), 10 * design.n_features * y.shape[1], at_least=1):
        path, sums = np.hstack([solve(alpha, refine=False) for alpha in alphas[some]]), 0.0
        for run in blocks(0, len(valid), path.shape[1], at_least=1024):
            rows = valid[run]
            scores = design.scores_at(rows, path).reshape(len(rows), -1, y.shape[1])
            sums += weight[rows] @ np.square(scores - y[rows, None]).mean(axis=2)
        yield from ((each, weight[valid].sum()) for each in np.ravel(sums))
