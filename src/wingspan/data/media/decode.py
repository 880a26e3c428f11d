"""Decoding one image or volume as an array with its channels last, at the size that is wanted.

Values keep their own units, except that 16-bit images among 8-bit ones are brought to 255.
"""

import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from PIL import ExifTags, Image, ImageOps

from wingspan.data.media.dicom import dicom_header, read_dicom
from wingspan.data.media.dicom_files import is_dicom
from wingspan.data.media.framing import Framing, along, within
from wingspan.data.media.nifti import read_nifti
from wingspan.data.media.picture import MAX_VOXELS, Header, Picture, Revision, flattened, turned
from wingspan.data.media.tiff import read_tiff
from wingspan.errors import OptionError, warn

Side = Annotated[int, Meta(ge=1)]

PILLOW_CHANNELS = (1, 3)  # Images of bytes with these are resized by Pillow, as their files are.

# Decoders raise these for a file that is damaged, or is not what its name says.
UNREADABLE = (EOFError, OSError, SyntaxError, ValueError, zlib.error, Image.DecompressionBombError)

_FORMATS = ["JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM"]
_DEEP = ("I", "I;16", "I;16B", "I;16L", "F")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_VOXELS:
        raise OptionError(f"Examples of shape {tuple(shape)} are too large. Pass a smaller --size.")


def probe(item: Any, dims: int) -> Header:
    """Return what an item holds. Of DICOM and of Pillow's files, only headers are read."""
    if _is_scan(item, dims):
        return dicom_header(item, dims)
    if (picture := _as_array(item, dims, revision=2)) is not None:
        return Header(picture.values.shape, picture.values.dtype == np.uint8, picture.spacing)
    with _opened(item) as image:
        is_bytes = image.mode not in _DEEP and not _is_deep_colour(image)
        channels = 1 if _is_grey(image) else 3
        return Header((*_upright_size(image), channels), is_bytes)


def load(
    item: Any, shape: tuple[int, ...], revision: Revision = 2, framing: Framing = "stretched"
) -> Picture:
    """Decode an item in its own units. One of bytes may come back at its size within `shape`."""
    if _is_scan(item, len(shape) - 1):
        return read_dicom(item, len(shape) - 1)
    picture = _as_array(item, len(shape) - 1, revision)
    return _through_pillow(item, shape, revision, framing) if picture is None else picture


def decode(item: Any, shape: tuple[int, ...], divisor: float = 257) -> np.ndarray:
    return conformed(load(item, shape), shape, divisor)


def conformed(picture: Picture, shape: tuple[int, ...], divisor: float) -> np.ndarray:
    """Bring a picture to a shape. Unless `divisor` is 1, it brings 16-bit images to 255."""
    array, dims = picture.values, len(shape) - 1
    if array.dtype != np.uint8 and not np.isfinite(array).all():
        raise ValueError("it holds NaN or infinite values")
    if array.dtype == np.uint16 and dims == 2:
        array = array / np.float32(
            picture.white / 255 if picture.white and divisor > 1 else divisor
        )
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
    """Interpolate linearly along each leading axis, and average where it shrinks."""
    for axis, new in enumerate(size):
        if (old := array.shape[axis]) != new:
            array = along(array, axis, new, old / new)
    return array


def _is_scan(item: Any, dims: int) -> bool:
    return isinstance(item, Path) and (is_dicom(item) or (dims == 3 and item.is_dir()))


def _as_array(item: Any, dims: int, revision: Revision) -> Picture | None:
    """Read an item that is not one for Pillow, and return None for one that is."""
    if not isinstance(item, Path):
        return None if isinstance(item, Image.Image) else Picture(_grid(item, dims))
    if item.suffix.lower() == ".npy":
        return Picture(_grid(np.load(item, mmap_mode="r"), dims))
    if revision > 1 and (tiff := read_tiff(item, dims)) is not None:
        return tiff
    if dims == 2:
        return None
    scan = read_nifti(item, revision)
    return scan if revision > 1 or scan.values.shape[-1] == 1 else Picture(_grid(scan.values, dims))


def _opened(item: Path | Image.Image) -> Image.Image:
    if isinstance(item, Image.Image):
        return item.copy()
    image = Image.open(item, formats=_FORMATS)
    if image.format == "TIFF":
        image.filename = ""  # Pillow would map the file into memory, and garble a turned one.
    return image


def _orientation(image: Image.Image) -> int:
    return int(image.getexif().get(ExifTags.Base.Orientation) or 1)


