"""Finding the examples in what a user points at: folders, tables of files, or arrays."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from wingspan.data.examples import Request
from wingspan.data.kinds import KINDS, kind_of_file, media_kinds
from wingspan.data.npz import array_parts, read_arrays
from wingspan.data.store import subset
from wingspan.data.table.cells import IN_MEMORY, ReadOptions, Table
from wingspan.data.table.frames import frame_table, join, value_columns
from wingspan.data.table.header import Expected
from wingspan.data.table.read import read_folder, read_table, walk
from wingspan.errors import DataError, OptionError, counted, listing

log = logging.getLogger(__name__)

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

    def take(self, rows: np.ndarray) -> Self:
        if len(rows) == len(self.table):
            return self
        items = None if self.items is None else subset(self.items, rows)
        return replace(self, table=self.table.take(rows), items=items)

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
        """The table, with its labels also under a model's names for them."""
        aliases = {t: self.table.columns[c] for t, c in zip(targets, self.labels, strict=False)}
        aliases |= {t: self.table.columns[c] for t in targets if (c := self.table.find(t))}
        return replace(self.table, columns={**self.table.columns, **aliases})


@dataclass(frozen=True)
class Part:
    """The train, val or test part of a folder or array file that comes split."""

    path: Path
    name: str  # Within an array file.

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
    """The test part of data that comes split, or else its validation part."""
    parts = parts_of(data)
    return parts.get("test") or parts.get("val")


def part_to_read(data: Any, request: Request) -> Any:
    """Of data that comes split, scores are for the held-out part, never for the training part."""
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
    return found


def collect(data: Any, kind: str | None, options: ReadOptions, expected: Expected) -> Collection:
    """Find the examples in `data`. Their kind is inferred if `kind` is None."""
    data, part = (data.path, data.name) if isinstance(data, Part) else (data, "")
    data = list(data) if isinstance(data, pd.Series) and kind != "table" else data
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        if path.is_dir():
            return _from_folder(path, kind, options, expected)
        if path.is_file() and path.suffix.lower() in (".npz", ".npy"):
            return _from_arrays(*read_arrays(path, part), kind, str(path))
        if kind in media_kinds() and (
            not path.exists() or kind_of_file(path.name) in media_kinds()
        ):
            return _from_files([path.name], path.parent, kind, str(path))
    elif isinstance(data, list) and data and isinstance(data[0], str | os.PathLike):
        names = list(map(os.fspath, data))
        return _from_files(
            names, Path(), kind or _commonest(names, media_kinds()) or "image", IN_MEMORY
        )
    elif isinstance(data, list) and data and (np.ndim(data[0]) >= 2 or kind in media_kinds()):
        return _from_arrays(_objects(data), {}, kind or _list_kind(data), IN_MEMORY)
    elif hasattr(data, "getbands"):  # One Pillow image.
        return _from_arrays(_objects([data]), {}, "image", IN_MEMORY)
    elif not hasattr(data, "columns") and (np.ndim(data) > 2 or kind in media_kinds()):
        return _from_arrays(np.asarray(data), {}, kind, IN_MEMORY)
    return _from_table(data, kind, options, expected)


def would_read(folder: Path, name: str) -> bool:
    """Whether a file of that name in the folder is of the kind that its data is."""
    if not (kind := kind_of_file(name)):
        return False
    every = [path.name for path in walk(folder, _shown)]
    return kind == (_commonest(every, media_kinds()) or "series")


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
    column = table.find("file")
    files = [name.replace("\\", "/") for name in table.texts(column)] if column else []
    root = Path(data).parent if isinstance(data, str | os.PathLike) else Path()
    media = kind is None and _commonest(files, media_kinds())
    # In a wide table whose files are not here, they are only where its features came from.
    if media and (len(table.columns) <= 3 or any(os.path.isfile(root / f) for f in files[:50])):  # noqa: PTH113
        kind = media
    if kind not in media_kinds():
        return Collection(kind or "table", table, None)
    if not column:
        raise DataError(f"{table.source} needs a column called `file` that points at each {kind}.")
    table = replace(table, columns={**table.columns, "file": table.columns[column]})
    return Collection(kind, table, _objects([root / name for name in files]))


def _from_folder(
    folder: Path, kind: str | None, options: ReadOptions, expected: Expected
) -> Collection:
    every = sorted(path.relative_to(folder).as_posix() for path in walk(folder, _shown))
    inferred, kind = (
        kind is None,
        kind or _commonest(every, media_kinds()) or _commonest(every, ["series"]),
    )
    if (
        inferred
        and kind == "volume"
        and (first := next((n for n in every if n.endswith(".npy")), None))
    ):
        kind = "image" if array_kind(read_arrays(folder / first, "")[0]) != "volume" else kind
    arrays = (".npy",) if kind == "image" else ()
    suffixes = KINDS[kind].suffixes + arrays if kind else ()
    names = [name for name in every if name.lower().endswith(suffixes)]
    if not kind or not names:
        wanted = f"{kind} files" if kind else "images, volumes, clips or recordings"
        raise DataError(f"{folder} is a folder, and holds no {wanted}.")
    if others := sorted(set(every) - set(names)):
        log.info(
            f"{folder}: passed over {counted(len(others), 'other file')}: {listing(others, 3)}."
        )
    if kind == "series":
        found = Collection(kind, read_folder(folder, names, options, expected), None)
    else:
        found = _from_files(names, folder, kind, str(folder))
    codes, paths = found.table.levels("file")
    classes = [unicodedata.normalize("NFC", p.partition("/")[0]) if "/" in p else "" for p in paths]
    if kind == "series" and (not any(classes) or found.table.find("label")):
        return found
    table = join(found.table, value_columns(pd.Categorical(classes).take(codes), "label"))
    return replace(found, table=table, labels=["label"])


def _from_files(names: list[str], root: Path, kind: str, source: str) -> Collection:
    shown = [os.fsencode(name).decode(errors="replace") for name in names]
    table = replace(value_columns(shown, "file"), source=source)
    return Collection(kind, table, _objects([root / name for name in names]))


def _from_arrays(
    x: Any, beside: dict[str, np.ndarray], kind: str | None, source: str
) -> Collection:
    if x.ndim == 0 or not len(x):
        raise DataError(f"{source} has no examples.")
    kind = kind or array_kind(x[0])
    if kind == "table" or (kind == "series" and x.ndim == 2):  # Its rows are the table's.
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


def _commonest(names: Sequence[str], kinds: Sequence[str]) -> str | None:
    counts = Counter(kind for kind in map(kind_of_file, names) if kind in kinds)
    return max(counts, key=counts.__getitem__, default=None)
