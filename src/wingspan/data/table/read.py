"""Reading a table from any supported source, whole or in chunks."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from wingspan.data.table import delimited
from wingspan.data.table.cells import ReadOptions, Table, column_names, concatenate, fold, stack
from wingspan.data.table.frames import frame_table, parquet_chunks
from wingspan.data.table.header import Expected, body_chunks, grid_chunks
from wingspan.data.table.workbook import workbook_chunks
from wingspan.errors import DataError
from wingspan.files import PROGRESS

MAX_TABLE_BYTES = 16 * 2**30  # Of a table that is read whole.

_PARQUET = (".parquet", ".pq")
WORKBOOK = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON = (".jsonl", ".ndjson", ".json")
_IN_FOLDERS = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", *_PARQUET)
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read_table(data: Any, options: ReadOptions, expected: Expected) -> Table:
    if isinstance(data, str | os.PathLike) and Path(data).is_file():
        _check_size(data, Path(data).stat().st_size)
    chunks, size = [], 0
    for chunk in read_chunks(data, options, expected):
        chunks.append(chunk)
        size += sum(column.nbytes for column in chunk.columns.values())
        _check_size(chunk.source, size)
    table = concatenate(chunks)
    columns = dict(table.columns)
    # A separator at the end of each row is no column.
    while table.separator and f"column{len(columns)}" in columns:
        if any(table.levels(f"column{len(columns)}")[1]):
            break
        columns.popitem()
    return replace(table, columns=columns)


def read_chunks(data: Any, options: ReadOptions, expected: Expected) -> Iterator[Table]:
    """The table's rows in order, in pieces of bounded size. There is at least one row."""
    is_path = isinstance(data, str | os.PathLike)
    if not is_path:
        chunks = iter([data if isinstance(data, Table) else frame_table(data)])
    elif Path(data).is_dir():
        chunks = folder_chunks(Path(data), table_files(Path(data)), options, expected)
    else:
        chunks = _file_chunks(Path(data), options, expected)
    first = next(chunks, None)
    if not first or not first.columns:
        raise DataError(f"{data if is_path else 'The data'} has no rows of data.")
    yield first
    yield from chunks


def read_folder(
    folder: Path, names: Sequence[str], options: ReadOptions, expected: Expected
) -> Table:
    """Files with the same columns as one table, with a column `file` that says whence each row."""
    tables = [read_table(folder / name, options, expected) for name in names]
    _check_size(folder, sum(column.nbytes for table in tables for column in table.columns.values()))
    columns = {}
    for name in dict.fromkeys(fold(name) for table in tables for name in table.columns):
        found = [table.find(name) for table in tables]
        if None in found:
            has, lacks = (
                tables[[bool(f) for f in found].index(flag)].source for flag in (True, False)
            )
            raise _disagreement(lacks, name, has)
        parts = [table.columns[str(own)] for table, own in zip(tables, found, strict=True)]
        columns[str(found[0])] = stack(parts)
    files = pa.array(names, pa.large_string())
    columns.pop("file", None)
    columns["file"] = files.take(np.repeat(np.arange(len(names)), list(map(len, tables))))
    rows = np.concatenate([table.rows for table in tables])
    return replace(tables[0], source=str(folder), columns=columns, rows=rows, joined=True)


def walk(
    folder: Path, is_shown: Callable[[str], bool], above: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """Files at any depth, with `part-2` before `part-10`. Hidden ones and our own are left out."""
    if (real := folder.resolve()) in above:  # A link back up the tree.
        return
    for child in sorted(folder.iterdir(), key=_by_number):
        if is_shown(child.name) and not child.name.startswith(".") and child.suffix != PROGRESS:
            yield from walk(child, is_shown, above | {real}) if child.is_dir() else [child]


def _by_number(path: Path) -> tuple[str, str]:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), path.name), path.name


def folder_files(folder: Path) -> Iterator[Path]:
    """But for such as Spark's `_SUCCESS`."""
    return walk(folder, lambda name: not name.startswith(("_", "~$")) or "=" in name)


def table_files(folder: Path) -> list[Path]:
    """The parts of a table. Writers leave files of no bytes for parts with no rows."""
    return [p for p in folder_files(folder) if _suffix(p) in _IN_FOLDERS and p.stat().st_size]


def folder_chunks(
    folder: Path, files: Sequence[Path], options: ReadOptions, expected: Expected
) -> Iterator[Table]:
    """The rows of all files, under the column names of the first."""
    top = folder_heading(folder, files, options, expected)
    for path in files:
        yield from part_chunks(folder, path, options, expected, top)


