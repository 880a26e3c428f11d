"""Decisions from posteriors: by a matrix of costs, or by a threshold."""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.validation import check_is_fitted, column_or_1d, has_fit_parameter, validate_data

from wingspan.errors import OptionError
from wingspan.graph import Graph
from wingspan.linear import _check
from wingspan.linear._base import make_folds
from wingspan.linear._logistic import LogisticClassifier
from wingspan.linear._types import CrossValidation, Floats, Input, RowValues
from wingspan.process_state import kept_warning_filters
from wingspan.tasks.decisions import Costs, best_threshold, decide, threshold_costs


@dataclass(eq=False, repr=False)
class DecisionClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Predict the class of least expected cost under another classifier's probabilities.

    Parameters
    ----------
    estimator : Any classifier with `predict_proba`. By default, `LogisticClassifier()`.
    costs : The cost of each answer: true classes down, predicted ones across, in sorted order.
    threshold : In place of `costs`, for two classes: the probability above which `pos_label` is
        predicted, or "auto" to choose it on the validation rows of `cv`.
    metric : What "auto" maximises: "f1", "balanced_accuracy" or "accuracy".
    pos_label : By default, the second class.
    cv : A number of folds, a splitter, or (train, validation) pairs of row indices. `groups`
        binds them, and is passed on to an estimator that takes it.

    Attributes
    ----------
    estimator_, classes_ : The classifier fitted to all rows, and its classes.
    costs_, threshold_ : The rule as a matrix, and its threshold; `None` where there is none.

    >>> x, y = [[0], [1], [2], [3]], ["well", "well", "ill", "ill"]
    >>> DecisionClassifier(costs=[[0, 10], [1, 0]]).fit(x, y).predict([[1]]).tolist()
    ['ill']
    """

    estimator: BaseEstimator | None = None
    _: KW_ONLY
    costs: ArrayLike | None = None
    threshold: float | str | None = None
    metric: str = "f1"
    pos_label: Hashable = None
    cv: CrossValidation = 5

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._inner()).input_tags
        tags.classifier_tags.multi_class = self.threshold is None
        return tags

    def _inner(self) -> BaseEstimator:
        return LogisticClassifier() if self.estimator is None else self.estimator

    def fit(
        self, X: Input, y: ArrayLike, sample_weight: RowValues = None, groups: RowValues = None
    ) -> Self:
        _check.choice("metric", self.metric, ("f1", "balanced_accuracy", "accuracy"))
        if self.costs is not None and self.threshold is not None:
            raise OptionError("Pass one of costs and threshold, not both.")
        if not hasattr(self._inner(), "predict_proba"):
            raise OptionError(f"{self._inner()!r} has no predict_proba. Try probability=True.")
        extras = {"sample_weight": sample_weight}
        if has_fit_parameter(self._inner(), "groups"):
            extras["groups"] = groups
        extras = {name: value for name, value in extras.items() if value is not None}
        self.estimator_ = clone(self._inner()).fit(X, y, **extras)
        validate_data(self, X, skip_check_array=True)
        self.classes_ = self.estimator_.classes_

        self.threshold_: float | None = None
        self.costs_ = self._cost_matrix()
        if self.threshold is not None:
            positive = self._positive()
            if self.threshold == "auto":
                with kept_warning_filters():
                    self.threshold_ = self._tune(X, column_or_1d(y), extras, groups)
            else:
                _check.between("threshold, unless it is 'auto',", self.threshold, 0, 1)
                self.threshold_ = float(self.threshold)
            self.costs_ = threshold_costs(self.threshold_, positive)
        return self

    def predict_proba(self, X: Input) -> Floats:
        check_is_fitted(self)
        return np.asarray(self.estimator_.predict_proba(X))

    def predict(self, X: Input) -> NDArray[Any]:
        chosen = decide(np.asarray(self.predict_proba(X), np.float64), self.costs_)
        return np.asarray(self.classes_[chosen])

    def to_onnx(self) -> onnx.ModelProto:
        """Return the estimator's graph with a second output, `decision`: a place in `classes_`."""
        check_is_fitted(self)
        graph = Graph()
        x = graph.input("x", np.float64, ["batch", self.n_features_in_])
        [proba] = graph.inline(self.estimator_.to_onnx(), x)
        if self.costs_ is None:
            chosen = graph.op("ArgMax", proba, axis=1, keepdims=0)
        else:
            costs = graph.op("MatMul", proba, np.array(self.costs_, np.float64))
            chosen = graph.op("ArgMin", costs, axis=1, keepdims=0)
        graph.output("y", proba, np.float64, ["batch", len(self.classes_)])
        graph.output("decision", chosen, np.int64, ["batch"])
        return graph.model()

    def _cost_matrix(self) -> Costs | None:
        if self.costs is None:
            return None
        count = len(self.classes_)
        problem = f"costs must be a {count} by {count} matrix of numbers, not {self.costs!r}."
        try:
            costs = np.array(self.costs, np.float64)
        except (TypeError, ValueError) as error:
            raise OptionError(problem) from error
        if costs.shape != (count, count) or not np.isfinite(costs).all():
            raise OptionError(problem)
        return list(costs.tolist())

    def _positive(self) -> int:
        classes = self.classes_.tolist()
        if len(classes) != 2:
            raise OptionError("Only binary classification is supported by threshold: pass costs.")
        if self.pos_label is not None and self.pos_label not in classes:
            raise OptionError(f"pos_label must be one of {classes}, not {self.pos_label!r}.")
        return 1 if self.pos_label is None else int(classes.index(self.pos_label))

    def _tune(
        self, X: Input, y: NDArray[Any], extras: Mapping[str, RowValues], groups: RowValues
    ) -> float:
        inner_cv = getattr(self._inner(), "cv", None)
        if not (inner_cv is None or isinstance(inner_cv, Integral) or hasattr(inner_cv, "split")):
            raise OptionError("The estimator's cv lists rows, which mean nothing within a fold.")
        [x], weight = indexable(X), _check.weights(extras.get("sample_weight"), len(y))
        take = getattr(x, "iloc", np.asarray(x) if isinstance(x, list | tuple) else x).__getitem__
        positive, judged, proba = self._positive(), [], []
        spread = {name: np.broadcast_to(np.asarray(each), len(y)) for name, each in extras.items()}
        for train, valid in make_folds(self, y, weight, groups):
            if len(np.unique(y[train])) == 2:
                own = {name: each[train] for name, each in spread.items()}
                model = clone(self._inner()).fit(take(train), y[train], **own)
                proba.append(model.predict_proba(take(valid))[:, positive])
                judged.append(valid)
        if not judged:
            raise OptionError("cv gave no fold with both classes to train on.")
        rows = np.concatenate(judged)
        is_positive = y[rows] == self.classes_[positive]
        return best_threshold(np.concatenate(proba), is_positive, weight[rows], self.metric)
