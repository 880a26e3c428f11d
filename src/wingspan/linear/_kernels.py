"""Compiled products with the design matrix, and the loops that solvers share."""

from typing import Any

import numpy as np

from wingspan.compiling import exact, fast, prefetch
from wingspan.linear._types import CsrRows, Floats, Ints


@fast
def draw(importance: Floats, certain: float, forced: Ints, rows: Ints, boost: Floats) -> int:
    """Take each row with chance `importance / certain`, and the ascending `forced` ones always.

    Fills `rows` and the reciprocal chances `boost`, as far as they reach, and returns the count.
    """
    count = waiting = 0
    state = np.uint64(0)  # A fixed seed makes a fit a function of its data alone.
    for i in range(len(importance)):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        level = np.int64(state >> np.uint64(11)) * 2.0**-53 * certain
        must = waiting < len(forced) and forced[waiting] == i
        waiting += must
        rows[count], boost[count] = i, certain if must else importance[i]
        count += (importance[i] > (0.0 if must else level)) & (count + 1 < len(rows))
    for i in range(count):
        boost[i] = certain / boost[i] if boost[i] < certain else 1.0
    return count


@fast
def least_counts(columns: Ints, starts: Ints, counts: Ints, out: Ints) -> None:
    """Count each column's entries, and lower each row's `out` to the count of its rarest column."""
    for p in range(len(columns)):
        counts[columns[p]] += 1
    for i in range(len(out)):
        least = out[i]
        for p in range(starts[i], starts[i + 1]):
            least = min(least, counts[columns[p]])
        out[i] = least


@fast
def largest_ratio(before: Floats, after: Floats) -> float:
    """Return the largest factor by which an entry has fallen, or 1 if none has."""
    largest = 1.0
    for i in range(len(before)):
        if before[i] > largest * after[i]:
            largest = before[i] / after[i]
    return largest


@fast
def two_loops(
    pairs: Floats, curvatures: Floats, order: Ints, gain: float, gradient: Floats, step: Floats
) -> None:
    """Run L-BFGS's two loops. `step` starts as the preconditioned `gradient`, which is used up.

    Each of `pairs` is a step, its change of gradient, and that change preconditioned. `order` runs
    from oldest to newest. The second column of `curvatures` is scratch space.
    """
    size = len(step)
    for at in range(len(order) - 1, -1, -1):
        m, share = order[at], 0.0
        for j in range(size):
            share += pairs[m, 0, j] * gradient[j]
        curvatures[m, 1] = share = share / curvatures[m, 0]
        for j in range(size):
            gradient[j] -= share * pairs[m, 1, j]
            step[j] -= share * pairs[m, 2, j]
    for j in range(size):
        step[j] *= gain
    for m in order:
        share = 0.0
        for j in range(size):
            share += pairs[m, 1, j] * step[j]
        share = curvatures[m, 1] - share / curvatures[m, 0]
        for j in range(size):
            step[j] += share * pairs[m, 0, j]


@fast
def gather(x: Floats, rows: Ints, root: Floats, centre: Floats, scale: Floats, out: Floats) -> None:
    """Standardise the given rows, append a one to each, and multiply it by its `root`."""
    d, stride = x.shape[1], x.strides[0]
    for i in range(len(rows)):
        row, factor = rows[i], root[i]
        if i + 2 < len(rows):
            prefetch(np.intp(x.ctypes.data) + rows[i + 2] * stride, min(stride, 1024))
        for j in range(d):
            out[i, j] = (x[row, j] - centre[j]) * scale[j] * factor
        out[i, d] = factor


@fast
def thin_scores(x: Floats, params: Floats, out: Floats) -> None:
    """Set `out` to `params @ [X 1]ᵀ`, four rows by two outputs at a time.

    With few outputs, BLAS spends longer on rearranging X than on multiplying it.
    """
    (n, d), outputs = x.shape, len(params)
    for a in range(0, n, 4):
        # At an edge, the last row or output stands in for those beyond it.
        b, c, e = min(a + 1, n - 1), min(a + 2, n - 1), min(a + 3, n - 1)
        for k in range(0, outputs, 2):
            m = min(k + 1, outputs - 1)
            ak = bk = ck = ek = am = bm = cm = em = 0.0
            for j in range(d):
                p, q = params[k, j], params[m, j]
                ak, am = ak + x[a, j] * p, am + x[a, j] * q
                bk, bm = bk + x[b, j] * p, bm + x[b, j] * q
                ck, cm = ck + x[c, j] * p, cm + x[c, j] * q
                ek, em = ek + x[e, j] * p, em + x[e, j] * q
            p, q = params[k, d], params[m, d]
            out[k, a], out[k, b], out[k, c], out[k, e] = ak + p, bk + p, ck + p, ek + p
            out[m, a], out[m, b], out[m, c], out[m, e] = am + q, bm + q, cm + q, em + q


