"""Text files as numbered rows of cells: separated values and JSON Lines, plain or gzipped."""

import csv
import gzip
import io
import json
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, cast

import chardet

from wingspan.data.table.cells import cell_text
from wingspan.data.table.numbers import is_number
from wingspan.errors import DataError
from wingspan.process_state import shared

Row = tuple[int, list[str]]

MAX_LINE = 16 * 2**20  # Characters.
_BLOCK = 2**17
_END = "\x00end\x00"


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield cast(BinaryIO, stream)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"{path} is a damaged gzip file ({error}). Copy it again.") from error


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        with open_bytes(path) as raw, io.TextIOWrapper(raw, encoding, newline="") as stream:
            for line in iter(partial(stream.readline, MAX_LINE + 1), ""):
                if len(line) > MAX_LINE:
                    raise DataError(f"{path} has a line past the limit of {MAX_LINE:,} characters.")
                yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        raise DataError(
            f"{path} is not {encoding} text ({error}). Name its encoding with --encoding."
        ) from error


def detect_encoding(path: Path, earlier: str | None = None) -> str:
    with open_bytes(path) as stream:
        # ASCII is the same in nearly every encoding, so the telling part is where it first ends.
        head = stream.read(_BLOCK)
        blocks = chain([head], iter(partial(stream.read, _BLOCK), b""))
        sample = next((part + stream.read(_BLOCK) for part in blocks if not part.isascii()), head)
    return guess_encoding(sample, str(path), earlier)


def guess_encoding(sample: bytes, source: str, earlier: str | None = None) -> str:
    """A few rows say little about a legacy encoding, so the training file's, `earlier`, stands."""
    if sample.isascii() and b"\0" not in sample:
        return "utf-8"  # Later rows of a live feed may be more than ASCII.
    is_legacy = earlier and not earlier.lower().startswith("utf")
    among = [earlier or "", "utf-8", "utf-8-sig", "utf-16"] if is_legacy else None
    encoding = chardet.detect(sample, prefer_superset=True, include_encodings=among)["encoding"]
    if encoding is None:
        raise DataError(
            f"{source} is not a text table. Tables are CSV, TSV or JSON Lines (or .gz of these), "
            "Parquet or Excel, with the matching file extension."
        )
    return encoding


def choose_separator(lines: Iterable[str]) -> str:
    """The separator that cuts most of the first rows into the same number of cells.

    >>> choose_separator(["1,5;2,5", "3,5;4,5"]), choose_separator(["a,b", "x;y,1", "z;w,2"])
    (';', ',')
    """
    sample = list(islice((line[:_BLOCK] for line in lines if line.strip()), 200))
    shapes = {}
    for separator in "\t;|,":
        with _long_cells():
            widths = Counter(len(cells) for cells in _reader(sample, separator) if len(cells) > 1)
        shapes[separator] = max(((rows, width) for width, rows in widths.items()), default=(0, 0))
    other = max("\t;|", key=shapes.__getitem__)
    (rows, width), (comma_rows, comma_width) = shapes[other], shapes[","]
    # Decimal commas line up as well as separators do, so a comma has to do better to win.
    if rows and (rows >= comma_rows or (rows >= 0.9 * comma_rows and width > comma_width)):
        return other
    spaced = all(
        len(words) > 1 and any(map(is_number, words)) for words in map(str.split, sample[1:])
    )
    return " " if spaced and len(sample) > 1 and 2 * comma_rows < len(sample) else ","


def separated_rows(
    lines: Iterable[str], separator: str, source: str, trust_quotes: bool
) -> Iterator[Row]:
    if separator == " ":
        lines = (line.strip(" \r\n") + "\n" for line in lines)
    number, cells, reader, line = 0, [""], _reader(chain(lines, [_END]), separator), 0
    # A quote that is never closed swallows the rest of the file, and this mark with it.
    for number, (cells, last_line) in enumerate(_cut_rows(reader, source), 1):
        if cells and cells[-1].endswith(_END):
            break
        if last_line > line + 1 and not trust_quotes and _holds_rows(cells, separator):
            raise DataError(
                f'{source}, row {number}: a quote (") joins the next lines into one cell, but '
                "they look like rows. Remove it or, if it is meant, pass --separator."
            )
        line = last_line
        yield number, cells
    if cells != [_END]:
        raise DataError(f'{source}, row {number}: a quote (") is never closed. Close or remove it.')


def _cut_rows(reader: Any, source: str) -> Iterator[tuple[list[str], int]]:
    """Yield each row's cells and the line on which it ends."""
    while True:
        try:
            with _long_cells():
                rows = [(cells, reader.line_num) for cells in islice(reader, 256)]
        except csv.Error as error:
            where = f"{source}, line {reader.line_num}"
            raise DataError(f"{where}: {error}. Look for a stray quote.") from error
        if not rows:
            return
        yield from rows


def _holds_rows(cells: list[str], separator: str) -> bool:
    """Whether a cell of several lines has just the separators that as many rows would have."""
    lines, each = max(cells, key=lambda cell: cell.count("\n")).split("\n"), len(cells) - 1
    counts = [line.count(separator) for line in lines]
    telling = sum(counts) >= (6 if separator in ", " else 1)  # Prose has commas too.
    return telling and set(counts[1:-1]) <= {each} and counts[0] + counts[-1] == each


def cut_line(line: str, separator: str) -> list[str]:
    cells = line.split(separator)
    if '"' in line or separator == " ":
        with _long_cells():
            cells = next(_reader([line.strip(" ")], separator))
    return [cell.strip() for cell in cells]


@shared
@contextmanager
def _long_cells() -> Iterator[None]:
    """Raise the csv module's limit on a cell, which holds for the whole process."""
    usual = csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    try:
        yield
    finally:
        csv.field_size_limit(usual)


def _reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def json_records(lines: Iterable[str], source: str) -> Iterator[tuple[int, dict[str, str]]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, parse_float=str, parse_int=str)  # Labels stay verbatim.
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise DataError(
                f"{source}, row {number}: JSON Lines needs one complete JSON object on each line."
            )
        yield number, {key: cell_text(value) for key, value in record.items()}
