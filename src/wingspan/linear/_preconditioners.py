"""Approximate inverse Hessians, from the cheap and rough to the costly and exact."""

from abc import ABC, abstractmethod
from typing import ClassVar, final

import numpy as np
from numpy.typing import DTypeLike
from scipy import special

from wingspan.linear._cholesky import Cholesky
from wingspan.linear._design import DenseDesign, Design, as_design, blocks
from wingspan.linear._losses import Loss, Point
from wingspan.linear._sampling import sample_rows
from wingspan.linear._types import Floats, Ints

_MAX_CELLS = 2**24  # Of stored factors, or of a table of rows by classes: 128 MB.
_FLOAT32_FLOOR = 3e-6  # A smaller eigenvalue is lost in the rounding of float32 products.


class Preconditioner(ABC):
    """Built at one point. `effort` multiplies the number of rows sampled."""

    exact: ClassVar[bool] = False  # Whether it models the whole Hessian.

    @abstractmethod
    def __init__(self, loss: Loss, point: Point, alpha: float, effort: float) -> None: ...

    @staticmethod
    @abstractmethod
    def cost(loss: Loss) -> float:
        """The time to build one, in the units of `Loss.pass_cost`; infinite if it is too large."""

    @abstractmethod
    def _solve(self, gradient: Floats) -> Floats: ...

    def solve(self, gradient: Floats) -> Floats:
        step = self._solve(gradient)
        if step.shape[1] > 1:  # Softmax ignores what all classes share, so none of it is wanted.
            step -= step.mean(axis=1, keepdims=True)
        return step


@final
class Diagonal(Preconditioner):
    """Each column's variance under each output's curvature."""

    def __init__(self, loss: Loss, point: Point, alpha: float, effort: float) -> None:
        design = loss.design

        def share(start: int, stop: int) -> Floats:
            moments = np.zeros((2, *point.params.shape))
            for rows in blocks(start, stop, int(design.row_cost) + loss.outputs):
                curvature = loss.output_curvature(point, rows)
                design.add_transposed(rows, curvature, moments[0])
                design.add_squares(rows, curvature, moments[1])
            return moments

        sums, squares = _total(loss.workers.split(share, design.n_rows, loss.pass_cost))
        self._mass = np.maximum(sums[-1], 1e-100)
        self._mean = sums[:-1] / self._mass
        variance = np.maximum(squares[:-1] - sums[:-1] * self._mean, 1e-14 * squares[:-1]) + alpha
        self._variance = np.where(variance > 0, variance, 1.0)

    @staticmethod
    def cost(loss: Loss) -> float:
        return 4 * loss.pass_cost

    def _solve(self, gradient: Floats) -> Floats:
        step = np.empty_like(gradient)
        step[:-1] = (gradient[:-1] - self._mean * gradient[-1]) / self._variance
        step[-1] = gradient[-1] / self._mass - np.einsum("jk,jk->k", self._mean, step[:-1])
        return step


