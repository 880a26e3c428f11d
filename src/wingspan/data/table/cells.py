"""A table as it was read, before any column is given a meaning."""

import difflib
import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wingspan.errors import DataError, OptionError, listing, shorten, unknown

MAX_COLUMNS = 100_000
CHUNK_CELLS = 500_000
IN_MEMORY = "the data"  # The source of a table that comes from no file.

Row = tuple[int, list[str]]  # A row's number and its cells.

# These columns are added to the rows of recordings: which one a row is in, and its place in time.
RECORDING, POSITION = "(recording)", "(position)"
# These are added where sensors are joined: which one a row is from, and which files go together.
SENSOR, SESSION = "(sensor)", "(session)"
# These hold the seconds of each piece that labels have cut from a long file of sound or video.
START, END = "(start)", "(end)"
PATH, SINCE, UNTIL = "(path)", "(since)", "(until)"  # Its file, and the seconds of its label.
BOOKKEEPING = POSITION, SENSOR, SESSION, START, END, PATH, SINCE, UNTIL  # Users never name these.


class ReadingKeywords(TypedDict, total=False):
    """The fields of `ReadOptions`, as the keywords of a call that reads data."""

    encoding: str | None
    separator: str | None
    header: bool | None
    decimal: str | None
    date_order: str | None
    sheet: str | None
    skip_unreadable: bool


