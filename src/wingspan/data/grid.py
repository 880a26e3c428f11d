"""Finding the table in a grid of cells: its titles, header, body and totals."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.data.delimited import Row
from wingspan.data.numbers import GAPS, is_number
from wingspan.data.table import CHUNK_CELLS, Table, column_names, counted, fold, shorten
from wingspan.errors import DataError

log = logging.getLogger(__name__)

_HEAD_ROWS = 300
_MAX_TITLES = 50
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|summe|gesamt|average|mean|合计|合計|итого):?")
_FIGURE = re.compile(r"[\W\d]*\d[\W\d]*(T[\W\d]+Z?)?")  # An amount, a date or a time.


@dataclass(frozen=True)
class Expected:
    """What the caller knows of the header before reading."""

    names: Sequence[str] = ()
    headless: bool = False  # The training table had no header.


def grid_chunks(
    rows: Iterable[Row], source: str, separator: str | None, header: bool | None, expected: Expected
) -> Iterator[Table]:
    filled = ((number, cells) for number, cells in rows if any(map(str.strip, cells)))
    head = list(islice(filled, _HEAD_ROWS))
    if not head:
        raise DataError(f"{source} is empty.")
    cells = [[cell.strip() for cell in row] for _, row in head]
    start, named = locate_table(cells, header, expected, source)
    if start:
        title = shorten(" ".join(filter(None, cells[0])))
        log.info(f"{source}: passed over {counted(start, 'title row')}, from {title!r}.")
    width = _usual_width(cells[start:])
    top = cells[start] if named else [""] * width
    if width < len(top) and any(top[width:]):
        width = len(top)
    body = _without_totals(chain(head[start + named :], filled), source)
    yield from body_chunks(body, column_names(top[:width], source), width, source, separator, named)


def body_chunks(
    body: Iterator[Row],
    names: list[str],
    width: int,
    source: str,
    separator: str | None,
    named: bool,
) -> Iterator[Table]:
    """Rows of `width` cells as tables. Cells beyond the names come from trailing separators."""
    while rows := list(islice(body, max(256, CHUNK_CELLS // width))):
        for number, cells in rows:
            if len(cells) != width or (width > len(names) and "".join(cells[len(names) :]).strip()):
                raise DataError(
                    f"{source}, row {number}: it has {counted(len(cells), 'cell')} where the table "
                    f"has {counted(len(names), 'column')}: "
                    f"{shorten((separator or ',').join(cells))!r}. Mend or delete the row; "
                    "a value that holds the separator needs quotes around it."
                )
        flat = pa.array([cells for _, cells in rows], pa.list_(pa.large_string())).flatten()
        flat = pc.utf8_trim_whitespace(flat)
        columns = {name: flat.take(np.arange(i, len(flat), width)) for i, name in enumerate(names)}
        yield Table(source, columns, np.array([number for number, _ in rows]), named, separator)


def _usual_width(rows: Sequence[list[str]]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]


def locate_table(
    rows: list[list[str]], header: bool | None, expected: Expected, source: str
) -> tuple[int, bool]:
    """Where the table starts, and whether with a header."""
    width = _usual_width(rows[::-1])
    sizes = [sum(map(bool, row)) for row in rows]
    # A title is a short row, or one that leaves most of its cells empty.
    full = (i for i, row in enumerate(rows) if len(row) >= width and 2 * sizes[i] > width)
    start = next((i for i in full if i < _MAX_TITLES), 0)

    if header is not False:
        known = set(map(fold, expected.names))
        matches = [len(known & set(map(fold, row))) for row in rows[:_MAX_TITLES]]
        for i, count in enumerate(matches):
            plausible = count == max(matches) > 0 and 2 * sizes[i] >= min(width, 2 * len(known) + 1)
            if plausible and (i <= start or _header_votes(rows[i:], True) > 0):
                return i, True
        votes = _header_votes(rows[start:], by_repeats=not expected.headless)
        if header or votes > 0:
            return start, True
        if votes == 0 and not (expected.headless or expected.names) and len(rows) > 1:
            raise DataError(
                f"{source}: nothing shows whether the first row holds column names or data. "
                "Pass --header or --no-header."
            )
    # With no header to end the titles, only a lone text can safely be taken for one.
    lone = (
        size == 1 and row[0] and not is_number(row[0])
        for size, row in zip(sizes, rows, strict=True)
    )
    return next((i for i, title in enumerate(islice(lone, start)) if not title), start), False


def _header_votes(rows: list[list[str]], by_repeats: bool) -> float:
    """Above zero if the first row is unlike the rows below it, below zero if it is like them."""
    first, width = rows[0], _usual_width(rows[::-1])
    body = [row for row in rows[1:] if len(row) == width]
    counting = ([str(i + base) for i in range(len(first))] for base in (0, 1))
    if by_repeats and len(first) > 2 and first in counting:  # As pandas writes unnamed columns.
        return 1
    votes = 0.0
    for cell, column in zip(first, zip(*body, strict=False), strict=False):
        below = [value for value in column if value.lower() not in GAPS]
        if cell.lower() in GAPS or not below:
            continue
        if sum(map(_is_figure, below)) > 0.8 * len(below):
            votes += -0.5 if _is_figure(cell) else 1
        elif cell in below:
            votes -= 1
        elif by_repeats and 4 * len(set(below)) <= len(below):
            votes += 1
    return votes


def _is_figure(text: str) -> bool:
    return is_number(text) or _FIGURE.fullmatch(text) is not None


def _without_totals(body: Iterator[Row], source: str) -> Iterator[Row]:
    """All rows but a last one that opens with a word like "Total" and goes on with figures."""
    last = next(body, None)
    openers: set[str] = set()
    for row in body:
        assert last is not None
        if len(openers) < 1000:
            openers.add(last[1][0].strip())
        yield last
        last = row
    if last is None:
        return
    word, *rest = filter(None, map(str.strip, last[1]))
    is_total = _TOTAL.fullmatch(word.lower()) and rest and all(map(_is_figure, rest))
    if is_total and openers and word not in openers and (last[1][0] or "" in last[1][1:]):
        log.warning(f"{source}: passed over row {last[0]}, which holds totals ({word!r}).")
    else:
        yield last
