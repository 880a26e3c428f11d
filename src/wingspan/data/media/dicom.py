"""Decoding a DICOM image, or a series as a volume, in the units of its modality."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wingspan.data.media.dicom_files import DicomSlice, describe, parallel, parsing, series_of
from wingspan.data.media.picture import Header, Picture, check_voxels
from wingspan.errors import warn

_SAME_PLACE = 0.005  # Slices that are closer than this, in millimetres, have one position.
_UNEVEN = 0.05  # Positions are rounded, so steps may differ by this share and still be even.


class _OrderedSlices(NamedTuple):
    """The slices of a volume in order, and how to turn them to RAS."""

    slices: list[list[DicomSlice]]  # At each position, there is one for each time point or echo.
    places: np.ndarray  # For each plane of the volume, its fractional index among those positions.
    axes: np.ndarray  # For the slices, rows and columns: the axis that each becomes, and its sign.
    spacing: tuple[float, ...] | None

    @property
    def header(self) -> Header:
        first, order = self.slices[0], np.argsort(self.axes[:, 0])
        sides = np.array([len(self.places), *first[0].shape[:2]])[order].tolist()
        is_bytes = all(each.is_bytes for here in self.slices for each in here)
        spacing = self.spacing and tuple(np.array(self.spacing)[order].tolist())
        return Header((*sides, len(first) * first[0].shape[2]), is_bytes, spacing)


def dicom_header(item: Path, dims: int) -> Header:
    if dims == 3:
        return _stack(item).header
    first = _slices([item])[0]
    return Header(first.shape, first.is_bytes, first.spacing)


def read_dicom(item: Path, dims: int) -> Picture:
    """Return an image as it is displayed, or a volume in the shape (x, y, z, channel)."""
    from nibabel.orientations import apply_orientation

    if dims == 2:
        first, *others = _slices([item])
        if others:
            warn("Some images have several frames, of which only the first is read.")
        check_voxels(first.shape)
        return Picture(_rescaled(first, _frames(item, 0)[0]), spacing=first.spacing)
    stack, frames = _stack(item), lru_cache(1)(_frames)
    header, sides = stack.header, stack.slices[0][0].shape[:2]
    check_voxels(header.shape)

    @lru_cache(2)
    def plane(index: int) -> np.ndarray:
        here = stack.slices[index]
        return np.dstack([_rescaled(each, frames(each.path)[each.frame]) for each in here])

    values = np.empty((len(stack.places), *sides, header.shape[-1]), np.float32)
    for row, place in enumerate(stack.places):
        values[row] = plane(int(place))
        if share := place % 1:
            values[row] += share * (plane(int(place) + 1) - values[row])
    values = values.round().astype(np.uint8) if header.is_bytes else values
    return Picture(apply_orientation(values, stack.axes), spacing=header.spacing)


def _slices(paths: Sequence[Path]) -> list[DicomSlice]:
    slices: list[DicomSlice] = []
    for path in paths:
        try:
            slices += describe(path).slices
        except ValueError as error:
            if len(paths) == 1:
                raise
            raise ValueError(f"its slice {path.name} is unreadable: {error}") from error
    if not slices:
        raise ValueError("it is a DICOM file without pixels, such as a report or a plan")
    return slices


def _stack(item: Path) -> _OrderedSlices:
    from nibabel.orientations import io_orientation

    every = _slices(series_of(item))
    if len(slices := parallel(every)) < len(every):
        warn("Some series hold slices of another direction or size, which are left out.")
    slices.sort(key=lambda each: (each.number, each.frame))
    first, depths = slices[0], np.array([each.depth for each in slices], float)
    if is_numbered := bool(np.isnan(depths).any() or np.ptp(depths) < _SAME_PLACE):
        if len({(each.number, each.frame) for each in slices}) < len(slices):
            raise ValueError("its slices have neither positions nor numbers to be ordered by")
        depths = np.arange(len(slices)) * (first.thickness or 1.0)
    order = np.argsort(depths, kind="stable")
    groups = np.split(order, 1 + np.flatnonzero(np.diff(depths[order]) > _SAME_PLACE))
    if len(groups) < 2:
        raise ValueError("it is a single slice, and no volume; give the whole series")
    stacked = [  # A file that was saved twice has its number twice, and counts once.
        list({(slices[i].number, slices[i].frame): slices[i] for i in sorted(group)}.values())
        for group in groups
    ]
    if len(set(map(len, stacked))) > 1:
        raise ValueError("it has more slices at some positions than at others")
    places, step = _evenly(depths[[group[0] for group in groups]])
    axes = np.array([[0, 1], [1, 1], [2, 1]])
    if first.directions:
        affine = np.eye(4)
        affine[:3, :3] = np.c_[first.normal, first.directions[3:], first.directions[:3]]
        axes = io_orientation(np.diag([-1, -1, 1, 1]) @ affine)  # DICOM's axes are LPS.
    has_step = first.thickness or not is_numbered
    spacing = (step, *first.spacing) if first.spacing and has_step else None
    return _OrderedSlices(stacked, places, axes, spacing)


def _evenly(depths: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the indices among the slices at which evenly spaced planes lie, and their step."""
    steps, indices = np.diff(depths), np.arange(len(depths))
    if np.ptp(steps) <= 2 * _UNEVEN * np.median(steps):
        return indices, float(steps.mean())
    warn("Some series have missing or unevenly spaced slices, and are interpolated between them.")
    count = min(round(np.ptp(depths) / np.median(steps)) + 1, 4 * len(depths))
    planes, step = np.linspace(depths[0], depths[-1], count, retstep=True)
    return np.interp(planes, depths, indices).round(3), float(step)


