"""Reading a file of separated text.

The dialect and the header are settled first. Arrow then cuts the body, block by block. A block
that holds anything but plain rows goes to the csv module, which is slower but lets us name the row.
"""

import csv
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from wingspan.data.table.body import Body, may_hold_totals
from wingspan.data.table.cells import CHUNK_CELLS, ReadOptions, Row, Table, trimmed
from wingspan.data.table.decoding import open_text, read_lines, split_lines
from wingspan.data.table.dialect import Dialect, choose_dialect, choose_separator, long_cells
from wingspan.data.table.header import Expected, Heading, find_heading, is_header
from wingspan.errors import DataError, counted

log = logging.getLogger(__name__)

_HEAD_LINES, _HEAD_CHARACTERS, _FEWEST_HEAD_ROWS = 1000, 2**18, 6
_CELL_CHARACTERS = 8
_FEWEST_BLOCK_ROWS = 512  # A chunk costs time for each column, however few rows it has.
_COMMENT = re.compile(r'"?\s*(#|%|//|!|\*|;+[^;]*$)')
_END = "\x00end\x00"


def text_chunks(
    path: Path, encoding: str, options: ReadOptions, expected: Expected
) -> Iterator[Table]:
    source = str(path)
    dialect, comments = _dialect_and_comments(path, encoding, options, expected)
    if comments:
        log.info(f"{source}: passed over {counted(comments, 'line')} of comments.")
    cutter = _Cutter(source, dialect, trusts_quotes=bool(options.separator))
    head = cutter.head(islice(read_lines(path, encoding), comments, None), comments + 1)
    heading = find_heading(head, source, options.header, expected)
    body = Body(heading, source, dialect.separator)
    cells = max(CHUNK_CELLS, min(_FEWEST_BLOCK_ROWS * heading.width, 32 * CHUNK_CELLS))
    with open_text(path, encoding) as file:
        with long_cells():
            above = dialect.reader(islice(file, comments, None))
            number = comments + 1 + sum(1 for _ in islice(above, heading.last_row - comments))
        unfinished = ""  # A row whose quoted cell goes on in the next block.
        for block, is_last in _marking_last(file.blocks(_CELL_CHARACTERS * cells)):
            text = unfinished + (block.rstrip("\r\n") if is_last else block)
            has_footer = is_last and may_hold_totals(text[-(2**20) :].splitlines())
            if not has_footer and (columns := _plain_columns(text, dialect, heading)):
                yield body.table(columns, np.arange(number, number + len(columns[0])))
                number, unfinished = number + len(columns[0]), ""
            else:
                rows, unfinished = cutter.cut(split_lines(text), number, is_last)
                yield from body.chunks(rows, is_last)
                number += len(rows)


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def _dialect_and_comments(
    path: Path, encoding: str, options: ReadOptions, expected: Expected
) -> tuple[Dialect, int]:
    """Return the file's dialect, and the number of lines in the block of comments that opens it."""

    def marked_lines() -> Iterator[str]:
        return takewhile(lambda x: is_comment(x) or not x.strip(), read_lines(path, encoding))

    marked = max((n for n, line in enumerate(marked_lines(), 1) if line.strip()), default=0)
    lines = _first_lines(islice(read_lines(path, encoding), marked, None))
    if not lines:  # Every row starts with the mark, as hashtags and colour codes do.
        marked, lines = 0, _first_lines(read_lines(path, encoding))
    # Under a header of one known name, any semicolons or bars are part of the text.
    is_one_column = bool(lines) and expected.count_in([lines[0].strip().strip('"')]) == 1
    separator = options.delimiter or ("," if is_one_column else choose_separator(lines))
    with open_text(path, encoding) as file:
        next(islice(file, marked, marked), None)
        dialect = choose_dialect(separator, file.blocks(2**20))
    if not marked:
        return dialect, 0

    # The last marked lines are the header or data, if they fit a table that has no other header.
    rows = [dialect.cut_line(line) for line in lines if line.strip()]
    comments, cells = 0, []
    for number, line in enumerate(islice(marked_lines(), marked), 1):
        cells = dialect.cut_line(line.removeprefix("# "))
        comments = comments if len(cells) == len(rows[0]) else number
    named_above, named_below = expected.count_in(cells), expected.count_in(rows[0])
    has_header = named_below > named_above or (not named_above and is_header(rows))
    return dialect, marked if has_header else comments


