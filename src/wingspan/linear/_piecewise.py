"""A separate linear model for each region of the input."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from wingspan.graph import Graph
from wingspan.linear import _base, _check
from wingspan.linear._base import NEVER, LinearEstimator, ScoringRegressor, affine, make_folds
from wingspan.linear._classifier import ScoringClassifier
from wingspan.linear._design import TrainingSet
from wingspan.linear._least_squares import LeastSquaresRegressor
from wingspan.linear._logistic import LogisticClassifier
from wingspan.linear._regions import Cut, grow, locate, locate_graph
from wingspan.linear._threads import Threads
from wingspan.linear._types import CrossValidation, Floats, Fold, Input, Ints, Matrix
from wingspan.pacing import time_share

Affine = tuple[Floats, Floats]  # Coefficients of shape (outputs, features), and intercepts.


@dataclass(eq=False, repr=False)
class _PiecewiseModel(LinearEstimator):
    """Fit a model in each region. The residuals and loss here are those of least squares."""

    n_regions: int = 4
    _: KW_ONLY
    alpha: ArrayLike = 1.0
    min_rows: float = 20
    cv: CrossValidation = 5
    n_jobs: int | None = None

    @abstractmethod
    def _solve(self, x: Matrix, y: np.ndarray, weight: Floats, alpha: float) -> Affine: ...

    def _residuals(self, scores: Floats, y: np.ndarray) -> Floats:
        return np.asarray(y - scores)

    def _loss(self, scores: Floats, y: np.ndarray) -> Floats:
        return np.asarray(np.square(y - scores).mean(axis=1))

    def _fit(self, data: TrainingSet) -> None:
        x, y, weight, outputs = data.design.x, data.y, data.weight, self._n_outputs
        _check.count("n_regions", self.n_regions)
        _check.between("min_rows", self.min_rows, 0, np.inf)
        _check.size(x.shape[1] + 1, outputs * min(self.n_regions, len(y)))
        alphas = _check.candidates("alpha", self.alpha)
        middle = float(np.median(alphas))  # Regions depend little on the penalty.

        def residuals(rows: Ints, judged: Ints, own: Floats) -> Floats:
            fitted = self._solve(x[rows], y[rows], own[rows], middle)
            return self._residuals(affine(x[judged], *fitted), y[judged])

        def path(fold: Fold, descending: Floats, _: Threads) -> Iterator[tuple[float, float]]:
            own, valid = data.only(fold[0]), fold[1]
            cuts = grow(x, own.weight, residuals, outputs, self.n_regions, self.min_rows)
            for alpha in descending:
                scores = _scores(x[valid], cuts, *self._solve_all(own, cuts, alpha))
                yield float(weight[valid] @ self._loss(scores, y[valid])), weight[valid].sum()

        folds = make_folds(self, y, weight, data.groups) if len(alphas) > 1 else []
        self.alpha_ = self._choose(alphas, folds, path, data.threads)
        self.cuts_ = grow(x, weight, residuals, outputs, self.n_regions, self.min_rows)
        self.coefs_, self.intercepts_ = self._solve_all(data, self.cuts_, self.alpha_)

    def _solve_all(self, data: TrainingSet, cuts: list[Cut], alpha: float) -> Affine:
        x, y, weight = data.design.x, data.y, data.weight
        regions, fits = locate(x, cuts), []
        for region in range(len(cuts) + 1):
            rows = np.flatnonzero((regions == region) & (weight > 0))
            with time_share(1 / (len(cuts) + 1 - region)):
                fits.append(self._solve(x[rows], y[rows], weight[rows], alpha))
        return np.stack([coef for coef, _ in fits]), np.stack([offset for _, offset in fits])

    def apply(self, X: Input) -> Ints:
        """Return each row's region."""
        return locate(self._checked(X), self.cuts_)

    def _scores(self, x: Matrix) -> Floats:
        return _scores(x, self.cuts_, self.coefs_, self.intercepts_)

    def _score_graph(self, graph: Graph, x: str) -> str:
        pairs = zip(self.coefs_, self.intercepts_, strict=True)
        result, *others = (_base.affine_graph(graph, x, *pair) for pair in pairs)
        for taken, other in zip(locate_graph(graph, x, self.cuts_), others, strict=True):
            result = graph.op("Where", taken, other, result)
        return result


class PiecewiseRegressor(_PiecewiseModel, ScoringRegressor):
    """Cut the input into boxes, and fit a `LeastSquaresRegressor` in each.

    Parameters
    ----------
    n_regions : The most boxes. Each cut goes where it would most reduce the errors.
    min_rows : The least total weight in a box. It also has at least five rows.
    alpha, cv, n_jobs, max_seconds : As in `LeastSquaresRegressor`. All boxes have one penalty.

    Attributes
    ----------
    cuts_ : The cuts in order. `apply` gives each row's region.
    coefs_, intercepts_ : Shapes (regions, outputs, features) and (regions, outputs).
    alpha_, cv_losses_ : The penalty used, and each one's mean validation loss.

    >>> x = np.linspace(-1, 1, 100)[:, None]
    >>> PiecewiseRegressor(2, alpha=0).fit(x, abs(x[:, 0])).coefs_.ravel().round(9)
    array([-1.,  1.])
    """

    def _solve(self, x: Matrix, y: np.ndarray, weight: Floats, alpha: float) -> Affine:
        model = LeastSquaresRegressor(alpha, n_jobs=self.n_jobs).fit(x, y, weight)
        return model.coef_, model.intercept_


@dataclass(eq=False, repr=False)
class PiecewiseClassifier(_PiecewiseModel, ScoringClassifier):
    """Fit a `LogisticClassifier`, with `class_weight`, in each of `PiecewiseRegressor`'s boxes.

    A class with no rows in a box gets a small probability there, that of about half a row.
    """

    def _fit(self, data: TrainingSet) -> None:
        self._present = np.bincount(data.y, data.weight) > 0
        super()._fit(data)

    def _solve(self, x: Matrix, y: np.ndarray, weight: Floats, alpha: float) -> Affine:
        coef, met = np.zeros((len(self.classes_), x.shape[1])), np.unique(y).astype(np.intp)
        # The scores of the classes that were met sum to zero, so the largest is above this.
        intercept = np.where(self._present, -np.log(2 * weight.sum() + 2), -NEVER)
        intercept[met] = 0.0
        if len(met) > 1:
            model = LogisticClassifier(alpha, n_jobs=self.n_jobs).fit(x, y, weight)
            sides = np.array([-0.5, 0.5]) if len(met) == 2 else np.ones(1)
            coef[met], intercept[met] = model.coef_ * sides[:, None], model.intercept_ * sides
        return coef, intercept

    def _residuals(self, scores: Floats, y: np.ndarray) -> Floats:
        return np.asarray(np.equal.outer(y, range(scores.shape[1])) - special.softmax(scores, 1))

    def _loss(self, scores: Floats, y: np.ndarray) -> Floats:
        own = special.softmax(scores, axis=1)[np.arange(len(y)), y]
        return np.asarray(-np.log(own.clip(1e-15)))


def _scores(x: Matrix, cuts: list[Cut], coefs: Floats, intercepts: Floats) -> Floats:
    regions, scores = locate(x, cuts), np.empty((x.shape[0], coefs.shape[1]))
    for region in np.unique(regions):
        rows = np.flatnonzero(regions == region)
        scores[rows] = affine(x[rows], coefs[region], intercepts[region])
    return scores
