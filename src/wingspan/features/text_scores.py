"""Free text as a few numbers, for learners that cannot take thousands of n-grams."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import ridge_regression

from wingspan.arrays import Floats, Index
from wingspan.data.table.text import text_spans
from wingspan.evaluation.splits import Fold, parts_of
from wingspan.features.tfidf import TfIdf, add_dense, placing
from wingspan.graph import Graph
from wingspan.tasks import Task

MOST_SCORES = 12


@dataclass(frozen=True)
class _ColumnModel:
    """What was learned of one text column."""

    span: slice
    tfidf: TfIdf
    coefficients: NDArray[np.float32]  # A row for each of the tfidf's columns, and one of zeros.
    flagged: Index  # Columns of the tfidf.


class TextScores(TransformerMixin, BaseEstimator):
    """Replaces each text column's slots with numbers, which follow all other features.

    They are a ridge regression on all its n-grams for each of the task's outputs (classes or
    targets, and a dozen at most), and `flags` indicators of the n-grams that tell most about those.

    `fit_transform` scores each row by regressions that have not seen it, as new rows are scored.
    They leave out the validation rows of each of `folds` in turn, and then any other rows. Without
    folds, the rows are dealt into five parts, in which equal texts stay together.
    """

    def __init__(
        self,
        feature_types: Sequence[str],
        task: Task,
        folds: Sequence[Fold] = (),
        flags: int = 24,
    ) -> None:
        self.feature_types = feature_types
        self.task = task
        self.folds = folds
        self.flags = flags

    @property
    def feature_types_out(self) -> list[str]:
        added = len(text_spans(self.feature_types)) * (self._scores + self.flags)
        return [*(kind for kind in self.feature_types if kind != "text"), *["number"] * added]

    def fit(self, X: Floats, y: np.ndarray) -> Self:
        self.others_ = np.flatnonzero(np.array(self.feature_types) != "text").astype(np.int64)
        self.summaries_ = []
        targets = self._targets(y)
        for span in text_spans(self.feature_types):
            tfidf = TfIdf.learn(X[:, span])
            vectors = tfidf.vectors(X[:, span])
            coefficients = np.pad(_ridge(vectors, targets), [(0, 1), (0, 0)]).astype(np.float32)
            flagged = _most_telling(vectors.sign(), targets)[: self.flags]
            self.summaries_.append(_ColumnModel(span, tfidf, coefficients, flagged))
        return self

    def transform(self, X: Floats) -> Floats:
        return self._features(X, None)

    def fit_transform(self, X: Floats, y: np.ndarray) -> Floats:
        return self.fit(X, y)._features(X, self._targets(y))

    def to_onnx(self) -> onnx.ModelProto:
        graph = Graph()
        x = graph.input("x", np.float64, ["batch", len(self.feature_types)])
        parts = [graph.op("Gather", x, self.others_, axis=1)]
        for summary in self.summaries_:
            places, values = summary.tfidf.add_entries(graph, x, summary.span)
            rows = graph.cast(graph.op("Gather", summary.coefficients, places), np.float64)
            scores = graph.op("MatMul", graph.op("Unsqueeze", values, [1]), rows)
            flag = placing(summary.flagged, summary.tfidf.width)
            flag[flag == len(summary.flagged)] = self.flags
            ones = graph.op("Sign", values)
            flags = add_dense(graph, graph.op("Gather", flag, places), ones, self.flags)
            parts += [graph.op("Squeeze", scores, [1]), flags]
        y = graph.op("Concat", *parts, axis=1)
        graph.output("y", y, np.float64, ["batch", len(self.feature_types_out)])
        return graph.model()

    @property
    def _scores(self) -> int:
        return min(self.task.outputs, MOST_SCORES)

    def _targets(self, y: np.ndarray) -> Floats:
        """Return a standardised column for each score."""
        centred = self.task.as_numbers(y, self._scores)
        centred = centred - centred.mean(axis=0)
        return np.asarray(centred / np.where(centred.any(axis=0), centred.std(axis=0), 1))

    def _features(self, X: Floats, targets: Floats | None) -> Floats:
        parts = [X[:, self.others_]]
        for summary in self.summaries_:
            vectors = summary.tfidf.vectors(X[:, summary.span])
            scores = vectors @ summary.coefficients[:-1]
            if targets is not None:
                part = self._parts(X[:, summary.span])
                for own in part == np.unique(part)[:, None]:
                    scores[own] = vectors[own] @ _ridge(vectors[~own], targets[~own])
            flags = vectors[:, summary.flagged].sign().toarray()
            parts += [scores, np.pad(flags, [(0, 0), (0, self.flags - flags.shape[1])])]
        return np.hstack(parts)

    def _parts(self, slots: Floats) -> Index:
        if not self.folds:
            return np.asarray(np.unique(np.nansum(slots**2, axis=1), return_inverse=True)[1] % 5)
        return parts_of(self.folds, len(slots))


def _ridge(vectors: Any, targets: Floats) -> Floats:
    """Of shape (n-grams, targets). A few iterations come close enough for a feature."""
    if not vectors.nnz:
        return np.zeros((vectors.shape[1], targets.shape[1]))
    # Centred again, or a part's scores would give away its own mean.
    centred = targets - targets.mean(axis=0)
    found = ridge_regression(vectors, centred, 1.0, solver="lsqr", tol=1e-2, max_iter=20)
    return np.asarray(found.reshape(targets.shape[1], -1).T)


def _most_telling(present: Any, targets: Floats) -> Index:
    """The n-grams in order of their greatest correlation with a target."""
    counts = present.sum(axis=0)
    spread = np.sqrt(1 + counts * (1 - counts / len(targets)))
    return np.argsort(-np.abs(present.T @ targets).max(axis=1) / spread, kind="stable")
