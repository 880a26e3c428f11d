"""The best cut on one feature."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from wingspan.errors import OptionError
from wingspan.features.categories import indicator_names
from wingspan.graph import Graph
from wingspan.linear._base import NEVER
from wingspan.linear._classifier import ScoringClassifier
from wingspan.linear._design import TrainingSet, cut_between, dense
from wingspan.linear._types import Floats, Ints, Matrix
from wingspan.pacing import is_out_of_time

_MAX_CELLS = 2**22  # Where cuts times classes are more, only evenly spaced cuts are tried.


@dataclass(eq=False, repr=False)
class ThresholdClassifier(ScoringClassifier):
    """Cut one feature where the fewest rows are misclassified. Each side takes its majority.

    Parameters
    ----------
    feature : The column to cut, by position from 0 or by name. By default, the best one.
    class_weight : "balanced", or a factor for each class's rows.
    max_seconds : No more columns are tried after about this long.

    Attributes
    ----------
    feature_, threshold_ : The column's position, and the cut: midway between two of its values,
        or infinite if it has only one. Of cuts with equal error, the purest is taken.
    proba_ : The classes' smoothed shares at or below the cut, and above it.
    error_ : The share of the training weight that is misclassified.

    >>> model = ThresholdClassifier().fit([[5, 1], [4, 2], [5, 6], [4, 7]], list("aabb"))
    >>> model.feature_, model.threshold_
    (1, 4.0)
    """

    feature: int | str | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # Two sides cannot name three classes.
        return tags

    def _fit(self, data: TrainingSet) -> None:
        x, labels, weight = data.design.x, data.y, data.weight
        totals, features = np.bincount(labels, weight), self._features()
        best: tuple[float, float] = (np.inf, np.inf)
        self.feature_, self.threshold_, below = features[0], np.inf, totals
        for j, cuts, table in _tables(x, features, labels, weight):
            lower = np.cumsum(table, axis=0)[:-1]
            sides = np.stack([lower, (totals - lower).clip(0)]) / totals.sum()
            # Rounding keeps the order in which weights were added from breaking ties.
            errors = (1 - sides.max(axis=2).sum(axis=0)).round(12)
            if not len(errors) or errors.min() > best[0]:
                continue
            tied = np.flatnonzero(errors == errors.min())
            masses = sides[:, tied].sum(axis=2).clip(1e-300)
            impurity = -(np.square(sides[:, tied]).sum(axis=2) / masses).sum(axis=0).round(12)
            if (score := (errors.min(), impurity.min())) < best:
                at = tied[impurity.argmin()]
                best, self.feature_, self.threshold_, below = score, j, float(cuts[at]), lower[at]
        units, self.column_units_ = self.column_units_, None
        self.threshold_ *= 1.0 if units is None else float(units[self.feature_])
        counts = np.stack([below, (totals - below).clip(0)])
        self.error_ = float(1 - counts.max(axis=1).sum() / totals.sum())
        counts[:, totals > 0] += min(1.0, totals.sum() / 20) / len(totals)
        self.proba_ = counts / counts.sum(axis=1, keepdims=True)

    def _features(self) -> list[int]:
        names: list[Any] = indicator_names(self)
        positions: list[Any] = list(range(len(names)))
        if self.feature is None:
            return positions
        for known in (names, positions):
            if self.feature in known:
                return [known.index(self.feature)]
        raise OptionError(
            f"feature must be a column's name or from 0 to {positions[-1]}, not {self.feature!r}."
        )

    def _log_proba(self) -> Floats:
        never = np.full(self.proba_.shape, -NEVER)
        return np.asarray(np.log(self.proba_, out=never, where=self.proba_ > 0))

    def _scores(self, x: Matrix) -> Floats:
        values = dense(x[:, [self.feature_]])[:, 0]
        return np.asarray(self._log_proba()[(values > self.threshold_).astype(np.intp)])

    def _score_graph(self, graph: Graph, x: str) -> str:
        column = graph.op("Gather", x, np.array(self.feature_, np.int64), axis=1)
        side = graph.cast(graph.op("Greater", column, self.threshold_), np.int64)
        return graph.op("Gather", self._log_proba(), side, axis=0)


def _tables(
    x: Matrix, features: list[int], labels: Ints, weight: Floats
) -> Iterator[tuple[int, Floats, Floats]]:
    """Yield each column, its possible cuts in order, and each class's weight between them."""
    totals, counted = np.bincount(labels, weight), weight > 0
    n_counted, rows = int(counted.sum()), np.flatnonzero(counted)
    if not isinstance(x, np.ndarray):
        x = sparse.csc_array(x)
        x.sum_duplicates()
    for j in features:
        if j != features[0] and is_out_of_time():
            return
        if not isinstance(x, np.ndarray):
            entries = slice(x.indptr[j], x.indptr[j + 1])
            rows, values = x.indices[entries], x.data[entries]
            rows, values = rows[counted[rows]], values[counted[rows]]
            if not len(rows):
                continue
        else:
            values = x[rows, j]
        # Rows that a sparse column does not list share one more entry, of zero.
        unlisted = np.zeros(1 if len(rows) < n_counted else 0)
        levels, rank = np.unique(np.append(values, unlisted), return_inverse=True)
        step = 1 + len(levels) * len(totals) // _MAX_CELLS
        cuts, rank = cut_between(levels[step - 1 : -1 : step], levels[step::step]), rank // step
        cells = rank[: len(rows)] * len(totals) + labels[rows]
        table = np.bincount(cells, weight[rows], (len(cuts) + 1) * len(totals))
        table = table.reshape(-1, len(totals))
        if len(unlisted):
            table[rank[-1]] += totals - table.sum(axis=0)
        yield j, cuts, np.asarray(table, np.float64)