def part_chunks(
    folder: Path,
    path: Path,
    options: ReadOptions,
    expected: Expected,
    top: Table | None,
    groups: range | None = None,
) -> Iterator[Table]:
    """One file of a table, with the columns of `top`. A folder such as `year=2024` is a column."""
    pairs = (name.partition("=") for name in path.relative_to(folder).parts[:-1])
    given = {unquote(name): unquote(value) for name, mark, value in pairs if name and mark}
    if top is not None:
        expected = Expected(list(top.columns) if top.named else [], not top.named, top.encoding)
    chunks = parquet_chunks(path, groups) if groups else _file_chunks(path, options, expected)
    for chunk in chunks:
        added = {
            name: pa.repeat(
                pa.scalar("" if text == _NO_PARTITION else text, pa.large_string()), len(chunk)
            )
            for name, text in given.items()
            if not chunk.find(name)
        }
        chunk = replace(chunk, columns={**chunk.columns, **added})
        yield chunk if top is None else _conform(chunk, top)


def folder_heading(
    folder: Path, files: Sequence[Path], options: ReadOptions, expected: Expected
) -> Table:
    """The first file's columns with no rows, and none for a separator at the end of each row."""
    chunks = (c for path in files for c in part_chunks(folder, path, options, expected, None))
    if (chunk := next(chunks, None)) is None:
        raise DataError(f"{folder} " + ("has no rows of data." if files else "holds no tables."))
    names = list(chunk.columns)
    while chunk.named and len(names) > 1 and _is_padding(chunk, names[-1]):
        names.pop()
    return replace(chunk, columns={name: chunk.columns[name] for name in names})[:0]


def _is_padding(chunk: Table, name: str) -> bool:
    is_unnamed = chunk.separator and name == f"column{list(chunk.columns).index(name) + 1}"
    return bool(is_unnamed) and not any(chunk.levels(name)[1])


def _conform(chunk: Table, top: Table) -> Table:
    found = {name: chunk.find(name) for name in top.columns}
    if not any(found.values()):
        raise DataError(
            f"{chunk.source} has none of the columns of {top.source}. Give it the header."
        )
    for name in (name for name, own in found.items() if own is None):
        raise _disagreement(chunk.source, name, top.source)
    for name in chunk.columns.keys() - found.values():
        if not _is_padding(chunk, name):
            raise _disagreement(top.source, name, chunk.source)
    return replace(chunk, columns={name: chunk.columns[str(own)] for name, own in found.items()})


def _disagreement(lacks: str, name: str, has: str) -> DataError:
    return DataError(f"{lacks} lacks the column {name!r}, which {has} has. They must agree.")


def is_parquet(path: Path) -> bool:
    return _suffix(path) in _PARQUET


def is_separated_text(path: Path) -> bool:
    return _suffix(path) not in (*_PARQUET, *WORKBOOK, *_JSON)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _file_chunks(path: Path, options: ReadOptions, expected: Expected) -> Iterator[Table]:
    if not path.is_file():
        problem = "is not a table file" if path.exists() else "does not exist"
        raise DataError(f"{path} {problem}. Check the path.")
    source, suffix = str(path), _suffix(path)
    if suffix in _PARQUET:
        return parquet_chunks(path)
    if suffix in WORKBOOK:
        return iter(workbook_chunks(path, options, expected))
    encoding = options.encoding or delimited.detect_encoding(path, expected.encoding)
    if suffix in _JSON:
        return _json_chunks(path, encoding)
    separator = options.delimiter or delimited.choose_separator(
        delimited.read_lines(path, encoding)
    )
    lines = delimited.read_lines(path, encoding)
    rows = delimited.separated_rows(lines, separator, source, bool(options.separator))
    chunks = grid_chunks(rows, source, separator, options.header, expected)
    found = None if options.encoding else encoding
    return (replace(chunk, encoding=found) for chunk in chunks)


def _json_chunks(path: Path, encoding: str) -> Iterator[Table]:
    def records() -> Iterator[tuple[int, dict[str, str]]]:
        return delimited.json_records(delimited.read_lines(path, encoding), str(path))

    keys = list({key: None for _, record in records() for key in record})
    rows = ((number, [record.get(key, "") for key in keys]) for number, record in records())
    if keys:
        yield from body_chunks(
            rows, column_names(keys, str(path)), len(keys), str(path), None, True
        )


def _check_size(source: object, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise DataError(f"{source} is past the limit of 16 GiB. Use fewer rows.")
