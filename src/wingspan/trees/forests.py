"""Forests of extremely randomised trees (Geurts, Ernst and Wehenkel, 2006).

The trees are grown on each value's quantile bin, so a column's units, offset and outliers do not
matter. Their thresholds are then given back in the column's own units.
"""

import math
import time
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from wingspan.graph import Graph
from wingspan.pacing import check_graph_size, has_passed, is_stopped
from wingspan.privacy import FEWEST_ROWS
from wingspan.process_state import kept_warning_filters
from wingspan.trees import base
from wingspan.trees.base import TreeClassification, TreeModel, TreeRegression
from wingspan.trees.ensemble import LEAF_BYTES, add_ensemble, from_scikit_learn

# One tree cannot be interrupted. These bound its rows, and its rows times the columns tried.
_MOST_ROWS, _MOST_CELLS = 50_000, 2_000_000
# A tree's time and memory grow with its outputs. Beyond this many it is grown on a random
# projection of them (Joly, Geurts and Wehenkel, 2014).
_MOST_OUTPUTS = 32


class _Grown(NamedTuple):
    """For each node, `values` has a row of numbers, and `outputs` the sums that they add to."""

    estimator: ExtraTreeClassifier | ExtraTreeRegressor
    values: np.ndarray
    outputs: np.ndarray


