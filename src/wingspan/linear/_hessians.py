"""Hessians of the losses, in standard coordinates, with one output's parameters after another's."""

from itertools import combinations

import numpy as np
from numpy.typing import DTypeLike

from wingspan.linear import _kernels
from wingspan.linear._cholesky import Cholesky
from wingspan.linear._costs import gram_cost
from wingspan.linear._design import DesignMatrix, blocks
from wingspan.linear._losses import Loss, PairwiseLoss, Point
from wingspan.linear._threads import total
from wingspan.linear._types import Floats, Ints

SKETCH_DRAWS = 6  # A sketched Hessian takes this many pairs of classes from each row.
_SPARSE_ROW = 0.7  # Sparse products win where a row costs less than this share of a dense one.


def hessian(loss: Loss, point: Point, rows: Ints, boost: Floats, dtype: DTypeLike) -> Floats:
    """Return the unpenalised Hessian over `rows`, each multiplied by its `boost`."""
    design = loss.design

    def share(start: int, stop: int) -> Floats:
        taken, gain = rows[start:stop], boost[start:stop]
        if loss.outputs == 1:
            return design.gram(taken, point.curvature[taken] * gain, dtype)
        if isinstance(loss, PairwiseLoss):
            curvatures = loss.terms(point.params, taken)[2] * gain[:, None]
            return pairwise_hessian(design, taken, loss.labels[taken], curvatures, dtype)
        if design.row_cost < _SPARSE_ROW * design.n_features:
            return _sparse_softmax_hessian(design, point.params, taken, loss.weight[taken] * gain)
        return _softmax_hessian(design, point.params, taken, loss.weight[taken] * gain, dtype)

    cost = gram_cost(design, len(rows)) * loss.outputs**2
    return total(loss.threads.split(share, len(rows), cost))


def exact_hessian(loss: Loss, point: Point) -> Floats:
    rows = np.flatnonzero(point.curvature > 0)
    return hessian(loss, point, rows, np.ones(len(rows)), np.float64)


