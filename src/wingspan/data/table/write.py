"""Writing a table chunk by chunk. Users' text stays text in a spreadsheet and in a terminal."""

import gzip
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import IO, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wingspan import files
from wingspan.data.table.cells import as_text, text_bytes
from wingspan.data.table.numbers import NUMBER
from wingspan.errors import DataError, OptionError

Chunk = Mapping[str, pa.Array]  # Its columns have the types that a `Table` holds.
Write = Callable[[bytes], object]

_DIGITS = 12  # More significant digits than these would show only rounding errors.
_POWERS = np.array([float(10**n) for n in range(23)])  # These are all that a float holds exactly.
_TEXT = pa.large_string()
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 2**20, 2**14, 32_767
_OTHER_FORMATS = (
    ".xls .xlsb .xlsm .ods .feather .arrow .orc .avro .npy .npz .pkl .pickle .h5 .hdf5 .db .sqlite "
    ".arff .xml .html .zip .bz2 .xz .zst .wing .onnx"
)


def write_file(chunks: Iterable[Chunk], path: Path) -> int:
    """Write in the format that the extension names, or else as CSV. Return the number of rows."""
    name = path.name.lower()
    is_gzip, suffix = name.endswith(".gz"), Path(name.removesuffix(".gz")).suffix
    binary = {".parquet": _write_parquet, ".pq": _write_parquet, ".xlsx": _write_workbook}
    if suffix in _OTHER_FORMATS.split() or (is_gzip and suffix in binary):
        raise OptionError(
            f"{path}: that format is not written. End the name in .csv, .tsv, .jsonl or .json "
            "(or in one of these and .gz), or in .parquet or .xlsx."
        )
    with files.atomic_write(path) as raw:
        if suffix in binary:
            return binary[suffix](chunks, raw)
        with gzip.GzipFile("", "wb", 6, raw) if is_gzip else nullcontext(raw) as stream:
            if suffix in (".jsonl", ".ndjson", ".json"):
                return _write_json(chunks, stream.write, as_array=suffix == ".json")
            separator = "\t" if suffix in (".tsv", ".tab") else ","
            return _write_separated(chunks, stream.write, separator, raw.isatty())


def write_text(chunks: Iterable[Chunk], stream: TextIO) -> int:
    """Write CSV to an open stream, and return the number of rows."""
    is_terminal = hasattr(stream, "isatty") and stream.isatty()
    return _write_separated(chunks, lambda data: stream.write(data.decode()), ",", is_terminal)


def _write_separated(
    chunks: Iterable[Chunk], write: Write, separator: str, is_terminal: bool
) -> int:
    # Arrow's own writer would put quotes around every text, and so change the usual output.
    cells, count = partial(_cells, separator=separator, is_terminal=is_terminal), 0
    for chunk in chunks:
        if not count:
            write(separator.join(cells(pa.array(chunk.keys(), _TEXT)).to_pylist()).encode() + b"\n")
        lines = _joined([*map(cells, chunk.values())], separator)
        write(text_bytes(_joined([lines, pa.scalar("", _TEXT)], "\n"))[0].tobytes())
        count += len(lines)
    return count


def _joined(parts: Sequence[pa.Array | pa.Scalar], between: str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, pa.scalar(between, _TEXT))


def _cells(column: pa.Array, separator: str, is_terminal: bool) -> pa.Array:
    """Return a column as the cells of a file of separated text.

    >>> _cells(pa.array(["=1+1", "-1", "-", "a,b"], _TEXT), ",", False).to_pylist()
    ["'=1+1", '-1', '-', '"a,b"']
    """
    if column.type == pa.float64():
        return _floats_as_text(column)
    if column.type != _TEXT:
        return as_text(column)
    encoded = pc.dictionary_encode(column)
    texts = pc.replace_substring_regex(encoded.dictionary, r"\r\n?", "\n")
    if is_terminal:  # Control characters could move the cursor, or retitle the window.
        texts = pc.replace_substring_regex(texts, r"[\x00-\x08\x0b-\x1f\x7f-\x{9f}]", "?")
    is_number = pc.match_substring_regex(pc.utf8_rtrim(texts, "%"), NUMBER)
    is_formula = pc.and_not(pc.match_substring_regex(texts, r"(?s)^[=+\-@\t]."), is_number)
    texts = pc.if_else(is_formula, _joined([pa.scalar("'", _TEXT), texts], ""), texts)
    quote = pa.scalar('"', _TEXT)
    quoted = _joined([quote, pc.replace_substring(texts, '"', '""'), quote], "")
    needs_quotes = pc.match_substring_regex(texts, f'["\n{separator}]')
    return pc.if_else(needs_quotes, quoted, texts).take(encoded.indices)


