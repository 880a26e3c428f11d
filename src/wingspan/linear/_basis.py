"""Curved boundaries from a linear model on a fixed map of the features.

The radial basis is whitened as in Williams and Seeger, "Using the Nyström method to speed up
kernel machines" (2001).
"""

import math
from dataclasses import KW_ONLY, dataclass
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.kernel_approximation import Nystroem
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils import check_random_state

from wingspan.errors import OptionError
from wingspan.graph import Graph
from wingspan.linear import _check
from wingspan.linear._base import LinearEstimator, ScoringRegressor
from wingspan.linear._classifier import ScoringClassifier
from wingspan.linear._design import TrainingSet, dense
from wingspan.linear._least_squares import LeastSquaresRegressor
from wingspan.linear._logistic import LogisticClassifier
from wingspan.linear._types import CrossValidation, Floats, Ints, Matrix, Seed
from wingspan.pacing import is_out_of_time
from wingspan.process_state import kept_warning_filters

_MAX_TERMS = 50_000
_MAX_CELLS = 2**28  # Dense mapped training data may take 2 GB.
_CENTRE_ROWS = 4  # Each centre is the mean of this many distinct rows, so that it copies none.


@dataclass(eq=False, repr=False)
class _BasisModel(LinearEstimator):
    basis: str = "polynomial"
    _: KW_ONLY
    degree: int = 2
    n_centres: int = 300
    gamma: float | None = None
    alpha: ArrayLike = 1.0
    cv: CrossValidation = 5
    random_state: Seed = 0
    n_jobs: int | None = None

    def _fit(self, data: TrainingSet) -> None:
        _check.choice("basis", self.basis, ("polynomial", "radial"))
        x, weight = data.design.x.astype(np.float64, copy=False), data.weight
        self.map_ = self._polynomial(x) if self.basis == "polynomial" else self._radial(x, weight)
        model: LinearEstimator = LeastSquaresRegressor(self.alpha, cv=self.cv, n_jobs=self.n_jobs)
        if is_classifier(self):
            model, y = LogisticClassifier(**model.get_params()), self.classes_[data.y]
        else:
            y = data.y[:, 0] if self._is_flat else data.y
        self.model_ = model.fit(self.map_.transform(x), y, weight, data.groups)
        self.alpha_, self.cv_losses_ = model.alpha_, model.cv_losses_

    def _polynomial(self, x: Matrix) -> PolynomialFeatures:
        _check.count("degree", self.degree)
        terms = math.comb(x.shape[1] + self.degree, self.degree) - 1
        if terms > _MAX_TERMS or (not sparse.issparse(x) and terms * len(x) > _MAX_CELLS):
            raise OptionError(
                f"degree={self.degree} makes {terms:,} terms of {x.shape[1]} columns, which is too "
                "many. Lower it, drop columns, or use the radial basis."
            )
        return PolynomialFeatures(self.degree, include_bias=False).fit(x)

    def _radial(self, x: Matrix, weight: Floats) -> Nystroem:
        _check.count("n_centres", self.n_centres)
        count = min(self.n_centres, x.shape[0])
        _check.size(x.shape[1] + count, count)
        centres, spread = _centres(x, np.flatnonzero(weight), count, self.random_state)
        gamma = 1 / (spread or 1.0) if self.gamma is None else self.gamma
        _check.between("gamma", gamma, 0, np.inf)
        return Nystroem(gamma=gamma, n_components=len(centres), random_state=0).fit(centres)

    def _scores(self, x: Matrix) -> Floats:
        with kept_warning_filters():
            return self.model_._scores(self.map_.transform(x.astype(np.float64, copy=False)))

    def _score_graph(self, graph: Graph, x: str) -> str:
        build = _radial_graph if isinstance(self.map_, Nystroem) else _polynomial_graph
        return self.model_._score_graph(graph, build(graph, x, self.map_))


class BasisRegressor(_BasisModel, ScoringRegressor):
    """Fit `LeastSquaresRegressor` to polynomial or radial basis functions. Standardise X first.

    Parameters
    ----------
    basis : "polynomial", all products of up to `degree` features; or "radial",
        `exp(-gamma · distance²)` from up to `n_centres` points, chosen by `random_state`. Each is
        the mean of four nearby rows or, once those run out, a random point. None is a row.
    gamma : By default, one over the sum of the columns' variances.
    alpha, cv, n_jobs, max_seconds : Those of the linear model.

    Attributes
    ----------
    map_, model_ : The fitted transformer, and the linear model on its output.
    alpha_, cv_losses_ : Those of the linear model.

    >>> BasisRegressor(alpha=0).fit([[0], [1], [2]], [0, 1, 4]).predict([[3]]).round(9)
    array([9.])
    """


@dataclass(eq=False, repr=False)
class BasisClassifier(_BasisModel, ScoringClassifier):
    """Fit `LogisticClassifier`, with `class_weight`, to the basis functions of `BasisRegressor`."""


def _centres(x: Matrix, rows: Ints, count: int, seed: Seed) -> tuple[Floats, float]:
    """Return up to `count` centres among `rows`, and the sum of the columns' variances there."""
    generator = check_random_state(seed)
    # A projection tells the rows apart, so neither their order nor their repeats affect the choice.
    keys = (x @ generator.normal(size=x.shape[1]))[rows]
    order = np.argsort(keys, kind="stable")
    distinct = rows[order][np.diff(keys[order], prepend=-np.inf) > 1e-12 * np.ptp(keys)]
    pool = dense(x[generator.permutation(distinct)[: 2 * _CENTRE_ROWS * count]])
    mean, deviation = pool.mean(axis=0), pool.std(axis=0)
    centres = generator.normal(mean, deviation, (min(count, len(pool)), len(mean)))
    # No row serves two centres, or their differences could give it away.
    centred, free = pool - mean, np.arange(len(pool))
    squares = np.square(centred).sum(axis=1)
    for centre in centres[: len(pool) // _CENTRE_ROWS]:
        if is_out_of_time():
            break
        distances = (squares - 2 * (centred @ centred[free[0]]))[free]
        near = np.argsort(distances, kind="stable")[:_CENTRE_ROWS]
        centre[:], free = pool[free[near]].mean(axis=0), np.delete(free, near)
    return centres, float(deviation @ deviation)


def _polynomial_graph(graph: Graph, x: str, fitted: PolynomialFeatures) -> str:
    d = fitted.n_features_in_
    # The terms are in the transformer's order. One of lower degree is filled up with ones.
    degrees = range(1, fitted.degree + 1)
    terms = (term for each in degrees for term in combinations_with_replacement(range(d), each))
    factors = np.array([term + (d,) * (fitted.degree - len(term)) for term in terms], np.int64)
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
