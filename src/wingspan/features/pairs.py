"""Sums, differences and ratios of two columns, along which a tree can then cut."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, Self

import numpy as np
import onnx
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from wingspan.arrays import Floats
from wingspan.graph import Graph
from wingspan.tasks import Task

_ROWS, _CELLS = 4000, 1_000_000  # The pairs are chosen on no more than these.
_MOST_COLUMNS, MOST_PAIRS = 10, 20
_LEAST_VALUES = 25
_SUM, _DIFFERENCE, _RATIO = 1, -1, 0  # The factor on the second column.


def measurements(X: Floats, feature_types: Sequence[str]) -> Iterator[int]:
    """Yield the columns that are numbers with many values."""
    few, numbers = (
        X[:: 1 + len(X) // _ROWS],
        np.flatnonzero(np.array(feature_types) == "number").tolist(),
    )
    return (j for j in numbers if len(np.unique(few[:, j])) >= _LEAST_VALUES)


class Pairs(TransformerMixin, BaseEstimator):
    """Appends the pairs that a small forest splits on most.

    `feature_types` is the schema's. A ratio is given as a / (|a| + |b|), which orders positive rows
    as a / b does and is bounded.
    """

    def __init__(self, feature_types: Sequence[str], task: Task, random_state: int = 0) -> None:
        self.task = task
        self.feature_types = feature_types
        self.random_state = random_state

    def fit(self, X: Floats, y: np.ndarray) -> Self:
        rows = np.random.default_rng(self.random_state).permutation(len(X))
        rows = rows[: min(_ROWS, max(200, _CELLS // X.shape[1]))]
        X, y = X[rows], y[rows]
        columns = list(measurements(X, self.feature_types))
        if len(columns) > _MOST_COLUMNS:
            used = self._use(X, y, 10)
            columns = sorted(columns, key=lambda j: -used[j])[:_MOST_COLUMNS]
        pairs = []
        for a, b in combinations(columns, 2):
            # Otherwise the wider column would drown the other.
            if np.nanstd(X[:, b]) / 8 < np.nanstd(X[:, a]) < 8 * np.nanstd(X[:, b]):
                pairs += [(a, b, _SUM), (a, b, _DIFFERENCE)]
            if np.nanmin(X[:, [a, b]]) > 0:
                pairs.append((a, b, _RATIO))
        self.pairs_ = np.array(pairs, np.int64).reshape(-1, 3)
        if len(pairs) > MOST_PAIRS:
            used = self._use(self.transform(X), y, 20)[X.shape[1] :]
            self.pairs_ = self.pairs_[np.argsort(-used, kind="stable")[:MOST_PAIRS]]
        return self

    def transform(self, X: Floats) -> Floats:
        first, second, factor = self.pairs_.T
        a, b = X[:, first], X[:, second]
        size = np.where(factor == _RATIO, np.abs(a) + np.abs(b), 1)
        with np.errstate(invalid="ignore"):  # The ratio of two zeros is a missing value.
            return np.hstack([X, (a + factor * b) / size])

    def to_onnx(self) -> onnx.ModelProto:
        graph, (first, second, factor) = Graph(), self.pairs_.T
        y = x = graph.input("x", np.float64, ["batch", len(self.feature_types)])
        if len(factor):
            a, b = (graph.op("Gather", x, columns, axis=1) for columns in (first, second))
            size = graph.op("Add", graph.op("Abs", a), graph.op("Abs", b))
            size = graph.op("Where", factor == _RATIO, size, 1.0)
            mixed = graph.op("Add", a, graph.op("Mul", b, factor.astype(np.float64)))
            y = graph.op("Concat", x, graph.op("Div", mixed, size), axis=1)
        graph.output("y", y, np.float64, ["batch", len(self.feature_types) + len(factor)])
        return graph.model()

    def _use(self, X: Floats, y: np.ndarray, trees: int) -> Any:
        """Each column's share of a forest's gain. Ranks keep outliers from hiding a column."""
        kind = self.task.pick(ExtraTreesClassifier, ExtraTreesRegressor)
        if kind is ExtraTreesRegressor:
            y = ((y - y.mean(axis=0)) / np.where(np.ptp(y, axis=0), y.std(axis=0), 1)).squeeze()
        forest = kind(trees, max_features=0.3, min_samples_leaf=5, random_state=self.random_state)
        return forest.fit(pd.DataFrame(X).rank().to_numpy(), y).feature_importances_


class PaddedPairs(Pairs):
    """Always appends the same number of columns, which a later step needs to know ahead."""

    @property
    def feature_types_out(self) -> list[str]:
        return [*self.feature_types, *["number"] * MOST_PAIRS]

    def fit(self, X: Floats, y: np.ndarray) -> Self:
        super().fit(X, y)
        zeros = np.tile([0, 0, _DIFFERENCE], (MOST_PAIRS - len(self.pairs_), 1))
        self.pairs_ = np.vstack([self.pairs_, zeros])
        return self
