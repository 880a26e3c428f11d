"""Compiled loops. Each releases the GIL and writes into arrays that its caller owns.

They allocate nothing and use no array expressions, which keeps compiling them quick. They share
one file because Numba's cache does not notice a change to a callee in another.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba.extending import intrinsic

from wingspan.linear._types import Floats, Ints

F = TypeVar("F", bound=Callable[..., Any])


def _compiled(*liberties: str) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        options: dict[str, Any] = {
            "nogil": True,
            "error_model": "numpy",
            "fastmath": set(liberties),
            "no_cfunc_wrapper": True,
        }
        try:
            return cast(F, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # Neither the package's folder nor the user's cache is writable.
            return cast(F, numba.njit(**options)(function))

    return decorate


# Reordering lets sums use vector registers. NaN must still propagate: it reveals bad input.
_fast = _compiled("reassoc", "contract")
_exact = _compiled()


def _prefetch_code(typing_context: Any, address: Any) -> Any:
    """Ask for the cache line at an address. It is only a hint, so any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, word = context.get_value_type(numba.types.voidptr), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(hint, [builder.inttoptr(arguments[0], pointer), word(0), word(3), word(1)])

    return numba.types.void(numba.types.intp), emit


_prefetch: Any = intrinsic(_prefetch_code)


@_fast
def _request(address: Any, size: int) -> None:
    """Start loading a row. The hardware follows a long one by itself once it has begun."""
    for offset in range(0, size if size < 1024 else 1024, 64):
        _prefetch(address + offset)


@_fast
def _logistic(score: Any, label: int) -> tuple[float, float, float]:
    """Log loss and its first two derivatives in the score, without overflow."""
    sign = 2.0 * label - 1.0
    margin = sign * score
    tail = math.exp(-abs(margin))
    larger = 1.0 / (1.0 + tail)
    right = margin > 0.0
    # The series is exact to rounding where `1 + tail` would lose the tail, and `log` is the faster.
    loss = math.log(1.0 + tail) if tail > 1e-5 else tail * (1.0 - tail * (0.5 - tail / 3.0))
    wrong = tail * larger if right else larger
    return loss + 0.5 * (abs(margin) - margin), -sign * wrong, tail * larger * larger


@_fast
def dense_logistic(
    x: Floats, labels: Ints, weight: Floats, params: Floats, gradient: Floats, curvature: Floats
) -> float:
    """Loss, gradient and each row's curvature, reading each row from memory once."""
    n, d = x.shape
    stride = x.strides[0]
    total = 0.0
    # Four rows share each load of the parameters and each store to the gradient.
    for a in range(0, n - 3, 4):
        za = zb = zc = zd = 0.0
        for j in range(d):
            za += x[a, j] * params[j]
            zb += x[a + 1, j] * params[j]
            zc += x[a + 2, j] * params[j]
            zd += x[a + 3, j] * params[j]
        # Memory would sit idle during the exponentials, so the next rows are requested between.
        ahead = np.intp(x.ctypes.data) + (a + 4) * stride
        _request(ahead, stride)
        la, ra, ha = _logistic(za + params[d], labels[a])
        _request(ahead + stride, stride)
        lb, rb, hb = _logistic(zb + params[d], labels[a + 1])
        _request(ahead + 2 * stride, stride)
        lc, rc, hc = _logistic(zc + params[d], labels[a + 2])
        _request(ahead + 3 * stride, stride)
        ld, rd, hd = _logistic(zd + params[d], labels[a + 3])
        wa, wb, wc, wd = weight[a], weight[a + 1], weight[a + 2], weight[a + 3]
        total += wa * la + wb * lb + wc * lc + wd * ld
        curvature[a], curvature[a + 1] = wa * ha, wb * hb
        curvature[a + 2], curvature[a + 3] = wc * hc, wd * hd
        ra, rb, rc, rd = wa * ra, wb * rb, wc * rc, wd * rd
        for j in range(d):
            gradient[j] += ra * x[a, j] + rb * x[a + 1, j] + rc * x[a + 2, j] + rd * x[a + 3, j]
        gradient[d] += ra + rb + rc + rd
    for i in range(n - n % 4, n):
        score = params[d]
        for j in range(d):
            score += x[i, j] * params[j]
        loss, slope, bend = _logistic(score, labels[i])
        total += weight[i] * loss
        curvature[i] = weight[i] * bend
        for j in range(d):
            gradient[j] += weight[i] * slope * x[i, j]
        gradient[d] += weight[i] * slope
    return total


@_fast
def sparse_logistic(
    data: Floats,
    columns: Ints,
    starts: Ints,
    labels: Ints,
    weight: Floats,
    params: Floats,
    gradient: Floats,
    curvature: Floats,
) -> float:
    """`dense_logistic` for CSR rows."""
    d = len(params) - 1
    total = 0.0
    for i in range(len(labels)):
        score = params[d]
        for p in range(starts[i], starts[i + 1]):
            score += data[p] * params[columns[p]]
        loss, slope, bend = _logistic(score, labels[i])
        total += weight[i] * loss
        curvature[i] = weight[i] * bend
        slope *= weight[i]
        for p in range(starts[i], starts[i + 1]):
            gradient[columns[p]] += slope * data[p]
        gradient[d] += slope
    return total


