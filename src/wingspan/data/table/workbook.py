"""Reading a table from a sheet of an Excel or OpenDocument workbook."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from wingspan.data.table.body import Body
from wingspan.data.table.cells import ReadOptions, Table, cell_text, concatenate
from wingspan.data.table.header import MAX_TITLES, Expected, find_heading
from wingspan.errors import DataError, listing, warn

MAX_UNPACKED_BYTES = 2 * 2**30
_HEAD_ROWS = 1000
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"

Range = tuple[tuple[int, int], tuple[int, int]]  # The row and column of its first and last cells.


def workbook_chunks(path: Path, options: ReadOptions, expected: Expected) -> list[Table]:
    source = str(path)
    try:
        _check_size(path)
        if (sheet := _sheet(path, options.sheet, expected)) is None:
            raise DataError(f"{source} is empty.")
        is_open = _is_open_document(path)
        merged = list(_spanned_cells(path, sheet.name)) if is_open else sheet.merged_cell_ranges
        uncomputed = list(_uncomputed_cells(path, sheet.name))
    except (CalamineError, ElementTree.ParseError, KeyError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} cannot be read as a workbook ({error}).") from error
    (top, left), cells = sheet.start, sheet.to_python()
    _fill_merged(cells, merged, top, left)
    for row in cells:
        row[:] = [v.total_seconds() if type(v) is timedelta else v for v in row]

    rows = [(number, list(map(cell_text, row))) for number, row in enumerate(cells, top + 1)]
    heading = find_heading(rows[:_HEAD_ROWS], source, options.header, expected)
    _check_formulas(source, uncomputed, heading.last_row)
    chunks = list(Body(heading, source, None).chunks(rows[heading.last_row - top :], is_last=True))
    if not chunks:
        return []
    table = concatenate(chunks)
    # True numbers have no decimal mark to misread, so they do not stay text.
    columns = dict(table.columns)
    for j, name in enumerate(columns):
        values = [cells[i][j] for i in table.rows - top - 1]
        if all(type(value) in (int, float) or value == "" for value in values):
            columns[name] = pa.array([None if v == "" else float(v) for v in values], pa.float64())
    return [replace(table, columns=columns)]


def _check_size(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise DataError(f"{path} unpacks past the limit of 2 GiB. Save it as CSV.")


def _sheet(path: Path, name: str | None, expected: Expected) -> Any:
    """Return the sheet of that name, or else the first that holds the most expected names."""
    with CalamineWorkbook.from_path(path) as book:
        if name is not None and name not in book.sheet_names:
            raise DataError(f"{path} has no sheet {name!r}, only {listing(book.sheet_names)}.")
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        names, merges = [name] if name else shown, not _is_open_document(path)
        sheets = [book.get_sheet_by_name(each, load_merged_cells=merges) for each in names]

    def promise(sheet: Any) -> tuple[int, bool]:
        texts = (cell_text(cell) for row in sheet.to_python(nrows=MAX_TITLES) for cell in row)
        return expected.count_in(texts), sheet.width > 1 and sheet.height > 2

    filled = [sheet for sheet in sheets if sheet.start]
    chosen = max(filled, key=promise, default=None)
    if chosen and len(filled) > 1:
        warn(f"{path}: reading sheet {chosen.name!r}; --sheet picks another.")
    return chosen


def _is_open_document(path: Path) -> bool:
    return path.suffix.lower() == ".ods"


def _spanned_cells(path: Path, sheet: str) -> Iterator[Range]:
    """Yield the merged ranges of an OpenDocument sheet, which Calamine does not report."""
    with zipfile.ZipFile(path) as archive:
        xml = archive.read("content.xml")
    if b"-spanned" not in xml:
        return

    def count(element: ElementTree.Element, name: str) -> int:
        return max(1, int(element.get(f"{_TABLE}number-{name}", 1)))

    tables = ElementTree.fromstring(xml).iter(f"{_TABLE}table")
    row = 0
    for cells in next(t for t in tables if t.get(f"{_TABLE}name") == sheet).iter(
        f"{_TABLE}table-row"
    ):
        column = 0
        for cell in cells:
            rows, columns = count(cell, "rows-spanned"), count(cell, "columns-spanned")
            if rows > 1 or columns > 1:
                yield (row, column), (row + rows - 1, column + columns - 1)
            column += count(cell, "columns-repeated")
        row += count(cells, "rows-repeated")


def _fill_merged(cells: list[list[Any]], ranges: list[Range], top: int, left: int) -> None:
    """Copy the value of each merged range, which only its first cell holds, to all its cells."""
    # pandas declares the ranges of an OpenDocument sheet too long, so the lowest are filled first.
    table_start = next((i for i, row in enumerate(cells) if len(row) - row.count("") > 1), 0)
    for (first_row, first_column), (last_row, last_column) in sorted(ranges, reverse=True):
        rows = cells[max(0, first_row - top) : max(0, last_row - top + 1)]
        if first_row < top or not rows or not 0 <= first_column - left < len(rows[0]):
            continue
        columns = slice(first_column - left, last_column - left + 1)
        value = rows[0][columns.start]
        if first_row - top >= table_start:  # A title is left in its one cell.
            for row in rows:
                row[columns] = [value if cell == "" else cell for cell in row[columns]]


def _uncomputed_cells(path: Path, sheet: str) -> Iterator[str]:
    """Yield the addresses of a sheet's formulas that no spreadsheet program has worked out.

    openpyxl stores no value for a formula. XlsxWriter stores 0, and asks for a recalculation.
    """
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return
    with zipfile.ZipFile(path) as archive:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        ids = {each.get("name"): each.get(_RELATION) for each in book.iterfind(".//{*}sheet")}
        target = next((x.attrib["Target"] for x in links if x.get("Id") == ids[sheet]), None)
        xml = archive.read("xl/" + re.sub("^/?xl/", "", target)) if target else b""
    if not re.search(rb"<(\w+:)?f[ >]", xml):
        return
    formulas = [c for c in ElementTree.fromstring(xml).iterfind(".//{*}c[{*}f]") if c.get("r")]
    values = [cell.findtext("{*}v") for cell in formulas]
    is_stale = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None and set(values) == {"0"}
    for cell, value in zip(formulas, values, strict=True):
        if is_stale or not (value or cell.get("t") in ("str", "inlineStr")):
            yield cell.attrib["r"]


def _check_formulas(source: str, uncomputed: list[str], last_heading_row: int) -> None:
    """Refuse a formula without a value in the table. One in a title does no harm."""
    if cells := [cell for cell in uncomputed if int(re.sub(r"\D", "", cell)) > last_heading_row]:
        raise DataError(
            f"{source} has formulas whose values were never worked out, in the cells "
            f"{listing(cells, 3)}. Open it in a spreadsheet program and save it, or write values."
        )