@fast
def thin_add_transposed(x: Floats, values: Floats, out: Floats) -> None:
    """Add `values @ [X 1]` to `out`, eight rows at a time."""
    (n, d), outputs = x.shape, len(values)
    for i in range(0, n - 7, 8):
        for k in range(outputs):
            a, b, c, e = values[k, i], values[k, i + 1], values[k, i + 2], values[k, i + 3]
            f, g, h, m = values[k, i + 4], values[k, i + 5], values[k, i + 6], values[k, i + 7]
            for j in range(d):
                first = a * x[i, j] + b * x[i + 1, j] + c * x[i + 2, j] + e * x[i + 3, j]
                second = f * x[i + 4, j] + g * x[i + 5, j] + h * x[i + 6, j] + m * x[i + 7, j]
                out[k, j] += first + second
            out[k, d] += a + b + c + e + f + g + h + m
    for i in range(n - n % 8, n):
        for k in range(outputs):
            a = values[k, i]
            for j in range(d):
                out[k, j] += a * x[i, j]
            out[k, d] += a


@fast
def sampled_pairs(x: Floats, proba: Floats, draws: int, products: Floats, out: Floats) -> None:
    """Estimate `Σ proba[k] · proba[m] · x xᵀ` for each pair of classes `k < m`.

    Each row adds to about `draws` pairs, taken in proportion to their share of it. `out` holds
    lower triangles, row after row, and `products` is scratch space for one.
    """
    (n, width), classes = x.shape, proba.shape[1]
    for i in range(n):
        at = np.uint64(0)
        for j in range(width):
            for m in range(j + 1):
                products[at + np.uint64(m)] = x[i, j] * x[i, m]
            at += np.uint64(j + 1)
        mass = before = 0.0
        for k in range(classes):
            mass += proba[i, k] * before
            before += proba[i, k]
        if mass < 1e-30:
            continue
        unit, before = mass / draws, 0.0
        credit = (i * 0.6180339887498949) % 1.0 * unit  # Evenly spread, and never in step.
        for m in range(classes):
            if credit + proba[i, m] * before < unit:
                credit += proba[i, m] * before
            else:
                for k in range(m):
                    credit += proba[i, m] * proba[i, k]
                    if credit >= unit:
                        amount = int(credit / unit) * unit
                        credit -= amount
                        share, pair = np.float32(amount), m * (m - 1) // 2 + k
                        for p in range(len(products)):
                            out[pair, p] += share * products[p]
            before += proba[i, m]


@fast
def sparse_gram(x: CsrRows, rows: Ints, weight: Floats, out: Floats) -> None:
    """Add the upper triangle of `[X 1]ᵀ W [X 1]`. Each row's columns must ascend."""
    (data, columns, starts), d, flat = x, len(out) - 1, out.reshape(out.size)
    for i in range(len(rows)):
        if i + 4 < len(rows):
            ahead = np.intp(starts[rows[i + 4]])
            prefetch(np.intp(data.ctypes.data) + ahead * data.itemsize, 192)
            prefetch(np.intp(columns.ctypes.data) + ahead * columns.itemsize, 128)
        stop = starts[rows[i] + 1]
        for p in range(starts[rows[i]], stop):
            value, j = weight[i] * data[p], columns[p]
            q, line = np.uint64(p), np.uint64(j) * np.uint64(d + 1)
            while q < stop:
                flat[line + columns[q]] += value * data[q]
                q += np.uint64(1)
            out[j, d] += value
        out[d, d] += weight[i]


@exact
def sparse_scores(x: CsrRows, params: Floats, out: Floats) -> None:
    """Set `out` to `[X 1] @ params`."""
    (data, columns, starts), (n, outputs), d = x, out.shape, len(params) - 1
    for i in range(n):
        if outputs == 1:
            score = params[d, 0]
            for p in range(starts[i], starts[i + 1]):
                score += data[p] * params[columns[p], 0]
            out[i, 0] = score
            continue
        for k in range(outputs):
            out[i, k] = params[d, k]
        for p in range(starts[i], starts[i + 1]):
            value, j = data[p], columns[p]
            for k in range(outputs):
                out[i, k] += value * params[j, k]


@fast
def sparse_add_transposed(x: CsrRows, values: Floats, out: Floats) -> None:
    """Add `[X 1]ᵀ @ values` to `out`."""
    (data, columns, starts), (n, outputs) = x, values.shape
    d, flat = len(out) - 1, out.reshape(out.size)
    for i in range(n):
        for k in range(outputs):
            out[d, k] += values[i, k]
        if outputs == 1:
            amount = values[i, 0]
            for p in range(starts[i], starts[i + 1]):
                flat[columns[p]] += data[p] * amount
            continue
        for p in range(starts[i], starts[i + 1]):
            value, j = data[p], columns[p]
            for k in range(outputs):
                out[j, k] += value * values[i, k]


@exact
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


@exact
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
