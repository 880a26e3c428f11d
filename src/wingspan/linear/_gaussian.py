"""A Gaussian density for each class, and Bayes' rule."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.utils.validation import validate_data

from wingspan.errors import OptionError
from wingspan.graph import Graph
from wingspan.linear._base import (
    ACCEPTED,
    affine,
    affine_graph,
    best_candidate,
    check_candidates,
    check_choice,
    check_labels,
    class_totals,
)
from wingspan.linear._classifier import ScoringClassifier
from wingspan.linear._design import Design, SparseDesign, as_design, blocks
from wingspan.linear._types import Floats, Ints, Matrix

_FLOOR = 1e-9  # The least variance in any direction, as a share of the columns' own.
_MAX_CELLS = 2**26  # Of all covariance matrices: 512 MB.
_IMPOSSIBLE = -1e300  # The log of a prior of zero. Unlike infinity, it can be subtracted.
_WIDE = 2000  # Columns from which sparse rows are not made dense, even a few at a time.


@dataclass(frozen=True)
class _Moments:
    totals: Floats  # (classes,)
    means: Floats  # (classes, features)
    covariance: Floats  # (1 or classes, features, features), or (classes, features) variances.
    scale: Floats  # Each column's standard deviation over all classes; 1 if it is constant.


@dataclass(frozen=True)
class Scatter:
    """What some rows say of each class. Those of two sets of rows add up."""

    kind: str  # Of covariance.
    totals: Floats
    means: Floats
    squares: Floats  # About the means, and shaped like the covariance.

    @classmethod
    def of(cls, design: Design, labels: Ints, weight: Floats, classes: int, kind: str) -> "Scatter":
        totals, d = class_totals(labels, weight, classes), design.n_features
        shapes = {"shared": (1, d, d), "per-class": (classes, d, d), "diagonal": (classes, d)}
        if kind != "diagonal" and np.prod(shapes[kind], dtype=float) > _MAX_CELLS:
            raise OptionError(f"{d} columns are too many for covariance={kind!r}: use 'diagonal'.")
        means, squares = np.zeros((classes, d)), np.zeros(shapes[kind])
        for k in np.flatnonzero(totals):
            rows = np.flatnonzero((labels == k) & (weight > 0))
            means[k], own = _class_moments(design, rows, weight[rows], kind == "diagonal")
            squares[0 if kind == "shared" else k] += own
        return cls(kind, totals, means, squares)

    def __add__(self, other: "Scatter") -> "Scatter":
        totals, apart = self.totals + other.totals, other.means - self.means
        share = (other.totals / np.where(totals > 0, totals, 1.0))[:, None]
        form = {"shared": "ki,kj->ij", "per-class": "ki,kj->kij", "diagonal": "ki,ki->ki"}
        between = np.einsum(form[self.kind], self.totals[:, None] * share * apart, apart)
        squares = self.squares + other.squares + between
        return Scatter(self.kind, totals, self.means + share * apart, squares)

    def moments(self) -> _Moments:
        totals, means, squares = self.totals, self.means, self.squares
        within = squares.sum(axis=0) if self.kind == "diagonal" else np.einsum("kjj->j", squares)
        apart = means - means[totals.argmax()]  # Exactly zero in a constant column.
        between = totals @ (apart - totals @ apart / totals.sum()) ** 2
        scale = np.sqrt((within + between) / totals.sum())
        counts = totals.sum() if self.kind == "shared" else np.where(totals > 0, totals, 1.0)
        return _Moments(totals, means, (squares.T / counts).T, np.where(scale > 0, scale, 1.0))


@dataclass(frozen=True)
class _Densities:
    """A class's score is `offset - ‖(x - mean) · whitener‖² / 2`."""

    means: Floats
    whiteners: Floats  # Shaped like the covariance.
    offsets: Floats

    def linear(self) -> tuple[Floats, Floats]:
        """With one whitener, the scores less a term that all classes share."""
        centre = self.means.mean(axis=0)
        white = (self.means - centre) @ self.whiteners[0]
        coef = white @ self.whiteners[0].T
        return coef, self.offsets - np.square(white).sum(axis=1) / 2 - coef @ centre

    def scores(self, x: Matrix) -> Floats:
        if len(self.whiteners) == 1:
            return affine(x, *self.linear())
        design, diagonal = as_design(x), self.whiteners.ndim == 2
        if diagonal and isinstance(design, SparseDesign) and design.n_features > _WIDE:
            precision = self.whiteners**2
            at_zero = self.offsets - (precision * self.means**2).sum(axis=1) / 2
            squares = design.x.power(2) @ precision.T
            return np.asarray(affine(design.x, precision * self.means, at_zero) - squares / 2)
        scores = np.empty((design.n_rows, len(self.means)))
        for run in blocks(0, design.n_rows, design.n_features):
            rows = design.dense(run)
            for k, (mean, whitener) in enumerate(zip(self.means, self.whiteners, strict=True)):
                white = (rows - mean) * whitener if diagonal else (rows - mean) @ whitener
                scores[run, k] = self.offsets[k] - np.einsum("ij,ij->i", white, white) / 2
        return scores


