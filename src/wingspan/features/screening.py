"""For very wide tables: keeping only the numbers that follow the target most closely."""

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

    def __init__(self, feature_types: Sequence[str], task: Task) -> None:
        self.task = task
        self.feature_types = feature_types

    @property
    def feature_types_out(self) -> list[str]:
        return [kind for kind in self.feature_types if kind != "number"] + ["number"] * _KEPT

    def fit(self, X: Floats, y: np.ndarray) -> Self:
        rows, is_number = (
            slice(None, None, 1 + X.size // _MOST_CELLS),
            np.equal(self.feature_types, "number"),
        )
        goals = self.task.as_numbers(y[rows], 100)
        strength = np.sum((standardised(goals).T @ standardised(X[rows])) ** 2, axis=0)
        best = np.argsort(np.where(is_number, -strength, np.inf), kind="stable")[:_KEPT]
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
