"""Recognises tables that repeat or hold sines and cosines, so that they can go on for ever."""

from itertools import product
from math import pi

import numpy as np

from wingspan.streaming.compiler.network import Array

# Rounding to single precision moves an angle of a few thousand radians by about this much.
_TOLERANCE = 2e-3
_LEAST_ROWS = 8
_MOST_ROWS = 4096


def as_cycle(table: Array) -> range | None:
    """The first run of rows that repeats through the middle of a table of (before, rows, after).

    The sum of an inverse STFT's windows is such a table. Its last rows differ as its first do, but
    a stream never reaches its end.
    """
    rows, count = np.moveaxis(table, 1, 0).astype(np.float64), table.shape[1]
    middle = rows[count // 4 : count - count // 4]
    if count < _LEAST_ROWS or not np.isfinite(middle).all():
        return None
    tolerance = 5e-7 * np.abs(middle).max()

    def differ(left: Array, right: Array) -> Array:
        flags: Array = ~(np.abs(left - right) <= tolerance).all((1, 2))
        return flags

    for period in (
        1 + np.flatnonzero(~differ(middle[1 : len(middle) // 2 + 1], middle[:1]))
    ).tolist():
        # A smooth curve hardly moves in one step, so each period is held to the first.
        if not differ(middle, middle[np.arange(len(middle)) % period]).any():
            expected = middle[(np.arange(count // 4) - count // 4) % period]
            start = int(np.flatnonzero(differ(rows[: count // 4], expected)).max(initial=-1)) + 1
            return range(start, start + period)
    return None


def as_waves(table: Array, known: list[Array]) -> tuple[Array, Array] | None:
    """Find phases and frequencies such that `table[:, p] = sin(phase + frequency * p)`.

    The table has the shape (before, positions, after). A rotation stays one only if its cosine and
    sine have the very same frequency, and a slow cosine hardly shows its own. So only the sines are
    fitted. Their frequencies are added to `known`, from which the cosines take theirs in order.
    """
    if table.dtype.kind != "f" or table.shape[1] < _LEAST_ROWS:
        return None
    columns = np.moveaxis(table[:, :_MOST_ROWS], 1, 0).astype(np.float64)
    sines, cosines = columns[0] == 0, columns[0] == 1
    if not (sines | cosines).all() or np.abs(columns).max() > 1:
        return None
    phases, rates = np.where(cosines, pi / 2, 0.0), np.zeros(sines.shape)
    if sines.any():
        rates[sines] = _frequencies(columns[:, sines])
        known.append(rates[sines])
    times = np.arange(len(columns))[:, None, None]
    for candidate in [item for item in known[::-1] if item.size == cosines.sum()] or [np.zeros(1)]:
        rates[cosines] = candidate
        if np.abs(np.sin(phases + rates * times) - columns).max() < _TOLERANCE:
            return phases[:, None], rates[:, None]
    return None


def _frequencies(sines: Array) -> Array:
    """Fit each column to ever later rows, each of which pins its frequency down further."""
    rates, times = np.zeros(sines.shape[1]), np.arange(len(sines))[:, None]
    for end in [*(2**power for power in range(1, len(sines).bit_length())), len(sines)]:
        options, angle = [rates], np.arcsin(sines[end - 1])
        for root, turn in product((angle, pi - angle), (0, -1, 1)):
            turns = np.round((rates * (end - 1) - root) / (2 * pi)) + turn
            options.append((root + 2 * pi * turns) / (end - 1))
        seen = max(end, 3)  # Two rows cannot tell a frequency from its supplement.
        errors = [np.square(np.sin(item * times[:seen]) - sines[:seen]).sum(0) for item in options]
        rates = np.take_along_axis(np.array(options), np.argmin(errors, 0)[None], 0)[0]
    return rates
