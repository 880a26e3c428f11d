"""One image or volume as an array with its channels last, at the size that is wanted.

Values keep their own units, but for 16-bit images among 8-bit ones, which a divisor brings to 255.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from PIL import ExifTags, Image, ImageOps

from wingspan.errors import OptionError

Side = Annotated[int, Meta(ge=1)]

MAX_VOXELS = 2**30
PILLOW_CHANNELS = (1, 3)  # Images of bytes with these are resized by Pillow, as their files are.

# What decoders raise for a file that is damaged, or is not what its name says.
UNREADABLE = (EOFError, OSError, SyntaxError, ValueError, zlib.error, Image.DecompressionBombError)

_FORMATS = ["JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM"]
_DEEP = ("I", "I;16", "I;16B", "I;16L", "F")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]  # With the channels.
    is_bytes: bool


def check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_VOXELS:
        raise OptionError(f"Examples of shape {tuple(shape)} are too large. Pass a smaller --size.")


def probe(item: Any, dims: int) -> Header:
    """What an item holds. Of an image or NIfTI file, only the header is read."""
    if _is_image(item, dims):
        with _opened(item) as image:
            turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            size = image.size if turned else image.size[::-1]
            return Header(
                (*size, 1 if _is_grey(image) else 3),
                image.mode not in _DEEP and not _is_deep_colour(image),
            )
    array = _array(item, dims)
    return Header(array.shape, array.dtype == np.uint8)


def decode(item: Any, shape: tuple[int, ...], divisor: float = 257) -> np.ndarray:
    dims = len(shape) - 1
    array = _pixels(item, shape) if _is_image(item, dims) else _array(item, dims)
    if array.dtype != np.uint8 and not np.isfinite(array).all():
        raise ValueError("it holds NaN or infinite values")
    if array.dtype == np.uint16 and dims == 2:
        array = array / np.float32(divisor)
    is_picture = array.dtype == np.uint8 and dims == 2 and array.shape[-1] in PILLOW_CHANNELS
    if is_picture and array.shape[:-1] != shape[:-1]:
        array = _scaled(Image.fromarray(array[..., 0] if array.shape[-1] == 1 else array), shape)
    array = resize(array, shape[:-1])
    if array.shape[-1] == 3 and shape[-1] == 1:
        return np.asarray(array @ _LUMA)[..., None]
    if array.shape[-1] not in (1, shape[-1]):
        raise ValueError(f"it has {array.shape[-1]} channels where {shape[-1]} are expected")
    return np.broadcast_to(array, shape)


def resize(array: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Linear interpolation along each leading axis, which averages where it shrinks."""
    for axis, new in enumerate(size):
        old = array.shape[axis]
        if old != new:
            centres = (np.arange(new) + 0.5) * old / new - 0.5
            weights = 1 - np.abs(np.arange(old) - centres[:, None]) / max(1, old / new)
            weights = np.maximum(weights, 0).astype(np.float32)
            weights /= weights.sum(axis=1, keepdims=True)
            array = np.moveaxis(np.tensordot(weights, array, (1, axis)), 0, axis)
    return array


def _is_image(item: Any, dims: int) -> bool:
    is_file = isinstance(item, Path) and dims == 2 and item.suffix.lower() != ".npy"
    return is_file or isinstance(item, Image.Image)


def _opened(item: Path | Image.Image) -> Image.Image:
    return item.copy() if isinstance(item, Image.Image) else Image.open(item, formats=_FORMATS)


def _is_grey(image: Image.Image) -> bool:
    return image.mode in ("1", "L", "LA", *_DEEP)


def _is_deep_colour(image: Image.Image) -> bool:
    tiles = getattr(image, "tile", ())
    return (
        image.mode.startswith("RGB")
        and any(";16" in str(tile.args) for tile in tiles)
        and image.format in ("PNG", "TIFF")
    )


def _deep_colour(path: Path) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour."""
    from wingspan.data.media.footage import open_footage

    with open_footage(path) as footage:
        return np.asarray(next(footage.frames())[1].to_ndarray(format="rgb48le"))


def _pixels(item: Path | Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    with _opened(item) as opened:
        if isinstance(item, Path) and _is_deep_colour(opened):
            return _deep_colour(item)
        opened.draft(None, (2 * max(shape), 2 * max(shape)))  # A JPEG can skip finer detail.
        image = ImageOps.exif_transpose(opened)
    if image.mode in _DEEP:
        return np.asarray(image, np.uint16 if ";16" in image.mode else np.float32)[..., None]
    mode = "L" if _is_grey(image) else "RGB"
    if image.has_transparency_data:
        image = image.convert("RGBA")
        grey, alpha = np.moveaxis(np.asarray(image.convert("LA")), -1, 0)
        is_white = alpha.any() and grey[alpha > 0].min() > 200  # It would vanish on white.
        ground = Image.new("RGBA", image.size, "black" if is_white else "white")
        image = Image.alpha_composite(ground, image)
    return _scaled(image.convert(mode), shape)


def _scaled(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    return np.atleast_3d(np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)))


def _array(item: Any, dims: int) -> np.ndarray:
    if isinstance(item, Path):
        item = np.load(item, mmap_mode="r") if item.suffix.lower() == ".npy" else _nifti(item)
    array = np.asarray(item)
    if array.ndim not in (dims, dims + 1) or array.dtype.kind not in "buif" or not array.size:
        raise ValueError(f"{array.dtype} of shape {array.shape} is no {dims}-D grid of numbers")
    if array.ndim == dims:
        array = array[..., None]
    elif array.shape[0] <= 4 < array.shape[-1]:  # Channels first, as PyTorch has them.
        array = np.moveaxis(array, 0, -1)
    if array.dtype == bool:
        array = array * np.uint8(255)
    return array


def _nifti(path: Path) -> np.ndarray:
    import nibabel
    from nibabel.filebasedimages import ImageFileError
    from nibabel.orientations import OrientationError
    from nibabel.spatialimages import HeaderDataError

    try:
        volume: Any = nibabel.load(path)
        if np.prod(volume.shape, dtype=float) > MAX_VOXELS:
            raise ValueError(f"its shape {volume.shape} is past the limit of {MAX_VOXELS:,} voxels")
        # Scanners store the axes in any order and direction.
        return np.asarray(nibabel.as_closest_canonical(volume).get_fdata(dtype=np.float32))
    except (HeaderDataError, ImageFileError, OrientationError) as error:
        raise ValueError(str(error)) from error
