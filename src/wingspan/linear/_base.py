"""What the estimators share: checks of options and input, cross-validation, the affine map."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin, is_classifier
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.utils import Tags, check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from wingspan.errors import OptionError
from wingspan.graph import Graph
from wingspan.linear._design import blocks, dense
from wingspan.linear._threads import Threads
from wingspan.linear._types import ClassWeight, Floats, Fold, Input, Ints, Matrix, RowValues
from wingspan.pacing import check_graph_size, checkpoint, interruptible, time_limit, time_share

ACCEPTED: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
NEVER = 1000.0  # A score this far below another has a probability of exactly zero.
_VALIDATION_SHARE = 0.4  # Choosing a penalty may take this share of a fit's time.

# Input a fold, descending penalties and threads, it yields for each penalty in turn the weighted
# sum of the validation losses, and the sum of the weights.
ValidationPath = Callable[[Fold, Floats, Threads], Iterable[tuple[float, float]]]


@dataclass(eq=False, repr=False, kw_only=True)
class LinearEstimator(BaseEstimator, ABC):
    """An estimator that takes dense and sparse input, and keeps to `max_seconds`."""

    max_seconds: float | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(
        self,
        X: Input,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. `groups` keeps related rows on one side of every split of `cv`."""
        if self.max_seconds is not None:
            check_between("max_seconds", self.max_seconds, 0, np.inf, ends=True)
        with time_limit(self.max_seconds):
            self._fit(X, y, sample_weight, groups)
        return self

    def to_onnx(self) -> onnx.ModelProto:
        """Return a float64 graph from `x` (batch, features) to `y` (batch, targets or classes).

        A classifier's `y` holds probabilities, or scores if it has no `predict_proba`.
        """
        check_is_fitted(self)
        graph = Graph()
        self._add_outputs(graph, graph.input("x", np.float64, ["batch", self.n_features_in_]))
        return graph.model()

    @abstractmethod
    def _fit(self, X: Input, y: ArrayLike, weight: RowValues, groups: RowValues) -> None: ...

    @abstractmethod
    def _add_outputs(self, graph: Graph, x: str) -> None: ...

    def _checked(self, X: Input) -> Matrix:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, **ACCEPTED)

    def _choose(
        self,
        values: Floats,
        folds: Sequence[Fold],
        path: ValidationPath,
        threads: Threads,
        cost: float = 0,
    ) -> float:
        """Set `cv_losses_`, which is NaN where time ran out, and return the best of `values`.

        Folds run side by side if one's `cost`, in multiply-adds, is given.
        """
        order = np.argsort(-values)

        def run(fold: Fold, own: Threads) -> Floats:
            sums = np.full((len(values), 2), np.nan)
            with interruptible():
                checkpoint()
                for i, pair in zip(order, path(fold, values[order], own), strict=True):
                    checkpoint()  # A solver that was cut short says little about its penalty.
                    sums[i] = pair
            return sums

        self.cv_losses_: Floats | None = None
        if not folds:
            return best_candidate(values, np.full(len(values), np.nan))
        with time_share(_VALIDATION_SHARE):
            each = threads.each(run, folds, cost) if cost else [run(f, threads) for f in folds]
        finished = np.isfinite(np.array(each)[:, :, 1]).sum(axis=1)
        losses, mass = np.array(each)[finished == finished.max()].sum(axis=0).T
        self.cv_losses_ = np.divide(losses, mass, out=np.full(len(mass), np.inf), where=mass != 0)
        return best_candidate(values, self.cv_losses_)

    def _folds(
        self, x: Matrix, y: ArrayLike, weight: Floats, groups: ArrayLike | None
    ) -> list[Fold]:
        """Return the rows of each fold of `cv` that carry weight."""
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


class ScoringRegressor(MultiOutputMixin, RegressorMixin, LinearEstimator):
    """A regressor whose predictions are its scores."""

    @abstractmethod
    def _scores(self, x: Matrix) -> Floats:
        """Return an array of shape (rows, targets), from checked input."""

    @abstractmethod
    def _score_graph(self, graph: Graph, x: str) -> str: ...

    def predict(self, X: Input) -> Floats:
        scores = self._scores(self._checked(X))
        return scores[:, 0] if self._is_flat else scores

    def _add_outputs(self, graph: Graph, x: str) -> None:
        graph.output("y", self._score_graph(graph, x), np.float64, ["batch", self._n_targets])

    def _training_data(self, X: Input, y: ArrayLike, finite: bool = True) -> tuple[Matrix, Floats]:
        """Check X and y, and return X and a column for each target."""
        x, checked = validate_data(
            self, X, y, multi_output=True, y_numeric=True, ensure_all_finite=finite, **ACCEPTED
        )
        targets = dense(checked).reshape(x.shape[0], -1)
        self._is_flat, self._n_targets = checked.ndim == 1, targets.shape[1]
        return x, targets


def affine(x: Matrix, coef: Floats, intercept: Floats) -> Floats:
    """`x @ coef.T + intercept`, of shape (rows, outputs), in float64."""
    coef = np.atleast_2d(coef).T
    if not isinstance(x, np.ndarray) or x.dtype == np.float64:
        return np.asarray(x @ coef + intercept)
    # Converting float32 block by block avoids a copy twice the size of X.
    return np.asarray(np.concatenate([x[rows] @ coef for rows in blocks(0, *x.shape)]) + intercept)


def affine_graph(graph: Graph, x: str, coef: Floats, intercept: Floats) -> str:
    return graph.op("Add", graph.op("MatMul", x, np.atleast_2d(coef).T), np.atleast_1d(intercept))


def check_size(features: int, outputs: int) -> None:
    """Refuse a model of that many float64 coefficients if no graph could hold it."""
    remedy = f"It has {features:,} features for each of {outputs:,} outputs: use fewer of either."
    check_graph_size(8.0 * features * outputs, remedy)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_count(name: str, value: object) -> None:
    if not isinstance(value, Integral) or int(value) < 1:
        raise OptionError(f"{name} must be an integer of at least 1, not {value!r}.")


def check_between(name: str, value: object, low: float, high: float, ends: bool = False) -> None:
    """`ends` says whether the bounds themselves are allowed."""
    number = float(value) if isinstance(value, Real) else np.nan
    if not (low < number < high or (ends and number in (low, high) and np.isfinite(number))):
        raise OptionError(f"{name} must be a number between {low} and {high}, not {value!r}.")


def check_candidates(name: str, value: object, high: float = np.inf) -> Floats:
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
    y: ArrayLike, sample_weight: ArrayLike | None, class_weight: ClassWeight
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


def class_factors(class_weight: ClassWeight, classes: list[Any], totals: Floats) -> Floats:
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
    """Return the penalty with the least loss; of equals, the strongest.

    Penalties are tried from the strongest. Where time ran out while the loss still fell, the
    median is the best guess.
    """
    best, tried = np.lexsort((-values, losses))[0], ~np.isnan(losses)
    last = np.where(tried, values, np.inf).argmin()
    if tried.all() or losses[last] > 1.001 * losses[best]:
        return float(values[best])
    return float(
        min(values[last] if tried.any() else np.inf, np.sort(values)[(len(values) - 1) // 2])
    )
