"""Logistic and softmax regression."""

import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from wingspan.errors import OptionError
from wingspan.linear._base import ACCEPTED, LinearModel, best_alpha, check_weight
from wingspan.linear._design import as_design
from wingspan.linear._losses import log_loss
from wingspan.linear._newton import minimise
from wingspan.linear._threads import Workers, start_workers
from wingspan.linear._types import Floats, Ints, Matrix

_NEVER = 1000.0  # A score this far below another has a probability of exactly zero.


class LogisticClassifier(ClassifierMixin, LinearModel):
    """Minimise `Σ weight · log-loss + alpha/2 · ‖coef‖²`; softmax for more than two classes.

    Parameters
    ----------
    alpha : The penalty, scikit-learn's `1/C`. Of a sequence, the one with the least log loss
        under `cv` is used.
    cv : A number of folds, a splitter, or (train, validation) pairs of row indices.
    tol : How far the objective may be above its minimum, as a fraction of it.
    max_iter : The most iterations for one penalty.
    n_jobs : Threads. `None` uses every core.

    Attributes
    ----------
    classes_, coef_, intercept_ : As in scikit-learn's `LogisticRegression`.
    alpha_ : The penalty used.
    cv_losses_ : Each penalty's mean validation loss; `None` if there was no choice.
    n_iter_, converged_ : How the final fit went.

    >>> LogisticClassifier().fit([[0], [1], [4], [5]], list("aabb")).predict([[1], [3]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        alpha: ArrayLike = 1.0,
        *,
        cv: Any = 5,
        tol: float = 1e-6,
        max_iter: int = 1000,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.cv = cv
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        alphas = self._check_options()
        # The solver finds NaN and infinity in its first pass.
        x, y = validate_data(self, X, y, ensure_all_finite=False, **ACCEPTED)
        classes, labels = _encode(np.asarray(y))
        weight = check_weight(sample_weight, len(labels))
        present = np.bincount(labels, weight) > 0
        if present.sum() < 2:
            raise ValueError("y has only one class with any weight; at least two are needed.")

        with start_workers(self.n_jobs) as workers:
            alpha = float(alphas[0])
            self.cv_losses_: Floats | None = None
            if len(alphas) > 1:
                assert_all_finite(x, input_name="X")
                self.cv_losses_ = self._cross_validate(x, labels, weight, groups, alphas, workers)
                alpha = best_alpha(alphas, self.cv_losses_)
            count = int(present.sum())
            loss = log_loss(as_design(x), _renumber(labels, present), weight, count, workers)
            solution = minimise(loss, alpha, self.tol, self.max_iter)

        params = _with_absent_classes(solution.params, present)
        self.classes_, self.alpha_ = classes, alpha
        self.coef_, self.intercept_ = params[:-1].T.copy(), params[-1].copy()
        self.n_iter_, self.converged_ = solution.n_iter, solution.converged
        if not solution.converged:
            _warn_unconverged(alpha, f"after {solution.n_iter} iterations")
        return self

    def decision_function(self, X: Matrix) -> Floats:
        """Each class's score; with two classes, the log odds of the second."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Matrix) -> NDArray[Any]:
        scores = self.decision_function(X)
        chosen = (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    def predict_proba(self, X: Matrix) -> Floats:
        scores = self._scores(X)
        if scores.shape[1] == 1:
            return np.asarray(special.expit(scores * [-1, 1]))
        return np.asarray(special.softmax(scores, axis=1))

    def predict_log_proba(self, X: Matrix) -> Floats:
        scores = self._scores(X)
        if scores.shape[1] == 1:
            return np.asarray(special.log_expit(scores * [-1, 1]))
        return np.asarray(special.log_softmax(scores, axis=1))

    def to_onnx(self) -> onnx.ModelProto:
        """A float64 graph from `x` (batch, features) to probabilities `y` (batch, classes)."""
        graph, scores = self._score_graph()
        if len(self.classes_) == 2:
            scores = graph.op("Mul", scores, np.array([0.0, 1.0]))
        proba = graph.op("Softmax", scores, axis=1)
        graph.output("y", proba, np.float64, ["batch", len(self.classes_)])
        return graph.model()

    def _check_options(self) -> Floats:
        tol: object = self.tol
        max_iter: object = self.max_iter
        if not isinstance(tol, Real) or not 0 < self.tol < 1:
            raise OptionError(f"tol must be between 0 and 1, not {tol!r}.")
        if not isinstance(max_iter, Integral) or self.max_iter < 1:
            raise OptionError(f"max_iter must be a positive integer, not {max_iter!r}.")
        return super()._check_options()

    def _cross_validate(
        self,
        x: Matrix,
        labels: Ints,
        weight: Floats,
        groups: ArrayLike | None,
        alphas: Floats,
        workers: Workers,
    ) -> Floats:
        totals, mass = np.zeros(len(alphas)), 0.0
        unconverged = set()
        for train, valid in self._folds(x, labels, weight, groups):
            present = np.bincount(labels[train], minlength=labels.max() + 1) > 0
            # A class that the fold never saw is equally wrong under every penalty.
            valid = valid[present[labels[valid]]]
            count, codes = int(present.sum()), _renumber(labels, present)
            if count < 2 or not len(valid):
                continue
            fitted, held_out = (
                log_loss(as_design(x[rows]), codes[rows], weight[rows], count, workers)
                for rows in (train, valid)
            )
            # Each fold starts afresh: another fold's answer has seen these validation rows.
            params = None
            for i in np.argsort(-alphas):
                solution = minimise(fitted, alphas[i], self.tol, self.max_iter, params)
                params = solution.params
                totals[i] += held_out.evaluate(params, 0.0).value
                if not solution.converged:
                    unconverged.add(float(alphas[i]))
            mass += weight[valid].sum()
            del fitted, held_out  # Free this fold's copy of X before the next is made.
        if unconverged:
            _warn_unconverged(min(unconverged), "in cross-validation")
        return totals / mass if mass else np.full(len(alphas), np.inf)


def _encode(y: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    """The sorted classes, and each row's position among them."""
    if y.dtype.kind in "iub" and y.min() >= 0 and y.max() < 2**16:
        # Counting is many times quicker than sorting.
        values = y.astype(np.intp, copy=False)
        seen = np.bincount(values) > 0
        return np.flatnonzero(seen).astype(y.dtype), _renumber(values, seen)
    if y.dtype == object and all(isinstance(name, str) for name in set(y)):
        # So is hashing, where each comparison is a Python call.
        codes = {name: code for code, name in enumerate(sorted(set(y)))}
        return np.array(list(codes), object), np.fromiter(map(codes.get, y), np.intp, len(y))
    check_classification_targets(y)
    classes = np.unique(y)
    return classes, np.searchsorted(classes, y)


def _renumber(labels: Ints, present: NDArray[np.bool_]) -> Ints:
    """Count only the classes that are present. Rows of the others must have no weight."""
    return labels if present.all() else np.maximum(np.cumsum(present) - 1, 0)[labels]


def _with_absent_classes(params: Floats, present: NDArray[np.bool_]) -> Floats:
    """Give probability zero to the classes whose rows all have zero weight."""
    if present.all():
        return params
    full = np.zeros((len(params), len(present)))
    full[:, present] = params * [-0.5, 0.5] if params.shape[1] == 1 else params
    full[-1, ~present] = -_NEVER  # The other scores sum to zero, so the largest is at least that.
    return full


def _warn_unconverged(alpha: float, when: str) -> None:
    remedy = (
        "If the classes are separable there is no optimum without a penalty: use alpha > 0."
        if alpha == 0
        else "Raise max_iter or alpha."
    )
    message = f"LogisticClassifier had not converged {when}, at alpha={alpha:g}. {remedy}"
    warnings.warn(message, ConvergenceWarning, stacklevel=3)
