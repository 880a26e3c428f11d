"""Refitting a linear estimator on more rows than memory holds, from sums over chunks of them.

The estimator has been fitted on a sample, which settled its penalty and is where the solver
starts. The solvers are those of `fit`; only their passes go through `ChunkedRows.total`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from wingspan.linear import _newton
from wingspan.linear._base import LinearEstimator
from wingspan.linear._check import class_factors
from wingspan.linear._costs import MAX_CELLS
from wingspan.linear._design import DenseDesign, TrainingSet, as_design
from wingspan.linear._gaussian import GaussianClassifier, Scatter
from wingspan.linear._hessians import hessian
from wingspan.linear._least_squares import class_targets
from wingspan.linear._logistic import LogisticClassifier
from wingspan.linear._losses import LabelledDesign, Loss, Point, make_loss
from wingspan.linear._ridge import Tall
from wingspan.linear._sums import Sums, joined
from wingspan.linear._threads import Threads, start_threads
from wingspan.linear._types import Floats, Ints, Matrix
from wingspan.pacing import without_time_limit

T = TypeVar("T")
U = TypeVar("U")

# Up to this many parameters, with two classes and with more, each pass also sums the Hessian.
_BINARY_ORDER, _SOFTMAX_ORDER = 1500, 600
_HESSIAN_WORK = 100**2  # Multiply-adds a row; a costlier Hessian comes from a share of the rows.
FIXED = {"l1_ratio": 0, "solver": "auto", "multi_class": "joint", "standard_errors": False}


class Chunk(NamedTuple):
    x: Matrix
    y: np.ndarray
    weight: Floats


class ChunkedRows(Protocol):
    @property
    def count(self) -> int: ...

    def total(self, statistic: Callable[[Chunk], T]) -> T:
        """Sum `statistic` over all chunks. It may be sent to another process."""


def can_refit(settings: Mapping[str, object]) -> bool:
    """Say whether these settings of an estimator leave its objective a plain sum over rows."""
    return all(settings.get(name, value) == value for name, value in FIXED.items())


def is_too_wide(estimator: LinearEstimator) -> bool:
    """Say whether a fitted least-squares estimator's Gram matrix is too large to sum."""
    is_squares = not isinstance(estimator, GaussianClassifier | LogisticClassifier)
    return is_squares and estimator.n_features_in_**2 > MAX_CELLS


def refit(estimator: LinearEstimator, sample: Chunk, rows: ChunkedRows) -> None:
    """Move an estimator that was fitted on `sample` to its optimum on `rows`, with no deadline."""
    reader = _Reader(as_design(sample.x).frame, getattr(estimator, "classes_", None))
    if getattr(estimator, "class_weight", None) is not None:
        totals = rows.total(partial(reader, _class_totals, len(estimator.classes_)))
        factors = class_factors(estimator.class_weight, estimator.classes_.tolist(), totals)
        reader = replace(reader, factors=factors)
    with without_time_limit(), start_threads(getattr(estimator, "n_jobs", 1)) as threads:
        own = reader.read(sample, threads)
        if isinstance(estimator, GaussianClassifier):
            shape = len(estimator.classes_), estimator.covariance
            estimator._adopt(rows.total(partial(reader, Scatter.of, shape)))
        elif isinstance(estimator, LogisticClassifier):
            _refit_logistic(estimator, own, reader, rows)
        else:
            _refit_squares(estimator, own, reader, rows)


@dataclass(frozen=True)
class _Reader:
    frame: tuple[Floats, Floats]  # Sums only add up in the same standard coordinates.
    classes: Ints | None
    factors: Floats | None = None  # They multiply each class's weights.

    def read(self, chunk: Chunk, threads: Threads) -> TrainingSet:
        design, (_, y, weight) = as_design(chunk.x), chunk
        if isinstance(design, DenseDesign):
            design.frame = self.frame
        if self.classes is not None:  # Rows of a class that the sample lacked get no weight.
            y = np.searchsorted(self.classes[:-1], chunk.y)
            weight = np.where(self.classes[y] == chunk.y, weight, 0.0)
            weight = weight if self.factors is None else weight * self.factors[y]
        return TrainingSet(design, y, weight, threads)

    def __call__(self, statistic: Callable[[TrainingSet, U], T], argument: U, chunk: Chunk) -> T:
        with start_threads(1) as threads:  # Chunks run side by side already.
            return statistic(self.read(chunk, threads), argument)


def _class_totals(part: TrainingSet, classes: int) -> Floats:
    return np.asarray(np.bincount(part.y, part.weight, classes), np.float64)


