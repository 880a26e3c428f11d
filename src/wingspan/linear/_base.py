"""What the estimators share: the steps of a fit, cross-validation, and the affine map."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin, is_classifier
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from wingspan.errors import OptionError
from wingspan.features.categories import add_indicators, validate_with_indicators
from wingspan.graph import Graph
from wingspan.linear import _check
from wingspan.linear._design import TrainingSet, as_design, blocks, dense
from wingspan.linear._threads import Threads, start_threads
from wingspan.linear._types import Floats, Fold, Input, Matrix, RowValues
from wingspan.pacing import checkpoint, interruptible, time_limit, time_share
from wingspan.process_state import kept_warning_filters

ACCEPTED: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
NEVER = 1000.0  # A score this far below another has a probability of exactly zero.
_VALIDATION_SHARE = 0.4  # Choosing a penalty may take this share of a fit's time.
# Beyond these sizes, sums of a column's squares overflow or vanish. It is brought to the third.
_LARGEST, _SMALLEST, _LARGE = 1e120, 1e-120, 1e30

Checked = tuple[Matrix, NDArray[Any], Floats]  # X, the coded targets and the weights.
# Given a fold, descending penalties and threads, it yields for each penalty in turn the weighted
# sum of the validation losses, and the sum of the weights.
FoldPath = Callable[[Fold, Floats, Threads], Iterable[tuple[float, float]]]


@dataclass(eq=False, repr=False, kw_only=True)
class LinearEstimator(BaseEstimator, ABC):
    """Every estimator takes dense and sparse input, and keeps to `max_seconds`."""

    max_seconds: float | None = None
    _solver_finds_nan: ClassVar[bool] = False  # If so, checking X first would waste a pass.

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(
        self, X: Input, y: ArrayLike, sample_weight: RowValues = None, groups: RowValues = None
    ) -> Self:
        """Fit the model. `groups` keeps related rows on one side of every split of `cv`."""
        _check.between("max_seconds", self.max_seconds or 0, 0, np.inf, ends=True)
        own = start_threads(self.n_jobs) if hasattr(self, "n_jobs") else nullcontext(Threads())
        with time_limit(self.max_seconds), kept_warning_filters(), own as threads:
            x, y, weight = self._training_data(X, y, sample_weight)
            self.column_units_ = _column_units(x, _SMALLEST if self._is_unpenalised() else 0.0)
            self._fit(TrainingSet(as_design(self._rescaled(x)), y, weight, threads, groups))
        return self

    def to_onnx(self) -> onnx.ModelProto:
        """Return a float64 graph from `x` (batch, features) to `y` (batch, targets or classes).

        A classifier's `y` holds probabilities, or scores if it has no `predict_proba`.
        """
        check_is_fitted(self)
        graph = Graph()
        x = graph.input("x", np.float64, ["batch", self.n_features_in_])
        x = add_indicators(self, graph, x)
        x = x if self.column_units_ is None else graph.op("Div", x, self.column_units_)
        graph.output("y", self._output_graph(graph, x), np.float64, ["batch", self._n_outputs])
        return graph.model()

    @abstractmethod
    def _training_data(self, X: Input, y: ArrayLike, weight: RowValues) -> Checked:
        """Check the arguments of `fit`, and set `_n_outputs`."""

    @abstractmethod
    def _fit(self, data: TrainingSet) -> None: ...

    def _scores(self, x: Matrix) -> Floats:
        """Return an array of shape (rows, outputs), from checked input."""
        return affine(x, self.coef_, self.intercept_)

    def _score_graph(self, graph: Graph, x: str) -> str:
        return affine_graph(graph, x, self.coef_, self.intercept_)

    def _output_graph(self, graph: Graph, x: str) -> str:
        return self._score_graph(graph, x)

    def _is_unpenalised(self) -> bool:
        return not _check.candidates("alpha", getattr(self, "alpha", 1)).any()

    def _set_parameters(self, params: Floats) -> None:
        """Set `coef_`, in the caller's units, and `intercept_`."""
        units, self.column_units_ = self.column_units_, None
        self.coef_: Floats = params[:-1].T / (1 if units is None else units)
        self.intercept_ = params[-1].copy()

    def _rescaled(self, x: Matrix) -> Matrix:
        return x if self.column_units_ is None else x @ sparse.diags_array(1 / self.column_units_)

    def _checked(self, X: Input) -> Matrix:
        check_is_fitted(self)
        with kept_warning_filters():
            return self._rescaled(validate_with_indicators(self, X, reset=False, **ACCEPTED))

    def _choose(
        self, values: Floats, folds: list[Fold], path: FoldPath, threads: Threads, cost: float = 0
    ) -> float:
        """Set `cv_losses_`, which is NaN where time ran out, and return the best of `values`."""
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
            each = np.array(threads.each(run, folds, cost))
        finished = np.isfinite(each[:, :, 1]).sum(axis=1)
        losses, mass = each[finished == finished.max()].sum(axis=0).T
        self.cv_losses_ = np.divide(losses, mass, out=np.full(len(mass), np.inf), where=mass != 0)
        return best_candidate(values, self.cv_losses_)


