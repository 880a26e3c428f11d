"""Approximate inverse Hessians, from the cheap and rough to the costly and exact."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from wingspan.linear import _hessians
from wingspan.linear._cholesky import Cholesky
from wingspan.linear._costs import MAX_CELLS, factor_cost, gram_cost
from wingspan.linear._design import DenseDesign, DesignMatrix, blocks
from wingspan.linear._hessians import SKETCH_DRAWS, newton_step, penalised, without_shared
from wingspan.linear._losses import Loss, Point, SoftmaxLoss
from wingspan.linear._threads import total
from wingspan.linear._types import Floats

_FLOAT32_FLOOR = 3e-6  # A smaller eigenvalue is lost in the rounding of float32 products.


class Preconditioner(ABC):
    """A preconditioner is built at one point. `effort` multiplies the number of rows sampled."""

    exact: ClassVar[bool] = False  # Whether it models the whole Hessian.

    @abstractmethod
    def __init__(self, loss: Loss, point: Point, alpha: float, effort: float) -> None: ...

    @staticmethod
    @abstractmethod
    def cost(loss: Loss) -> float:
        """Estimate the cost of building one, which is infinite if it would be too large."""

    @abstractmethod
    def solve(self, gradient: Floats) -> Floats: ...


class Diagonal(Preconditioner):
    """Divide by each column's variance under each output's curvature."""

    def __init__(self, loss: Loss, point: Point, alpha: float, effort: float) -> None:
        design = loss.design

        def share(start: int, stop: int) -> Floats:
            moments = np.zeros((2, *point.params.shape))
            for rows in blocks(start, stop, int(design.row_cost) + loss.outputs):
                curvature = loss.output_curvature(point, rows)
                design.add_transposed(rows, curvature, moments[0])
                design.add_squares(rows, curvature, moments[1])
            return moments

        sums, squares = total(loss.threads.split(share, design.n_rows, loss.pass_cost))
        self._mass = np.maximum(sums[-1], _least_curvature(alpha))
        self._mean = sums[:-1] / self._mass
        variance = np.maximum(squares[:-1] - sums[:-1] * self._mean, 1e-14 * squares[:-1]) + alpha
        self._variance = np.where(variance > 0, variance, 1.0)

    @staticmethod
    def cost(loss: Loss) -> float:
        return 4 * loss.pass_cost

    def solve(self, gradient: Floats) -> Floats:
        step = np.empty_like(gradient)
        step[:-1] = (gradient[:-1] - self._mean * gradient[-1]) / self._variance
        step[-1] = gradient[-1] / self._mass - np.einsum("jk,jk->k", self._mean, step[:-1])
        return without_shared(step)


class Blocks(Preconditioner):
    """Invert each class's own block of the softmax Hessian."""

    def __init__(self, loss: Loss, point: Point, alpha: float, effort: float) -> None:
        design = self._design = loss.design
        size = effort * self._size(loss)
        curvature = point.curvature
        if design.n_rows * loss.outputs > MAX_CELLS or design.n_rows > 4 * size * loss.outputs:
            limit = min(MAX_CELLS // loss.outputs, 2 * size * loss.outputs)
            rows, boost = design.sample(curvature, limit)
        else:
            rows, boost = np.arange(design.n_rows), np.ones(design.n_rows)
        whole = slice(0, design.n_rows) if len(rows) == design.n_rows else rows
        table = loss.output_curvature(point, whole) * boost[:, None]
        self._masses = np.ones(loss.outputs)
        if not point.params[:-1].any():
            # Before any step the blocks differ only in size, so one factor serves them all.
            self._masses = table.sum(axis=0) / table.sum() * loss.outputs
            table = table.mean(axis=1, keepdims=True)

        def factor(k: int) -> Cholesky:
            own = np.zeros(design.n_rows)
            own[rows] = table[:, k]
            taken, gain = design.sample(own, size)
            for dtype in _precisions(design):
                matrix = design.gram(taken, own[taken] * gain, dtype)
                matrix.flat[:: len(matrix) + 1] += design.penalty(alpha)
                matrix[-1, -1] = max(matrix[-1, -1], _least_curvature(alpha))
                result = Cholesky(matrix)
                if result.smallest > _FLOAT32_FLOOR:
                    result.halve()
                    break
            return result

        factors = loss.threads.map(factor, range(table.shape[1]), self.cost(loss))
        self._factors = factors * (loss.outputs // len(factors))

    @staticmethod
    def _size(loss: Loss) -> int:
        return max(2048, 4 * loss.design.n_features)

    @staticmethod
    def cost(loss: Loss) -> float:
        design, width = loss.design, loss.design.n_features + 1
        too_tall = not isinstance(design, DenseDesign) and design.n_rows * loss.outputs > MAX_CELLS
        if loss.outputs == 1 or loss.outputs * width**2 > MAX_CELLS or too_tall:
            return np.inf
        each = gram_cost(design, Blocks._size(loss)) + factor_cost(width) + 20 * design.n_rows
        return loss.outputs * each

    def solve(self, gradient: Floats) -> Floats:
        columns = (self._design.to_standard(gradient) / self._masses).T
        steps = [factor.solve(part) for factor, part in zip(self._factors, columns, strict=True)]
        return without_shared(self._design.from_standard(np.column_stack(steps)))


class Full(Preconditioner):
    """Invert the whole Hessian, estimated from rows sampled by their curvature."""

    exact = True

    def __init__(self, loss: Loss, point: Point, alpha: float, effort: float) -> None:
        design = self._design = loss.design
        if point.hessian is not None:
            self._matrix, self._floor = point.hessian, -1.0
            self.set_penalty(alpha)
            return
        rows, boost = design.sample(point.curvature, max(2048, effort * self._size(loss)))
        for dtype in _precisions(design) if self.cost(loss) > 1e6 else [np.float64]:
            if dtype == np.float32 and effort <= 1 and self._is_sketched(loss):
                self._matrix = _hessians.sketched_hessian(loss, point, rows, boost)
            else:
                self._matrix = _hessians.hessian(loss, point, rows, boost, dtype)
            self._floor = _FLOAT32_FLOOR if dtype == np.float32 else -1.0
            if self.set_penalty(alpha):
                break

    def set_penalty(self, alpha: float) -> bool:
        """Factor again, with no pass over the data. False if its rounding would swamp `alpha`."""
        self._factor = Cholesky(penalised(self._design, self._matrix, alpha))
        return self._factor.smallest > self._floor

    @staticmethod
    def _is_sketched(loss: Loss) -> bool:
        """Say whether to sample pairs of classes. Most add little, unless a column is rare."""
        design = loss.design
        many = loss.outputs >= 10 and design.n_rows >= 20 * (design.n_features + 1) * loss.outputs
        dense = isinstance(loss, SoftmaxLoss) and isinstance(design, DenseDesign)
        return many and dense and not len(design.rare_rows)

    @staticmethod
    def _size(loss: Loss) -> int:
        width = loss.design.n_features + 1
        if Full._is_sketched(loss):
            return 25 * width * loss.outputs
        return max(4096, 150 * width if loss.outputs == 1 else 12 * width * loss.outputs)

    @staticmethod
    def cost(loss: Loss) -> float:
        design, size = loss.design, Full._size(loss)
        order = (design.n_features + 1) * loss.outputs
        if order**2 > MAX_CELLS:
            return np.inf
        if loss.outputs == 1:
            return gram_cost(design, size) + factor_cost(order)
        if Full._is_sketched(loss):
            return size * SKETCH_DRAWS * design.row_cost**2 / 3 + factor_cost(order)
        return min(design.n_rows, size) * order * (order / 25 + 10) + factor_cost(order)

    def solve(self, gradient: Floats) -> Floats:
        return newton_step(self._design, self._factor, gradient)


def _least_curvature(alpha: float) -> float:
    """An intercept has no penalty, so its step would be unbounded where every row is certain."""
    return max(1e-2 * min(alpha, 1), 1e-100)


def _precisions(design: DesignMatrix) -> list[DTypeLike]:
    return [np.float32, np.float64] if isinstance(design, DenseDesign) else [np.float64]


def best_within(loss: Loss, budget: float) -> type[Preconditioner]:
    """Return the most exact kind that costs no more than `budget`."""
    kinds: tuple[type[Preconditioner], ...] = (Full, Blocks)
    return next((kind for kind in kinds if kind.cost(loss) <= budget), Diagonal)
