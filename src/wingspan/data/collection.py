"""Finding the examples in what a user points at: folders, tables of files, or arrays."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from wingspan.data.examples import Request
from wingspan.data.kinds import KINDS, commonest_kind, kind_of_file, media_kinds
from wingspan.data.listed import file_columns, listed_files
from wingspan.data.media.dicom_files import are_volumes, is_dicom, is_stack, scan_kind, series_among
from wingspan.data.npz import array_parts, read_arrays
from wingspan.data.series.sensors import read_recordings
from wingspan.data.store import subset
from wingspan.data.table.cells import IN_MEMORY, ReadOptions, Table
from wingspan.data.table.frames import frame_table, is_series, is_sparse, join, value_columns
from wingspan.data.table.header import Expected
from wingspan.data.table.read import (
    are_parts,
    check_options,
    read_table,
    table_files,
    walk,
)
from wingspan.errors import DataError, OptionError, counted, listing

log = logging.getLogger(__name__)

_SHARED_SUFFIXES = {
    "image": (".npy",),
    "volume": (".tif", ".tiff"),
    "audio": KINDS["video"].suffixes,  # Their sound tracks are read.
}
_PARTS = {
    name: rf"(?i)(.*[ _-])?({words})([ _-]?(set|data|images|\d+))?"
    for name, words in [
        ("train", "train|training"),
        ("test", "test|testing"),
        ("val", "val|valid|validation|eval|dev"),
    ]
}


@dataclass(frozen=True)
class Collection:
    """Examples, and a table with a row for each."""

    kind: str
    table: Table
    items: Any  # Paths or arrays, one per row. None for a plain table, whose rows they are.
    labels: Sequence[str] = ()  # The columns that hold labels, where the layout says so.
    # The kind and the folder of each column of paths, if the kind of the data was left open.
    linked: Mapping[str, tuple[str, Path]] = field(default_factory=dict)
    listing: str = ""  # The column that names the examples' files, if a table lists them.

    def take(self, rows: np.ndarray) -> Self:
        if len(rows) == len(self.table):
            return self
        items = None if self.items is None else subset(self.items, rows)
        return replace(self, table=self.table.take(rows), items=items)

    @property
    def kinds(self) -> list[str]:
        """Its own kind, and that of the files in each column of paths."""
        return [self.kind, *(kind for kind, _ in self.linked.values())]

    @property
    def files(self) -> list[Path]:
        is_listed = self.items is not None and self.items.dtype == object
        return [item for item in self.items if isinstance(item, Path)] if is_listed else []

    def check_spared(self, outputs: Sequence[Path]) -> None:
        """Refuse an output that would replace one of the examples' files."""
        for output in filter(Path.exists, outputs):
            if any(path.exists() and output.samefile(path) for path in self.files):
                raise OptionError(f"{output} would replace an input. Name another file.")

    def labelled_as(self, targets: Sequence[str]) -> Table:
        """Return the table, with its labels also under a model's names for them."""
        aliases = {t: self.table.columns[c] for t, c in zip(targets, self.labels, strict=False)}
        aliases |= {t: self.table.columns[c] for t in targets if (c := self.table.find(t))}
        return replace(self.table, columns={**self.table.columns, **aliases})


@dataclass(frozen=True)
class Part:
    """The train, val or test part of a folder or array file that comes split."""

    path: Path
    name: str  # The part's name within an array file. It is empty for a folder.

    def __str__(self) -> str:
        return f"the {self.name} part of {self.path}" if self.name else str(self.path)


