"""Keeping only some columns: those that follow the target most closely, or a given run of them."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import onnx
from sklearn.base import BaseEstimator, TransformerMixin

from wingspan.arrays import Floats
from wingspan.evaluation.variables import standardised
from wingspan.graph import Graph
from wingspan.tasks import Task

_KEPT = 60
_MOST_CELLS = 10_000_000  # The columns are chosen on no more cells than these.


class Screen(TransformerMixin, BaseEstimator):
    """Keeps the numbers that correlate most with a class or target, after all other columns."""

    def __init__(self, feature_types: Sequence[str], task: Task, kept: int = _KEPT) -> None:
        self.kept = kept
        self.task = task
        self.feature_types = feature_types

    @property
    def feature_types_out(self) -> list[str]:
        return [kind for kind in self.feature_types if kind != "number"] + ["number"] * min(
            self.kept, len(self.feature_types)
        )

    def fit(self, X: Floats, y: np.ndarray) -> Self:
        rows, is_number = (
            slice(None, None, 1 + X.size // _MOST_CELLS),
            np.equal(self.feature_types, "number"),
        )
        goals = self.task.as_numbers(y[rows], 100)
        strength = np.sum((standardised(goals).T @ standardised(X[rows])) ** 2, axis=0)
        best = np.argsort(np.where(is_number, -strength, np.inf), kind="stable")[: self.kept]
        self.columns_ = np.append(np.flatnonzero(~is_number), best).astype(np.int64)
        return self

    def transform(self, X: Floats) -> Floats:
        return X.take(self.columns_, axis=1)

    def to_onnx(self) -> onnx.ModelProto:
        graph = Graph()
        x = graph.input("x", np.float64, ["batch", len(self.feature_types)])
        kept = graph.op("Gather", x, self.columns_, axis=1)
        graph.output("y", kept, np.float64, ["batch", len(self.columns_)])
        return graph.model()


class Span(TransformerMixin, BaseEstimator):
    """Keeps a run of columns, such as the features of one encoder."""

    def __init__(self, start: int, stop: int) -> None:
        self.start = start
        self.stop = stop

    def fit(self, X: Floats, y: np.ndarray) -> Self:
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X: Floats) -> Floats:
        return np.ascontiguousarray(X[:, self.start : self.stop])

    def to_onnx(self) -> onnx.ModelProto:
        graph = Graph()
        x = graph.input("x", np.float64, ["batch", self.n_features_in_])
        kept = graph.op("Slice", x, [self.start], [self.stop], [1])
        graph.output("y", kept, np.float64, ["batch", self.stop - self.start])
        return graph.model()
