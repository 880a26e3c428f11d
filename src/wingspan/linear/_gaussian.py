"""A Gaussian density for each class, and Bayes' rule.

See Hastie, Tibshirani and Friedman, "The Elements of Statistical Learning" (2009), section 4.3.
"""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from wingspan.errors import OptionError
from wingspan.graph import Graph
from wingspan.linear import _check
from wingspan.linear._base import affine, affine_graph, make_folds
from wingspan.linear._cholesky import Cholesky
from wingspan.linear._classifier import ScoringClassifier
from wingspan.linear._costs import can_decompose
from wingspan.linear._design import DesignMatrix, SparseDesign, TrainingSet, as_design, blocks
from wingspan.linear._threads import Threads
from wingspan.linear._types import CrossValidation, Floats, Fold, Ints, Matrix
from wingspan.pacing import checkpoint, interruptible, time_share

_FLOOR = 1e-9  # The least variance in any direction, as a share of the columns' own.
_MAX_CELLS = 2**26  # All covariance matrices together may take 512 MB.
_IMPOSSIBLE = -1e300  # The log of a prior of zero. Unlike infinity, it can be subtracted.
_WIDE = 2000  # Sparse rows of more columns are not made dense, even a few at a time.
# The mean of one row is that row, and a mean and covariance together give away a few. So a class
# needs this many distinct rows for a mean of its own, and for a covariance.
_ROWS_FOR_MEAN, _ROWS_FOR_COVARIANCE = 2, 5
_COMMON = 20  # A class of this many rows is large enough, even if they repeat.
_MOST_GROUPS = 32  # A graph scores the classes in at most this many groups.


class _Moments(NamedTuple):
    totals: Floats  # (classes,)
    means: Floats  # (classes, features)
    covariance: Floats  # (1 or classes, features, features), or (classes, features) variances.
    scale: Floats  # Each column's standard deviation over all classes; 1 if it is constant.


@dataclass(frozen=True)
class Scatter:
    """Hold each class's sufficient statistics. Those of two sets of rows add up."""

    kind: str  # The `covariance` setting.
    totals: Floats
    means: Floats
    squares: Floats  # They are about the means, and shaped like the covariance.
    counts: Ints  # Each class's rows, where a small class's repeats count once.

    @classmethod
    def of(cls, data: TrainingSet, shape: tuple[int, str]) -> "Scatter":
        (design, labels, weight, *_), (classes, kind) = data, shape
        totals, d = np.asarray(np.bincount(labels, weight, classes), float), design.n_features
        shapes = {"shared": (1, d, d), "per-class": (classes, d, d), "diagonal": (classes, d)}
        if kind != "diagonal" and np.prod(shapes[kind], dtype=float) > _MAX_CELLS:
            raise OptionError(f"{d} columns are too many for covariance={kind!r}: use 'diagonal'.")
        means, squares = np.zeros((classes, d)), np.zeros(shapes[kind])
        counts, projection = np.zeros(classes, np.intp), np.random.default_rng(0).normal(size=d)
        for k in np.flatnonzero(totals):
            rows = np.flatnonzero((labels == k) & (weight > 0))
            counts[k] = len(rows)
            if len(rows) < _COMMON:
                counts[k] = len(np.unique((design.dense(rows) * projection).sum(axis=1)))
            means[k], own = _class_moments(design, rows, weight[rows], kind == "diagonal")
            squares[0 if kind == "shared" else k] += own
        checkpoint()
        return cls(kind, totals, means, squares, counts)

    def __add__(self, other: "Scatter") -> "Scatter":
        totals, apart = self.totals + other.totals, other.means - self.means
        share = (other.totals / np.where(totals > 0, totals, 1.0))[:, None]
        form = {"shared": "ki,kj->ij", "per-class": "ki,kj->kij", "diagonal": "ki,ki->ki"}
        between = np.einsum(form[self.kind], self.totals[:, None] * share * apart, apart)
        squares, counts = self.squares + other.squares + between, self.counts + other.counts
        return Scatter(self.kind, totals, self.means + share * apart, squares, counts)

    def moments(self) -> _Moments:
        totals, means, squares = self.totals, self.means, self.squares
        within = squares.sum(axis=0) if self.kind == "diagonal" else np.einsum("kjj->j", squares)
        apart = means - means[totals.argmax()]  # Exactly zero in a constant column.
        between = totals @ (apart - totals @ apart / totals.sum()) ** 2
        scale = np.sqrt((within + between) / totals.sum())
        covariance = squares / totals.sum()
        if self.kind != "shared":
            pooled, own = covariance.sum(axis=0), self.counts >= _ROWS_FOR_COVARIANCE
            covariance[own], covariance[~own] = (squares[own].T / totals[own]).T, pooled
        merged, means = (self.counts > 0) & (self.counts < _ROWS_FOR_MEAN), means.copy()
        if merged.sum() == 1:  # Left out, its row would follow from the mean of all rows.
            merged[np.where(merged, 0, self.counts).argmax()] = True
        if merged.any():
            means[merged] = np.average(means[merged], axis=0, weights=totals[merged])
        return _Moments(totals, means, covariance, np.where(scale > 0, scale, 1.0))


