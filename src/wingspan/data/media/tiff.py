"""TIFF files of grey or RGB values, with any depth and any number of bands or pages."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from wingspan.data.media.picture import Picture, check_voxels, flattened, turned
from wingspan.errors import warn

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2  # These are values of the photometric tag.
_ALPHAS = ((1,), (2,))  # The extra samples of a picture with one alpha channel.


def read_tiff(path: Path, dims: int) -> Picture | None:
    """Read pages as an image's channels or a volume's slices. Return None for Pillow's files.

    Those are other formats, and TIFFs with a palette, another colour space or under 8 bits.
    """
    with path.open("rb") as stream:
        if stream.read(4) not in _SIGNATURES:
            return None
    import tifffile

    try:
        with tifffile.TiffFile(path) as file:
            page: Any = file.series[0].keyframe
            if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) or (
                page.bitspersample < 8
            ):
                return None
            values = _stack(file.series, dims)
            orientation = int(page.tags.valueof("Orientation", 1))
    except (IndexError, KeyError, RuntimeError, TypeError, struct.error) as error:
        raise ValueError(f"it is a damaged TIFF ({error})") from error  # Codecs raise RuntimeError.

    is_unsigned, white = values.dtype.kind == "u", 2**page.bitspersample - 1
    if page.photometric == _WHITE_IS_ZERO:
        values = white - values if is_unsigned else -values
    if is_unsigned and page.extrasamples in _ALPHAS and _is_transparency(values[..., -1], white):
        values = flattened(values)
    values = turned(np.moveaxis(values, 0, 2), orientation)  # It is now (row, column, page, band).
    values = values.reshape(*values.shape[:2], -1) if dims == 2 else np.moveaxis(values, 2, 0)
    return Picture(values, white if is_unsigned and page.bitspersample % 8 else None)


def _stack(all_series: list[Any], dims: int) -> np.ndarray:
    """Return the pages of the file's first size, in the shape (page, row, column, band)."""
    first = all_series[0]
    alike = [series for series in all_series if series.shape == first.shape]
    if any(s.shape != first.shape and not s.keyframe.is_reduced for s in all_series):
        warn("Some TIFF files have pages of several sizes. Those of the first size are read.")
    check_voxels((len(alike), *first.shape))
    values, axes = np.stack([series.asarray() for series in alike]), "I" + first.axes
    # tifffile saves a (row, column, band) array as it comes, with a page for each row.
    if axes == "IQYX" and dims == 2 and first.shape[-1] < min(first.shape[:2]):
        axes = "IYXS"
    if "S" not in axes:
        values, axes = values[..., None], axes + "S"
    if dims == 3 and axes == "ISYX":  # It also takes three or four slices for colours.
        values, axes = values[..., None], "IZYXS"
    values = np.moveaxis(values, [axes.index(axis) for axis in "YXS"], [-3, -2, -1])
    return values.reshape(-1, *values.shape[-3:])


def _is_transparency(band: np.ndarray, white: int) -> bool:
    """Tell alpha from a measured band, which many programs label as alpha if it is the fourth."""
    return bool(np.mean((band == 0) | (band == white)) > 0.5 and (band == white).any())
