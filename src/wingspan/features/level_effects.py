"""Columns of many levels, such as products or users, as a few numbers that a learner can use."""

import math
import time
from collections.abc import Sequence
from typing import Self

import numpy as np
import onnx
from sklearn.base import BaseEstimator, TransformerMixin

from wingspan.arrays import Floats, Index, Labels
from wingspan.features.factorisation import Factorisation, factorise
from wingspan.graph import Graph
from wingspan.privacy import FEWEST_ROWS
from wingspan.tasks import Task

_MOST_TARGETS, _RANK = 8, 10


class LevelEffects(TransformerMixin, BaseEstimator):
    """Replaces `columns` by what their levels say of the target. `feature_types` is the schema's.

    The new features are the logarithm of each level's share and, for each target or class, each
    level's effect, the product of factors if the first two columns are `crossed`, and their sum.
    `fit_transform` gives each row what was learned without its part, of which `parts` has one for
    each row, so that a learner does not trust the features more than new rows will bear out.
    """

    def __init__(
        self,
        feature_types: Sequence[str],
        task: Task,
        columns: Sequence[int],
        crossed: bool,
        parts: Index,
        max_seconds: float = math.inf,
        keeps_ids: bool = True,
    ) -> None:
        self.feature_types = feature_types
        self.task = task
        self.columns = columns
        self.crossed = crossed
        self.parts = parts
        self.max_seconds = max_seconds
        self.keeps_ids = keeps_ids

    @property
    def feature_types_out(self) -> list[str]:
        added = len(self.columns) + self._targets * (len(self.columns) + self.crossed + 1)
        return [*(self.feature_types[j] for j in self._kept), *["number"] * added]

    def fit(self, X: Floats, y: Labels) -> Self:
        self.levels_, self.sizes_ = _levels(X[:, self.columns])
        seconds = self.max_seconds / (1 + len(np.unique(self.parts))) / self._targets
        codes, widths = _codes(X[:, self.columns], self.levels_), list(map(len, self.levels_))
        self.fits_ = [
            factorise(codes, widths, target, _RANK * self.crossed, time.monotonic() + seconds)
            for target in self._standardised(y).T
        ]
        return self

    def transform(self, X: Floats) -> Floats:
        codes = _codes(X[:, self.columns], self.levels_)
        return np.hstack([X[:, self._kept], _features(codes, self.sizes_, self.fits_)])

    def fit_transform(self, X: Floats, y: Labels) -> Floats:
        features, values = self.fit(X, y).transform(X), X[:, self.columns]
        targets = self._standardised(y)
        for own in self.parts == np.unique(self.parts)[:, None]:
            if own.all():
                break
            levels, sizes = _levels(values[~own])
            codes, widths = _codes(values[~own], levels), list(map(len, levels))
            fits = [
                factorise(codes, widths, target, _RANK * self.crossed, math.inf, whole.sweeps)
                for target, whole in zip(targets[~own].T, self.fits_, strict=True)
            ]
            features[own, len(self._kept) :] = _features(_codes(values[own], levels), sizes, fits)
        return features

    def to_onnx(self) -> onnx.ModelProto:
        graph = Graph()
        x = graph.input("x", np.float64, ["batch", len(self.feature_types)])
        codes = [
            _add_codes(graph, graph.op("Gather", x, [j], axis=1), levels)
            for j, levels in zip(self.columns, self.levels_, strict=True)
        ]

        def looked_up(tables: Sequence[Floats]) -> list[str]:
            return [graph.op("Gather", *each) for each in zip(tables, codes, strict=False)]

        parts = [graph.op("Gather", x, self._kept, axis=1)] if self._kept else []
        parts += looked_up(self.sizes_)
        for fit in self.fits_:
            terms = looked_up(fit.effects)
            if fit.factors:
                products = graph.op("Mul", *looked_up(fit.factors))
                terms.append(graph.op("ReduceSum", products, [2], keepdims=0))
            parts += [*terms, graph.op("Sum", *terms)]
        y = graph.op("Concat", *parts, axis=1)
        graph.output("y", y, np.float64, ["batch", len(self.feature_types_out)])
        return graph.model()

    def _standardised(self, y: Labels) -> Floats:
        targets = self.task.as_numbers(y, self._targets)
        targets = (targets - targets.mean(axis=0)) / np.ptp(targets, axis=0).clip(1e-300)
        return np.asarray(targets / targets.std(axis=0).clip(1e-300))

    @property
    def _kept(self) -> list[int]:
        """A category's code is of no further use, but a serial number may tell of its age."""
        ids = [j for j in self.columns if self.keeps_ids and self.feature_types[j] == "number"]
        return [j for j in range(len(self.feature_types)) if j in ids or j not in self.columns]

    @property
    def _targets(self) -> int:
        """The second of two classes would only mirror the first."""
        return min(self.task.outputs - (len(self.task.class_names) == 2), _MOST_TARGETS)


def _levels(values: Floats) -> tuple[list[Floats], list[Floats]]:
    """Return each column's common values, and the logarithms of their shares and of one row's."""
    levels, sizes = [], []
    for column in values.T:
        found, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        levels.append(found[counts >= FEWEST_ROWS])
        sizes.append(np.log(np.append(counts[counts >= FEWEST_ROWS], 1) / len(column)))
    return levels, sizes


def _codes(values: Floats, levels: Sequence[Floats]) -> list[Index]:
    places = [np.searchsorted(*each) for each in zip(levels, values.T, strict=True)]
    return [
        np.where(np.append(known, np.nan)[place] == column, place, len(known))
        for known, place, column in zip(levels, places, values.T, strict=True)
    ]


def _add_codes(graph: Graph, column: str, levels: Floats) -> str:
    """Do what `_codes` does for one column, by a binary search that is written out."""
    steps = 2 ** np.arange(max(1, len(levels).bit_length()))[::-1]
    padded = graph.constant(np.pad(levels, (0, 2 * steps[0] - len(levels)), constant_values=np.inf))
    place = graph.constant(np.zeros((1, 1), np.int64))
    for step in steps:
        further = graph.op("Add", place, step)
        is_reached = graph.op("LessOrEqual", graph.op("Gather", padded, further), column)
        place = graph.op("Where", is_reached, further, place)
    is_known = graph.op("Equal", graph.op("Gather", padded, place), column)
    return graph.op("Where", is_known, place, len(levels))


def _features(codes: list[Index], sizes: list[Floats], fits: list[Factorisation]) -> Floats:
    parts = [size[code] for size, code in zip(sizes, codes, strict=True)]
    for fit in fits:
        parts += [terms := fit.terms(codes), terms.sum(axis=1)]
    return np.column_stack(parts)
