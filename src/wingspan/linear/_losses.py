"""Smooth classification objectives: `Σ weight · loss(score, label) + alpha/2 · ‖coef‖²`.

Parameters have shape (features + 1, outputs), with the intercept last. Two classes have one
output, the score of the second. More have one each, and parameters sum to zero across them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from wingspan.linear import _passes
from wingspan.linear._design import DesignMatrix, SparseDesign, blocks, frozen
from wingspan.linear._threads import Threads
from wingspan.linear._types import Floats, Ints


@dataclass(frozen=True)
class LabelledDesign:
    """Hold a classification problem. Labels count from 0, and every class has some weight."""

    design: DesignMatrix
    labels: Ints
    weight: Floats
    n_classes: int
    threads: Threads

    @property
    def outputs(self) -> int:
        return 1 if self.n_classes == 2 else self.n_classes

    @property
    def pass_cost(self) -> float:
        """Count the multiply-adds in a pass over the rows. An exponential counts as 15."""
        per_row = (1 + self.outputs / 3) * self.design.row_cost + 15 * self.outputs + 15
        return self.design.n_rows * per_row

    @cached_property
    def totals(self) -> Floats:
        """Return each class's weight."""
        return np.asarray(np.bincount(self.labels, self.weight, self.n_classes), np.float64)

    def met(self, rows: Ints | None) -> NDArray[np.bool_]:
        """Say which classes have weight in `rows`, which must all have some, or in all rows."""
        if rows is None:
            return self.totals > 0
        return np.bincount(self.labels[rows], minlength=self.n_classes) > 0

    def take(self, rows: Ints) -> "LabelledDesign":
        design = self.design.take(rows, self.threads)
        return replace(self, design=design, labels=self.labels[rows], weight=self.weight[rows])


@dataclass(frozen=True)
class Point:
    """Hold the objective at `params`. `curvature` is the trace of each row's Hessian in scores.

    Where rows are too many to hold, a pass may bring the unpenalised `hessian` with it.
    `curvature` is then its diagonal.
    """

    params: Floats
    value: float
    gradient: Floats
    curvature: Floats
    hessian: Floats | None = None

    def penalised(self, alpha: float) -> "Point":
        """Return the same point under a penalty that is stronger by `alpha`."""
        coef, gradient = self.params[:-1], self.gradient.copy()
        gradient[:-1] += alpha * coef
        value = self.value + alpha / 2 * float(np.vdot(coef, coef))
        return Point(self.params, value, gradient, self.curvature, self.hessian)


class Loss(ABC):
    """A loss is bound to its data. `kind` is one of the constants of `_passes`."""

    def __init__(self, task: LabelledDesign, kind: int) -> None:
        self.task, self.kind, self.pass_cost = task, kind, task.pass_cost
        self.design, self.outputs, self.threads = task.design, task.outputs, task.threads
        self.labels = frozen(task.labels.astype(np.int32, copy=False))
        self.weight = frozen(task.weight)

    def start(self) -> Floats:
        """Return the best parameters that ignore the features, or nearly so."""
        return np.zeros((self.design.n_features + 1, self.outputs))

    def _accumulate(self, rows: slice, params: Floats, out: Floats) -> tuple[float, Floats]:
        """Return the rows' loss and gradient, and set their curvature in `out`."""
        raise NotImplementedError

    @abstractmethod
    def output_curvature(self, point: Point, rows: slice | Ints) -> Floats:
        """Return the weighted second derivative of each row's loss in each of its scores."""

    def evaluate(self, params: Floats, alpha: float) -> Point:
        """Make one pass over all rows, in float64."""
        curvature = np.empty(self.design.n_rows)

        def share(start: int, stop: int) -> tuple[float, Floats]:
            with np.errstate(invalid="ignore", over="ignore"):  # Solvers check the result.
                return self._accumulate(slice(start, stop), params, curvature)

        (value, gradient), *rest = self.threads.split(share, self.design.n_rows, self.pass_cost)
        for part_value, part_gradient in rest:
            value += part_value
            gradient += part_gradient
        return Point(params, value, gradient, curvature).penalised(alpha)


