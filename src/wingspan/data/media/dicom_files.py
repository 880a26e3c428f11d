"""Finding DICOM files, the series that they form, and their patients, from headers alone."""

import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from wingspan.data.kinds import DICOM_SUFFIXES, kind_of_file
from wingspan.data.table.read import walk
from wingspan.errors import counted
from wingspan.process_state import kept_warning_filters, shared

_FEWEST_SLICES = 3  # Fewer are single images, such as the views that plan a scan.
_PROBED = 20  # A folder of slices has one among its first few files.
_NOBODY = re.compile(r"(?i)[\W_0]*(anon[a-z]*|unknown|none|n/?a|patient|removed)?[\W_0]*")

Vector = tuple[float, ...]


@dataclass(frozen=True)
class DicomSlice:
    """One frame of a file, and where it lies in the patient's LPS coordinates, in millimetres."""

    path: Path
    frame: int
    number: int  # The scanner's own count of its files.
    shape: tuple[int, int, int]  # Its rows, columns and channels.
    is_bytes: bool
    spacing: Vector | None  # The distances between rows, and between columns.
    directions: Vector | None  # That of a row, and then that of a column.
    position: Vector | None
    thickness: float | None
    rescale: tuple[float, float]  # The slope and the intercept.

    @property
    def normal(self) -> np.ndarray:
        assert self.directions
        return np.cross(self.directions[:3], self.directions[3:])

    @property
    def depth(self) -> float | None:
        """Its position along its normal, if the file gives both."""
        return float(self.normal @ self.position) if self.position and self.directions else None


@dataclass(frozen=True)
class DicomFile:
    patient: str
    series: str
    slices: Sequence[DicomSlice]  # A report, a plan or an index has none.


def is_dicom(path: Path) -> bool:
    """Scanners name files by number or by UID, so one of no known suffix is told by its content."""
    if path.name.lower().endswith(DICOM_SUFFIXES):
        return True
    if not kind_of_file(path.name) and os.path.isfile(path):  # noqa: PTH113
        with suppress(OSError), path.open("rb") as stream:
            return stream.read(132)[128:] == b"DICM"
    return False