@final
class Blocks(Preconditioner):
    """Each class's own block of the softmax Hessian."""

    def __init__(self, loss: Loss, point: Point, alpha: float, effort: float) -> None:
        design = self._design = loss.design
        size = effort * self._size(loss)
        curvature = point.curvature
        if design.n_rows * loss.outputs > _MAX_CELLS or design.n_rows > 4 * size * loss.outputs:
            limit = min(_MAX_CELLS // loss.outputs, 2 * size * loss.outputs)
            rows, boost = sample_rows(design, curvature, limit)
        else:
            rows, boost = np.arange(design.n_rows), np.ones(design.n_rows)
        table = _probabilities(design, point.params, rows)
        weight = loss.weight[rows] * boost
        penalty = np.diag(design.penalty(alpha))

        def factor(k: int) -> Cholesky:
            own = np.zeros(design.n_rows)
            own[rows] = weight * table[:, k] * (1 - table[:, k])
            taken, gain = sample_rows(design, own, size)
            for dtype in _precisions(design):
                result = Cholesky(design.gram(taken, own[taken] * gain, dtype) + penalty)
                if result.smallest > _FLOAT32_FLOOR:
                    break
            return result

        self._factors = loss.workers.map(factor, range(loss.outputs), self.cost(loss))

    @staticmethod
    def _size(loss: Loss) -> int:
        return max(2048, 4 * loss.design.n_features)

    @staticmethod
    def cost(loss: Loss) -> float:
        design, width = loss.design, loss.design.n_features + 1
        too_tall = not isinstance(design, DenseDesign) and design.n_rows * loss.outputs > _MAX_CELLS
        if loss.outputs == 1 or loss.outputs * width**2 > _MAX_CELLS or too_tall:
            return np.inf
        each = _gram_cost(design, Blocks._size(loss)) + width**3 / 25 + 20 * design.n_rows
        return loss.outputs * each

    def _solve(self, gradient: Floats) -> Floats:
        columns = self._design.to_standard(gradient).T
        steps = [factor.solve(part) for factor, part in zip(self._factors, columns, strict=True)]
        return self._design.from_standard(np.column_stack(steps))


@final
class Full(Preconditioner):
    """The whole Hessian, from rows sampled by their curvature."""

    exact = True

    def __init__(self, loss: Loss, point: Point, alpha: float, effort: float) -> None:
        design = self._design = loss.design
        rows, boost = sample_rows(design, point.curvature, max(4096, effort * self._size(loss)))
        width = point.params.shape[0]
        penalty = np.tile(design.penalty(alpha), loss.outputs)
        for dtype in _precisions(design) if self.cost(loss) > 1e6 else [np.float64]:
            matrix = hessian(loss, point, rows, boost, dtype)
            if loss.outputs > 1:
                # Curvature along the directions that softmax ignores changes no step, and makes
                # the matrix definite. The least of the classes' diagonals swamps none of them.
                least = (matrix.diagonal() + penalty).reshape(-1, width).min(axis=0)
                matrix += np.tile(np.diag(least / loss.outputs), (loss.outputs, loss.outputs))
            matrix[np.diag_indices_from(matrix)] += penalty
            self._factor = Cholesky(matrix)
            if self._factor.smallest > _FLOAT32_FLOOR:
                break

    @staticmethod
    def _size(loss: Loss) -> int:
        width = loss.design.n_features + 1
        return max(4096, 300 * width if loss.outputs == 1 else 12 * width * loss.outputs)

    @staticmethod
    def cost(loss: Loss) -> float:
        design, size = loss.design, Full._size(loss)
        order = (design.n_features + 1) * loss.outputs
        if order**2 > _MAX_CELLS:
            return np.inf
        if loss.outputs == 1:
            return _gram_cost(design, size) + order**3 / 25
        rows = min(design.n_rows, size) if isinstance(design, DenseDesign) else design.n_rows
        return rows * order * (order / 25 + 10) + order**3 / 25

    def _solve(self, gradient: Floats) -> Floats:
        flat = self._factor.solve(self._design.to_standard(gradient).T.ravel())
        return self._design.from_standard(flat.reshape(gradient.shape[::-1]).T)


def hessian(loss: Loss, point: Point, rows: Ints, boost: Floats, dtype: DTypeLike) -> Floats:
    """The loss's Hessian over `rows`, in standard coordinates, one output after another."""
    design = loss.design

    def share(start: int, stop: int) -> Floats:
        taken, gain = rows[start:stop], boost[start:stop]
        if loss.outputs == 1:
            return design.gram(taken, point.curvature[taken] * gain, dtype)
        return _softmax_hessian(design, point.params, taken, loss.weight[taken] * gain, dtype)

    return _total(loss.workers.split(share, len(rows), Full.cost(loss)))


def _softmax_hessian(
    design: Design, params: Floats, rows: Ints, weight: Floats, dtype: DTypeLike
) -> Floats:
    width, classes = params.shape
    total = np.zeros((params.size, params.size))
    unit = weight.max(initial=0.0) or 1.0
    for run in blocks(0, len(rows), params.size, at_least=512):
        proba = _probabilities(design, params, rows[run])
        proba[proba < 1e-12] = 0  # Their products would be subnormal in float32, which is slow.
        x = design.standard(rows[run], np.sqrt(weight[run] / unit), dtype)
        spread = np.einsum("ik,ij->ikj", proba.astype(dtype), x).reshape(len(x), -1)
        total -= spread.T @ spread
    total *= unit
    # Each row of blocks sums to zero, which gives the diagonal ones without any cancellation.
    grid = total.reshape(classes, width, classes, width)
    for k in range(classes):
        grid[k, :, k] = 0
        grid[k, :, k] = -grid[k].sum(axis=1)
    return total


def _probabilities(design: Design, params: Floats, rows: Ints) -> Floats:
    table = np.empty((len(rows), params.shape[1]))
    for run in blocks(0, len(rows), int(design.row_cost), at_least=512):
        part = as_design(design.x[rows[run]])
        table[run] = special.softmax(part.scores(slice(0, part.n_rows), params), axis=1)
    return table


def _precisions(design: Design) -> list[DTypeLike]:
    return [np.float32, np.float64] if isinstance(design, DenseDesign) else [np.float64]


def _gram_cost(design: Design, size: int) -> float:
    if isinstance(design, DenseDesign):
        return min(design.n_rows, size) * design.row_cost * (design.row_cost / 25 + 2)
    return design.n_rows * design.row_cost**2 / 6


def _total(parts: list[Floats]) -> Floats:
    for part in parts[1:]:
        parts[0] += part
    return parts[0]


def best_within(loss: Loss, budget: float) -> type[Preconditioner]:
    """The most exact kind that costs no more than `budget`."""
    kinds: tuple[type[Preconditioner], ...] = (Full, Blocks)
    return next((kind for kind in kinds if kind.cost(loss) <= budget), Diagonal)
