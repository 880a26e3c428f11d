"""Finding the header among the first rows of a table, with any titles above and units below it."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from wingspan.data.table.cells import Row, column_names, fold_name
from wingspan.data.table.numbers import MISSING, is_number
from wingspan.errors import DataError, counted, shorten, warn

log = logging.getLogger(__name__)

MAX_TITLES = 50  # A header further down is found only by the names that are expected in it.
_MOST_HEADER_LINES = 5
_JUDGED_ROWS, _JUDGED_COLUMNS = 300, 200
_FIGURE = re.compile(r"[\W\d]*\d[\W\d]*(T[\W\d]+Z?)?")  # An amount, a date or a time.
_UNIT = re.compile(
    r"[(\[].*[)\]]|\D*[°%µ²³$€£]\D*|[A-Za-z]+/[A-Za-z]+\^?\d?|(?i:deg ?[cf]?|sec|min|ppm|rpm|bar)"
    r"|[kMmnch]?(?:[gmsAVWNlL]|Wh|Hz|Pa)|[CFKh]"
)


@dataclass(frozen=True)
class Expected:
    """What the caller knows of the header before reading."""

    names: Sequence[str] = ()
    headless: bool = False  # Whether the training table had no header.
    encoding: str | None = None  # The encoding of the training file.

    def count_in(self, cells: Iterable[str]) -> int:
        """Return how many of the expected names are among the cells."""
        return len(self._folded.intersection(map(fold_name, cells))) if self.names else 0

    @cached_property
    def _folded(self) -> frozenset[str]:
        return frozenset(map(fold_name, self.names))


@dataclass(frozen=True)
class Heading:
    """What the top of a table says about its body."""

    names: list[str]
    width: int  # The cells in a row, which are more than the names if a separator ends each row.
    named: bool = True  # Whether the names come from a header.
    last_row: int = 0  # The number of the last row above the body.
    lines: Sequence[list[str]] = ()  # The rows of the header, with those of units.


def find_heading(
    head: Iterable[Row], source: str, header: bool | None, expected: Expected
) -> Heading:
    """Work out the heading from the first rows. `header` is the user's word, if it was given."""
    stripped = ((number, list(map(str.strip, cells))) for number, cells in head)
    filled = [(number, cells) for number, cells in stripped if any(cells)]
    if any(len(cells) > 1 for _, cells in filled):
        filled = [(number, cells) for number, cells in filled if not is_note(cells, 2)]
    if not filled:
        raise DataError(f"{source} is empty.")
    written = [cells for _, cells in filled]
    rows = written if header is False else _with_row_names(written)
    start, named = _locate(rows, header, expected, source)
    width = _usual_width(rows[start:])
    if start:
        title = shorten(" ".join(filter(None, rows[0])))
        log.info(f"{source}: passed over {counted(start, 'title row')}, from {title!r}.")
    if not named:
        return Heading(column_names([""] * width, source), width, False, filled[start][0] - 1)

    stop, top = start + 1 + _rows_of_units(rows[start + 1 :], width), rows[start]
    # NumPy writes a header behind the mark of a comment.
    if top[0] == "#" and len(top) == width + 1:
        top = top[1:]
    elif expected.count_in([bare := top[0].removeprefix("# ")]):
        top = [bare, *top[1:]]
    if any(top[width:]):
        width = len(top)
    if _has_repeats(top):  # Names may be spread over several lines, as pandas writes a MultiIndex.
        above = start - 1 if start and len(rows[start - 1]) == len(top) else start
        stacked = zip(*rows[above:stop], strict=False)
        top = [" ".join(dict.fromkeys(filter(None, cells))) for cells in stacked]
    elif stop > start + 1:
        number, cells = filled[start + 1]
        shown = shorten(", ".join(filter(None, cells)))
        say = log.info if any(map(_UNIT.fullmatch, cells)) else warn
        say(f"{source}: row {number} ({shown!r}) is read as part of the header, and not as data.")
    names = column_names(top[:width], source)
    lines = written[start:stop] if width > 1 else []  # A lone column may hold its name as a value.
    return Heading(names, width, True, filled[stop - 1][0], lines)


def is_note(cells: list[str], width: int) -> bool:
    """Say whether a row of text is a comment, which is too short to be a row of the table."""
    return len(cells) < width and re.match(r"#+(\s|$)", cells[0]) is not None


def is_figure(text: str) -> bool:
    return is_number(text) or _FIGURE.fullmatch(text) is not None


def is_header(rows: Sequence[list[str]], headless: bool = False) -> bool | None:
    """Say whether the first row is unlike those below it, or None where the signs disagree."""
    if not rows:
        return None
    first, width = rows[0], _usual_width(rows[::-1])
    counting = ([str(i + base) for i in range(len(first))] for base in (0, 1))
    if not headless and len(first) > 2 and first in counting:  # That is how pandas names columns.
        return True
    signs = Counter(map(_sign, _judged(first), _columns(rows[1:], width)))
    against = signs["figure"] + signs["recurs"]
    if headless:
        return signs["names figures"] > 0 and not against
    if 2 * signs["names figures"] > against or (signs["new word"] and not against):
        return True
    if against and not signs["names figures"] and signs["new word"] <= signs["recurs"]:
        return False
    return None


