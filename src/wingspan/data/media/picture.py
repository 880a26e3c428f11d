"""What the readers of image files share: a decoded picture, its header, and turning it upright."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

MAX_VOXELS = 2**30

# Models in format versions 1 and 2 have revision 1 of the decoding, and keep it. It takes the first
# page and three bands of a TIFF, and has none of revision 2's rules for depth and orientation.
Revision = Literal[1, 2]


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]  # The channels come last.
    is_bytes: bool
    spacing: tuple[float, ...] | None = None  # A scan's millimetres between cells, for each side.


class Picture(NamedTuple):
    """An image or volume in its own units, with the channels last."""

    values: np.ndarray
    white: int | None = None  # The greatest possible value, if the file declares an unusual one.
    spacing: tuple[float, ...] | None = None


def turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF or TIFF orientation to pixels of the shape (row, column, ...)."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels


def flattened(pixels: np.ndarray) -> np.ndarray:
    """Lay pixels whose last channel is alpha on white, or on black if they would vanish there."""
    white = np.iinfo(pixels.dtype).max
    colours, alpha = pixels[..., :-1], pixels[..., -1:] / np.float32(white)
    shown = colours[alpha[..., 0] > 0].mean(axis=-1)
    ground = 0 if len(shown) and shown.min() > 0.785 * white else white
    return np.asarray((colours * alpha + ground * (1 - alpha)).round(), pixels.dtype)


def check_voxels(shape: tuple[int, ...]) -> None:
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        raise ValueError(f"its shape {shape} is past the limit of {MAX_VOXELS:,} values")
