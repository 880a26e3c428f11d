"""A table as it was read, before any column is given a meaning."""

import difflib
import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wingspan.errors import DataError, OptionError, listing, shorten, unknown

MAX_COLUMNS = 100_000
CHUNK_CELLS = 500_000
IN_MEMORY = "the data"  # The source of a table that comes from no file.

# Columns that are added to the rows of recordings: which one each is in, and its place in time.
RECORDING, POSITION = "(recording)", "(position)"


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
    """Columns of trimmed text (missing values are ""), numbers or timestamps (they are null)."""

    source: str
    columns: Mapping[str, pa.Array]
    rows: NDArray[np.int64]  # Each row's number as the user's editor or spreadsheet shows it.
    named: bool = True  # False where the columns only have positions.
    separator: str | None = None  # Of a text file; it hints at how numbers are written.
    encoding: str | None = None  # Where it was detected.
    categorical: frozenset[str] = field(default_factory=frozenset)  # As declared by the source.
    joined: bool = False  # From the files of a folder, which its column `file` names.
    files: NDArray[Any] | None = None  # Each row's source, where they come from several.

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> Self:
        return self.take(np.arange(len(self))[rows])

    @property
    def own_names(self) -> list[str]:
        """Without the columns that were added to a folder's rows, from `file` on."""
        names = list(self.columns)
        return names[: names.index("file")] if self.joined else names

    def find(self, name: str) -> str | None:
        """The column called `name`, if need be in another letter case."""
        if name in self.columns:
            return name
        alike = [other for other in self.columns if fold(other) == fold(name)]
        return alike[0] if len(alike) == 1 else None

    def pick(self, choice: str | int, option: str) -> str:
        """The column that an option refers to: by name, by number from 1, or as `last`."""
        text, names = str(choice), self.own_names
        if found := self.find(text):
            return found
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
        """The rows at the given positions."""
        index = pa.array(keep)
        columns = {name: column.take(index) for name, column in self.columns.items()}
        files = None if self.files is None else self.files[keep]
        return replace(self, columns=columns, rows=self.rows[keep], files=files)

    def levels(self, name: str) -> tuple[NDArray[np.intp], list[str]]:
        """A column as codes into its distinct texts."""
        encoded = pc.dictionary_encode(self.columns[name], null_encoding="encode")
        texts = [cell_text(value) for value in _values(encoded.dictionary)]
        return encoded.indices.to_numpy().astype(np.intp), texts

    def texts(self, name: str) -> list[str]:
        return [cell_text(value) for value in _values(self.columns[name])]

    def strings(self, name: str) -> pa.Array:
        """As `texts`, in an array."""
        column = self.columns[name]
        return column if pa.types.is_large_string(column.type) else as_text(column)

    def place(self, position: int) -> str:
        file = f"/{self.columns['file'][position]}" if self.joined else ""
        source = self.source if self.files is None else self.files[position]
        return f"{source}{file}, row {self.rows[position]}"

    def fault(self, name: str, position: int, problem: str) -> DataError:
        """An error about one cell."""
        value = shorten(cell_text(self.columns[name][position].as_py()))
        return DataError(f"{self.place(position)}, column {name!r}: {value!r} {problem}")


def _values(column: pa.Array) -> Any:
    if pa.types.is_float32(column.type):  # So that 0.1 is not 0.10000000149011612.
        column = column.cast(pa.string()).cast(pa.float64())
    return column.to_pylist()


def as_text(column: pa.Array) -> pa.Array:
    return pa.array(map(cell_text, _values(column)), pa.large_string())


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
    """One column of parts whose types may differ, as between files."""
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
    """A typed cell as a person would type it.

    >>> [cell_text(value) for value in (3.0, 0.25, None, float("nan"), " a ")]
    ['3', '0.25', '', '', 'a']
    """
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e18:
        return str(int(value))
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def fold(name: str) -> str:
    """A key under which differences of case, spacing and accent encoding vanish."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
