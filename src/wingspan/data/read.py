"""Reading a table from any supported source, whole or in chunks."""

import logging
import os
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from wingspan.data import delimited
from wingspan.data.frames import frame_table, parquet_chunks
from wingspan.data.grid import Expected, body_chunks, grid_chunks
from wingspan.data.table import ReadOptions, Table, cell_text, column_names, concatenate, listing
from wingspan.errors import DataError

log = logging.getLogger(__name__)

MAX_TABLE_BYTES = 16 * 2**30  # Of a table that is read whole.
MAX_WORKBOOK_BYTES = 2 * 2**30  # Unpacked.


def read_table(data: Any, options: ReadOptions, expected: Expected) -> Table:
    if isinstance(data, str | os.PathLike) and Path(data).is_file():
        _check_size(data, Path(data).stat().st_size, MAX_TABLE_BYTES)
    chunks, size = [], 0
    for chunk in read_chunks(data, options, expected):
        chunks.append(chunk)
        size += sum(column.nbytes for column in chunk.columns.values())
        _check_size(chunk.source, size, MAX_TABLE_BYTES)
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
        return grid_chunks(_sheet_rows(path, options.sheet), source, None, options.header, expected)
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


def _sheet_rows(path: Path, sheet: str | None) -> Iterator[delimited.Row]:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(path, sum(m.file_size for m in archive.infolist()), MAX_WORKBOOK_BYTES)
        with CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise DataError(f"{path} has no sheet {sheet!r}, only {listing(book.sheet_names)}.")
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            sheets = map(book.get_sheet_by_name, [sheet] if sheet else shown)
            chosen = next((candidate for candidate in sheets if candidate.start), None)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} cannot be read as a workbook ({error}).") from error
    if chosen is None or chosen.start is None:
        return
    if sheet is None and len(shown) > 1:
        log.info(f"{path}: reading sheet {chosen.name!r}; --sheet picks another.")
    for number, row in enumerate(chosen.to_python(), chosen.start[0] + 1):
        yield number, list(map(cell_text, row))


def _check_size(source: object, size: int, limit: int) -> None:
    if size > limit:
        raise DataError(f"{source} is past the limit of {limit // 2**30} GiB. Use fewer rows.")
