"""Compiled sweeps that change the parameters after every row, or after every coordinate.

Rows come as `data`, `columns` and `starts` in CSR's manner; dense rows have no `columns`.
Parameters have shape (outputs, features + 1).
"""

import math

import numpy as np

from wingspan.compiling import fast
from wingspan.linear._types import CsrRows, Floats, Ints

Labelled = tuple[Ints, Floats]  # Each row's label and weight.


@fast
def _score(rows: CsrRows, i: int, params: Floats, k: int) -> float:
    """Return row `i` times output `k`'s coefficients."""
    data, columns, starts = rows
    total, first = 0.0, starts[i]
    if len(columns):
        for p in range(first, starts[i + 1]):
            total += data[p] * params[k, columns[p]]
    else:
        for j in range(np.uint64(starts[i + 1] - first)):
            total += data[first + j] * params[k, j]
    return total


@fast
def _add(rows: CsrRows, i: int, params: Floats, k: int, amount: float) -> None:
    """Add a multiple of row `i` to output `k`'s coefficients."""
    data, columns, starts = rows
    first = starts[i]
    if len(columns):
        for p in range(first, starts[i + 1]):
            params[k, columns[p]] += amount * data[p]
    else:
        for j in range(np.uint64(starts[i + 1] - first)):
            params[k, j] += amount * data[first + j]


@fast
def perceptron(
    rows: CsrRows, order: Ints, known: Labelled, params: Floats, lag: Floats, seen: int
) -> int:
    """Apply the rule to each row in `order`, and return the number of mistakes.

    `lag` gathers each change times the number of rows seen before it, so that the mean of the
    parameters over all of them is `params - lag / rows seen`.
    """
    (labels, weight), outputs, d = known, params.shape[0], params.shape[1] - 1
    mistakes = 0
    for at in range(len(order)):
        i = order[at]
        own = labels[i] if outputs > 1 else 0
        amount = weight[i] if outputs > 1 or labels[i] else -weight[i]
        rival = own
        best = -math.inf if outputs > 1 else 0.0
        for k in range(outputs):
            score = -math.inf if k == own else _score(rows, i, params, k) + params[k, d]
            if score > best:
                rival, best = k, score
        if amount * (_score(rows, i, params, own) + params[own, d] - best) > 0:
            continue
        mistakes += 1
        for side in range(2 if outputs > 1 else 1):
            k, change = (rival, -amount) if side else (own, amount)
            _add(rows, i, params, k, change)
            params[k, d] += change
            if len(lag):
                _add(rows, i, lag, k, change * (seen + at))
                lag[k, d] += change * (seen + at)
    return mistakes


@fast
def stochastic_descent(
    rows: CsrRows, order: Ints, known: Labelled, params: Floats, steps: Floats, alpha: float
) -> float:
    """Take a step down each row's log loss and penalty.

    Returns a factor that the coefficients are still to be multiplied by. Keeping it apart lets
    the penalty shrink them all without a visit to each.
    """
    (labels, weight), outputs, d = known, params.shape[0], params.shape[1] - 1
    factor, proba = 1.0, np.empty(outputs)
    for at in range(len(order)):
        i, top = order[at], 0.0 if outputs == 1 else -math.inf
        for k in range(outputs):
            proba[k] = factor * _score(rows, i, params, k) + params[k, d]
            top = max(top, proba[k])
        mass = math.exp(-top) if outputs == 1 else 0.0
        for k in range(outputs):
            proba[k] = math.exp(proba[k] - top)
            mass += proba[k]
        for k in range(outputs):
            is_own = labels[i] == (k if outputs > 1 else 1)
            change = steps[at] * weight[i] * (is_own - proba[k] / mass)
            _add(rows, i, params, k, change / factor)
            params[k, d] += change
        factor /= 1.0 + steps[at] * alpha
        if factor < 1e-100:
            for k in range(outputs):
                for j in range(d):
                    params[k, j] *= factor
            factor = 1.0
    return factor


@fast
def hinge_ascent(
    rows: CsrRows, order: Ints, fixed: Floats, stiffness: float, duals: Floats, params: Floats
) -> None:
    """Maximise the hinge loss's dual in each row's multiplier, between 0 and its limit.

    `fixed` holds the rows' signs, limits and squared lengths.
    The intercept moves like the coefficient of a column whose square is `stiffness`.
    """
    signs, limits, norms, d = fixed[0], fixed[1], fixed[2], params.shape[1] - 1
    for i in order:
        short = 1.0 - signs[i] * (_score(rows, i, params, 0) + params[0, d])
        dual = min(max(duals[i] + short / (norms[i] + stiffness), 0.0), limits[i])
        if dual != duals[i]:
            change = (dual - duals[i]) * signs[i]
            duals[i] = dual
            _add(rows, i, params, 0, change)
            params[0, d] += change * stiffness


@fast
def _shrunk(value: float, slope: float, curvature: float, threshold: float) -> float:
    """Find where a parabola through `value`, plus `threshold` times its size, is least."""
    target = value * curvature - slope
    return math.copysign(max(abs(target) - threshold, 0.0), target) / curvature


@fast
def gram_descent(
    matrix: Floats, slopes: Floats, values: Floats, thresholds: Floats, sweeps: int
) -> float:
    """Run coordinate descent on a quadratic plus an L1 term, and return the last sweep's gain."""
    gain = 0.0
    for _ in range(sweeps):
        gain = 0.0
        for j in range(len(values)):
            change = _shrunk(values[j], slopes[j], matrix[j, j], thresholds[j]) - values[j]
            if change != 0.0:
                values[j] += change
                gain += matrix[j, j] * change * change / 2
                for m in range(len(values)):
                    slopes[m] += change * matrix[j, m]
    return gain


@fast
def column_descent(by_column: CsrRows, cells: Ints, state: tuple[Floats, ...]) -> float:
    """Do as `gram_descent` does from the columns, over the (column, output) pairs in `cells`.

    Row `i` has the Hessian `diag(b) - b pᵀ` in its scores, for `b = curvatures[:, i]` and
    `p = proba[:, i]`. `moved` holds the change so far in each score, and then their mean under `p`.
    `gradient` lacks the penalties, which are an L1 and an L2 weight for each column.
    """
    data, members, starts = by_column
    curvatures, proba, gradient, penalties, values, moved = state
    outputs, gain = len(curvatures), 0.0
    for at in range(len(cells)):
        j, k = cells[at, 0], cells[at, 1]
        slope, curvature = gradient[j, k] + penalties[j, 1] * values[j, k], penalties[j, 1] + 1e-30
        for p in range(starts[j], starts[j + 1]):
            i = members[p]
            slope += data[p] * curvatures[k, i] * (moved[k, i] - moved[outputs, i])
            curvature += data[p] * data[p] * curvatures[k, i] * (1.0 - proba[k, i])
        change = _shrunk(values[j, k], slope, curvature, penalties[j, 0]) - values[j, k]
        if change != 0.0:
            values[j, k] += change
            gain += curvature * change * change / 2
            for p in range(starts[j], starts[j + 1]):
                i = members[p]
                moved[k, i] += change * data[p]
                moved[outputs, i] += change * data[p] * proba[k, i]
    return gain
