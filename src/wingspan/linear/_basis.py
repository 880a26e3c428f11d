"""Curved boundaries from a linear model on a fixed map of the features."""

import math
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.kernel_approximation import Nystroem
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from wingspan.errors import OptionError
from wingspan.graph import Graph
from wingspan.linear._base import (
    ACCEPTED,
    Estimator,
    check_between,
    check_choice,
    check_count,
    check_weight,
)
from wingspan.linear._least_squares import LeastSquaresRegressor
from wingspan.linear._logistic import LogisticClassifier
from wingspan.linear._types import Floats, Matrix

_MAX_TERMS = 50_000
_MAX_CELLS = 2**28  # Of the mapped training data, if dense: 2 GB.


class _BasisModel(Estimator):
    def __init__(
        self,
        basis: str = "polynomial",
        *,
        degree: int = 2,
        n_centres: int = 300,
        gamma: float | None = None,
        alpha: ArrayLike = 1.0,
        cv: Any = 5,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.basis = basis
        self.degree = degree
        self.n_centres = n_centres
        self.gamma = gamma
        self.alpha = alpha
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _fit(
        self, model: Any, X: Matrix, y: ArrayLike, sample_weight: Any, groups: ArrayLike | None
    ) -> Self:
        check_choice("basis", self.basis, ("polynomial", "radial"))
        several = isinstance(self, MultiOutputMixin)
        x, y = validate_data(self, X, y, multi_output=several, **ACCEPTED)
        x, weight = x.astype(np.float64, copy=False), check_weight(sample_weight, x.shape[0])
        self.map_ = self._polynomial(x) if self.basis == "polynomial" else self._radial(x, weight)
        model.set_params(alpha=self.alpha, cv=self.cv, n_jobs=self.n_jobs)
        self.model_ = model.fit(self.map_.transform(x), y, weight, groups)
        self.alpha_, self.cv_losses_ = model.alpha_, model.cv_losses_
        return self

    def _polynomial(self, x: Matrix) -> PolynomialFeatures:
        check_count("degree", self.degree)
        terms = math.comb(x.shape[1] + self.degree, self.degree) - 1
        if terms > _MAX_TERMS or (not sparse.issparse(x) and terms * len(x) > _MAX_CELLS):
            raise OptionError(
                f"degree={self.degree} makes {terms:,} terms of {x.shape[1]} columns, which is too "
                "many. Lower it, drop columns, or use the radial basis."
            )
        return PolynomialFeatures(self.degree, include_bias=False).fit(x)

    def _radial(self, x: Matrix, weight: Floats) -> Nystroem:
        check_count("n_centres", self.n_centres)
        generator, rows = check_random_state(self.random_state), np.flatnonzero(weight)
        # Centres are distinct rows, told apart by a projection. Neither their order nor their
        # repeats then affect the choice.
        keys = (x @ generator.normal(size=x.shape[1]))[rows]
        order = np.argsort(keys, kind="stable")
        distinct = rows[order][np.diff(keys[order], prepend=-np.inf) > 1e-12 * np.ptp(keys)]
        centres = x[generator.permutation(distinct)[: self.n_centres]]
        centres = centres.toarray() if sparse.issparse(centres) else centres
        gamma = 1 / (centres.var(axis=0).sum() or 1.0) if self.gamma is None else self.gamma
        check_between("gamma", gamma, 0, np.inf)
        return Nystroem(gamma=gamma, n_components=len(centres), random_state=0).fit(centres)

    def _mapped(self, X: Matrix) -> Matrix:
        x = self._checked(X).astype(np.float64, copy=False)
        return self.map_.transform(x)

    def predict(self, X: Matrix) -> NDArray[Any]:
        mapped = self._mapped(X)
        return np.asarray(self.model_.predict(mapped))

    def to_onnx(self) -> onnx.ModelProto:
        """A float64 graph from `x` (batch, features) to `y`: probabilities, or targets."""
        graph, x = self._start_graph()
        build = _radial_graph if isinstance(self.map_, Nystroem) else _polynomial_graph
        [result] = graph.inline(self.model_.to_onnx(), build(graph, x, self.map_))
        graph.output("y", result, np.float64, ["batch", None])
        return graph.model()


class BasisRegressor(MultiOutputMixin, RegressorMixin, _BasisModel):
    """`LeastSquaresRegressor` on polynomial or radial basis functions. Standardise X first.

    Parameters
    ----------
    basis : "polynomial", all products of up to `degree` features; or "radial",
        `exp(-gamma · distance²)` from up to `n_centres` training rows, chosen by `random_state`.
    gamma : By default, one over the sum of the columns' variances.
    alpha, cv, n_jobs : Those of the linear model.

    Attributes
    ----------
    map_, model_ : The fitted transformer, and the linear model on its output.
    alpha_, cv_losses_ : Those of the linear model.

    >>> BasisRegressor(alpha=0).fit([[0], [1], [2]], [0, 1, 4]).predict([[3]]).round(9)
    array([9.])
    """

    def fit(
        self,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        return self._fit(LeastSquaresRegressor(), X, y, sample_weight, groups)


class BasisClassifier(ClassifierMixin, _BasisModel):
    """`LogisticClassifier` on the basis functions of `BasisRegressor`, with its `class_weight`."""

    def __init__(
        self,
        basis: str = "polynomial",
        *,
        degree: int = 2,
        n_centres: int = 300,
        gamma: float | None = None,
        alpha: ArrayLike = 1.0,
        class_weight: Any = None,
        cv: Any = 5,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(basis, degree=degree, n_centres=n_centres, gamma=gamma, alpha=alpha)
        self.class_weight = class_weight
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        self._fit(LogisticClassifier(class_weight=self.class_weight), X, y, sample_weight, groups)
        self.classes_ = self.model_.classes_
        return self

    def decision_function(self, X: Matrix) -> Floats:
        mapped = self._mapped(X)
        return np.asarray(self.model_.decision_function(mapped))

    def predict_proba(self, X: Matrix) -> Floats:
        mapped = self._mapped(X)
        return np.asarray(self.model_.predict_proba(mapped))


def _polynomial_graph(graph: Graph, x: str, fitted: PolynomialFeatures) -> str:
    d = fitted.n_features_in_
    # In the transformer's order. A term of lower degree is filled up with a column of ones.
    factors = np.array(
        [
            term + (d,) * (fitted.degree - degree)
            for degree in range(1, fitted.degree + 1)
            for term in combinations_with_replacement(range(d), degree)
        ],
        np.int64,
    )
    padded = graph.op("Pad", x, np.array([0, 0, 0, 1], np.int64), 1.0)
    result, *others = (graph.op("Gather", padded, columns, axis=1) for columns in factors.T)
    for other in others:
        result = graph.op("Mul", result, other)
    return result


def _radial_graph(graph: Graph, x: str, fitted: Nystroem) -> str:
    centres, gamma = fitted.components_, float(fitted.gamma)
    own = graph.op("Mul", graph.op("ReduceSumSquare", x, np.ones(1, np.int64)), gamma)
    shared = graph.op("MatMul", x, 2 * gamma * centres.T)
    exponent = graph.op("Sub", graph.op("Sub", shared, own), gamma * np.square(centres).sum(axis=1))
    bumps = graph.op("Exp", graph.op("Min", exponent, 0.0))
    return graph.op("MatMul", bumps, fitted.normalization_.T)
