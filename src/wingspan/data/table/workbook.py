"""A table from a sheet of an Excel or OpenDocument workbook."""

import logging
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from wingspan.data.table.cells import ReadOptions, Table, cell_text, concatenate, fold
from wingspan.data.table.header import Expected, grid_chunks
from wingspan.errors import DataError, listing

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 2 * 2**30


def workbook_chunks(path: Path, options: ReadOptions, expected: Expected) -> list[Table]:
    first, cells = _sheet(path, options.sheet, expected)
    rows = enumerate((list(map(cell_text, row)) for row in cells), first)
    chunks = list(grid_chunks(rows, str(path), None, options.header, expected))
    if not chunks:
        return []
    # True numbers have no decimal mark to misread, so they do not stay text.
    table = concatenate(chunks)
    columns = dict(table.columns)
    for j, name in enumerate(columns):
        values = [cells[i][j] for i in table.rows - first]
        if all(type(value) in (int, float) or value == "" for value in values):
            columns[name] = pa.array([None if v == "" else float(v) for v in values], pa.float64())
    return [replace(table, columns=columns)]


def _sheet(path: Path, name: str | None, expected: Expected) -> tuple[int, list[list[Any]]]:
    """The first row's number and the cells, of the first sheet with the most expected names."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise DataError(f"{path} unpacks past the limit of 2 GiB. Save it as CSV.")
        with CalamineWorkbook.from_path(path) as book:
            if name is not None and name not in book.sheet_names:
                raise DataError(f"{path} has no sheet {name!r}, only {listing(book.sheet_names)}.")
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            names = [name] if name else shown
            sheets = [book.get_sheet_by_name(each, load_merged_cells=False) for each in names]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} cannot be read as a workbook ({error}).") from error

    def promise(sheet: Any) -> tuple[int, bool]:
        texts = {fold(cell_text(cell)) for row in sheet.to_python(nrows=50) for cell in row}
        return len(texts & set(map(fold, expected.names))), sheet.width > 1 and sheet.height > 2

    filled = [sheet for sheet in sheets if sheet.start]
    if not filled:
        return 1, []
    chosen = max(filled, key=promise)
    if len(filled) > 1:
        log.warning(f"{path}: reading sheet {chosen.name!r}; --sheet picks another.")
    return (chosen.start or (0, 0))[0] + 1, chosen.to_python()