def parts_of(data: Any) -> dict[str, Part]:
    if not isinstance(data, str | os.PathLike):
        return {}
    path = Path(data)
    if path.is_dir():
        folders = [
            child for child in sorted(path.iterdir()) if child.is_dir() and _shown(child.name)
        ]
        parts = {}
        for folder in reversed(folders):
            names = (name for name, pattern in _PARTS.items() if re.fullmatch(pattern, folder.name))
            if any(walk(folder, _shown)):
                parts[next(names, "")] = Part(folder, "")
        # Beside "car" and "plane", "train" is a class.
        return parts if "train" in parts and ("" not in parts or len(parts) > 2) else {}
    if path.suffix.lower() == ".npz" and path.is_file():
        return {name: Part(path, name) for name in array_parts(path) if name}
    return {}


def held_out(data: Any) -> Part | None:
    """Return the test part of data that comes split, or else its validation part."""
    parts = parts_of(data)
    return parts.get("test") or parts.get("val")


def part_to_read(data: Any, request: Request) -> Any:
    """Choose the part of data that comes split. Scores are for a held-out part if it has one."""
    part = held_out(data)
    if part is None or not (request.scoring or part.name):
        return parts_of(data).get("train", data) if request.scoring else data
    log.info(f"Reading {part}.")
    return part


def collect_new(data: Any, kind: str, request: Request, expected: Expected) -> Collection:
    """Find the examples that a fitted model is asked about."""
    found = collect(part_to_read(data, request), kind, request.options, expected)
    if not request.may_open and found.files:
        raise DataError(f"Pass each {KINDS[kind].noun} as an array here, and not as a path.")
    found.check_spared(request.outputs)
    if request.labels and KINDS[kind].is_media:
        from wingspan.data.excerpts import cut_by_labels

        given = request.labels, request.unlabelled
        return cut_by_labels(found, *given, expected.names[0], request.options)
    return found


def collect(data: Any, kind: str | None, options: ReadOptions, expected: Expected) -> Collection:
    """Find the examples in `data`. Their kind is inferred if `kind` is None."""
    data, part = (data.path, data.name) if isinstance(data, Part) else (data, "")
    kind = kind or _rated_kind(data)
    if kind != "table" and (is_series(data) or isinstance(data, list)) and len(data):
        is_listing = kind in media_kinds() or _lists_examples(data)
        data = list(data) if is_listing else data
        if not is_listing:
            return _from_table(data, kind, options, expected)
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        if path.is_dir():
            return _from_folder(path, kind, options, expected)
        if path.is_file() and path.suffix.lower() in (".npz", ".npy"):
            check_options(path, options, is_table=False)
            return _from_arrays(*read_arrays(path, part), kind, str(path))
        if kind in media_kinds() and (
            not path.exists() or kind_of_file(path.name) in media_kinds() or is_dicom(path)
        ):
            return _from_files([path.name], path.parent, kind, str(path))
    elif kind == "table" or is_sparse(data):
        is_grid = isinstance(data, np.ndarray) and data.ndim > 2
        data = data.reshape(len(data), -1) if is_grid else data
    elif isinstance(data, list) and data and isinstance(data[0], str | os.PathLike):
        names = list(map(os.fspath, data))
        kind = kind or scan_kind(Path(names[0])) or commonest_kind(names, media_kinds())
        return _from_files(names, Path(), kind or "image", IN_MEMORY)
    elif isinstance(data, list) and data and (kind in media_kinds() or np.ndim(data[0]) >= 2):
        return _from_arrays(_objects(data), {}, kind or _list_kind(data), IN_MEMORY)
    elif hasattr(data, "getbands"):  # This is a single Pillow image.
        return _from_arrays(_objects([data]), {}, "image", IN_MEMORY)
    elif not hasattr(data, "columns") and (np.ndim(data) > 2 or kind in media_kinds()):
        return _from_arrays(np.asarray(data), {}, kind, IN_MEMORY)
    return _from_table(data, kind, options, expected)


def _rated_kind(data: Any) -> str | None:
    """Return "audio" for a list of arrays that each come with a sampling rate."""
    first = data[0] if isinstance(data, list) and data else None
    is_pair = isinstance(first, tuple) and sorted(map(np.ndim, first)) in ([0, 1], [0, 2])
    is_record = isinstance(first, dict) and {"array", "sampling_rate"} <= first.keys()
    return "audio" if is_pair or is_record else None