def _usual_width(rows: Sequence[list[str]]) -> int:
    """Return the commonest number of cells, and of equally common ones the first."""
    return Counter(map(len, rows)).most_common(1)[0][0]


def _judged(cells: list[str]) -> list[str]:
    """Return the cells at both ends of a very wide row, which are enough to judge it by."""
    half = _JUDGED_COLUMNS // 2
    return cells if len(cells) <= _JUDGED_COLUMNS else cells[:half] + cells[-half:]


def _columns(rows: Sequence[list[str]], width: int) -> list[tuple[str, ...]]:
    whole = (_judged(row) for row in rows[:_JUDGED_ROWS] if len(row) == width)
    return list(zip(*whole, strict=True))


def _has_repeats(cells: list[str]) -> bool:
    names = list(filter(None, cells))
    return len(set(names)) < len(names)


def _with_row_names(rows: list[list[str]]) -> list[list[str]]:
    """Add the cell that R leaves out of a header, above the names of the rows."""
    width = _usual_width(rows[::-1])
    start = next(i for i, row in enumerate(rows) if len(row) == width)
    if not start or width < 3 or len(top := rows[start - 1]) != width - 1:
        return rows
    body = [row for row in rows[start:] if len(row) == width]
    labels = [row[0] for row in body]
    are_names = len(set(labels)) == len(labels) and not any(
        is_number(label) and not label.isdecimal() for label in labels
    )
    fits = all(top) and not any(map(is_number, top)) and any(row[-1] for row in body)
    if are_names and fits and not is_header(body):
        return [*rows[: start - 1], ["", *top], *rows[start:]]
    return rows


def _locate(
    rows: list[list[str]], header: bool | None, expected: Expected, source: str
) -> tuple[int, bool]:
    """Return the row at which the table starts, and whether that row is a header."""
    width = _usual_width(rows[::-1])
    sizes = [len(row) - row.count("") for row in rows]
    # A title is a short row, or one that leaves most of its cells empty.
    full = (i for i, row in enumerate(rows) if len(row) >= width and 2 * sizes[i] > width)
    start = next((i for i in full if i < MAX_TITLES), 0)

    if header is not False:
        matches = list(map(expected.count_in, rows[:MAX_TITLES]))
        matches = matches if any(matches) else list(map(expected.count_in, rows))
        most, fewest_cells = max(matches), min(width, 2 * len(expected.names) + 1)
        for i, count in enumerate(matches):
            plausible = count == most > 0 and 2 * sizes[i] >= fewest_cells
            if plausible and (i <= start or is_header(rows[i:]) is not False):
                return i, True
        # A logger's line about itself is as long as it likes, and a row of groups has blanks.
        is_irregular = any(rows[start][width:]) or sizes[start] < width
        below = rows[start + 1 :]
        if is_irregular and below and sizes[start + 1] == width and _names_all_figures(below):
            return start + 1, True
        verdict = header or is_header(rows[start:], expected.headless)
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


def _names_all_figures(rows: list[list[str]]) -> bool:
    """Say whether the first row has a name of its own, and no unit, above each column."""
    has_units = any(map(_UNIT.fullmatch, rows[0]))
    return bool(is_header(rows, headless=True)) and not has_units and not _has_repeats(rows[0])


def _rows_of_units(rows: list[list[str]], width: int) -> int:
    """Count the rows below a header that hold words where every later row holds figures."""
    for count in range(min(_MOST_HEADER_LINES, len(rows))):
        below = rows[max(count + 1, min(_MOST_HEADER_LINES, len(rows) // 2)) :]
        cells = _judged(rows[count])
        columns = _columns([row for row in below if row != rows[count]], width)
        signs = list(map(_sign, cells, columns))
        judged = zip(cells, signs, columns, strict=False)
        words = [c for c, sign, column in judged if sign == "names figures" and c not in column]
        # A single word among the first row's figures is a slip, which a later error names.
        is_telling = len(set(words)) > 1 or any(map(_UNIT.fullmatch, words)) or (words and count)
        figures = signs.count("figure") - cells.count("1")  # The unit of a ratio is 1.
        if not is_telling or 4 * figures > len(words) or "recurs" in signs:
            return count
    return 0


def _sign(cell: str, column: Sequence[str]) -> str | None:
    """Say how a cell compares with the cells below it."""
    below = [value for value in column if value.lower() not in MISSING]
    if cell.lower() in MISSING or not below:
        return None
    spread = below[:: 1 + len(below) // 40]
    if sum(map(is_figure, spread)) > 0.8 * len(spread):
        return "figure" if is_figure(cell) else "names figures"
    if cell in below:
        return "recurs"
    return "new word" if 4 * len(set(below)) <= len(below) else None
