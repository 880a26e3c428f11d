"""What the estimators share: checks of options and input, folds, and the affine map."""

from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.utils import Tags, check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from wingspan.errors import OptionError
from wingspan.graph import Graph
from wingspan.linear._design import blocks
from wingspan.linear._types import Floats, Fold, Ints, Matrix

ACCEPTED: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
NEVER = 1000.0  # A score this far below another has a probability of exactly zero.


class Estimator(BaseEstimator):
    """An estimator that takes dense and sparse input."""

    cv: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _checked(self, x: Matrix) -> Matrix:
        """Input to predict from."""
        check_is_fitted(self)
        return validate_data(self, x, reset=False, **ACCEPTED)

    def _start_graph(self) -> tuple[Graph, str]:
        check_is_fitted(self)
        graph = Graph()
        return graph, graph.input("x", np.float64, ["batch", self.n_features_in_])

    def _folds(
        self, x: Matrix, y: ArrayLike, weight: Floats, groups: ArrayLike | None
    ) -> list[Fold]:
        """The rows of each fold that carry weight."""
        classifier = is_classifier(self)
        if groups is not None and (self.cv is None or isinstance(self.cv, Integral)):
            kind = StratifiedGroupKFold if classifier else GroupKFold
            splitter = kind(5 if self.cv is None else self.cv)
        else:
            splitter = check_cv(self.cv, y, classifier=classifier)
        rows, folds = np.arange(len(weight)), []
        for pair in splitter.split(x, y, groups):
            train, valid = (rows[np.asarray(part)] if len(part) else rows[:0] for part in pair)
            train, valid = train[weight[train] > 0], valid[weight[valid] > 0]
            if len(train) and len(valid):
                folds.append((train, valid))
        if not folds:
            raise OptionError("cv gave no fold with both training and validation rows.")
        return folds


def affine(x: Matrix, coef: Floats, intercept: Any) -> Floats:
    """`x @ coef.T + intercept`, of shape (rows, outputs), in float64."""
    coef = np.atleast_2d(coef).T
    if not isinstance(x, np.ndarray) or x.dtype == np.float64:
        return np.asarray(x @ coef + intercept)
    # Converting float32 block by block avoids a copy twice the size of X.
    return np.asarray(np.concatenate([x[rows] @ coef for rows in blocks(0, *x.shape)]) + intercept)


def affine_graph(graph: Graph, x: str, coef: Floats, intercept: Any) -> str:
    return graph.op("Add", graph.op("MatMul", x, np.atleast_2d(coef).T), np.atleast_1d(intercept))


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_count(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or int(value) < 1:
        raise OptionError(f"{name} must be an integer of at least 1, not {value!r}.")


def check_between(name: str, value: Any, low: float, high: float, ends: bool = False) -> None:
    """`ends` says whether the bounds themselves are allowed."""
    number = float(value) if isinstance(value, Real) else np.nan
    if not (low < number < high or (ends and number in (low, high) and np.isfinite(number))):
        raise OptionError(f"{name} must be a number between {low} and {high}, not {value!r}.")


def check_candidates(name: str, value: Any, high: float = np.inf) -> Floats:
    """The values to try, in the order given."""
    span = "of at least 0" if high == np.inf else f"from 0 to {high:g}"
    problem = f"{name} must be a number {span} or a sequence of them, not {value!r}."
    try:
        values = np.array(value, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError) as error:
        raise OptionError(problem) from error
    allowed = np.isfinite(values) & (values >= 0) & (values <= high)
    if values.ndim > 1 or not values.size or not allowed.all():
        raise OptionError(problem)
    return values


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


def check_labels(
    y: ArrayLike, sample_weight: ArrayLike | None, class_weight: Any
) -> tuple[NDArray[Any], Ints, Floats]:
    """The sorted classes, each row's position among them, and its whole weight."""
    classes, labels = _encode(np.asarray(y))
    weight = check_weight(sample_weight, len(labels))
    if class_weight is not None:
        factors = class_factors(class_weight, classes.tolist(), class_totals(labels, weight))
        weight = weight * factors[labels]
    unweighted = sample_weight is None and class_weight is None
    if (len(classes) if unweighted else np.count_nonzero(class_totals(labels, weight))) < 2:
        raise ValueError("y has only one class with any weight; at least two are needed.")
    return classes, labels, weight


def class_totals(labels: Ints, weight: Floats, classes: int = 0) -> Floats:
    return np.asarray(np.bincount(labels, weight, classes), np.float64)


def class_factors(class_weight: Any, classes: list[Any], totals: Floats) -> Floats:
    if isinstance(class_weight, str) and class_weight == "balanced":
        even = totals.sum() / np.count_nonzero(totals)
        return np.asarray(even / np.where(totals > 0, totals, np.inf))
    if not isinstance(class_weight, Mapping):
        raise OptionError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    # A key for a class that these rows lack is harmless, unless a class is left without one.
    strangers = [key for key in class_weight if key not in classes]
    if strangers and any(name not in class_weight for name in classes):
        raise OptionError(f"class_weight names {strangers}, but the classes are {classes}.")
    for factor in class_weight.values():
        check_between("Each class_weight", factor, 0, np.inf, ends=True)
    return np.array([class_weight.get(name, 1) for name in classes], np.float64)


def _encode(y: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    if y.dtype.kind in "iub" and y.min() >= 0 and y.max() < 2**16:
        # Counting is many times quicker than sorting.
        values = y.astype(np.intp, copy=False)
        seen = np.bincount(values) > 0
        return np.flatnonzero(seen).astype(y.dtype), renumber(values, seen)
    if y.dtype == object and all(isinstance(name, str) for name in set(y)):
        # So is hashing, where each comparison is a Python call.
        codes = {name: code for code, name in enumerate(sorted(set(y)))}
        return np.array(list(codes), object), np.fromiter(map(codes.get, y), np.intp, len(y))
    check_classification_targets(y)
    classes = np.unique(y)
    return classes, np.searchsorted(classes, y)


def renumber(labels: Ints, present: NDArray[np.bool_]) -> Ints:
    """Count only the classes that are present. Rows of the others must have no weight."""
    return labels if present.all() else np.maximum(np.cumsum(present) - 1, 0)[labels]


def best_candidate(values: Floats, losses: Floats) -> float:
    """The penalty with the least loss; of equals, the strongest."""
    return float(values[np.lexsort((-values, losses))[0]])