def sketched_hessian(loss: Loss, point: Point, rows: Ints, boost: Floats) -> Floats:
    """Estimate the softmax Hessian in float32, from a few of each row's pairs of classes."""
    design, (width, classes) = loss.design, point.params.shape
    weight = loss.weight[rows] * boost
    unit = weight.max(initial=0.0) or 1.0

    def share(start: int, stop: int) -> Floats:
        sums = np.zeros((classes * (classes - 1) // 2, width * (width + 1) // 2), np.float32)
        for run in blocks(start, stop, width + classes):
            proba = np.ascontiguousarray(_probabilities(design, point.params, rows[run]))
            x = design.standard(rows[run], np.sqrt(weight[run] / unit), np.float32)
            _kernels.sampled_pairs(x, proba, SKETCH_DRAWS, np.empty_like(sums[0]), sums)
        return sums

    sums = total(loss.threads.split(share, len(rows), len(rows) * SKETCH_DRAWS * width**2))
    pairs = sums.astype(np.float64).take(_triangle_places(width, 0), axis=1) * -unit
    grid = pairs[_triangle_places(classes, -1)].transpose(0, 2, 1, 3)
    return _with_diagonal_blocks(np.ascontiguousarray(grid))


def _triangle_places(size: int, offset: int) -> Ints:
    """Return each entry's place in the list of a symmetric matrix's lower triangle."""
    places, (rows, columns) = np.zeros((size, size), np.intp), np.tril_indices(size, offset)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return places


def _probabilities(design: DesignMatrix, params: Floats, rows: Ints) -> Floats:
    scores = design.scores_at(rows, params)
    scores -= scores.max(axis=1, keepdims=True)
    np.exp(scores, out=scores)
    scores /= scores.sum(axis=1, keepdims=True)
    return scores


def pairwise_hessian(
    design: DesignMatrix, rows: Ints, labels: Ints, curvatures: Floats, dtype: DTypeLike
) -> Floats:
    """Sum a Hessian from the second derivatives in each row's lead over each class."""
    width, classes = design.n_features + 1, curvatures.shape[1]
    grid = np.zeros((classes, width, classes, width))
    for k in range(classes):
        own = np.flatnonzero(labels == k)
        for other in range(classes):
            active = own[curvatures[own, other] > 0]
            block = design.gram(rows[active], curvatures[active, other], dtype)
            grid[k, :, other] -= block
            grid[other, :, k] -= block
    return _with_diagonal_blocks(grid)


def _softmax_hessian(
    design: DesignMatrix, params: Floats, rows: Ints, weight: Floats, dtype: DTypeLike
) -> Floats:
    width, classes = params.shape
    matrix = np.zeros((params.size, params.size))
    unit = weight.max(initial=0.0) or 1.0
    for run in blocks(0, len(rows), params.size, at_least=1024):
        proba = _probabilities(design, params, rows[run])
        proba[proba < 1e-12] = 0  # Their products would be subnormal in float32, which is slow.
        x = design.standard(rows[run], np.sqrt(weight[run] / unit), dtype)
        # With rows on the last axis, NumPy's innermost loop is a long one.
        left, right = proba.T.astype(dtype, order="C"), np.ascontiguousarray(x.T)
        spread = (left[:, None] * right).reshape(params.size, -1)
        matrix -= spread @ spread.T
    matrix *= unit
    return _with_diagonal_blocks(matrix.reshape(classes, width, classes, width))


def _sparse_softmax_hessian(
    design: DesignMatrix, params: Floats, rows: Ints, weight: Floats
) -> Floats:
    """Sum one Gram matrix for each pair of classes, which leaves the zeros of X out."""
    width, classes = params.shape
    grid, proba = np.zeros((classes, width, classes, width)), _probabilities(design, params, rows).T
    for k, other in combinations(range(classes), 2):
        block = design.gram(rows, weight * proba[k] * proba[other], np.float64)
        grid[k, :, other] = grid[other, :, k] = -block
    return _with_diagonal_blocks(grid)


def _with_diagonal_blocks(grid: Floats) -> Floats:
    """Fill in the diagonal blocks without cancellation, since each row of blocks sums to zero."""
    diagonal = np.einsum("kikj->kij", grid)  # A view.
    diagonal[:] = 0
    diagonal -= grid.sum(axis=2)
    return grid.reshape(grid.shape[0] * grid.shape[1], -1)


def penalised(design: DesignMatrix, matrix: Floats, alpha: float) -> Floats:
    """Copy a Hessian, add the penalty, and give curvature to directions that the loss ignores."""
    width = design.n_features + 1
    outputs = len(matrix) // width
    grid = matrix.reshape(outputs, width, outputs, width).copy()
    diagonal = np.einsum("kjkj->kj", grid)  # A view.
    diagonal += design.penalty(alpha)
    if outputs > 1:
        # Curvature along what all classes share changes no step, and makes the matrix definite.
        # The least of the classes' diagonals swamps none of them.
        np.einsum("kjmj->kmj", grid)[:] += diagonal.min(axis=0) / outputs
    return grid.reshape(matrix.shape)


def newton_step(design: DesignMatrix, factor: Cholesky, gradient: Floats) -> Floats:
    """Multiply a gradient by the inverse of a factored Hessian, in the caller's coordinates."""
    flat = factor.solve(design.to_standard(gradient).T.ravel())
    return without_shared(design.from_standard(flat.reshape(gradient.shape[::-1]).T))


def exact_newton_step(loss: Loss, point: Point, alpha: float) -> Floats:
    factor = Cholesky(penalised(loss.design, exact_hessian(loss, point), alpha))
    return -newton_step(loss.design, factor, point.gradient)


def without_shared(step: Floats) -> Floats:
    """Remove, in place, what all of several classes share. No loss depends on it."""
    if step.shape[1] > 1:
        step -= step.sum(axis=1, keepdims=True) / step.shape[1]
    return step