class GaussianClassifier(ScoringClassifier):
    """Fit each class's mean and covariance by maximum likelihood, and apply Bayes' rule.

    Parameters
    ----------
    covariance : "shared" (linear discriminant), "per-class" (quadratic discriminant) or
        "diagonal" (naive Bayes).
    shrinkage : From 0 to 1, the share of each covariance that is replaced by its mean variance
        times the identity. Of a sequence, the one with the least log loss under `cv` is used.
    priors : Each class's probability, in the order of `classes_`. By default, its share of weight.
    class_weight : "balanced", or a factor for each class's rows.
    cv : A number of folds, a splitter, or (train, validation) pairs of row indices.

    Attributes
    ----------
    classes_, priors_, means_ : As in scikit-learn's `LinearDiscriminantAnalysis`.
    covariance_ : After shrinkage: one matrix, one for each class, or each class's variances.
    coef_, intercept_ : The discriminant, where the covariance is shared.
    shrinkage_, cv_losses_ : The shrinkage used, and each one's mean validation loss.

    >>> GaussianClassifier().fit([[0], [2], [4], [6]], [0, 0, 1, 1]).predict_proba([[3]])
    array([[0.5, 0.5]])
    """

    def __init__(
        self,
        covariance: str = "shared",
        *,
        shrinkage: ArrayLike = 0.0,
        priors: ArrayLike | None = None,
        class_weight: Any = None,
        cv: Any = 5,
    ) -> None:
        self.covariance = covariance
        self.shrinkage = shrinkage
        self.priors = priors
        self.class_weight = class_weight
        self.cv = cv

    def fit(
        self,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """`groups` keeps related rows on one side of every split that `cv` makes."""
        check_choice("covariance", self.covariance, ("shared", "per-class", "diagonal"))
        shares = check_candidates("shrinkage", self.shrinkage, 1)
        x, y = validate_data(self, X, y, **ACCEPTED)
        self.classes_, labels, weight = check_labels(y, sample_weight, self.class_weight)
        design = as_design(x)

        self.cv_losses_: Floats | None = None
        if len(shares) > 1:
            self.cv_losses_ = self._cross_validate(design, labels, weight, shares, groups)
        self.shrinkage_ = best_candidate(
            shares, shares if self.cv_losses_ is None else self.cv_losses_
        )
        return self._adopt(Scatter.of(design, labels, weight, len(self.classes_), self.covariance))

    def _adopt(self, scatter: Scatter) -> Self:
        moments = scatter.moments()
        self.priors_, self.means_ = self._priors(moments.totals), moments.means
        covariance = _shrunk(moments.covariance, self.shrinkage_)
        self.covariance_ = covariance[0] if self.covariance == "shared" else covariance
        self._densities = _densities(moments, self.shrinkage_, self.priors_)
        if self.covariance == "shared":
            coef, intercept = self._densities.linear()
            if len(coef) == 2:
                coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
            self.coef_, self.intercept_ = coef, intercept
        return self

    def _priors(self, totals: Floats) -> Floats:
        priors = totals
        if self.priors is not None:
            priors = check_candidates("priors", self.priors, 1)
            if priors.shape != totals.shape or abs(priors.sum() - 1) > 1e-5:
                raise OptionError(f"priors must be {len(totals)} numbers that add up to 1.")
            priors = priors * (totals > 0)  # A class with no rows has no density.
            if not priors.any():
                raise OptionError("priors are zero for every class that has any weight.")
        return np.asarray(priors / priors.sum())

    def _cross_validate(
        self, design: Design, labels: Ints, weight: Floats, shares: Floats, groups: ArrayLike | None
    ) -> Floats:
        totals, mass = np.zeros(len(shares)), 0.0
        for train, valid in self._folds(design.x, labels, weight, groups):
            own = weight * np.bincount(train, minlength=len(weight))
            moments = Scatter.of(design, labels, own, len(self.classes_), self.covariance).moments()
            priors = self._priors(moments.totals)
            if not len(valid := valid[priors[labels[valid]] > 0]):
                continue
            for i, share in enumerate(shares):
                scores = _densities(moments, share, priors).scores(design.x[valid])
                logs = special.log_softmax(scores, axis=1)[np.arange(len(valid)), labels[valid]]
                totals[i] -= weight[valid] @ logs
            mass += weight[valid].sum()
        return totals / mass if mass else np.full(len(shares), np.inf)

    def _class_scores(self, x: Matrix) -> Floats:
        return self._densities.scores(x)

    def _class_score_graph(self, graph: Graph, x: str) -> str:
        densities = self._densities
        if len(densities.whiteners) == 1:
            return affine_graph(graph, x, *densities.linear())
        product, axis = "Mul" if densities.whiteners.ndim == 2 else "MatMul", np.ones(1, np.int64)
        lengths = []
        for mean, whitener in zip(densities.means, densities.whiteners, strict=True):
            white = graph.op(product, graph.op("Sub", x, mean), whitener)
            lengths.append(graph.op("ReduceSumSquare", white, axis))
        halves = graph.op("Mul", graph.op("Concat", *lengths, axis=1), 0.5)
        return graph.op("Sub", densities.offsets, halves)


def _class_moments(
    design: Design, rows: Ints, weight: Floats, diagonal: bool
) -> tuple[Floats, Floats]:
    """The mean of some rows, and their scatter about it."""
    if diagonal and isinstance(design, SparseDesign) and design.n_features > _WIDE:
        x = design.x[rows]
        mean = weight @ x / weight.sum()
        return mean, (weight @ x.power(2) - weight.sum() * mean**2).clip(0)
    # Measuring from one of the rows keeps the digits that a column's offset would take.
    origin, d = design.dense(rows[:1])[0], design.n_features
    sums, scatter = np.zeros(d), np.zeros(d if diagonal else (d, d))
    for run in blocks(0, len(rows), d, at_least=128 if diagonal else 1024):
        root = np.sqrt(weight[run])
        x = (design.dense(rows[run]) - origin) * root[:, None]
        sums += root @ x
        scatter += np.einsum("ij,ij->j", x, x) if diagonal else x.T @ x
    shift = sums / weight.sum()
    return origin + shift, scatter - (sums * shift if diagonal else np.outer(sums, shift))


def _shrunk(covariance: Floats, share: float) -> Floats:
    if covariance.ndim == 2:
        return np.asarray((1 - share) * covariance + share * covariance.mean(axis=1, keepdims=True))
    d = covariance.shape[1]
    level = np.einsum("kjj->k", covariance) / d
    return np.asarray((1 - share) * covariance + share * level[:, None, None] * np.eye(d))


def _densities(moments: _Moments, shrinkage: float, priors: Floats) -> _Densities:
    covariance, scale = _shrunk(moments.covariance, shrinkage), moments.scale
    if covariance.ndim == 2:
        variances = np.maximum(covariance / scale**2, _FLOOR)
        whiteners = 1 / (scale * np.sqrt(variances))
    else:
        variances, axes = np.linalg.eigh(covariance / scale / scale[:, None])
        variances = np.maximum(variances, _FLOOR)
        whiteners = axes / np.sqrt(variances)[:, None, :] / scale[:, None]
    volumes = np.log(variances).sum(axis=1) / 2
    logs = np.log(priors, out=np.full(len(priors), _IMPOSSIBLE), where=priors > 0)
    return _Densities(moments.means, whiteners, logs - (volumes - volumes.min()))