def _floats_as_text(column: pa.Array) -> pa.Array:
    """Write floats with as few digits as identify them, and whole ones without an exponent."""
    values = np.asarray(column)
    texts = column.cast(_TEXT)
    if (is_long := (np.abs(values) >= 1e10) | np.isnan(values)).any():
        texts = pc.replace_with_mask(texts, pa.array(is_long), as_text(column.filter(is_long)))
    return texts


def rounded(values: np.ndarray) -> np.ndarray:
    """Round computed values to the significant digits that are worth writing."""
    with np.errstate(all="ignore"):
        places = _DIGITS - 1 - np.floor(np.log10(np.abs(values)))
        scale = _POWERS[np.nan_to_num(places).clip(0, 22).astype(np.intp)]
        return np.where((places >= 0) & (places <= 22), np.rint(values * scale) / scale, values)


def _rows(chunk: Chunk) -> Iterator[tuple[object, ...]]:
    """Yield rows of plain Python values, with None for a missing one."""

    def values(column: pa.Array) -> list[object]:
        if pa.types.is_timestamp(column.type):
            column = as_text(column)
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_finite(column), column.cast(_TEXT).cast(pa.float64()), None)
        return [None if value == "" else value for value in column.to_pylist()]

    return zip(*map(values, chunk.values()), strict=True)


def _write_json(chunks: Iterable[Chunk], write: Write, as_array: bool) -> int:
    count = 0
    for chunk in chunks:
        lines = [json.dumps(dict(zip(chunk, row, strict=True))) for row in _rows(chunk)]
        if as_array:
            write(((",\n" if count else "[\n") + ",\n".join(lines)).encode())
        else:
            write(("\n".join(lines) + "\n").encode())
        count += len(lines)
    if as_array:
        write(b"\n]\n")
    return count


def _write_parquet(chunks: Iterable[Chunk], stream: IO[bytes]) -> int:
    import pyarrow.parquet as pq

    tables = (pa.table(dict(chunk)) for chunk in chunks)
    first = next(tables)
    with pq.ParquetWriter(stream, first.schema) as writer:
        writer.write_table(first)
        count: int = len(first)
        for table in tables:
            writer.write_table(table if table.schema == first.schema else _as(table, first.schema))
            count += len(table)
    return count


def _as(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Give a chunk the types of the first, which may come from a file with other types."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        converted = table.cast(schema)
        if converted.cast(table.schema).equals(table):
            return converted
    raise DataError("A kept column changes its type, which Parquet cannot hold. Write CSV.")


def _write_workbook(chunks: Iterable[Chunk], stream: IO[bytes]) -> int:
    import xlsxwriter  # type: ignore[import-untyped]

    count = 0
    with tempfile.TemporaryDirectory() as folder:
        book = xlsxwriter.Workbook(stream, {"constant_memory": True, "tmpdir": folder})
        sheet = book.add_worksheet("Predictions")
        for chunk in chunks:
            rows = [*([] if count else [tuple(chunk)]), *_rows(chunk)]
            if count + len(rows) > _SHEET_ROWS or len(chunk) > _SHEET_COLUMNS:
                raise _too_large(f"{_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} columns")
            for number, row in enumerate(rows, count):
                for position, value in enumerate(row):
                    # A spreadsheet keeps 15 digits of a number, which a long identifier exceeds.
                    if isinstance(value, str) or (isinstance(value, int) and abs(value) >= 1e15):
                        if sheet.write_string(number, position, str(value)):
                            raise _too_large(f"{_CELL_CHARACTERS:,} characters in a cell")
                    else:
                        sheet.write(number, position, value)
            count += len(rows)
        book.close()
    return count - 1


def _too_large(limit: str) -> OptionError:
    return OptionError(f"A workbook holds at most {limit}. Write .csv or .parquet.")
