"""The rows below a header as tables, without empty rows, repeated headers or a footer of totals."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wingspan.data.table.cells import CHUNK_CELLS, Row, Table, trimmed
from wingspan.data.table.header import Heading, is_figure, is_note
from wingspan.data.table.numbers import MISSING
from wingspan.errors import DataError, counted, shorten, warn

_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|summe|gesamt|合计|合計|итого):?")
_MEAN = re.compile(r"(average|mean|median):?")
_FOOTER_ROWS = 6


class Body:
    """Makes tables of the rows of one file, in the order in which they come."""

    def __init__(self, heading: Heading, source: str, separator: str | None) -> None:
        self._heading, self._source, self._separator = heading, source, separator
        self._reported: set[str] = set()

    def table(self, columns: Sequence[pa.Array], numbers: NDArray[np.int64]) -> Table:
        """Name the columns. Those beyond the names come from a separator at the end of each row."""
        named = dict(zip(self._heading.names, columns, strict=False))
        return Table(self._source, named, numbers, self._heading.named, self._separator)

    def chunks(self, rows: Iterable[Row], is_last: bool = False) -> Iterator[Table]:
        """Yield the rows that hold data. `is_last` says that these rows end the file."""
        kept = self._data_rows(rows)
        return self.tables(iter(_without_totals(list(kept), self._source)) if is_last else kept)

    def tables(self, rows: Iterator[Row]) -> Iterator[Table]:
        """Yield every one of the rows, and name any that has the wrong number of cells."""
        width = self._heading.width
        while chunk := list(islice(rows, max(256, CHUNK_CELLS // width))):
            self._check_widths(chunk)
            flat = pa.array([cells for _, cells in chunk], pa.list_(pa.large_string())).flatten()
            by_column = trimmed(flat).take(np.arange(len(flat)).reshape(-1, width).T.ravel())
            columns = [by_column.slice(i * len(chunk), len(chunk)) for i in range(width)]
            yield self.table(columns, np.array([number for number, _ in chunk]))

    def _data_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        # Files that were joined end to end repeat their header.
        headers, empty = self._heading.lines, 0
        openers = {line[0] for line in headers}
        for number, cells in rows:
            if not any(map(str.strip, cells)):
                if self._heading.width == 1:  # In a single column, this is a missing value.
                    yield number, [""]
                elif cells:
                    empty = empty or number
            elif is_note(cells, self._heading.width):
                self._report("comments", number)
            elif cells[0].strip() not in openers or list(map(str.strip, cells)) not in headers:
                if empty:
                    self._report("empty rows", empty)
                yield number, cells

    def _report(self, what: str, number: int) -> None:
        if what not in self._reported:
            self._reported.add(what)
            warn(f"{self._source}: {what}, such as row {number}, are passed over.")

    def _check_widths(self, rows: list[Row]) -> None:
        width, named = self._heading.width, len(self._heading.names)
        for number, cells in rows:
            if len(cells) != width or (width > named and "".join(cells[named:]).strip()):
                raise DataError(
                    f"{self._source}, row {number}: it has {counted(len(cells), 'cell')} where the "
                    f"table has {counted(named, 'column')}: "
                    f"{shorten((self._separator or ',').join(cells))!r}. Mend or delete the row; "
                    "a value that holds the separator needs quotes around it."
                )


def may_hold_totals(lines: Sequence[str]) -> bool:
    """Say whether a word such as "Total" is near the start of one of a file's last lines."""
    last = islice((line for line in reversed(lines) if re.search(r"\w", line)), _FOOTER_ROWS)
    return any(word.search(line[:200].lower()) for line in last for word in (_TOTAL, _MEAN))


def _without_totals(rows: list[Row], source: str) -> list[Row]:
    """Leave out a footer that opens with a word such as "Total" and goes on with figures."""
    for start in range(max(1, len(rows) - _FOOTER_ROWS), len(rows)):
        written = [[cell.strip() for cell in cells] for _, cells in rows[start:]]
        footer = [[c for c in cells if c.lower() not in MISSING] or [""] for cells in written]
        word, *figures = footer[0]
        # "Mean" and "average" are also ordinary values, so their row must have a blank too.
        is_mean = _MEAN.fullmatch(word.lower()) and "" in written[0]
        opens = figures and (is_mean or _TOTAL.fullmatch(word.lower())) and _is_footer(footer)
        if opens and not any(cells[0].strip() == word for _, cells in rows[:start]):
            warn(f"{source}: passed over the totals from row {rows[start][0]} on ({word!r}).")
            return rows[:start]
    return rows


def _is_footer(rows: list[list[str]]) -> bool:
    """Say whether each row is a note, or else a total or a mean that is followed by figures."""
    return all(
        (_TOTAL.fullmatch(word.lower()) or _MEAN.fullmatch(word.lower()))
        and all(map(is_figure, figures))
        for word, *figures in rows
        if figures
    )
