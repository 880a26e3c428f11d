"""Finding the images, volumes or clips that a table lists, and the folder that they are in."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.data.kinds import KINDS, commonest_kind, kind_of_file, media_kinds
from wingspan.data.media.dicom_files import scan_kind
from wingspan.data.table.cells import Table, cell_text
from wingspan.data.table.file_columns import is_blank
from wingspan.errors import DataError

_PROBED_ROWS, _MOST_FOLDERS, _MOST_COLUMNS = 20, 200, 30
_NARROW = 3  # A table with this many columns or fewer has little to offer but its files.


class Listed(NamedTuple):
    kind: str
    column: str
    paths: list[Path]
    scans: Path | None = None  # The folder that the paths start from, if they lead to DICOM.


def listed_files(table: Table, source: Path | None, kind: str | None) -> Listed | None:
    """Return the files that are the table's examples, or None if its rows are.

    `source` is the table's own file, if it has one. `kind` is None where it is to be inferred.
    """
    is_narrow, usual = len(table.columns) <= _NARROW, table.find("file")
    if kind in (None, "image", "volume") and (scans := _scans(table, source, kind)):
        return scans
    for column in [usual] if usual else _starting_with_a_file(table):
        names = _names(table, column, _PROBED_ROWS)
        if not (suggested := commonest_kind(names, media_kinds())) and not (usual and kind):
            continue
        place = _place(names, source) if source or not kind else None
        if kind or (usual and (is_narrow or place)) or (is_narrow and place):
            return _listed(table, column, kind or str(suggested), place or _root(source))
    # A column of bare names, such as `id`, may leave out the suffix that its files have.
    if source and (kind or is_narrow):
        for column in table.columns:
            if found := _with_suffix(_names(table, column, _PROBED_ROWS), source, kind):
                return _listed(table, column, str(kind or kind_of_file(found[1])), *found)
    if kind:
        raise DataError(
            f"{table.source} needs a column that names each {KINDS[kind].noun}'s file. "
            "Call it `file`, and give paths from the table's folder."
        )
    return None


def _scans(table: Table, source: Path | None, kind: str | None) -> Listed | None:
    """Find a column of DICOM files or of folders of slices, whose names may have no suffix."""
    usual = table.find("file")
    for column in [usual] if usual else list(table.columns)[:_MOST_COLUMNS]:
        names = _names(table, column, _PROBED_ROWS)
        if not names or not all(names) or len(set(names)) < len(names):
            continue
        is_bare = "/" not in names[0] and not (usual or kind_of_file(names[0]))
        if is_bare and not (source and (kind or len(table.columns) <= _NARROW)):
            continue
        for folder in _folders(source):
            if is_bare and not kind and not (source and _is_namesake(folder, source)):
                continue
            if found := scan_kind(folder / names[0]) or scan_kind(folder / names[-1]):
                return _listed(table, column, kind or found, folder)._replace(scans=folder)
    return None


def file_columns(table: Table, source: Path | None) -> dict[str, tuple[str, Path]]:
    """Find every column of paths to files that exist, and return their kind and their folder."""
    found = {}
    for column, cells in table.columns.items():
        if cells.type != pa.large_string() or not _may_name_files(cells):
            continue
        names = _first_names(table, column)
        kind = commonest_kind(names, media_kinds())
        is_mostly = 2 * sum(kind_of_file(name) == kind for name in names) > len(names)
        if kind and is_mostly and (folder := _place(names, source)):
            found[column] = kind, folder
    return found


def folder_of(table: Table, column: str, source: Path | None) -> Path:
    """Return the folder from which the paths in a column lead."""
    return _place(_first_names(table, column), source) or _root(source)


def _may_name_files(cells: pa.Array) -> bool:
    some = cells.take(np.arange(0, len(cells), 1 + len(cells) // 2000))
    return bool(pc.any(pc.match_substring_regex(some, r"\.[A-Za-z3]\w{1,3}\s*$")).as_py())


def _first_names(table: Table, column: str) -> list[str]:
    filled = np.flatnonzero(~is_blank(table, column))[:_PROBED_ROWS]
    return _names(replace(table, columns={column: table.columns[column]}).take(filled), column)


def _listed(table: Table, column: str, kind: str, folder: Path, suffix: str = "") -> Listed:
    return Listed(kind, column, [folder / (name + suffix) for name in _names(table, column)])


def _starting_with_a_file(table: Table) -> Iterator[str]:
    for name, column in table.columns.items():
        first = column[0].as_py() if pa.types.is_large_string(column.type) else ""
        if not first[-2:].isdecimal() and kind_of_file(first):  # Numbers are ruled out quickly.
            yield name


def _names(table: Table, column: str, most: int | None = None) -> list[str]:
    return [cell_text(name).replace("\\", "/") for name in table.columns[column][:most].to_pylist()]


def _root(source: Path | None) -> Path:
    return source.parent if source else Path()


def _place(names: Sequence[str], source: Path | None) -> Path | None:
    """Return the first folder in which any of the names is a file, or a folder of slices."""
    for folder in _folders(source):
        paths = (folder / name for name in names if name)
        if any(os.path.isfile(path) or scan_kind(path) for path in paths):  # noqa: PTH113
            return folder
    return None


def _with_suffix(names: Sequence[str], source: Path, kind: str | None) -> tuple[Path, str] | None:
    """Look for files that are called after distinct names, in a folder named like the table."""
    if len(set(names)) < len(names) or not all(names):
        return None
    for folder in _folders(source):
        if not (kind or (folder != source.parent and _is_namesake(folder, source))):
            continue
        for suffix in (s for k in ([kind] if kind else media_kinds()) for s in KINDS[k].suffixes):
            if all(os.path.isfile(folder / (name + suffix)) for name in names[:5]):  # noqa: PTH113
                return folder, suffix
    return None


def _folders(source: Path | None) -> Iterator[Path]:
    """Yield the table's folder, and then those beside the table. Its namesakes come first."""
    yield _root(source)
    if source:
        beside = _subfolders(source.parent)
        below = [inner for folder in beside[:20] for inner in _subfolders(folder)[:20]]
        yield from sorted(beside + below, key=lambda folder: not _is_namesake(folder, source))


def _subfolders(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            found = [Path(e.path) for e in entries if e.is_dir() and not e.name.startswith(".")]
    except OSError:  # A folder that may not be listed cannot be the one.
        return []
    return sorted(found)[:_MOST_FOLDERS]


def _is_namesake(folder: Path, source: Path) -> bool:
    """Say whether a folder is called after a table, as `train_images` is after `train.csv`."""
    stem = source.name.lower().partition(".")[0].partition("_")[0]
    return folder.name.lower().startswith(stem)