def _first_lines(lines: Iterable[str]) -> list[str]:
    first, size = [], 0
    for line in islice(lines, _HEAD_LINES):
        first.append(line)
        size += len(line)
        if size > _HEAD_CHARACTERS and len(first) >= _FEWEST_HEAD_ROWS:
            break
    return first


def _marking_last(blocks: Iterator[str]) -> Iterator[tuple[str, bool]]:
    """Say of each block whether it is the last. A short last one joins the one before it."""
    block = next(blocks, "")
    for following in blocks:
        if 4 * len(following) < len(block):
            block += following
        else:
            yield block, False
            block = following
    yield block, True


def _plain_columns(text: str, dialect: Dialect, heading: Heading) -> list[pa.Array] | None:
    """Cut a block with Arrow, or return None unless each of its lines is a plain row."""
    data, has_quotes = dialect.protected(text).encode(), dialect.quoting != "none" and '"' in text
    if not dialect.separator.isascii() or (dialect.separator == " " and "  " in text):
        return None
    if has_quotes and not dialect.is_well_quoted([data])[0]:
        return None
    names = list(map(str, range(heading.width)))
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char='"' if has_quotes else False,
                escape_char="\\" if dialect.quoting == "backslash" else False,
                ignore_empty_lines=False,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns = [trimmed(column) for column in table.combine_chunks().to_batches()[0].columns]
    blank = [[""] * heading.width] if heading.width > 1 else []
    if any(_has_row(columns, cells) for cells in [*blank, *heading.lines]):
        return None
    beyond = columns[len(heading.names) :]
    return None if any(pc.any(pc.not_equal(each, "")).as_py() for each in beyond) else columns


def _has_row(columns: Sequence[pa.Array], cells: Sequence[str]) -> bool:
    matches = None
    for column, cell in zip(columns, cells, strict=False):
        same = pc.equal(column, cell)
        matches = same if matches is None else pc.and_(matches, same)
        if not matches.true_count:
            return False
    return True


class _Cutter:
    """Cuts lines into numbered rows with the csv module, and lets no stray quote swallow rows."""

    def __init__(self, source: str, dialect: Dialect, trusts_quotes: bool) -> None:
        self._source, self._dialect, self._trusts_quotes = source, dialect, trusts_quotes

    def head(self, lines: Iterator[str], number: int) -> list[Row]:
        """Return enough of the first rows to find the header by."""
        rows, unfinished = list[Row](), ""
        while len(rows) < _FEWEST_HEAD_ROWS and ((first := _first_lines(lines)) or unfinished):
            more, unfinished = self.cut(split_lines(unfinished) + first, number, not first)
            rows, number = rows + more, number + len(more)
        return rows

    def cut(self, lines: list[str], number: int, is_last: bool) -> tuple[list[Row], str]:
        """Return the rows, numbered from `number`, and the text of one that is not finished."""
        # A quote that is not closed swallows the rest of the lines, and this mark with them.
        reader, rows, used = self._dialect.reader(chain(lines, [_END])), list[Row](), 0
        try:
            with long_cells():
                for cells in reader:
                    if reader.line_num > len(lines):
                        break
                    if reader.line_num > used + 1 and self._holds_rows(cells):
                        raise DataError(
                            f'{self._source}, row {number + len(rows)}: a quote (") joins the next '
                            "lines into one cell, but they look like rows. Remove it or, if it is "
                            "meant, pass --separator."
                        )
                    rows.append((number + len(rows), cells))
                    used = reader.line_num
        except csv.Error as error:
            where = f"{self._source}, row {number + len(rows)}"
            raise DataError(f"{where}: {error}. Look for a stray quote.") from error
        if is_last and used < len(lines):
            where = f"{self._source}, row {number + len(rows)}"
            raise DataError(f'{where}: a quote (") is never closed. Close or remove it.')
        return rows, "".join(lines[used:])

    def _holds_rows(self, cells: list[str]) -> bool:
        """Say whether a cell of several lines has just the separators that rows would have."""
        separator, each = self._dialect.separator, len(cells) - 1
        lines = max(cells, key=lambda cell: cell.count("\n")).split("\n")
        counts = [line.count(separator) for line in lines]
        enough = sum(counts) >= (6 if separator in ", " else 1)  # Prose has commas too.
        lined_up = set(counts[1:-1]) <= {each} and counts[0] + counts[-1] == each
        return enough and lined_up and not self._trusts_quotes
