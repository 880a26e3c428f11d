"""A table's columns as the checks see them: one number for each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.arrays import Floats
from wingspan.data.table.cells import Table
from wingspan.data.table.column import Column
from wingspan.data.table.notation import Notation
from wingspan.data.table.numbers import MISSING, find_missing
from wingspan.data.table.schema import TableSchema

_PROBE = 200
_MOST_CELLS = 3_000_000  # The most that are read for the checks alone.


@dataclass(frozen=True)
class Variable:
    name: str
    type: str  # "number", "category" (as codes), "date", or "text" (as its length).
    values: Floats  # A blank is NaN.
    blanks: int = 0  # How many of a category's first levels stand for a blank.

    def at(self, rows: np.ndarray | slice) -> Floats:
        values = self.values[rows]
        return np.where(values < self.blanks, np.nan, values) if self.blanks else values


def features(schema: TableSchema, x: Floats) -> list[Variable]:
    """Return a model's input columns, in the table's order. A file is one of its features."""
    found = {
        each.name: replace(each, type="number") if each.type == "file" else each
        for _, each in placed(schema.columns, x)
    }
    return [found[name] for name in schema.layout if name in found]


def placed(columns: Sequence[Column], x: Floats) -> Iterator[tuple[int, Variable]]:
    """Yield each column's first feature in the matrix `x`, with its position there."""
    start = 0
    for column in columns:
        levels = column.levels[: 4 * len(MISSING)] if column.type == "category" else ()
        blanks = sum(level.lower() in MISSING for level in levels)
        yield start, Variable(column.name, column.type, x[:, start], blanks)
        start += len(column.feature_types)


def unused(table: Table, names: list[str], notation: Notation) -> list[Variable]:
    """Read columns that no model sees. Nothing in them is an error."""
    most = min(50, 1 + _MOST_CELLS // len(table))
    return [read(table, name, notation) for name in names[:most]]


def read(table: Table, name: str, notation: Notation) -> Variable:
    """Read a column as numbers, as dates or else as categories, whatever it holds."""
    column = table.columns[name]
    probe = Table(table.source, {name: column[:_PROBE]}, table.rows[:_PROBE])
    readers: dict[str, Any] = {"number": notation.numbers, "date": notation.dates}
    for kind, reader in readers.items():
        if not pa.types.is_boolean(column.type) and reader(probe, name).share_read() == 1:
            reading = reader(table, name)
            return Variable(name, kind, reading.values[reading.best()[0]])
    codes = pc.dictionary_encode(column, null_encoding="encode").indices.to_numpy()
    return Variable(name, "category", np.where(find_missing(column), np.nan, codes))


def neighbours(values: Floats) -> tuple[np.ndarray, np.ndarray]:
    """Pair the rows that are next to each other by value, with ties shuffled and no blanks."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(values)))
    rows = rows[np.argsort(values[rows], kind="stable")]
    return rows[:-1], rows[1:]


def standardised(x: Floats) -> Floats:
    """Scale each column to a mean of 0 and a variance of 1. Blanks and constants become 0."""
    filled = ~np.isnan(x)
    centred = np.where(filled, x - np.nansum(x, axis=0) / np.maximum(1, filled.sum(axis=0)), 0)
    scale = np.sqrt(np.mean(centred**2, axis=0))
    return np.asarray(centred / np.where(scale > 0, scale, 1))


def ranks(x: Floats) -> Floats:
    """Return each column's ranks, standardised."""
    return standardised(pd.DataFrame(x).rank().to_numpy())
