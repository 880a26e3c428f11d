"""Rows of separated text as they arrive. A bad row is reported, and the rest go on."""

import codecs
import io
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.request import urlopen

from wingspan.data.table.body import Body
from wingspan.data.table.cells import ReadOptions, Row, Table, fold_name
from wingspan.data.table.decoding import check_length, guess_encoding, open_bytes
from wingspan.data.table.delimited import is_comment
from wingspan.data.table.dialect import Dialect, choose_dialect, choose_separator
from wingspan.data.table.header import MAX_TITLES, Expected, find_heading
from wingspan.data.table.read import is_separated_text, read_chunks
from wingspan.errors import DataError, warn

T = TypeVar("T")

_BLOCK = 2**16


def arriving_rows(
    source: Path | str, options: ReadOptions, expected: Expected, needed: Sequence[str]
) -> Iterator[Table]:
    """Yield the rows that have arrived, as a table. `source` is a file, a URL, or `-`.

    `needed` are the columns by which its header is known.
    """
    if isinstance(source, Path) and not is_separated_text(source):
        yield from read_chunks(source, options, expected)
        return
    name = "standard input" if source == "-" else str(source)
    with _open(source) as stream:
        batches = _line_batches(stream, options.encoding, expected.encoding, name)
        head = _head(batches, replace(expected, names=needed), options, name)
        lines = [line for _, line in head]
        separator = options.delimiter or choose_separator(x for x in lines if not x.count('"') % 2)
        dialect = choose_dialect(separator, ["\n".join(lines)])
        rows = _cut(head, dialect)
        heading = find_heading(rows, name, options.header, expected)
        # A separator at the end of a row adds no cell.
        ends_blank = heading.lines and heading.lines[0][len(heading.names) - 1 :] == [""]
        names = heading.names[:-1] if ends_blank else heading.names
        body = Body(replace(heading, names=names, width=len(names)), name, separator)
        first = [row for row in rows if row[0] > heading.last_row]
        for batch in chain([first], (_cut(batch, dialect) for batch in batches)):
            batch = [(n, c[:-1] if c[len(names) :] == [""] else c) for n, c in batch]
            yield from chain.from_iterable(leniently(lambda part: list(body.chunks(part)), batch))


def leniently(read: Callable[[Any], T], rows: Any) -> Iterator[T]:
    """Yield what `read` makes of all the rows, or else of the largest parts that it can read."""
    try:
        result = read(rows)
    except DataError as error:
        if len(rows) == 1:
            warn(f"{error} The row is skipped.")
            return
        half = len(rows) // 2
        yield from chain(leniently(read, rows[:half]), leniently(read, rows[half:]))
    else:
        yield result


def _open(source: Path | str) -> AbstractContextManager[IO[bytes]]:
    if isinstance(source, Path):
        return open_bytes(source)
    if source == "-":
        return nullcontext(sys.stdin.buffer)
    if not source.startswith(("http://", "https://")):
        raise DataError(f"{source} is not a file, `-` or an HTTP URL.")
    response: IO[bytes] = urlopen(source)
    return response


def _line_batches(
    stream: Any, encoding: str | None, earlier: str | None, name: str
) -> Iterator[list[tuple[int, str]]]:
    """Yield numbered lines as soon as they are there, so a slow source is answered row by row."""
    block = stream.read1(_BLOCK)
    encoding = encoding or guess_encoding(block, name, earlier)
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), True)
    pending, count = "", 0
    while True:
        *lines, pending = (pending + decoder.decode(block, not block)).split("\n")
        if pending and not block:
            lines.append(pending)
        check_length(pending, name)
        yield [(n, line.removeprefix("\ufeff")) for n, line in enumerate(lines, count + 1)]
        if not block:
            return
        count, block = count + len(lines), stream.read1(_BLOCK)


def _head(
    batches: Iterator[list[tuple[int, str]]], expected: Expected, options: ReadOptions, name: str
) -> list[tuple[int, str]]:
    """Return the first lines, from the end of any comments up to one that may be the header."""
    head: list[tuple[int, str]] = []
    for batch in batches:
        for number, line in batch:
            is_note = is_comment(line) and not expected.count_in(re.split(r"[,;|\t]", line))
            if head or (line.strip() and not is_note):
                head.append((number, line))
        text = fold_name(" ".join(line for _, line in head[:MAX_TITLES]))
        found = sum(fold_name(column) in text for column in expected.names)
        by_position = expected.headless or options.header is False
        if head and (by_position or 2 * found > len(expected.names) or len(head) > MAX_TITLES):
            break
    if not head:
        raise DataError(f"{name} is empty.")
    return head


def _cut(lines: list[tuple[int, str]], dialect: Dialect) -> list[Row]:
    return [(number, dialect.cut_line(line) if line.strip() else []) for number, line in lines]
