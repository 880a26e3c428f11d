"""What the estimators share: input checks, folds, and the affine map."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from wingspan.errors import OptionError
from wingspan.graph import Graph
from wingspan.linear._design import blocks
from wingspan.linear._types import Floats, Ints, Matrix

ACCEPTED: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class LinearModel(BaseEstimator):
    """An estimator whose scores are `X @ coef_.T + intercept_`."""

    alpha: ArrayLike
    cv: Any
    n_jobs: int | None
    coef_: Floats
    intercept_: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_options(self) -> Floats:
        """Return the penalties to try, in the order given."""
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or self.n_jobs == 0):
            raise OptionError(f"n_jobs must be None or a non-zero integer, not {self.n_jobs!r}.")
        problem = f"alpha must be a number of at least 0 or a sequence of them, not {self.alpha!r}."
        try:
            alphas = np.array(self.alpha, dtype=np.float64, ndmin=1)
        except (TypeError, ValueError) as error:
            raise OptionError(problem) from error
        if alphas.ndim > 1 or not alphas.size or not np.all(np.isfinite(alphas) & (alphas >= 0)):
            raise OptionError(problem)
        return alphas

    def _folds(
        self, x: Matrix, y: ArrayLike, weight: Floats, groups: ArrayLike | None
    ) -> Iterator[tuple[Ints, Ints]]:
        """The rows of each fold that carry weight."""
        classifier = is_classifier(self)
        if groups is not None and (self.cv is None or isinstance(self.cv, Integral)):
            kind = StratifiedGroupKFold if classifier else GroupKFold
            splitter = kind(5 if self.cv is None else self.cv)
        else:
            splitter = check_cv(self.cv, y, classifier=classifier)
        rows = np.arange(len(weight))
        usable = False
        for pair in splitter.split(x, y, groups):
            train, valid = (rows[np.asarray(part)] if len(part) else rows[:0] for part in pair)
            train, valid = train[weight[train] > 0], valid[weight[valid] > 0]
            if len(train) and len(valid):
                usable = True
                yield train, valid
        if not usable:
            raise OptionError("cv gave no fold with both training and validation rows.")

    def _scores(self, x: Matrix) -> Floats:
        """Shape (rows, outputs), in float64."""
        check_is_fitted(self)
        x = validate_data(self, x, reset=False, **ACCEPTED)
        coef = np.atleast_2d(self.coef_).T
        if not isinstance(x, np.ndarray) or x.dtype == np.float64:
            return np.asarray(x @ coef + self.intercept_)
        # Converting float32 block by block avoids a copy twice the size of X.
        parts = [x[rows] @ coef for rows in blocks(0, *x.shape)]
        return np.asarray(np.concatenate(parts) + self.intercept_)

    def _score_graph(self) -> tuple[Graph, str]:
        check_is_fitted(self)
        graph = Graph()
        coef = np.atleast_2d(self.coef_).T
        x = graph.input("x", np.float64, ["batch", len(coef)])
        return graph, graph.op("Add", graph.op("MatMul", x, coef), np.atleast_1d(self.intercept_))


def check_weight(sample_weight: ArrayLike | None, n_rows: int) -> Floats:
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weight: Floats = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, order="C", input_name="sample_weight"
    )
    if weight.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weight.shape}; X needs ({n_rows},).")
    if weight.min() < 0:
        raise ValueError("sample_weight must not be negative.")
    if not weight.any():
        raise ValueError("sample_weight is zero everywhere; at least one weight must be non-zero.")
    return weight


def best_alpha(alphas: Floats, losses: Floats) -> float:
    """The penalty with the least loss; of equals, the strongest."""
    return float(alphas[np.lexsort((-alphas, losses))[0]])