@dataclass(eq=False, repr=False, kw_only=True)
class _Forest(TreeModel):
    """Average trees whose thresholds are drawn at random. NaN is a missing value.

    Parameters
    ----------
    n_estimators : The most trees.
    max_features : The share of the columns that each split chooses from. By default it is half,
        but at least 12 columns, and fewer in a large and wide table.
    min_samples_leaf : By default 3, or 4 with many rows. Smaller leaves give away training rows.
    max_leaves : No tree is added once the forest has this many leaves, which bounds its file.
    max_seconds : No tree is added after this long.
    """

    n_estimators: int = 100
    max_features: float | None = None
    min_samples_leaf: int | None = None
    max_leaves: int = 120_000
    max_seconds: float | None = None
    random_state: int = 0

    def _tree(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, **settings: int) -> _Grown:
        """Grow a regression tree, whose leaves hold the means of the columns of `y`."""
        width, seed = y.shape[1], settings["random_state"]
        goals = y @ _projection(width, seed) if width > _MOST_OUTPUTS else y
        tree = ExtraTreeRegressor(**settings).fit(x, goals, weights)
        leaf, nodes = tree.apply(x, check_input=False), tree.tree_.node_count
        sums = np.column_stack([np.bincount(leaf, weights * column, nodes) for column in y.T])
        means = sums / np.bincount(leaf, weights, nodes).clip(np.finfo(float).tiny)[:, None]
        return _Grown(tree, means, np.broadcast_to(np.arange(y.shape[1]), means.shape))

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        X, y = self._encode(X, y)
        if self.n_estimators < 1:
            raise ValueError("n_estimators must be 1 or more.")
        deadline = time.monotonic() + (self.max_seconds or math.inf)
        self.n_sums_ = self.n_outputs_ if self.n_outputs_ > 2 else y.shape[1]
        weights = base.row_weights(sample_weight, len(X))
        size, columns = min(len(X), _MOST_ROWS), X.shape[1]
        tried = min(max(12, round(columns / 2)), _MOST_CELLS // size)
        if self.max_features is not None:
            tried = max(2, round(self.max_features * columns))
        fewest = self.min_samples_leaf or max(FEWEST_ROWS, 1 + size // 15_000)
        each = size / fewest * y.shape[1]
        most = min(self.n_estimators * each, self.max_leaves + each)
        check_graph_size(most * LEAF_BYTES, "Lower max_leaves, or raise min_samples_leaf.")

        x, leaves = np.zeros(X.shape, np.float32, order="F"), 0
        self.edges_ = [np.array([np.inf])] * columns
        for j in range(columns):
            if j and is_stopped():  # The other columns stay in one bin, so no tree splits on them.
                break
            self.edges_[j] = _bin_edges(X[:: -(-len(X) // size), j])
            x[:, j] = _bins(X[:, j], self.edges_[j])
        rng = np.random.default_rng(self.random_state)
        self.trees_: list[_Grown] = []
        while len(self.trees_) < self.n_estimators and leaves < self.max_leaves:
            rows = slice(None) if size == len(x) else rng.choice(len(x), size, replace=False)
            settings = {"max_features": min(tried, columns), "min_samples_leaf": fewest}
            settings["random_state"] = int(rng.integers(2**31))
            with kept_warning_filters():
                self.trees_.append(self._tree(x[rows], y[rows], weights[rows], **settings))
            leaves += self.trees_[-1].estimator.get_n_leaves() * y.shape[1]
            if has_passed(deadline):
                break
        return self

    def _means(self, X: ArrayLike) -> np.ndarray:
        x = np.array(list(map(_bins, self._checked(X).T, self.edges_)), np.float32).T
        sums, rows = np.zeros((len(x), self.n_sums_)), np.arange(len(x))[:, None]
        for tree, values, outputs in self.trees_:
            leaf = tree.apply(x, check_input=False)
            sums[rows, outputs[leaf]] += values[leaf]
        return sums / len(self.trees_)

    def _means_graph(self, graph: Graph, x: str) -> str:
        """Add the trees. ONNX gives a leaf one value, so a tree is repeated for each target."""
        edges, counts = np.concatenate(self.edges_), np.array([len(e) for e in self.edges_])
        first, copies = np.cumsum(counts) - counts, []
        for tree, values, outputs in self.trees_:
            features = tree.tree_.feature.clip(0)
            bins = tree.tree_.threshold.clip(0, counts[features] - 1).astype(np.intp)
            thresholds = edges[first[features] + bins]
            pairs = zip(values.T, outputs.T, strict=True)
            copies += [from_scikit_learn(tree, thresholds, *pair) for pair in pairs]
        sums = add_ensemble(graph, x, copies, self.n_sums_)
        return graph.op("Div", sums, float(len(self.trees_)))


def _bin_edges(column: np.ndarray) -> np.ndarray:
    """Return the upper ends of bins of a few rows: midway between two values, and then infinity."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    last = np.flatnonzero(np.diff(np.cumsum(counts[:-1]) // FEWEST_ROWS, prepend=0))
    middle = values[last] / 2 + values[last + 1] / 2
    return np.append(np.where(middle < values[last + 1], middle, values[last]), np.inf)


def _bins(column: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(column), np.nan, np.searchsorted(edges, column))


def _projection(outputs: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=(outputs, _MOST_OUTPUTS // 2))


@dataclass(eq=False, repr=False, kw_only=True)
class ForestClassifier(TreeClassification, _Forest):
    __doc__ = f"""{_Forest.__doc__}
    With two classes a leaf gives their shares, and with more it votes for the commonest. A share
    `smoothing`, by default one vote's worth, is spread over all, so that none is impossible.
    """

    smoothing: float | None = None

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        if not 0 <= (self.smoothing or 0) < 1:
            raise ValueError("smoothing must be a share from 0 to below 1.")
        super().fit(X, y, sample_weight)
        self.smoothing_ = self.smoothing or 1 / (len(self.trees_) + 1)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        means, (slope, offset) = self._means(X), self._smoothing()
        return np.asarray(means * slope + offset)

    def _output_graph(self, graph: Graph, x: str) -> str:
        slope, offset = self._smoothing()
        return graph.op("Add", graph.op("Mul", self._means_graph(graph, x), slope), offset)

    def _smoothing(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the slope and offset that turn the trees' means into probabilities."""
        kept, classes = 1 - self.smoothing_, self.n_outputs_
        slope, offset = np.array([[-1, 1], [1, 0]] if classes == 2 else [[1], [0]])
        return kept * slope, kept * offset + (1 - kept) / classes

    def _tree(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, **settings: int) -> _Grown:
        classes, codes, seed = self.n_outputs_, y[:, 0], settings["random_state"]
        if classes == 2:
            return super()._tree(x, y, weights, **settings)
        if classes > _MOST_OUTPUTS:
            tree = ExtraTreeRegressor(**settings).fit(x, _projection(classes, seed)[codes], weights)
        else:
            tree = ExtraTreeClassifier(**settings).fit(x, codes, weights)
        leaf, nodes = tree.apply(x, check_input=False), tree.tree_.node_count
        pairs, pair = np.unique(leaf * classes + codes, return_inverse=True)
        # Sorted by leaf and then by weight, with ties broken at random, each leaf's vote is last.
        ties = np.random.default_rng(seed).random(len(pairs))
        pairs = pairs[np.lexsort((ties, np.bincount(pair, weights), pairs // classes))]
        winners = pairs[np.diff(pairs // classes, append=nodes) > 0]
        votes = np.zeros((nodes, 1), np.intp)
        votes[winners // classes, 0] = winners % classes
        return _Grown(tree, np.ones((nodes, 1)), votes)


class ForestRegressor(TreeRegression, _Forest):
    __doc__ = _Forest.__doc__

    def predict(self, X: ArrayLike) -> np.ndarray:
        return self._decode(self._means(X))

    def _output_graph(self, graph: Graph, x: str) -> str:
        return self._decode_graph(graph, self._means_graph(graph, x))
