"""Smooth classification objectives: `Σ weight · loss(score, label) + alpha/2 · ‖coef‖²`.

Parameters have shape (features + 1, outputs), with the intercept last. Two classes have one
output, the log odds of the second. More have one each, and parameters sum to zero across them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import final

import numpy as np
from scipy import special

from wingspan.linear import _kernels
from wingspan.linear._design import Design, SparseDesign, blocks, frozen
from wingspan.linear._threads import Workers
from wingspan.linear._types import Floats, Ints


@dataclass(frozen=True)
class Point:
    """The objective at `params`. `curvature` is the trace of each row's Hessian in its scores."""

    params: Floats
    value: float
    gradient: Floats
    curvature: Floats


class Loss(ABC):
    """A loss bound to its data. Labels count from 0."""

    def __init__(
        self, design: Design, labels: Ints, weight: Floats, outputs: int, workers: Workers
    ) -> None:
        self.design = design
        self.labels = frozen(labels.astype(np.int32, copy=False))
        self.weight = frozen(weight)
        self.outputs = outputs
        self.workers = workers
        # In multiply-adds; an exponential takes as long as about 40 of them.
        self.pass_cost = design.n_rows * ((1 + outputs / 3) * design.row_cost + 40 * outputs + 40)

    @abstractmethod
    def start(self) -> Floats:
        """The best parameters that ignore the features."""

    @abstractmethod
    def _accumulate(self, rows: slice, params: Floats, gradient: Floats, bend: Floats) -> float:
        """Return the rows' loss, add their gradient, and set their curvature in `bend`."""

    @abstractmethod
    def output_curvature(self, point: Point, rows: slice) -> Floats:
        """The weighted second derivative of each row's loss in each of its scores."""

    def evaluate(self, params: Floats, alpha: float) -> Point:
        """One pass over all rows, in float64."""
        curvature = np.empty(self.design.n_rows)

        def share(start: int, stop: int) -> tuple[float, Floats]:
            gradient = np.zeros(params.shape)
            with np.errstate(invalid="ignore", over="ignore"):  # Solvers check the result.
                return self._accumulate(slice(start, stop), params, gradient, curvature), gradient

        (value, gradient), *rest = self.workers.split(share, self.design.n_rows, self.pass_cost)
        for part_value, part_gradient in rest:
            value += part_value
            gradient += part_gradient
        coef = params[:-1]
        gradient[:-1] += alpha * coef
        return Point(params, value + alpha / 2 * float(np.vdot(coef, coef)), gradient, curvature)


@final
class BinaryLoss(Loss):
    def start(self) -> Floats:
        totals = np.bincount(self.labels, self.weight)
        params = np.zeros((self.design.n_features + 1, 1))
        params[-1] = np.log(totals[1] / totals[0])
        return params

    def _accumulate(self, rows: slice, params: Floats, gradient: Floats, bend: Floats) -> float:
        rest = self.labels[rows], self.weight[rows], params.ravel(), gradient.ravel(), bend[rows]
        if isinstance(self.design, SparseDesign):
            data, columns, starts = self.design.arrays(rows)
            return _kernels.sparse_logistic(data, columns, starts, *rest)
        return _kernels.dense_logistic(self.design.x[rows], *rest)

    def output_curvature(self, point: Point, rows: slice) -> Floats:
        return point.curvature[rows, None]


@final
class SoftmaxLoss(Loss):
    def start(self) -> Floats:
        logs = np.log(np.bincount(self.labels, self.weight))
        params = np.zeros((self.design.n_features + 1, self.outputs))
        params[-1] = logs - logs.mean()
        return params

    def _accumulate(self, rows: slice, params: Floats, gradient: Floats, bend: Floats) -> float:
        total = 0.0
        for run in blocks(rows.start, rows.stop, int(self.design.row_cost) + self.outputs):
            scores = self.design.scores(run, params)
            total += _kernels.softmax(scores, self.labels[run], self.weight[run], bend[run])
            self.design.add_transposed(run, scores, gradient)
        return total

    def output_curvature(self, point: Point, rows: slice) -> Floats:
        proba = special.softmax(self.design.scores(rows, point.params), axis=1)
        return np.asarray(proba * (1 - proba) * self.weight[rows, None])


def log_loss(
    design: Design, labels: Ints, weight: Floats, n_classes: int, workers: Workers
) -> Loss:
    if n_classes == 2:
        return BinaryLoss(design, labels, weight, 1, workers)
    return SoftmaxLoss(design, labels, weight, n_classes, workers)