def _lists_examples(values: Any) -> bool:
    """Say whether a list or Series holds files or arrays, and not the cells or rows of a table."""
    first = next(iter(values))
    if isinstance(first, str):
        kinds = [kind_of_file(value) for value in islice(values, 50) if isinstance(value, str)]
        is_named = 2 * sum(kind in media_kinds() for kind in kinds) > len(kinds)
        return is_named or ("/" in Path(first).as_posix() and bool(scan_kind(Path(first))))
    return isinstance(first, os.PathLike) or hasattr(first, "getbands") or np.ndim(first) >= 2


def would_read(folder: Path, name: str) -> bool:
    """Say whether a file of that name in the folder would be read as part of its data."""
    if not (kind := kind_of_file(name)):
        return False
    every = [path.name for path in walk(folder, _shown)]
    return kind == (commonest_kind(every, media_kinds()) or "series")


def _list_kind(items: list[Any]) -> str:
    kinds = {array_kind(np.asarray(item)) for item in items[:20]}
    return "series" if "series" in kinds else min(kinds)


def array_kind(example: np.ndarray) -> str:
    shape = example.shape
    if len(shape) == 2:
        return "image" if example.dtype == np.uint8 or shape[0] == shape[1] else "series"
    if len(shape) == 3 and (shape[-1] <= 4 or shape[0] <= 3):
        return "image"
    return "volume" if len(shape) > 2 else "table"


def _from_table(
    data: Any, kind: str | None, options: ReadOptions, expected: Expected
) -> Collection:
    names = [*expected.names, "file"] if kind in media_kinds() else expected.names
    table = read_table(data, options, replace(expected, names=names))
    source = Path(data) if isinstance(data, str | os.PathLike) else None
    linked = file_columns(table, source) if kind is None else {}
    listed = listed_files(table, source, kind) if kind is None or kind in media_kinds() else None
    if listed is None:
        return Collection(kind or "table", table, None, linked=linked)
    if kind is None and listed.scans:  # Their names do not show what they are.
        linked[listed.column] = listed.kind, listed.scans
    table = replace(table, columns={**table.columns, "file": table.columns[listed.column]})
    return Collection(listed.kind, table, _objects(listed.paths), (), linked, listed.column)


def _from_folder(
    folder: Path, kind: str | None, options: ReadOptions, expected: Expected
) -> Collection:
    every = sorted(path.relative_to(folder).as_posix() for path in walk(folder, _shown))
    if kind in (None, "image", "volume") and (scans := _scans(folder, every, kind)):
        check_options(folder, options, is_table=False)
        return _in_classes(scans)
    inferred = kind is None
    kind = kind or commonest_kind(every, media_kinds()) or commonest_kind(every, ["series"])
    if kind == "series" and are_parts(folder, parts := table_files(folder)):
        if inferred:
            return _from_table(folder, "table", options, expected)
        names = [path.relative_to(folder).as_posix() for path in parts]
        return Collection(kind, read_recordings(folder, names, options, expected), None)
    if (
        inferred
        and kind == "volume"
        and (first := next((n for n in every if n.endswith(".npy")), None))
    ):
        kind = "image" if array_kind(read_arrays(folder / first, "")[0]) != "volume" else kind
    suffixes = KINDS[kind].suffixes + _SHARED_SUFFIXES.get(kind, ()) if kind else ()
    names = [name for name in every if name.lower().endswith(suffixes)]
    if not kind or not names:
        wanted = f"{kind} files" if kind else "images, volumes, clips, sounds or recordings"
        raise DataError(f"{folder} is a folder, and holds no {wanted}.")
    _pass_over(folder, every, names)
    if kind == "series":
        found = Collection(kind, read_recordings(folder, names, options, expected), None)
    else:
        check_options(folder, options, is_table=False)
        found = _from_files(names, folder, kind, str(folder))
    return _in_classes(found)


