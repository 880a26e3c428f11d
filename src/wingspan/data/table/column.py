"""One column that a model reads: its type, and the levels, n-grams or parts that it gives."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
from msgspec import Meta

from wingspan.arrays import Floats
from wingspan.data.table.cells import MAX_COLUMNS, Table, fold
from wingspan.data.table.dates import CYCLES, PARTS, Calendar
from wingspan.data.table.numbers import MISSING
from wingspan.data.table.text import FRAGMENT, MAX_SLOTS, encode_texts

ColumnType = Literal["number", "category", "date", "text", "file"]


def canonical(text: str) -> str:
    """Return one spelling for values that programs write differently.

    >>> [canonical(text) for text in ("TRUE", "12.0", "007", "1.10")]
    ['true', '12', '007', '1.10']
    """
    if text.lower() in ("true", "false"):
        return text.lower()
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", unicodedata.normalize("NFC", text))


def _loose(text: str) -> str:
    """Return a level without its case and leading zeros, which other programs may change."""
    return (
        ""
        if text.lower() in MISSING
        else (text.lstrip("0") if text.isdecimal() else fold(text)) or "0"
    )


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType
    unit: str = ""  # The unit or currency that a number is written with.
    levels: Sequence[str] = ()  # A category's levels, or a text's n-grams.
    parts: Sequence[str] = ()  # The calendar parts that are taken from a date.
    slots: Annotated[int, Meta(ge=0, le=MAX_SLOTS)] = 0  # How many n-grams a text may hold.
    calendar: Calendar = field(default_factory=Calendar)  # How a date's zone and year are read.
    is_zoned: bool = False  # Whether the training dates were in a zone other than UTC.
    length: Annotated[int, Meta(ge=0, le=MAX_COLUMNS)] = 0  # Above 0, a cell is a list of numbers.
    media: str = ""  # The kind of the files that it names.

    def __post_init__(self) -> None:
        if not PARTS.keys() >= set(self.parts):
            raise ValueError(f"{self.name!r} has an unknown part of a date")

    @property
    def feature_types(self) -> list[str]:
        """The type of each feature that the column gives: number, category, cycle or text."""
        if self.type == "text":
            return ["number", *["text"] * self.slots]
        if self.type == "date":
            return ["cycle" if part in CYCLES else "number" for part in self.parts]
        if self.type == "file":
            return ["number"]  # It is 1 for a file, and NaN for a blank.
        return [self.type] * max(1, self.length)

    @property
    def has_fragments(self) -> bool:
        return self.type == "text" and any(ngram.startswith(FRAGMENT) for ngram in self.levels[-1:])

    def code(self, text: str) -> float:
        """Return the position of the level that a trimmed text spells, or NaN."""
        exact, loose = self._lookups
        code = exact.get(canonical(text))
        return loose.get(_loose(text), np.nan) if code is None else code

    def codes(self, table: Table) -> tuple[Floats, list[str]]:
        """Return each row's level, and the texts that are no known level."""
        index, texts = table.levels(self.name)
        codes = np.array(list(map(self.code, texts)))
        unknown = [t for t, code in zip(texts, codes, strict=True) if np.isnan(code) and _loose(t)]
        return codes.astype(np.float64)[index], unknown

    def ngrams(self, texts: pa.Array) -> Floats:
        """Return the features of a text column."""
        return encode_texts(texts, self._known_ngrams, self.slots)

    @cached_property
    def _known_ngrams(self) -> pa.Array:
        return pa.array(self.levels, pa.large_string())

    @cached_property
    def _lookups(self) -> tuple[dict[str, int], dict[str, float]]:
        loose: dict[str, float] = {}
        for code, key in enumerate(map(_loose, self.levels)):
            if key not in loose:
                loose[key] = code
            elif key:  # "07" and "007" are both levels, so "7" is neither.
                loose[key] = np.nan
        if loose.keys() - {""} == {"true", "false"}:
            loose |= {"1": loose["true"], "0": loose["false"]}
        return {level: code for code, level in enumerate(self.levels)}, loose
