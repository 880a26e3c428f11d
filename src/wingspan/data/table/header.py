"""Finding the table in a grid of cells: its titles, header, body and totals."""

import logging
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.data.table.cells import CHUNK_CELLS, Table, column_names, fold
from wingspan.data.table.delimited import Row
from wingspan.data.table.numbers import MISSING, is_number
from wingspan.errors import DataError, counted, shorten

log = logging.getLogger(__name__)

_HEAD_ROWS = 300
MAX_TITLES = 50
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|summe|gesamt|合计|合計|итого):?")
_MEAN = re.compile(r"(average|mean|median):?")
_FOOTER_ROWS = 6
_FIGURE = re.compile(r"[\W\d]*\d[\W\d]*(T[\W\d]+Z?)?")  # An amount, a date or a time.


@dataclass(frozen=True)
class Expected:
    """What the caller knows of the header before reading."""

    names: Sequence[str] = ()
    headless: bool = False  # The training table had no header.
    encoding: str | None = None  # Of the training file.


def grid_chunks(
    rows: Iterable[Row], source: str, separator: str | None, header: bool | None, expected: Expected
) -> Iterator[Table]:
    filled = _filled(rows, source)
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
    if named:  # Files that were joined end to end repeat their header.
        body = (row for row in body if row[1] != head[start][1])
    yield from body_chunks(body, column_names(top[:width], source), width, source, separator, named)


def _filled(rows: Iterable[Row], source: str) -> Iterator[Row]:
    gap, started, said = 0, False, False
    for row in rows:
        if any(map(str.strip, row[1])):
            if gap and not said:
                log.info(f"{source}: empty rows, such as row {gap}, are passed over.")
            started, said = True, bool(gap)
            yield row
        elif started and row[1] and not gap:
            gap = row[0]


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
    start = next((i for i in full if i < MAX_TITLES), 0)

    if header is not False:
        known = set(map(fold, expected.names))
        matches = [len(known & set(map(fold, row))) for row in rows[:MAX_TITLES]]
        for i, count in enumerate(matches):
            plausible = count == max(matches) > 0 and 2 * sizes[i] >= min(width, 2 * len(known) + 1)
            if plausible and (i <= start or _is_header(rows[i:]) is not False):
                return i, True
        verdict = header or _is_header(rows[start:], expected.headless)
        if verdict:
            return start, True
        if verdict is None and not (expected.headless or expected.names) and len(rows) > 1:
            raise DataError(
                f"{source}: nothing settles whether the first row holds column names or data. "
                "Pass --header or --no-header."
            )
    # With no header to end the titles, only a lone text can safely be taken for one.
    may_pad = header is None and not expected.headless
    lone = (
        size == 1 and row[0] and not is_number(row[0]) and (may_pad or len(row) < width)
        for size, row in zip(sizes, rows, strict=True)
    )
    return next((i for i, title in enumerate(islice(lone, start)) if not title), start), False


def _is_header(rows: list[list[str]], headless: bool = False) -> bool | None:
    """Whether the first row is unlike the rows below it. None where the signs disagree."""
    first, width = rows[0], _usual_width(rows[::-1])
    body = [row for row in rows[1:] if len(row) == width]
    counting = ([str(i + base) for i in range(len(first))] for base in (0, 1))
    if not headless and len(first) > 2 and first in counting:  # As pandas names columns.
        return True
    signs = Counter(map(_sign, first, zip(*body, strict=True)))
    against = signs["figure"] + signs["recurs"]
    if headless:
        return signs["names figures"] > 0 and not against
    if 2 * signs["names figures"] > against or (signs["new word"] and not against):
        return True
    return (
        False
        if against and not signs["names figures"] and signs["new word"] <= signs["recurs"]
        else None
    )


def _sign(cell: str, column: Sequence[str]) -> str | None:
    below = [value for value in column if value.lower() not in MISSING]
    if cell.lower() in MISSING or not below:
        return None
    if sum(map(_is_figure, below)) > 0.8 * len(below):
        return "figure" if _is_figure(cell) else "names figures"
    if cell in below:
        return "recurs"
    return "new word" if 4 * len(set(below)) <= len(below) else None


def _is_figure(text: str) -> bool:
    return is_number(text) or _FIGURE.fullmatch(text) is not None


def _without_totals(body: Iterator[Row], source: str) -> Iterator[Row]:
    """All rows but a footer that opens with a word like "Total" and goes on with figures."""
    tail, openers = deque(islice(body, _FOOTER_ROWS)), set[str]()
    for row in body:
        tail.append(row)
        if len(openers) < 1000:
            openers.add(tail[0][1][0].strip())
        yield tail.popleft()
    rows = [[cell.strip() for cell in cells] for _, cells in tail]
    for i, row in enumerate(tail):
        footer = [
            [cell for cell in cells if cell.lower() not in MISSING] or [""] for cells in rows[i:]
        ]
        word, *figures = footer[0]
        # "Mean" and "average" are also ordinary values, so their row must have a blank too.
        is_total = _TOTAL.fullmatch(word.lower()) or (
            _MEAN.fullmatch(word.lower()) and "" in rows[i]
        )
        ends = all(map(_is_figure, (cell for cells in footer for cell in cells[1:])))
        if is_total and figures and ends and openers and word not in openers and _is_footer(footer):
            log.warning(f"{source}: passed over the totals from row {row[0]} on ({word!r}).")
            return
        openers.add(rows[i][0])
        yield row


def _is_footer(rows: list[list[str]]) -> bool:
    """Whether each row is a total, a mean or a note."""
    words = (cells[0].lower() for cells in rows if len(cells) > 1)
    return all(_TOTAL.fullmatch(word) or _MEAN.fullmatch(word) for word in words)
