"""Reading a table from any supported source, whole or in chunks."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from wingspan.data import delimited
from wingspan.data.frames import frame_table, parquet_chunks
from wingspan.data.grid import Expected, body_chunks, grid_chunks
from wingspan.data.table import ReadOptions, Table, column_names, concatenate
from wingspan.data.workbook import workbook_chunks
from wingspan.errors import DataError

MAX_TABLE_BYTES = 16 * 2**30  # Of a table that is read whole.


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


def _file_chunks(path: Path, options: ReadOptions, expected: Expected) -> Iterator[Table]:
    if not path.is_file():
        problem = "is not a table file" if path.exists() else "does not exist"
        raise DataError(f"{path} {problem}. Check the path.")
    source, suffix = str(path), Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".parquet", ".pq"):
        return parquet_chunks(path)
    if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
        return iter(workbook_chunks(path, options, expected))
    encoding = options.encoding or delimited.detect_encoding(path)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _json_chunks(path, encoding)
    separator = {"tab": "\t"}.get(options.separator or "", options.separator)
    separator = separator or delimited.choose_separator(delimited.read_lines(path, encoding))
    rows = delimited.separated_rows(delimited.read_lines(path, encoding), separator, source)
    return grid_chunks(rows, source, separator, options.header, expected)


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
