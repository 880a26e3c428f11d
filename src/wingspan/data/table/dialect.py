"""How a file of separated text marks its cells: its separator and its use of quotes."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wingspan.data.table.decoding import MAX_LINE, split_lines
from wingspan.data.table.numbers import is_number
from wingspan.process_state import shared

# A quote within a quoted cell is doubled, or follows a backslash. With "none", no cell is quoted.
Quoting = Literal["doubled", "backslash", "none"]

_SELDOM_QUOTED = "\t|"  # Text hardly ever holds these, so their writers often quote nothing.


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoting: Quoting = "doubled"

    def reader(self, lines: Iterable[str]) -> Any:
        """Return the csv module's reader, which must be read within `long_cells`."""
        if self.separator == " ":
            lines = (line.strip(" \r\n") + "\n" for line in lines)
        return csv.reader(
            map(self.protected, lines),
            delimiter=self.separator,
            skipinitialspace=True,
            quoting=csv.QUOTE_NONE if self.quoting == "none" else csv.QUOTE_MINIMAL,
            escapechar="\\" if self.quoting == "backslash" else None,
        )

    def cut_line(self, line: str) -> list[str]:
        """Cut one line into trimmed cells. A stray quote in it cannot reach the next line."""
        cells = line.split(self.separator)
        if '"' in line or self.separator == " ":
            with long_cells():
                cells = next(self.reader([line.rstrip("\r\n")]))
        return [cell.strip() for cell in cells]

    def protected(self, text: str) -> str:
        """Double each backslash that escapes nothing, as in a Windows path, so that it stays."""
        if self.quoting != "backslash":
            return text
        escapes = rf'\\([\\"\r\n{re.escape(self.separator)}])?'
        return re.sub(escapes, lambda found: found[0] if found[1] else "\\\\", text)

    def is_well_quoted(self, texts: Sequence[str | bytes]) -> NDArray[np.bool_]:
        """Say of each text whether all its quoted cells end on their line, at a separator."""
        end = rf"\x{{{ord(self.separator):x}}}\r\n"
        inside = r'[^"\\\r\n]|\\.|""' if self.quoting == "backslash" else r'[^"\r\n]|""'
        cell = rf'(?:"(?:{inside})*"| *(?:[^" {end}][^{end}]*)?)'
        pattern = rf"\A{cell}(?:[{end}]{cell})*\z"
        return np.asarray(pc.match_substring_regex(pa.array(texts, pa.large_string()), pattern))


def choose_separator(lines: Iterable[str]) -> str:
    """Return the separator that cuts most of the lines into the same number of cells.

    >>> choose_separator(["1,5;2,5", "3,5;4,5"]), choose_separator(["a,b", "x;y,1", "z;w,2"])
    (';', ',')
    """
    sample = [line for line in lines if line.strip()]
    # R's `write.table` puts quotes around each row's name, and spaces between the cells.
    may_be_from_r = sample and '" "' in sample[0] and all(line[0] == '"' for line in sample)
    if may_be_from_r and Dialect(" ", "backslash").is_well_quoted(sample).all():
        return " "
    shapes = {separator: _shape(sample, Dialect(separator)) for separator in "\t;|,"}
    shapes["\t"] = max(shapes["\t"], _shape(sample, Dialect("\t", "none")))
    other = max("\t;|", key=shapes.__getitem__)
    (rows, width), (comma_rows, comma_width) = shapes[other], shapes[","]
    # Decimal commas line up as well as separators do, so a comma has to do better to win.
    if rows and (rows >= comma_rows or (rows >= 0.9 * comma_rows and width > comma_width)):
        return other
    spaced = all(
        len(words) > 1 and any(map(is_number, words)) for words in map(str.split, sample[1:])
    )
    return " " if spaced and len(sample) > 1 and 2 * comma_rows < len(sample) else ","


def _shape(lines: Sequence[str], dialect: Dialect) -> tuple[int, int]:
    """Return how many rows have the commonest width above one cell, and that width."""
    if not any(dialect.separator in line for line in lines):
        return 0, 0
    with long_cells():
        widths = Counter(len(cells) for cells in dialect.reader(lines) if len(cells) > 1)
    return max(((rows, width) for width, rows in widths.items()), default=(0, 0))


def choose_dialect(separator: str, blocks: Iterable[str]) -> Dialect:
    """Settle the use of quotes from the first block that shows it, which may come late."""
    usual = Dialect(separator)
    for text in blocks:
        if "\\" in text and '\\"' in text and _escapes_quotes(separator, text):
            return Dialect(separator, "backslash")
        if separator in _SELDOM_QUOTED and '"' in text and not usual.is_well_quoted([text])[0]:
            return Dialect(separator, "none") if _quotes_are_text(usual, text) else usual
    return usual


def _doubles_quotes(separator: str, text: str) -> bool:
    """Say whether the text has doubled quotes, and is well formed so, across lines too."""
    end = rf"\x{{{ord(separator):x}}}\r\n"
    inside = r'"(?:[^"]|"")*'
    cell = rf'(?:{inside}"|[^"{end}]*)'
    patterns = [rf'[^\\"{end}]""', rf"\A(?:{cell}[{end}])*(?:{cell}|{inside})\z"]
    return all(pc.match_substring_regex(text, pattern).as_py() for pattern in patterns)


def _escapes_quotes(separator: str, text: str) -> bool:
    if _doubles_quotes(separator, text):
        return False
    lines = list(islice((line for line in split_lines(text) if '\\"' in line), 200))
    doubled = Dialect(separator).is_well_quoted(lines).sum()
    escaped = Dialect(separator, "backslash").is_well_quoted(lines).sum()
    return bool(escaped > doubled or (escaped == len(lines) and separator not in _SELDOM_QUOTED))


def _quotes_are_text(dialect: Dialect, text: str) -> bool:
    """Say whether each badly quoted line, and the line after it, is a whole row as it stands."""
    lines = [line for line in split_lines(text) if line.strip()]
    counts = np.array([line.count(dialect.separator) for line in lines])
    suspects = np.flatnonzero(~dialect.is_well_quoted(lines))
    suspects = np.append(suspects, np.minimum(suspects + 1, len(lines) - 1))
    usual = np.bincount(counts).argmax()
    return bool(usual and (counts[suspects] == usual).all())


@shared
@contextmanager
def long_cells() -> Iterator[None]:
    """Raise the csv module's limit on a cell, which holds for the whole process."""
    usual = csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    try:
        yield
    finally:
        csv.field_size_limit(usual)
