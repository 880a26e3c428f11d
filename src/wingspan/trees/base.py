"""What boosted trees and forests share: checks of their input, and the coding of their targets."""

import numpy as np
import onnx
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from wingspan.graph import Graph

FEWEST_ROWS = 3  # A leaf or a bin of fewer rows would give away their values.
_ACCEPTED = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}


class TreeModel(BaseEstimator):
    """An estimator whose scores are sums of leaves. NaN in its input is a missing value."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, reset=False, **_ACCEPTED))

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
        """Check the training data, and return X and each row's position in `classes_`."""
        x, labels = validate_data(self, X, y, **_ACCEPTED)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        self.n_outputs_ = len(self.classes_)
        if self.n_outputs_ < 2:
            raise ValueError("The labels hold only one class; at least two are needed.")
        return x, codes

    def predict(self, X: ArrayLike) -> np.ndarray:
        chosen = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[chosen])


class TreeRegression(MultiOutputMixin, RegressorMixin, TreeModel):
    """Trees learn standardised targets, since they split in single precision or with tolerances."""

    def _encode(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Check the training data, and return X and a column for each target."""
        x, values = validate_data(self, X, y, multi_output=True, **_ACCEPTED)
        targets = np.asarray(values, np.float64).reshape(len(x), -1)
        self.flat_, self.n_outputs_ = values.ndim == 1, targets.shape[1]
        self.mean_, self.scale_ = mean_and_scale(targets)
        return x, targets

    def _decode(self, scores: np.ndarray) -> np.ndarray:
        values = scores * self.scale_ + self.mean_
        return np.asarray(values[:, 0] if self.flat_ else values)

    def _decode_graph(self, graph: Graph, scores: str) -> str:
        return graph.op("Add", graph.op("Mul", scores, self.scale_), self.mean_)


def mean_and_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, or 1 if it is constant, at any magnitude."""
    unit = np.abs(values).max(axis=0).clip(np.finfo(float).tiny)
    small = values / unit
    return small.mean(axis=0) * unit, np.where(np.ptp(small, axis=0), small.std(axis=0) * unit, 1)


def row_weights(sample_weight: ArrayLike | None, rows: int) -> np.ndarray:
    weights = np.ones(rows) * (1 if sample_weight is None else np.asarray(sample_weight))
    if weights.shape != (rows,) or weights.min() < 0 or not weights.any():
        raise ValueError(f"sample_weight must be {rows} weights of zero or more, and not all zero.")
    return np.asarray(check_array(weights, ensure_2d=False, input_name="sample_weight"))
