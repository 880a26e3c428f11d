"""Recognises constant matrices that have a cheaper form than a table of floats.

Each has the shape (depth, columns), and is the right side of a product.
"""

from typing import NamedTuple

import numpy as np

from wingspan.lowering.tape import Array

_LEAST_SIZE, _LEAST_DEPTH = 256, 4  # A smaller matrix gains too little from any of these.
_MOST_FILLED = 0.3


class FourierForm(NamedTuple):
    """Columns that are parts of the Fourier transform, of length `size`, of a windowed frame."""

    size: int
    window: Array
    places: Array
    """For each column, twice its bin, plus one if it is the imaginary part."""
    signs: Array


def as_spectrum(matrix: Array) -> FourierForm | None:
    """Match a matrix whose first column is the window, and whose others are waves under it."""
    (depth, columns), window = matrix.shape, matrix[:, 0].astype(np.float64)
    if min(depth, columns) < 32 or window.min() < -1e-6 or not window.any():
        return None
    for size in (
        n for n in sorted({depth, 1 << (depth - 1).bit_length(), columns - 2}) if n >= depth
    ):
        # Under a window, the waves of neighbouring bins overlap, but a wave's own bin matches best.
        found = np.fft.rfft(matrix * window[:, None], size, axis=0)
        parts = np.stack([found.real, found.imag], axis=1).reshape(-1, columns)
        waves = np.exp(-2j * np.pi * np.outer(np.arange(depth), np.arange(len(found))) / size)
        basis = np.stack([waves.real, waves.imag], axis=2).reshape(depth, -1) * window[:, None]
        places = (2 * np.abs(parts) - np.square(basis).sum(axis=0)[:, None]).argmax(axis=0)
        signs = np.where(parts[places, np.arange(columns)] < 0, -1, 1)
        if np.abs(basis[:, places] * signs - matrix).max() < 1e-5 * window.max():
            return FourierForm(size, matrix[:, 0], places, signs.astype(matrix.dtype))
    return None


def as_bands(matrix: Array) -> tuple[Array, Array] | None:
    """Find where each column's run of non-zeros starts and stops, if these runs are short."""
    filled = matrix != 0
    starts = filled.argmax(axis=0)
    stops = np.where(filled.any(axis=0), len(matrix) - filled[::-1].argmax(axis=0), 0)
    is_sparse = 0 < (stops - starts).sum() < _MOST_FILLED * matrix.size
    return (starts, stops) if is_sparse and matrix.size >= _LEAST_SIZE else None


def is_worth_rounding(matrix: Array) -> bool:
    return matrix.size >= _LEAST_SIZE and matrix.shape[-2] >= _LEAST_DEPTH


def step_of_bytes(largest: Array) -> Array:
    """The unit in which signed bytes reach the largest magnitude of each group of weights."""
    return np.where(largest > 0, largest / 127, 1).astype(largest.dtype)


def as_bytes(values: Array, steps: Array) -> Array | None:
    """Give the signed bytes of which the values are multiples, if they have been rounded so."""
    counts = values / steps
    return counts.round().astype(np.int8) if np.abs(counts - counts.round()).max() < 1e-4 else None