@_fast
def softmax(scores: Floats, labels: Ints, weight: Floats, curvature: Floats) -> float:
    """Return the log loss, and overwrite `scores` with its derivatives in them."""
    n, classes = scores.shape
    total = 0.0
    for i in range(n):
        top = scores[i, 0]
        for k in range(classes):
            top = scores[i, k] if scores[i, k] > top else top
        label = labels[i]
        shortfall = top - scores[i, label]
        for k in range(classes):
            scores[i, k] = math.exp(scores[i, k] - top)
        # Summing the other classes apart keeps the digits of a nearly certain row.
        own = scores[i, label]
        scores[i, label] = 0.0
        others = squares = 0.0
        for k in range(classes):
            others += scores[i, k]
            squares += scores[i, k] * scores[i, k]
        mass = own + others
        total += weight[i] * (math.log1p(others) if shortfall == 0 else shortfall + math.log(mass))
        share = weight[i] / mass
        curvature[i] = abs(others * (others + 2.0 * own) - squares) * share / mass
        for k in range(classes):
            scores[i, k] *= share
        scores[i, label] = -others * share
    return total


@_fast
def gather(x: Floats, rows: Ints, root: Floats, centre: Floats, scale: Floats, out: Floats) -> None:
    """Standardise the given rows, append a one to each, and multiply it by its `root`."""
    d = x.shape[1]
    for i in range(len(rows)):
        row, factor = rows[i], root[i]
        if i + 2 < len(rows):
            _request(np.intp(x.ctypes.data) + rows[i + 2] * x.strides[0], x.strides[0])
        for j in range(d):
            out[i, j] = (x[row, j] - centre[j]) * scale[j] * factor
        out[i, d] = factor


@_fast
def sparse_gram(
    data: Floats, columns: Ints, starts: Ints, rows: Ints, weight: Floats, out: Floats
) -> None:
    """Add the upper triangle of `[X 1]ᵀ W [X 1]`. Each row's columns must ascend."""
    d = len(out) - 1
    for i in range(len(rows)):
        stop = starts[rows[i] + 1]
        for p in range(starts[rows[i]], stop):
            value, j = weight[i] * data[p], columns[p]
            for q in range(np.uint64(p), np.uint64(stop)):
                out[j, columns[q]] += value * data[q]
            out[j, d] += value
        out[d, d] += weight[i]


@_fast
def sparse_scores(data: Floats, columns: Ints, starts: Ints, params: Floats, out: Floats) -> None:
    """Set `out` to `[X 1] @ params`."""
    n, outputs = out.shape
    d = len(params) - 1
    for i in range(n):
        for k in range(outputs):
            out[i, k] = params[d, k]
        for p in range(starts[i], starts[i + 1]):
            value, j = data[p], columns[p]
            for k in range(outputs):
                out[i, k] += value * params[j, k]


@_fast
def sparse_add_transposed(
    data: Floats, columns: Ints, starts: Ints, values: Floats, out: Floats
) -> None:
    """Add `[X 1]ᵀ @ values` to `out`."""
    n, outputs = values.shape
    d = len(out) - 1
    for i in range(n):
        for k in range(outputs):
            out[d, k] += values[i, k]
        for p in range(starts[i], starts[i + 1]):
            value, j = data[p], columns[p]
            for k in range(outputs):
                out[j, k] += value * values[i, k]


@_exact
def _add_product(high: Any, low: Any, a: Any, b: Any) -> tuple[float, float]:
    """Add `a · b` to the unevaluated sum `high + low`, keeping both rounding errors."""
    splitter = 2.0**27 + 1.0  # Halves a mantissa, so that products of halves are exact.
    a1 = a * splitter - (a * splitter - a)
    b1 = b * splitter - (b * splitter - b)
    a2, b2 = a - a1, b - b1
    product = a * b
    error = ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2
    total = high + product
    taken = total - high
    return total, low + (error + ((high - (total - taken)) + (product - taken)))


@_exact
def precise_correlation(
    x: Floats, y: Floats, weight: Floats, params: Floats, high: Floats, low: Floats
) -> None:
    """Add `[X 1]ᵀ W (y - [X 1] params)` to `high + low`, in twice the working precision."""
    n, d = x.shape
    for i in range(n):
        r1, r2 = _add_product(y[i], 0.0, -1.0, params[d])
        for j in range(d):
            r1, r2 = _add_product(r1, r2, -x[i, j], params[j])
        r1, r2 = _add_product(0.0, r2 * weight[i], r1, weight[i])
        for j in range(d):
            high[j], low[j] = _add_product(high[j], low[j] + x[i, j] * r2, x[i, j], r1)
        high[d], low[d] = _add_product(high[d], low[d] + r2, 1.0, r1)
