"""Choosing the grid that a set of images or volumes is brought to, and placing each on it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from wingspan.data.media.picture import Header

# An example is stretched to the grid, fitted within it, or resampled to its spacing.
Framing = Literal["stretched", "within", "physical"]

MOST_CELLS = {2: 256**2, 3: 64**3}  # By the number of sides. Larger examples are shrunk by default.

_WIDEST = 1.5  # The field of view holds every scan that is at most this many times the median.


class Grid(NamedTuple):
    sides: tuple[int, ...]
    spacing: tuple[float, ...] | None = None  # The millimetres between its cells, for scans.
    usual_spacing: tuple[float, ...] | None = None  # That of the training scans themselves.


def choose_grid(headers: Sequence[Header], side: int | None, cells: float = 0) -> Grid:
    """Follow the median example, within that many cells or else at the longest side `side`."""
    cells = cells or MOST_CELLS[len(headers[0].shape) - 1]
    scans = [header for header in headers if header.spacing]
    if 2 * len(scans) <= len(headers):
        size = np.median([header.shape[:-1] for header in headers], axis=0)
        shrink = min(1, (cells / size.prod()) ** (1 / len(size)))
        return Grid(_whole(size * (side / size.max() if side else shrink)))
    spacings = np.array([header.spacing for header in scans])
    extents = spacings * [header.shape[:-1] for header in scans]
    usual = np.quantile(spacings, 0.5, axis=0, method="lower")
    view = np.where(extents <= _WIDEST * np.median(extents, axis=0), extents, 0).max(axis=0)
    sides = _whole(
        view / usual * side / (view / usual).max() if side else _shrunk(view, usual, cells)
    )
    spacing = np.where(np.abs(view / usual - sides) < 0.5, usual, view / sides)
    return Grid(sides, _rounded(spacing), _rounded(usual))


def _shrunk(view: np.ndarray, spacing: np.ndarray, cells: float) -> np.ndarray:
    """Return sides within the limit. The finest axes give way first, so thick slices are kept."""
    sides, order = view / spacing, np.argsort(spacing)
    for count in range(1, len(view) + 1):
        fine, rest = order[:count], order[count:]
        step = (view[fine].prod() * sides[rest].prod() / cells) ** (1 / count)
        if not len(rest) or step <= spacing[rest[0]]:
            break
    return np.asarray(view / np.maximum(spacing, step))


def _whole(sides: np.ndarray) -> tuple[int, ...]:
    return tuple(np.maximum(1, np.round(sides)).astype(int).tolist())


def _rounded(spacing: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{each:.6g}") for each in spacing)


def within(sides: Sequence[int], grid: Sequence[int]) -> tuple[int, ...]:
    """Return the largest size of those proportions that fits in the grid.

    One that is a single cell short is stretched, since the grid's own sides were rounded.

    >>> within([400, 300], [30, 40]), within([1536, 2048], [222, 296])
    ((30, 23), (222, 296))
    """
    scale = min(new / old for old, new in zip(sides, grid, strict=True))
    inner = (max(1, int(old * scale + 0.5)) for old in sides)
    return tuple(new if new - side <= 1 else side for side, new in zip(inner, grid, strict=True))


def centred(array: np.ndarray, grid: Sequence[int], fill: Sequence[float]) -> np.ndarray:
    """Lay an array in the middle of a grid that has the colour `fill`."""
    if array.shape[:-1] == tuple(grid):
        return array
    whole = np.full((*grid, len(fill)), fill, array.dtype)
    starts = [(new - old) // 2 for old, new in zip(array.shape, grid, strict=False)]
    whole[tuple(slice(a, a + n) for a, n in zip(starts, array.shape, strict=False))] = array
    return whole


def resampled(
    array: np.ndarray, grid: Sequence[int], steps: Sequence[float], fill: Sequence[float]
) -> np.ndarray:
    """Sample around the array's middle, at `steps` of its cells. Beyond it lies `fill`."""
    if array.shape[:-1] == tuple(grid) and np.allclose(steps, 1):
        return array
    array = array - (ground := np.array(fill, np.float32))
    for axis, (new, step) in enumerate(zip(grid, steps, strict=True)):
        array = along(array, axis, new, step)
    return np.asarray(array + ground)


def along(array: np.ndarray, axis: int, new: int, step: float) -> np.ndarray:
    """Interpolate one axis linearly, and average where it shrinks. Zeros lie beyond its ends."""
    old = array.shape[axis]
    centres = (np.arange(new)[:, None] + 0.5 - new / 2) * step + old / 2
    weights = 1 - np.abs(np.arange(old) + 0.5 - centres) / max(1, step)
    weights = np.maximum(weights, 0).astype(np.float32)
    inside = np.clip(np.minimum(centres, old - centres) / step + 0.5, 0, 1)
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)
    weights *= inside.astype(np.float32)
    return np.moveaxis(np.tensordot(weights, array, (1, axis)), 0, axis)


def border(array: np.ndarray) -> np.ndarray:
    """Return the median of each channel over the outermost cells."""
    faces = (array.take([0, -1], axis) for axis in range(array.ndim - 1))
    return np.asarray(np.median(np.vstack([f.reshape(-1, array.shape[-1]) for f in faces]), axis=0))
