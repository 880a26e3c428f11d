"""Rows of separated text as they arrive. A bad row is reported, and the rest go on."""

import codecs
import io
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.request import urlopen

from wingspan.data.table import delimited
from wingspan.data.table.cells import ReadOptions, Table, column_names, fold
from wingspan.data.table.header import MAX_TITLES, Expected, body_chunks, locate_table
from wingspan.data.table.read import is_separated_text, read_chunks
from wingspan.errors import DataError

log = logging.getLogger(__name__)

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
        separator = options.delimiter or delimited.choose_separator(
            line if line.count('"') % 2 == 0 else "" for _, line in head
        )
        rows = _cut(head, separator)
        start, named = locate_table([cells for _, cells in rows], options.header, expected, name)
        header = rows[start][1]
        header = header[:-1] if named and not header[-1] else header
        names = column_names(header if named else [""] * len(header), name)
        for batch in chain([rows[start + named :]], (_cut(b, separator) for b in batches)):
            # A separator at the end of a row adds no cell.
            batch = [(n, c[:-1] if c[len(names) :] == [""] else c) for n, c in batch]
            tables = leniently(
                lambda part: list(
                    body_chunks(iter(part), names, len(names), name, separator, named)
                ),
                batch,
            )
            yield from chain.from_iterable(tables)


def leniently(read: Callable[[Any], T], rows: Any) -> Iterator[T]:
    """What `read` makes of all the rows, or else of the largest parts that it can read."""
    try:
        result = read(rows)
    except DataError as error:
        if len(rows) == 1:
            log.warning(f"{error} The row is skipped.")
            return
        half = len(rows) // 2
        yield from chain(leniently(read, rows[:half]), leniently(read, rows[half:]))
    else:
        yield result


def _open(source: Path | str) -> AbstractContextManager[IO[bytes]]:
    if isinstance(source, Path):
        return delimited.open_bytes(source)
    if source == "-":
        return nullcontext(sys.stdin.buffer)
    if not source.startswith(("http://", "https://")):
        raise DataError(f"{source} is not a file, `-` or an HTTP URL.")
    response: IO[bytes] = urlopen(source)
    return response


def _line_batches(
    stream: Any, encoding: str | None, earlier: str | None, name: str
) -> Iterator[list[tuple[int, str]]]:
    """Numbered lines. A read returns what is there, so a slow source is answered row by row."""
    block = stream.read1(_BLOCK)
    encoding = encoding or delimited.guess_encoding(block, name, earlier)
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), True)
    pending, count = "", 0
    while True:
        *lines, pending = (
            pending + decoder.decode(block, not block) + ("" if block else "\n")
        ).split("\n")
        if len(pending) > delimited.MAX_LINE:
            raise DataError(
                f"{name} has a line past the limit of {delimited.MAX_LINE:,} characters."
            )
        yield [(n, line.removeprefix("\ufeff")) for n, line in enumerate(lines, count + 1)]
        if not block:
            return
        count, block = count + len(lines), stream.read1(_BLOCK)


def _head(
    batches: Iterator[list[tuple[int, str]]], expected: Expected, options: ReadOptions, name: str
) -> list[tuple[int, str]]:
    """The first lines, up to one that may be the header."""
    head: list[tuple[int, str]] = []
    for batch in batches:
        head += [(number, line) for number, line in batch if line.strip()]
        text = fold(" ".join(line for _, line in head[:MAX_TITLES]))
        found = sum(fold(column) in text for column in expected.names)
        by_position = expected.headless or options.header is False
        if head and (by_position or 2 * found > len(expected.names) or len(head) > MAX_TITLES):
            break
    if not head:
        raise DataError(f"{name} is empty.")
    return head


def _cut(lines: list[tuple[int, str]], separator: str) -> list[delimited.Row]:
    """Line by line, so that a stray quote spoils only its own."""
    rows = ((number, delimited.cut_line(line, separator)) for number, line in lines)
    return [(number, cells) for number, cells in rows if any(cells)]