def _upright_size(image: Image.Image) -> tuple[int, int]:
    """Return the height and the width. Pillow has turned a TIFF's size already."""
    is_turned = image.format != "TIFF" and _orientation(image) in (5, 6, 7, 8)
    return image.size if is_turned else image.size[::-1]


def _stored_as(image: Image.Image) -> str:
    """Return how a file stores its pixels, which Pillow knows only until it has decoded them."""
    return " ".join(str(tile.args) for tile in getattr(image, "tile", ()))


def _declared_white(image: Image.Image) -> int | None:
    """Return the greatest value of a PGM or PPM file, if that is above 255."""
    arguments: Any = image.tile[0].args if image.format == "PPM" else ""  # type: ignore[attr-defined]
    white = arguments[-1] if isinstance(arguments, tuple) else 0
    return white if white > 255 else None


def _is_grey(image: Image.Image) -> bool:
    return image.mode in ("1", "L", "LA", *_DEEP) or "LA;16" in _stored_as(image)


def _is_deep_colour(image: Image.Image) -> bool:
    is_deep = image.format in ("PNG", "TIFF") and ";16" in _stored_as(image)
    return image.mode.startswith("RGB") and (is_deep or _declared_white(image) is not None)


def _deep_colour(path: Path, image: Image.Image, revision: Revision) -> np.ndarray:
    """Decode 16-bit colour through FFmpeg, since Pillow keeps only the high byte."""
    from wingspan.data.media.footage import open_footage

    with open_footage(path) as footage:
        frame = next(footage.frames())[1]
        if revision == 1:
            return np.asarray(frame.to_ndarray(format="rgb48le"))
        is_grey, has_alpha = _is_grey(image), image.mode == "RGBA"
        pixels = frame.to_ndarray(format="rgba64le" if has_alpha else "rgb48le")
    pixels = flattened(pixels) if has_alpha else pixels
    return turned(pixels[..., :1] if is_grey else pixels, _orientation(image))


def _in_own_units(pixels: np.ndarray, white: int | None) -> Picture:
    """Undo the stretch to 16 bits that decoders give to a PGM or PPM file of another depth."""
    values = pixels if white is None else np.round(pixels * (white / 65535))
    return Picture(values.astype(np.uint16), white)


def _through_pillow(
    item: Path | Image.Image, shape: tuple[int, ...], revision: Revision, framing: Framing
) -> Picture:
    with _opened(item) as opened:
        is_netpbm, white = opened.format == "PPM" and revision > 1, _declared_white(opened)
        if isinstance(item, Path) and _is_deep_colour(opened) and (is_netpbm or not white):
            return _in_own_units(_deep_colour(item, opened, revision), white)
        if opened.format != "MPO" and getattr(opened, "is_animated", False):  # MPO is a photograph.
            warn("Some images have several frames, of which only the first is read.")
        if framing == "within":  # This is worked out before `draft` rounds the sides.
            shape = within(_upright_size(opened), shape[:2])
        if framing != "physical":
            opened.draft(None, (2 * max(shape), 2 * max(shape)))  # A JPEG can skip finer detail.
        image = ImageOps.exif_transpose(opened)
    if is_netpbm and image.mode == "I":
        return _in_own_units(np.asarray(image)[..., None], white)
    if image.mode in _DEEP:
        return Picture(
            np.asarray(image, np.uint16 if ";16" in image.mode else np.float32)[..., None]
        )
    mode = "L" if _is_grey(image) else "RGB"
    if image.has_transparency_data:
        image = image.convert("RGBA")
        grey, alpha = np.moveaxis(np.asarray(image.convert("LA")), -1, 0)
        is_white = alpha.any() and grey[alpha > 0].min() > 200  # It would vanish on white.
        ground = Image.new("RGBA", image.size, "black" if is_white else "white")
        image = Image.alpha_composite(ground, image)
    shape = image.size[::-1] if framing == "physical" else shape
    return Picture(_scaled(image.convert(mode), shape))


def _scaled(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    return np.atleast_3d(np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)))


def _grid(item: Any, dims: int) -> np.ndarray:
    """Return an array of numbers with its channels last."""
    array = np.asarray(item)
    if array.ndim not in (dims, dims + 1) or array.dtype.kind not in "buif" or not array.size:
        raise ValueError(f"{array.dtype} of shape {array.shape} is no {dims}-D grid of numbers")
    if array.ndim == dims:
        array = array[..., None]
    elif array.shape[0] <= 4 < array.shape[-1]:  # PyTorch has the channels first.
        array = np.moveaxis(array, 0, -1)
    if array.dtype == bool:
        array = np.where(array, np.uint8(255), np.uint8(0))
    return array
