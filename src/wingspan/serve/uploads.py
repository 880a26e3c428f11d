"""Uploaded files. Each is written under a name of the server's own, and read as `predict` would."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from wingspan.data.kinds import DICOM_SUFFIXES, KINDS, kind_of_file
from wingspan.data.media.dicom_files import describe, series_among
from wingspan.errors import DataError, shorten
from wingspan.serve.requests import RefusalError, RequestLimits, check_limit

_BY_SIGNATURE = {b"\x1f\x8b": ".nii.gz", b"\x93NUMPY": ".npy", b"II": ".tif", b"MM": ".tif"}
_FRAMES_AT_FULL_SIZE = 200  # A clip may have the pixels of this many frames at the limit.


class Upload(NamedTuple):
    name: str  # The client's name for it, which is only ever shown.
    content: bytes


@contextmanager
def stored(
    uploads: Sequence[Upload], kinds: Sequence[str], limits: RequestLimits
) -> Iterator[list[Path]]:
    """Keep the files for the block. A message about one gives the client's name for it."""
    with tempfile.TemporaryDirectory(prefix="wingspan-") as folder:
        paths = []
        for number, (upload, kind) in enumerate(zip(uploads, kinds, strict=True)):
            paths.append(path := Path(folder, f"{number}{_suffix(upload, kind)}"))
            path.write_bytes(upload.content)
            _check_size(path, kind, upload.name, limits)
        try:
            yield paths
        except DataError as error:
            message = str(error).partition("\nMend or remove")[0]
            for path, upload in zip(paths, uploads, strict=True):
                message = message.replace(str(path), shorten(upload.name))
            raise RefusalError(422, message) from None


def examples_among(paths: Sequence[Path], kind: str, limits: RequestLimits) -> list[int]:
    """Return the positions of the files that get an answer. Of a series, its first slice does."""
    later = set[Path]()
    for series in series_among(paths) if kind == "volume" else ():
        later.update(series[1:])
        with suppress(ValueError):  # Reading it in earnest says what is wrong.
            check_limit(sum(map(_pixels, series)), limits.pixels, "pixels in one series")
    return [row for row, path in enumerate(paths) if path not in later]


def _suffix(upload: Upload, kind: str) -> str:
    """Return a suffix under which the file is read. Decoders of pictures go by the content."""
    suffixes = KINDS[kind].suffixes
    if kind in ("image", "volume") and (
        upload.content[128:132] == b"DICM" or upload.name.lower().endswith(DICOM_SUFFIXES)
    ):
        return ".dcm"
    if kind == "volume":
        signed = (end for start, end in _BY_SIGNATURE.items() if upload.content.startswith(start))
        return next(signed, ".nii")
    if kind == "image" and upload.content.startswith(b"\x93NUMPY"):
        return ".npy"
    return next((end for end in suffixes if upload.name.lower().endswith(end)), suffixes[0])


def _check_size(path: Path, kind: str, name: str, limits: RequestLimits) -> None:
    """Refuse a file that would decode to too much, by its header. A sound's length is cut."""
    frames, pixels = 1, 0
    try:
        with suppress(OSError, ValueError, EOFError):  # Reading it in earnest says what is wrong.
            frames, pixels = _clip_size(path) if kind == "video" else (1, _pixels(path))
    except Image.DecompressionBombError:
        pixels = 2 * (Image.MAX_IMAGE_PIXELS or 0)
    shown = shorten(name)
    check_limit(pixels, limits.pixels, f"pixels in {shown!r}")
    check_limit(frames, limits.frames, f"frames in {shown!r}")
    check_limit(frames * pixels, _FRAMES_AT_FULL_SIZE * limits.pixels, f"pixels in {shown!r}")


def _clip_size(path: Path) -> tuple[int, int]:
    from wingspan.data.media.footage import open_footage

    with open_footage(path) as footage:
        # The model repeats a frame through a pause, so the clip's length counts too.
        packets = sum(1 for _ in footage.container.demux(footage.stream))
        seconds = (footage.container.duration or 0) / 1e6
        return max(packets, int(15 * seconds)), footage.stream.width * footage.stream.height


def _pixels(path: Path) -> int:
    if path.suffix == ".npy" or kind_of_file(path.name) == "audio":
        return 0
    if path.suffix == ".dcm":
        return sum(math.prod(each.shape[:2]) for each in describe(path).slices)
    if ".nii" in path.name:
        import nibabel
        from nibabel.filebasedimages import ImageFileError
        from nibabel.spatialimages import HeaderDataError

        with suppress(ImageFileError, HeaderDataError):
            volume: Any = nibabel.load(path)
            return int(math.prod(volume.shape))
        return 0
    with path.open("rb") as stream:
        is_tiff = stream.read(2) in (b"II", b"MM")
    if is_tiff:
        import tifffile

        with tifffile.TiffFile(path) as file:
            return sum(math.prod(series.shape) for series in file.series) // 3
    with Image.open(path) as image:
        return image.width * image.height
