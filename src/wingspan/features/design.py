"""The design matrix for linear learners: scaled numbers, gaps, one-hot levels and n-grams."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import onnx
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin

from wingspan.arrays import Floats
from wingspan.data.table.text import text_spans
from wingspan.features.tfidf import TfIdf, add_dense
from wingspan.graph import Graph

_BLOCK = 16_384
_TEXT_LENGTH = 3.0  # Of a text's vector, so that the penalty that suits numbers suits n-grams too.


class Design(TransformerMixin, BaseEstimator):
    """Turns a schema's matrix into one with no gaps or codes. `feature_types` is the schema's."""

    def __init__(self, feature_types: Sequence[str], max_levels: int = 500) -> None:
        self.feature_types = feature_types
        self.max_levels = max_levels  # Per column; rarer levels share the all-zero code.

    def fit(self, X: Floats, y: object = None) -> Self:
        is_number = np.isin(self.feature_types, ["number", "ramp"])
        self.numbers_ = np.flatnonzero(is_number)
        statistics, incomplete = [], []
        for j in self.numbers_.tolist():
            present = X[~np.isnan(X[:, j]), j]
            is_ramp = (
                self.feature_types[j] == "ramp"
            )  # Its number shows the gap, and sets no scale.
            if len(present) < len(X) and not is_ramp:
                incomplete.append(j)
            present = present if len(present) else np.zeros(1)
            reach = np.ptp(present)  # Squares of tiny values would vanish. A constant becomes zero.
            spread = reach * np.std(present / reach) if reach > np.finfo(float).tiny else np.inf
            statistics.append((np.median(present), present.mean(), 1 if is_ramp else spread))
        self.fill_, self.mean_, self.scale_ = np.array(statistics).reshape(-1, 3).T.copy()
        self.incomplete_ = np.array(incomplete, dtype=np.int64)

        self.levels_ = {}
        for j in np.flatnonzero(~is_number & (np.array(self.feature_types) != "text")).tolist():
            counts = np.bincount(X[~np.isnan(X[:, j]), j].astype(np.intp))
            self.levels_[j] = self._commonest(counts)
        self.width_ = len(self.numbers_) + len(incomplete) + sum(map(len, self.levels_.values()))
        self.tfidfs_ = [(span, TfIdf.learn(X[:, span])) for span in text_spans(self.feature_types)]
        self.width_ += sum(tfidf.width for _, tfidf in self.tfidfs_)
        return self

    def _commonest(self, counts: np.ndarray) -> Floats:
        common = np.argsort(-counts, kind="stable")[: self.max_levels]
        return np.sort(common[counts[common] > 0]).astype(np.float64)

    def transform(self, X: Floats) -> Any:
        """A dense array, or a sparse one where most entries would be zero."""
        blocks = (slice(start, start + _BLOCK) for start in range(0, len(X), _BLOCK))
        if self.tfidfs_ or self.width_ > 3 * (len(self.feature_types) + len(self.incomplete_)):
            return sparse.vstack([self._sparse(X[block]) for block in blocks], format="csr")
        design = np.zeros((len(X), self.width_))
        for block in blocks:
            numbers, (rows, columns) = self._numbers(X[block]), self._ones(X[block])
            design[block, : numbers.shape[1]] = numbers
            design[block][rows, numbers.shape[1] + columns] = 1
        return design

    def to_onnx(self) -> onnx.ModelProto:
        graph = Graph()
        x = graph.input("x", np.float64, ["batch", len(self.feature_types)])
        parts = []
        if len(self.numbers_):
            numbers = graph.op("Gather", x, self.numbers_.astype(np.int64), axis=1)
            filled = graph.op("Where", graph.op("IsNaN", numbers), self.fill_, numbers)
            parts.append(graph.op("Div", graph.op("Sub", filled, self.mean_), self.scale_))
        if len(self.incomplete_):
            missing = graph.op("IsNaN", graph.op("Gather", x, self.incomplete_, axis=1))
            parts.append(graph.cast(missing, np.float64))
        if self.levels_:
            origin = np.repeat(list(self.levels_), list(map(len, self.levels_.values())))
            codes = graph.op("Gather", x, origin.astype(np.int64), axis=1)
            hot = graph.op("Equal", codes, np.concatenate(list(self.levels_.values())))
            parts.append(graph.cast(hot, np.float64))
        for span, tfidf in self.tfidfs_:
            places, values = tfidf.add_entries(graph, x, span)
            parts.append(
                add_dense(graph, places, graph.op("Mul", values, _TEXT_LENGTH), tfidf.width)
            )
        graph.output("y", graph.op("Concat", *parts, axis=1), np.float64, ["batch", self.width_])
        return graph.model()

    def _numbers(self, X: Floats) -> Floats:
        numbers = X.take(self.numbers_, axis=1).astype(np.float64, copy=False)
        np.copyto(numbers, self.fill_, where=np.isnan(numbers))
        numbers -= self.mean_
        numbers /= self.scale_
        return (
            np.hstack([numbers, np.isnan(X[:, self.incomplete_])])
            if len(self.incomplete_)
            else numbers
        )

    def _ones(self, X: Floats) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of the ones in the one-hot part."""
        rows, columns, offset = [np.empty(0, np.int32)], [np.empty(0, np.int32)], 0
        for j, levels in self.levels_.items():
            place = np.searchsorted(levels, X[:, j])
            known = np.flatnonzero(np.append(levels, np.nan)[place] == X[:, j])
            rows.append(known.astype(np.int32))
            columns.append((offset + place[known]).astype(np.int32))
            offset += len(levels)
        return np.concatenate(rows), np.concatenate(columns)

    def _sparse(self, X: Floats) -> Any:
        numbers, ones = self._numbers(X), self._ones(X)
        shape = (len(X), sum(map(len, self.levels_.values())))
        hot = sparse.csr_array((np.ones(len(ones[0])), ones), shape=shape)
        texts = [_TEXT_LENGTH * tfidf.vectors(X[:, span]) for span, tfidf in self.tfidfs_]
        return sparse.hstack([sparse.csr_array(numbers), hot, *texts], format="csr")
