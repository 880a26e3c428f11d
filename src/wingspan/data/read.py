"""Reading a table from any supported source, whole or in chunks."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from wingspan.data import delimited
from wingspan.data.frames import frame_table, parquet_chunks
from wingspan.data.grid import Expected, body_chunks, grid_chunks
from wingspan.data.table import ReadOptions, Table, as_text, column_names, concatenate, fold
from wingspan.data.workbook import workbook_chunks
from wingspan.errors import DataError

MAX_TABLE_BYTES = 16 * 2**30  # Of a table that is read whole.

_PARQUET = (".parquet", ".pq")
_WORKBOOK = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON = (".jsonl", ".ndjson", ".json")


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
    chunks = _file_chunks(Path(data), options, expected) if is_path else iter([frame_table(data)])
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
            raise DataError(f"{lacks} lacks the column {name!r}, which {has} has. They must agree.")
        parts = [table.columns[str(own)] for table, own in zip(tables, found, strict=True)]
        alike = len({part.type for part in parts}) == 1
        columns[str(found[0])] = pa.concat_arrays(parts if alike else list(map(as_text, parts)))
    files = pa.array(names, pa.large_string())
    columns.pop("file", None)
    columns["file"] = files.take(np.repeat(np.arange(len(names)), list(map(len, tables))))
    rows = np.concatenate([table.rows for table in tables])
    return replace(tables[0], source=str(folder), columns=columns, rows=rows, joined=True)


def is_separated_text(path: Path) -> bool:
    return _suffix(path) not in (*_PARQUET, *_WORKBOOK, *_JSON)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _file_chunks(path: Path, options: ReadOptions, expected: Expected) -> Iterator[Table]:
    if not path.is_file():
        problem = "is not a table file" if path.exists() else "does not exist"
        raise DataError(f"{path} {problem}. Check the path.")
    source, suffix = str(path), _suffix(path)
    if suffix in _PARQUET:
        return parquet_chunks(path)
    if suffix in _WORKBOOK:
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