class _Densities(NamedTuple):
    """A class's score is `offset - ‖(x - mean) · whitener‖² / 2`."""

    means: Floats
    whiteners: Floats  # Shaped like the covariance.
    offsets: Floats

    def linear(self) -> tuple[Floats, Floats]:
        """Return the affine scores of a shared whitener, less a term that all classes have."""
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
            squares = (design.x**2) @ precision.T
            return np.asarray(affine(design.x, precision * self.means, at_zero) - squares / 2)
        scores = np.empty((design.n_rows, len(self.means)))
        for run in blocks(0, design.n_rows, design.n_features):
            rows = design.dense(run)
            for k, (mean, whitener) in enumerate(zip(self.means, self.whiteners, strict=True)):
                checkpoint()
                white = (rows - mean) * whitener if diagonal else (rows - mean) @ whitener
                scores[run, k] = self.offsets[k] - np.einsum("ij,ij->i", white, white) / 2
        return scores


@dataclass(eq=False, repr=False)
class GaussianClassifier(ScoringClassifier):
    """Fit each class's mean and covariance by maximum likelihood, and apply Bayes' rule.

    A class of under five rows gets the pooled covariance. Classes of one row share a mean, with
    each other or with the largest class. The model would otherwise hold those rows.

    Parameters
    ----------
    covariance : "shared" (linear discriminant), "per-class" (quadratic discriminant) or
        "diagonal" (naive Bayes).
    shrinkage : From 0 to 1, the share of each covariance that is replaced by its mean variance
        times the identity. Of a sequence, the one with the least log loss under `cv` is used.
    priors : Each class's probability, in the order of `classes_`. By default, its share of weight.
    class_weight : "balanced", or a factor for each class's rows.
    cv : A number of folds, a splitter, or (train, validation) pairs of row indices.
    max_seconds : Where the covariance matrices take longer than this, "diagonal" is used.

    Attributes
    ----------
    classes_, priors_, means_ : As in scikit-learn's `LinearDiscriminantAnalysis`.
    covariance_ : After shrinkage: one matrix, one for each class, or each class's variances.
    coef_, intercept_ : The discriminant, where the covariance is shared.
    shrinkage_, cv_losses_ : The shrinkage used, and each one's mean validation loss.

    >>> GaussianClassifier().fit([[0], [2], [4], [6]], [0, 0, 1, 1]).predict_proba([[3]])
    array([[0.5, 0.5]])
    """

    covariance: str = "shared"
    _: KW_ONLY
    shrinkage: ArrayLike = 0.0
    priors: ArrayLike | None = None
    cv: CrossValidation = 5

    def _fit(self, data: TrainingSet) -> None:
        _check.choice("covariance", self.covariance, ("shared", "per-class", "diagonal"))
        shares = _check.candidates("shrinkage", self.shrinkage, 1)
        _check.size(2 * data.design.n_features, self._n_outputs)
        folds = make_folds(self, data.y, data.weight, data.groups) if len(shares) > 1 else []
        self.shrinkage_ = self._choose(shares, folds, partial(self._validate, data), data.threads)
        if self.covariance != "diagonal":
            with time_share(1), interruptible():
                return self._adopt(Scatter.of(data, (self._n_outputs, self.covariance)))
        return self._adopt(Scatter.of(data, (self._n_outputs, "diagonal")))

    def _is_unpenalised(self) -> bool:
        return True

    def _adopt(self, scatter: Scatter) -> None:
        moments = scatter.moments()
        self.priors_, self.means_ = self._priors(moments.totals), moments.means
        covariance = _shrunk(moments.covariance, self.shrinkage_)
        self.covariance_: Floats = covariance[0] if scatter.kind == "shared" else covariance
        self._densities = _densities(moments, self.shrinkage_, self.priors_)
        if scatter.kind == "shared":
            coef, intercept = self._densities.linear()
            if len(coef) == 2:
                coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
            self.coef_, self.intercept_ = coef, intercept

    def _priors(self, totals: Floats) -> Floats:
        priors = totals
        if self.priors is not None:
            priors = _check.candidates("priors", self.priors, 1)
            if priors.shape != totals.shape or abs(priors.sum() - 1) > 1e-5:
                raise OptionError(f"priors must be {len(totals)} numbers that add up to 1.")
            priors = np.where(totals > 0, priors, 0.0)  # A class with no rows has no density.
            if not priors.any():
                raise OptionError("priors are zero for every class that has any weight.")
        return np.asarray(priors / priors.sum())

    def _validate(
        self, data: TrainingSet, fold: Fold, shares: Floats, _: Threads
    ) -> Iterator[tuple[float, float]]:
        design, labels, weight = data[:3]
        moments = Scatter.of(data.only(fold[0]), (self._n_outputs, self.covariance)).moments()
        priors = self._priors(moments.totals)
        valid = fold[1][priors[labels[fold[1]]] > 0]
        for share in shares:
            densities, loss = _densities(moments, share, priors), 0.0
            for run in blocks(0, len(valid), len(priors), at_least=2048):
                rows = valid[run]
                logs = special.log_softmax(densities.scores(design.x[rows]), axis=1)
                loss -= weight[rows] @ logs[np.arange(len(rows)), labels[rows]]
            yield loss, weight[valid].sum()

    def _scores(self, x: Matrix) -> Floats:
        return self._densities.scores(x)

    def _score_graph(self, graph: Graph, x: str) -> str:
        means, whiteners, offsets = self._densities
        if len(whiteners) == 1:
            return affine_graph(graph, x, *self._densities.linear())
        product, lengths = "Mul" if whiteners.ndim == 2 else "MatMul", []
        whiteners = whiteners.reshape(len(means), -1, means.shape[1])
        for group in np.array_split(np.arange(len(means)), min(len(means), _MOST_GROUPS)):
            apart = graph.op("Sub", x, means[group, None])  # (classes, batch, features)
            white = graph.op(product, apart, whiteners[group])
            lengths.append(graph.op("ReduceSumSquare", white, np.array([2], np.int64), keepdims=0))
        halves = graph.op("Mul", graph.op("Transpose", graph.op("Concat", *lengths, axis=0)), 0.5)
        return graph.op("Sub", offsets, halves)


