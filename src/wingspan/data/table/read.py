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

from wingspan.data.memory import check_dense_size
from wingspan.data.table import records
from wingspan.data.table.cells import (
    IN_MEMORY,
    ReadOptions,
    Table,
    concatenate,
    fold,
    stack,
)
from wingspan.data.table.decoding import detect_encoding
from wingspan.data.table.delimited import text_chunks
from wingspan.data.table.frames import frame_chunks, is_sparse
from wingspan.data.table.header import Expected
from wingspan.data.table.parquet import DELTA_LOG, current_parts, parquet_chunks
from wingspan.errors import DataError, warn
from wingspan.files import PROGRESS

MAX_TABLE_BYTES = 16 * 2**30  # This limits a table that is read whole.

_PARQUET = (".parquet", ".pq")
WORKBOOK = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON = (".jsonl", ".ndjson", ".json")
_IN_FOLDERS = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", *_PARQUET)
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Spark, Dask, Arrow and pandas give the parts of a table such names.
_PART = re.compile(r"part[-._]\d.*\.parquet|part-\d.*\.csv(\.gz)?|[0-9a-f]{32}(-\d+)?\.parquet")


def read_table(data: Any, options: ReadOptions, expected: Expected) -> Table:
    if isinstance(data, str | os.PathLike) and Path(data).is_file():
        _check_size(data, Path(data).stat().st_size)
    if is_sparse(data):
        check_dense_size(IN_MEMORY, data.shape[0], data.shape[-1])
    chunks, size = [], 0
    for chunk in read_chunks(data, options, expected):
        chunks.append(chunk)
        size += sum(column.get_total_buffer_size() for column in chunk.columns.values())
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
    """Yield the table's rows in order, in chunks of bounded size. There is at least one row."""
    is_path = isinstance(data, str | os.PathLike)
    if not is_path:
        chunks = iter([data]) if isinstance(data, Table) else frame_chunks(data)
    elif Path(data).is_dir():
        for path in (files := table_files(Path(data)))[:1]:
            check_options(path, options)
        chunks = folder_chunks(Path(data), files, options, expected)
    else:
        check_options(Path(data), options)
        chunks = _file_chunks(Path(data), options, expected)
    first = next(chunks, None)
    if not first or not first.columns:
        raise DataError(f"{data if is_path else 'The data'} has no rows of data.")
    yield first
    yield from chunks


def join_files(folder: Path, names: Sequence[str], tables: Sequence[Table]) -> Table:
    """Join files with the same columns, and add a column `file` that names each row's file."""
    tables = [_with_partitions(t, folder, folder / n) for t, n in zip(tables, names, strict=True)]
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
    """Yield files at any depth, `part-2` before `part-10`, without hidden ones or our own."""
    if (real := folder.resolve()) in above:  # This is a link back up the tree.
        return
    for child in sorted(folder.iterdir(), key=_by_number):
        if is_shown(child.name) and not child.name.startswith(".") and child.suffix != PROGRESS:
            yield from walk(child, is_shown, above | {real}) if child.is_dir() else [child]


def _by_number(path: Path) -> tuple[str, str]:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), path.name), path.name


def folder_files(folder: Path) -> Iterator[Path]:
    """Yield a folder's files, without markers and lock files such as Spark's `_SUCCESS`."""
    return walk(folder, lambda name: not name.startswith(("_", "~$")) or "=" in name)


def table_files(folder: Path) -> list[Path]:
    """Return the parts of a table. Writers leave files of no bytes for parts with no rows."""
    current = current_parts(folder)
    files = (p for p in folder_files(folder) if current is None or p in current)
    return [path for path in files if _suffix(path) in _IN_FOLDERS and path.stat().st_size]


def are_parts(folder: Path, files: Sequence[Path]) -> bool:
    """Say whether a folder's files are laid out as a program lays out the parts of one table."""
    if (folder / DELTA_LOG).is_dir():
        return True
    return bool(files) and all(
        _PART.fullmatch(path.name) or (is_parquet(path) and "=" in path.parent.name)
        for path in files
    )


def folder_chunks(
    folder: Path, files: Sequence[Path], options: ReadOptions, expected: Expected
) -> Iterator[Table]:
    """Yield the rows of all files, under the column names of the first."""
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
    """Yield the rows of one file of a table, with the columns of `top`."""
    if top is not None:
        expected = Expected(list(top.columns) if top.named else [], not top.named, top.encoding)
    chunks = parquet_chunks(path, groups) if groups else _file_chunks(path, options, expected)
    for chunk in chunks:
        chunk = _with_partitions(chunk, folder, path)
        yield chunk if top is None else _conform(chunk, top)


def _with_partitions(table: Table, folder: Path, path: Path) -> Table:
    """Add a column for each folder above the file that has a name such as `year=2024`."""
    columns = dict(table.columns)
    for part in path.relative_to(folder).parts[:-1]:
        name, mark, text = map(unquote, part.partition("="))
        if name and mark and not table.find(name):
            value = pa.scalar("" if text == _NO_PARTITION else text, pa.large_string())
            columns[name] = pa.repeat(value, len(table))
    return replace(table, columns=columns)


def folder_heading(
    folder: Path, files: Sequence[Path], options: ReadOptions, expected: Expected
) -> Table:
    """Return the columns of the first file that has rows, as a table without rows."""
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
    return _suffix(path) not in (*_PARQUET, *WORKBOOK, *_JSON, ".arff")


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_options(path: Path, options: ReadOptions, is_table: bool = True) -> None:
    """Warn of options that this data has no use for. They may be meant for the test data."""
    if not is_table or is_parquet(path):
        taken = set()
    elif _suffix(path) in WORKBOOK:
        taken = {"sheet", "header"}
    else:
        taken = {"encoding", "separator", "header"} if is_separated_text(path) else {"encoding"}
    for name in ("sheet", "encoding", "separator", "header"):
        if name not in taken and getattr(options, name) is not None:
            warn(f"--{name} does not apply to the format of {path}, and is not used.")


def _file_chunks(path: Path, options: ReadOptions, expected: Expected) -> Iterator[Table]:
    if not path.is_file():
        problem = "is not a table file" if path.exists() else "does not exist"
        raise DataError(f"{path} {problem}. Check the path.")
    if is_parquet(path):
        return parquet_chunks(path)
    if _suffix(path) in WORKBOOK:
        from wingspan.data.table.workbook import workbook_chunks

        return iter(workbook_chunks(path, options, expected))
    encoding = options.encoding or detect_encoding(path, expected.encoding)
    if _suffix(path) in _JSON:
        chunks = records.json_chunks(path, encoding)
    elif records.is_arff(path, encoding):
        chunks = records.arff_chunks(path, encoding)
    elif not options.separator and records.is_libsvm(path, encoding):
        chunks = records.libsvm_chunks(path, encoding, expected)
    else:
        chunks = text_chunks(path, encoding, options, expected)
    detected = None if options.encoding else encoding
    return (replace(chunk, encoding=detected) for chunk in chunks)


def _check_size(source: object, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise DataError(f"{source} is past the limit of 16 GiB. Use fewer rows.")
