"""Forests of extremely randomised trees, grown until they reach a size or a deadline."""

import math
import time
from typing import Any, Self

import numpy as np
import onnx
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from wingspan.graph import Graph
from wingspan.pacing import has_passed
from wingspan.trees.ensemble import add_ensemble, from_scikit_learn

_MOST_ROWS = 50_000  # For one tree.
_FARTHEST = 1e30  # scikit-learn's trees work in single precision.


class _Forest(BaseEstimator):
    """The mean of trees whose thresholds are drawn at random. NaN is a gap.

    Parameters
    ----------
    n_estimators : the most trees.
    max_features : the share of the columns that each split chooses from.
    min_samples_leaf : by default 1, or more with many rows.
    max_leaves : no tree is added once the forest has this many, which bounds its file.
    max_seconds : stop growing after this long.
    """

    def __init__(
        self,
        *,
        n_estimators: int = 100,
        max_features: float = 0.5,
        min_samples_leaf: int | None = None,
        max_leaves: int = 120_000,
        max_seconds: float | None = None,
        random_state: int = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.min_samples_leaf = min_samples_leaf
        self.max_leaves = max_leaves
        self.max_seconds = max_seconds
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _leaves(self, tree: Any) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each node, a value and its output. ONNX needs a copy of the tree for each pair."""
        raise NotImplementedError

    def _grow(self, kind: Any, X: np.ndarray, y: np.ndarray, sample_weight: Any) -> None:
        if self.n_estimators < 1:
            raise ValueError("n_estimators must be 1 or more.")
        deadline = time.monotonic() + (self.max_seconds or math.inf)
        weights, rng = (
            _check_sample_weight(sample_weight, X),
            np.random.default_rng(self.random_state),
        )
        few = X[:_MOST_ROWS]
        self.centre_ = np.nanmedian(np.where(np.isnan(few).all(axis=0), 0, few), axis=0)
        x, size, leaves = self._single(X), min(len(X), _MOST_ROWS), 0
        self.trees_: list[Any] = []
        while len(self.trees_) < self.n_estimators and leaves < self.max_leaves:
            rows = slice(None) if size == len(x) else rng.choice(len(x), size, replace=False)
            tree = kind(
                max_features=min(x.shape[1], max(2, round(self.max_features * x.shape[1]))),
                min_samples_leaf=self.min_samples_leaf or 1 + size // 15_000,
                random_state=int(rng.integers(2**31)),
            )
            self.trees_.append(tree.fit(x[rows], y[rows], weights[rows]).tree_)
            leaves += self.trees_[-1].n_leaves * self.trees_[-1].n_outputs
            if has_passed(deadline):
                break

    def _single(self, X: np.ndarray) -> np.ndarray:
        """Centred first, since a large offset would use up single precision."""
        return np.ascontiguousarray(np.clip(X - self.centre_, -_FARTHEST, _FARTHEST), np.float32)

    def _means(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=np.float64, ensure_all_finite="allow-nan")
        x, sums = self._single(X), np.zeros((len(X), self.n_sums_))
        for tree in self.trees_:
            leaf = tree.apply(x)
            for values, outputs in self._leaves(tree):
                sums[np.arange(len(x)), outputs[leaf]] += values[leaf]
        return sums / len(self.trees_)

    def _means_graph(self) -> tuple[Graph, str]:
        check_is_fitted(self)
        graph = Graph()
        x = graph.op(
            "Sub", graph.input("x", np.float64, ["batch", self.n_features_in_]), self.centre_
        )
        x = graph.cast(graph.cast(x, np.float32), np.float64)
        trees = (from_scikit_learn(t, *each) for t in self.trees_ for each in self._leaves(t))
        sums = add_ensemble(graph, x, trees, self.n_sums_)
        return graph, graph.op("Div", sums, float(len(self.trees_)))


class ForestClassifier(ClassifierMixin, _Forest):
    __doc__ = f"""{_Forest.__doc__}
    With two classes a leaf gives their shares, and with more it votes for the commonest. A share
    `smoothing`, by default one vote's worth, is spread over all, so that none is impossible.
    """

    def __init__(
        self,
        *,
        n_estimators: int = 100,
        max_features: float = 0.5,
        min_samples_leaf: int | None = None,
        max_leaves: int = 120_000,
        smoothing: float | None = None,
        max_seconds: float | None = None,
        random_state: int = 0,
    ) -> None:
        super().__init__(
            n_estimators=n_estimators,
            max_features=max_features,
            min_samples_leaf=min_samples_leaf,
            max_leaves=max_leaves,
            max_seconds=max_seconds,
            random_state=random_state,
        )
        self.smoothing = smoothing

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float64, ensure_all_finite="allow-nan")
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("The labels hold only one class; at least two are needed.")
        if not 0 <= (self.smoothing or 0) < 1:
            raise ValueError("smoothing is a share, below 1.")
        self.n_sums_ = len(self.classes_) if len(self.classes_) > 2 else 1
        self._grow(
            ExtraTreeClassifier if self.n_sums_ > 1 else ExtraTreeRegressor, X, codes, sample_weight
        )
        self.smoothing_ = self.smoothing or 1 / (len(self.trees_) + 1)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        means = self._means(X)
        slope, offset = self._smoothing()
        return np.asarray(means * slope + offset)

    def predict(self, X: Any) -> np.ndarray:
        chosen = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    def to_onnx(self) -> onnx.ModelProto:
        (graph, means), (slope, offset) = self._means_graph(), self._smoothing()
        proba = graph.op("Add", graph.op("Mul", means, slope), offset)
        graph.output("y", proba, np.float64, ["batch", len(self.classes_)])
        return graph.model()

    def _smoothing(self) -> tuple[np.ndarray, np.ndarray]:
        kept = 1 - self.smoothing_
        slope, offset = np.array([[-1, 1], [1, 0]] if self.n_sums_ == 1 else [[1], [0]])
        return kept * slope, kept * offset + (1 - kept) / len(self.classes_)

    def _leaves(self, tree: Any) -> list[tuple[np.ndarray, np.ndarray]]:
        shares = tree.value[:, 0]
        return [
            (shares[:, 0] if self.n_sums_ == 1 else np.ones(len(shares)), shares.argmax(axis=1))
        ]


class ForestRegressor(RegressorMixin, _Forest):
    __doc__ = _Forest.__doc__

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(
            self, X, y, dtype=np.float64, ensure_all_finite="allow-nan", multi_output=True
        )
        self.flat_ = y.ndim == 1
        Y = np.asarray(y, dtype=np.float64).reshape(len(y), -1)
        # Standardised, because a tree stops splitting where the variance is tiny.
        self.mean_, self.scale_ = Y.mean(axis=0), np.where(np.ptp(Y, axis=0), Y.std(axis=0), 1)
        self.n_sums_ = Y.shape[1]
        self._grow(ExtraTreeRegressor, X, (Y - self.mean_) / self.scale_, sample_weight)
        return self

    def predict(self, X: Any) -> np.ndarray:
        values = self._means(X) * self.scale_ + self.mean_
        return np.asarray(values[:, 0] if self.flat_ else values)

    def to_onnx(self) -> onnx.ModelProto:
        graph, means = self._means_graph()
        values = graph.op("Add", graph.op("Mul", means, self.scale_), self.mean_)
        graph.output("y", values, np.float64, ["batch", self.n_sums_])
        return graph.model()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _leaves(self, tree: Any) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(each, np.full(len(each), k)) for k, each in enumerate(tree.value[:, :, 0].T)]
