"""What boosted trees and forests share: checks of their input, and the coding of their targets."""

import numpy as np
import onnx
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from wingspan.features.categories import coded
from wingspan.graph import Graph
from wingspan.process_state import kept_warning_filters

_ACCEPTED = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}


class TreeModel(BaseEstimator):
    """A tree model's scores are sums of leaves. NaN in its input is a missing value."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        with kept_warning_filters():
            return np.asarray(validate_data(self, coded(self, X, False), reset=False, **_ACCEPTED))

    def _output_graph(self, graph: Graph, x: str) -> str:
        """Add the nodes that compute `predict_proba`, or a regressor's `predict`, from `x`."""
        raise NotImplementedError

    def to_onnx(self) -> onnx.ModelProto:
        """Return a float64 graph from `x` (batch, features) to `y`: probabilities, or targets."""
        check_is_fitted(self)
        graph = Graph()
        x = graph.input("x", np.float64, ["batch", self.n_features_in_])
        graph.output("y", self._output_graph(graph, x), np.float64, ["batch", self.n_outputs_])
        return graph.model()


class TreeClassification(ClassifierMixin, TreeModel):
    def _encode(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Check the training data, and return X and the coded targets."""
        with kept_warning_filters():
            x, labels = validate_data(self, coded(self, X, True), y, **_ACCEPTED)
            check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        self.n_outputs_ = len(self.classes_)
        if self.n_outputs_ < 2:
            raise ValueError("The labels hold only one class; at least two are needed.")
        return x, self._targets(labels)

    def _targets(self, y: ArrayLike) -> np.ndarray:
        return np.searchsorted(self.classes_, np.asarray(y))[:, None]

    def predict(self, X: ArrayLike) -> np.ndarray:
        chosen = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[chosen])


class TreeRegression(MultiOutputMixin, RegressorMixin, TreeModel):
    """Trees learn standardised targets, since they split in single precision or with tolerances."""

    def _encode(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        with kept_warning_filters():
            x, values = validate_data(self, coded(self, X, True), y, multi_output=True, **_ACCEPTED)
        targets = np.asarray(values, np.float64).reshape(len(x), -1)
        self.flat_, self.n_outputs_ = values.ndim == 1, targets.shape[1]
        unit = np.abs(targets).max(axis=0).clip(1e-300)  # Their squares might overflow or vanish.
        self.mean_, spread = unit * (targets / unit).mean(0), unit * (targets / unit).std(0)
        self.scale_ = np.where(np.ptp(targets, axis=0), spread, 1)
        return x, self._targets(targets)

    def _targets(self, y: ArrayLike) -> np.ndarray:
        return np.asarray((np.reshape(y, (-1, self.n_outputs_)) - self.mean_) / self.scale_)

    def _decode(self, scores: np.ndarray) -> np.ndarray:
        values = scores * self.scale_ + self.mean_
        return np.asarray(values[:, 0] if self.flat_ else values)

    def _decode_graph(self, graph: Graph, scores: str) -> str:
        return graph.op("Add", graph.op("Mul", scores, self.scale_), self.mean_)


def row_weights(sample_weight: ArrayLike | None, rows: int) -> np.ndarray:
    weights = np.ones(rows) * (1 if sample_weight is None else np.asarray(sample_weight))
    if weights.shape != (rows,) or not (weights.min() >= 0 and 0 < weights.max() < np.inf):
        raise ValueError(f"sample_weight must be {rows} weights of zero or more, and not all zero.")
    return weights
