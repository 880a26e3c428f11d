"""The features of a table's encoders, in the form that suits a learner."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import onnx
from sklearn.base import BaseEstimator, TransformerMixin

from wingspan.arrays import Floats, Index
from wingspan.features.text_scores import MOST_SCORES
from wingspan.graph import Graph
from wingspan.tasks import Task

Shape = Literal["balanced", "whole", "summary"]

_LENGTH = 3.0  # As for n-grams, so that one penalty suits numbers and embeddings alike.
_COMPONENTS = 12
_STEPS = 64.0  # A summary is rounded to this many steps in 1.
_PENALTIES = np.logspace(-2, 3, 11)


class EmbeddingView(TransformerMixin, BaseEstimator):
    """Keeps the features at `own`, and follows them with numbers from each span of embeddings.

    `shape` says what becomes of a span. `whole` passes it on. `balanced` scales it to weigh
    as much as a few numbers do. `summary` gives its leading principal components, and a ridge
    regression on it for each of the task's outputs. In `fit_transform`, each row is scored by a
    regression without the validation rows of its fold, as a new row would be.
    """

    def __init__(
        self,
        feature_types: Sequence[str],
        own: Index,
        spans: Sequence[slice],
        shape: Shape,
        task: Task,
        folds: Sequence[tuple[Index, Index]] = (),
    ) -> None:
        self.feature_types = feature_types
        self.own = own
        self.spans = spans
        self.shape = shape
        self.task = task
        self.folds = folds

    @property
    def feature_types_out(self) -> list[str]:
        widths = [span.stop - span.start for span in self.spans]
        if self.shape == "summary":
            widths = [min(width, _COMPONENTS) + self._scores for width in widths]
        kind = "ramp" if self.shape == "balanced" else "number"  # A ramp is not scaled again.
        return [self.feature_types[j] for j in self.own] + [kind] * sum(widths)

    def fit_transform(self, X: Floats, y: np.ndarray) -> Floats:
        self.means_: list[Floats] = []
        self.weights_: list[Floats] = []  # A factor for each feature, or else a matrix.
        parts = [X[:, self.own]]
        for span in self.spans:
            mean, spread = X[:, span].mean(axis=0), X[:, span].std(axis=0)
            varies = spread > 1e-7 * np.abs(mean)
            length = 1 if self.shape == "whole" else _LENGTH / np.sqrt(max(1, varies.sum()))
            weights = varies * length / np.where(varies, spread, 1)
            values = (X[:, span] - mean) * weights
            if self.shape == "summary":
                directions, values = self._summary(values, y)
                weights = weights[:, None] * directions
            self.means_.append(mean)
            self.weights_.append(weights)
            parts.append(values)
        return np.hstack(parts)

    def fit(self, X: Floats, y: np.ndarray) -> Self:
        self.fit_transform(X, y)
        return self

    def transform(self, X: Floats) -> Floats:
        apply = np.matmul if self.shape == "summary" else np.multiply
        steps = zip(self.spans, self.means_, self.weights_, strict=True)
        parts = [self._rounded(apply(X[:, span] - mean, weights)) for span, mean, weights in steps]
        return np.hstack([X[:, self.own], *parts])

    def to_onnx(self) -> onnx.ModelProto:
        graph = Graph()
        x = graph.input("x", np.float64, ["batch", len(self.feature_types)])
        parts = [graph.op("Gather", x, self.own.astype(np.int64), axis=1)] if len(self.own) else []
        for span, mean, weights in zip(self.spans, self.means_, self.weights_, strict=True):
            centred = graph.op("Sub", graph.op("Slice", x, [span.start], [span.stop], [1]), mean)
            if self.shape == "summary":
                steps = graph.op(
                    "Round", graph.op("Mul", graph.op("MatMul", centred, weights), _STEPS)
                )
                parts.append(graph.op("Div", steps, _STEPS))
            else:
                parts.append(graph.op("Mul", centred, weights))
        y = graph.op("Concat", *parts, axis=1)
        graph.output("y", y, np.float64, ["batch", len(self.feature_types_out)])
        return graph.model()

    @property
    def _scores(self) -> int:
        return min(self.task.outputs, MOST_SCORES) if self.folds else 0

    def _rounded(self, values: Floats) -> Floats:
        """Round a summary, so that a tree's threshold seldom lies within an encoder's rounding."""
        return np.rint(values * _STEPS) / _STEPS if self.shape == "summary" else values

    def _summary(self, x: Floats, y: np.ndarray) -> tuple[Floats, Floats]:
        """Return the directions of the summary, and its values for these centred rows."""
        gram = x.T @ x
        sizes, axes = np.linalg.eigh(gram)
        leading = axes[:, ::-1][:, :_COMPONENTS]
        if not self._scores:
            return leading, self._rounded(x @ leading)
        targets = self.task.as_numbers(y, self._scores)
        targets = (targets - targets.mean(axis=0)) / np.maximum(targets.std(axis=0), 1e-300)
        moments = x.T @ targets
        ridge = _best_penalty(sizes, axes.T @ moments, targets) * np.eye(len(gram))
        coefficients = np.linalg.solve(gram + ridge, moments)
        scores = x @ coefficients
        for _, valid in self.folds:
            held = x[valid]
            others = gram - held.T @ held + ridge, moments - held.T @ targets[valid]
            scores[valid] = held @ np.linalg.solve(*others)
        return np.hstack([leading, coefficients]), self._rounded(np.hstack([x @ leading, scores]))


def _best_penalty(sizes: Floats, moments: Floats, targets: Floats) -> float:
    """Choose by generalised cross-validation. `moments` are along the Gram matrix's own axes."""
    shrunk = 1 / (sizes + _PENALTIES[:, None])
    explained = (2 * shrunk - sizes * shrunk**2) @ np.sum(moments**2, axis=1)
    freedom = np.maximum(len(targets) - 1 - shrunk @ sizes, 1e-9)
    return float(_PENALTIES[np.argmin((np.sum(targets**2) - explained) / freedom**2)])