@dataclass(frozen=True)
class ReadOptions:
    """Settings for files that do not settle these matters themselves."""

    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None
    date_order: str | None = None
    sheet: str | None = None
    skip_unreadable: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, "point", "comma"):
            raise OptionError(f"--decimal is point or comma, not {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise OptionError(f"--date-order is dmy, mdy or ymd, not {self.date_order!r}.")
        if self.separator not in (None, "tab", "\\t") and len(self.separator or "") != 1:
            raise OptionError(f"--separator is one character or `tab`, not {self.separator!r}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise OptionError(f"--encoding {self.encoding!r} is not a known encoding.") from None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        known = list(vars(cls()))
        for name in keywords.keys() - known:
            raise unknown("option", name, known)
        return cls(**keywords)

    @property
    def delimiter(self) -> str | None:
        return "\t" if self.separator in ("tab", "\\t") else self.separator


@dataclass(frozen=True)
class Table:
    """Columns of trimmed text, numbers, booleans or timestamps.

    A missing value is an empty string in a column of text, and null in any other.
    """

    source: str
    columns: Mapping[str, pa.Array]
    rows: NDArray[np.int64]  # Each row's number as the user's editor or spreadsheet shows it.
    named: bool = True  # False where the columns only have positions.
    separator: str | None = None  # A text file's separator hints at its decimal mark.
    encoding: str | None = None  # A text file's encoding, if it was detected.
    categorical: frozenset[str] = field(default_factory=frozenset)  # The source says so.
    joined: bool = False  # Whether it joins a folder's files, which the column `file` names.
    files: NDArray[Any] | None = None  # Each row's source, where they come from several.

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> Self:
        return self.take(np.arange(len(self))[rows])

    @property
    def own_names(self) -> list[str]:
        """The names of the columns, without `file` and the others that a folder adds."""
        names = list(self.columns)
        return names[: names.index("file")] if self.joined else names

    def find(self, name: str) -> str | None:
        """Return the column called `name`, or else the one that is spelt nearly so."""
        return name if name in self.columns else self._by_folded_name.get(fold_name(name))

    @cached_property
    def _by_folded_name(self) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for name in self.columns:
            key = fold_name(name)
            found[key] = None if key in found else name
        return found

    def pick(self, choice: str | int, option: str) -> str:
        """Return the column that an option refers to by name, by number from 1, or as `last`."""
        if found := self.find(text := str(choice)):
            return found
        names = self.own_names
        if text == "last":
            return names[-1]
        if text.isdecimal() and 1 <= int(text) <= len(names):
            return names[int(text) - 1]
        if not self.named:
            remedy = (
                f"It seems to have no header: give 1 to {len(names)} or `last`, or pass --header."
            )
        elif close := difflib.get_close_matches(text, names, n=1):
            remedy = f"Did you mean {close[0]!r}?"
        else:
            remedy = f"Its columns are {listing(names, 30)}."
        raise OptionError(f"{option}: {self.source} has no column {text!r}. {remedy}")

    def take(self, keep: NDArray[Any]) -> Self:
        """Return the rows at the given positions."""
        index = pa.array(keep)
        columns = {name: column.take(index) for name, column in self.columns.items()}
        files = None if self.files is None else self.files[keep]
        return replace(self, columns=columns, rows=self.rows[keep], files=files)

    def levels(self, name: str) -> tuple[NDArray[np.intp], list[str]]:
        """Return a column as a code for each row, and the distinct texts that they stand for."""
        encoded = pc.dictionary_encode(self.columns[name], null_encoding="encode")
        texts = [cell_text(value) for value in _values(encoded.dictionary)]
        return encoded.indices.to_numpy().astype(np.intp), texts

    def texts(self, name: str) -> list[str]:
        return [cell_text(value) for value in _values(self.columns[name])]

    def strings(self, name: str) -> pa.Array:
        """Return a column's texts as an Arrow array."""
        column = self.columns[name]
        return column if pa.types.is_large_string(column.type) else as_text(column)

    def place(self, position: int) -> str:
        file = f"/{self.columns['file'][position]}" if self.joined else ""
        source = self.source if self.files is None else self.files[position]
        return f"{source}{file}, row {self.rows[position]}"

    def fault(self, name: str, position: int, problem: str) -> DataError:
        """Return an error that names one cell and its value."""
        value = shorten(cell_text(self.columns[name][position].as_py()))
        return DataError(f"{self.place(position)}, column {name!r}: {value!r} {problem}")


def _values(column: pa.Array) -> Any:
    if pa.types.is_float32(column.type):  # Otherwise 0.1 becomes 0.10000000149011612.
        column = column.cast(pa.string()).cast(pa.float64())
    return column.to_pylist()


def as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_integer(column.type):
        return column.cast(pa.large_string()).fill_null("")
    return pa.array(map(cell_text, _values(column)), pa.large_string())


def text_bytes(texts: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return the UTF-8 of a column of text end to end, and the offsets at which its cells meet."""
    _, offsets, data = texts.buffers()
    edges = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    start, stop = int(edges[0]), int(edges[-1])
    return np.frombuffer(data or b"", np.uint8)[start:stop], edges - start if start else edges


def trimmed(texts: pa.Array) -> pa.Array:
    """Remove the spaces around each text. Most columns hold none at all, which is quick to see."""
    data = np.frombuffer(texts.buffers()[2] or b"", np.int8)  # Bytes beyond ASCII are negative.
    return texts if not len(data) or data.min() > ord(" ") else pc.utf8_trim_whitespace(texts)


def concatenate(chunks: Sequence[Table]) -> Table:
    columns = {name: stack([chunk.columns[name] for chunk in chunks]) for name in chunks[0].columns}
    whole = replace(chunks[0], columns=columns, rows=np.concatenate([c.rows for c in chunks]))
    if all(chunk.source == whole.source and chunk.files is None for chunk in chunks):
        return whole
    files = [
        np.array([c.source], object).repeat(len(c)) if c.files is None else c.files for c in chunks
    ]
    folder = os.path.commonpath([chunk.source for chunk in chunks]) or "."
    return replace(whole, source=folder, files=np.concatenate(files))


def stack(parts: Sequence[pa.Array]) -> pa.Array:
    """Join the parts of a column, whose types may differ from one file to the next."""
    if len(parts) == 1:
        return parts[0]
    alike = len({part.type for part in parts}) == 1
    return pa.concat_arrays(parts if alike else list(map(as_text, parts)))


def column_names(header: Sequence[str], source: str) -> list[str]:
    """Check a header, and name its blank cells by position."""
    if len(header) > MAX_COLUMNS:
        raise DataError(f"{source} has {len(header):,} columns, past the limit of {MAX_COLUMNS:,}.")
    positions: dict[str, int] = {}
    for position, cell in enumerate(header, 1):
        name = cell.strip() or f"column{position}"
        if name in positions:
            raise DataError(
                f"{source}: columns {positions[name]} and {position} are both called {name!r}. "
                "Rename one of them, or pass --no-header if this row is data."
            )
        positions[name] = position
    return list(positions)


def cell_text(value: object) -> str:
    """Return a value as a person would type it into a cell.

    >>> [cell_text(value) for value in (3.0, 0.25, None, float("nan"), " a ")]
    ['3', '0.25', '', '', 'a']
    """
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e18:
        return str(int(value))
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def fold(name: str) -> str:
    """Return a key under which differences of case, spacing and accent encoding vanish."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def fold_name(name: str) -> str:
    """Return the key of a column's name, under which `Acc X` is `acc_x`."""
    return fold(name).replace("_", " ")