class BinaryLoss(Loss):
    def start(self) -> Floats:
        (no, yes), params = self.task.totals, super().start()
        params[-1] = {
            _passes.LOGISTIC: np.log(yes / no),
            _passes.SQUARED_HINGE: (yes - no) / (yes + no),
            _passes.EXPONENTIAL: np.log(yes / no) / 2,
        }[self.kind]
        return params

    def _accumulate(self, rows: slice, params: Floats, out: Floats) -> tuple[float, Floats]:
        gradient = np.zeros(params.shape)
        own = self.labels[rows], self.weight[rows], out[rows]
        rest = own, params.ravel(), gradient.ravel()
        if isinstance(self.design, SparseDesign):
            value = _passes.sparse_binary(self.kind, self.design.arrays(rows), *rest, np.empty(64))
        else:
            value = _passes.dense_binary(self.kind, self.design.x[rows], *rest, np.empty(16))
        return value, gradient

    def output_curvature(self, point: Point, rows: slice | Ints) -> Floats:
        return point.curvature[rows, None]


class SoftmaxLoss(Loss):
    def start(self) -> Floats:
        logs, params = np.log(self.task.totals), super().start()
        params[-1] = logs - logs.mean()
        return params

    def _accumulate(self, rows: slice, params: Floats, out: Floats) -> tuple[float, Floats]:
        design, total = self.design, 0.0
        params = np.asarray(params, order=design.order)
        gradient = np.zeros_like(params)
        width = int(design.row_cost) + self.outputs
        for run in blocks(rows.start, rows.stop, width, at_least=64):
            scores = np.ascontiguousarray(design.scores(run, params).T)
            scratch = np.empty((4, scores.shape[1]))
            total += _passes.softmax(scores, self.labels[run], self.weight[run], out[run], scratch)
            design.add_transposed(run, scores.T, gradient)
        return total, gradient

    def output_curvature(self, point: Point, rows: slice | Ints) -> Floats:
        proba = special.softmax(self.design.scores_at(rows, point.params), axis=1)
        return np.asarray(proba * (1 - proba) * self.weight[rows, None])


class PairwiseLoss(Loss):
    """Sum a margin loss over the lead of a row's own score on each other class's score."""

    def terms(self, params: Floats, rows: slice | Ints) -> tuple[float, Floats, Floats]:
        """Return the loss, and its first two derivatives in each lead over another class."""
        labels = self.labels[rows]
        slopes = np.ascontiguousarray(leads(self.design.scores_at(rows, params), labels))
        is_own = labels[:, None] == np.arange(self.outputs)
        weight = frozen(np.where(is_own, 0.0, self.weight[rows, None]).ravel())
        ones, curvatures = frozen(np.ones(slopes.size, np.int32)), np.empty(slopes.shape)
        value = _passes.pointwise(self.kind, slopes.ravel(), ones, weight, curvatures.ravel())
        return value, slopes, curvatures

    def _accumulate(self, rows: slice, params: Floats, out: Floats) -> tuple[float, Floats]:
        gradient, total = np.zeros(params.shape), 0.0
        for run in blocks(rows.start, rows.stop, int(self.design.row_cost) + self.outputs):
            value, slopes, curvatures = self.terms(params, run)
            total += value
            out[run] = 2 * curvatures.sum(axis=1)
            self.design.add_transposed(run, from_leads(slopes, self.labels[run]), gradient)
        return total, gradient

    def output_curvature(self, point: Point, rows: slice | Ints) -> Floats:
        curvatures = self.terms(point.params, rows)[2]
        curvatures[np.arange(len(curvatures)), self.labels[rows]] = curvatures.sum(axis=1)
        return curvatures


def leads(scores: Floats, labels: Ints) -> Floats:
    """Return how far each row's own class is ahead of each class, or of the one other class."""
    if scores.shape[1] == 1:
        return np.asarray(scores * (2.0 * labels[:, None] - 1))
    return np.asarray(np.take_along_axis(scores, labels[:, None], axis=1) - scores)


def from_leads(values: Floats, labels: Ints) -> Floats:
    """Turn derivatives in the leads into derivatives in the scores, by the transpose of `leads`."""
    if values.shape[1] == 1:
        return leads(values, labels)
    result = -values
    result[np.arange(len(labels)), labels] += values.sum(axis=1)
    return result


def make_loss(task: LabelledDesign, kind: int = _passes.LOGISTIC) -> Loss:
    if task.n_classes == 2:
        return BinaryLoss(task, kind)
    return SoftmaxLoss(task, kind) if kind == _passes.LOGISTIC else PairwiseLoss(task, kind)
