"""Compiled passes over the rows, which give a loss and its derivatives."""

import math

import numpy as np

from wingspan.compiling import fast, inlined, prefetch
from wingspan.linear._types import CsrRows, Floats, Ints

LOGISTIC, SQUARED_HINGE, EXPONENTIAL = range(3)
PerRow = tuple[Ints, Floats, Floats]  # The rows' labels and weights, and room for their curvatures.

_ROUNDER = 1.5 * 2.0**52  # Adding it rounds to an integer.
_LOG_2 = math.log(2.0)
_LOG_2_HIGH, _LOG_2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10


@inlined
def _exp(x: float) -> float:
    """Compute `exp(x)` without the library call that keeps a loop out of vector registers."""
    x = 600.0 if x > 600.0 else x  # Sums of such terms stay finite, and zero weights cancel them.
    rounded = x * (1.0 / _LOG_2) + _ROUNDER
    n = rounded - _ROUNDER
    r = x - n * _LOG_2_HIGH - n * _LOG_2_LOW
    s = r * r
    even = 1 / 720 + s * (1 / 40320 + s * (1 / 3628800 + s * (1 / 479001600)))
    odd = 1 / 120 + s * (1 / 5040 + s * (1 / 362880 + s * (1 / 39916800)))
    series = 1.0 + s * (0.5 + s * (1 / 24 + s * even)) + r * (1.0 + s * (1 / 6 + s * odd))
    power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)  # 2 ** n
    return 0.0 if x < -600.0 else series * power


@inlined
def _log1p(x: float) -> float:
    """Return `log(1 + x)` for x from 0 to 1, by the series of atanh."""
    halved = x > 0.4142
    r = (x - 1.0 if halved else x) / (x + 3.0 if halved else x + 2.0)
    s = r * r
    t = s * s
    even = 1.0 + t * (1 / 5 + t * (1 / 9 + t * (1 / 13 + t * (1 / 17))))
    odd = 1 / 3 + t * (1 / 7 + t * (1 / 11 + t * (1 / 15 + t * (1 / 19))))
    return 2.0 * r * (even + s * odd) + (_LOG_2 if halved else 0.0)


@fast
def pointwise(kind: int, scores: Floats, labels: Ints, weight: Floats, curvature: Floats) -> float:
    """Return the loss of two classes, and overwrite `scores` with its derivatives in them."""
    total = 0.0
    if kind == LOGISTIC:
        for i in range(len(scores)):
            sign = 2.0 * labels[i] - 1.0
            margin = sign * scores[i]
            tail = _exp(-abs(margin))
            larger = 1.0 / (1.0 + tail)
            total += weight[i] * (_log1p(tail) + (0.0 if margin > 0.0 else -margin))
            scores[i] = -sign * weight[i] * (tail * larger if margin > 0.0 else larger)
            curvature[i] = weight[i] * tail * larger * larger
    elif kind == SQUARED_HINGE:
        for i in range(len(scores)):
            sign = 2.0 * labels[i] - 1.0
            short = 1.0 - sign * scores[i]
            active = 0.0 if short < 0.0 else weight[i]
            total += active * short * short
            scores[i] = -2.0 * sign * active * short
            curvature[i] = 2.0 * active
    else:
        for i in range(len(scores)):
            sign = 2.0 * labels[i] - 1.0
            loss = weight[i] * _exp(-sign * scores[i])
            total += loss
            scores[i] = -sign * loss
            curvature[i] = loss
    return total