def _rescaled(where: DicomSlice, pixels: np.ndarray) -> np.ndarray:
    slope, intercept = where.rescale
    return pixels if where.is_bytes else pixels.astype(np.float32) * slope + intercept


def _frames(path: Path, only: int | None = None) -> np.ndarray:
    """Return a file's pixels as (frame, row, column, channel), in grey or RGB with white high."""
    import pydicom
    from pydicom.pixels.processing import apply_color_lut, apply_modality_lut

    with parsing():
        file: Any = pydicom.dcmread(path, force=True)
        pixels = _decompressed(file, only)
        pixels = pixels.reshape(-1, file.Rows, file.Columns, file.get("SamplesPerPixel", 1))
        colours = file.get("PhotometricInterpretation")
        if colours == "PALETTE COLOR":
            rgb = apply_color_lut(pixels[..., 0], file)[..., :3]
            return np.asarray(rgb >> 8 if rgb.max() > 255 else rgb, np.uint8)
        if colours == "MONOCHROME1":
            pixels = (-1 if file.PixelRepresentation else 2**file.BitsStored - 1) - pixels
        return apply_modality_lut(pixels, file) if file.get("ModalityLUTSequence") else pixels


def _decompressed(file: Any, only: int | None) -> np.ndarray:
    from pydicom import uid
    from pydicom.pixels.utils import pixel_array

    if not {"PixelData", "FloatPixelData", "DoubleFloatPixelData"} & set(file.dir("PixelData")):
        raise ValueError("it is cut short, or has no pixels")
    if not (syntax := file.file_meta.get("TransferSyntaxUID")):  # Old files have no such header.
        is_implicit, is_little = file.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little else uid.ExplicitVRBigEndian
        syntax = uid.ImplicitVRLittleEndian if is_implicit else explicit
        file.file_meta.TransferSyntaxUID = syntax
    try:
        return pixel_array(file, index=only)
    except (NotImplementedError, RuntimeError) as error:
        try:
            return _through_imagecodecs(file, syntax, only)
        except (KeyError, RuntimeError, ValueError):
            raise ValueError(
                f"its compression, {syntax.name}, cannot be decoded; decompress it first, as "
                "`gdcmconv --raw` does"
            ) from error


def _through_imagecodecs(file: Any, syntax: str, only: int | None) -> np.ndarray:
    """Decode lossless and 12-bit JPEG and JPEG-LS, for which pydicom needs further packages."""
    import imagecodecs
    from pydicom import uid
    from pydicom.encaps import generate_frames
    from pydicom.pixels.processing import convert_color_space

    decoders: dict[str, Any] = {
        **dict.fromkeys(uid.JPEGTransferSyntaxes, imagecodecs.jpeg_decode),
        **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
        **dict.fromkeys(uid.JPEG2000TransferSyntaxes, imagecodecs.jpeg2k_decode),
    }
    decode, count = decoders[syntax], int(file.get("NumberOfFrames") or 1)
    frames = list(generate_frames(file.PixelData, number_of_frames=count))
    pixels = np.stack([decode(each) for each in (frames if only is None else [frames[only]])])
    if file.PixelRepresentation:  # The codecs know no sign, so the highest bit is extended.
        spare = 32 - file.BitsStored
        return np.asarray(pixels.astype(np.int32) << spare >> spare)
    is_raw = syntax in uid.JPEGLSTransferSyntaxes and file.PhotometricInterpretation == "YBR_FULL"
    return convert_color_space(pixels, "YBR_FULL", "RGB") if is_raw else pixels
