"""Numbers as places in their own distribution, which tames skew and outliers for linear models."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import onnx
from sklearn.base import BaseEstimator, TransformerMixin

from wingspan.arrays import Floats
from wingspan.graph import Graph
from wingspan.privacy import FEWEST_ROWS

_SAMPLE = 20_000


def cut_points(values: np.ndarray, pieces: int) -> np.ndarray:
    """Return the ends of up to that many ranges, with about as many of the values in each.

    The ends are saved in a model, so each is a value that several rows share, or a mean of several.
    """
    distinct, counts = np.unique(values, return_counts=True)
    is_rare = counts < FEWEST_ROWS
    rare = distinct[is_rare].repeat(counts[is_rare])
    means = rare[: len(rare) - len(rare) % FEWEST_ROWS].reshape(-1, FEWEST_ROWS).mean(axis=1)
    values = np.append(distinct[~is_rare].repeat(counts[~is_rare]), means.repeat(FEWEST_ROWS))
    distinct = np.unique(values)
    if len(distinct) <= pieces + 1:
        return distinct
    # Half follow the distinct values, or one common value would take them all.
    shares = np.linspace(0, 1, pieces + 1)
    by_row = np.quantile(values, shares[::2], method="nearest")
    return np.union1d(by_row, np.quantile(distinct, shares[1::2], method="nearest"))


class QuantileBins(TransformerMixin, BaseEstimator):
    """Cuts each number's range into `pieces` of about equal count, with a ramp from 0 to 1 on each.

    The number is replaced by the sum of its ramps. With `append`, it stays, and the ramps follow
    the last column, so that a linear model can change its slope at every cut. The
    numbers at the positions in `skip` are left as they are.

    >>> x = np.array([[0.0], [1], [100]])
    >>> QuantileBins(["number"], pieces=2).fit(x.repeat(3, axis=0)).transform(x).ravel()
    array([0., 1., 2.])
    """

    def __init__(
        self,
        feature_types: Sequence[str],
        pieces: int = 16,
        append: bool = False,
        skip: Sequence[int] = (),
    ) -> None:
        self.feature_types = feature_types
        self.pieces = pieces
        self.append = append
        self.skip = skip

    @property
    def feature_types_out(self) -> list[str]:
        ramps = self.pieces * len(self._numbers()) if self.append else 0
        return [*self.feature_types, *["ramp"] * ramps]

    def _numbers(self) -> np.ndarray:
        return np.setdiff1d(
            np.flatnonzero(np.array(self.feature_types) == "number"), self.skip
        ).astype(int)

    def fit(self, X: Floats, y: object = None) -> Self:
        self.numbers_ = self._numbers()
        self.starts_, self.slopes_ = np.zeros((2, len(self.numbers_), self.pieces))
        for i, column in enumerate(X[:: 1 + len(X) // _SAMPLE, self.numbers_].T):
            cuts = cut_points(column[~np.isnan(column)], self.pieces)
            widths = np.maximum(np.diff(cuts), np.finfo(float).tiny)
            self.starts_[i, : len(widths)], self.slopes_[i, : len(widths)] = cuts[:-1], 1 / widths
        return self

    def transform(self, X: Floats) -> Floats:
        ramps = (
            np.clip((X[:, j, None] - starts) * slopes, 0, 1)
            for j, starts, slopes in zip(self.numbers_, self.starts_, self.slopes_, strict=True)
        )
        if self.append:
            return np.hstack([X, *ramps])
        X = X.copy()
        for j, own in zip(self.numbers_, ramps, strict=True):
            X[:, j] = own.sum(axis=1)
        return X

    def to_onnx(self) -> onnx.ModelProto:
        graph, width = Graph(), len(self.feature_types)
        y = x = graph.input("x", np.float64, ["batch", width])
        if len(self.numbers_):
            numbers = graph.op("Gather", x, self.numbers_[:, None].astype(np.int64), axis=1)
            ramps = graph.op("Mul", graph.op("Sub", numbers, self.starts_), self.slopes_)
            ramps = graph.op(
                "Where", graph.op("IsNaN", ramps), ramps, graph.op("Clip", ramps, 0.0, 1.0)
            )
            if self.append:
                y = graph.op("Concat", x, graph.op("Flatten", ramps, axis=1), axis=1)
            else:
                sums = graph.op("ReduceSum", ramps, np.array([2], np.int64), keepdims=0)
                order = np.arange(width, dtype=np.int64)
                order[self.numbers_] = width + np.arange(len(self.numbers_))
                y = graph.op("Gather", graph.op("Concat", x, sums, axis=1), order, axis=1)
        graph.output("y", y, np.float64, ["batch", len(self.feature_types_out)])
        return graph.model()
