"""A separate linear model for each region of the input."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, special
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import validate_data

from wingspan.graph import Graph
from wingspan.linear._base import (
    ACCEPTED,
    NEVER,
    Estimator,
    affine,
    affine_graph,
    best_candidate,
    check_between,
    check_candidates,
    check_count,
    check_labels,
    check_weight,
)
from wingspan.linear._least_squares import LeastSquaresRegressor
from wingspan.linear._logistic import LogisticClassifier
from wingspan.linear._regions import Cut, grow, locate, locate_graph
from wingspan.linear._types import Floats, Ints, Matrix


class _PiecewiseModel(Estimator, ABC):
    """Targets are a table: values, or a 1 in the column of each row's class."""

    def __init__(
        self,
        n_regions: int = 4,
        *,
        alpha: ArrayLike = 1.0,
        min_rows: float = 20,
        cv: Any = 5,
        n_jobs: int | None = None,
    ) -> None:
        self.n_regions = n_regions
        self.alpha = alpha
        self.min_rows = min_rows
        self.cv = cv
        self.n_jobs = n_jobs

    @abstractmethod
    def _solve(self, x: Matrix, y: Floats, weight: Floats, alpha: float) -> tuple[Floats, Floats]:
        """One region's coefficients, (outputs, features), and intercepts."""

    @abstractmethod
    def _answers(self, scores: Floats) -> Floats: ...

    @abstractmethod
    def _loss(self, answers: Floats, y: Floats) -> Floats: ...

    def _fit(
        self, x: Matrix, y: Floats, strata: Any, weight: Floats, groups: ArrayLike | None
    ) -> Self:
        check_count("n_regions", self.n_regions)
        check_between("min_rows", self.min_rows, 0, np.inf)
        alphas = check_candidates("alpha", self.alpha)
        middle = float(np.median(alphas))  # Regions depend little on the penalty.
        self.cv_losses_: Floats | None = None
        if len(alphas) > 1:
            totals, mass = np.zeros(len(alphas)), 0.0
            for train, valid in self._folds(x, strata, weight, groups):
                own = weight * np.bincount(train, minlength=len(weight))
                cuts = self._grow(x, y, own, middle)
                for i, alpha in enumerate(alphas):
                    scores = _scores(x[valid], cuts, *self._solve_all(x, y, own, cuts, alpha))
                    totals[i] += weight[valid] @ self._loss(self._answers(scores), y[valid])
                mass += weight[valid].sum()
            self.cv_losses_ = totals / mass
        self.alpha_ = best_candidate(alphas, alphas if self.cv_losses_ is None else self.cv_losses_)
        self.cuts_ = self._grow(x, y, weight, middle)
        self.coefs_, self.intercepts_ = self._solve_all(x, y, weight, self.cuts_, self.alpha_)
        return self

    def _grow(self, x: Matrix, y: Floats, weight: Floats, alpha: float) -> list[Cut]:
        def residuals(rows: Ints) -> Floats:
            part = x[rows]
            scores = affine(part, *self._solve(part, y[rows], weight[rows], alpha))
            return np.asarray(y[rows] - self._answers(scores))

        return grow(x, weight, residuals, self.n_regions, self.min_rows)

    def _solve_all(
        self, x: Matrix, y: Floats, weight: Floats, cuts: list[Cut], alpha: float
    ) -> tuple[Floats, Floats]:
        regions = locate(x, cuts)
        members = (np.flatnonzero((regions == r) & (weight > 0)) for r in range(len(cuts) + 1))
        fits = [self._solve(x[rows], y[rows], weight[rows], alpha) for rows in members]
        return np.stack([coef for coef, _ in fits]), np.stack([offset for _, offset in fits])

    def apply(self, X: Matrix) -> Ints:
        """Each row's region."""
        return locate(self._checked(X), self.cuts_)

    def _predict(self, X: Matrix) -> Floats:
        return self._answers(_scores(self._checked(X), self.cuts_, self.coefs_, self.intercepts_))

    def _score_graph(self) -> tuple[Graph, str]:
        graph, x = self._start_graph()
        pairs = zip(self.coefs_, self.intercepts_, strict=True)
        result, *others = (affine_graph(graph, x, *pair) for pair in pairs)
        for taken, other in zip(locate_graph(graph, x, self.cuts_), others, strict=True):
            result = graph.op("Where", taken, other, result)
        return graph, result