def _class_moments(
    design: DesignMatrix, rows: Ints, weight: Floats, diagonal: bool
) -> tuple[Floats, Floats]:
    """Return the mean of some rows, and their scatter about it."""
    if diagonal and isinstance(design, SparseDesign) and design.n_features > _WIDE:
        x = design.x[rows]
        mean = weight @ x / weight.sum()
        return mean, (weight @ x**2 - weight.sum() * mean**2).clip(0)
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
    level = np.einsum("kjj->kj", covariance).mean(axis=1)[:, None, None]
    return np.asarray((1 - share) * covariance + share * level * np.eye(covariance.shape[1]))


def _densities(moments: _Moments, shrinkage: float, priors: Floats) -> _Densities:
    checkpoint()
    covariance, scale = _shrunk(moments.covariance, shrinkage), moments.scale
    if covariance.ndim == 2:
        variances = np.maximum(covariance / scale**2, _FLOOR)
        whiteners = 1 / (scale * np.sqrt(variances))
    elif can_decompose(10 * len(covariance) * len(scale), len(scale)):
        variances, axes = np.linalg.eigh(covariance / scale / scale[:, None])
        variances = np.maximum(variances, _FLOOR)
        whiteners = axes / np.sqrt(variances)[:, None, :] / scale[:, None]
    else:  # A Cholesky factor is many times quicker, but less exact where the floor matters.
        floor = np.diag(_FLOOR * scale**2)
        whiteners = np.array([Cholesky(each + floor).inverse_root() for each in covariance])
        variances = (np.einsum("kjj->kj", whiteners) * scale) ** -2
    volumes = np.log(variances).sum(axis=1) / 2
    logs = np.log(priors, out=np.full(len(priors), _IMPOSSIBLE), where=priors > 0)
    return _Densities(moments.means, whiteners, logs - (volumes - volumes.min()))
