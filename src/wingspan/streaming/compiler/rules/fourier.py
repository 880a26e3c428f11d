"""The discrete Fourier transform of real frames, and its inverse, as matrix products.

A short transform is one product. A long one, of size N = A * B, takes the two steps of Cooley and
Tukey: with sample n = B * a + b and bin k = i + A * j,

    X[k] = sum over b of w(k * b / N) * (sum over a of x[n] * w(i * a / A)),

where w(t) = exp(-2 pi 1j t).

That needs about 2 N (A + B) multiply-adds in place of N * N, and as few weights to read.
"""

from math import isqrt

import numpy as np

from wingspan.streaming.compiler.network import Array, Node, constant
from wingspan.streaming.compiler.rules.arithmetic import affine, apply, matmul
from wingspan.streaming.compiler.rules.layout import concat, cut, move, pad, reshape, select, swap

# Up to this size one product is the quicker, because the two steps need more nodes.
_LONGEST_DIRECT = 320


def real_spectrum(x: Node, window: Array, bins: int) -> tuple[Node, Node]:
    """The real and imaginary parts of the first `bins` bins of the spectrum of `x * window`."""
    size, batch = len(window), x.shape[:-1]
    if not (factors := _factors(size)):
        waves = _waves(np.arange(size), np.arange(bins), size) * window[:, None]
        both = affine(x, np.hstack([waves.real, waves.imag]).astype(x.dtype))
        return cut(both, -1, 0, bins), cut(both, -1, bins, None)
    first, second = _steps(*factors, bins)
    x = reshape(apply("Mul", x, constant(window, x.dtype)), (*batch, *factors))
    inner = affine(swap(x, -1, -2), first.astype(x.dtype))
    inner = reshape(swap(inner, -1, -2), (*batch, factors[0], 1, 2 * factors[1]))
    both = reshape(
        matmul(inner, constant(second, x.dtype)), (*batch, factors[0], 2, second.shape[-1] // 2)
    )
    both = reshape(move(both, -3, -1), (*batch, 2, both.shape[-1] * factors[0]))
    both = cut(both, -1, 0, bins)
    return select(both, -2, 0), select(both, -2, 1)


def real_signal(real: Node, imag: Node, window: Array) -> Node:
    """`window` times the unnormalised inverse transform of a one-sided spectrum."""
    size, bins, batch, dtype = len(window), real.shape[-1], real.shape[:-1], real.dtype
    # Each bin stands for its mirror image too, unless it is its own.
    counts = np.where(2 * np.arange(bins) % size, 2.0, 1.0)
    if not (factors := _factors(size)):
        waves = _waves(np.arange(bins), np.arange(size), size) * counts[:, None] * window
        return affine(concat([real, imag], -1), np.vstack([waves.real, waves.imag]).astype(dtype))
    first, second = _steps(*factors, bins, counts)
    columns = second.shape[-1] // 2
    both = concat([reshape(part, (*batch, 1, bins)) for part in (real, imag)], -2)
    both = reshape(
        pad(both, -1, 0, columns * factors[0] - bins, 0.0), (*batch, 2, columns, factors[0])
    )
    both = reshape(move(both, -1, -3), (*batch, factors[0], 1, 2 * columns))
    inner = matmul(both, constant(second.swapaxes(1, 2), dtype))
    inner = swap(reshape(inner, (*batch, 2 * factors[0], factors[1])), -1, -2)
    x = reshape(swap(affine(inner, first.T.astype(dtype)), -1, -2), (*batch, size))
    return apply("Mul", x, constant(window, dtype))


def _factors(size: int) -> tuple[int, int] | None:
    """A and B, as near to each other as they can be; None if one product is the better."""
    small = max(n for n in range(1, isqrt(size) + 1) if size % n == 0)
    return (small, size // small) if size > _LONGEST_DIRECT and small >= 4 else None


def _waves(rows: Array, columns: Array, size: int) -> Array:
    """exp(-2 pi 1j * row * column / size). What should be zero is exactly so, as a phase needs."""
    waves: Array = np.exp(-2j * np.pi * (np.outer(rows, columns) % size) / size).round(15)
    return waves


def _steps(outer: int, inner: int, bins: int, counts: Array | None = None) -> tuple[Array, Array]:
    """The real matrices of both steps: (a) to (i, part), and for each i, (part, b) to (part, j)."""
    waves = _waves(np.arange(outer), np.arange(outer), outer)
    first = np.stack([waves.real, waves.imag], -1).reshape(outer, -1)
    wanted = np.arange(-(-bins // outer) * outer)
    waves = _waves(np.arange(inner), wanted, outer * inner)
    if counts is not None:
        waves = waves * np.pad(counts, (0, len(wanted) - bins))
    waves = np.moveaxis(waves.reshape(inner, -1, outer), 2, 0)
    return first, np.block([[waves.real, waves.imag], [-waves.imag, waves.real]])