def _scans(folder: Path, every: list[str], kind: str | None) -> Collection | None:
    """Return a folder's examples if any of its files are DICOM, whose names say nothing."""
    if not any(is_dicom(folder / name) for name in every[:: 1 + len(every) // 500]):
        return None
    series = series_among(folder / name for name in every)
    stacks, plain = list(filter(is_stack, series)), [n for n in every if not is_dicom(folder / n)]
    if kind is None:
        if sum(map(len, series)) < sum(kind_of_file(name) in media_kinds() for name in plain):
            kind = commonest_kind(plain, media_kinds())
        else:
            kind = "volume" if are_volumes(series, folder) else "image"
    if kind not in ("image", "volume"):
        return None
    others = [n for n in plain if n.lower().endswith(KINDS[kind].suffixes + _SHARED_SUFFIXES[kind])]
    series = (stacks or series) if kind == "volume" else series
    names = files = [path.relative_to(folder).as_posix() for each in series for path in each]
    if kind == "volume":  # A series goes by its folder or, if it shares that, by its first slice.
        held = Counter(each[0].parent for each in series)
        paths = (a.parent if more and held[a.parent] == 1 else a for a, *more in series)
        names = [path.relative_to(folder).as_posix() for path in paths]
    if not names + others:
        return None
    _pass_over(folder, every, files + others)
    found = _from_files(sorted(names + others), folder, kind, str(folder))
    shown = [folder.resolve().name if name == "." else name for name in found.table.texts("file")]
    columns = {"file": pa.array(shown, pa.large_string())}
    return replace(found, table=replace(found.table, columns=columns))


def _pass_over(folder: Path, every: Sequence[str], read: Sequence[str]) -> None:
    if others := sorted(set(every) - set(read)):
        log.info(
            f"{folder}: passed over {counted(len(others), 'other file')}: {listing(others, 3)}."
        )


def _in_classes(found: Collection) -> Collection:
    """Label each example by the first folder in its name."""
    codes, paths = found.table.levels("file")
    classes = [unicodedata.normalize("NFC", p.partition("/")[0]) if "/" in p else "" for p in paths]
    if found.kind == "series" and (not any(classes) or found.table.find("label")):
        return found
    columns = {**found.table.columns, "label": pa.array(classes, pa.large_string()).take(codes)}
    table = replace(found.table, columns=columns, categorical=found.table.categorical | {"label"})
    return replace(found, table=table, labels=["label"])


def _from_files(names: list[str], root: Path, kind: str, source: str) -> Collection:
    shown = [os.fsencode(name).decode(errors="replace") for name in names]
    table = Table(source, {"file": pa.array(shown, pa.large_string())}, np.arange(len(shown)) + 1)
    return Collection(kind, table, _objects([root / name for name in names]))


def _from_arrays(
    x: Any, beside: dict[str, np.ndarray], kind: str | None, source: str
) -> Collection:
    if x.ndim == 0 or not len(x):
        raise DataError(f"{source} has no examples.")
    kind = kind or array_kind(x[0])
    if kind == "table" or (kind == "series" and x.ndim == 2):  # The array is itself a table.
        table, x = replace(frame_table(x[:].reshape(len(x), -1)), source=source), None
    else:
        table = Table(source, {}, np.arange(1, len(x) + 1))
    labels: list[str] = []
    for name, values in beside.items():
        columns = value_columns(values.astype(object) if values.dtype.kind == "S" else values, name)
        table = join(table, columns)
        labels = list(columns.columns) if name == "y" else labels
    return Collection(kind, table, x, labels)


def _objects(items: Sequence[Any]) -> np.ndarray:
    return np.fromiter(items, dtype=object, count=len(items))


def _shown(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "Thumbs.db", "desktop.ini")
