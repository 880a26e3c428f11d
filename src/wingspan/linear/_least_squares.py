"""Least-squares and ridge regression."""

from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import validate_data

from wingspan.linear._base import ACCEPTED, LinearModel, best_alpha, check_weight
from wingspan.linear._design import as_design, blocks
from wingspan.linear._ridge import ridge_solver
from wingspan.linear._threads import Workers, start_workers
from wingspan.linear._types import Floats, Matrix


class LeastSquaresRegressor(MultiOutputMixin, RegressorMixin, LinearModel):
    """Minimise `Σ weight · ½‖y - prediction‖² + alpha/2 · ‖coef‖²`, for one target or many.

    Parameters
    ----------
    alpha : The penalty, as in scikit-learn's `Ridge`. At 0, collinear columns get the solution of
        least norm. Of a sequence, the one with the least squared error under `cv` is used.
    cv : A number of folds, a splitter, or (train, validation) pairs of row indices.
    n_jobs : Threads. `None` uses every core.

    Attributes
    ----------
    coef_, intercept_ : As in scikit-learn's `LinearRegression`.
    alpha_ : The penalty used.
    cv_losses_ : Each penalty's mean squared validation error; `None` if there was no choice.

    >>> LeastSquaresRegressor(alpha=0).fit([[0, 0], [1, 1], [2, 2]], [1, 3, 5]).coef_.round(9)
    array([1., 1.])
    """

    def __init__(self, alpha: ArrayLike = 1.0, *, cv: Any = 5, n_jobs: int | None = None) -> None:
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
        alphas = self._check_options()
        x, checked = validate_data(self, X, y, multi_output=True, y_numeric=True, **ACCEPTED)
        values = np.asarray(checked.toarray() if sparse.issparse(checked) else checked, np.float64)
        targets: Floats = values.reshape(len(values), -1)
        weight = check_weight(sample_weight, len(targets))

        with start_workers(self.n_jobs) as workers:
            alpha = float(alphas[0])
            self.cv_losses_: Floats | None = None
            if len(alphas) > 1:
                self.cv_losses_ = self._cross_validate(x, targets, weight, groups, alphas, workers)
                alpha = best_alpha(alphas, self.cv_losses_)
            if not weight.all():
                x, targets, weight = (part[weight > 0] for part in (x, targets, weight))
            params = ridge_solver(as_design(x), targets, weight, workers).solve(alpha)

        if values.ndim == 1:
            params = params[:, 0]
        self.alpha_, self.coef_, self.intercept_ = alpha, params[:-1].T.copy(), params[-1].copy()
        return self

    def predict(self, X: Matrix) -> Floats:
        scores = self._scores(X)
        return scores[:, 0] if self.coef_.ndim == 1 else scores

    def to_onnx(self) -> onnx.ModelProto:
        """A float64 graph from `x` (batch, features) to `y` (batch, targets)."""
        graph, scores = self._score_graph()
        graph.output("y", scores, np.float64, ["batch", np.size(self.intercept_)])
        return graph.model()

    def _cross_validate(
        self,
        x: Matrix,
        y: Floats,
        weight: Floats,
        groups: ArrayLike | None,
        alphas: Floats,
        workers: Workers,
    ) -> Floats:
        totals, mass = np.zeros(len(alphas)), 0.0
        order = np.argsort(-alphas)
        for train, valid in self._folds(x, y, weight, groups):
            solver = ridge_solver(as_design(x[train]), y[train], weight[train], workers)
            path = np.hstack([solver.solve(alphas[i], refine=False) for i in order])
            del solver  # Free this fold's copy of X before the next is made.
            for run in blocks(0, len(valid), path.shape[1], at_least=1024):
                rows = valid[run]
                scores = (x[rows] @ path[:-1] + path[-1]).reshape(len(rows), len(alphas), -1)
                totals[order] += weight[rows] @ np.square(scores - y[rows, None]).mean(axis=2)
            mass += weight[valid].sum()
        return totals / mass