class PiecewiseRegressor(MultiOutputMixin, RegressorMixin, _PiecewiseModel):
    """Cut the input into boxes, and fit a `LeastSquaresRegressor` in each.

    Parameters
    ----------
    n_regions : The most boxes. Each cut goes where it would most reduce the errors.
    min_rows : The least total weight in a box.
    alpha, cv, n_jobs : As in `LeastSquaresRegressor`. All boxes have the same penalty.

    Attributes
    ----------
    cuts_ : The cuts in order. `apply` gives each row's region.
    coefs_, intercepts_ : Shapes (regions, outputs, features) and (regions, outputs).
    alpha_, cv_losses_ : The penalty used, and each one's mean validation loss.

    >>> x = np.linspace(-1, 1, 100)[:, None]
    >>> PiecewiseRegressor(2, alpha=0).fit(x, abs(x[:, 0])).coefs_.ravel().round(9)
    array([-1.,  1.])
    """

    def fit(
        self,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        x, checked = validate_data(self, X, y, multi_output=True, y_numeric=True, **ACCEPTED)
        values = np.asarray(checked.toarray() if sparse.issparse(checked) else checked, np.float64)
        self._single = values.ndim == 1
        weight = check_weight(sample_weight, len(values))
        return self._fit(x, values.reshape(len(values), -1), values, weight, groups)

    def predict(self, X: Matrix) -> Floats:
        answers = self._predict(X)
        return answers[:, 0] if self._single else answers

    def to_onnx(self) -> onnx.ModelProto:
        """A float64 graph from `x` (batch, features) to `y` (batch, targets)."""
        graph, scores = self._score_graph()
        graph.output("y", scores, np.float64, ["batch", self.coefs_.shape[1]])
        return graph.model()

    def _solve(self, x: Matrix, y: Floats, weight: Floats, alpha: float) -> tuple[Floats, Floats]:
        model = LeastSquaresRegressor(alpha, n_jobs=self.n_jobs).fit(x, y, weight)
        return model.coef_, model.intercept_

    def _answers(self, scores: Floats) -> Floats:
        return scores

    def _loss(self, answers: Floats, y: Floats) -> Floats:
        return np.asarray(np.square(answers - y).mean(axis=1))


class PiecewiseClassifier(ClassifierMixin, _PiecewiseModel):
    """`PiecewiseRegressor`'s boxes, with a `LogisticClassifier` in each, and its `class_weight`.

    A class with no rows in a box gets a small probability there, that of about half a row.
    """

    def __init__(
        self,
        n_regions: int = 4,
        *,
        alpha: ArrayLike = 1.0,
        min_rows: float = 20,
        class_weight: Any = None,
        cv: Any = 5,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(n_regions, alpha=alpha, min_rows=min_rows, cv=cv, n_jobs=n_jobs)
        self.class_weight = class_weight

    def fit(
        self,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        x, y = validate_data(self, X, y, **ACCEPTED)
        self.classes_, labels, weight = check_labels(y, sample_weight, self.class_weight)
        self._present = np.bincount(labels, weight) > 0
        return self._fit(x, np.eye(len(self.classes_))[labels], labels, weight, groups)

    def predict_proba(self, X: Matrix) -> Floats:
        return self._predict(X)

    def predict(self, X: Matrix) -> NDArray[Any]:
        chosen = self._predict(X).argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    def to_onnx(self) -> onnx.ModelProto:
        """A float64 graph from `x` (batch, features) to probabilities `y` (batch, classes)."""
        graph, scores = self._score_graph()
        proba = graph.op("Softmax", scores, axis=1)
        graph.output("y", proba, np.float64, ["batch", len(self.classes_)])
        return graph.model()

    def _solve(self, x: Matrix, y: Floats, weight: Floats, alpha: float) -> tuple[Floats, Floats]:
        coef = np.zeros((y.shape[1], x.shape[1]))
        # The scores of the classes that were met sum to zero, so the largest is above this.
        intercept = np.where(self._present, -np.log(2 * weight.sum() + 2), -NEVER)
        met = y.any(axis=0)
        intercept[met] = 0.0
        if met.sum() > 1:
            model = LogisticClassifier(alpha, n_jobs=self.n_jobs).fit(x, y.argmax(axis=1), weight)
            sides = np.array([-0.5, 0.5]) if met.sum() == 2 else np.ones(1)
            coef[met], intercept[met] = model.coef_ * sides[:, None], model.intercept_ * sides
        return coef, intercept

    def _answers(self, scores: Floats) -> Floats:
        return np.asarray(special.softmax(scores, axis=1))

    def _loss(self, answers: Floats, y: Floats) -> Floats:
        return np.asarray(-np.log((answers * y).sum(axis=1).clip(1e-15)))


def _scores(x: Matrix, cuts: list[Cut], coefs: Floats, intercepts: Floats) -> Floats:
    regions, scores = locate(x, cuts), np.empty((x.shape[0], coefs.shape[1]))
    for region in np.unique(regions):
        rows = np.flatnonzero(regions == region)
        scores[rows] = affine(x[rows], coefs[region], intercepts[region])
    return scores
