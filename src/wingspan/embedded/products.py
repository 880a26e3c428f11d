"""Products with constant matrices: dense, in signed bytes, in bands, or by a Fourier transform."""

from typing import TYPE_CHECKING

import numpy as np

from wingspan.embedded import matrices
from wingspan.embedded.spelling import type_of
from wingspan.lowering.tape import Array, View, constant

if TYPE_CHECKING:
    from wingspan.embedded.tape import SourceTape

_ROWS_AT_ONCE = 4  # Each pass over the sums adds this many rows of weights.

_FOURIER = """\
/* The Fourier transform of n complex values, by Stockham's algorithm with any radices. `turns`
 * holds the n roots of unity. The result is in x or in y, whichever is returned. */
static const float *fourier(float *x, float *y, int32_t n, const float *turns) {
    for (int32_t done = 1, radix = 2; done < n; done *= radix) {
        while (n / done % radix) radix++;
        const int32_t span = n / radix;
        for (int32_t j = 0; j < span; j++) {
            const int32_t k = j % done;
            for (int32_t q = 0; q < radix; q++) {
                const int32_t step = (k + q * done) * (span / done);
                float real = x[2 * j], imag = x[2 * j + 1];
                for (int32_t r = 1, at = step; r < radix; r++) {
                    const float *v = x + 2 * (j + r * span), *w = turns + 2 * at;
                    real += v[0] * w[0] - v[1] * w[1];
                    imag += v[0] * w[1] + v[1] * w[0];
                    at += at + step < n ? step : step - n;
                }
                y[2 * ((j - k) * radix + k + q * done)] = real;
                y[2 * ((j - k) * radix + k + q * done) + 1] = imag;
            }
        }
        float *const next = y;
        y = x;
        x = next;
    }
    return x;
}"""


def multiply(tape: "SourceTape", a: View, weights: Array, bias: View | None) -> View:
    """`a @ weights + bias`, for shapes (batch, rows, depth) and (batch, depth, columns)."""
    out = tape.new((*a.shape[:2], weights.shape[2]), a.dtype)
    is_single = len(weights) == 1 and a.dtype == np.float32
    if is_single and (spectrum := matrices.as_spectrum(weights[0])):
        _transform(tape, out[0], a[0], spectrum)
    elif is_single and (bands := matrices.as_bands(weights[0])):
        _banded(tape, out[0], a[0], weights[0], *bands)
    else:
        steps = matrices.step_of_bytes(np.abs(weights).max(axis=1, keepdims=True))
        counts = matrices.as_bytes(weights, steps) if matrices.is_worth_rounding(weights) else None
        _dense(tape, out, a, weights if counts is None else counts)
        if counts is not None:
            tape.source.rounded_weights += counts.size
            tape.store(out, "Mul", out, constant(steps))
    return tape.store(out, "Add", out, bias) if bias else out


def _dense(tape: "SourceTape", out: View, a: View, weights: Array) -> None:
    """Run along the columns, where a compiler may use vectors without reordering any sum."""
    source, (batch, depth, width) = tape.source, weights.shape
    table, kind, whole = source.table(weights), type_of(a.dtype), depth // _ROWS_AT_ONCE
    cast = "" if table.type == kind else f"({kind})"
    with source.loops((batch, a.shape[1])) as (g, i):

        def add(first: str, count: int) -> None:
            for r in range(count):
                source.line(f"const {kind} x{r} = {tape.element(a, [g, i, f'{first} + {r}'])};")
            row = f"{depth} * {g} + {first}" if batch > 1 else first
            source.line(f"const {table.type} *const weights = {table.name} + {width} * ({row});")
            with source.loops([width]) as (j,):
                terms = " + ".join(f"x{r} * {cast}weights[{j} + {r * width}]" for r in range(count))
                source.line(f"{tape.element(out, [g, i, j])} += {terms};", count)

        with source.loops([width]) as (j,):
            source.line(f"{tape.element(out, [g, i, j])} = 0;")
        if whole:
            with source.loops([whole]) as (k,), source.block():
                add(f"{_ROWS_AT_ONCE} * {k}", _ROWS_AT_ONCE)
        if depth % _ROWS_AT_ONCE:
            with source.block():
                add(str(whole * _ROWS_AT_ONCE), depth % _ROWS_AT_ONCE)


def _banded(
    tape: "SourceTape", out: View, a: View, weights: Array, starts: Array, stops: Array
) -> None:
    source, rows = tape.source, np.arange(len(weights))
    values = weights.T[(rows >= starts[:, None]) & (rows < stops[:, None])]
    ends = np.append(0, np.cumsum(stops - starts)).astype(np.int32)
    with source.loops(out.shape) as (i, j), source.block():
        first, last = source.entry(ends, j), source.entry(ends, f"{j} + 1")
        source.line(f"int32_t from = {source.entry(starts.astype(np.int32), j)};")
        source.line("float total = 0;")
        with source.block(f"for (int32_t at = {first}; at < {last}; at++, from++)"):
            product = f"{tape.element(a, [i, 'from'])} * {source.entry(values, 'at')}"
            source.line(f"total += {product};", len(values) / len(starts))
        source.line(f"{tape.element(out, [i, j])} = total;")


def _transform(tape: "SourceTape", out: View, a: View, spectrum: matrices.FourierForm) -> None:
    source, size = tape.source, spectrum.size
    source.functions["fourier"] = _FOURIER
    roots = np.exp(-2j * np.pi * np.arange(size) / size).astype(np.complex64).view(np.float32)
    work = tape.new((2, size, 2), np.float32)
    halves = ", ".join("&" + tape.element(half, ["0", "0"]) for half in (work[0], work[1]))
    with source.loops(a.shape[:1]) as (i,), source.block():
        tape.store(work[0], 0, constant(0, np.float32))
        with source.loops(a.shape[1:]) as (k,):
            value = f"{tape.element(a, [i, k])} * {source.entry(spectrum.window, k)}"
            source.line(f"{tape.element(work[0], [k, '0'])} = {value};", 1)
        call = f"fourier({halves}, {size}, {source.table(roots).name})"
        source.line(f"const float *const bins = {call};", 4 * size * _products_for_each_bin(size))
        with source.loops(out.shape[1:]) as (j,):
            place = source.entry(spectrum.places.astype(np.int32), j)
            sign = source.entry(spectrum.signs.astype(np.int32), j)
            source.line(f"{tape.element(out, [i, j])} = (float){sign} * bins[{place}];", 1)


def _products_for_each_bin(size: int) -> int:
    radix = next((n for n in range(2, size + 1) if size % n == 0), None)
    return radix - 1 + _products_for_each_bin(size // radix) if radix else 0