@fast
def dense_binary(
    kind: int, x: Floats, rows: PerRow, params: Floats, gradient: Floats, scratch: Floats
) -> float:
    """Return the loss, and set its gradient and curvatures, reading each row from memory once.

    Rows go in runs as long as `scratch`. Four share each load of the parameters and each store
    to the gradient.
    """
    (n, d), (labels, weight, curvature) = x.shape, rows
    step, stride = len(scratch), x.strides[0]
    ahead = 2 * stride if stride < 2048 else 0  # The hardware follows long rows by itself.
    total = 0.0
    for first in range(0, n, step):
        count = step if first + step < n else n - first
        last = first + count - 1
        # Half of the next run is requested in each phase, so that memory is never idle.
        following = np.intp(x.ctypes.data) + (first + step) * stride
        for i in range(0, count, 4):
            a = first + i
            b, c, e = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            prefetch(following + i // 2 * stride, ahead)
            za = zb = zc = ze = 0.0
            for j in range(d):
                za += x[a, j] * params[j]
                zb += x[b, j] * params[j]
                zc += x[c, j] * params[j]
                ze += x[e, j] * params[j]
            scratch[i], scratch[i + 1] = za + params[d], zb + params[d]
            scratch[i + 2], scratch[i + 3] = zc + params[d], ze + params[d]
        run = slice(first, first + count)
        total += pointwise(kind, scratch[:count], labels[run], weight[run], curvature[run])
        for i in range(count, step):
            scratch[i] = 0.0  # The last row stood in for those beyond it.
        for i in range(0, count, 4):
            a = first + i
            b, c, e = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            prefetch(following + (step + i) // 2 * stride, ahead)
            ra, rb, rc, re = scratch[i], scratch[i + 1], scratch[i + 2], scratch[i + 3]
            for j in range(d):
                gradient[j] += ra * x[a, j] + rb * x[b, j] + rc * x[c, j] + re * x[e, j]
            gradient[d] += ra + rb + rc + re
    return total


@inlined
def _sparse_dot(data: Floats, columns: Ints, start: int, stop: int, params: Floats) -> float:
    """Sum the products in order, since gathering into vector registers is slower."""
    total = 0.0
    for p in range(start, stop):
        total += data[p] * params[columns[p]]
    return total


@fast
def sparse_binary(
    kind: int, x: CsrRows, rows: PerRow, params: Floats, gradient: Floats, scratch: Floats
) -> float:
    """Do as `dense_binary` does, for CSR rows."""
    (data, columns, starts), (labels, weight, curvature) = x, rows
    n, d, step = len(labels), len(params) - 1, len(scratch)
    total = slopes = 0.0
    for first in range(0, n, step):
        count = step if first + step < n else n - first
        edges = starts[first:]
        for i in range(count):
            stop = edges[i + 1] if weight[first + i] else edges[i]  # Folds skip rows by weight.
            scratch[i] = params[d] + _sparse_dot(data, columns, edges[i], stop, params)
        run = slice(first, first + count)
        total += pointwise(kind, scratch[:count], labels[run], weight[run], curvature[run])
        for i in range(count):
            slope = scratch[i]
            if slope != 0.0:
                slopes += slope
                for p in range(edges[i], edges[i + 1]):
                    gradient[columns[p]] += slope * data[p]
    gradient[d] += slopes
    return total


@fast
def softmax(
    scores: Floats, labels: Ints, weight: Floats, curvature: Floats, scratch: Floats
) -> float:
    """Return the log loss, and overwrite `scores` (classes, rows) with its derivatives in them."""
    classes, n = scores.shape
    top, own, others, squares = scratch[0], scratch[1], scratch[2], scratch[3]
    for i in range(n):
        top[i] = own[i] = scores[labels[i], i]
        others[i] = squares[i] = 0.0
        # Summing the other classes apart keeps the digits of a nearly certain row.
        scores[labels[i], i] = -math.inf
    for k in range(classes):
        for i in range(n):
            top[i] = scores[k, i] if scores[k, i] > top[i] else top[i]
    for k in range(classes):
        for i in range(n):
            scores[k, i] = term = _exp(scores[k, i] - top[i])
            others[i] += term
            squares[i] += term * term
    total = 0.0
    for i in range(n):
        shortfall, rest = top[i] - own[i], others[i]
        term = _exp(-shortfall)
        mass = term + rest
        certain = shortfall == 0 and rest < 1.0
        total += weight[i] * (_log1p(rest) if certain else shortfall + math.log(mass))
        top[i] = share = weight[i] / mass
        curvature[i] = abs(rest * (rest + 2.0 * term) - squares[i]) * share / mass
    for k in range(classes):
        for i in range(n):
            scores[k, i] *= top[i]
    for i in range(n):
        scores[labels[i], i] = -others[i] * top[i]
    return total