@shared
@contextmanager
def _quietly() -> Iterator[None]:
    """Hold back pydicom's remarks on headers that break the standard, as most scanners' do."""
    with kept_warning_filters(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")
        yield


@contextmanager
def parsing() -> Iterator[None]:
    """Raise a ValueError for a damaged file. pydicom raises errors of a dozen types."""
    try:
        with _quietly():
            yield
    except (OSError, ValueError):
        raise
    except Exception as error:
        raise ValueError(f"it is damaged, or is no DICOM file ({error})") from error


def describe(path: Path) -> DicomFile:
    status = path.stat()
    return _described(path, status.st_size, status.st_mtime_ns)


def series_among(paths: Iterable[Path]) -> list[list[Path]]:
    """Group the files that hold pixels by folder and series. A damaged one joins its neighbours."""
    found, damaged = defaultdict[tuple[Path, str], list[Path]](list), []
    for path in filter(is_dicom, paths):
        try:
            file = describe(path)
        except (OSError, ValueError):
            damaged.append(path)
            continue
        if file.slices:
            is_whole = len(file.slices) > 1  # A file of many frames is a volume by itself.
            found[path.parent, str(path) if is_whole else file.series].append(path)
    for path in damaged:
        beside = [key for key in found if key[0] == path.parent]
        found[beside[0] if len(beside) == 1 else (path.parent, str(path))].append(path)
    return list(found.values())


def is_stack(series: Sequence[Path]) -> bool:
    """Say whether files are parallel slices at several positions, and so make a volume."""
    slices: list[DicomSlice] = []
    for path in series:
        with suppress(OSError, ValueError):
            slices += describe(path).slices
    depths = {round(depth, 2) for each in parallel(slices) if (depth := each.depth) is not None}
    return len(depths) >= _FEWEST_SLICES


def are_volumes(series: Sequence[Sequence[Path]], root: Path) -> bool:
    """Say whether the examples in a folder of classes are whole series, and not single images."""
    stacks = list(filter(is_stack, series))
    # Where one series lies in several class folders, each slice has a label of its own.
    classes = Counter[str]()
    for first in (each[0] for each in series if each[0].parent.parent == root):
        with suppress(OSError, ValueError):
            if len((file := describe(first)).slices) == 1 and file.series:
                classes[file.series] += 1
    if max(classes.values(), default=0) > 1:
        return False
    return 2 * len(stacks) > len(series) or 2 * sum(map(len, stacks)) > sum(map(len, series))


def parallel(slices: Sequence[DicomSlice]) -> list[DicomSlice]:
    """Return the slices of the commonest orientation and size."""
    if not slices:
        return []
    usual = Counter((each.shape, each.directions) for each in slices).most_common(1)[0][0]
    return [
        each
        for each in slices
        if each.shape == usual[0] and np.allclose(each.directions or 0, usual[1] or 0, atol=0.01)
    ]


def series_of(item: Path) -> list[Path]:
    """Return the files of the volume that a folder holds, or that a file is a slice of."""
    if not item.is_dir():
        if len(describe(item).slices) != 1:
            return [item]
        beside = (path for path in item.parent.iterdir() if path == item or path.name[0] != ".")
        return next(each for each in series_among(sorted(beside)) if item in each)
    every = series_among(walk(item, bool))
    stacks = [each for each in every if is_stack(each)] or every
    if len(stacks) != 1:
        raise ValueError(
            f"it holds {counted(len(stacks), 'DICOM scan')}, where one is needed; name the folder "
            "of a single series, or one of its slices"
        )
    return stacks[0]


def scan_kind(path: Path) -> str | None:
    """Return the kind of the DICOM file or series at a path, or None if there is none."""
    if os.path.isdir(path):  # noqa: PTH112
        with suppress(OSError):
            return "volume" if any(map(is_dicom, islice(walk(path, bool), _PROBED))) else None
    if not (os.path.isfile(path) and is_dicom(path)):  # noqa: PTH113
        return None
    return "volume" if is_stack([path]) else "image"


def patient_of(item: object) -> str:
    """Name the patient of a DICOM file or series, or of a BIDS file. Otherwise return ""."""
    if not isinstance(item, Path):
        return ""
    if subject := re.match(r"(sub-[A-Za-z0-9]+)_.*\.nii(\.gz)?$", item.name):
        return subject[1]
    with suppress(OSError, ValueError):
        files = map(describe, filter(is_dicom, walk(item, bool) if item.is_dir() else [item]))
        return next((file.patient for file in files if file.slices), "")
    return ""


@lru_cache(2**16)
def _described(path: Path, *_version: int) -> DicomFile:
    import pydicom

    with parsing():
        header: Any = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        if "SOPClassUID" not in header and "Rows" not in header and not header.preamble:
            raise ValueError("it is no DICOM file")
        if "Rows" not in header and "Image Storage" in _class_name(header):
            raise ValueError("it is cut short")
        # Where anonymising has left one name for everyone, a study still has just one patient.
        names = (
            str(header.get(key) or "") for key in ("PatientID", "PatientName", "StudyInstanceUID")
        )
        patient = next((name.strip() for name in names if not _NOBODY.fullmatch(name)), "")
        frames = int(header.get("NumberOfFrames") or 1) if header.get("Rows") else 0
        if frames > 2**16:
            raise ValueError(f"it claims to have {frames:,} frames")
        slices = [_slice(path, header, frame) for frame in range(frames)]
        return DicomFile(patient, str(header.get("SeriesInstanceUID", "")), slices)


def _class_name(header: Any) -> str:
    return str(getattr(header.file_meta.get("MediaStorageSOPClassUID"), "name", ""))


def _slice(path: Path, header: Any, frame: int) -> DicomSlice:
    def numbers(name: str, count: int = 1, group: str = "") -> Vector | None:
        """An enhanced file has its values in groups, for each frame or shared by all."""
        own = header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
        groups = (*own, *header.get("SharedFunctionalGroupsSequence", [])) if group else ()
        for place in [*(each[group][0] for each in groups if each.get(group)), header]:
            with suppress(TypeError, ValueError):
                values = np.array(place.get(name), float).ravel()
                if len(values) == count and np.isfinite(values).all():
                    return tuple(values.tolist())
        return None

    measures, units = "PixelMeasuresSequence", "PixelValueTransformationSequence"
    spacing = numbers("PixelSpacing", 2, measures) or numbers("ImagerPixelSpacing", 2)
    directions = numbers("ImageOrientationPatient", 6, "PlaneOrientationSequence")
    position = numbers("ImagePositionPatient", 3, "PlanePositionSequence")
    if not directions and (height := position or numbers("SliceLocation")):  # It is taken as axial.
        directions, position = (1, 0, 0, 0, 1, 0), (0, 0, height[-1])
    thickness = numbers("SliceThickness", 1, measures) or (0,)
    [step] = numbers("SpacingBetweenSlices", 1, measures) or thickness
    if directions and np.linalg.norm(normal := np.cross(directions[:3], directions[3:])) < 0.5:
        directions = None
    if frame and position and directions and "PerFrameFunctionalGroupsSequence" not in header:
        offsets = header.get("GridFrameOffsetVector")
        offset = float(offsets[frame] - offsets[0]) if offsets else frame * step
        position = tuple((position + offset * normal).tolist())
    [slope] = numbers("RescaleSlope", 1, units) or numbers("DoseGridScaling") or (1,)
    [intercept] = numbers("RescaleIntercept", 1, units) or (0,)
    is_palette = header.get("PhotometricInterpretation") == "PALETTE COLOR"
    is_plain = (slope or 1, intercept) == (1, 0) and "ModalityLUTSequence" not in header
    is_bytes = header.BitsAllocated <= 8 and not header.get("PixelRepresentation") and is_plain
    return DicomSlice(
        path,
        frame,
        int((numbers("InstanceNumber") or (0,))[0]),
        (header.Rows, header.Columns, 3 if is_palette else header.get("SamplesPerPixel", 1)),
        is_bytes or is_palette,
        spacing if spacing and min(spacing) > 0 else None,
        directions,
        position,
        abs(step) or None,
        (slope or 1, intercept),
    )