class ScoringRegressor(MultiOutputMixin, RegressorMixin, LinearEstimator):
    """A regressor predicts its scores as they are."""

    def predict(self, X: Input) -> Floats:
        scores = self._scores(self._checked(X))
        return scores[:, 0] if self._is_flat else scores

    def _training_data(self, X: Input, y: ArrayLike, weight: RowValues) -> Checked:
        options = ACCEPTED | {"y_numeric": True, "ensure_all_finite": not self._solver_finds_nan}
        x, checked = validate_with_indicators(self, X, y, multi_output=True, **options)
        targets = dense(checked).reshape(x.shape[0], -1)
        self._is_flat, self._n_outputs = checked.ndim == 1, targets.shape[1]
        return x, targets, _check.weights(weight, len(targets))


def _column_units(x: Matrix, smallest: float) -> Floats | None:
    """Return a divisor for each column, if a sample of the rows shows any of an extreme size."""
    sample = x[:: 1 + min(x.size // 2**16, x.shape[0] // 64)]
    values = np.abs(sample if isinstance(sample, np.ndarray) else sample.data, dtype=np.float64)
    if values.max(initial=0) <= _LARGEST and not smallest:  # This is quicker than each column's.
        return None
    sizes = np.ravel(dense(abs(sample).max(axis=0)))
    is_large, is_small = (sizes > _LARGEST) & (sizes < np.inf), (sizes > 0) & (sizes < smallest)
    units = np.where(is_large, sizes / _LARGE, np.where(is_small, sizes.clip(max=1) * _LARGE, 1.0))
    return units if (units != 1).any() else None


def make_folds(model: BaseEstimator, y: ArrayLike, weight: Floats, groups: RowValues) -> list[Fold]:
    """Return the rows of each fold of `cv` that carry weight."""
    classifier = is_classifier(model)
    if groups is not None and (model.cv is None or isinstance(model.cv, Integral)):
        kind = StratifiedGroupKFold if classifier else GroupKFold
        splitter = kind(5 if model.cv is None else model.cv)
    else:
        splitter = check_cv(model.cv, y, classifier=classifier)
    rows, folds = np.arange(len(weight)), []
    for pair in splitter.split(rows[:, None], y, groups):
        train, valid = (rows[np.asarray(part)] if len(part) else rows[:0] for part in pair)
        train, valid = train[weight[train] > 0], valid[weight[valid] > 0]
        if len(train) and len(valid):
            folds.append((train, valid))
    if not folds:
        raise OptionError("cv gave no fold with both training and validation rows.")
    return folds


def affine(x: Matrix, coef: Floats, intercept: Floats) -> Floats:
    """Return `x @ coef.T + intercept`, of shape (rows, outputs), in float64."""
    coef = np.atleast_2d(coef).T
    if not isinstance(x, np.ndarray) or x.dtype == np.float64:
        return np.asarray(x @ coef + intercept)
    # Converting float32 block by block avoids a copy twice the size of X.
    return np.asarray(np.concatenate([x[rows] @ coef for rows in blocks(0, *x.shape)]) + intercept)


def affine_graph(graph: Graph, x: str, coef: Floats, intercept: Floats) -> str:
    return graph.op("Add", graph.op("MatMul", x, np.atleast_2d(coef).T), np.atleast_1d(intercept))


def best_candidate(values: Floats, losses: Floats) -> float:
    """Return the penalty with the least loss; of equals, the strongest.

    Penalties are tried from the strongest. Where time ran out while the loss still fell, the
    median is the best guess.
    """
    best, tried = np.lexsort((-values, losses))[0], ~np.isnan(losses)
    last, median = np.where(tried, values, np.inf).argmin(), np.sort(values)[(len(values) - 1) // 2]
    if tried.all() or losses[last] > 1.001 * losses[best]:
        return float(values[best])
    return float(min(values[last], median) if tried.any() else median)