def _refit_logistic(
    model: LogisticClassifier, sample: TrainingSet, reader: _Reader, rows: ChunkedRows
) -> None:
    start = np.vstack([model.coef_.T, model.intercept_])
    sample = sample._replace(weight=sample.weight * rows.count / len(sample.weight))
    loss = _SummedLoss(_loss(sample, start), reader, rows)
    [solution] = _newton.minimise(loss, [model.alpha_], model.tol, model.max_iter, start)
    model._adopt(loss.task, solution.params, [solution], [])


def _loss(part: TrainingSet, params: Floats) -> Loss:
    classes = max(2, params.shape[1])
    return make_loss(LabelledDesign(part.design, part.y, part.weight, classes, part.threads))


def _derivatives(part: TrainingSet, request: tuple[Floats, float]) -> Floats:
    """Return the loss, its gradient and, from a share of the rows if that is not 0, its Hessian."""
    params, share = request
    loss = _loss(part, params)
    point = loss.evaluate(params, 0)
    sums = [np.array([point.value]), point.gradient.ravel()]
    if share:
        rows, boost = part.design.sample(point.curvature, share * len(part.y))
        sums.append(hessian(loss, point, rows, boost, np.float64).ravel())
    return np.concatenate(sums)


class _SummedLoss(Loss):
    """Sum the loss over all rows. A sample stands in where the Hessian is too large to sum."""

    def __init__(self, sample: Loss, reader: _Reader, rows: ChunkedRows) -> None:
        super().__init__(sample.task, sample.kind)
        self._sample, self._reader, self._rows = sample, reader, rows
        self.pass_cost *= rows.count / self.design.n_rows
        order = (self.design.n_features + 1) * self.outputs
        work = (self.design.row_cost if self.outputs == 1 else order) ** 2
        share = min(1.0, max(_HESSIAN_WORK / work, 500 * order / rows.count))
        is_small = order <= (_BINARY_ORDER if self.outputs == 1 else _SOFTMAX_ORDER)
        self._share = share if is_small else 0.0

    def evaluate(self, params: Floats, alpha: float) -> Point:
        sums = self._rows.total(partial(self._reader, _derivatives, (params, self._share)))
        value, gradient, rest = np.split(sums, [1, 1 + params.size])
        matrix = rest.reshape(params.size, -1) if self._share else None
        own = self._sample.evaluate(params, 0).curvature if matrix is None else matrix.diagonal()
        point = Point(params, float(value[0]), gradient.reshape(params.shape), own.copy(), matrix)
        return point.penalised(alpha)

    def output_curvature(self, point: Point, rows: slice | Ints) -> Floats:
        return self._sample.output_curvature(point, rows)


def _refit_squares(
    model: LinearEstimator, sample: TrainingSet, reader: _Reader, rows: ChunkedRows
) -> None:
    """Solve again on all rows. A classifier keeps the calibration from the sample's folds."""
    sums = _SummedSums(_regression(sample, len(np.atleast_2d(model.coef_))), reader, rows)
    params = Tall(sums).solve(model.alpha_)
    model._set_parameters(params if model.coef_.ndim > 1 else params[:, 0])


def _regression(part: TrainingSet, outputs: int) -> TrainingSet:
    """Give the rows a column for each target. Whole numbers in `y` are classes."""
    y = class_targets(part.y, outputs) if part.y.dtype.kind == "i" else part.y.reshape(-1, outputs)
    return part._replace(y=y)


@dataclass(frozen=True)
class _Triangle:
    factor: Floats
    width: int

    def __add__(self, other: "_Triangle") -> "_Triangle":
        return _Triangle(joined([self.factor, other.factor], self.width), self.width)


def _triangle(sums: Sums) -> _Triangle:
    return _Triangle(sums.triangle(), sums.design.n_features + 1)


def _of_sums(part: TrainingSet, request: tuple[Callable[[Sums], T], Floats]) -> T:
    statistic, offset = request
    return statistic(Sums(_regression(part, len(offset)), offset))


class _SummedSums(Sums):
    """Take the sums over all rows, in the coordinates of a sample."""

    def __init__(self, sample: TrainingSet, reader: _Reader, rows: ChunkedRows) -> None:
        super().__init__(sample)
        self.n_rows, self._reader, self._rows = rows.count, reader, rows

    def moments(self) -> Floats:
        return self._total(Sums.moments)

    def triangle(self) -> Floats:
        return self._total(_triangle).factor

    def correlations(self, params: Floats) -> Floats:
        return self._total(partial(Sums.correlations, params=params))

    def _total(self, statistic: Callable[[Sums], T]) -> T:
        total: T = self._rows.total(partial(self._reader, _of_sums, (statistic, self.offset)))
        return total
